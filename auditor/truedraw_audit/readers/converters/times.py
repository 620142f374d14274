"""Convert columns to UTC timestamps. A timestamp with no time zone is interpreted as UTC."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from truedraw_audit.core.arrays import Mask
from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.schema import TIME
from truedraw_audit.readers.converters.arrays import (
    AmbiguousValueError,
    ConvertedColumn,
    decode_dictionary,
    get_valid_mask,
    match_regex,
    to_floats,
    to_mask,
    wrap_valid_column,
)
from truedraw_audit.readers.converters.duckdb_functions import evaluate_expression, quote_literal
from truedraw_audit.readers.converters.ids import convert_to_text
from truedraw_audit.readers.converters.numbers import MISSING_PATTERN, convert_numbers
from truedraw_audit.readers.converters.time_zones import extract_zone_offsets

# How to parse ambiguous dates, inferred from a sample. "digits" is 20260314; "serial" is a spreadsheet's day number.
type DateFormatHint = Literal["day-first", "month-first", "digits", "serial"] | None

_CLOCK_FORMATS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%n", " %I:%M %p", " %I:%M:%S %p", " %I:%M:%S.%n %p")
_DATE_FORMATS = ("%d %b %y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%a %d %b %Y", "%A %B %d %Y", "%Y %m %d")
_DATE_FORMATS_BY_HINT: dict[DateFormatHint, tuple[str, ...]] = {
    "day-first": ("%d %m %y", "%d %m %Y"),
    "month-first": ("%m %d %y", "%m %d %Y"),
}
_NUMERIC_DATE_PATTERN = r"^\d\d?[/.-]\d\d?[/.-]\d\d"
# What Arrow's cast rejects: digits after the microseconds, and a " UTC" suffix.
_UNSUPPORTED_ISO_PATTERN = r"(\.\d{6})\d+| UTC$"
_UNIX_EPOCH_SERIAL_DAY = 25_569
# 2200-01-01.
_MAX_EPOCH_MICROSECONDS = 7_258_118_400e6


def convert_times(column: pa.Array, hint: DateFormatHint = None, time_format: str | None = None) -> ConvertedColumn:
    """Convert timestamps, dates, epoch numbers or strings to `TIME`.

    Args:
        column: The values to convert.
        hint: The result of `infer_date_format`.
        time_format: The value of `--time-format`: a strptime format, "%s" or "excel".

    Raises:
        AmbiguousValueError: A value can be parsed in two ways, and neither `hint` nor `time_format` selects one.
        AuditError: `time_format` is invalid.
    """
    column = decode_dictionary(column)
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return wrap_valid_column(column.cast(TIME, safe=False))
    is_string = pa.types.is_string(column.type)
    if is_string and not time_format and (timestamps := _try_cast_iso(column)) is not None:
        return wrap_valid_column(timestamps)
    if not (time_format or hint or is_string):
        numbers, invalid_mask = convert_numbers(column, ".")
        microseconds = _convert_epoch_numbers(numbers)
        out_of_range_mask = ~np.isnan(to_floats(numbers)) & ~get_valid_mask(microseconds)
        return ConvertedColumn(microseconds.cast(TIME), invalid_mask | out_of_range_mask)

    texts = pc.utf8_trim_whitespace(convert_to_text(column).values)
    utc_texts, zone_offsets = extract_zone_offsets(texts)
    microseconds = _parse_common_formats(utc_texts, hint)
    if time_format:
        # `--time-format` applies to every file of a run, and some of those may use ISO 8601.
        # Without %Z, the format may contain the abbreviation as a literal.
        formatted = _parse_with_format(utc_texts if "%Z" in time_format else texts, time_format)
        microseconds = pc.coalesce(formatted, microseconds)
    microseconds = pc.subtract(microseconds, zone_offsets)
    invalid_mask = get_valid_mask(texts) & ~get_valid_mask(microseconds)
    if invalid_mask.any():
        invalid_mask &= ~match_regex(texts, MISSING_PATTERN)
    if not time_format and (hint == "serial" or invalid_mask.any()):
        _raise_if_ambiguous(texts, invalid_mask, hint)
    return ConvertedColumn(microseconds.cast(TIME), invalid_mask)


def infer_date_format(columns: Iterable[pa.Array]) -> DateFormatHint:
    """Return the hint from the first of the sampled `columns` that determines one."""
    for column in columns:
        if pa.types.is_temporal(column.type):
            continue
        texts = convert_to_text(column).values.drop_null()
        if not len(texts):
            continue
        if match_regex(texts, r"^(19|20)\d\d(0\d|1[012])[0-3]\d([0-2]\d[0-5]\d[0-5]\d)?$").mean() > 0.9:
            return "digits"
        if match_regex(texts, r"^[345]\d{4}([.,]\d+)?$").all():
            return "serial"
        dates = texts.filter(match_regex(texts, _NUMERIC_DATE_PATTERN))
        day_first_count = int(match_regex(dates, r"^(1[3-9]|[23]\d)|^\d\d?\.").sum())
        month_first_count = int(match_regex(dates, r"^\d\d?[/-](1[3-9]|[23]\d)").sum())
        if day_first_count > 9 * month_first_count:
            return "day-first"
        if month_first_count > 9 * day_first_count:
            return "month-first"
    return None


def _try_cast_iso(texts: pa.Array) -> pa.Array | None:
    """Cast ISO 8601 strings with Arrow, which is many times faster than DuckDB. Return None if any value fails."""
    first_text = texts.drop_null()[:1]
    if match_regex(first_text, _UNSUPPORTED_ISO_PATTERN).any():
        texts = pc.replace_substring_regex(texts, _UNSUPPORTED_ISO_PATTERN, r"\1")
        first_text = texts.drop_null()[:1]
    for data_type in (TIME, pa.timestamp("us")):
        with suppress(pa.ArrowInvalid):
            # A failing cast is slow for every value, so the first value is tried alone.
            first_text.cast(data_type)
            return texts.cast(data_type).cast(TIME)
    return None


def _raise_if_ambiguous(texts: pa.Array, invalid_mask: Mask, hint: DateFormatHint) -> None:
    if hint == "serial" and get_valid_mask(texts).any():
        raise AmbiguousValueError(
            index=int(get_valid_mask(texts).argmax()),
            remediation="could be epoch seconds or spreadsheet days; pass --time-format %s or --time-format excel",
        )
    if hint is None and (date_mask := invalid_mask & match_regex(texts, _NUMERIC_DATE_PATTERN)).any():
        raise AmbiguousValueError(
            index=int(date_mask.argmax()),
            remediation="could have the day or the month first; pass --time-format, such as '%d/%m/%Y %H:%M'",
        )


def _convert_epoch_numbers(numbers: pa.Array) -> pa.Array:
    """Convert epoch s, ms, us or ns to microseconds. The magnitude determines the unit for any time since 1973."""
    values = to_floats(numbers)
    scale = np.select([values < 1e11, values < 1e14, values < 1e17], [1e6, 1e3, 1.0], default=1e-3)
    microseconds = values * scale
    valid_mask = (microseconds >= 0) & (microseconds < _MAX_EPOCH_MICROSECONDS)
    return pa.array(np.rint(np.where(valid_mask, microseconds, 0)).astype(np.int64), mask=~valid_mask)


def _parse_common_formats(texts: pa.Array, hint: DateFormatHint) -> pa.Array:
    """Return epoch microseconds, or null where no format matches."""
    if hint == "digits":
        return evaluate_expression("epoch_us(try_strptime(x, ['%Y%m%d', '%Y%m%d%H%M%S']))", texts)
    numeric_mask = match_regex(texts, r"^\d+([.,]\d+)?([eE]\+?\d+)?$")
    # A spreadsheet's 1.77E+12 has too few significant digits to be a timestamp.
    numeric_mask &= ~match_regex(texts, r"^\d[.,]?\d{0,7}[eE]")
    numeric_texts = pc.replace_substring(pc.if_else(numeric_mask, texts, None), ",", ".")
    microseconds = _convert_epoch_numbers(numeric_texts.cast(pa.float64()))
    if (numeric_mask | ~get_valid_mask(texts)).all():
        return microseconds
    expression = f"coalesce({_build_iso_sql()}, {_build_strptime_sql(hint)})"
    return pc.coalesce(microseconds, evaluate_expression(expression, texts))


def _build_iso_sql() -> str:
    # RFC 3339 allows a lower-case t and z, and a leap second, which becomes the second before it.
    text_sql = r"regexp_replace(regexp_replace(x, '(\d)t(\d)', '\1T\2'), '(\d)z$', '\1Z')"
    text_sql = rf"regexp_replace({text_sql}, '([T ]\d\d:\d\d):60', '\1:59')"
    # DuckDB parses a time zone only directly after the seconds.
    text_sql = rf"regexp_replace({text_sql}, '^(\S+[T ]\d\d:\d\d)( ?[Z+U-])', '\1:00\2')"
    text_sql = rf"regexp_replace({text_sql}, ' ([+-]\d\d:?\d\d)$', '\1')"
    return rf"CASE WHEN regexp_matches(x, '^\d{{4}}-\d\d?-\d') THEN epoch_us(try({text_sql}::TIMESTAMPTZ)) END"


def _build_strptime_sql(hint: DateFormatHint) -> str:
    date_formats = (*_DATE_FORMATS_BY_HINT.get(hint, ()), *_DATE_FORMATS)
    formats_sql = ", ".join(quote_literal(date + clock) for date in date_formats for clock in _CLOCK_FORMATS)
    # Date separators become spaces, so that one format covers "/", "." and "-".
    text_sql = r"regexp_replace(regexp_replace(x, '^(\w+)[/.-](\w+)[/.-]', '\1 \2 '), ',|\s*(Z|UTC|GMT)$', '', 'g')"
    microseconds_sql = f"epoch_us(try_strptime({text_sql}, [{formats_sql}]))"
    # "01 02 26" would otherwise be parsed as a date in the year 1.
    return f"CASE WHEN {microseconds_sql} >= 0 THEN {microseconds_sql} END"


def _parse_with_format(texts: pa.Array, time_format: str) -> pa.Array:
    """Return epoch microseconds, or null where `time_format` does not match."""
    import duckdb

    if time_format == "%s":
        return _convert_epoch_numbers(convert_numbers(texts, ".").values)
    if time_format == "excel":
        serial_days = to_floats(convert_numbers(texts, ".").values)
        epoch_days = np.where(serial_days < 1e5, serial_days - _UNIX_EPOCH_SERIAL_DAY, np.nan)
        # Without rounding, the representation error of a serial day turns 10:00 into 09:59:59.999999.
        return _convert_epoch_numbers(pa.array((epoch_days * 86_400).round(2)))
    try:
        microseconds = evaluate_expression(f"epoch_us(try_strptime(x, {quote_literal(time_format)}))", texts)
    except duckdb.Error:
        raise AuditError(f"--time-format {time_format!r} is not a strptime format, such as '%d/%m/%Y %H:%M'") from None
    return pc.if_else(to_mask(pc.greater_equal(microseconds, 0)), microseconds, None)
