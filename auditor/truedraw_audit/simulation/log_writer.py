"""Conversion of simulated arrays to records, Arrow tables and files."""

from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

# A batch of records of one type: a list per field, with None where a record lacks the field.
type Columns = dict[str, list[Any]]

_BATCH_SIZE = 20_000


def iter_slices(row_count: int) -> Iterator[slice]:
    """Split `row_count` rows into batches that are small enough to hold as Python objects."""
    return (slice(start, start + _BATCH_SIZE) for start in range(0, row_count, _BATCH_SIZE))


def to_ragged_lists(values: NDArray[Any], lengths: NDArray[Any]) -> list[list[Any]]:
    """Return the rows of `values` (n, K) truncated to `lengths` (n,), with -inf replaced by None."""
    if values.dtype.kind == "f" and (ineligible_mask := values == -np.inf).any():
        values = np.where(ineligible_mask, np.array(None), values)
    return [row[:length] for row, length in zip(values.tolist(), lengths.tolist(), strict=True)]


def to_records(batches: Iterable[Columns]) -> Iterator[dict[str, Any]]:
    for columns in batches:
        for row in zip(*columns.values(), strict=True):
            yield {name: value for name, value in zip(columns, row, strict=True) if value is not None}


def to_table(batches: Iterable[Columns]) -> pa.Table:
    table = pa.concat_tables(map(pa.table, batches), promote_options="permissive")
    if "timestamp" in table.column_names:
        times = table["timestamp"].cast(pa.timestamp("us", "UTC"))
        table = table.set_column(table.column_names.index("timestamp"), "timestamp", times)
    return table


def write_file(batches: Iterable[Columns], path: str | PathLike[str]) -> Path:
    """Write Parquet if `path` ends in `.parquet`, else JSON Lines."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(to_table(batches), path, row_group_size=5 * _BATCH_SIZE)
    else:
        with path.open("wb") as file:
            file.writelines(orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE) for record in to_records(batches))
    return path
