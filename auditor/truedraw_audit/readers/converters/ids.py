"""Convert columns to ids and other strings."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from truedraw_audit.readers.converters.arrays import (
    ConvertedColumn,
    decode_dictionary,
    get_valid_mask,
    match_regex,
    set_null,
    to_floats,
    to_mask,
    wrap_valid_column,
)
from truedraw_audit.readers.converters.duckdb_functions import evaluate_expression

# float64 represents every integer below this exactly.
MAX_EXACT_INTEGER = 2.0**53


def convert_ids(column: pa.Array) -> ConvertedColumn:
    """Convert to opaque strings, dictionary-encoded if `column` is. An empty string becomes null."""
    data_type = column.type
    if pa.types.is_dictionary(data_type):
        dictionary, invalid_mask = convert_ids(column.dictionary)
        if dictionary.null_count or invalid_mask.any():
            return convert_ids(decode_dictionary(column))
        return wrap_valid_column(pa.DictionaryArray.from_arrays(column.indices, dictionary, safe=False))
    if pa.types.is_nested(data_type):
        return ConvertedColumn(pa.nulls(len(column), pa.string()), get_valid_mask(column))
    texts, invalid_mask = convert_to_text(column)
    if pa.types.is_floating(data_type):
        # Distinct ids of this magnitude may have been rounded to the same float.
        invalid_mask = np.abs(to_floats(column)) >= MAX_EXACT_INTEGER
    if pc.min(pc.binary_length(texts)).as_py() == 0:
        texts = set_null(texts, to_mask(pc.equal(texts, "")))
    return ConvertedColumn(texts, invalid_mask)


def convert_labels(column: pa.Array) -> ConvertedColumn:
    """Convert low-cardinality ids. Numbers are dictionary-encoded first, so that each is formatted once."""
    is_numeric = pa.types.is_integer(column.type) or pa.types.is_float64(column.type)
    return convert_ids(column.dictionary_encode() if is_numeric else column)


def is_float_formatted(sample: pa.Array) -> bool:
    """Return whether every id has the form `7.0`, which pandas writes for an integer column that has a null."""
    if sample.null_count == len(sample):
        return False
    return bool(match_regex(sample.drop_null(), r"^-?(0|[1-9]\d*)\.0$").all())


def strip_zero_fraction(texts: pa.Array) -> pa.Array:
    """Replace `7.0` with `7`."""
    return pc.replace_substring_regex(texts, r"^(-?\d+)\.0$", r"\1")


def convert_positions(column: pa.Array) -> ConvertedColumn:
    """Convert to labels, with integers normalized: `01`, `+1` and `1.0` all become `1`."""
    labels, invalid_mask = convert_labels(column)
    encoded = labels.dictionary_encode()
    normalized = pc.replace_substring_regex(encoded.dictionary, r"^\+?0*(\d+?)(?:[.,]0*)?$", r"\1")
    return ConvertedColumn(normalized.dictionary_encode().take(encoded.indices), invalid_mask)


def convert_to_text(column: pa.Array) -> ConvertedColumn:
    """Convert to strings: strings unquoted, integral numbers without a fraction, and nested values as JSON."""
    column = decode_dictionary(column)
    data_type = column.type
    if pa.types.is_nested(data_type):
        return wrap_valid_column(evaluate_expression("to_json(x)::VARCHAR", column))
    if data_type == pa.uuid():
        return wrap_valid_column(evaluate_expression("x::VARCHAR", column))
    if pa.types.is_floating(data_type):
        return wrap_valid_column(_format_floats(column))
    if pa.types.is_decimal(data_type):
        return wrap_valid_column(_format_decimals(column))
    try:
        return wrap_valid_column(column.cast(pa.string()))
    except pa.ArrowInvalid:
        # Binary values that are not valid UTF-8 become hexadecimal.
        decoded = evaluate_expression("try(decode(x))", column)
        return wrap_valid_column(pc.coalesce(decoded, evaluate_expression("lower(hex(x))", column)))


def _format_decimals(column: pa.Array) -> pa.Array:
    texts = column.cast(pa.string())
    # Arrow uses an exponent for small values, such as 0E-10 for zero, and for a negative scale.
    if (exponent_mask := match_regex(texts, "E")).any():
        encoded = texts.filter(exponent_mask).dictionary_encode()
        positional = pa.array([f"{Decimal(text):f}" for text in encoded.dictionary.to_pylist()], pa.string())
        texts = pc.replace_with_mask(texts, pa.array(exponent_mask), positional.take(encoded.indices))
    return pc.replace_substring_regex(texts, r"(\.\d*[1-9])0+$|\.0*$", r"\1")


def _format_floats(column: pa.Array) -> pa.Array:
    values = to_floats(column)
    nan_mask = np.isnan(values)
    integer_mask = (np.abs(values) < MAX_EXACT_INTEGER) & (values == np.floor(values))
    integers = pa.array(np.where(integer_mask, values, 0).astype(np.int64), mask=~integer_mask).cast(pa.string())
    if (integer_mask | nan_mask).all():
        return integers
    return pc.coalesce(integers, set_null(column, nan_mask).cast(pa.string()))


def convert_seeds(column: pa.Array) -> ConvertedColumn:
    """Convert integers, or hexadecimal strings, to uint64."""
    if pa.types.is_integer(column.type):
        return wrap_valid_column(column.cast(pa.uint64(), safe=False))
    texts, invalid_mask = convert_ids(decode_dictionary(column))
    invalid_mask = invalid_mask | (get_valid_mask(texts) & ~match_regex(texts, "^[0-9a-fA-F]{1,16}$"))
    prefixed = pc.binary_replace_slice(set_null(texts, invalid_mask), start=0, stop=0, replacement="0x")
    return ConvertedColumn(prefixed.cast(pa.uint64()), invalid_mask)
