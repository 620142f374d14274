"""ORC files, read one stripe at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.orc

from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.locations import Locator
from truedraw_audit.readers.file_formats.arrow import BYTES_PER_VALUE, ArrowDecoder, iter_table_splits
from truedraw_audit.readers.file_formats.base import FileSplit, Kinds, OpenedFile
from truedraw_audit.readers.files import File

_HIVE_ACID_COLUMNS = {"operation", "originalTransaction", "bucket", "rowId", "currentTransaction", "row"}
# ORC's metadata does not give the number of values in a list column.
_ASSUMED_COMPRESSION_RATIO = 3


@dataclass(frozen=True)
class _StripeLoader:
    file: File
    index: int
    column_indices: list[int]

    def __call__(self) -> pa.Table:
        with self.file.open() as handle:
            table = pa.table(pyarrow.orc.ORCFile(handle).read_stripe(self.index, self.column_indices))
            # The ORC reader does not check that strings are valid UTF-8.
            table.validate(full=True)
            return table


def open_orc(file: File) -> OpenedFile | None:
    """Open an ORC file. Return None if it has no rows."""
    with file.open() as handle:
        reader = pyarrow.orc.ORCFile(handle)
        schema = reader.schema
        row_count = reader.nrows
        stripe_count = reader.nstripes
    if _HIVE_ACID_COLUMNS.issubset(schema.names):
        raise AuditError(
            f"{file.name} is part of a Hive ACID table, whose files include replaced and deleted rows; "
            "export a query's result to ORC or Parquet"
        )
    if not row_count:
        return None
    size = max(row_count * len(schema) * BYTES_PER_VALUE, file.size * _ASSUMED_COMPRESSION_RATIO)
    stripe_size = size // stripe_count

    def iter_splits(split_size: int, locator: Locator, kinds: Kinds) -> Iterator[FileSplit]:
        column_indices = [schema.names.index(name) for name in kinds] or [0]
        loaders = [_StripeLoader(file, index, column_indices) for index in range(stripe_count)]
        if file.spool or stripe_size > 2 * split_size:
            # A stripe can only be read whole, so the driver splits one that is too large for a worker.
            tables = (load() for load in loaders)
            yield from iter_table_splits(file.name, tables, locator, row_size=size / row_count, split_size=split_size)
        else:
            for loader in loaders:
                yield FileSplit(locator.open_span(file.name, None if loader.index else 0), stripe_size, loader)

    return OpenedFile(file.name, size, tuple(schema.names), ArrowDecoder(str(schema.remove_metadata())), iter_splits)
