"""Compares a target with its baseline on the merged sums of several days."""

from dataclasses import dataclass, replace

from truedraw_audit.aggregates.weighted_batch import LOGGING_POLICY_INDEX, Estimand
from truedraw_audit.assessment.check_runner import get_thresholds, is_ignored
from truedraw_audit.assessment.comparisons import BaseComparator, Lift
from truedraw_audit.assessment.conclusions import (
    UNSAMPLED_MASS,
    UNSUPPORTED_MASS,
    draw_conclusion,
    list_weighting_biases,
)
from truedraw_audit.assessment.metric_results import compare_with_baseline
from truedraw_audit.assessment.target_report import apply_bounds
from truedraw_audit.assessment.value_bounds import compute_lift_bounds
from truedraw_audit.checks.base import CheckResult
from truedraw_audit.checks.heavy_tails import grade_tail_risks
from truedraw_audit.commands.monitor.series_layout import SeriesLayout
from truedraw_audit.commands.monitor.stored_sums import SeriesState
from truedraw_audit.diagnostics.coverage import bound_unsupported_bias
from truedraw_audit.diagnostics.reward_tails import has_tail, measure_tail_risks
from truedraw_audit.diagnostics.unsampled_mass import bound_unsampled_bias
from truedraw_audit.estimators.bias import UNBOUNDED_BIAS, LiftBias
from truedraw_audit.estimators.inference import EstimandFit
from truedraw_audit.estimators.uncovered_mass import UncoveredMass

TARGET_INDEX = 0


@dataclass(frozen=True, kw_only=True)
class SeriesComparator(BaseComparator):
    """`options.confidence` is the level of today's look, already corrected for the looks and the targets."""

    layout: SeriesLayout
    state: SeriesState
    base_metric_names: tuple[str, ...]
    # A fault of unknown size that the days may have, which makes every comparison inconclusive.
    withholding_cause: str | None

    def fit_jointly(self, estimands: list[Estimand]) -> list[EstimandFit]:
        aggregator = self.layout.aggregator
        fits = []
        for estimand in estimands:
            rewards = self.state.rewards[estimand.metric]
            stored_estimand = self.layout.get_estimand(estimand.target, estimand.metric)
            fits.append(EstimandFit(stored_estimand, aggregator, self.state.sums, rewards, rewards.pooled.value_range))
        return fits

    def get_metric_name(self) -> str:
        return self.metric.name

    def get_base_metric_name(self, index: int) -> str:
        return self.base_metric_names[index]

    def list_biases(self, target: EstimandFit, baseline: EstimandFit) -> dict[str, LiftBias]:
        # The lift over all days is the weighted mean of the days' lifts, and so is its bias.
        day_biases = self.state.biases[target.estimand.metric]
        biases = {cause: bias * (1 / float(target.weights.s[0])) for cause, bias in day_biases.items()}
        biases["heavy-tails"] = self.check_tails(target).lift_bias + -self.check_tails(baseline).lift_bias
        biases[UNSUPPORTED_MASS] = self._compute_support_bias(target) + -self._compute_support_bias(baseline)
        biases[UNSAMPLED_MASS] = self._compute_unsampled_bias(target) + -self._compute_unsampled_bias(baseline)
        if self.withholding_cause:
            biases[self.withholding_cause] = UNBOUNDED_BIAS
        return biases | list_weighting_biases(self.selection, target, baseline)

    def estimate_uncovered_mass(self, fit: EstimandFit) -> UncoveredMass:
        return fit.estimate_uncovered_mass(self.state.support_sums.get(fit.estimand.target))

    def compare_primary_metric(self) -> Lift | None:
        """Return the target's lift. With unsupported mass, its conclusion requires bounds that exclude the baseline."""
        lift = compare_with_baseline(self, TARGET_INDEX)
        target, baseline = (self.fit_policy(policy)[0] for policy in self.layout.policies)
        is_supported = self.estimate_uncovered_mass(target).mass <= get_thresholds(self.options, "coverage")["warn"]
        if lift is None or lift.conclusion is None or is_supported or self.metric.denominator is not None:
            return lift
        bounds = compute_lift_bounds(target, baseline, self.estimate_uncovered_mass, self.options.confidence, None)
        biases = self.list_biases(target, baseline) | {UNSUPPORTED_MASS: LiftBias()}
        conclusion = draw_conclusion(bounds, biases, self.metric.lower_is_better)
        return apply_bounds(lift, None if conclusion == "cannot-tell" else conclusion)

    def with_confidence(self, confidence: float) -> SeriesComparator:
        return replace(self, options=self.options.model_copy(update={"confidence": confidence}))

    def check_tails(self, fit: EstimandFit) -> CheckResult:
        """Apply `heavy-tails` to the rewards of all days together."""
        tails = self.state.tails.get((fit.estimand.target, fit.estimand.metric))
        if tails is None or not has_tail(fit.rewards.pooled) or is_ignored(self.options, "heavy-tails"):
            return CheckResult("skipped", "No tail is tested.")
        return grade_tail_risks(measure_tail_risks(tails, fit), fit, get_thresholds(self.options, "heavy-tails"))

    def _compute_unsampled_bias(self, fit: EstimandFit) -> LiftBias:
        if fit.estimand.target == LOGGING_POLICY_INDEX:
            return LiftBias()
        high_weight_sums = self.state.high_weight_sums.get(fit.estimand.target)
        return bound_unsampled_bias(fit, self.estimate_uncovered_mass(fit), high_weight_sums, None)

    def _compute_support_bias(self, fit: EstimandFit) -> LiftBias:
        if fit.estimand.target == LOGGING_POLICY_INDEX:
            return LiftBias()
        unobserved_mass = self.state.unobserved_masses[fit.estimand.target] / float(fit.weights.s[0])
        return bound_unsupported_bias(fit, self.estimate_uncovered_mass(fit), unobserved_mass, None)
