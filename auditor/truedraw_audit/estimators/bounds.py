"""Bounds on a target's value that allow for the probability mass that the log doesn't support."""

import numpy as np

from truedraw_audit.estimators.inference import EstimandFit
from truedraw_audit.estimators.intervals import Interval
from truedraw_audit.estimators.uncovered_mass import UncoveredMass


def compute_bounds(
    fit: EstimandFit, uncovered: UncoveredMass, confidence: float, reward_cap: float | None
) -> tuple[float, float]:
    """Return Manski bounds on the value, with the supported part at the ends of its confidence interval.

    The unsupported part gets the minimum logged reward for the low bound. For the high bound it gets `reward_cap`, or
    the maximum logged reward if that is None.
    """
    supported = (
        fit.compute_interval(fit.model_free_estimator, confidence) if fit.weights.sw.any() else Interval(0.0, 0.0, 0.0)
    )
    min_reward = fit.reward_range.low
    max_reward = fit.reward_range.high if reward_cap is None else max(reward_cap, min_reward)
    # Both bounds of the mass are tried: under a low cap, the value is highest where the least mass is unsupported.
    masses = np.array([uncovered.lower_bound, uncovered.upper_bound])
    supported_values = (1 - masses * fit.is_self_normalized) @ fit.compute_slot_values(fit.model_free_estimator)
    unsupported_slots = masses @ uncovered.slot_fractions
    supported_fractions = 1 - fit.is_self_normalized * masses[:, uncovered.slot_weights > 0].min(axis=1)
    lows = supported_values - supported_fractions * (supported.value - supported.low) + unsupported_slots * min_reward
    highs = supported_values + supported_fractions * (supported.high - supported.value) + unsupported_slots * max_reward
    min_value, max_value = fit.value_range
    max_value = max(max_value, fit.mean_slot_count * max_reward)
    return float(np.maximum(lows.min(), min_value)), float(np.minimum(highs.max(), max_value))


def compute_break_even(fit: EstimandFit, uncovered: UncoveredMass, baseline_value: float) -> float:
    """Return the mean reward of an unsupported slot at which the value equals `baseline_value`; NaN if out of range."""
    unsupported_slots = float(uncovered.lower_bound @ uncovered.slot_fractions)
    if not unsupported_slots:
        return np.nan
    supported_value = float(
        (1 - uncovered.lower_bound * fit.is_self_normalized) @ fit.compute_slot_values(fit.model_free_estimator)
    )
    reward = (baseline_value - supported_value) / unsupported_slots
    return reward if fit.reward_range.low <= reward <= fit.reward_range.high else np.nan
