"""Convert columns of objects, which a file may store as JSON text, structs or maps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from truedraw_audit.core.arrays import Mask, build_offsets
from truedraw_audit.readers.converters import json
from truedraw_audit.readers.converters.arrays import (
    ConvertedColumn,
    Integers,
    decode_dictionary,
    decode_mask,
    get_lengths,
    get_parent_indices,
    get_valid_mask,
    match_regex,
    normalize_layout,
    set_null,
    to_mask,
    wrap_valid_column,
)
from truedraw_audit.readers.converters.duckdb_functions import evaluate_expression
from truedraw_audit.readers.converters.ids import convert_to_text

JSON_NULL_PATTERN = r"^\s*(null)?\s*$"
# Python's JSON parsers raise on much deeper input.
_MAX_NESTING_DEPTH = 64
_DEEP_NESTING_PATTERN = r"(?:(?:\[|\{\s*\"[^\"]*\"\s*:)\s*)" + f"{{{_MAX_NESTING_DEPTH}}}"


@dataclass(frozen=True, eq=False)
class KeyValuePairs:
    """The entries of a column of objects, in row order. Each field has shape (pairs,); keys and values are strings."""

    row_indices: Integers
    keys: pa.Array
    values: pa.Array

    @classmethod
    def from_columns(cls, columns: Mapping[str, pa.Array], row_count: int) -> Self:
        column_count = len(columns)
        texts = [convert_to_text(column).values for column in columns.values()]
        values = pa.concat_arrays(texts or [pa.array([], pa.string())])
        if column_count > 1:
            row_major_order = np.arange(column_count * row_count).reshape(column_count, row_count).T.ravel()
            values = values.take(row_major_order)
        keys = pa.array(list(columns), pa.string()).take(np.tile(np.arange(column_count), row_count))
        return cls(np.repeat(np.arange(row_count if columns else 0), column_count), keys, values)

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        row_indices = np.concatenate([part.row_indices for part in parts])
        keys = pa.concat_arrays([part.keys for part in parts])
        values = pa.concat_arrays([part.values for part in parts])
        order = row_indices.argsort(kind="stable")
        return cls(row_indices[order], keys.take(order), values.take(order))

    def filter(self, keep_mask: Mask) -> Self:
        if keep_mask.all():
            return self
        return type(self)(self.row_indices[keep_mask], self.keys.filter(keep_mask), self.values.filter(keep_mask))

    def to_map(self, row_count: int) -> pa.Array:
        """Return a map array of length `row_count`, without the pairs whose value is null."""
        pairs = self.filter(get_valid_mask(self.values))
        offsets = build_offsets(np.bincount(pairs.row_indices, minlength=row_count))
        return pa.MapArray.from_arrays(offsets, pairs.keys, pairs.values)


def parse_key_value_pairs(column: pa.Array) -> tuple[KeyValuePairs, Mask]:
    """Return the entries of the objects in `column`, and the mask of the non-null rows that are not objects."""
    row_count = len(column)
    column = decode_dictionary(column)
    invalid_mask = np.zeros(row_count, bool)
    if pa.types.is_struct(column.type):
        return KeyValuePairs.from_columns(_get_members(column), row_count), invalid_mask
    if pa.types.is_string(column.type):
        encoded = column.dictionary_encode()
        distinct_maps = evaluate_expression("""try(from_json(x, '"MAP(VARCHAR, VARCHAR)"'))""", encoded.dictionary)
        maps = distinct_maps.take(encoded.indices)
        invalid_mask = get_valid_mask(column) & ~get_valid_mask(maps)
        if invalid_mask.any():
            invalid_mask &= ~match_regex(column, JSON_NULL_PATTERN)
        column = maps
    if not pa.types.is_map(column.type):
        return KeyValuePairs.from_columns({}, row_count), get_valid_mask(column)
    entries = column.view(pa.list_(column.type.field(0)))
    keys, values = (convert_to_text(normalize_layout(member)).values for member in entries.flatten().flatten())
    return KeyValuePairs(get_parent_indices(get_lengths(entries)), keys, values), invalid_mask


def convert_objects_to_json(column: pa.Array) -> ConvertedColumn:
    """Convert to dictionary-encoded JSON text. A struct's null members are omitted, as in the original record."""
    if pa.types.is_struct(column.type):
        row_indices, codes = _factorize_struct(column)
        texts = evaluate_expression("json_merge_patch('{}', to_json(x))::VARCHAR", column.take(row_indices))
        return wrap_valid_column(texts.dictionary_encode().take(pa.array(codes, mask=~get_valid_mask(column))))
    encoded = column if pa.types.is_dictionary(column.type) else convert_to_text(column).values.dictionary_encode()
    texts = convert_to_text(encoded.dictionary).values
    if pa.types.is_map(column.type):
        texts = pa.array([restore_value_types(text) for text in texts.to_pylist()], pa.string())
    non_object_mask = ~to_mask(evaluate_expression("try(json_type(x)) = 'OBJECT'", texts))
    # The pattern takes milliseconds to compile.
    if (pc.max(pc.binary_length(texts)).as_py() or 0) >= _MAX_NESTING_DEPTH:
        non_object_mask |= match_regex(texts, _DEEP_NESTING_PATTERN)
    indices = set_null(encoded.indices, decode_mask(non_object_mask, encoded))
    invalid_mask = decode_mask(non_object_mask & ~match_regex(texts, JSON_NULL_PATTERN), encoded)
    return ConvertedColumn(texts.dictionary_encode().take(indices), invalid_mask)


def extract_member(column: pa.Array, key: str, kind: json.Kind) -> ConvertedColumn:
    """Return the value of `key` in each object of `column`, or null where it is absent."""
    column = decode_dictionary(column)
    if pa.types.is_struct(column.type):
        return wrap_valid_column(_get_members(column).get(key, pa.nulls(len(column))))
    if pa.types.is_map(column.type) and pa.types.is_string(column.type.key_type):
        return wrap_valid_column(normalize_layout(pc.map_lookup(column, key, "first")))
    objects = json.parse_objects(convert_to_text(column).values, {key: kind})
    values, invalid_mask = objects.fields[key]
    return ConvertedColumn(values, invalid_mask | (objects.invalid_mask & get_valid_mask(column)))


def _get_members(struct: pa.Array) -> dict[str, pa.Array]:
    return {field.name: values for field, values in zip(struct.type, struct.flatten(), strict=True)}


def _factorize_struct(struct: pa.Array) -> tuple[Integers, Integers]:
    """Return one row index per distinct value, and each row's code: its index into that first array.

    Most logs have a single policy, so only one row then has to be serialized.
    """
    codes = np.zeros(len(struct), np.int64)
    for values in _get_members(struct).values():
        if values.null_count == len(values):
            continue
        hashable = convert_to_text(values).values if pa.types.is_nested(values.type) else decode_dictionary(values)
        encoded = hashable.dictionary_encode(null_encoding="encode")
        combined_codes = codes * len(encoded.dictionary) + encoded.indices.to_numpy()
        codes = pa.array(combined_codes).dictionary_encode().indices.to_numpy().astype(np.int64)
    row_indices = np.zeros(codes.max(initial=-1) + 1, np.int64)
    row_indices[codes] = np.arange(len(codes))
    return row_indices, codes


def restore_value_types(object_text: str) -> str:
    """Parse each string value as JSON where possible. A map has one value type, so it stores numbers as strings."""

    def parse_value(value: object) -> object:
        try:
            return orjson.loads(value) if isinstance(value, str) else value
        except orjson.JSONDecodeError:
            return value

    entries = {key: parse_value(value) for key, value in orjson.loads(object_text).items() if value is not None}
    return orjson.dumps(entries).decode()
