"""Values, variances and confidence intervals from the aggregated sums of one estimand."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from truedraw_audit.aggregates.accumulators import MinMax
from truedraw_audit.aggregates.estimator_sums import EstimatorSumsAggregator, EstimatorSumsState
from truedraw_audit.aggregates.reward_moments import RewardMomentsBySlot
from truedraw_audit.aggregates.terms import ROWS, WEIGHT, Term
from truedraw_audit.aggregates.weight_sums import WeightSums
from truedraw_audit.aggregates.weighted_batch import LOGGING_POLICY_INDEX, Estimand
from truedraw_audit.aggregates.weightings import WHOLE_SLATE
from truedraw_audit.core.arrays import Array, Floats, Ints
from truedraw_audit.core.result_cache import ResultCache
from truedraw_audit.estimators import ESTIMATORS
from truedraw_audit.estimators.base import Estimator, safe_divide
from truedraw_audit.estimators.intervals import (
    Interval,
    compute_normal_interval,
    compute_score_interval,
    get_critical_value,
    widen_for_clusters,
)
from truedraw_audit.estimators.inverse_propensity import SNIPS
from truedraw_audit.estimators.uncovered_mass import UncoveredMass, combine_uncovered_mass, estimate_weight_deficit

_COMPLEX_STEP = 1e-30


class CurveDiagnostic(NamedTuple):
    """What the log shows about the examination curve of a fit."""

    is_given: bool
    is_rejected: bool
    # Whether fewer rewarded events link the slots than the weights leave.
    limits_effective_events: bool


@dataclass(frozen=True, eq=False)
class EstimandFit(ResultCache):
    """One estimand's view of the sums. Fits that share `sums` can be compared row by row."""

    estimand: Estimand
    aggregator: EstimatorSumsAggregator
    sums: EstimatorSumsState
    # The moments of the estimand's metric, on the rows of `sums`.
    rewards: RewardMomentsBySlot
    # The minimum and maximum reward of one slot, in the whole log.
    reward_range: MinMax

    @cached_property
    def weights(self) -> WeightSums:
        return self.sums.weights[self.estimand.weights_key]

    @cached_property
    def slot_count(self) -> int:
        return len(self.weights.s)

    @cached_property
    def has_rows(self) -> bool:
        return bool(self.weights.s[0] > 0)

    @property
    def weights_whole_slates(self) -> bool:
        """Whether a target's slots all have the weight of the whole slate."""
        is_target = self.estimand.target != LOGGING_POLICY_INDEX
        return is_target and self.slot_count > 1 and self.estimand.weighting == WHOLE_SLATE

    @property
    def model_free_estimator(self) -> Estimator:
        """The primary estimator where no reward model applies."""
        return SNIPS

    @property
    def is_self_normalized(self) -> bool:
        """Whether `model_free_estimator` divides by the weights' sum, and so extrapolates to unsupported mass."""
        return True

    def compute_margin(self, baseline: EstimandFit) -> float:
        """Return the size that the lift over `baseline` must exceed, to allow for an inexact click model."""
        return abs(self.rewards.mean) * max(self.estimand.weighting.margin, baseline.estimand.weighting.margin)

    def diagnose_curve(self) -> CurveDiagnostic | None:
        """Return None unless the weights depend on an examination curve."""
        return None

    def estimate_uncovered_mass(self, support_sums: Floats | None) -> UncoveredMass:
        """Return the target's unsupported mass. `support_sums` is as in `combine_uncovered_mass`."""
        return combine_uncovered_mass(estimate_weight_deficit(self.weights, self.cluster_excess), support_sums)

    def list_estimators(self) -> list[Estimator]:
        return list(filter(self.can_compute, ESTIMATORS))

    def can_compute(self, estimator: Estimator) -> bool:
        if not estimator.uses_model:
            return True
        if not self.estimand.uses_model or self.sums.weight_without_model.get(self.estimand):
            return False
        # Without importance weights, an estimator for slates needs each slot's marginal distribution.
        return estimator.interval is not None or self.slot_count == 1 or self.estimand.weighting.uses_marginals

    def _get_columns(self, term: Term) -> Ints:
        return self.aggregator.get_columns(self.estimand, term, self.slot_count)

    def _get_estimator_columns(self, estimator: Estimator) -> Ints:
        return self.get_cached(
            ("columns", estimator.name), lambda: np.concatenate([self._get_columns(term) for term in estimator.terms])
        )

    @cached_property
    def _column_totals(self) -> Floats:
        return self.sums.column_totals

    def _apply_formula(self, estimator: Estimator, totals: Array) -> Array:
        """Map `totals` (..., the estimator's columns) to each slot's value (..., slots)."""
        term_totals = (
            totals[..., start : start + self.slot_count] for start in range(0, totals.shape[-1], self.slot_count)
        )
        return estimator.compute_slot_values(dict(zip(estimator.terms, term_totals, strict=True)))

    def compute_slot_values(self, estimator: Estimator) -> Floats:
        """Return each slot's contribution to the value, shape (slots,)."""
        return self._apply_formula(estimator, self._column_totals[self._get_estimator_columns(estimator)])

    def compute_value(self, estimator: Estimator) -> float:
        """Return the estimate; NaN without rows, or where a self-normalised estimator has no weight to divide by."""

        def compute() -> float:
            is_undefined = not self.has_rows or (estimator.interval == "score" and not self.weights.sw.any())
            return math.nan if is_undefined else float(self.compute_slot_values(estimator).sum())

        return self.get_cached(("value", estimator.name), compute)

    def compute_influence(self, estimator: Estimator) -> Floats:
        """Return the estimate's influence vector, for `compute_covariance`.

        With clusters it holds the centred leave-one-cluster-out estimates, shape (occupied clusters,). Otherwise it
        is the gradient in the column totals, shape (columns,). Influences of fits that share `sums` add linearly.
        """

        def compute() -> Floats:
            influence = self._derive_influence(estimator)
            influence.flags.writeable = False
            return influence

        return self.get_cached(("influence", estimator.name), compute)

    def _derive_influence(self, estimator: Estimator) -> Floats:
        columns = self._get_estimator_columns(estimator)
        totals = self._column_totals[columns]
        if self.sums.clusters is not None:
            estimates: Floats = self._apply_formula(estimator, self._compute_remainders(columns)).sum(axis=-1)
            return estimates - estimates.mean()
        gradient = np.zeros(len(self._column_totals))
        stepped_totals = totals + 1j * _COMPLEX_STEP * np.eye(len(totals))
        gradient[columns] = self._apply_formula(estimator, stepped_totals).sum(axis=-1).imag / _COMPLEX_STEP
        return gradient

    def _compute_remainders(self, columns: Ints) -> Floats:
        """Return the totals of `columns` without each cluster, shape (occupied clusters, columns)."""
        totals = self._column_totals[columns]
        remainders = totals - np.asarray(self.sums.clusters)[:, columns][self.sums.occupied_cluster_mask]
        # A remainder that is only rounding error must be exactly 0, or it would be divided by.
        return np.asarray(np.where(np.abs(remainders) > 1e-12 * np.abs(totals), remainders, 0))

    def compute_covariance(self, first_influence: Floats, second_influence: Floats) -> float:
        """Return the covariance of two estimates, by the delta method or the jackknife; NaN for a single cluster."""
        return float(self.compute_covariances(np.array([first_influence, second_influence]))[0, 1])

    def compute_covariances(self, influences: Floats) -> Floats:
        """Return the covariance matrix of the estimates whose influence vectors are the rows of `influences`."""
        if self.sums.moments is not None:
            return self.sums.moments.compute_comoments(influences)
        cluster_count = influences.shape[1]
        jackknife_factor = (cluster_count - 1) / cluster_count if cluster_count > 1 else math.nan
        return np.asarray(influences @ influences.T * jackknife_factor)

    def compute_correlation(self, first_influence: Floats, second_influence: Floats) -> float:
        """Return the correlation of two estimates, or 0 if either has no variance."""
        scale = math.sqrt(self.compute_variance(first_influence) * self.compute_variance(second_influence))
        covariance = self.compute_covariance(first_influence, second_influence)
        return min(max(covariance / scale, -1.0), 1.0) if scale > 0 else 0.0

    def compute_variance(self, influence: Floats) -> float:
        return float(np.maximum(self.compute_covariances(influence[None])[0, 0], 0.0))

    @cached_property
    def degrees_of_freedom(self) -> float | None:
        """Satterthwaite's approximation for clustered rows, else None."""
        if self.sums.clusters is None:
            return None
        # A cluster's variance lies between its size, for independent rows, and the square of its size.
        variances = self.sums.clusters[:, self._get_columns(ROWS)[0]] ** 1.5
        return max(1.0, float(variances.sum() ** 2 / max((variances**2).sum(), 1e-300)) - 1)

    @cached_property
    def cluster_excess(self) -> Floats | None:
        """Each cluster's weight minus the mean weight times its rows, shape (clusters, slots)."""
        if (clusters := self.sums.clusters) is None:
            return None
        mean_weights = safe_divide(self.weights.sw, self.weights.s)
        excess: Floats = clusters[:, self._get_columns(WEIGHT)] - mean_weights * clusters[:, self._get_columns(ROWS)]
        return excess

    @cached_property
    def slot_ess(self) -> Floats:
        """The effective sample size of each slot, shape (slots,)."""
        return safe_divide(self.weights.sw**2, self.weights.sww)

    @cached_property
    def _slot_variances(self) -> Floats:
        """Each slot's contribution to the variance of a decision's reward."""
        return self.rewards.slot_fractions * [slot.variance for slot in self.rewards.slots]

    @cached_property
    def ess(self) -> float:
        """The effective sample size: the harmonic mean over slots, weighted by the variance of their rewards."""
        slot_fractions = self.rewards.slot_fractions
        slot_sizes = self.slot_ess[: len(self.rewards)]
        if not slot_sizes.any():
            return 0.0
        has_variance = self.rewards.pooled.event_rate and self._slot_variances.any()
        variances = self._slot_variances if has_variance else slot_fractions
        return float(variances.sum() / (variances * slot_fractions / np.maximum(slot_sizes, 1)).sum())

    @cached_property
    def mean_slot_count(self) -> float:
        return float(self.rewards.slot_fractions.sum())

    @cached_property
    def effective_events(self) -> float:
        """The effective number of rewarded events."""
        return self.ess * self.mean_slot_count * self.rewards.pooled.event_rate

    @property
    def mean_weight(self) -> float:
        return float(safe_divide(self.weights.sw.sum(), self.weights.s.sum()))

    @cached_property
    def value_range(self) -> tuple[float, float]:
        """The minimum and maximum possible mean reward of a decision."""
        return self.mean_slot_count * self.reward_range.low, self.mean_slot_count * self.reward_range.high

    def compute_interval(self, estimator: Estimator, confidence: float) -> Interval:
        """Return the estimate with its two-sided interval at the level `confidence`, where it has one."""
        value = self.compute_value(estimator)
        min_value, max_value = self.value_range
        if estimator.interval is None or min_value == max_value or math.isnan(value):
            return Interval(value)
        z = get_critical_value(confidence, self.degrees_of_freedom)
        variance = self.compute_variance(self.compute_influence(estimator))
        if estimator.interval == "normal":
            return self._compute_normal_interval(estimator, value, variance, z)
        interval = self._compute_score_interval(value, variance, z)
        if not estimator.uses_model or math.isnan(interval.low):
            return interval
        # Residuals are not skewed as rewards are, and can move the estimate outside the reward range.
        wald_interval = compute_normal_interval(value, variance, below=0.0, above=0.0, z=z)
        low = min(interval.low, max(wald_interval.low, min_value))
        high = max(interval.high, min(wald_interval.high, max_value))
        return Interval(value, low, high)

    def _compute_normal_interval(self, estimator: Estimator, value: float, variance: float, z: float) -> Interval:
        max_weight = self.weights.max_sw.values.max()
        if estimator.clips_weights:
            max_weight *= min(1.0, self.aggregator.clip / max(self.weights.max_w.values.max(), 1e-300))
        max_weight_fraction = float(max_weight / self.weights.s[0])
        below = max_weight_fraction * min(self.reward_range.low, 0)
        above = max_weight_fraction * max(self.reward_range.high, 0)
        return compute_normal_interval(value, variance, below=below, above=above, z=z)

    def _compute_score_interval(self, value: float, variance: float, z: float) -> Interval:
        min_value, max_value = self.value_range
        variance_bound = (self.rewards.mean - min_value) * (max_value - self.rewards.mean)
        # The variance of the rewards, relative to the largest that their mean and range allow.
        dispersion = 1.0
        if self.rewards.pooled.event_rate and variance_bound > 0:
            dispersion = float(self._slot_variances.sum()) / variance_bound
        effective_rows = self.ess / (dispersion or 1.0)

        weights = self.weights
        max_weight_fractions = np.where(weights.sw > 0, safe_divide(weights.max_sw.values, weights.sw), 1.0)
        slot_effects = self.rewards.slot_fractions * max_weight_fractions[: len(self.rewards)]
        max_row_effect = (self.reward_range.high - self.reward_range.low) * float(np.linalg.norm(slot_effects))

        interval = compute_score_interval(value, variance, effective_rows, max_row_effect, self.value_range, z)
        if self.degrees_of_freedom is None:
            return interval
        return widen_for_clusters(interval, variance, effective_rows, self.value_range)
