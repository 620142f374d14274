"""Reads small inputs in the driver process, outside the passes."""

from collections.abc import Iterator

import pyarrow as pa

from truedraw_audit.core.errors import AuditError, LocatedError, locate_errors
from truedraw_audit.core.locations import Locator
from truedraw_audit.core.schema import ChunkTables
from truedraw_audit.core.source_protocol import Source

_CHUNK_BYTES = 8_000_000


def iter_chunk_tables(source: Source, locator: Locator, chunk_bytes: int = _CHUNK_BYTES) -> Iterator[ChunkTables]:
    with locate_errors(locator):
        for chunk in source.iter_chunks(chunk_bytes, locator):
            tables = chunk.read()
            locator.record_line_counts(tables.line_counts)
            yield tables


def read_lookup_table(source: Source, locator: Locator) -> pa.Table:
    """Return all `item_values`. Every request depends on all rows, so one invalid row raises `AuditError`."""
    chunks = list(iter_chunk_tables(source, locator))
    for chunk in chunks:
        if chunk.rejected:
            with locate_errors(locator):
                raise LocatedError(chunk.rejected["location"][0].as_py(), chunk.rejected["reason"][0].as_py())
    tables = [chunk.item_values for chunk in chunks if chunk.item_values]
    if not tables:
        raise AuditError(f"{source.name} has no rows")
    return pa.concat_tables(tables, promote_options="permissive")
