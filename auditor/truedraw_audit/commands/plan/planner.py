"""Computes, for each candidate logging policy, the data that an audit would need to detect a lift."""

from dataclasses import replace
from functools import partial

from truedraw.policies import EpsilonGreedy, Explicit
from truedraw_audit.aggregates.weighted_batch import LOGGING_POLICY_INDEX
from truedraw_audit.aggregates.weightings import (
    PREFIX,
    WEIGHTINGS,
    WHOLE_SLATE,
    Weighting,
    list_weightings_by_assumption,
)
from truedraw_audit.assessment.check_runner import apply_fail_on, get_thresholds, run_checks
from truedraw_audit.assessment.evaluator import Evaluator
from truedraw_audit.assessment.findings import (
    build_no_rows_finding,
    find_first_failure,
    get_next_step,
    get_warnings_and_failures,
)
from truedraw_audit.assessment.report_builder import build_log_report, build_target_reports
from truedraw_audit.assessment.selection import EstimatorSelection, TargetRoles
from truedraw_audit.assessment.weighting_selection import select_conclusive_weighting, select_estimators
from truedraw_audit.commands.plan.candidate_policies import (
    format_policy_name,
)
from truedraw_audit.commands.plan.checks import REWARD_COUNT_CHECK, filter_reported_findings, list_checks
from truedraw_audit.commands.plan.forecasts import (
    Forecasts,
    PlannedComparison,
    forecast_candidate_policies,
    forecast_from_draws,
    has_candidate_scores,
    has_logging_distribution,
)
from truedraw_audit.commands.plan.metric_analyses import build_power_analysis
from truedraw_audit.commands.plan.power_analysis import PowerAnalysis
from truedraw_audit.commands.plan.recommendation import recommend_setting
from truedraw_audit.commands.plan.result import Plan
from truedraw_audit.commands.plan.tables import PlanRequirements, add_forecasts
from truedraw_audit.commands.plan.worst_case_target import ReversedScorePolicy
from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.formatting import format_number
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.diagnostics.slates import (
    can_apply_weighting,
    has_probabilities_for,
    list_drawn_slots,
    requires_whole_slates,
)
from truedraw_audit.reports.models import Finding, TargetReport, get_worst_status
from truedraw_audit.targets.logging_policy import LoggingPolicy
from truedraw_audit.targets.score_policy import ScorePolicy

_GREEDY = EpsilonGreedy(0)


def build_plan(evaluator: Evaluator, target_roles: TargetRoles, requirements: PlanRequirements) -> Plan:
    """Check the log, forecast each candidate logging policy, and recommend one.

    Raises:
        AuditError: If the log can't support a forecast, or `requirements` can't be met by any amount of data.
    """
    options = evaluator.results.options
    has_target = target_roles.target_count > 0
    target = 0
    if not has_target:
        target = len(evaluator.results.specs)
        evaluator = evaluator.with_targets({"the worst-case target": ReversedScorePolicy(_GREEDY)})
    checks = list_checks(options, has_target=has_target)
    audit_evaluator = _build_audit_evaluator(evaluator)
    selection = select_estimators(audit_evaluator, target_roles, checks)
    audit_findings = run_checks(audit_evaluator, selection, checks)
    problems = audit_findings.list_problems(evaluator.results)
    findings = _list_plan_findings(audit_evaluator, selection, problems)
    evaluator, comparison = _resolve_comparison(evaluator, selection, target)
    results = evaluator.results

    failure = find_first_failure(findings)
    plan = Plan(
        verdict="fail" if failure else "pass",
        summary=f"There is no reliable plan: the log fails on {failure.code}." if failure else "",
        next_step=get_next_step(failure) if failure else "",
        options=options,
        findings=findings,
        log=build_log_report(results),
        target=results.specs[0].name if has_target else None,
        baseline="logger" if comparison.baseline == LOGGING_POLICY_INDEX else results.specs[comparison.baseline].name,
        weighting=comparison.weighting.name if results.evaluation_plan.slot_count > 1 else None,
        power=requirements.power,
        max_cost=requirements.max_cost,
        settings=[],
        assumptions=[],
    )
    has_rewards = results.evaluation_plan.row_count and results.metric_profile.rewards.pooled.event_rate
    if failure and not (options.force and has_rewards):
        return plan
    if not has_rewards:
        raise AuditError("every reward is the same, so no lift can be detected; check the rewards, or log for longer")

    target_reports: list[TargetReport] = []
    baseline_report = None
    if has_target:
        target_reports, baseline_report = build_target_reports(audit_evaluator, selection, audit_findings)
    build_analysis = partial(build_power_analysis, results, baseline_report, requirements.power)
    lift = _resolve_lift(requirements, build_analysis(comparison.weighting), comparison.weighting)
    if has_candidate_scores(results):
        forecasts = forecast_candidate_policies(evaluator, comparison, requirements.settings)
    else:
        forecast = forecast_from_draws(evaluator, selection, comparison, requirements.settings, problems)
        forecasts = Forecasts(evaluator, {comparison.weighting.name: [forecast]}, challengers=[])
    plan = add_forecasts(plan, requirements, comparison, build_analysis, lift, forecasts)
    if failure:
        return plan

    drawn_slots = list_drawn_slots(results) if plan.weighting else []
    recommendation = recommend_setting(
        plan,
        next(iter(target_reports), None),
        baseline_spec=_format_baseline(results, comparison),
        first_drawn_slot=drawn_slots[0] if len(drawn_slots) > 1 else None,
        guardrail_tolerances={
            metric.name: metric.guardrail for metric in results.metric_definitions if metric.guardrail is not None
        },
    )
    verdict = get_worst_status([recommendation.verdict, *(finding.status for finding in findings)])
    return plan.with_fields(
        verdict=apply_fail_on(options, verdict),
        summary=recommendation.summary,
        next_step=recommendation.next_step,
        recommended=recommendation.setting,
    )


def _build_audit_evaluator(evaluator: Evaluator) -> Evaluator:
    """Return the evaluator that shows whether the current log is already conclusive.

    A fallback weighting gives no conclusion, so its passes are skipped. Nor does a declared one that this log can't
    support, although a log that explores more could.
    """
    results = evaluator.results
    if results.evaluation_plan.slot_count == 1 or not has_probabilities_for(results, WHOLE_SLATE):
        return evaluator
    if results.options.weighting:
        weighting = WEIGHTINGS[results.options.weighting]
        # More exploration doesn't supply missing probabilities, so the audit's error about those applies.
        if can_apply_weighting(results, weighting) or not has_probabilities_for(results, weighting):
            return evaluator
    return evaluator.with_weighting(WHOLE_SLATE.name)


def _list_plan_findings(evaluator: Evaluator, selection: EstimatorSelection, problems: list[Finding]) -> list[Finding]:
    findings = filter_reported_findings(problems, evaluator.results.options)
    if evaluator.results.evaluation_plan.row_count:
        return findings + get_warnings_and_failures(run_checks(evaluator, selection, [REWARD_COUNT_CHECK]).log)
    return findings if find_first_failure(findings) else [*findings, build_no_rows_finding()]


def _resolve_comparison(
    evaluator: Evaluator, selection: EstimatorSelection, target: int
) -> tuple[Evaluator, PlannedComparison]:
    """Return the comparison to plan for, and an evaluator that has its baseline."""
    results = evaluator.results
    baseline = selection.target_roles.baseline
    if baseline == LOGGING_POLICY_INDEX and has_candidate_scores(results) and not has_logging_distribution(results):
        baseline = len(results.specs)
        evaluator = evaluator.with_targets({"greedy": ScorePolicy(_GREEDY)})
    # A plan is for a log that is large enough to need no fallback weighting.
    weighting = select_conclusive_weighting(results, target) if results.evaluation_plan.slot_count > 1 else PREFIX
    comparison = PlannedComparison(target, baseline, weighting, has_user_target=selection.target_roles.target_count > 0)
    max_reordered_fraction = get_thresholds(results.options, "overrides")["whole-slate"]
    is_open = results.evaluation_plan.slot_count > 1 and not results.options.weighting
    if is_open and has_candidate_scores(results) and not requires_whole_slates(results, max_reordered_fraction):
        alternatives = tuple(
            select_conclusive_weighting(evaluator.with_weighting(alternative.name).results, target)
            for alternative in list_weightings_by_assumption()
            if alternative.name != weighting.name and has_probabilities_for(evaluator.results, alternative)
        )
        comparison = replace(comparison, alternative_weightings=alternatives)
    return evaluator, comparison


def _format_baseline(results: PassResults, comparison: PlannedComparison) -> str | None:
    """Return the `--baseline` that gives a later audit this plan's baseline, or None if there is no such value."""
    if results.options.baseline:
        return results.options.baseline
    is_logged = isinstance(results.evaluation_plan.logging_policy, LoggingPolicy)
    policy = results.get_single_policy() if is_logged else None
    if isinstance(policy, Explicit):
        return None
    if comparison.baseline != LOGGING_POLICY_INDEX:
        return "greedy"
    return format_policy_name(policy) if policy else None


def _resolve_lift(requirements: PlanRequirements, analysis: PowerAnalysis, weighting: Weighting) -> float:
    """Return the size of the lift to detect, in the reward's units."""
    lift = requirements.lift * abs(analysis.baseline_value) if requirements.relative else requirements.lift
    if not lift:
        raise AuditError("the mean reward is 0, so give --lift in the reward's own units")
    if lift > analysis.max_lift:
        hint = "" if requirements.relative else "; for a percentage, write the % sign"
        raise AuditError(
            f"--lift of {format_number(lift)} would take the mean reward of {format_number(analysis.baseline_value)} "
            f"out of its range{hint}"
        )
    if lift <= analysis.margin * (1 + 1e-9):
        raise AuditError(f"{weighting.name} weights detect only a lift over {weighting.margin:.0%}; raise --lift")
    return lift
