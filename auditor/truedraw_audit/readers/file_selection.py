"""An input whose files are already listed, for a command that reads a part of a log at a time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from truedraw_audit.core.schema import ChunkTables
from truedraw_audit.readers.files import File

# It must be hashable and picklable.
type RowFilter = Callable[[ChunkTables], ChunkTables]


@dataclass(frozen=True, eq=False)
class FileSelection:
    # The input's name in messages.
    name: str
    files: Sequence[File]
    # By `File.name`, for the files that are read only in part.
    row_filters: Mapping[str, RowFilter] = field(default_factory=dict)
