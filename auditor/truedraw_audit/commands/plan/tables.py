"""Fills a plan's tables of settings, challengers and weightings from the forecasts."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from truedraw.policies import Policy
from truedraw_audit.aggregates.weightings import (
    WHOLE_SLATE,
    PositionBasedWeighting,
    Weighting,
    list_weightings_by_assumption,
)
from truedraw_audit.assessment.check_runner import get_thresholds
from truedraw_audit.commands.plan.candidate_policies import (
    estimate_exploration_costs,
)
from truedraw_audit.commands.plan.forecasts import (
    Forecasts,
    PlannedComparison,
    PolicyForecast,
)
from truedraw_audit.commands.plan.power_analysis import PowerAnalysis
from truedraw_audit.commands.plan.recommendation import list_assumptions
from truedraw_audit.commands.plan.result import Plan, WeightingPlan
from truedraw_audit.commands.plan.sampling import count_pairs_per_row
from truedraw_audit.commands.plan.setting_selection import is_timely, select_best_setting
from truedraw_audit.commands.plan.settings import SettingBuilder
from truedraw_audit.commands.plan.traffic import MinuteCountAggregator, estimate_traffic
from truedraw_audit.core.errors import AuditError
from truedraw_audit.diagnostics.slates import (
    can_apply_weighting,
    count_explored_slots,
)

_DEFAULT_DAYS = 14.0
# Estimating a cost takes about as long as auditing a target. So with more pairs of a slot and a candidate in a row
# than this, or with position-based weights, only the few settings that could be recommended get an estimate.
_MAX_PAIRS_FOR_ALL_COSTS = 1_000
_MAX_ESTIMATED_COSTS = 2


@dataclass(frozen=True)
class PlanRequirements:
    """The lift to detect, and the limits on detecting it."""

    # Positive: a fraction of the baseline's value if `relative`, else in the reward's units.
    lift: float
    relative: bool
    power: float
    days: float | None
    per_day: float | None
    max_cost: float
    # The candidate logging policies; empty for the default ones.
    settings: tuple[Policy, ...]


def add_forecasts(
    plan: Plan,
    requirements: PlanRequirements,
    comparison: PlannedComparison,
    build_analysis: Callable[[Weighting], PowerAnalysis],
    lift: float,
    forecasts: Forecasts,
) -> Plan:
    """Return `plan` with its tables, limits and assumptions. `lift` is a positive size, in the reward's units."""
    results = forecasts.evaluator.results
    weighting = comparison.weighting
    analysis = build_analysis(weighting)
    policy_forecasts = forecasts.policies[weighting.name]
    difference = policy_forecasts[0].weight_moments.difference
    if difference < 1e-6:
        raise AuditError("the target makes the same choices as the baseline, so there is no lift to detect")
    decision_count = results.metric_profile.rewards[0].weighted_moments.weight
    traffic = estimate_traffic(results[MinuteCountAggregator()], decision_count)
    per_day = requirements.per_day or traffic.decisions_per_day
    if requirements.days and not per_day:
        raise AuditError("--days needs the rate of traffic, and the log has no time range; add --per-day")
    days = None
    max_decisions = decision_count
    if per_day:
        days = requirements.days or _DEFAULT_DAYS
        max_decisions = days * per_day
    builder = SettingBuilder(lift, per_day, max_decisions, get_thresholds(results.options, "coverage")["fail"])
    policy_forecasts = _add_cost_estimates(forecasts, weighting, builder, analysis)
    # A challenger's comparison needs no click model.
    challenger_analysis = build_analysis(WHOLE_SLATE)
    plan = plan.with_fields(
        metric=analysis.name if results.options.metrics else None,
        guardrails=[guardrail.analysis.name for guardrail in analysis.guardrails],
        baseline_value=analysis.baseline_value,
        lift=analysis.direction * lift,
        difference=difference,
        margin=weighting.margin + policy_forecasts[0].relative_margin if plan.weighting else None,
        per_day=per_day,
        days=days,
        most_decisions=max_decisions,
        settings=[builder.build(forecast, analysis) for forecast in policy_forecasts],
        challengers=[builder.build(forecast, challenger_analysis) for forecast in forecasts.challengers],
    )
    if comparison.alternative_weightings:
        plan = plan.with_fields(weightings=_compare_weightings(plan, forecasts, builder, build_analysis))
    usable_fraction = min(forecast.usable_fraction for forecast in policy_forecasts)
    return plan.with_fields(assumptions=list_assumptions(plan, usable_fraction, traffic.day_count))


def _add_cost_estimates(
    forecasts: Forecasts, weighting: Weighting, builder: SettingBuilder, analysis: PowerAnalysis
) -> list[PolicyForecast]:
    """Return the forecasts for `weighting`, with the costs that the current log can estimate."""
    results = forecasts.evaluator.results
    policy_forecasts = forecasts.policies[weighting.name]
    candidates = [forecast for forecast in policy_forecasts if forecast.index is not None]
    is_position_based = isinstance(weighting, PositionBasedWeighting)
    is_wide = results.evaluation_plan.slot_count > 1 and count_pairs_per_row(results) > _MAX_PAIRS_FOR_ALL_COSTS
    if candidates and (is_position_based or is_wide):
        is_estimable = count_explored_slots(results) and can_apply_weighting(results, weighting)
        candidates = [
            forecast
            for forecast in sorted(candidates, key=lambda forecast: forecast.cost.worst_case_cost or 0)
            if is_estimable and is_timely(builder.build(forecast, analysis), builder.max_decisions)
        ][:_MAX_ESTIMATED_COSTS]
    bounds = {forecast.index: forecast.cost for forecast in candidates if forecast.index is not None}
    costs = estimate_exploration_costs(forecasts.evaluator, bounds, weighting)
    return [
        replace(forecast, cost=costs[forecast.index]) if forecast.index in costs else forecast
        for forecast in policy_forecasts
    ]


def _compare_weightings(
    plan: Plan, forecasts: Forecasts, builder: SettingBuilder, build_analysis: Callable[[Weighting], PowerAnalysis]
) -> list[WeightingPlan]:
    weighting_plans = []
    for weighting in list_weightings_by_assumption():
        if weighting.name not in forecasts.policies:
            continue
        policy_forecasts = forecasts.policies[weighting.name]
        settings = plan.settings
        if weighting.name != plan.weighting:
            try:
                analysis = build_analysis(weighting)
            except AuditError:
                # A guardrail is within this weighting's margin.
                continue
            settings = [builder.build(forecast, analysis) for forecast in policy_forecasts]
        weighting_plans.append(
            WeightingPlan(
                name=weighting.name,
                assumption=weighting.assumption,
                margin=weighting.margin + policy_forecasts[0].relative_margin,
                setting=select_best_setting(plan, settings),
            )
        )
    return weighting_plans
