"""Resolves inputs to data files, taking lakehouse tables into account.

A Delta Lake, Iceberg or Hudi directory keeps replaced and deleted rows in old data files, so reading every file in it
gives wrong results.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from functools import cache
from pathlib import PurePath

import pyarrow as pa

from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.locations import redact
from truedraw_audit.readers.file_listing import Listing, list_files
from truedraw_audit.readers.files import File, build_read_error
from truedraw_audit.readers.table_formats.delta import list_snapshot_files

_DATA_FILE_SUFFIXES = (".parquet", ".orc", ".avro")
_ICEBERG_METADATA_NAME = re.compile(r".*\.metadata\.json(\.gz)?")


class _TableFormat(Enum):
    DELTA = "Delta Lake"
    ICEBERG = "Apache Iceberg"
    HUDI = "Apache Hudi"


@dataclass(frozen=True)
class _Table:
    root: PurePath
    format: _TableFormat


def find_files(sources: Iterable[str]) -> list[File]:
    """Return the distinct data files of `sources`, sorted by name.

    Raises:
        AuditError: A source matches no file, can't be listed, or is in a table whose snapshot can't be read.
    """
    files_by_path: dict[str, File] = {}
    for source in sorted(set(sources)):
        try:
            for file in _resolve_tables(list_files(source)):
                files_by_path.setdefault(file.path, file)
        except (OSError, ValueError, pa.ArrowException) as error:
            raise build_read_error(redact(source), error) from None
    return sorted(files_by_path.values(), key=lambda file: file.name)


def _resolve_tables(listing: Listing) -> list[File]:
    """Replace the listed files that are inside a table by those of its current snapshot."""

    @cache
    def find_enclosing_table(directory: PurePath) -> _Table | None:
        if table_format := _detect_table_format(listing, directory):
            return _Table(directory, table_format)
        return find_enclosing_table(directory.parent) if directory.parent.name else None

    # A table may have no data file below its root, as a shallow clone does.
    files_by_table: dict[_Table, list[File]] = {
        table: [] for table in map(find_enclosing_table, sorted(listing.directories)) if table
    }
    files = []
    for file in listing.files:
        # A side file that is named explicitly, such as a CSV of scores, may be stored in a table's directory.
        is_side_file = not (listing.directories or "*" in listing.pattern or file.path.endswith(_DATA_FILE_SUFFIXES))
        if is_side_file or not (table := find_enclosing_table(PurePath(file.path).parent)):
            files.append(file)
        else:
            files_by_table.setdefault(table, []).append(file)
    for table, table_files in files_by_table.items():
        if table.format is not _TableFormat.DELTA:
            raise AuditError(
                f"{listing.format_path(table.root)} is an {table.format.value} table, whose files include replaced "
                "and deleted rows; export its current snapshot to Parquet in another directory, or query it and pass "
                "the result as an Arrow table"
            )
        files += list_snapshot_files(listing, table.root, table_files)
    return files


def _detect_table_format(listing: Listing, directory: PurePath) -> _TableFormat | None:
    # Delta Lake comes first, because a UniForm table also has Iceberg or Hudi metadata.
    if listing.exists(directory / "_delta_log"):
        return _TableFormat.DELTA
    if listing.exists(directory / ".hoodie"):
        return _TableFormat.HUDI
    metadata_directory = directory / "metadata"
    names = listing.list_names(metadata_directory) if listing.exists(metadata_directory) else []
    return _TableFormat.ICEBERG if any(map(_ICEBERG_METADATA_NAME.fullmatch, names)) else None
