"""Compares two policies on one metric: the lift with its interval, and the conclusion."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, final

import numpy as np

from truedraw_audit.aggregates.weighted_batch import LOGGING_POLICY_INDEX, Estimand
from truedraw_audit.assessment.conclusions import (
    TOO_FEW_EVENTS,
    UNSAMPLED_MASS,
    UNSUPPORTED_MASS,
    draw_conclusion,
    find_inconclusive_cause,
    list_model_biases,
)
from truedraw_audit.assessment.evaluator import Evaluator
from truedraw_audit.assessment.findings import Findings
from truedraw_audit.assessment.selection import EstimatorSelection
from truedraw_audit.core.arrays import Floats
from truedraw_audit.core.metrics import MetricDefinition
from truedraw_audit.core.options import Options
from truedraw_audit.diagnostics.coverage import compute_unsupported_bias
from truedraw_audit.diagnostics.unsampled_mass import compute_unsampled_bias
from truedraw_audit.estimators import Estimator
from truedraw_audit.estimators.bias import UNBOUNDED_BIAS, LiftBias
from truedraw_audit.estimators.inference import EstimandFit
from truedraw_audit.estimators.intervals import Interval
from truedraw_audit.estimators.lift import compute_lift_interval
from truedraw_audit.estimators.ratios import RatioFit, compare_ratios, compute_relative_lift
from truedraw_audit.estimators.simultaneous import compute_simultaneous_confidence, get_bonferroni_confidence
from truedraw_audit.reports.models import Conclusion, Estimate

# The fits of a target and of its baseline, on the rows that they share.
type FitPair = tuple[EstimandFit, EstimandFit]


@final
@dataclass(frozen=True)
class Lift:
    interval: Interval
    # As a fraction of the baseline's absolute value; None if that may be 0.
    relative_interval: Interval | None
    estimator: Estimator
    baseline_value: float
    # The sum of the biases that the log can't rule out.
    bias: LiftBias
    conclusion: Conclusion | None
    # Why the conclusion is "cannot-tell", other than sampling error: a cause in `conclusions`, or a check's code.
    inconclusive_cause: str | None

    @property
    def estimate(self) -> Estimate:
        return to_estimate(self.interval)

    @property
    def relative_estimate(self) -> Estimate | None:
        return to_estimate(self.relative_interval) if self.relative_interval else None


def to_estimate(interval: Interval) -> Estimate:
    return Estimate(value=interval.value, low=interval.low, high=interval.high)


@dataclass(frozen=True, kw_only=True)
class BaseComparator(ABC):
    """Estimates and compares policies on one metric. A subclass supplies the sums and the possible biases."""

    selection: EstimatorSelection
    options: Options
    metric: MetricDefinition
    # All metrics of the run, with the primary one first.
    metric_definitions: Sequence[MetricDefinition]
    has_unconfirmed_propensities: bool

    @abstractmethod
    def fit_jointly(self, estimands: list[Estimand]) -> list[EstimandFit]:
        """Return a fit for each estimand. The fits share their sums."""

    @abstractmethod
    def list_biases(self, target: EstimandFit, baseline: EstimandFit) -> dict[str, LiftBias]:
        """Return the possible biases of a base metric's lift, by cause."""

    @abstractmethod
    def get_metric_name(self) -> str:
        """Return the name of `metric` in reports."""

    @abstractmethod
    def get_base_metric_name(self, index: int) -> str: ...

    def compute_lift_confidence(self) -> float:
        """Return the level of each lift's interval."""
        return self.compute_target_confidence()

    def fit_policy(self, index: int) -> list[EstimandFit]:
        """Return a policy's fit for each of the metric's base metrics."""
        estimands = [self.selection.get_estimand(index, metric=metric) for metric in self.metric.base_metrics]
        return self.fit_jointly(estimands)

    def fit_weighted_policies(self, index: int, *, has_baseline: bool) -> list[EstimandFit]:
        """Return the fits whose support a comparison needs: the target's first, then any named baseline's."""
        fits = self.fit_policy(index)
        baseline = self.selection.target_roles.baseline
        return fits + self.fit_policy(baseline) if has_baseline and baseline != LOGGING_POLICY_INDEX else fits

    def estimate_value(self, index: int) -> Interval:
        """Return a policy's value by its primary estimator, with an interval that is not corrected for others."""
        confidence = self.options.confidence
        fits = self.fit_policy(index)
        if self.metric.denominator is not None:
            return RatioFit(*fits).compute_interval(confidence)
        return fits[0].compute_interval(self.selection.select_primary_estimator(fits[0]), confidence)

    def get_confidence(self, comparison_count: int) -> float:
        """Return Bonferroni's level for each of `comparison_count` intervals."""
        return get_bonferroni_confidence(self.options.confidence, comparison_count)

    def compute_target_confidence(self) -> float:
        """Return the level at which the lifts of all targets over the baseline hold together."""
        roles = self.selection.target_roles
        if roles.target_count == 1:
            return self.get_confidence(1)
        pairs_by_target = self._fit_pairs(list(range(roles.target_count)), roles.baseline)
        influences = np.array([self._compute_lift_influence(pairs) for pairs in pairs_by_target])
        first_fit = pairs_by_target[0][0][0]
        return compute_simultaneous_confidence(first_fit.compute_covariances(influences), self.get_confidence(1))

    def compare(self, target: int, baseline: int, confidence: float) -> Lift | None:
        """Return the lift of `target` over `baseline` on the rows that they share, or None if they share none."""
        (pairs,) = self._fit_pairs([target], baseline)
        target_fit, baseline_fit = pairs[0]
        if not target_fit.has_rows:
            return None
        biases = self.list_biases(target_fit, baseline_fit)
        if self.metric.denominator is None:
            estimator = self.selection.select_primary_estimator(target_fit, baseline_fit)
            baseline_value = baseline_fit.compute_value(estimator)
            interval = compute_lift_interval(target_fit, baseline_fit, estimator, confidence)
            relative_interval = compute_relative_lift(interval, target_fit, baseline_fit, estimator, confidence)
        else:
            estimator = target_fit.model_free_estimator
            target_ratio, baseline_ratio = _build_ratio_fits(pairs)
            baseline_value = baseline_ratio.value
            interval, relative_interval = compare_ratios(target_ratio, baseline_ratio, confidence)
            denominator_biases = self.list_biases(*pairs[1])
            biases = {
                cause: target_ratio.propagate_bias(
                    biases.get(cause, LiftBias()), denominator_biases.get(cause, LiftBias())
                )
                for cause in biases | denominator_biases
            }
            if not (target_ratio.has_enough_events and baseline_ratio.has_enough_events):
                biases[TOO_FEW_EVENTS] = UNBOUNDED_BIAS
        conclusion: Conclusion | None = None
        if not self.has_unconfirmed_propensities:
            conclusion = draw_conclusion(interval, biases, self.metric.lower_is_better)
        return Lift(
            interval=interval,
            relative_interval=relative_interval,
            estimator=estimator,
            baseline_value=baseline_value,
            bias=sum(biases.values(), LiftBias()),
            conclusion=conclusion,
            inconclusive_cause=find_inconclusive_cause(interval, biases) if conclusion == "cannot-tell" else None,
        )

    def _fit_pairs(self, targets: list[int], baseline: int) -> list[list[FitPair]]:
        """Return, for each target, a pair for each base metric. All fits share their sums."""
        estimands = [
            estimand
            for target in targets
            for metric in self.metric.base_metrics
            for estimand in self.selection.get_estimand_pair(target, baseline, metric)
        ]
        fits = iter(self.fit_jointly(estimands))
        return [[(next(fits), next(fits)) for _ in self.metric.base_metrics] for _ in targets]

    def _compute_lift_influence(self, pairs: list[FitPair]) -> Floats:
        if self.metric.denominator is not None:
            target_ratio, baseline_ratio = _build_ratio_fits(pairs)
            return target_ratio.influence - baseline_ratio.influence
        target_fit, baseline_fit = pairs[0]
        estimator = self.selection.select_primary_estimator(target_fit, baseline_fit)
        return target_fit.compute_influence(estimator) - baseline_fit.compute_influence(estimator)


@dataclass(frozen=True, kw_only=True)
class Comparator(BaseComparator):
    """Compares policies on a joined log, in one segment or on all of it."""

    evaluator: Evaluator
    findings: Findings
    segment: int | None = None

    @classmethod
    def for_primary_metric(cls, evaluator: Evaluator, selection: EstimatorSelection, findings: Findings) -> Self:
        results = evaluator.results
        return cls(
            selection=selection,
            options=results.options,
            metric=results.metric_definitions[0],
            metric_definitions=results.metric_definitions,
            has_unconfirmed_propensities=results.has_unconfirmed_propensities,
            evaluator=evaluator,
            findings=findings,
        )

    def fit_jointly(self, estimands: list[Estimand]) -> list[EstimandFit]:
        return self.evaluator.fit_jointly(estimands, self.segment)

    def get_metric_name(self) -> str:
        return self.evaluator.results.get_metric_name(self.metric)

    def get_base_metric_name(self, index: int) -> str:
        return self.evaluator.results.with_metric(index).metric.name

    def compute_lift_confidence(self) -> float:
        """Return the level that holds for all targets, and in a segment for all segments too."""
        selection = self.selection
        if self.segment is not None:
            segment_count = len(self.evaluator.results.metric_profile.segments)
            return self.get_confidence(selection.target_roles.target_count * segment_count)
        weightings = tuple(selection.weightings.items())
        key = self.metric, selection.target_roles, weightings, selection.reward_model_rejection_reason
        cache = self.evaluator.confidence_cache
        if key not in cache:
            cache[key] = self.compute_target_confidence()
        return cache[key]

    def list_biases(self, target: EstimandFit, baseline: EstimandFit) -> dict[str, LiftBias]:
        # A check's bias is an average over the whole log, and may lie entirely in this segment.
        concentration = self.evaluator.fit(target.estimand).weights.s[0] / target.weights.s[0]
        biases = list_model_biases(self.selection, self.findings, target, baseline, float(concentration))
        biases[UNSUPPORTED_MASS] = self._compute_support_bias(target) + -self._compute_support_bias(baseline)
        biases[UNSAMPLED_MASS] = self.compute_unsampled_bias(target, baseline)
        return biases

    def compute_unsampled_bias(self, target: EstimandFit, baseline: EstimandFit) -> LiftBias:
        biases = []
        for estimand in (target.estimand, baseline.estimand):
            if estimand.target in self.selection.target_roles.checked:
                estimand = self.selection.get_estimand(estimand.target, metric=estimand.metric)
                fit = self.evaluator.fit(estimand, self.segment)
                biases.append(compute_unsampled_bias(self.evaluator.results, fit, self.segment))
            else:
                biases.append(LiftBias())
        return biases[0] + -biases[1]

    def _compute_support_bias(self, paired_fit: EstimandFit) -> LiftBias:
        estimand = paired_fit.estimand
        if estimand.target == LOGGING_POLICY_INDEX:
            return LiftBias()
        fit = self.evaluator.fit(self.selection.get_estimand(estimand.target, metric=estimand.metric), self.segment)
        return compute_unsupported_bias(self.evaluator.results, fit, self.segment)


def _build_ratio_fits(pairs: list[FitPair]) -> tuple[RatioFit, RatioFit]:
    (target_numerator, baseline_numerator), (target_denominator, baseline_denominator) = pairs
    return RatioFit(target_numerator, target_denominator), RatioFit(baseline_numerator, baseline_denominator)
