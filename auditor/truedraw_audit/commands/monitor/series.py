"""A target's accumulated result after each day of its series."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date

from truedraw_audit.assessment.check_runner import build_finding, get_thresholds, is_ignored
from truedraw_audit.assessment.comparisons import Lift
from truedraw_audit.assessment.conclusions import UNDECLARED_WEIGHTING
from truedraw_audit.assessment.findings import find_first_failure, get_warnings_and_failures
from truedraw_audit.assessment.metric_results import build_metric_results, compare_with_baseline, get_recommendation
from truedraw_audit.assessment.selection import EstimatorSelection, TargetRoles
from truedraw_audit.checks import CHECKS
from truedraw_audit.checks.base import CheckResult, combine_results, grade_count, grade_value
from truedraw_audit.commands.monitor.day_biases import DayBiases
from truedraw_audit.commands.monitor.history import TargetSummary
from truedraw_audit.commands.monitor.models import Look, TargetSeries
from truedraw_audit.commands.monitor.series_comparator import TARGET_INDEX, SeriesComparator
from truedraw_audit.commands.monitor.slow_rewards import SLOW_REWARDS
from truedraw_audit.commands.monitor.stored_sums import SeriesState, StoredSums
from truedraw_audit.core.formatting import format_number, format_percent
from truedraw_audit.core.merging import merge_pair
from truedraw_audit.diagnostics.mean_weight import has_excess_weight
from truedraw_audit.estimators.intervals import get_critical_value
from truedraw_audit.estimators.sequential import SequentialDesign
from truedraw_audit.pipeline.job import Job
from truedraw_audit.reports.models import Finding, MetricResult, get_worst_status
from truedraw_audit.targets.spec import TargetSpec

# Standard errors are recovered from intervals at this level.
_FORECAST_CONFIDENCE = 0.95
_MAX_LOOKS = 60


def build_series(
    job: Job,
    target: TargetSpec,
    summaries: dict[date, TargetSummary],
    failed_days: set[date],
    design: SequentialDesign,
    *,
    withholding_cause: str | None,
    min_days_needed: int,
) -> TargetSeries:
    """Return the result of `target` on those of its days that passed, up to `design.planned_days` of them.

    Every comparison is inconclusive if there is a `withholding_cause`, or if `min_days_needed` more days must pass
    before slow rewards would show.
    """
    day_sums = {day: summary.sums for day, summary in summaries.items() if summary.sums and day not in failed_days}
    # A day on which the log had another form, such as one slot and not slates, has other weights.
    layouts = [sums.layout for sums in day_sums.values()]
    layout = max(reversed(layouts), key=layouts.count, default=None)
    used_days = sorted(day for day, sums in day_sums.items() if sums.layout == layout)[: design.planned_days]
    is_finished = len(used_days) == design.planned_days
    series = TargetSeries(
        name=target.name,
        spec=target.text,
        baseline=job.baseline.name if job.baseline else "logger",
        days_used=len(used_days),
        excluded_days=sorted(
            day for day in summaries if day not in used_days and not (is_finished and day > used_days[-1])
        ),
        is_finished=is_finished,
    )
    if not used_days:
        return series
    looks = []
    cause = withholding_cause or (SLOW_REWARDS if min_days_needed else None)
    comparators = _iter_comparators(job, used_days, day_sums, design, cause)
    for day_count, (day, comparator) in enumerate(comparators, 1):
        if day_count > len(used_days) - _MAX_LOOKS and not find_first_failure(findings := _check_series(comparator)):
            looks.append((day, comparator.compare_primary_metric()))
    lift = looks[-1][1] if looks and looks[-1][0] == used_days[-1] else None
    assumptions = dict.fromkeys(text for day in used_days for text in summaries[day].assumptions)
    weightings = [weighting for _, weighting in comparator.layout.weightings if weighting.assumption]
    has_slates = comparator.fit_policy(TARGET_INDEX)[0].slot_count > 1 or any(item.margin for item in weightings)
    series = series.with_fields(
        verdict=get_worst_status(finding.status for finding in findings),
        findings=findings,
        first_day=used_days[0],
        last_day=used_days[-1],
        rows=comparator.state.rewards[0][0].row_count,
        condition=max(weightings, key=lambda item: item.margin).assumption if has_slates and weightings else None,
        assumptions=list(assumptions),
        looks=[Look(day=day, lift=look.estimate) for day, look in looks if look and lift],
    )
    if lift is None:
        is_undeclared = UNDECLARED_WEIGHTING in comparator.state.biases[0]
        return series.with_fields(inconclusive_cause=UNDECLARED_WEIGHTING if is_undeclared else None)
    metrics = build_metric_results(comparator, TARGET_INDEX, lift, has_baseline=True)
    recommendation = get_recommendation(metrics)
    days_needed = None
    if recommendation == "cannot-tell" and not is_finished:
        forecaster = replace(comparator, withholding_cause=withholding_cause).with_confidence(_FORECAST_CONFIDENCE)
        days_needed = design.forecast_extra_days(len(used_days), min(_iter_z_scores(forecaster, metrics)))
        days_needed = None if days_needed is None else max(days_needed, min_days_needed)
    return series.with_fields(
        lift=lift.estimate,
        relative_lift=lift.relative_estimate,
        conclusion=lift.conclusion,
        inconclusive_cause=lift.inconclusive_cause,
        metrics=metrics,
        recommendation=recommendation,
        days_needed=0 if recommendation in ("test", "reject") else days_needed,
    )


def _iter_comparators(
    job: Job,
    days: Sequence[date],
    day_sums: dict[date, StoredSums],
    design: SequentialDesign,
    withholding_cause: str | None,
) -> Iterator[tuple[date, SeriesComparator]]:
    """Yield the comparator of the days up to each of `days`."""
    layout = day_sums[days[0]].layout
    slot_count = max(day_sums[day].slot_count for day in days)
    # A conditional weighting that the user has not declared is among the days' stored biases.
    selection = EstimatorSelection(
        target_roles=TargetRoles(target_count=1, baseline=layout.policies[1]),
        targets_with_exclusions=frozenset(),
        targets_with_model=frozenset(),
        has_user_model=False,
        is_weighting_declared=True,
    )
    state: SeriesState | None = None
    biases: DayBiases | None = None
    for day_count, day in enumerate(days, 1):
        day_state = day_sums[day].to_state(slot_count)
        state = merge_pair(state, day_state)
        biases = merge_pair(biases, DayBiases.from_day(day_state.biases))
        assert state is not None
        assert biases is not None
        comparator = SeriesComparator(
            selection=selection,
            options=job.options,
            metric=job.metric_definitions[0],
            metric_definitions=job.metric_definitions,
            has_unconfirmed_propensities=bool(job.options.propensities) and not job.options.assume_random,
            layout=layout,
            state=replace(state, biases=biases.get_totals()),
            base_metric_names=tuple(metric.name for metric in job.metrics),
            withholding_cause=withholding_cause,
        )
        yield day, comparator.with_confidence(design.compute_look_confidence(day_count))


def _check_series(comparator: SeriesComparator) -> list[Finding]:
    """Apply the checks that need more than a day's data to the target and a named baseline, on all days together."""
    options = comparator.options
    fits = [fit for policy, _ in comparator.layout.weightings for fit in comparator.fit_policy(policy)]
    mass = max(comparator.estimate_uncovered_mass(fit).mass for fit in fits)
    coverage_status, coverage_threshold = grade_value(mass, get_thresholds(options, "coverage"))
    events = min(fit.effective_events for fit in fits)
    event_thresholds = get_thresholds(options, "effective-sample-size")
    event_status = grade_count(events, event_thresholds)
    check_results = {
        "coverage": CheckResult(
            coverage_status,
            f"Over the days used, {format_percent(mass)} of the policy's probability mass is unsupported.",
            value=mass,
            threshold=coverage_threshold,
            cause="unsupported",
        ),
        "effective-sample-size": CheckResult(
            event_status,
            f"The days used have {format_number(events)} effective rewarded events.",
            value=events,
            threshold=event_thresholds["fail" if event_status == "fail" else "warn"],
            cause="few-events",
        ),
        "heavy-tails": combine_results(map(comparator.check_tails, fits), CheckResult("pass", "")),
    }
    if excess_fit := next(filter(has_excess_weight, fits), None):
        text = f"Over the days used, the mean weight is {format_number(excess_fit.mean_weight)}, and can't exceed 1."
        check_results["propensity-calibration"] = CheckResult(
            "fail", text, value=excess_fit.mean_weight, cause="mean-weight"
        )
    return get_warnings_and_failures(
        build_finding(options, code, replace(result, next_step=CHECKS[code].remediation))
        for code, result in check_results.items()
        if not is_ignored(options, code)
    )


def _iter_z_scores(comparator: SeriesComparator, metrics: Sequence[MetricResult]) -> Iterator[float]:
    """Yield, for each open question, its estimate's distance from the limit in standard errors, net of the bias."""
    for definition, result in zip(comparator.metric_definitions, metrics, strict=True):
        if result.role == "primary" and result.conclusion == "cannot-tell":
            lift = compare_with_baseline(comparator, TARGET_INDEX)
            yield _compute_z_score(lift, math.copysign(1, lift.interval.value), 0.0) if lift else 0.0
        elif definition.guardrail is not None and result.guardrail != "pass":
            lift = compare_with_baseline(replace(comparator, metric=definition), TARGET_INDEX)
            sign = -1 if definition.lower_is_better else 1
            yield _compute_z_score(lift, sign, definition.guardrail * abs(lift.baseline_value)) if lift else 0.0


def _compute_z_score(lift: Lift, sign: float, tolerance: float) -> float:
    """Return the z-score of `sign * lift > -tolerance`, or 0 if the lift has no interval."""
    interval = lift.interval
    margin = sign * (interval.value + (lift.bias.low if sign > 0 else lift.bias.high)) + tolerance
    distance = interval.value - interval.low if sign > 0 else interval.high - interval.value
    return margin / distance * get_critical_value(_FORECAST_CONFIDENCE, None) if distance > 0 else 0.0
