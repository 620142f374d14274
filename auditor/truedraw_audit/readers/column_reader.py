"""Typed access to a chunk's decoded columns, with a rejection reason for each invalid row.

This is the interface between file formats, which decode the columns, and layouts, which interpret them.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa

from truedraw_audit.core.arrays import Mask, with_column
from truedraw_audit.core.errors import LocatedError
from truedraw_audit.core.schema import REJECTED, TIME
from truedraw_audit.readers.converters import ids, json, numbers, objects, times
from truedraw_audit.readers.converters.arrays import (
    AmbiguousValueError,
    ConvertedColumn,
    Integers,
    build_lists,
    decode_dictionary,
    filter_rows,
    get_lengths,
    get_valid_mask,
    is_list,
    reduce_any_by_list,
    set_null,
    to_floats,
    wrap_valid_column,
)

type Converter = Callable[[pa.Array], ConvertedColumn]

# A larger number is a sentinel for a missing value, such as the float32 maximum, and sums of its powers overflow.
_MAX_MAGNITUDE = 1e30


@dataclass(frozen=True)
class ColumnRef:
    """A column that a layout reads or, with `path`, a field nested in that column."""

    column: str
    kind: json.Kind
    path: tuple[str, ...] = ()


@dataclass(frozen=True)
class ValueFormat:
    """How values are formatted in a group of files that share a read plan."""

    decimal: numbers.DecimalMark = "."
    date_format_hint: times.DateFormatHint = None
    time_format: str | None = None
    # False for delimited text, which cannot distinguish null from an empty string.
    has_null: bool = True
    # The keys of the id columns in which every value is an integer formatted as a float.
    float_id_keys: frozenset[str] = frozenset()


def build_rejections(locations: Integers, reason: str, types: pa.Array | None = None) -> pa.Table:
    """Return a table in the `REJECTED` schema, with null rewards."""
    row_count = len(locations)
    if types is None:
        types = pa.nulls(row_count, pa.string())
    columns = [locations, types, pa.repeat(reason, row_count), pa.nulls(row_count, pa.float64())]
    return pa.table(columns, schema=REJECTED)


def concat_by_location(tables: Iterable[pa.Table | None]) -> pa.Table | None:
    """Merge `tables`, each sorted by location, into one sorted table. Return None if all are empty."""
    non_empty_tables = [table for table in tables if table]
    if len(non_empty_tables) < 2:
        return non_empty_tables[0] if non_empty_tables else None
    return pa.concat_tables(non_empty_tables, promote_options="default").sort_by("location")


class ColumnReader:
    """Converts columns on demand, and records why each invalid row was rejected.

    Every `read_*` method returns an array of length `len(self)`, which is all null if the input lacks the column.
    It also clears `valid_mask` for the rows whose value cannot be converted.
    """

    def __init__(
        self,
        columns: Mapping[str, ConvertedColumn],
        locations: Integers,
        value_format: ValueFormat,
        row_mask: Mask | None = None,
    ) -> None:
        self._columns = columns
        self._row_mask = row_mask
        self._all_locations = locations
        self.locations = locations if row_mask is None else locations[row_mask]
        self.value_format = value_format
        self.valid_mask = np.ones(len(self), bool)
        self._rejections: list[tuple[Integers, str]] = []

    def __len__(self) -> int:
        return len(self.locations)

    def __contains__(self, key: str) -> bool:
        return key in self._columns

    def list_keys(self, prefix: str) -> list[str]:
        return [key for key in self._columns if key.startswith(prefix)]

    def select_rows(self, row_mask: Mask) -> Self:
        """Return a reader of the rows in `row_mask`, with its own `valid_mask` and rejections."""
        if self._row_mask is not None:
            combined_mask = self._row_mask.copy()
            combined_mask[self._row_mask] = row_mask
            row_mask = combined_mask
        return type(self)(self._columns, self._all_locations, self.value_format, None if row_mask.all() else row_mask)

    def with_columns(self, columns: Mapping[str, pa.Array]) -> Self:
        """Return a new reader that also has `columns`, each of length `len(self)`."""
        assert self._row_mask is None
        added = {key: wrap_valid_column(values) for key, values in columns.items()}
        return type(self)({**self._columns, **added}, self.locations, self.value_format)

    def reject(self, invalid_mask: Mask, reason: str) -> None:
        """Exclude the rows in `invalid_mask`. A row keeps the first `reason` that it was rejected for."""
        if invalid_mask.any():
            self._rejections.append((np.flatnonzero(invalid_mask & self.valid_mask), reason))
            self.valid_mask &= ~invalid_mask

    def require(self, key: str, values: pa.Array) -> pa.Array:
        """Reject the rows where `values` is null, and return `values`."""
        self.reject(~get_valid_mask(values), f"no {key}")
        return values

    def abort_if(self, error_mask: Mask, reason: str) -> None:
        """Raise `LocatedError` for the first row in `error_mask`, which stops the run."""
        if error_mask.any():
            raise LocatedError(int(self.locations[error_mask.argmax()]), reason)

    def read_raw(self, key: str) -> pa.Array:
        if key not in self._columns:
            return pa.nulls(len(self))
        values, invalid_mask = self._columns[key]
        if self._row_mask is not None:
            values = filter_rows(values, self._row_mask)
            invalid_mask = invalid_mask[self._row_mask]
        self.reject(invalid_mask, f"{key} has the wrong type")
        return ids.strip_zero_fraction(values) if key in self.value_format.float_id_keys else values

    def read_converted(self, key: str, convert: Converter, description: str, data_type: pa.DataType) -> pa.Array:
        """Read a column through `convert`.

        Args:
            key: The layout's key for the column.
            convert: The converter. It is not called if the column is all null.
            description: Completes the rejection reason "`key` is not ...".
            data_type: The type of the result if the column is all null.

        Raises:
            LocatedError: A value is ambiguous.
        """
        column = self.read_raw(key)
        if column.null_count == len(column):
            return pa.nulls(len(column), data_type)
        try:
            values, invalid_mask = convert(column)
        except AmbiguousValueError as error:
            raise LocatedError(int(self.locations[error.index]), f"{key} {error.remediation}") from None
        self.reject(invalid_mask, f"{key} is not {description}")
        return values

    def read_id(self, key: str) -> pa.Array:
        return decode_dictionary(self.read_converted(key, ids.convert_ids, "an id", pa.string()))

    def read_label(self, key: str) -> pa.Array:
        """Read a low-cardinality id. The result may be dictionary-encoded."""
        return self.read_converted(key, ids.convert_labels, "an id", pa.string())

    def read_position(self) -> pa.Array:
        return self.read_converted("position", ids.convert_positions, "a label", pa.string())

    def read_number(self, key: str, *, allow_booleans: bool = False) -> pa.Array:
        convert = partial(numbers.convert_numbers, decimal=self.value_format.decimal, allow_booleans=allow_booleans)
        return self.read_converted(key, convert, "a number", pa.float64())

    def read_finite(self, key: str, *, allow_booleans: bool = False) -> pa.Array:
        """Read finite numbers. NaN becomes null, because pandas uses it for a missing value."""
        values = self.read_number(key, allow_booleans=allow_booleans)
        if values.null_count == len(values):
            return values
        magnitudes = np.abs(to_floats(values))
        self.reject(np.isinf(magnitudes), f"{key} is infinite")
        self.reject(magnitudes > _MAX_MAGNITUDE, f"{key} exceeds the limit of {_MAX_MAGNITUDE:g}")
        return set_null(values, ~(magnitudes <= _MAX_MAGNITUDE))

    def read_count(self, key: str) -> pa.Array:
        convert = partial(numbers.convert_counts, decimal=self.value_format.decimal)
        return self.read_converted(key, convert, "a non-negative integer", pa.int64())

    def read_time(self, key: str) -> pa.Array:
        convert = partial(
            times.convert_times, hint=self.value_format.date_format_hint, time_format=self.value_format.time_format
        )
        return self.read_converted(key, convert, "a timestamp (see --time-format)", TIME)

    def read_sample_weight(self) -> pa.Array:
        weights = self.read_finite("sample_weight")
        if weights.null_count < len(weights):
            values = to_floats(weights)
            min_weight = 1 / _MAX_MAGNITUDE
            self.reject(values <= 0, "sample_weight is not positive")
            self.reject(values < min_weight, f"sample_weight is below the limit of {min_weight:g}")
        return weights

    def read_object_text(self, key: str) -> pa.Array:
        return self.read_converted(key, objects.convert_objects_to_json, "an object", pa.string())

    def read_id_list(self, key: str, *, allow_nulls: bool = False) -> pa.Array:
        convert = partial(_convert_lists, kind="ids", convert_elements=ids.convert_labels, allow_nulls=allow_nulls)
        return self.read_converted(key, convert, "a JSON list of ids", pa.list_(pa.string()))

    def read_number_list(self, key: str) -> pa.Array:
        convert = partial(
            _convert_lists, kind="numbers", convert_elements=numbers.convert_strict_numbers, allow_nulls=True
        )
        return self.read_converted(key, convert, "a JSON list of numbers", pa.list_(pa.float64()))

    def read_value_list(self, key: str) -> pa.Array:
        """Read lists of numbers or booleans as lists of float64, in which "n/a" and null are both missing."""
        convert_elements = partial(numbers.convert_numbers, decimal=".", allow_booleans=True)
        convert = partial(_convert_lists, kind="ids", convert_elements=convert_elements, allow_nulls=True)
        return self.read_converted(key, convert, "a JSON list of numbers", pa.list_(pa.float64()))

    def read_count_list(self, key: str) -> pa.Array:
        convert = partial(_convert_lists, kind="numbers", convert_elements=numbers.convert_counts)
        return self.read_converted(key, convert, "a JSON list of non-negative integers", pa.list_(pa.int64()))

    def build_table(self, required: Mapping[str, pa.Array], optional: Mapping[str, pa.Array]) -> pa.Table | None:
        """Return the valid rows, or None if there are none. An `optional` column that is all null is omitted."""
        if not self.valid_mask.any():
            return None
        present_columns = {name: values for name, values in optional.items() if values.null_count < len(values)}
        table = pa.table({"location": self.locations, **required, **present_columns})
        return table if self.valid_mask.all() else table.filter(self.valid_mask)

    def read_rejected_fields(self, read_fields: Callable[[Self], Mapping[str, pa.Array]]) -> pa.Table | None:
        """Return the result of `read_fields` for the rejected rows, without those in which these fields are invalid."""
        if self.valid_mask.all():
            return None
        reader = self.select_rows(~self.valid_mask)
        return reader.build_table(required={}, optional=read_fields(reader))

    def build_rejected_tables(self, row_type: str | pa.Array | None, rewards: pa.Array | None = None) -> list[pa.Table]:
        """Return one table in the `REJECTED` schema per rejection reason.

        Args:
            row_type: The record type of all rows, or an array of length `len(self)` with each row's type.
            rewards: Each row's reward, of length `len(self)`, if the rows have one.
        """
        tables = []
        for row_indices, reason in self._rejections:
            if isinstance(row_type, pa.Array):
                types = row_type.take(row_indices)
            else:
                types = pa.repeat(pa.scalar(row_type, pa.string()), len(row_indices))
            table = build_rejections(self.locations[row_indices], reason, types)
            if rewards is not None:
                table = with_column(table, "reward", rewards.take(row_indices))
            tables.append(table)
        return tables


def _convert_lists(
    column: pa.Array, *, kind: json.Kind, convert_elements: Converter, allow_nulls: bool = False
) -> ConvertedColumn:
    """Convert Arrow lists, or strings that hold JSON arrays. One invalid element makes its row invalid."""
    invalid_mask = np.zeros(len(column), bool)
    if not is_list(column):
        column, invalid_mask = json.parse_lists(ids.convert_to_text(column).values, kind)
    lengths = get_lengths(column)
    elements, invalid_element_mask = convert_elements(column.flatten())
    if elements.null_count and not allow_nulls:
        invalid_element_mask = invalid_element_mask | ~get_valid_mask(elements)
    lists = build_lists(lengths, elements, ~get_valid_mask(column))
    return ConvertedColumn(lists, invalid_mask | reduce_any_by_list(lengths, invalid_element_mask))
