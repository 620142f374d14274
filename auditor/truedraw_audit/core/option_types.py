"""The types of option values, each with the parser that converts what a user writes."""

import math
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, PlainValidator

_QUANTITY_PATTERN = re.compile(r"\s*(?P<number>\d+(?:\.\d+)?)\s*(?P<unit>[a-z]+)\s*", re.IGNORECASE)
_SECONDS_BY_UNIT = {"s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}
# Timestamps are int64 microseconds, so a duration that is added to one must stay far below 292,000 years.
_MAX_DURATION = timedelta(days=365_000)


@dataclass(frozen=True)
class Duration:
    """A positive time span, with the text that the report records."""

    value: timedelta
    text: str = field(compare=False)


@dataclass(frozen=True)
class Amount:
    """A finite number. A percentage is stored as a fraction: "5%" has `value=0.05`."""

    value: float
    is_percentage: bool


def parse_duration(value: object) -> Duration:
    text = f"{value.total_seconds():f}s" if isinstance(value, timedelta) else str(value)
    match = _QUANTITY_PATTERN.fullmatch(text)
    seconds = float(match["number"]) * _SECONDS_BY_UNIT.get(match["unit"].lower(), 0) if match else 0
    if not 1e-6 <= seconds <= _MAX_DURATION.total_seconds():
        raise ValueError("must be a positive duration with a unit, such as 30m, 12h or 7d")
    return Duration(timedelta(seconds=seconds), text)


def parse_amount(value: object) -> Amount:
    text = str(value).strip()
    with suppress(ValueError):
        number = float(text.removesuffix("%"))
        if math.isfinite(number):
            is_percentage = text.endswith("%")
            return Amount(number / 100 if is_percentage else number, is_percentage)
    raise ValueError("must be a number or a percentage, such as 5%")


def _parse_fraction(value: object) -> float:
    fraction = parse_amount(value).value
    if not 0 <= fraction <= 1:
        raise ValueError("must be a fraction from 0 to 1 or a percentage, such as 0.05 or 5%")
    return fraction


def _parse_time(value: object) -> datetime:
    if isinstance(value, str):
        with suppress(ValueError):
            value = datetime.fromisoformat(value)
    if not isinstance(value, datetime):
        raise ValueError("must be an ISO 8601 time, such as 2027-03-04 or 2027-03-04T12:00Z")
    return value.replace(tzinfo=value.tzinfo or UTC)


def _parse_string_tuple(value: object) -> tuple[str, ...]:
    strings = tuple(value) if isinstance(value, list | tuple | set) else (value,)
    if not all(isinstance(item, str) for item in strings):
        raise ValueError("must be a string or a list of strings")
    return strings


def _parse_filters(filters: object) -> dict[str, tuple[str, ...]]:
    if not isinstance(filters, Mapping):
        raise ValueError("must map each field to its values, as in {'model_version': 'm-1'}")
    return {name: _format_filter_values(values) for name, values in filters.items()}


def _format_filter_values(values: object) -> tuple[str, ...]:
    """Format one value, or several, as context values are stored: a string unquoted, other scalars as JSON."""
    if isinstance(values, Iterable) and not isinstance(values, str | bytes):
        return tuple(text for value in values for text in _format_filter_values(value))
    if values is None:
        return ("",)
    return (str(values).lower() if isinstance(values, bool) else str(values),)


def _validate_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError("must be the name of a Python text encoding, such as cp1251") from None
    return name


def _require_size_unit(size: object) -> object:
    # `ByteSize` alone would read "8" as 8 bytes, and "1,5GB" as 1 byte.
    if isinstance(size, str) and not _QUANTITY_PATTERN.fullmatch(size):
        raise ValueError("must be a size with a unit, such as 500MB or 4GB")
    return size


def _convert_path(path: object) -> object:
    return os.fspath(path) if isinstance(path, os.PathLike) else path


ClusterBy = Literal["auto", "request", "hour", "day", "none"]
DecimalMark = Literal[".", ","]
EmptyReward = Literal["zero", "unknown"]
RewardMerge = Literal["sum", "max", "first"]

DurationValue = Annotated[Duration, PlainValidator(parse_duration)]
Encoding = Annotated[str, AfterValidator(_validate_encoding)]
Filters = Annotated[dict[str, tuple[str, ...]], BeforeValidator(_parse_filters)]
Fraction = Annotated[float, BeforeValidator(_parse_fraction)]
MemorySize = Annotated[ByteSize, Field(gt=0), BeforeValidator(_require_size_unit)]
PathString = Annotated[str, BeforeValidator(_convert_path)]
# Not strict, so that a numpy integer is accepted.
PositiveCount = Annotated[int, Field(ge=1, strict=False)]
StringTuple = Annotated[tuple[str, ...], BeforeValidator(_parse_string_tuple)]
Time = Annotated[datetime, BeforeValidator(_parse_time)]

# A path, glob, URL, DataFrame or Arrow table, or a list of those. The readers validate it.
type DataSource = Any
