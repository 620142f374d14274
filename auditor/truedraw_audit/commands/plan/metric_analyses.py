"""Builds the power analysis of the primary metric together with its guardrails."""

from dataclasses import dataclass, replace
from typing import override

from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.reward_moments import RewardMomentsBySlot, compute_reward_moments
from truedraw_audit.aggregates.weighted_batch import WeightedBatch
from truedraw_audit.aggregates.weightings import Weighting
from truedraw_audit.assessment.check_runner import get_thresholds
from truedraw_audit.commands.plan.power_analysis import Guardrail, PowerAnalysis
from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.formatting import format_percent
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.estimators.ratios import MIN_RATIO_EVENTS
from truedraw_audit.reports.models import TargetReport


@dataclass(frozen=True)
class _LinearizedRatioAggregator(Aggregator[RewardMomentsBySlot]):
    """The moments of a reward whose mean is the logged ratio, and whose lift is the ratio's to first order."""

    numerator: int
    denominator: int
    ratio: float
    denominator_mean: float
    mean_slot_count: float

    @override
    def aggregate_batch(self, weighted_batch: WeightedBatch, /) -> RewardMomentsBySlot:
        batch = weighted_batch.batch
        residuals = batch.get_rewards(self.numerator) - self.ratio * batch.get_rewards(self.denominator)
        rewards = residuals / self.denominator_mean + self.ratio / self.mean_slot_count
        return compute_reward_moments(rewards, batch.sample_weights)


def build_power_analysis(
    results: PassResults, baseline: TargetReport | None, power: float, weighting: Weighting
) -> PowerAnalysis:
    """Return the analysis of the primary metric, with those of the guardrails.

    Raises:
        AuditError: A metric does not vary, or no amount of data lets an unchanged metric pass its guardrail.
    """
    guardrails = []
    for index, metric in enumerate(results.metric_definitions):
        if metric.guardrail is None:
            continue
        analysis = _analyze_metric(results, index, baseline, power, weighting)
        tolerance = metric.guardrail * abs(analysis.baseline_value)
        if tolerance <= analysis.margin * (1 + 1e-9):
            raise AuditError(
                f"no amount of data shows that {metric.name} loses under {format_percent(metric.guardrail)} if it is "
                f"unchanged{f', with {weighting.name} weights' if weighting.margin else ''}; raise its guardrail"
            )
        guardrails.append(Guardrail(analysis, tolerance))
    return replace(_analyze_metric(results, 0, baseline, power, weighting), guardrails=tuple(guardrails))


def _analyze_metric(
    results: PassResults, index: int, baseline: TargetReport | None, power: float, weighting: Weighting
) -> PowerAnalysis:
    metric = results.metric_definitions[index]
    parts = [results.profile.metrics[base_metric].rewards for base_metric in metric.base_metrics]
    rewards: RewardMomentsBySlot | None = parts[0]
    min_effective_events = get_thresholds(results.options, "effective-sample-size")["warn"]
    event_rate = min(part.pooled.event_rate for part in parts)
    if metric.denominator is not None:
        if not parts[1].mean:
            raise AuditError(f"the denominator of {metric.name} has a mean of 0; check the rewards, or log for longer")
        ratio = parts[0].mean / parts[1].mean
        mean_slot_count = float(parts[0].slot_fractions.sum())
        rewards = results[
            _LinearizedRatioAggregator(metric.numerator, metric.denominator, ratio, parts[1].mean, mean_slot_count)
        ]
        min_effective_events = max(min_effective_events, MIN_RATIO_EVENTS)
    if not (event_rate and rewards and rewards.pooled.event_rate):
        raise AuditError(
            f"{metric.name} does not vary, so it can't be planned for; check the rewards, or log for longer"
        )
    baseline_value = None
    if baseline and baseline.verdict != "fail" and baseline.metrics and (estimate := baseline.metrics[index].value):
        baseline_value = estimate.value
    return PowerAnalysis(
        name=results.get_metric_name(metric),
        rewards=rewards,
        event_rate=event_rate,
        baseline_value=rewards.mean if baseline_value is None else baseline_value,
        direction=-1 if metric.lower_is_better else 1,
        # The errors of a ratio's parts add up.
        margin=abs(rewards.mean) * weighting.margin * len(parts),
        confidence=results.options.confidence,
        power=power,
        min_effective_events=min_effective_events,
    )
