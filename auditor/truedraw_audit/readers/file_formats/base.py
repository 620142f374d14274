"""The interface that every file format implements."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import partial
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import pyarrow as pa

from truedraw_audit.core.locations import Locator
from truedraw_audit.readers.column_reader import ValueFormat
from truedraw_audit.readers.converters.arrays import ConvertedColumn, Integers
from truedraw_audit.readers.converters.json import Kind

# The requested columns, by name.
type Kinds = Mapping[str, Kind]


class RejectionReason(Enum):
    """Why a line could not be split into columns. The value is the text for the report.

    Compacted logs store the names, so those must not change.
    """

    INVALID_ENCODING = "not text in the file's encoding (see --encoding)"
    INVALID_JSON = "not a JSON object"
    JSON_ARRAY = "a JSON array, not an object"
    OTHER_OUTPUT = "not a truedraw record, and seq does not show that no record is missing"
    INVALID_VW_EXAMPLE = "not an example with exactly one action:cost:probability label"
    UNCLOSED_QUOTE = "a quote is not closed"
    WRONG_CELL_COUNT = "the number of cells differs from the header's"


@dataclass(frozen=True, eq=False)
class RejectedLines:
    locations: Integers
    reason: RejectionReason
    # The record type of each line, null where it can't be determined.
    record_types: pa.Array | None = None


@dataclass(frozen=True)
class FileSplit:
    """A contiguous part of one file, which is one span of the locator."""

    # A row's location is this number plus its line number in the split, from 1.
    base_location: int
    # The estimated size in bytes as uncompressed text.
    size: int
    # Picklable. Returns the input of the format's `Decoder`.
    load: Callable[[], Any]


@dataclass(frozen=True, eq=False)
class DecodedColumns:
    columns: dict[str, ConvertedColumn]
    locations: Integers
    rejected_lines: list[RejectedLines] = field(default_factory=list)
    # The number of lines in each split, by `base_location`.
    line_counts: dict[int, int] = field(default_factory=dict)


class Decoder(Protocol):
    """Converts splits to columns. Files whose decoders compare equal are read together."""

    @property
    def value_format(self) -> ValueFormat:
        """The default value format, used where the values are ambiguous."""

    def decode(self, splits: Sequence[FileSplit], kinds: Kinds) -> DecodedColumns: ...

    def list_keys(self, splits: Sequence[FileSplit]) -> list[str]:
        """Return the columns in `splits` if any row may add a column, and otherwise an empty list."""


@dataclass(frozen=True)
class Origin:
    """The file that a compacted file was converted from, and that its locations refer to."""

    name: str
    source_id: str
    partitions: Mapping[str, str | None]


class ValueRange(NamedTuple):
    """Inclusive bounds on the values of a column that has no null: strings, integers or UTC datetimes."""

    low: Any
    high: Any


@dataclass(frozen=True)
class RowGroups:
    """The parts of a file that have statistics and can be read separately."""

    # Those that are selected for reading.
    indices: Sequence[int]
    # The estimated size as text of each row group of the file.
    sizes: Sequence[int]
    # Takes column names, and returns the known ranges of each row group.
    read_ranges: Callable[[Sequence[str]], list[dict[str, ValueRange]]]
    # Takes ascending row group indices, followed by the arguments of `OpenedFile.iter_splits`.
    iter_splits: Callable[[Sequence[int], int, Locator, Kinds], Iterator[FileSplit]]


@dataclass(frozen=True)
class OpenedFile:
    """A file or table whose format and columns have been detected."""

    name: str
    # The estimated size in bytes as uncompressed text.
    size: int
    columns: tuple[str, ...]
    decoder: Decoder
    # Takes the split size in bytes, the locator in which to open spans, and the columns to load.
    iter_splits: Callable[[int, Locator, Kinds], Iterator[FileSplit]]
    notes: tuple[str, ...] = ()
    # Whether it is a transport, such as a container's log, in whose sampled lines no row was found.
    has_only_other_output: bool = False
    # Set for text that is probably not a table. It replaces the error about a missing column.
    unknown_format_message: str | None = None
    # Set for an in-memory table.
    row_count: int | None = None
    origin: Origin | None = None
    # Whether `iter_splits` may read sequentially, and can be pickled to do so on a worker.
    is_streamable: bool = False
    row_groups: RowGroups | None = None

    def select_row_groups(self, indices: Sequence[int]) -> Self:
        assert self.row_groups is not None
        size = sum(self.row_groups.sizes[index] for index in indices)
        return replace(
            self,
            size=size,
            iter_splits=partial(self.row_groups.iter_splits, indices),
            row_groups=replace(self.row_groups, indices=indices),
        )


@dataclass(frozen=True)
class InMemoryLoader:
    """A `FileSplit.load` for content that has already been read."""

    content: Any

    def __call__(self) -> Any:
        return self.content


def build_locations(line_counts: Mapping[int, int]) -> Integers:
    """Return the location of every line, given each split's line count by `base_location`."""
    ranges = [np.arange(base + 1, base + 1 + line_count) for base, line_count in line_counts.items()]
    return ranges[0] if len(ranges) == 1 else np.concatenate(ranges)
