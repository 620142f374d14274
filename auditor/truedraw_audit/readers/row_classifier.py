"""Tells rows of data from other content by their keys, for the detection of headers and transports."""

from collections.abc import Iterable, Mapping
from enum import IntEnum

from truedraw_audit.readers.layouts.column_mapping import normalize_column_name
from truedraw_audit.readers.layouts.dsjson import is_dsjson
from truedraw_audit.readers.layouts.records import is_native_layout

# Log shippers and application logs also use these names.
_GENERIC_NAMES = frozenset(
    map(normalize_column_name, ["timestamp", "type", "name", "request_id", "user_id", "context", "v", "value"])
)
# An envelope may have these without holding any part of the row.
_ENVELOPE_NAMES = frozenset(("timestamp", "type", "name"))


class RowEvidence(IntEnum):
    """How strongly an object's keys indicate a row of data."""

    NONE = 0
    # Two known names, both generic.
    GENERIC_NAMES = 1
    ONE_SPECIFIC_NAME = 2
    SEVERAL_SPECIFIC_NAMES = 3
    DSJSON = 4
    RECORD = 5


class RowClassifier:
    def __init__(self, column_names: Iterable[str]) -> None:
        """`column_names` are the names that the caller can use. `a.b` refers to the member `b` of the column `a`."""
        self._names = frozenset(map(normalize_column_name, column_names))
        self._path_roots = frozenset(name.partition(".")[0] for name in self._names if "." in name)
        self._evidence_cache: dict[tuple[str, ...], RowEvidence] = {}

    def is_known(self, name: str) -> bool:
        return normalize_column_name(name) in self._names

    def is_path_root(self, name: str) -> bool:
        """Return whether the caller refers to a member of the column `name`."""
        return normalize_column_name(name) in self._path_roots

    def classify(self, keys: Iterable[str]) -> RowEvidence:
        # Rows of one input mostly have the same keys.
        keys = tuple(keys)
        if keys not in self._evidence_cache:
            self._evidence_cache[keys] = self._classify_keys(keys)
        return self._evidence_cache[keys]

    def _classify_keys(self, keys: tuple[str, ...]) -> RowEvidence:
        normalized_keys = set(map(normalize_column_name, keys))
        if {"v", "type"} <= normalized_keys and is_native_layout(keys):
            return RowEvidence.RECORD
        if is_dsjson(keys):
            return RowEvidence.DSJSON
        known_keys = normalized_keys & (self._names | self._path_roots)
        if specific_count := len(known_keys - _GENERIC_NAMES):
            return RowEvidence.SEVERAL_SPECIFIC_NAMES if specific_count > 1 else RowEvidence.ONE_SPECIFIC_NAME
        return RowEvidence.GENERIC_NAMES if len(known_keys) > 1 else RowEvidence.NONE

    def is_envelope(self, outer: Mapping[str, object], key: str, inner: Mapping[str, object]) -> bool:
        """Return whether the row is `inner`, which is nested in `outer` under `key`, and not `outer` itself."""
        outer_keys = [name for name in outer if name != key]
        inner_evidence = self.classify(inner)
        if self.is_path_root(key) or self.classify(outer_keys) >= RowEvidence.SEVERAL_SPECIFIC_NAMES:
            return False
        if inner_evidence >= RowEvidence.DSJSON:
            return not is_dsjson(list(outer))
        # A flat row is unwrapped only if no column that the caller can use is lost.
        outer_names = set(map(normalize_column_name, outer_keys)) & (self._names | self._path_roots)
        inner_names = set(map(normalize_column_name, inner)) & self._names
        return (
            len(inner_names) > 1 and not inner_names <= _ENVELOPE_NAMES and outer_names - _ENVELOPE_NAMES <= inner_names
        )
