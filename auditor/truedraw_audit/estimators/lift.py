"""The confidence interval of a lift: the difference between two policies' values on the same rows.

The SNIPS lift is the sum of s c r over the rows, with the contrast c = w / W - w0 / W0 of the two policies' normalised
weights. Its interval is a score interval: the variance grows with the hypothesised lift, by the skew of c r.
"""

import math
from dataclasses import dataclass

import numpy as np

from truedraw_audit.core.arrays import Floats
from truedraw_audit.estimators.base import Estimator, safe_divide
from truedraw_audit.estimators.inference import EstimandFit
from truedraw_audit.estimators.intervals import (
    PSEUDO_OBSERVATION_COUNT,
    Interval,
    get_critical_value,
    subtract_intervals,
)

# The limit on the skew term, in standard errors. Without it, the low end was too high in up to 13% of simulated logs.
_MAX_SKEW = 0.15
# Whole-slate weights have heavier tails than a normal critical value allows for: 2.1 replaces 1.96.
_WHOLE_SLATE_Z_FACTOR = 2.1 / 1.96
# Slates that the log has not sampled are assumed to have between 0 and this multiple of the estimated value.
_MAX_UNSAMPLED_REWARD_RATIO = 5


@dataclass(frozen=True, eq=False)
class _ContrastMoments:
    """Sums of s c^2 and s c^3, and the maximum of s |c|, each of shape (slots,)."""

    second: Floats
    third: Floats
    maximum: Floats


def compute_lift_interval(
    target: EstimandFit, baseline: EstimandFit, estimator: Estimator, confidence: float
) -> Interval:
    """Return the value of `target` minus that of `baseline`. The fits must share their sums and their rows."""
    z = get_critical_value(confidence, target.degrees_of_freedom)
    if estimator.uses_model:
        interval = _subtract_value_intervals(target, baseline, estimator, confidence)
    else:
        z_factor = _WHOLE_SLATE_Z_FACTOR if target.weights_whole_slates or baseline.weights_whole_slates else 1.0
        interval = _compute_contrast_interval(target, baseline, estimator, z * z_factor)
    target_below, target_above = compute_unsampled_margins(target, estimator)
    baseline_below, baseline_above = compute_unsampled_margins(baseline, estimator)
    low = interval.low - target_below - baseline_above
    high = interval.high + target_above + baseline_below
    return Interval(interval.value, low, high)


def _compute_contrast_interval(target: EstimandFit, baseline: EstimandFit, estimator: Estimator, z: float) -> Interval:
    baseline_value = baseline.compute_value(estimator)
    lift = target.compute_value(estimator) - baseline_value
    if math.isnan(lift) or target.reward_range.low == target.reward_range.high:
        return Interval(lift)
    baseline_influence = baseline.compute_influence(estimator)
    influence = target.compute_influence(estimator) - baseline_influence
    sample_variance = target.compute_variance(influence)
    if math.isnan(sample_variance):
        return Interval(lift)

    variance, skew = _adjust_variance(target, baseline, sample_variance)
    # A sample that lacks the most active users has both a smaller mean reward and a proportionally smaller lift.
    scale_skew = 0.0
    if target.degrees_of_freedom is not None and target.reward_range.low >= 0 and baseline_value > 0:
        scale_skew = 2 * target.compute_covariance(influence, baseline_influence) / baseline_value

    def compute_distance(variance_slope: float) -> float:
        """Solve distance^2 = z^2 (variance + variance_slope * distance)."""
        return z**2 * variance_slope / 2 + math.sqrt(z**2 * variance + z**4 * variance_slope**2 / 4)

    below = compute_distance(-skew + max(-scale_skew, 0))
    above = compute_distance(skew + max(scale_skew, 0))
    return Interval(lift, lift - below, lift + above)


def _adjust_variance(target: EstimandFit, baseline: EstimandFit, sample_variance: float) -> tuple[float, float]:
    """Return the variance to use, and its derivative in the lift.

    The sample variance is too small when the rows with large contrasts happen to have no reward. So it is raised
    toward the variance that independent rewards would give, by at most the effect of a few maximum-contrast rows.
    """
    contrasts = _compute_contrast_moments(target, baseline)
    shape = target.sums.reward_shapes[target.estimand.metric]
    contrast_slots = slice(None)
    reward_columns = slice(1, None)
    if target.weights_whole_slates:
        # All slots have one contrast, which multiplies the slate's total reward.
        contrast_slots = reward_columns = slice(0, 1)
    weights = shape.weighted.weight[reward_columns]
    mean_shifts = (shape.square_weighted.mean - shape.weighted.mean)[reward_columns]
    square_sums = shape.square_weighted.second[reward_columns]
    square_sums = square_sums + shape.square_weighted.weight[reward_columns] * mean_shifts**2
    second_moments = safe_divide(shape.weighted.second[reward_columns], weights)
    third_moments = safe_divide(shape.weighted.third[reward_columns], weights)

    independent_variance = float(safe_divide(square_sums, weights) @ contrasts.second[contrast_slots])
    squared_event_sizes = second_moments + safe_divide(third_moments, second_moments) ** 2
    max_row_variance = float(squared_event_sizes @ contrasts.maximum[contrast_slots] ** 2)
    variance = max(
        sample_variance, min(independent_variance, sample_variance + PSEUDO_OBSERVATION_COUNT * max_row_variance)
    )
    skew = float(
        safe_divide(third_moments @ contrasts.third[contrast_slots], second_moments @ contrasts.second[contrast_slots])
    )
    max_skew = _MAX_SKEW * math.sqrt(variance)
    return variance, min(max(skew, -max_skew), max_skew)


def _compute_weight_scales(fit: EstimandFit) -> Floats:
    """Return the factor by which each slot's sum of s w r enters the estimate, shape (slots,)."""
    slot_fractions = safe_divide(fit.weights.s, fit.weights.s[:1])
    return safe_divide(slot_fractions, fit.weights.sw if fit.is_self_normalized else fit.weights.s)


def _compute_contrast_moments(target: EstimandFit, baseline: EstimandFit) -> _ContrastMoments:
    """Expand powers of c = a x_target + b x_baseline + (a + b), where x = w - 1, into the aggregated products."""
    products = target.sums.weight_products[target.estimand.excluding]
    a = _compute_weight_scales(target)
    b = -_compute_weight_scales(baseline)
    terms = [(0, a + b)]
    maximum = np.abs(a + b) * products.max_deviation.values[:, 0]
    for fit, coefficients in ((target, a), (baseline, b)):
        if (index := fit.aggregator.get_product_index(fit.estimand)) is not None:
            terms.append((index, coefficients))
            maximum = maximum + np.abs(coefficients) * products.max_deviation.values[:, index]

    second = np.zeros(target.slot_count)
    third = np.zeros(target.slot_count)
    for i, (first_index, first) in enumerate(terms):
        for j, (second_index, other) in enumerate(terms):
            second += first * other * products.second[:, first_index, second_index]
            third += (1 if i == j else 3) * first**2 * other * products.third[:, first_index, second_index]
    if len(terms) == 3:
        # The product of all three terms. One of them is the constant.
        third += 6 * a * b * (a + b) * products.second[:, terms[1][0], terms[2][0]]
    return _ContrastMoments(second=np.maximum(second, 0), third=third, maximum=maximum)


def compute_unsampled_margins(fit: EstimandFit, estimator: Estimator) -> tuple[float, float]:
    """Return how far a value may be below and above its estimate because of slates that the log has not sampled.

    A mean whole-slate weight below 1 estimates the policy's probability of those slates.
    """
    if not fit.weights_whole_slates:
        return 0.0, 0.0
    unsampled_mass = max(0.0, 1 - fit.mean_weight)
    value = abs(fit.compute_value(estimator))
    if fit.reward_range.low >= 0:
        return unsampled_mass * value, unsampled_mass * value * (_MAX_UNSAMPLED_REWARD_RATIO - 1)
    mean_absolute_reward = fit.rewards.pooled.absolute_sum / fit.rewards[0].weighted_moments.weight
    margin = unsampled_mass * max(value, mean_absolute_reward) * (_MAX_UNSAMPLED_REWARD_RATIO - 1)
    return margin, margin


def _subtract_value_intervals(
    target: EstimandFit, baseline: EstimandFit, estimator: Estimator, confidence: float
) -> Interval:
    """Combine the two values' intervals by their correlation, for estimators whose lift is not a sum of contrasts."""
    target_influence = target.compute_influence(estimator)
    baseline_influence = baseline.compute_influence(estimator)
    target_variance = target.compute_variance(target_influence)
    baseline_variance = target.compute_variance(baseline_influence)
    # From the variance of the difference, which is exactly 0 for two equal policies.
    covariance = (
        target_variance + baseline_variance - target.compute_variance(target_influence - baseline_influence)
    ) / 2
    scale = math.sqrt(target_variance * baseline_variance)
    correlation = min(max(covariance / scale, -1.0), 1.0) if scale > 0 else 0.0
    return subtract_intervals(
        target.compute_interval(estimator, confidence), baseline.compute_interval(estimator, confidence), correlation
    )
