"""A JSON array of objects, or a sequence of indented or undelimited objects, converted to JSON Lines as it is read.

Objects are delimited by vectorized brace counting. A streaming parser (ijson) is about five times slower, and fails
the entire file on one NaN, `-Infinity` or 64-bit unsigned id.
"""

import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.locations import Locator
from truedraw_audit.readers.file_formats.base import FileSplit, Kinds, OpenedFile
from truedraw_audit.readers.file_formats.json_lines import build_json_file
from truedraw_audit.readers.file_formats.lines import LINE_TOO_LONG, MAX_LINE_SIZE, TextFile, find_byte, get_data
from truedraw_audit.readers.file_formats.transports.detect import sample_json_lines
from truedraw_audit.readers.row_classifier import RowClassifier

_MAX_BLOCK_SIZE = 2**22
_ADJACENT_OBJECTS = re.compile(rb"\}[ \t]*\{")


class _SplitObjects(NamedTuple):
    # The complete objects, one on each line.
    lines: bytes
    # The text before and between those objects.
    separators: bytes
    # The text after the last complete object.
    remainder: bytes


def has_undelimited_objects(text: TextFile, head: bytes) -> bool:
    """Return whether `text`, which starts with `head`, has clearly more top-level objects than lines."""
    if not head.lstrip().startswith(b"{"):
        return False
    if b"\n" not in head:
        # The first object may be longer than `head`.
        head = next(text.iter_blocks(MAX_LINE_SIZE if _split_objects(head).lines.count(b"\n") < 2 else len(head)))
    if not _ADJACENT_OBJECTS.search(head):
        return False
    objects = _split_objects(head)
    return not objects.separators.strip() and objects.lines.count(b"\n") > 1.5 * max(head.count(b"\n"), 1)


def open_json_array(text: TextFile, classifier: RowClassifier) -> OpenedFile:
    def iter_splits(split_size: int, locator: Locator, kinds: Kinds) -> Iterator[FileSplit]:
        return text.iter_block_splits(_iter_object_lines(text, min(split_size, _MAX_BLOCK_SIZE)), locator)

    sample = sample_json_lines(_iter_object_lines(text, 2**16), classifier)
    return build_json_file(text.file.name, text.size, sample, iter_splits)


def _iter_object_lines(text: TextFile, block_size: int) -> Iterator[bytes]:
    """Yield blocks of JSON Lines, with one line for each top-level object of `text`."""
    pending = bytearray()
    min_scan_size = 0
    bracket_depth = 0
    for block in chain(text.iter_blocks(block_size), [b""]):
        is_end = not block
        pending += block
        # Rescanning an incomplete object only after it has doubled keeps the total time linear.
        if len(pending) < min_scan_size and not is_end:
            continue
        lines, separators, remainder = _split_objects(bytes(pending))
        if is_end:
            separators += remainder
        bracket_depth += separators.count(b"[") - separators.count(b"]")
        if re.search(rb"[^\s,\[\]]", separators) or (is_end and bracket_depth):
            raise AuditError(
                f"{text.file.name}: not a complete JSON array or sequence of objects; export it again as JSON Lines"
            )
        if len(remainder) > MAX_LINE_SIZE:
            raise AuditError(f"{text.file.name}: {LINE_TOO_LONG}")
        pending = bytearray(remainder)
        min_scan_size = min(2 * len(remainder), MAX_LINE_SIZE + 1)
        if lines:
            yield lines


def _split_objects(data: bytes) -> _SplitObjects:
    # Escape sequences are replaced by text of equal length, so that indices remain valid for `data`.
    unescaped = data.replace(b"\\\\", b"__").replace(b'\\"', b"__") if b"\\" in data else data
    octets = np.frombuffer(unescaped, np.uint8)
    brace_indices = np.sort(np.concatenate([find_byte(octets, b"{"), find_byte(octets, b"}")]), kind="stable")
    # A brace that follows an odd number of quotes is inside a string.
    brace_indices = brace_indices[np.searchsorted(find_byte(octets, b'"'), brace_indices) % 2 == 0]
    is_opening = octets[brace_indices] == ord("{")
    depths = np.cumsum(np.where(is_opening, 1, -1))
    ends = brace_indices[~is_opening & (depths == 0)] + 1
    if not len(ends):
        return _SplitObjects(lines=b"", separators=b"", remainder=data)
    starts = brace_indices[is_opening & (depths == 1)][: len(ends)]
    # The even elements are separators, and the odd elements are objects.
    offsets = np.append(0, np.column_stack([starts, ends])).astype(np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data.replace(b"\n", b" "))]
    pieces = pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)
    separators = pieces.take(np.arange(0, len(pieces), 2))
    lines = pc.binary_join_element_wise(pieces.take(np.arange(1, len(pieces), 2)), b"", b"\n")
    return _SplitObjects(get_data(lines).to_pybytes(), get_data(separators).to_pybytes(), data[ends[-1] :])
