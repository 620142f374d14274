"""A local or remote input file."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date
from typing import IO, Any
from urllib.parse import unquote

import pyarrow as pa

from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.locations import redact

_PARTITION_DIRECTORY = re.compile(r"(?P<key>[\w%][\w%. -]*)=(?P<value>.*)")
_NULL_PARTITION_VALUE = "__HIVE_DEFAULT_PARTITION__"
_DATE_KEYS = ("day", "date", "dt", "ds", "event_date")


@dataclass(frozen=True)
class TableColumn:
    """A column or struct member in a table's current schema, and its identity in the data files."""

    name: str
    physical_name: str
    # The Parquet field id, if the table identifies columns by id.
    field_id: int | None = None
    # The members of a struct, or of a list's struct elements.
    members: tuple[TableColumn, ...] = ()


@dataclass(frozen=True)
class SnapshotEntry:
    """What a table's transaction log says about one of its data files."""

    # Excludes the partition columns.
    columns: tuple[TableColumn, ...]
    partitions: Mapping[str, str | None]
    # False for each deleted row, or None if there is none. Rows past its end are not deleted.
    keep_mask: pa.BooleanArray | None = None


@dataclass(frozen=True)
class File:
    """A local or remote file. `name` is for messages, and `path` is its resolved path on `filesystem`."""

    name: str
    path: str
    size: int
    # A `pyarrow.fs.FileSystem`, or None for a local file.
    filesystem: Any = None
    # The temporary copy of a pipe, deleted with this object. Only the driver process may read it.
    spool: IO[bytes] | None = None
    snapshot_entry: SnapshotEntry | None = None
    # The modification time; 0 if it is unknown.
    modified_ns: int = 0

    @contextmanager
    def open(self) -> Iterator[pa.NativeFile]:
        """Open the file. An I/O or decoding error inside the context is raised as an `AuditError` with `name`."""
        try:
            with self.filesystem.open_input_file(self.path) if self.filesystem else pa.OSFile(self.path) as handle:
                yield handle
        except UnicodeError:
            raise AuditError(f"{self.name}: can't be decoded as text; pass its encoding with --encoding") from None
        except (OSError, pa.ArrowException) as error:
            raise build_read_error(self.name, error) from None

    @property
    def partitions(self) -> dict[str, str | None]:
        """The keys and values of the `key=value` directories in `name`, and those in the table's log."""
        matches = map(_PARTITION_DIRECTORY.fullmatch, re.split(r"[/\\]", self.name)[:-1])
        partitions = {
            unquote(match["key"]): None if match["value"] == _NULL_PARTITION_VALUE else unquote(match["value"])
            for match in matches
            if match
        }
        return {**partitions, **self.snapshot_entry.partitions} if self.snapshot_entry else partitions


def get_partition_day(partitions: Mapping[str, str | None]) -> date | None:
    """Return the date that a file's partition values name, if any."""
    values = {key.lower(): value or "" for key, value in partitions.items()}
    with suppress(KeyError, ValueError):
        return date(*(int(values[key]) for key in ("year", "month", "day")))
    for key in _DATE_KEYS:
        with suppress(KeyError, ValueError):
            return date.fromisoformat(values[key])
    return None


def build_read_error(name: str, error: Exception) -> AuditError:
    """Convert a library's `error` to a one-line message that has no credentials and no file content."""
    if isinstance(error, OSError) and error.errno:
        return AuditError(f"{name}: {os.strerror(error.errno).lower()}; check the path and its permissions")
    cause = re.sub(r"[^ -~].*", "", redact(str(error)), flags=re.DOTALL)[:300].rstrip(". ")
    return AuditError(f"{name}: can't be read ({cause}); check that it is accessible and not truncated or corrupt")
