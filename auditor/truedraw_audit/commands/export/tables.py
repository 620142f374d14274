"""Converts joined batches to the Arrow tables of an export."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from truedraw_audit.aggregates.weighted_batch import WeightedBatch
from truedraw_audit.commands.export.column_values import IndexedValues, get_slot_indices
from truedraw_audit.commands.export.columns import ExportColumn
from truedraw_audit.core.arrays import Array, Mask, find_indices, get_non_null_mask
from truedraw_audit.engine.executors import create_thread_pool, map_in_order
from truedraw_audit.joins.candidates import PADDING_ITEM


class SelectedRows(NamedTuple):
    rows: WeightedBatch
    # The slots that become rows of the export, shape (decisions, slots).
    keep_mask: Mask


def build_schema(columns: Sequence[ExportColumn]) -> pa.Schema:
    return pa.schema([(column.name, column.type) for column in columns])


def select_impressions(bucket: Iterable[WeightedBatch], metric_count: int) -> Iterator[SelectedRows]:
    """Select one row per slot. An empty slot has a row only if it is the decision's first, or has a reward."""
    for rows in bucket:
        has_item = rows.batch.items != PADDING_ITEM
        has_reward = np.logical_or.reduce([rows.batch.get_rewards(metric) != 0 for metric in range(metric_count)])
        yield SelectedRows(rows, has_item | has_reward | (get_slot_indices(rows) == 0))


def select_requests(bucket: Iterable[WeightedBatch]) -> Iterator[SelectedRows]:
    """Select one row per request id. A flat log may have several rows for a request, all in the same bucket."""
    written_hashes: Array = np.empty(0, dtype=np.uint64)
    for rows in bucket:
        hashes = np.append(written_hashes, rows.batch.request_hashes)
        is_first_occurrence = find_indices(hashes, hashes) == np.arange(len(hashes))
        keep_mask = is_first_occurrence[len(written_hashes) :] & get_non_null_mask(rows.batch.table, "request_id")
        written_hashes = np.append(written_hashes, rows.batch.request_hashes[keep_mask])
        yield SelectedRows(rows, keep_mask[:, None])


@contextmanager
def build_tables(
    selections: Iterable[SelectedRows], columns: Sequence[ExportColumn], worker_count: int
) -> Iterator[Iterator[pa.Table]]:
    """Yield an iterator over the table of each of `selections`, in order. Threads build the next ones meanwhile."""
    with ExitStack() as exit_stack:
        calls = (partial(_build_table, rows, columns, keep_mask) for rows, keep_mask in selections)
        tables = map_in_order(create_thread_pool(worker_count, exit_stack), calls, max_pending=worker_count + 1)
        yield exit_stack.enter_context(closing(tables))


def _build_table(rows: WeightedBatch, columns: Sequence[ExportColumn], keep_mask: Mask) -> pa.Table:
    """Return a table with one row for each true element of `keep_mask`, which has shape (decisions, slots)."""
    indices = np.nonzero(keep_mask)
    decision_indices = indices[0]
    arrays = []
    for column in columns:
        match column.get_values(rows):
            case None:
                array = pa.nulls(len(decision_indices), column.type)
            case IndexedValues(distinct_values, value_indices):
                array = distinct_values.take(value_indices[indices[: value_indices.ndim]])
            case np.ndarray() as values:
                array = pa.array(values[indices[: values.ndim]], from_pandas=True)
            case decision_values:
                array = decision_values.take(decision_indices)
        arrays.append(array.cast(column.type))
    return pa.table(arrays, schema=build_schema(columns))
