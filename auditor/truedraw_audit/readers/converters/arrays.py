"""Operations on single Arrow arrays that the converters share. Masks and index arrays are one-dimensional."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from truedraw_audit.core.arrays import Floats, Mask, build_offsets, combine_chunks, count_elements, fill_nulls

type Integers = NDArray[np.int64]


class ConvertedColumn(NamedTuple):
    """A converted column. `invalid_mask` marks the rows whose input value was not of the requested type."""

    values: pa.Array
    invalid_mask: Mask


class AmbiguousValueError(Exception):
    """The value at `index` can be parsed in two ways. `remediation` is a phrase that follows the column name."""

    def __init__(self, index: int, remediation: str) -> None:
        super().__init__(index, remediation)
        self.index = index
        self.remediation = remediation


def wrap_valid_column(values: pa.Array) -> ConvertedColumn:
    return ConvertedColumn(values, np.zeros(len(values), bool))


def to_mask(booleans: pa.Array) -> Mask:
    """Convert to numpy, with null as False."""
    return fill_nulls(booleans, False)


def get_valid_mask(values: pa.Array) -> Mask:
    """Return the mask of non-null values."""
    return to_mask(values.is_valid()) if values.null_count else np.ones(len(values), bool)


def to_floats(values: pa.Array) -> Floats:
    """Convert to numpy, with null as NaN."""
    return np.asarray(values.to_numpy(zero_copy_only=False), np.float64)


def match_regex(texts: pa.Array, pattern: str) -> Mask:
    return to_mask(pc.match_substring_regex(texts, pattern))


def decode_mask(dictionary_mask: Mask, encoded: pa.DictionaryArray) -> Mask:
    """Expand a mask over `encoded.dictionary` to a mask over the rows of `encoded`. A null row is False."""
    return to_mask(pa.array(dictionary_mask).take(encoded.indices))


def set_null(values: pa.Array, null_mask: Mask) -> pa.Array:
    """Return `values` with nulls at `null_mask`."""
    if not null_mask.any():
        return values
    return values.take(pa.array(np.arange(len(values)), mask=null_mask))


def filter_rows(values: pa.Array, keep_mask: Mask) -> pa.Array:
    """Return `values.filter(keep_mask)`. The elements of lists are not copied if the dropped rows have none."""
    if pa.types.is_list(values.type):
        lengths = get_lengths(values)
        if not lengths[~keep_mask].any():
            return build_lists(lengths[keep_mask], values.flatten(), ~get_valid_mask(values)[keep_mask])
    return values.filter(keep_mask)


def normalize_layout(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return `column` as one array with no extension, large or view types, at any nesting depth."""
    if isinstance(column, pa.ChunkedArray):
        column = combine_chunks(column)
    data_type = column.type
    if isinstance(data_type, pa.BaseExtensionType) and data_type != pa.uuid():
        return normalize_layout(column.storage)
    if pa.types.is_large_string(data_type) or pa.types.is_string_view(data_type):
        return column.cast(pa.string())
    if pa.types.is_dictionary(data_type):
        indices = column.indices.cast(pa.int32())
        return pa.DictionaryArray.from_arrays(indices, normalize_layout(column.dictionary), safe=False)
    if pa.types.is_struct(data_type) and data_type.num_fields:
        members = [normalize_layout(member) for member in column.flatten()]
        return pa.StructArray.from_arrays(members, [field.name for field in data_type], mask=column.is_null())
    if is_list(column):
        return build_lists(get_lengths(column), normalize_layout(column.flatten()), ~get_valid_mask(column))
    return column


def decode_dictionary(values: pa.Array) -> pa.Array:
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def is_list(values: pa.Array) -> bool:
    list_types = pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
    return isinstance(values.type, list_types) and not pa.types.is_map(values.type)


def get_lengths(lists: pa.Array) -> Integers:
    """Return the length of each list, and 0 for a null list."""
    return count_elements(lists).astype(np.int64)


def build_lists(lengths: Integers, elements: pa.Array, null_mask: Mask | None = None) -> pa.Array:
    """Split `elements`, of length `lengths.sum()`, into one list per row. The rows at `null_mask` are null."""
    mask = pa.array(null_mask) if null_mask is not None and null_mask.any() else None
    return pa.ListArray.from_arrays(build_offsets(lengths), elements, mask=mask)


def build_singleton_lists(values: pa.Array) -> pa.Array:
    return pa.ListArray.from_arrays(pa.array(np.arange(len(values) + 1, dtype=np.int32)), values)


def get_parent_indices(lengths: Integers) -> Integers:
    """Return the row index of each element, for lists of the given `lengths`."""
    return np.repeat(np.arange(len(lengths)), lengths)


def reduce_any_by_list(lengths: Integers, element_mask: Mask) -> Mask:
    """Return the mask of the lists that have at least one element in `element_mask`."""
    row_mask = np.zeros(len(lengths), bool)
    if element_mask.any():
        row_mask[get_parent_indices(lengths)[element_mask]] = True
    return row_mask
