"""Conversions between Arrow columns and numpy arrays, and array operations that numpy lacks."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray

type Array = NDArray[Any]
type Floats = NDArray[np.float64]
type Ints = NDArray[np.integer[Any]]
type Hashes = NDArray[np.uint64]
type Mask = NDArray[np.bool_]

# Timestamps are microseconds since the Unix epoch. A missing timestamp sorts last.
NULL_TIMESTAMP = np.iinfo(np.int64).max
SECOND = 1_000_000
HOUR = 3_600 * SECOND
DAY = 24 * HOUR


def get_column(table: pa.Table, name: str) -> pa.Array | None:
    """Return a column as one contiguous array, or None if `table` has no such column."""
    if table.schema.get_field_index(name) < 0:
        return None
    return combine_chunks(table.column(name))


def combine_chunks(chunks: pa.ChunkedArray) -> pa.Array:
    return chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()


def fill_nulls(array: pa.Array, fill_value: object) -> Array:
    """Convert `array` to numpy, with `fill_value` for its nulls."""
    array = pc.fill_null(array, fill_value) if array.null_count else array
    if isinstance(array, pa.BooleanArray) and len(array):
        # Arrow unpacks one bit at a time.
        bits = np.unpackbits(
            np.frombuffer(array.buffers()[1], np.uint8)[array.offset // 8 :],
            count=array.offset % 8 + len(array),
            bitorder="little",
        )
        return bits[array.offset % 8 :].view(bool)
    result: Array = array.to_numpy(zero_copy_only=False)
    return result


def column_to_numpy(table: pa.Table, name: str, fill_value: Any) -> Array:
    """Return a column with `fill_value` for its nulls, or for every row if the column is absent."""
    array = get_column(table, name)
    return np.full(table.num_rows, fill_value) if array is None else fill_nulls(array, fill_value)


def get_non_null_mask(table: pa.Table, name: str) -> Mask:
    array = get_column(table, name)
    return np.zeros(table.num_rows, dtype=bool) if array is None else fill_nulls(array.is_valid(), False)


def with_column(table: pa.Table, name: str, array: object) -> pa.Table:
    """Return `table` with the column `name` added or replaced."""
    index = table.schema.get_field_index(name)
    return table.append_column(name, [array]) if index < 0 else table.set_column(index, name, [array])


def take_rows(table: pa.Table, row_indices: Ints) -> pa.Table:
    """Return the rows at `row_indices`, which must be strictly ascending. Consecutive rows are not copied."""
    if len(row_indices) and row_indices[-1] - row_indices[0] == len(row_indices) - 1:
        return table.slice(row_indices[0], len(row_indices))
    return gather_rows(table, row_indices)


def gather_rows(table: pa.Table, row_indices: Ints | pa.Array) -> pa.Table:
    """Return `table.take(row_indices)`, several times faster for long lists of numbers."""
    indices = pa.array(row_indices) if isinstance(row_indices, np.ndarray) else row_indices
    return pa.table([_take_column(column, indices) for column in table.columns], schema=table.schema)


def _take_column(column: pa.ChunkedArray, indices: pa.Array) -> pa.Array | pa.ChunkedArray:
    """Arrow copies a list element by element but a binary value at once, so a list of numbers is taken as its bytes."""
    value_type = column.type.value_type if pa.types.is_list(column.type) else pa.null()
    if not (pa.types.is_integer(value_type) or pa.types.is_floating(value_type)) or not len(column):
        return column.take(indices)
    lists = combine_chunks(column)
    values = lists.values
    if values.null_count or not len(values):
        return lists.take(indices)
    byte_width = value_type.byte_width
    byte_offsets = (get_offsets(lists).astype(np.int64) + values.offset) * byte_width
    validity = lists.is_valid().buffers()[1] if lists.null_count else None
    binary_buffers = [validity, pa.py_buffer(byte_offsets), values.buffers()[1]]
    taken = pa.Array.from_buffers(pa.large_binary(), len(lists), binary_buffers).take(indices)
    validity, offset_buffer, value_buffer = taken.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(taken) + 1) // byte_width
    taken_values = pa.Array.from_buffers(value_type, int(offsets[-1]), [None, value_buffer])
    # The cast raises an error if the elements exceed the capacity of a list array.
    list_buffers = [validity, pa.array(offsets).cast(pa.int32()).buffers()[1]]
    return pa.Array.from_buffers(lists.type, len(taken), list_buffers, children=[taken_values])


def get_offsets(array: pa.Array) -> Ints:
    """Return the offsets of a list array into its `values`, or of a string array into its data; shape (rows + 1,)."""
    return np.frombuffer(array.buffers()[1], np.int32)[array.offset : array.offset + len(array) + 1]


def find_indices(keys: Array, values: Array) -> Ints:
    """Return the index of each key's first occurrence in `values`, or -1."""
    if not len(keys) or not len(values):
        return np.full(len(keys), -1)
    if 4 * len(keys) < len(values):
        # Probing a hash table is several times faster than inserting into it, so the values are filtered first.
        indices = np.flatnonzero(fill_nulls(pc.is_in(pa.array(values), value_set=pa.array(keys)), False))
        first_indices: Ints = np.append(indices, -1)[_index_in(keys, values[indices])]
        return first_indices
    return _index_in(keys, values)


def _index_in(keys: Array, values: Array) -> Ints:
    return fill_nulls(pc.index_in(pa.array(keys), value_set=pa.array(values)), -1).astype(np.intp)


def get_index_dtype(size: int) -> type[np.signedinteger[Any]]:
    """Return the narrower of int16 and int32 that can index an array of `size` elements."""
    return np.int16 if size <= np.iinfo(np.int16).max else np.int32


def find_run_starts(sorted_values: Array) -> Mask:
    """Return a mask of the first element of each run of equal values."""
    start_mask = np.ones(len(sorted_values), dtype=bool)
    start_mask[1:] = sorted_values[1:] != sorted_values[:-1]
    return start_mask


def find_duplicate_indices(keys: Array) -> Ints:
    """Return the indices of all keys that occur more than once."""
    sorted_keys = np.sort(keys)
    duplicate_keys = sorted_keys[~find_run_starts(sorted_keys)]
    if not len(duplicate_keys):
        return np.empty(0, dtype=np.intp)
    return np.flatnonzero(find_indices(keys, duplicate_keys) >= 0)


def find_row_repeats(sorted_rows: Array, fill_value: int) -> tuple[Ints, Ints]:
    """Return the row and column of each element, other than `fill_value`, that equals the next one in its row."""
    width = sorted_rows.shape[1]
    # One comparison of the raveled matrix is much faster than one for each short row.
    values = sorted_rows.ravel()
    indices = np.flatnonzero(values[:-1] == values[1:])
    row_indices, columns = np.divmod(indices[values[indices] != fill_value], width)
    return row_indices[columns < width - 1], columns[columns < width - 1]


def reduce_any(mask: Array) -> Mask:
    """Reduce a mask of shape (rows, columns) to shape (rows,) with logical OR."""
    return np.array(mask[:, 0], bool) if mask.shape[1] == 1 else np.asarray(mask.any(axis=1))


def count_by_row(mask: Mask) -> Ints:
    """Count the true elements in each row of a mask of shape (rows, columns)."""
    # Adding in the narrowest type avoids a cast of every element to 64 bits.
    counts: Ints = mask.view(np.uint8).sum(axis=1, dtype=np.min_scalar_type(mask.shape[1])).astype(np.intp)
    return counts


def iter_groups(keys: Array) -> Iterator[tuple[int, Ints | slice]]:
    """Yield each distinct key with the ascending indices of its rows, or with a full slice if all keys are equal."""
    if not len(keys):
        return
    if (keys == keys[0]).all():
        yield int(keys[0]), slice(None)
        return
    min_key = keys.min()
    # numpy uses a radix sort for 16-bit keys only.
    is_narrow = int(keys.max()) - int(min_key) < 2**16
    order = np.argsort((keys - min_key).astype(np.uint16) if is_narrow and keys.itemsize > 2 else keys, kind="stable")
    for row_indices in np.split(order, np.flatnonzero(find_run_starts(keys[order]))[1:]):
        yield int(keys[row_indices[0]]), row_indices


@dataclass(frozen=True, eq=False)
class RaggedArray:
    """One variable-length list per row. A null list is represented as an empty one."""

    # Shape (rows,).
    lengths: Ints
    # The concatenated lists, shape (elements,).
    values: Array

    @classmethod
    def from_table(cls, table: pa.Table, name: str, fill_value: Any) -> Self:
        """Read a list column, with `fill_value` for null elements. An absent column gives empty lists."""
        array = get_column(table, name)
        values = np.full(0, fill_value) if array is None else fill_nulls(array.flatten(), fill_value)
        return cls(get_list_lengths(table, name), values)

    @cached_property
    def starts(self) -> Ints:
        """The offset of each list in `values`, shape (rows,)."""
        return np.asarray(np.cumsum(self.lengths) - self.lengths)

    @cached_property
    def row_indices(self) -> Ints:
        """The row of each element, shape (elements,)."""
        rows = np.arange(len(self.lengths))
        return rows if self._has_unit_lengths else np.repeat(rows, self.lengths)

    @property
    def _has_unit_lengths(self) -> bool:
        return len(self.values) == len(self.lengths) and bool((self.lengths == 1).all())

    @property
    def element_indices(self) -> Ints:
        """The index of each element within its list, shape (elements,)."""
        return np.asarray(np.arange(len(self.values)) - self.starts[self.row_indices])

    def sum_by_row(self, values: Array) -> Floats:
        """Sum `values`, shape (elements,), within each row."""
        if self._has_unit_lengths:
            return values.astype(np.float64)
        return np.bincount(self.row_indices, values, len(self.lengths)).astype(np.float64, copy=False)

    def to_padded_matrix(self, width: int, fill_value: Any, dtype: DTypeLike | None = None) -> Array:
        """Return the lists truncated or padded to shape (rows, width), with `dtype` or else that of `values`.

        The result is column-major, because numpy reduces short rows much faster in that order.
        """
        return _to_column_major(self._pad_rows(width, fill_value), self.values.dtype if dtype is None else dtype)

    def has_repeats(self, fill_value: int) -> bool:
        """Return whether any list has an integer other than `fill_value` twice."""
        matrix = self._pad_rows(int(self.lengths.max(initial=1)), fill_value)
        # numpy's vectorized sort needs at least 32 bits.
        matrix = matrix.astype(np.promote_types(matrix.dtype, np.int32))
        matrix.sort(axis=1)
        row_indices, _ = find_row_repeats(matrix, fill_value)
        return len(row_indices) > 0

    def _pad_rows(self, width: int, fill_value: Any) -> Array:
        row_count = len(self.lengths)
        max_length = int(self.lengths.max(initial=0))
        if max_length >= width and len(self.values) == row_count * max_length:
            matrix = self.values.reshape(row_count, max_length)
        else:
            matrix = np.full((row_count, max(width, max_length)), fill_value, dtype=self.values.dtype)
            matrix[np.arange(matrix.shape[1]) < self.lengths[:, None]] = self.values
        return matrix[:, :width]

    def to_arrow(self) -> pa.Array:
        return pa.ListArray.from_arrays(build_offsets(self.lengths), self.values)


def _to_column_major(matrix: Array, dtype: DTypeLike) -> Array:
    if matrix.flags.f_contiguous:
        return matrix.astype(dtype, copy=False)
    result = np.empty(matrix.shape, dtype, order="F")
    # A block is read once for each column, so it should stay in the CPU cache.
    block_rows = max(64, 2**14 // matrix.shape[1])
    for start in range(0, len(matrix), block_rows):
        result[start : start + block_rows] = matrix[start : start + block_rows]
    return result


def build_offsets(lengths: Ints) -> pa.Array:
    """Return the offsets of an Arrow list array whose lists have `lengths`."""
    offsets = np.zeros(len(lengths) + 1, np.int32)
    np.cumsum(lengths, out=offsets[1:])
    return pa.array(offsets)


def get_list_lengths(table: pa.Table, name: str) -> Ints:
    """Return the length of each list in a column, with 0 for a null list or an absent column."""
    array = get_column(table, name)
    return np.zeros(table.num_rows, dtype=np.int32) if array is None else count_elements(array)


def count_elements(lists: pa.Array) -> Ints:
    """Return the length of each of `lists`, with 0 for a null list."""
    if pa.types.is_list(lists.type) and len(lists) and not lists.null_count:
        offsets = get_offsets(lists)
        return offsets[1:] - offsets[:-1]
    return fill_nulls(pc.list_value_length(lists), 0)
