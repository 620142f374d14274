"""Audits one day, and reduces the result to the summary that the history stores."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date, timedelta
from typing import Any

from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.reward_tails import RewardTailAggregator
from truedraw_audit.aggregates.timeline import LabelAggregator
from truedraw_audit.aggregates.weighted_batch import LOGGING_POLICY_INDEX
from truedraw_audit.aggregates.weightings import PREFIX
from truedraw_audit.assessment.assumptions import list_assumptions
from truedraw_audit.assessment.check_runner import run_checks
from truedraw_audit.assessment.conclusions import UNDECLARED_WEIGHTING
from truedraw_audit.assessment.evaluator import Evaluator
from truedraw_audit.assessment.findings import (
    Findings,
    build_no_rows_finding,
    find_first_failure,
    get_warnings_and_failures,
)
from truedraw_audit.assessment.selection import EstimatorSelection, TargetRoles
from truedraw_audit.assessment.weighting_selection import select_conclusive_weighting, select_estimators
from truedraw_audit.checks import CHECKS
from truedraw_audit.commands.monitor.dated_input import ONE_DAY, get_start, to_microseconds
from truedraw_audit.commands.monitor.digests import compute_reward_digest
from truedraw_audit.commands.monitor.history import DaySummary, TargetSummary
from truedraw_audit.commands.monitor.series_layout import SeriesLayout
from truedraw_audit.commands.monitor.stored_sums import SeriesState, StoredSums
from truedraw_audit.core.formatting import format_list
from truedraw_audit.core.merging import MergeableDict, merge_all
from truedraw_audit.core.metrics import PRIMARY_METRIC_INDEX
from truedraw_audit.diagnostics.coverage import compute_unobserved_mass, get_support_aggregator
from truedraw_audit.diagnostics.daily_traffic import DayTraffic, TrafficTotals
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.diagnostics.slates import has_flat_slates
from truedraw_audit.diagnostics.unsampled_mass import get_high_weight_sums, list_high_weight_aggregators
from truedraw_audit.estimators.bias import UNBOUNDED_BIAS, LiftBias
from truedraw_audit.pipeline.job import Job
from truedraw_audit.pipeline.preparation import prepare_log
from truedraw_audit.reports.models import Finding

# These judge the amount of data, so they are applied to a whole series and not to each day.
_SERIES_CODES = ("coverage", "effective-sample-size", "heavy-tails")
# These concern estimators that a series does not use.
_UNUSED_CODES = ("estimator-disagreement", "clip-sensitivity", "model-extrapolation")
_LABEL_AGGREGATORS = {
    "model_version": LabelAggregator("model_version", PRIMARY_METRIC_INDEX),
    "host": LabelAggregator("producer", PRIMARY_METRIC_INDEX),
}
_MAX_STORED_LABELS = 200
# With a longer delay, most rewards that arrive during a day may belong to the decisions of other days.
_MAX_ORPHAN_TEST_DELAY = timedelta(hours=12)


def audit_day(job: Job, day: date, series_digests: Sequence[str]) -> DaySummary:
    """Audit the job of one day. `series_digests` has an entry for each of its targets.

    Raises:
        AuditError: The day's files can't be read, or lack what an option requires.
    """
    with prepare_log(job) as (evaluator, roles):
        results = evaluator.results
        roles = replace(roles, greedy=None)
        checks = [check for code, check in CHECKS.items() if code not in (*_SERIES_CODES, *_UNUSED_CODES)]
        # A check with no rule adds the summary's aggregators to the pass that the checks share.
        summary_check = replace(
            CHECKS["volume-drop"], list_log_aggregators=lambda results: _iter_aggregators(results, roles)
        )
        selection = select_estimators(evaluator, roles, [*checks, summary_check])
        findings = run_checks(evaluator, selection, checks)
        log_findings = get_warnings_and_failures(findings.log)
        if not results.evaluation_plan.row_count and not find_first_failure(log_findings):
            log_findings.insert(0, build_no_rows_finding())
        end_time = get_start(day + ONE_DAY)
        if job.options.as_of and job.options.as_of - end_time > _MAX_ORPHAN_TEST_DELAY:
            log_findings = [finding for finding in log_findings if not _is_orphan_warning(finding)]
        has_failed = find_first_failure(log_findings) is not None
        times = results.surface.times
        return DaySummary(
            traffic=_build_traffic(results, job, day),
            findings=log_findings,
            has_later_decisions=bool(
                times and times.trimmed_range[1] >= to_microseconds(end_time + timedelta(minutes=1))
            ),
            may_lack_slow_rewards=bool(_list_metrics_without_window(results)),
            targets={
                digest: _summarize_target(evaluator, selection, findings, index, has_log_failed=has_failed)
                for index, digest in enumerate(series_digests)
            },
        )


def _is_orphan_warning(finding: Finding) -> bool:
    return (finding.code, finding.cause, finding.status) == ("reward-join", "no-decision", "warn")


def _build_layout(results: PassResults, roles: TargetRoles, index: int) -> SeriesLayout:
    """Use the weighting that allows a conclusion, even where one day has too little data for it."""
    has_slates = results.evaluation_plan.slot_count > 1 or has_flat_slates(results)
    policies = [policy for policy in (index, roles.baseline) if policy != LOGGING_POLICY_INDEX]
    weightings = [select_conclusive_weighting(results, policy) if has_slates else PREFIX for policy in policies]
    return SeriesLayout(tuple(zip(policies, weightings, strict=True)), len(results.scope.metrics))


def _list_tail_aggregators(layout: SeriesLayout) -> dict[tuple[int, int], RewardTailAggregator]:
    return {
        (policy, metric): RewardTailAggregator(layout.get_estimand(policy, metric))
        for policy, _ in layout.weightings
        for metric in range(layout.metric_count)
    }


def _iter_aggregators(results: PassResults, roles: TargetRoles) -> Iterator[Aggregator[Any]]:
    yield from _LABEL_AGGREGATORS.values()
    for index in range(roles.target_count):
        layout = _build_layout(results, roles, index)
        yield layout
        yield from _list_tail_aggregators(layout).values()
        for policy, _ in layout.weightings:
            yield from list_high_weight_aggregators(results, layout.get_estimand(policy))


def _build_traffic(results: PassResults, job: Job, day: date) -> DayTraffic:
    if not results.evaluation_plan.row_count:
        return DayTraffic(day)
    labels = {}
    for kind, aggregator in _LABEL_AGGREGATORS.items():
        sums = results[aggregator]
        assert sums is not None
        totals_by_label: dict[str, TrafficTotals] = {}
        for code, (row_count, *values) in zip(sums.keys.tolist(), sums.sums.tolist(), strict=True):
            label = results.get_label(aggregator.label, code)
            if kind == "host":
                # The SDK's producer id is a host name, a slash and a number that differs for each process.
                label = label.rpartition("/")[0] or label
            totals = TrafficTotals(int(row_count), *values)
            totals_by_label[label] = totals_by_label.get(label, TrafficTotals()) + totals
        largest_labels = sorted(totals_by_label, key=lambda label: (-totals_by_label[label].row_count, label))
        labels[kind] = {label: totals_by_label[label] for label in largest_labels[:_MAX_STORED_LABELS]}
    return DayTraffic(
        day=day,
        totals=sum(totals_by_label.values(), TrafficTotals()),
        reward_key=compute_reward_digest(job, PRIMARY_METRIC_INDEX),
        lower_is_better=job.metrics[PRIMARY_METRIC_INDEX].lower_is_better,
        labels=labels,
    )


def _summarize_target(
    evaluator: Evaluator, selection: EstimatorSelection, findings: Findings, index: int, *, has_log_failed: bool
) -> TargetSummary:
    results = evaluator.results
    roles = selection.target_roles
    name = results.specs[index].name
    problems = get_warnings_and_failures(
        finding.with_fields(message=f"{results.specs[policy].name}: {finding.message}")
        for policy in (index, roles.baseline)
        for finding in findings.targets.get(policy, ())
    )
    if has_log_failed or find_first_failure(problems):
        return TargetSummary(name=name, findings=problems, sums=None)
    layout = _build_layout(results, roles, index)
    sums = results[layout]
    assert sums is not None
    rewards = MergeableDict({metric: profile.rewards for metric, profile in results.profile.metrics.items()})
    weight = float(sums.weights[layout.get_estimand(index)].s[0])
    # A log without slates has no weighting, and so no click model to list as an assumption.
    series_selection = selection.with_weightings(dict(layout.weightings) if selection.weightings else {})
    support_sums = MergeableDict[int, Any]()
    high_weight_sums = MergeableDict[int, Any]()
    unobserved_masses = MergeableDict[int, float]()
    for policy, _ in layout.weightings:
        fit = evaluator.fit(series_selection.get_estimand(policy))
        if support := results[get_support_aggregator(fit.estimand)]:
            support_sums[policy] = merge_all(support.segments.values())
        if policy_sums := get_high_weight_sums(results, layout.get_estimand(policy)):
            high_weight_sums[policy] = policy_sums
        unobserved_masses[policy] = compute_unobserved_mass(results, fit) * weight
    tails: dict[tuple[int, int], Any] = {key: results[value] for key, value in _list_tail_aggregators(layout).items()}
    state = SeriesState(
        sums=sums,
        rewards=rewards,
        tails=MergeableDict(tails),
        support_sums=support_sums,
        high_weight_sums=high_weight_sums,
        unobserved_masses=unobserved_masses,
        biases=MergeableDict({metric: _list_biases(selection, findings, layout, metric, weight) for metric in rewards}),
    )
    target_fit = evaluator.fit(series_selection.get_estimand(index))
    assumptions = list_assumptions(results, series_selection, target_fit, None, has_failed=False)
    assumptions += _list_deadline_assumptions(results)
    assumptions += [
        f"The check {code} would have passed on the days that ignored it." for code in results.options.ignore
    ]
    return TargetSummary(
        name=name,
        findings=problems,
        assumptions=assumptions,
        sums=StoredSums.from_state(state, layout) if weight else None,
    )


def _list_metrics_without_window(results: PassResults) -> list[str]:
    """Name the metrics with reward events and no window, whose later events are missing from every day."""
    return [
        scope.metric.name for scope in results.scope.metrics if scope.end_time is not None and not scope.metric.window
    ]


def _list_deadline_assumptions(results: PassResults) -> list[str]:
    if not (names := _list_metrics_without_window(results)):
        return []
    return [f"The events of {format_list(names)} arrive on their decision's day, or within --grace-period of its end."]


def _list_biases(
    selection: EstimatorSelection, findings: Findings, layout: SeriesLayout, metric: int, weight: float
) -> MergeableDict[str, LiftBias]:
    """Return the biases that the day's checks allow for, multiplied by the day's sample `weight`."""
    biases = findings.get_lift_biases(*layout.policies, metric)
    # After a fallback to a click model, the checks say nothing of the biases under whole-slate weights.
    if any(map(selection.is_conditional, layout.policies)):
        biases[UNDECLARED_WEIGHTING] = UNBOUNDED_BIAS
    return MergeableDict({cause: bias * weight for cause, bias in biases.items()})
