"""Turns the forecast of a logging policy into a row of the plan: the data that it needs, and its cost."""

import math
from dataclasses import dataclass

from truedraw_audit.commands.plan.candidate_policies import format_policy_code, format_policy_name
from truedraw_audit.commands.plan.forecasts import PolicyForecast
from truedraw_audit.commands.plan.power_analysis import PowerAnalysis
from truedraw_audit.commands.plan.result import Setting
from truedraw_audit.estimators.base import safe_divide

# Larger counts are reported as unreachable: a float no longer holds them exactly.
_MAX_DECISIONS = 2**53


@dataclass(frozen=True)
class SettingBuilder:
    # A positive size, in the reward's units.
    lift: float
    per_day: float | None
    max_decisions: float
    # The unsupported mass above which the audit fails.
    max_uncovered: float

    def build(self, forecast: PolicyForecast, analysis: PowerAnalysis) -> Setting:
        moments = forecast.weight_moments
        uncovered_mass = max(
            0.0, 1 - float(safe_divide(moments.supported_mass.sum(axis=1), moments.total_mass.sum(axis=1)).min())
        )
        # A small unsupported mass still matters if it is where the two policies differ.
        is_supported = uncovered_mass <= min(self.max_uncovered, moments.difference / 10 + 1e-9)
        is_auditable = is_supported and not forecast.is_refused
        # The audit draws no conclusion that the unsupported mass could reverse.
        analysis = analysis.with_relative_margin(uncovered_mass + forecast.relative_margin)
        decision_count = math.inf
        ess_fraction = detectable_lift = limiting_metric = None
        if is_auditable:
            decision_count = analysis.compute_sample_size(moments, self.lift) / forecast.usable_fraction
            ess_fraction = min(analysis.compute_ess_fraction(moments.squared_target_weights, moments), 1.0)
            detectable_lift = analysis.direction * analysis.compute_detectable_lift(
                moments, self.max_decisions * forecast.usable_fraction
            )
            limiting_metric = analysis.find_limiting_metric(moments, self.lift) if analysis.guardrails else None
        is_reachable = decision_count < _MAX_DECISIONS
        is_challenger = forecast.challenger_fraction is not None
        return Setting(
            spec=format_policy_name(forecast.policy) if forecast.policy and not is_challenger else None,
            code=format_policy_code(forecast.policy) if forecast.policy else None,
            today=forecast.is_current,
            challenger_fraction=forecast.challenger_fraction,
            ess_share=ess_fraction,
            uncovered=round(uncovered_mass, 12),
            decisions=math.ceil(decision_count) if is_reachable else None,
            days=decision_count / self.per_day if self.per_day and is_reachable else None,
            detectable_lift=detectable_lift,
            limiting_metric=limiting_metric,
            changed=forecast.cost.changed_fraction,
            cost=forecast.cost.estimated_cost,
            worst_cost=forecast.cost.worst_case_cost,
        )
