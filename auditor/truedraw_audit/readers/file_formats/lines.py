"""Text files, split at line boundaries so that every row keeps its line number."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from truedraw_audit.core.arrays import Mask, get_offsets
from truedraw_audit.core.errors import AuditError, LocatedError
from truedraw_audit.core.locations import Locator
from truedraw_audit.readers.converters.arrays import ConvertedColumn, Integers
from truedraw_audit.readers.file_formats.base import (
    DecodedColumns,
    FileSplit,
    InMemoryLoader,
    RejectedLines,
    RejectionReason,
    build_locations,
)
from truedraw_audit.readers.files import File
from truedraw_audit.readers.text_decoding import is_valid_utf8, iter_utf8_blocks

MAX_LINE_SIZE = 16 * 2**20
LINE_TOO_LONG = "a row is longer than the limit of 16 MiB; check the file's line endings, or log fewer candidates"
_READ_AHEAD_SIZE = 2**16
# Small enough to stay in the CPU cache.
_SCAN_BLOCK_SIZE = 2**18
_ASSUMED_COMPRESSION_RATIO = 6
_BOM_FIRST_BYTE = 0xEF
_NEWLINE = re.compile(b"\n")


@dataclass(frozen=True)
class TextFile:
    file: File
    compression: str | None
    encoding: str

    @property
    def size(self) -> int:
        """The estimated uncompressed size in bytes."""
        return self.file.size * (_ASSUMED_COMPRESSION_RATIO if self.compression else 1)

    def iter_blocks(self, block_size: int) -> Iterator[bytes]:
        """Yield the content as UTF-8, in blocks that may end within a line."""
        with self.file.open() as handle:
            yield from iter_utf8_blocks(pa.input_stream(handle, self.compression), self.encoding, block_size)

    def iter_line_blocks(self, block_size: int) -> Iterator[bytes]:
        """Yield the content as UTF-8, in blocks that end with a newline."""
        pending: list[bytes] = []
        pending_size = 0
        for block in self.iter_blocks(block_size):
            if end := block.rfind(b"\n") + 1:
                yield b"".join([*pending, block[:end]])
                pending.clear()
                pending_size = 0
            pending.append(block[end:])
            pending_size += len(block) - end
            if pending_size > MAX_LINE_SIZE:
                raise AuditError(f"{self.file.name}: {LINE_TOO_LONG}")
        if pending_size:
            yield b"".join([*pending, b"\n"])

    def iter_block_splits(self, blocks: Iterable[bytes], locator: Locator, line_offset: int = 0) -> Iterator[FileSplit]:
        """Yield an in-memory split for each of `blocks`. `line_offset` lines precede the first."""
        for block in blocks:
            yield FileSplit(locator.open_span(self.file.name, line_offset), len(block), InMemoryLoader(block))
            line_offset += block.count(b"\n")

    def iter_range_splits(self, split_size: int, locator: Locator) -> Iterator[FileSplit]:
        """Yield byte ranges that the workers read themselves. The file must be uncompressed UTF-8."""
        for start in range(0, self.file.size, split_size):
            end = min(start + split_size, self.file.size)
            base_location = locator.open_span(self.file.name, None if start else 0)
            yield FileSplit(base_location, end - start, _ByteRangeLoader(self.file, start, end))


@dataclass(frozen=True)
class _ByteRangeLoader:
    """Loads the lines whose first byte is at an offset in [`start`, `end`)."""

    file: File
    start: int
    end: int

    def __call__(self) -> bytes | memoryview:
        with self.file.open() as handle:
            # The preceding byte shows whether a line begins at `start`.
            read_offset = max(self.start - 1, 0)
            handle.seek(read_offset)
            # Arrow's allocator reuses a block of this size, where `bytes` would get new pages for each chunk.
            data = memoryview(handle.read_buffer(self.end - read_offset + _READ_AHEAD_SIZE))
            last_index = self.end - read_offset - 1
            lines_start = 0
            if self.start:
                if not (first_newline := _NEWLINE.search(data, 0, last_index)):
                    return b""
                lines_start = first_newline.end()
            while not (last_newline := _NEWLINE.search(data, last_index)):
                if len(data) - last_index > MAX_LINE_SIZE:
                    raise AuditError(f"{self.file.name}: {LINE_TOO_LONG}")
                extension = handle.read(max(len(data) - last_index, _READ_AHEAD_SIZE)) or b"\n"
                data = memoryview(b"".join([data, extension]))
            return data[lines_start : last_newline.end()]


def find_byte(octets: np.ndarray, byte: bytes) -> Integers:
    """Return the indices of `octets` that equal `byte`."""
    starts = range(0, len(octets), _SCAN_BLOCK_SIZE)
    indices = [np.flatnonzero(octets[start : start + _SCAN_BLOCK_SIZE] == ord(byte)) + start for start in starts]
    return np.concatenate([np.zeros(0, np.int64), *indices])


def split_lines(data: bytes | memoryview) -> pa.Array:
    """Return a zero-copy binary array of the lines in `data`, each with its newline."""
    offsets = np.append(0, find_byte(np.frombuffer(data, np.uint8), b"\n") + 1).astype(np.int32)
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def get_data(texts: pa.Array) -> pa.Buffer:
    """Return the concatenated bytes of `texts`, without a copy."""
    offsets = get_offsets(texts)
    return texts.buffers()[2][offsets[0] : offsets[-1]]


def slice_texts(texts: pa.Array, starts: np.ndarray | int, ends: np.ndarray | None = None) -> pa.Array:
    """Return the bytes from `starts` to `ends` of each of `texts`. Arrow's slice functions accept only scalars."""
    if not len(texts):
        return texts
    offsets = get_offsets(texts)
    boundaries = np.empty(2 * len(texts), np.int32)
    boundaries[0::2] = offsets[:-1] + starts
    boundaries[1::2] = offsets[1:] if ends is None else offsets[:-1] + ends
    # The even elements are the slices, and the odd elements are the bytes between them.
    pieces = pa.Array.from_buffers(
        texts.type, len(boundaries) - 1, [None, pa.py_buffer(boundaries), texts.buffers()[2]]
    )
    return pieces.take(np.arange(0, len(boundaries), 2))


def get_first_bytes(texts: pa.Array) -> np.ndarray:
    """Return the first byte of each of `texts`, none of which may be empty."""
    if not len(texts):
        return np.zeros(0, np.uint8)
    first_bytes: np.ndarray = np.frombuffer(texts.buffers()[2], np.uint8)[get_offsets(texts)[:-1]]
    return first_bytes


@dataclass(eq=False)
class LineBatch:
    """The lines of some splits that have not been dropped or rejected, with their locations."""

    texts: pa.Array
    locations: Integers
    line_counts: dict[int, int] = field(default_factory=dict)
    rejected_lines: list[RejectedLines] = field(default_factory=list)

    @classmethod
    def load(cls, splits: Sequence[FileSplit]) -> Self:
        """Load `splits` as strings, and reject the lines that are not valid UTF-8."""
        lines = cls.load_binary(splits)
        lines.decode_text()
        return lines

    @classmethod
    def load_binary(cls, splits: Sequence[FileSplit]) -> Self:
        """Load `splits` as binary values.

        Raises:
            LocatedError: A line is longer than `MAX_LINE_SIZE`.
        """
        arrays = [split_lines(split.load()) for split in splits]
        line_counts = {split.base_location: len(array) for split, array in zip(splits, arrays, strict=True)}
        texts = arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays)
        lines = cls(texts, build_locations(line_counts), line_counts)
        if len(texts) and (too_long_mask := np.diff(get_offsets(texts)) > MAX_LINE_SIZE).any():
            raise LocatedError(int(lines.locations[too_long_mask.argmax()]), LINE_TOO_LONG)
        return lines

    def decode_text(self) -> None:
        """Convert `texts` to strings, and reject the lines that are not valid UTF-8."""
        try:
            self.texts = self.texts.cast(pa.string())
        except pa.ArrowInvalid:
            # Arrow does not report which elements are invalid.
            valid_mask = np.fromiter(map(is_valid_utf8, self.texts.to_pylist()), bool)
            self.reject(~valid_mask, RejectionReason.INVALID_ENCODING)
            self.texts = self.texts.cast(pa.string())
        self.drop_empty()
        # Concatenated files have a byte-order mark at the start of each part.
        if (get_first_bytes(self.texts) == _BOM_FIRST_BYTE).any():
            self.texts = pc.utf8_ltrim(self.texts, "\ufeff")
            self.drop_empty()

    def drop_empty(self) -> None:
        if len(self.texts):
            self.drop(np.diff(get_offsets(self.texts)) == 0)

    def drop(self, mask: Mask) -> None:
        if mask.any():
            self.texts = self.texts.filter(~mask)
            self.locations = self.locations[~mask]

    def reject(self, mask: Mask, reason: RejectionReason) -> None:
        if mask.any():
            self.rejected_lines.append(RejectedLines(self.locations[mask], reason))
            self.drop(mask)

    def build_result(self, columns: dict[str, ConvertedColumn]) -> DecodedColumns:
        """Combine `columns`, which have one value for each remaining line, with the locations and rejections."""
        return DecodedColumns(columns, self.locations, self.rejected_lines, self.line_counts)
