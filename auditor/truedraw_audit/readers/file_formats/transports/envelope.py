"""A row that is nested or quoted under one key of a JSON object, as Cloud Logging and `kcat -J` write it."""

from collections.abc import Mapping
from dataclasses import dataclass
from json import loads
from typing import Any

import orjson
import pyarrow.compute as pc

from truedraw_audit.readers.converters import json
from truedraw_audit.readers.file_formats.lines import LineBatch
from truedraw_audit.readers.row_classifier import RowClassifier, RowEvidence

_MAX_DEPTH = 3


@dataclass(frozen=True)
class Envelope:
    key: str

    @property
    def description(self) -> str:
        return f"the key {self.key!r}"

    def unwrap(self, lines: LineBatch) -> None:
        lines.decode_text()
        payloads = json.parse_objects(lines.texts, {self.key: "text"}).fields[self.key].values
        lines.texts = pc.coalesce(payloads, lines.texts) if payloads.null_count else payloads


def parse_object(value: object) -> dict[str, Any] | None:
    """Return `value` if it is an object, the object that it encodes if it is JSON text, and otherwise None."""
    if isinstance(value, str) and value.lstrip().startswith("{"):
        try:
            # Like the row parser, and unlike the faster orjson, the standard parser accepts these constants.
            value = loads(value) if "NaN" in value or "Infinity" in value else orjson.loads(value)
        except ValueError, RecursionError:
            return None
    return value if isinstance(value, dict) else None


def find_envelope_key(outer: Mapping[str, object], classifier: RowClassifier, depth: int = 1) -> str | None:
    """Return the key of `outer` that holds the row, directly or within further envelopes.

    The result is None if there is no such key, or if two keys hold different rows that are equally plausible.
    """
    payloads = {}
    for key, value in outer.items():
        if not (inner := parse_object(value)):
            continue
        if classifier.is_envelope(outer, key, inner):
            payloads[key] = inner
        elif depth < _MAX_DEPTH and not classifier.is_path_root(key):
            has_row_keys = classifier.classify(outer) > RowEvidence.GENERIC_NAMES
            if not has_row_keys and find_envelope_key(inner, classifier, depth + 1):
                payloads[key] = inner
    if not payloads:
        return None
    first_key, *other_keys = sorted(payloads, key=lambda key: -classifier.classify(payloads[key]))
    for key in other_keys:
        is_tie = classifier.classify(payloads[key]) == classifier.classify(payloads[first_key])
        if is_tie and payloads[key] != payloads[first_key]:
            return None
    return first_key
