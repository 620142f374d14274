"""The models of findings and targets in results, format version 1. Non-finite numbers are stored as None."""

import math
from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict

Verdict = Literal["pass", "warn", "fail"]
Status = Literal["pass", "warn", "fail", "skipped"]
Conclusion = Literal["better", "worse", "cannot-tell"]
GuardrailOutcome = Literal["pass", "fail", "cannot-tell"]
Recommendation = Literal["test", "reject", "cannot-tell"]


def _replace_non_finite(value: object) -> object:
    return None if isinstance(value, float) and not math.isfinite(value) else value


Number = Annotated[float | None, BeforeValidator(_replace_non_finite)]


def get_worst_status(statuses: Iterable[Status]) -> Verdict:
    distinct_statuses = set(statuses)
    if "fail" in distinct_statuses:
        return "fail"
    return "warn" if "warn" in distinct_statuses else "pass"


class FrozenModel(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, defer_build=True)

    def with_fields(self, **fields: object) -> Self:
        """Return a validated copy with `fields` replaced."""
        return type(self)(**dict(self) | fields)


class Finding(FrozenModel):
    """The result of one check. `message` gives the measured value and the likely cause, and ends with `next_step`."""

    code: str
    status: Status
    message: str
    value: Number = None
    threshold: Number = None
    # Locations as `file:line`, or item ids.
    examples: list[str] = []
    # A stable identifier of the likely cause, if the check can diagnose one.
    cause: str | None = None
    next_step: str | None = None
    # With several metrics: the one whose rewards the check read.
    metric: str | None = None


class Estimate(FrozenModel):
    value: Number
    low: Number = None
    high: Number = None
    # Reasons to distrust `value`.
    flags: list[Literal["outside-reward-range", "extrapolating"]] = []


class Bounds(FrozenModel):
    """Bounds on a target's value that hold for any reward of unsupported items within the reward range."""

    low: Number
    high: Number
    # The mean reward per slot of unsupported items at which the target equals the logging policy.
    break_even: Number = None
    # "better" or "worse" if the bounds exclude the baseline, even where `coverage` fails.
    conclusion: Conclusion | None = None


class Weights(FrozenModel):
    ess: Number
    mean: Number
    max: Number
    # The effective number of rewarded events.
    events: Number = None


class Comparison(FrozenModel):
    """A target's value minus that of `baseline`."""

    baseline: str
    lift: Estimate
    conclusion: Conclusion | None


class RatioPart(FrozenModel):
    """The numerator or the denominator of a ratio. A ratio also rises when its denominator falls."""

    name: str
    value: Number = None
    relative_lift: Estimate | None = None


class MetricResult(FrozenModel):
    """A target's result on one metric. The estimates are None where they are withheld."""

    name: str
    role: Literal["primary", "guardrail", "secondary"]
    lower_is_better: bool = False
    value: Estimate | None = None
    baseline_value: Number = None
    lift: Estimate | None = None
    # The lift as a fraction of the baseline's absolute value; None if that value may be 0.
    relative_lift: Estimate | None = None
    conclusion: Conclusion | None = None
    # As in `TargetReport`; or "too-few-events".
    inconclusive_cause: str | None = None
    # The relative harm that the guardrail tolerates, as a fraction.
    tolerance: Number = None
    guardrail: GuardrailOutcome | None = None
    # The numerator and the denominator, for a ratio.
    parts: list[RatioPart] = []

    def without_estimates(self) -> Self:
        return self.with_fields(value=None, baseline_value=None, lift=None, relative_lift=None, parts=[])

    def without_conclusions(self) -> Self:
        return self.with_fields(conclusion=None, inconclusive_cause=None, guardrail=None)


class Segment(FrozenModel):
    """The result for one value of the `by` field. A failed segment has no estimate unless `force` is set."""

    name: str
    rows: int
    verdict: Verdict
    # Why the verdict is not `pass`.
    reason: str | None
    mean_reward: Number
    weights: Weights
    estimate: Estimate | None
    lift: Estimate | None
    conclusion: Conclusion | None
    relative_lift: Estimate | None = None
    metrics: list[MetricResult] = []


class SlotValue(FrozenModel):
    """The contribution of one slot (zero-based) to the value of a decision."""

    slot: int
    logged: Number
    value: Number
    ess: Number


class ChecklistItem(FrozenModel):
    """A conventional rule of thumb, with the `code` and `status` of the check that replaces it in the verdict."""

    name: str
    rule: str
    value: Number
    holds: bool | None
    code: str
    status: Status


class WeightBin(FrozenModel):
    """The count of rows, or slate slots, with a weight in [low, high). `low == high == 0` counts zero weights."""

    low: float
    high: float
    rows: int


class ClipPoint(FrozenModel):
    """IPS with weights clipped at `clip` (None: unclipped), and the fraction of the total weight removed."""

    clip: Number
    value: Number
    clipped_mass: Number


class ItemMass(FrozenModel):
    item: str
    mass: float
    # True if the logging policy gives the item zero probability, false if the item is only rare.
    unsupported: bool


class TargetEvidence(FrozenModel):
    weight_histogram: list[WeightBin] = []
    # Empty when the estimates are withheld.
    clip_curve: list[ClipPoint] = []
    uncovered_items: list[ItemMass] = []


class TargetReport(FrozenModel):
    name: str
    spec: str = ""
    verdict: Verdict
    findings: list[Finding]
    assumptions: list[str] = []
    # The name of the slate weighting; None for logs without slates.
    weighting: str | None = None
    weights: Weights
    unsupported_mass: Number
    bounds: Bounds | None = None
    # The name of the primary estimator.
    headline: str
    estimates: dict[str, Estimate] | None = None
    baseline: str = "logger"
    # The baseline's value, as used in `lift`.
    baseline_value: Number = None
    lift: Estimate | None = None
    relative_lift: Estimate | None = None
    conclusion: Conclusion | None = None
    # Why the conclusion is "cannot-tell", if not because of sampling error alone: "undeclared-weighting",
    # "weighting-margin", "unsupported-mass", "unsampled-mass", "excess-weight" or the code of a check.
    inconclusive_cause: str | None = None
    # The click model that the estimate and the conclusion assume, as a clause that can follow "if".
    condition: str | None = None
    # In the order given. The first is the primary metric, which also fills the fields above.
    metrics: list[MetricResult] = []
    # "test" if the primary metric is better and every guardrail passes; "reject" if it is worse or a guardrail fails.
    recommendation: Recommendation | None = None
    # One-based, among the targets that did not fail.
    rank: int | None = None
    against_best: Comparison | None = None
    # Against the greedy policy on the logged scores, if the log supports that policy.
    against_greedy: Comparison | None = None
    slots: list[SlotValue] = []
    segments: list[Segment] = []
    checklist: list[ChecklistItem] = []
    evidence: TargetEvidence | None = None


class SlotExamination(FrozenModel):
    """A slot (zero-based) with its examination, relative to that of the first listed slot."""

    slot: int
    examination: Estimate


class Examination(FrozenModel):
    """The examination curve of position-based weights, for the primary metric. Slots with no draws are omitted."""

    source: Literal["estimated", "given"]
    slots: list[SlotExamination]


class ModelReport(FrozenModel):
    """The reward model of DM and DR, and its held-out squared error divided by that of a constant predictor."""

    name: str
    relative_error: Number
