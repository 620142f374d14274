"""The options of `truedraw backtest`."""

from typing import Annotated, Any, Self

from pydantic import model_validator

from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.option_groups import (
    FeatureOptions,
    IntervalOptions,
    PropensityOptions,
    RewardModelOptions,
    RewardOptions,
    SlotOptions,
)
from truedraw_audit.core.option_model import Option
from truedraw_audit.core.option_types import DataSource, Filters, Fraction
from truedraw_audit.pipeline.options import CommandOptions, ExaminationOptions, WeightingOptions


class ArmOptions(IntervalOptions, RewardOptions, SlotOptions, CommandOptions):
    """The options that apply to both arms. The treatment's observed mean needs no propensities, weights or model."""


class BacktestOptions(
    ExaminationOptions, WeightingOptions, FeatureOptions, RewardModelOptions, PropensityOptions, ArmOptions
):
    control: Annotated[
        Filters,
        Option(
            "The arm to estimate from, which must have explored. FIELD is model_version, policy or a context field.",
            "FIELD=VALUE",
        ),
    ] = {}
    treatment: Annotated[
        Filters, Option("The arm to estimate. It needs no exploration and no propensities.", "FIELD=VALUE")
    ] = {}
    treatment_log: Annotated[
        DataSource, Option("The treatment's decisions, if they are not in LOG.", "PATH", repeatable=True)
    ] = None
    treatment_rewards: Annotated[
        DataSource, Option("Reward events stored outside --treatment-log.", "PATH", repeatable=True)
    ] = None
    scores: Annotated[
        DataSource,
        Option(
            "The treatment's scores for the control's requests, if it ran another model. See truedraw export "
            "--requests.",
            "PATH",
        ),
    ] = None
    target: Annotated[
        Any, Option("The policy that the treatment served; see below.", "SPEC", "the policy in its records")
    ] = None
    tolerance: Annotated[
        Fraction | None,
        Option(
            "The difference below which the backtest never fails, as a fraction of the observed value.",
            "FRACTION",
            "a quarter of the observed lift, up to 5% of the value",
        ),
    ] = None

    @model_validator(mode="after")
    def _reject_conflicts(self) -> Self:
        if self.target is not None and self.scores is not None:
            raise AuditError("--scores and --target are mutually exclusive; add scores=PATH to the target instead")
        for flag, arm_filters in (("--control", self.control), ("--treatment", self.treatment)):
            if shared_fields := sorted(arm_filters.keys() & self.where.keys()):
                raise AuditError(f"the field {shared_fields[0]!r} is in both {flag} and --where; remove it from one")
        return self
