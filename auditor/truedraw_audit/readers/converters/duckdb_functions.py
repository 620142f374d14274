"""Evaluate DuckDB functions on Arrow arrays, on the calling thread and with no file or network access."""

import os
import threading
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING

import pyarrow as pa

from truedraw_audit.core.arrays import combine_chunks

if TYPE_CHECKING:
    import duckdb

_BATCH_BYTES = 2**18
_MAX_CACHED_ROWS = 16
_MAX_CACHED_BYTES = 4_096
_thread_state = threading.local()


class _ArrowStream:
    """Exposes a table as a C stream only. DuckDB would scan a `pa.Table` on pyarrow's thread pool."""

    def __init__(self, table: pa.Table) -> None:
        self._table = table

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._table.__arrow_c_stream__(requested_schema)


def quote_literal(text: str) -> str:
    """Return an SQL expression whose value is `text`."""
    return "('" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "')"


def run_query(sql: str, values: pa.Array) -> list[pa.Array]:
    """Run `sql` on the table `input`, whose only column `x` holds `values`, and return the result's columns."""
    connection = _get_connection()
    connection.register("input", _ArrowStream(_split_into_batches(values)))
    try:
        result = connection.sql(sql).to_arrow_table(max(len(values), 1))
    finally:
        connection.unregister("input")
    return [combine_chunks(column) for column in result.columns]


def _split_into_batches(values: pa.Array) -> pa.Table:
    """DuckDB evaluates one batch at a time, and parses JSON a quarter faster if a batch stays in the CPU cache."""
    table = pa.table({"x": values})
    batch_rows = max(1, len(values) * _BATCH_BYTES // max(values.nbytes, 1))
    return pa.Table.from_batches(table.to_batches(batch_rows), table.schema)


def evaluate_expression(expression: str, values: pa.Array) -> pa.Array:
    """Evaluate the SQL `expression` for each element `x` of `values`."""
    sql = f"SELECT {expression} FROM input"
    if len(values) <= _MAX_CACHED_ROWS and pa.types.is_string(values.type) and values.nbytes <= _MAX_CACHED_BYTES:
        return _run_cached_query(sql, tuple(values.to_pylist()))
    return run_query(sql, values)[0]


@lru_cache(maxsize=256)
def _run_cached_query(sql: str, texts: tuple[str | None, ...]) -> pa.Array:
    """A query takes over a millisecond, and every chunk of a log has the same few distinct policies."""
    return run_query(sql, pa.array(texts, pa.string()))[0]


def try_expressions(expressions: Sequence[str], values: pa.Array) -> list[pa.Array]:
    """Evaluate each of `expressions` for each element `x` of `values`, with null where it raises an error."""
    import duckdb

    try:
        # `try` copies its results, which adds 15% to the time of parsing valid JSON.
        return run_query(f"SELECT {', '.join(expressions)} FROM input", values)
    except duckdb.Error:
        return run_query(f"SELECT {', '.join(f'try({expression})' for expression in expressions)} FROM input", values)


def _get_connection() -> duckdb.DuckDBPyConnection:
    # A connection is not thread-safe, and is unusable after a fork.
    if getattr(_thread_state, "pid", None) != os.getpid():
        _thread_state.connection = _open_database(os.getpid()).cursor()
        _thread_state.connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
        _thread_state.pid = os.getpid()
    connection: duckdb.DuckDBPyConnection = _thread_state.connection
    return connection


@cache
def _open_database(process_id: int) -> duckdb.DuckDBPyConnection:
    """Return the empty database that the threads of `process_id` share, because opening one takes 20 ms."""
    import duckdb

    database = duckdb.connect(
        config={
            "threads": 1,
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": "",
        }
    )
    database.execute("SET enable_external_access = false")
    return database
