"""Runs checks. This is the only module that applies `--ignore`, `--fail-on` and the configured thresholds."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.assessment.evaluator import Evaluator
from truedraw_audit.assessment.findings import CheckOutcome, Findings
from truedraw_audit.assessment.selection import EstimatorSelection
from truedraw_audit.checks import CHECKS
from truedraw_audit.checks.base import Check, CheckedTarget, CheckResult, Thresholds
from truedraw_audit.core.errors import OptionError
from truedraw_audit.core.formatting import format_list
from truedraw_audit.core.metrics import PRIMARY_METRIC_INDEX
from truedraw_audit.core.option_groups import CheckOptions
from truedraw_audit.core.options import Options
from truedraw_audit.diagnostics.daily_traffic import DayTraffic
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.reports.models import Finding, Verdict

_IGNORED = CheckResult("skipped", "It is ignored in the settings.", next_step="Remove it from ignore to enable this.")
_NO_ROWS = CheckResult("skipped", "No valid row is left to check.")
_ESCALATION_TEXT = "--fail-on makes this warning a failure."


def validate_check_settings(options: CheckOptions) -> None:
    """Reject a code or a threshold that no check has, so that a typing error can't disable a check unnoticed."""
    codes_by_option = {
        "fail_on": set(options.fail_on) - {"warn"},
        "ignore": set(options.ignore),
        "thresholds": set(options.thresholds),
    }
    for option, codes in codes_by_option.items():
        if unknown_codes := sorted(codes - set(CHECKS)):
            reason = f"there is no check {unknown_codes[0]!r}; truedraw explain lists them"
            raise OptionError(option, reason, *options.get_flags(option))
    for code, thresholds in options.thresholds.items():
        if unknown_names := sorted(set(thresholds) - set(CHECKS[code].thresholds)):
            known_names = format_list(list(CHECKS[code].thresholds)) or "none"
            raise OptionError("thresholds", f"{code} has no threshold {unknown_names[0]!r}; it has {known_names}")


def get_thresholds(options: Options, code: str) -> Thresholds:
    """Return a check's default thresholds, overridden by the configured ones."""
    return {**CHECKS[code].thresholds, **options.thresholds.get(code, {})}


def is_ignored(options: Options, code: str) -> bool:
    return code in options.ignore


def apply_fail_on(options: Options, verdict: Verdict, code: str = "warn") -> Verdict:
    """Return "fail" for a warning if `--fail-on` names `code` or all warnings, and otherwise `verdict`."""
    return "fail" if verdict == "warn" and not {"warn", code}.isdisjoint(options.fail_on) else verdict


def list_check_aggregators(
    results: PassResults, selection: EstimatorSelection, checks: Sequence[Check]
) -> Iterator[Aggregator[Any]]:
    """Yield the aggregators that `checks` declare. Ignored checks count too, because reports read their states."""
    for check, metric_results in _list_check_runs(results, checks):
        yield from check.list_log_aggregators(metric_results)
        for index in selection.target_roles.checked:
            estimand = selection.get_estimand(index, metric=metric_results.metric_index)
            yield from check.list_target_aggregators(metric_results, estimand)


def run_checks(evaluator: Evaluator, selection: EstimatorSelection, checks: Sequence[Check]) -> Findings:
    """Run `checks` on the log and on each checked target. Those that read rewards run for each base metric."""
    has_rows = bool(evaluator.results.evaluation_plan.row_count)
    runs = _list_check_runs(evaluator.results, checks)
    log_outcomes = [
        _run_check(results, check, partial(check.check_log, results), has_rows=has_rows)
        for check, results in runs
        if check.check_log
    ]
    target_outcomes = {
        index: [
            _run_target_check(evaluator, selection, check, results, index)
            for check, results in runs
            if check.check_target
        ]
        for index in selection.target_roles.checked
    }
    return Findings(log_outcomes, target_outcomes)


def run_arm_checks(control: PassResults, treatment: PassResults, checks: Iterable[Check]) -> list[Finding]:
    """Run the checks that compare the two arms of a backtest."""
    return [
        _run_check(control, check, partial(check.check_arms, control, treatment), has_rows=True).finding
        for check in checks
        if check.check_arms
    ]


def run_day_check(options: Options, check: Check, day: DayTraffic, baseline: Sequence[DayTraffic]) -> Finding:
    """Run a check that compares `day` with the earlier days in `baseline`."""
    assert check.check_day
    if is_ignored(options, check.code):
        return build_finding(options, check.code, _IGNORED)
    return build_finding(options, check.code, check.check_day(day, baseline, get_thresholds(options, check.code)))


def _list_check_runs(results: PassResults, checks: Sequence[Check]) -> list[tuple[Check, PassResults]]:
    """Pair each check with the results of every base metric if it reads rewards, and else of the primary one."""
    return [
        (check, results.with_metric(metric))
        for check in checks
        for metric in range(len(results.scope.metrics))
        if metric == PRIMARY_METRIC_INDEX or check.reads_rewards
    ]


def _run_target_check(
    evaluator: Evaluator, selection: EstimatorSelection, check: Check, results: PassResults, index: int
) -> CheckOutcome:
    assert check.check_target
    if not results.evaluation_plan.row_count:
        return _run_check(results, check, None, has_rows=False)
    fit = evaluator.fit(selection.get_estimand(index, metric=results.metric_index))
    target = CheckedTarget(index, fit, selection.prefix_events.get(index))
    return _run_check(results, check, partial(check.check_target, results, target), has_rows=fit.has_rows)


def _can_fail(results: PassResults, check: Check) -> bool:
    """Too little data for a secondary metric withholds that metric's estimate, and not the whole audit."""
    is_primary = results.metric_index in results.metric_definitions[0].base_metrics
    return check.can_fail and (is_primary or check.category != "sample_size")


def _run_check(
    results: PassResults, check: Check, compute_result: Callable[[Thresholds], CheckResult] | None, *, has_rows: bool
) -> CheckOutcome:
    options = results.options
    if is_ignored(options, check.code):
        result = _IGNORED
    elif compute_result and (has_rows or check.runs_without_rows):
        result = compute_result(get_thresholds(options, check.code))
    else:
        result = _NO_ROWS
    if result.status == "fail" and not _can_fail(results, check):
        result = replace(result, status="warn")
    metric_name = results.metric.name if check.reads_rewards and len(results.scope.metrics) > 1 else None
    finding = build_finding(options, check.code, result, metric_name)
    is_escalated = finding.status != result.status
    return CheckOutcome(finding, is_escalated, result.lift_bias, results.metric_index if check.reads_rewards else None)


def build_finding(options: Options, code: str, result: CheckResult, metric_name: str | None = None) -> Finding:
    """Return the finding of the check `code`, after applying `--fail-on` to `result`."""
    is_escalated = result.status == "warn" and apply_fail_on(options, "warn", code) == "fail"
    sentences = (
        metric_name and f"{metric_name}:",
        result.text,
        _ESCALATION_TEXT if is_escalated else None,
        result.next_step,
    )
    return Finding(
        code=code,
        status="fail" if is_escalated else result.status,
        message=" ".join(filter(None, sentences)),
        value=None if result.value is None else float(result.value),
        threshold=None if result.threshold is None else float(result.threshold),
        # The rows that one input line expands to share its location.
        examples=list(dict.fromkeys(result.examples)),
        cause=result.cause,
        next_step=result.next_step,
        metric=metric_name,
    )
