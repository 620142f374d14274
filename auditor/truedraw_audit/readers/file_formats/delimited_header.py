"""Finds the delimiter and the header row of delimited text."""

import csv
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

DELIMITERS = ",;\t|"
MAX_HEADER_LINE_NUMBER = 50
_SAMPLE_LINE_COUNT = MAX_HEADER_LINE_NUMBER + 20
# A longer line at the end of the sample is assumed to be truncated by the sample size.
_MAX_UNTERMINATED_HEADER_LENGTH = 2**14
_COLUMN_NAME = re.compile(r'(?!\[|.*:\d)[^{}<>="]{0,64}')


@dataclass(frozen=True)
class Header:
    delimiter: str
    line_index: int
    # An unnamed column has an empty name.
    names: tuple[str, ...]
    known_name_count: int
    # The number of sampled rows with the most frequent cell count, or 0 if that count is 1.
    regular_row_count: int
    # Whether the text looks like a table, whatever its column names.
    is_plausible: bool


def find_header(head: bytes, is_known: Callable[[str], bool]) -> Header | None:
    """Return the most plausible header in `head`, or None if it has no complete header row.

    Args:
        head: The start of the file, as UTF-8 with `\\n` line endings.
        is_known: Returns whether a cell is the name of a column that the caller can use.
    """
    lines = [line.decode() for line in head.split(b"\n", _SAMPLE_LINE_COUNT)[:_SAMPLE_LINE_COUNT]]
    delimiters = [delimiter for delimiter in DELIMITERS if any(delimiter in line for line in lines)] or [","]
    header = max(
        (_find_header_for_delimiter(lines, delimiter, is_known) for delimiter in delimiters),
        key=lambda candidate: (candidate.known_name_count, candidate.regular_row_count),
    )
    is_truncated = header.line_index == len(lines) - 1 and len(lines[-1]) > _MAX_UNTERMINATED_HEADER_LENGTH
    return header if any(header.names) and not is_truncated else None


def _find_header_for_delimiter(lines: list[str], delimiter: str, is_known: Callable[[str], bool]) -> Header:
    """Select the line with the most known names, or the first full-width line if none has two."""
    rows = [_split_cells(line, delimiter) for line in lines]
    width, regular_row_count = (Counter(len(row) for row in rows if any(row)).most_common(1) or [(0, 0)])[0]
    candidate_rows = rows[:MAX_HEADER_LINE_NUMBER]
    known_counts = [sum(map(is_known, set(row))) for row in candidate_rows]
    line_index = known_counts.index(max(known_counts))
    if known_counts[line_index] < 2:
        min_cell_count = max(width - 1, min(width, 2))
        line_index = next(
            (index for index, row in enumerate(candidate_rows) if sum(map(bool, row)) >= min_cell_count), 0
        )
    names = rows[line_index]
    # Some programs write a trailing delimiter in each row, or only in the header.
    data_rows = [row for row in rows[line_index + 1 : -1] if len(row) == width]
    if data_rows and not any(names[width:]) and not any(any(row[len(names) :]) for row in data_rows):
        names = [*names, *[""] * width][:width]
    return Header(
        delimiter=delimiter,
        line_index=line_index,
        names=tuple(names),
        known_name_count=known_counts[line_index],
        regular_row_count=regular_row_count if width > 1 else 0,
        is_plausible=(
            width > 1
            and len(names) == width
            and 2 * regular_row_count > sum(map(any, rows))
            and all(map(_COLUMN_NAME.fullmatch, names))
        ),
    )


def _split_cells(line: str, delimiter: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error:
        return []
