"""The interface between the readers and the rest of the auditor."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, Protocol, runtime_checkable

from truedraw_audit.core.locations import Locator
from truedraw_audit.core.schema import ChunkTables, Format


@dataclass(frozen=True)
class Dialect:
    """Text formatting options that can't be inferred from a file's content."""

    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    time_format: str | None = None


@dataclass(frozen=True)
class Projection:
    """The parts of a log that a run requires. Readers parse and return nothing else."""

    # Role -> column name, from `--column`.
    columns: Mapping[str, str] = field(default_factory=dict)
    # Columns that a flat log must have, and that go into `context` under these names.
    fields: tuple[str, ...] = ()
    # Columns of target probabilities that a flat log must have.
    target_columns: tuple[str, ...] = ()
    # Whether `context` has every available field: each column of a flat log that has no role, or every field
    # of a record. Otherwise a record's JSON is parsed for `fields` only, and kept unparsed in `context_json`.
    whole_context: bool = False
    # Whether records' `features` are read, and their whole context both as a map and as JSON.
    features: bool = False
    # Whether a record's `context_json` is enough, so that neither of those two needs its JSON parsed into a map.
    context_as_json: bool = False
    # False where another source provides them: they are then neither required in the log nor read from it.
    propensities: bool = True
    rewards: bool = True
    # The columns that a flat log must have in place of its reward column; None to read the reward column.
    reward_columns: tuple[str, ...] | None = None
    # Whether the run has side files, to which a `columns` entry may apply instead of the log.
    has_side_files: bool = False


@dataclass(frozen=True)
class ColumnUsage:
    """Which columns of a flat source are read."""

    # For each role, its distinct columns. There are several only if the source's files name them differently.
    columns_by_role: dict[str, list[str]]
    # The roles that some files have and others lack.
    partial_roles: frozenset[str]
    # The columns that have no role, and that no option names.
    unused_columns: list[str]

    @property
    def has_conditional_propensities(self) -> bool:
        """Whether the rows of each request form one slate."""
        return "conditional_propensity" in self.columns_by_role


class Chunk(Protocol):
    """A unit of work that can be pickled and read on any worker."""

    @property
    def size(self) -> int:
        """This chunk's contribution to `Source.size`."""

    def read(self) -> ChunkTables: ...


class Source(Protocol):
    @property
    def name(self) -> str:
        """The name to use in messages, without credentials."""

    @property
    def format(self) -> Format: ...

    @property
    def size(self) -> int:
        """An estimate of the size in bytes as uncompressed text."""

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences for the report on each automatic decision, such as a column that was not read."""

    def iter_chunks(self, size: int, locator: Locator) -> Iterator[Chunk]:
        """Yield chunks of about `size` bytes, ordered by file name and line, and open their spans in `locator`."""


@runtime_checkable
class StreamingSource(Protocol):
    """A source with files that can only be read sequentially, but by any worker."""

    def iter_chunk_groups(self, size: int, max_file_size: int, locator: Locator) -> Iterator[Iterable[Chunk]]:
        """Yield the chunks of `Source.iter_chunks` in groups that can be pickled.

        Such a file or row group of at most `max_file_size` bytes is within one group, and is read only when that
        group is iterated.
        """
