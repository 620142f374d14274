"""CSV and other delimited text. Every cell is read as a string, because type inference would turn "007" into 7."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from truedraw_audit.core.arrays import Mask, get_offsets
from truedraw_audit.core.locations import Locator
from truedraw_audit.readers.column_reader import ValueFormat
from truedraw_audit.readers.converters.arrays import match_regex, normalize_layout, set_null, to_mask, wrap_valid_column
from truedraw_audit.readers.file_formats.base import DecodedColumns, FileSplit, Kinds, OpenedFile, RejectionReason
from truedraw_audit.readers.file_formats.delimited_header import Header
from truedraw_audit.readers.file_formats.lines import (
    MAX_LINE_SIZE,
    LineBatch,
    TextFile,
    get_data,
    split_lines,
)

MAX_LINES_PER_ROW = 200
_QUOTED_CELL = r'"(?:[^"]|"")*"'
# The replacement `\1\2\2` turns an escaped backslash into a backslash, and an escaped quote into a doubled one.
_BACKSLASH_ESCAPE = rb'(\\)\\|\\(")'


@dataclass(frozen=True)
class CsvDecoder:
    delimiter: str
    header: tuple[str, ...]

    @property
    def value_format(self) -> ValueFormat:
        # Semicolons come from locales in which a point may be the thousands separator.
        return ValueFormat(None if self.delimiter == ";" else ".", has_null=False)

    @property
    def _delimiter_pattern(self) -> str:
        return f"\\x{ord(self.delimiter):02x}"

    @property
    def _row_pattern(self) -> str:
        """Matches a row in which every quoted cell is closed."""
        delimiter = self._delimiter_pattern
        cell = rf'(?:{_QUOTED_CELL} *|[^"{delimiter}\n][^{delimiter}\n]*|)'
        return rf"^{cell}(?:{delimiter}{cell})*\n$"

    def list_keys(self, splits: Sequence[FileSplit]) -> list[str]:
        return []

    def decode(self, splits: Sequence[FileSplit], kinds: Kinds) -> DecodedColumns:
        lines = LineBatch.load(splits)
        lines.drop(match_regex(lines.texts, rf'^[\s"\x1a{self._delimiter_pattern}]*$'))
        if len(lines.texts) and (np.frombuffer(lines.texts.buffers()[2], np.uint8) == ord('"')).any():
            lines.texts = self._remove_spaces_before_quotes(self._convert_backslash_escapes(lines.texts))
            lines.reject(~match_regex(lines.texts, self._row_pattern), RejectionReason.UNCLOSED_QUOTE)
        columns, wrong_width_mask = self._parse_columns(lines.texts, [self.header.index(name) for name in kinds])
        lines.reject(wrong_width_mask, RejectionReason.WRONG_CELL_COUNT)
        # Concatenated files repeat their header.
        header_mask = np.full(len(lines.texts), len(kinds) > 1)
        for name, column in zip(kinds, columns, strict=True):
            if header_mask.any():
                header_mask &= to_mask(pc.equal(column, name))
        if header_mask.any():
            lines.drop(header_mask)
            columns = [column.filter(~header_mask) for column in columns]
        return lines.build_result(dict(zip(kinds, map(wrap_valid_column, columns), strict=True)))

    def _convert_backslash_escapes(self, texts: pa.Array) -> pa.Array:
        """Rewrite Spark's `\\"` as `""` in each line that is not already a valid row."""
        convert_mask = to_mask(pc.match_substring(texts, '\\"'))
        if not convert_mask.any():
            return texts
        is_valid = match_regex(texts.filter(convert_mask), self._row_pattern)
        if is_valid.any():
            _, wrong_width_mask = self._parse_columns(texts.filter(convert_mask).filter(is_valid), [])
            is_valid[is_valid] = ~wrong_width_mask
        convert_mask[convert_mask] = ~is_valid
        escaped = texts.filter(convert_mask)
        if to_mask(pc.match_substring(escaped, "\\\\")).any():
            converted = pc.replace_substring_regex(escaped, _BACKSLASH_ESCAPE.decode(), r"\1\2\2")
        else:
            converted = pc.replace_substring(escaped, '\\"', '""')
        return pc.replace_with_mask(texts, pa.array(convert_mask), converted)

    def _remove_spaces_before_quotes(self, texts: pa.Array) -> pa.Array:
        """Arrow would read the quotes of a cell that starts with a space as part of its value."""
        if not match_regex(texts, f'{self._delimiter_pattern} +"').any():
            return texts
        pattern = rf"({_QUOTED_CELL})|({self._delimiter_pattern}) +({_QUOTED_CELL})"
        return pc.replace_substring_regex(texts, pattern, r"\1\2\3")

    def _parse_columns(self, texts: pa.Array, column_indices: list[int]) -> tuple[list[pa.Array], Mask]:
        """Return the columns at `column_indices`, and a mask of the lines omitted for their number of cells."""
        import pyarrow.csv

        wrong_width_mask = np.zeros(len(texts), bool)
        if not len(texts):
            return [texts for _ in column_indices], wrong_width_mask

        def skip_row(row: pyarrow.csv.InvalidRow) -> str:
            wrong_width_mask[row.number - 1] = True
            return "skip"

        data = get_data(texts)
        all_names = list(map(str, range(len(self.header))))
        selected_names = [str(index) for index in column_indices or [0]]
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=all_names),
            pyarrow.csv.ParseOptions(delimiter=self.delimiter, invalid_row_handler=skip_row),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(selected_names, pa.string()),
                include_columns=selected_names,
            ),
        )
        return [_normalize_cells(table[str(index)]) for index in column_indices], wrong_width_mask

    def join_multiline_rows(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        """Move each row whose quoted cells span several lines to its first line, and leave the other lines empty.

        Lines are joined only if the result is a complete row, so an unbalanced quote invalidates only its own line.
        """
        pending = b""
        for block in chain(blocks, [b""]):
            data = pending + block
            pending = b""
            if b'"' not in data:
                yield data
                continue
            lines = split_lines(data)
            offsets = get_offsets(lines)
            unbalanced_indices = np.flatnonzero(self._find_unbalanced_lines(lines)).tolist()
            output = []
            copied_size = 0
            for first_index, last_index in pairwise([*unbalanced_indices, len(lines)]):
                start = offsets[first_index]
                line_count = last_index - first_index + 1
                if start < copied_size or line_count > MAX_LINES_PER_ROW or offsets[last_index] - start > MAX_LINE_SIZE:
                    continue
                if last_index == len(lines):
                    pending = data[start:] if block else b""
                elif self._is_complete_row(row := data[start : offsets[last_index + 1]]):
                    output += [data[copied_size:start], row[:-1].replace(b"\n", b" "), b"\n" * line_count]
                    copied_size = int(offsets[last_index + 1])
            yield b"".join([*output, data[copied_size : len(data) - len(pending)]])

    def _find_unbalanced_lines(self, lines: pa.Array) -> Mask:
        unbalanced_mask: Mask = pc.count_substring(lines, '"').to_numpy() % 2 == 1
        for index in np.flatnonzero(unbalanced_mask & to_mask(pc.match_substring(lines, '\\"'))):
            unbalanced_mask[index] = not self._is_complete_row(lines[index].as_py())
        return unbalanced_mask

    def _is_complete_row(self, row: bytes) -> bool:
        return self._is_standard_row(row) or self._is_standard_row(re.sub(_BACKSLASH_ESCAPE, rb"\1\2\2", row))

    def _is_standard_row(self, row: bytes) -> bool:
        unquoted = re.sub(rf'(^|{self._delimiter_pattern}) *"(?:[^"]++|"")*+"'.encode(), rb"\1", row)
        return unquoted.count(b"\n") == 1 and unquoted.count(self.delimiter.encode()) == len(self.header) - 1


def _normalize_cells(column: pa.ChunkedArray) -> pa.Array:
    """Trim whitespace, and convert empty cells and `\\N` to null."""
    cells = normalize_layout(column)
    data = np.frombuffer(get_data(cells), np.int8)
    # Most columns have only visible ASCII characters, and this test is ten times as fast as trimming.
    if data.min(initial=127) > ord(" ") and not (data == ord("\\")).any():
        return set_null(cells, np.diff(get_offsets(cells)) == 0)
    cells = pc.utf8_trim_whitespace(cells)
    return set_null(cells, to_mask(pc.equal(cells, "")) | to_mask(pc.equal(cells, r"\N")))


def open_delimited(text: TextFile, header: Header) -> OpenedFile:
    decoder = CsvDecoder(header.delimiter, header.names)
    skipped_line_count = header.line_index + 1

    def iter_data_blocks(block_size: int) -> Iterator[bytes]:
        remaining_count = skipped_line_count
        for block in text.iter_line_blocks(block_size):
            *skipped_lines, data = block.split(b"\n", remaining_count)
            remaining_count -= len(skipped_lines)
            if data:
                yield data

    def iter_splits(split_size: int, locator: Locator, kinds: Kinds) -> Iterator[FileSplit]:
        blocks = filter(None, decoder.join_multiline_rows(iter_data_blocks(split_size)))
        return text.iter_block_splits(blocks, locator, skipped_line_count)

    return OpenedFile(text.file.name, text.size, tuple(filter(None, header.names)), decoder, iter_splits)
