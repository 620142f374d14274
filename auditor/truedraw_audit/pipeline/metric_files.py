"""Keeps the events of a metric's `path` apart from all other reward events, by qualifying their names."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from truedraw_audit.core.arrays import get_column, with_column
from truedraw_audit.core.locations import Locator
from truedraw_audit.core.schema import ChunkTables, Format
from truedraw_audit.core.source_protocol import Chunk, Source

# ASCII's unit separator. A qualified name is the separator, the file's index, the separator and the event's name.
_SEPARATOR = "\x1f"


@dataclass(frozen=True)
class _QualifiedChunk:
    chunk: Chunk
    prefix: str

    @property
    def size(self) -> int:
        return self.chunk.size

    def read(self) -> ChunkTables:
        tables = self.chunk.read()
        return replace(
            tables,
            rewards=self._prefix_names(tables.rewards),
            unreadable_rewards=self._prefix_names(tables.unreadable_rewards),
        )

    def _prefix_names(self, events: pa.Table | None) -> pa.Table | None:
        if not events:
            return events
        names = get_column(events, "name")
        names = pa.repeat("", len(events)) if names is None else names.cast(pa.string()).fill_null("")
        return with_column(events, "name", pc.binary_join_element_wise(self.prefix, names, ""))


@dataclass(frozen=True)
class _QualifiedSource:
    source: Source
    prefix: str
    name: str
    format: Format
    size: int
    notes: tuple[str, ...]

    def iter_chunks(self, size: int, locator: Locator) -> Iterator[Chunk]:
        return (_QualifiedChunk(chunk, self.prefix) for chunk in self.source.iter_chunks(size, locator))


def qualify_reward_names(source: Source, file_index: int) -> Source:
    """Return `source` with `file_index` in the name of each reward event."""
    prefix = f"{_SEPARATOR}{file_index}{_SEPARATOR}"
    return _QualifiedSource(source, prefix, source.name, source.format, source.size, source.notes)


def split_reward_name(name: str) -> tuple[int | None, str]:
    """Return the index of the file that an event is from, or None, and its own name, which may be empty."""
    parts = name.split(_SEPARATOR, 2)
    if len(parts) == 3 and not parts[0] and parts[1].isdecimal():
        return int(parts[1]), parts[2]
    return None, name
