"""Rows that the join flags, for the aggregates to count and the checks to grade."""

from dataclasses import dataclass

import pyarrow as pa

from truedraw_audit.core.arrays import NULL_TIMESTAMP, Floats, Hashes, Ints, Mask, column_to_numpy
from truedraw_audit.core.hashing import MISSING

_NULL_VALUES = {
    "location": 0,
    "absolute_reward": 0.0,
    "time": NULL_TIMESTAMP,
    "model_version": MISSING,
    "producer": MISSING,
}


@dataclass(frozen=True, eq=False)
class FlaggedRows:
    """The rows that are flagged for one check and cause. Arrays have shape (rows,)."""

    code: str
    cause: str
    location: Ints
    absolute_reward: Floats
    time: Ints
    model_version: Hashes
    producer: Hashes
    # None unless the fault may be specific to an item.
    item: Hashes | None = None


def flag_rows(code: str, cause: str, table: pa.Table, mask: Mask, *, by_item: bool = False) -> list[FlaggedRows]:
    """Return the rows of `table` in `mask` as one `FlaggedRows`, or an empty list if there are none.

    With `by_item`, the rows are also counted by item, which is costly for a large catalog.
    """
    if not mask.any():
        return []
    null_values = _NULL_VALUES | {"item": MISSING} if by_item else _NULL_VALUES
    table = table.select([name for name in null_values if name in table.column_names])
    if not mask.all():
        table = table.filter(mask)
    columns = {name: column_to_numpy(table, name, null_value) for name, null_value in null_values.items()}
    return [FlaggedRows(code, cause, **columns)]
