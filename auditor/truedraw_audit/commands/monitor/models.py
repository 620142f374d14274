"""The models nested in the result of `monitor()`."""

from datetime import date

from truedraw_audit.reports.models import (
    Conclusion,
    Estimate,
    Finding,
    FrozenModel,
    MetricResult,
    Recommendation,
    Verdict,
)


class Look(FrozenModel):
    """The lift on the primary metric, over the days used up to `day`."""

    day: date
    lift: Estimate


class TargetSeries(FrozenModel):
    """A target's result over the days that passed. Its intervals hold at all daily looks together."""

    name: str
    spec: str
    baseline: str
    # "fail" withholds the estimates. It does not affect the exit status, because a young series has too few events.
    verdict: Verdict = "warn"
    findings: list[Finding] = []
    days_used: int
    # The days that were audited with this target and failed.
    excluded_days: list[date] = []
    first_day: date | None = None
    last_day: date | None = None
    rows: int = 0
    # Whether it has `planned_days` days, so that later ones are not used.
    is_finished: bool = False
    lift: Estimate | None = None
    relative_lift: Estimate | None = None
    conclusion: Conclusion | None = None
    inconclusive_cause: str | None = None
    # The click model that the result assumes.
    condition: str | None = None
    metrics: list[MetricResult] = []
    recommendation: Recommendation | None = None
    # The further days until a recommendation, if the estimates stay as they are. None if that is beyond the plan or
    # a year, or if there is no estimate.
    days_needed: int | None = None
    assumptions: list[str] = []
    # The last 60.
    looks: list[Look] = []
