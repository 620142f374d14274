"""The options of `truedraw plan`."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field, PlainValidator

from truedraw_audit.core.option_groups import (
    BaselineOptions,
    FeatureOptions,
    IntervalOptions,
    PropensityOptions,
    RewardOptions,
    SlotOptions,
)
from truedraw_audit.core.option_model import Option
from truedraw_audit.core.option_types import Amount, Fraction, parse_amount
from truedraw_audit.pipeline.options import CommandOptions, ExaminationOptions, WeightingOptions


def _parse_lift(value: object) -> Amount:
    lift = parse_amount(value)
    if lift.value <= 0:
        raise ValueError("must be positive (for a decrease, add --lower-is-better)")
    return lift


def _validate_power(power: float) -> float:
    if not 0.5 <= power < 1:
        raise ValueError("must be at least 50% and less than 100%")
    return power


class PlanOptions(
    ExaminationOptions,
    WeightingOptions,
    IntervalOptions,
    FeatureOptions,
    BaselineOptions,
    PropensityOptions,
    RewardOptions,
    SlotOptions,
    CommandOptions,
):
    target: Annotated[
        Any, Option("The target policy that you want to evaluate; see below.", "SPEC", "the worst-case target")
    ] = None
    lift: Annotated[
        Amount,
        PlainValidator(_parse_lift),
        Option(
            "The minimum detectable lift: a percentage of the baseline, or with no % sign, in the reward's units.",
            "SIZE",
        ),
    ] = Field("5%", validate_default=True)
    power: Annotated[
        Fraction, AfterValidator(_validate_power), Option("The probability of detecting that lift.", "FRACTION")
    ] = Field("80%", validate_default=True)
    days: Annotated[float | None, Field(gt=0), Option("The maximum logging period, in days.", "N", "14")] = None
    per_day: Annotated[
        float | None,
        Field(gt=0),
        Option("The number of exploring decisions per day.", "N", "that of a typical day in the log"),
    ] = None
    max_cost: Annotated[
        Fraction, Option("The maximum fraction of the current reward that exploration may cost.", "FRACTION")
    ] = Field("20%", validate_default=True)
    settings: Annotated[
        Any,
        Option(
            "A candidate logging policy on the logged scores. Repeat it to compare several.",
            "SPEC",
            "six epsilons and four temperatures",
            flags=("--setting",),
            repeatable=True,
        ),
    ] = ()
