"""Convert columns to numbers, from the formats that programs and spreadsheets write."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from truedraw_audit.readers.converters.arrays import (
    AmbiguousValueError,
    ConvertedColumn,
    decode_dictionary,
    decode_mask,
    get_valid_mask,
    match_regex,
    set_null,
    to_floats,
    wrap_valid_column,
)

# None if it could not be inferred. An ambiguous number, such as "1,250", then raises `AmbiguousValueError`.
type DecimalMark = Literal[".", ","] | None

MISSING_PATTERN = r"(?i)^\s*(|na|n/a|#n/a|<na>|nat|nan|null|none|nil|\\N|-|–|—)\s*$"
_FLOAT_PATTERN = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)$"
_AMBIGUOUS_PATTERN = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_GROUPED_TEMPLATE = r"^[+-]?[1-9]\d{{0,2}}(([{group}]\d\d)*[{group}]\d{{3}})+([{decimal}]\d*)?$"
_TRUE_PATTERN = "^(true|t|yes|y|wahr|vrai|verdadero)$"
_FALSE_PATTERN = "^(false|f|no|n|falsch|faux|falso)$"


def convert_numbers(column: pa.Array, decimal: DecimalMark, *, allow_booleans: bool = False) -> ConvertedColumn:
    """Convert to float64. A string that matches `MISSING_PATTERN` is missing, not invalid.

    Raises:
        AmbiguousValueError: `decimal` is None, and a string has either a decimal mark or a thousands separator.
    """
    column = decode_dictionary(column)
    data_type = column.type
    if pa.types.is_string(data_type):
        return _parse_numbers(column, decimal, allow_booleans)
    if pa.types.is_decimal(data_type):
        # Arrow's direct cast is not correctly rounded.
        return wrap_valid_column(column.cast(pa.string()).cast(pa.float64()))
    is_numeric = pa.types.is_integer(data_type) or pa.types.is_floating(data_type)
    if is_numeric or (allow_booleans and pa.types.is_boolean(data_type)):
        return wrap_valid_column(column.cast(pa.float64(), safe=False))
    return ConvertedColumn(pa.nulls(len(column), pa.float64()), get_valid_mask(column))


def convert_strict_numbers(column: pa.Array) -> ConvertedColumn:
    """Convert to float64 where null has a meaning, such as an ineligible item: a string like "n/a" is invalid."""
    values, invalid_mask = convert_numbers(column, ".")
    if values.null_count != column.null_count:
        invalid_mask = get_valid_mask(column) & ~get_valid_mask(values)
    return ConvertedColumn(values, invalid_mask)


def convert_counts(column: pa.Array, decimal: DecimalMark = ".") -> ConvertedColumn:
    """Convert to non-negative int64."""
    numbers, invalid_mask = convert_numbers(column, decimal)
    values = to_floats(numbers)
    count_mask = (values >= 0) & (values < 2.0**62) & (values == np.floor(values))
    if count_mask.all():
        return ConvertedColumn(pa.array(values.astype(np.int64)), invalid_mask)
    counts = pa.array(np.where(count_mask, values, 0).astype(np.int64), mask=~count_mask)
    return ConvertedColumn(counts, invalid_mask | ~(count_mask | np.isnan(values)))


def infer_decimal_mark(columns: Iterable[pa.Array], default: DecimalMark) -> DecimalMark:
    """Return the decimal mark of the sampled string `columns`, or `default` if no value has an unambiguous one."""
    point_count = 0
    comma_count = 0
    for column in columns:
        texts = _strip_formatting(column)
        ambiguous_mask = match_regex(texts, _AMBIGUOUS_PATTERN)
        if (ambiguous_mask & match_regex(texts, ",")).any():
            default = None
        point_count += int((~ambiguous_mask & match_regex(texts, r"^[+-]?[\d,]*\.\d+(e[+-]?\d+)?$")).sum())
        comma_count += int((~ambiguous_mask & match_regex(texts, r"^[+-]?[\d.]*,\d+(e[+-]?\d+)?$")).sum())
    if not point_count and not comma_count:
        return default
    # A 90% majority tolerates a few corrupt values.
    if point_count > 9 * comma_count:
        return "."
    return "," if comma_count > 9 * point_count else None


def _strip_formatting(texts: pa.Array) -> pa.Array:
    """Remove currency and percent signs and spaces, and normalize the minus sign. Points and commas remain."""
    for pattern, replacement in (
        (r"^[\s\p{Zs}'\p{Sc}]+|[\s\p{Zs}%\p{Sc}]+$", ""),
        (r"^\(\p{Sc}?([\d.,]+)\)$", r"-\1"),
        (r"^([\d.,]+)-$", r"-\1"),
        (r"^[-−]\p{Sc}?", "-"),
        (r"[\p{Zs}'\x{2019}](\d{3})", r"\1"),
    ):
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    return pc.utf8_lower(texts)


def _parse_numbers(column: pa.Array, decimal: DecimalMark, allow_booleans: bool) -> ConvertedColumn:
    if decimal == ".":
        with suppress(pa.ArrowInvalid):
            return wrap_valid_column(column.cast(pa.float64()))
    encoded = column.dictionary_encode()
    raw_texts = encoded.dictionary
    texts = _strip_formatting(raw_texts)
    ambiguous_mask = match_regex(texts, _AMBIGUOUS_PATTERN)
    if decimal is None and ambiguous_mask.any():
        raise AmbiguousValueError(
            index=int(decode_mask(ambiguous_mask, encoded).argmax()),
            remediation="could have a decimal mark or a thousands separator; pass --decimal . or --decimal ,",
        )
    for group_mark, decimal_mark in ((",", "."), (".", ",")):
        grouped_mask = match_regex(texts, _GROUPED_TEMPLATE.format(group=group_mark, decimal=decimal_mark))
        if group_mark == decimal:
            grouped_mask = grouped_mask & ~ambiguous_mask
        if grouped_mask.any():
            texts = pc.if_else(grouped_mask, pc.replace_substring(texts, group_mark, ""), texts)
    texts = pc.replace_substring(texts, ",", ".")
    if allow_booleans:
        texts = pc.replace_substring_regex(texts, _TRUE_PATTERN, "1")
        texts = pc.replace_substring_regex(texts, _FALSE_PATTERN, "0")
    number_mask = match_regex(texts, _FLOAT_PATTERN)
    values = set_null(texts, ~number_mask).cast(pa.float64())
    values = pc.divide(values, np.where(match_regex(raw_texts, r"%\s*$"), 100.0, 1.0))
    invalid_mask = ~number_mask & ~match_regex(raw_texts, MISSING_PATTERN)
    return ConvertedColumn(values.take(encoded.indices), decode_mask(invalid_mask, encoded))
