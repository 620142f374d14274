"""Formatters for numbers, times and lists in text that users read."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

NOT_AVAILABLE = "n/a"

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECONDS_PER_SECOND = 1_000_000
_MICROSECONDS_PER_YEAR = 365 * 86_400 * _MICROSECONDS_PER_SECOND
_SECONDS_PER_UNIT = {"d": 86_400, "h": 3_600, "m": 60}
_LARGE_NUMBER_NAMES = {1e12: "trillion", 1e9: "billion", 1e6: "million"}


def format_percent(fraction: float | None, *, precise: bool = False, signed: bool = False) -> str:
    """Format `fraction` as a percentage.

    Args:
        fraction: The value, where 1 is 100%. None gives "n/a".
        precise: Use one decimal place, for tables. The default is two significant digits, for sentences.
        signed: Prefix a positive value with "+". Implies `precise`.
    """
    if fraction is None:
        return NOT_AVAILABLE
    if fraction == 0:
        return "0%"
    magnitude = abs(fraction)
    if precise or signed:
        if magnitude < 0.0005 and not signed:
            return "<0.1%"
        decimal_places = 0 if magnitude >= 0.9995 else 1
        return f"{fraction:{'+' if signed else ''},.{decimal_places}%}"
    if magnitude < 1e-4:
        return "under 0.01%"
    if 0.99 < fraction < 1 - 1e-9:
        return f"{fraction:.1%}" if fraction <= 0.999 else "over 99.9%"
    return f"{fraction:.0%}" if magnitude >= 0.0995 else f"{100 * fraction:.2g}%"


def format_number(
    value: float | None, *, precise: bool = False, signed: bool = False, resolution: float = math.inf
) -> str:
    """Format `value` with three significant digits, or with all of its integer digits.

    Args:
        value: The number. None gives "n/a".
        precise: Keep trailing zeros and prefer fixed-point notation, for tables. The default is the shortest form,
            for sentences.
        signed: Prefix a positive value with "+". Implies `precise`.
        resolution: With `precise`, add decimal places until a difference of this size shows two digits.
    """
    if value is None:
        return NOT_AVAILABLE
    magnitude = abs(value)
    if not (precise or signed):
        return f"{value:,.0f}" if 100 <= magnitude < 1e12 else f"{value:.3g}"
    if value == 0:
        return "0"
    sign = "+" if signed else ""
    if not _is_fixed_point(magnitude):
        return f"{value:{sign}.2e}"
    return f"{value:{sign},.{_count_decimal_places(magnitude, resolution)}f}"


def format_range(low: float, high: float, *, signed: bool = False) -> str:
    """Format as "low to high", with the same number of decimal places and enough to distinguish the two."""
    magnitude = max(abs(low), abs(high))
    if not _is_fixed_point(magnitude):
        return " to ".join(format_number(bound, precise=True, signed=signed) for bound in (low, high))
    format_spec = f"{'+' if signed else ''},.{_count_decimal_places(magnitude, high - low)}f"
    return f"{low:{format_spec}} to {high:{format_spec}}"


def _is_fixed_point(magnitude: float) -> bool:
    return 1e-7 <= magnitude < 1e12


def _count_decimal_places(magnitude: float, resolution: float) -> int:
    decimal_places = 2 - math.floor(math.log10(magnitude))
    if 0 < resolution < math.inf:
        resolution_places = 1 - math.floor(math.log10(resolution))
        decimal_places = min(max(decimal_places, resolution_places), decimal_places + 4)
    return max(decimal_places, 0)


def format_count(count: float, noun: str) -> str:
    """Format `count` followed by `noun`, which is pluralized unless `count` rounds to 1."""
    return f"{count:,.0f} {noun}{'' if round(count) == 1 else 's'}"


def format_fractional_count(count: float | None) -> str:
    """Format an effective or expected count: as an integer from 10 up, and with two significant digits below."""
    if count is None:
        return NOT_AVAILABLE
    return f"{count:,.0f}" if count >= 10 else f"{count:.2g}"


def format_approximate_count(count: float) -> str:
    """Format a forecast `count` with two significant digits, such as "12,000" or "3.4 million"."""
    for scale, name in _LARGE_NUMBER_NAMES.items():
        if count >= 0.995 * scale:
            return f"{float(f'{count / scale:.2g}'):,g} {name}"
    return f"{float(f'{count:.2g}'):,g}"


def format_day_count(days: float) -> str:
    """Format a forecast number of `days`: rounded up below 100, and with two significant digits from there."""
    return str(math.ceil(days)) if days < 100 else format_approximate_count(days)


def to_datetime(timestamp: float) -> datetime:
    """Convert microseconds since the Unix epoch to UTC, clamped to the range that `datetime` supports."""
    clamped = min(max(int(timestamp), -1_900 * _MICROSECONDS_PER_YEAR), 8_000 * _MICROSECONDS_PER_YEAR)
    return _EPOCH + timedelta(microseconds=clamped)


def format_datetime(value: datetime) -> str:
    """Format `value` in UTC, to the minute, without a zone suffix. A naive value is assumed to be in UTC."""
    return f"{value.astimezone(UTC) if value.tzinfo else value:%Y-%m-%d %H:%M}"


def format_timestamp(timestamp: float) -> str:
    """Format microseconds since the Unix epoch, such as "2025-03-01 12:00 UTC"."""
    return f"{format_datetime(to_datetime(timestamp))} UTC"


def format_time_option(timestamp: float) -> str:
    """Format microseconds since the Unix epoch in the syntax of `--since`, rounded down to the minute."""
    return f"{to_datetime(timestamp):%Y-%m-%dT%H:%MZ}"


def format_duration(microseconds: float) -> str:
    """Format in the syntax of `--reward-window`, rounded up to a whole number of the largest unit that fits."""
    seconds = microseconds / _MICROSECONDS_PER_SECOND
    for unit, unit_seconds in _SECONDS_PER_UNIT.items():
        if seconds >= unit_seconds:
            return f"{math.ceil(seconds / unit_seconds)}{unit}"
    return f"{max(1, math.ceil(seconds))}s"


def truncate_text(text: str, max_length: int = 60) -> str:
    return text if len(text) <= max_length else f"{text[: max_length - 3]}..."


def format_list(names: Sequence[str], max_items: int = 10) -> str:
    """Format as "a, b and c". Names after the first `max_items` are replaced by their count."""
    parts = [truncate_text(name) for name in names[:max_items]]
    if len(names) > max_items:
        parts.append(f"{len(names) - max_items:,} more")
    if len(parts) <= 1:
        return "".join(parts)
    return f"{', '.join(parts[:-1])} and {parts[-1]}"
