"""The interface of a check: it compares diagnostics with thresholds, and describes the result."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.weighted_batch import Estimand
from truedraw_audit.diagnostics.daily_traffic import DayTraffic
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.estimators.bias import LiftBias
from truedraw_audit.estimators.inference import EstimandFit
from truedraw_audit.reports.models import Status, Verdict

type Thresholds = Mapping[str, float]
# After a failed "validity" check, not even bounds hold. "backtest" checks compare two logs, and "monitor"
# checks one day with earlier ones.
type Category = Literal["validity", "coverage", "sample_size", "informational", "backtest", "monitor"]


@dataclass(frozen=True)
class CheckedTarget:
    """A target that the user named, or the baseline."""

    # An index into `EvaluationPlan.targets`.
    index: int
    fit: EstimandFit
    # The effective events under prefix weights, where there were too few and another weighting was selected.
    prefix_events: float | None = None

    @property
    def estimand(self) -> Estimand:
        return self.fit.estimand


@dataclass(frozen=True)
class CheckResult:
    status: Status
    # The measured value and its likely cause, in sentences. The check runner appends `next_step`.
    text: str
    value: float | None = None
    threshold: float | None = None
    # Locations as `file:line`, or item ids.
    examples: Sequence[str] = ()
    # A stable identifier of the likely cause.
    cause: str | None = None
    next_step: str | None = None
    # The possible bias in the lift over the logging policy, whatever the status: of every target for a check of the
    # log, else of the checked target. A conclusion must hold across it.
    lift_bias: LiftBias = field(default_factory=LiftBias)


def combine_results(check_results: Iterable[CheckResult | None], otherwise: CheckResult) -> CheckResult:
    """Return the first failure, else the first warning, else `otherwise`.

    The result has the text and next steps of all failures and warnings, and the summed biases of all `check_results`.
    """
    results = [result for result in check_results if result]
    lift_bias = sum((result.lift_bias for result in results), otherwise.lift_bias)
    problems = [result for result in results if result.status in ("warn", "fail")]
    if not problems:
        return replace(otherwise, lift_bias=lift_bias)
    problems.sort(key=lambda result: result.status != "fail")
    text = " ".join(result.text for result in problems)
    next_step = " ".join(dict.fromkeys(result.next_step for result in problems if result.next_step))
    return replace(problems[0], text=text, next_step=next_step or None, lift_bias=lift_bias)


def grade_value(value: float, thresholds: Thresholds) -> tuple[Verdict, float]:
    """Return the status of a value that is worse when larger, and the threshold that determined it."""
    if value > thresholds["fail"]:
        return "fail", thresholds["fail"]
    return "warn" if value > thresholds["warn"] else "pass", thresholds["warn"]


def grade_count(count: float, thresholds: Thresholds) -> Verdict:
    """Return the status of a count that is worse when smaller."""
    if count >= thresholds["warn"]:
        return "pass"
    return "warn" if count >= thresholds["fail"] else "fail"


def _list_no_aggregators(*_: object) -> tuple[()]:
    return ()


@dataclass(frozen=True)
class Check:
    """A check with its documentation.

    A check may read any aggregator's state. The aggregators that it lists are computed in the pass that all checks
    share; any other costs a pass of its own, which suits the diagnosis of a failure.
    """

    code: str
    category: Category
    # The text of `truedraw explain`. `rule` is a format string over `thresholds`.
    purpose: str
    rule: str
    causes: str
    remediation: str
    thresholds: Thresholds = field(default_factory=dict)
    check_log: Callable[[PassResults, Thresholds], CheckResult] | None = None
    list_log_aggregators: Callable[[PassResults], Iterable[Aggregator[Any]]] = _list_no_aggregators
    check_target: Callable[[PassResults, CheckedTarget, Thresholds], CheckResult] | None = None
    list_target_aggregators: Callable[[PassResults, Estimand], Iterable[Aggregator[Any]]] = _list_no_aggregators
    # Takes the results of a backtest's control and treatment.
    check_arms: Callable[[PassResults, PassResults, Thresholds], CheckResult] | None = None
    # Takes one day, and the days of its baseline in ascending order.
    check_day: Callable[[DayTraffic, Sequence[DayTraffic], Thresholds], CheckResult] | None = None
    # Whether it runs even if every row was excluded.
    runs_without_rows: bool = False
    # Whether its result depends on the metric, so that it runs once for each.
    reads_rewards: bool = False
    # False where a command can do without it: a failure is then a warning, unless --fail-on applies.
    can_fail: bool = True
