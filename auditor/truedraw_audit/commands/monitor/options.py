"""The options of `truedraw monitor`."""

from contextlib import suppress
from datetime import UTC, date, datetime, time
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from truedraw_audit.core.errors import OptionError
from truedraw_audit.core.option_groups import (
    BaselineOptions,
    FeatureOptions,
    IntervalOptions,
    PropensityOptions,
    RewardOptions,
    SlotOptions,
)
from truedraw_audit.core.option_model import Option, format_option_value
from truedraw_audit.core.option_types import DurationValue, PathString
from truedraw_audit.pipeline.options import CommandOptions, WeightingOptions


def _parse_day(value: object) -> date:
    if isinstance(value, str):
        with suppress(ValueError):
            value = date.fromisoformat(value)
    if not isinstance(value, date) or isinstance(value, datetime):
        raise ValueError("must be a day, such as 2027-03-04")
    return value


def _parse_days(value: object) -> tuple[date, ...]:
    return tuple(map(_parse_day, value if isinstance(value, list | tuple | set) else [value]))


Days = Annotated[tuple[date, ...], BeforeValidator(_parse_days)]


class MonitorOptions(
    WeightingOptions,
    IntervalOptions,
    FeatureOptions,
    BaselineOptions,
    PropensityOptions,
    RewardOptions,
    SlotOptions,
    CommandOptions,
):
    history: Annotated[
        PathString, Option("The local directory that holds a summary of each day. It is created.", "DIRECTORY")
    ]
    targets: Annotated[
        Any,
        Option(
            "A target policy whose lift is accumulated over the days; see below.",
            "SPEC",
            flags=("--target",),
            repeatable=True,
        ),
    ] = ()
    planned_days: Annotated[
        int | None,
        Field(ge=1),
        Option(
            "The number of days after which a target's series ends. Choose it before the first look: the intervals "
            "are then narrower near that day.",
            "N",
            "no end",
        ),
    ] = None
    grace_period: Annotated[
        DurationValue | None,
        Option("How long after a day's end its rewards are awaited, for a metric with no window.", "DURATION", "1h"),
    ] = None
    holidays: Annotated[
        Days,
        Option(
            "Accept this day's volume and reward, and keep it out of the baseline. The history stores it.",
            "DAY",
            flags=("--holiday",),
        ),
    ] = ()
    known_changes: Annotated[
        Days,
        Option(
            "Accept a lasting change, and restart the baseline on this day. The history stores it.",
            "DAY",
            flags=("--known-change",),
        ),
    ] = ()

    @model_validator(mode="after")
    def _reject_unsupported_values(self) -> Self:
        if "://" in self.history or not self.history:
            reason = f"must be a local directory, got {format_option_value(self.history)}"
            raise OptionError("history", reason, "--history")
        if self.force:
            raise OptionError("force", "monitor never uses a day that failed; run truedraw audit on it", "--force")
        for name, bound in (("since", self.since), ("until", self.until)):
            if bound and bound.astimezone(UTC).time() != time():
                reason = f"must be the start of a UTC day, such as 2027-03-04, got {bound.isoformat()}"
                raise OptionError(name, reason, f"--{name}")
        return self
