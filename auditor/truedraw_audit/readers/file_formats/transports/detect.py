"""Detects the wrappers around JSON rows, and the rows' keys, from a sample of lines."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np

from truedraw_audit.readers.file_formats.lines import LineBatch, split_lines
from truedraw_audit.readers.file_formats.transports.base import Wrapper
from truedraw_audit.readers.file_formats.transports.container_logs import CRI_PREFIX, CriLog, DockerLog
from truedraw_audit.readers.file_formats.transports.envelope import Envelope, find_envelope_key, parse_object
from truedraw_audit.readers.file_formats.transports.line_prefix import LinePrefix
from truedraw_audit.readers.row_classifier import RowClassifier, RowEvidence

# The `type` field of a truedraw record, at any level of quoting.
RECORD_TYPE_PATTERN = r'"(?:type|TYPE|Type)\\*"\s*:\s*\\*"(?P<type>decision|reward|served|close)\\*"'
_RECORD_TYPE = re.compile(RECORD_TYPE_PATTERN)
_MAX_WRAPPER_COUNT = 5
_SAMPLE_LINE_COUNT = 8
_MAX_SAMPLE_BLOCKS = 16


@dataclass(frozen=True)
class JsonSample:
    # Outermost first.
    wrappers: tuple[Wrapper, ...] = ()
    keys: tuple[str, ...] = ()
    evidence: RowEvidence = RowEvidence.NONE


def sample_json_lines(blocks: Iterable[bytes], classifier: RowClassifier) -> JsonSample:
    """Return the wrappers and keys of the rows in `blocks`, which hold whole lines.

    A program may print much other output before its first record, so blocks are read until one has rows.
    """
    best = JsonSample()
    for block in islice(blocks, _MAX_SAMPLE_BLOCKS):
        sample = _sample_block(block, classifier)
        best = max(best, sample, key=lambda value: (value.evidence, bool(value.keys), bool(value.wrappers)))
        if best.evidence > RowEvidence.GENERIC_NAMES:
            break
    return best


def _sample_block(block: bytes, classifier: RowClassifier) -> JsonSample:
    wrappers: list[Wrapper] = []
    text = block.decode(errors="replace")
    while True:
        lines = _select_lines(text)
        rows = list(filter(None, map(parse_object, lines)))
        records = [row for row in rows if classifier.classify(row) is RowEvidence.RECORD]
        if 2 * len(records) > len(lines):
            break
        if len(wrappers) == _MAX_WRAPPER_COUNT or not (wrapper := _detect_wrapper(text, lines, classifier)):
            break
        wrappers.append(wrapper)
        text = _unwrap_text(text, wrapper)
    rows = records or rows
    keys = tuple(filter(None, dict.fromkeys(chain.from_iterable(rows))))
    return JsonSample(tuple(wrappers), keys, max(map(classifier.classify, rows), default=RowEvidence.NONE))


def _unwrap_text(text: str, wrapper: Wrapper) -> str:
    texts = split_lines(text.encode() + b"\n")
    lines = LineBatch(texts, np.arange(len(texts)))
    wrapper.unwrap(lines)
    lines.decode_text()
    return "\n".join(line.replace("\n", " ") for line in lines.texts.to_pylist())


def _select_lines(text: str) -> list[str]:
    """Return the first lines that contain a record's type or, if there are none, the first that contain a brace."""
    for pattern in (_RECORD_TYPE, re.compile(r"\{")):
        lines: list[str] = []
        end = 0
        while len(lines) < _SAMPLE_LINE_COUNT and (match := pattern.search(text, end)):
            start = text.rfind("\n", 0, match.start()) + 1
            end = text.find("\n", match.end()) + 1 or len(text)
            lines.append(text[start:end].lstrip("\ufeff"))
        if lines:
            return lines
    return []


def _detect_wrapper(text: str, sampled_lines: list[str], classifier: RowClassifier) -> Wrapper | None:
    """Return the outermost wrapper that most `sampled_lines` of `text` have, or None if they are bare rows."""
    first_lines = text.split("\n", _SAMPLE_LINE_COUNT)[:_SAMPLE_LINE_COUNT]
    if 2 * sum(bool(CRI_PREFIX.match(line + "\n")) for line in first_lines) > sum(map(bool, first_lines)):
        return CriLog()
    votes: Counter[Wrapper | None] = Counter()
    for line in sampled_lines:
        if entry := parse_object(line):
            if key := find_envelope_key(entry, classifier):
                votes[Envelope(key)] += 1
            elif classifier.classify(entry):
                votes[None] += 1
        elif (entry := _parse_after_prefix(line)) and (
            classifier.classify(entry) or find_envelope_key(entry, classifier)
        ):
            votes[LinePrefix()] += 1
    wrapper = max(votes, key=lambda candidate: (votes[candidate], candidate is None), default=None)
    if (not votes or wrapper == Envelope("log")) and _has_docker_entries(text):
        return DockerLog()
    return wrapper


def _parse_after_prefix(line: str) -> dict[str, Any] | None:
    start = line.find('{"') if '{"' in line else line.find("{")
    return parse_object(line[start:])


def _has_docker_entries(text: str) -> bool:
    # Only the entries that end a line show the format, and many fragments may precede the first.
    lines = re.finditer(r'(?m)^\{.*\\n".*$', text)
    entries = (parse_object(match[0]) for match in islice(lines, _SAMPLE_LINE_COUNT))
    return any(map(DockerLog.is_final_entry, filter(None, entries)))
