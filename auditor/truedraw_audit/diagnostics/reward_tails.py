"""How far a few large rewards, sampled or not, could move a lift."""

import math
from typing import NamedTuple

import numpy as np

from truedraw_audit.aggregates.reward_moments import RewardMoments
from truedraw_audit.aggregates.reward_tails import MAX_TAIL_SIZE, RewardTail, RewardTailAggregator, RewardTailState
from truedraw_audit.aggregates.weighted_batch import Estimand
from truedraw_audit.core.arrays import Floats
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.estimators.inference import EstimandFit

_MIN_TAIL_SIZE = 5
# A maximum that occurs this often is a cap or the highest price, so no larger reward is unsampled.
_MIN_CAP_COUNT = 5
# The heavy tails that a sample must rule out, as a column. 0.85 is a Pareto distribution with alpha near 1.2.
_HEAVY_SHAPES = np.array([0.7, 0.75, 0.8, 0.85])[:, None]
# A shape is ruled out by a one-sided likelihood-ratio test at 1%.
_MAX_DEVIANCE = 2.33**2
# The grid of shape / scale, times the mean exceedance.
_RATE_GRID = np.geomspace(0.002, 200, 140)


class TailRisk(NamedTuple):
    """The rewards that move a lift in one direction."""

    # Hill's estimate of the Pareto shape: the variance is infinite from 0.5, and the mean from 1. It is 0 where the
    # rewards are bounded, or too few for an estimate.
    shape: float
    # The largest absolute effect of one reward on the lift.
    max_effect: float
    # The effect of the reward that the sample would lack under the heaviest tail that it doesn't rule out.
    unsampled_effect: float


class TailRisks(NamedTuple):
    upward: TailRisk
    downward: TailRisk


def has_tail(rewards: RewardMoments) -> bool:
    """Return false if the rewards take at most two values, as clicks do."""
    variance = rewards.weighted_moments.sum_squares_about(rewards.mean) / rewards.weighted_moments.weight
    # Only a distribution on the two ends of its range attains this variance.
    max_variance = (rewards.mean - rewards.value_range.low) * (rewards.value_range.high - rewards.mean)
    return variance < max_variance * (1 - 1e-9)


def get_reward_tail_aggregator(results: PassResults, estimand: Estimand) -> RewardTailAggregator | None:
    rewards = results.profile.metrics[estimand.metric].rewards.pooled
    return RewardTailAggregator(estimand) if has_tail(rewards) else None


def compute_tail_risks(results: PassResults, fit: EstimandFit) -> TailRisks | None:
    aggregator = get_reward_tail_aggregator(results, fit.estimand)
    if aggregator is None or (state := results[aggregator]) is None:
        return None
    return measure_tail_risks(state, fit)


def measure_tail_risks(state: RewardTailState, fit: EstimandFit) -> TailRisks:
    # A self-normalised estimate divides by the sum of weights, which may be below the row count.
    denominator = float(fit.weights.s[0]) * (min(fit.mean_weight, 1.0) or 1.0)
    return TailRisks(
        upward=_measure_risk(state.positive, denominator), downward=_measure_risk(state.negative, denominator)
    )


def _measure_risk(tail: RewardTail, denominator: float) -> TailRisk:
    rewards = tail.largest_rewards
    max_effect = tail.max_absolute_term / denominator
    if len(rewards) <= _MIN_TAIL_SIZE or rewards[_MIN_CAP_COUNT - 1] == rewards[0]:
        return TailRisk(shape=0.0, max_effect=max_effect, unsampled_effect=0.0)
    unsampled_reward = _bound_unsampled_reward(rewards[rewards > rewards[-1]] - rewards[-1])
    return TailRisk(
        shape=_estimate_shape(tail),
        max_effect=max_effect,
        unsampled_effect=float(unsampled_reward * max_effect / rewards[0]),
    )


def _estimate_shape(tail: RewardTail) -> float:
    tail_size = int(min(tail.reward_count / 5, 3 * math.sqrt(tail.reward_count), MAX_TAIL_SIZE))
    if tail_size < _MIN_TAIL_SIZE:
        return 0.0
    return float(np.log(tail.largest_rewards[:tail_size] / tail.largest_rewards[tail_size]).mean())


def _bound_unsampled_reward(exceedances: Floats) -> float:
    """Return the largest expected sum of `exceedances` under a plausible heavy tail, minus their observed sum.

    A sample of a heavy tail whose sum is far too low also understates its shape, so Hill's estimate misses the very
    samples that give a wrong conclusion. This fits the generalized Pareto distribution, which includes the exponential
    and approximates the lognormal, and keeps each of `_HEAVY_SHAPES` that its profile likelihood doesn't reject.
    """
    if len(exceedances) < _MIN_TAIL_SIZE:
        return 0.0
    rates = _RATE_GRID / exceedances.mean()
    # At each rate, this is also the maximum-likelihood shape.
    mean_logs = np.log1p(rates[:, None] * exceedances).mean(axis=1)
    max_log_likelihood = (np.log(rates / mean_logs) - 1 - mean_logs).max()
    log_likelihoods = np.log(rates / _HEAVY_SHAPES) - (1 + 1 / _HEAVY_SHAPES) * mean_logs
    plausible_mask = 2 * len(exceedances) * (max_log_likelihood - log_likelihoods.max(axis=1)) < _MAX_DEVIANCE
    shapes = _HEAVY_SHAPES[:, 0]
    means = shapes / rates[log_likelihoods.argmax(axis=1)] / (1 - shapes)
    return float((len(exceedances) * means[plausible_mask] - exceedances.sum()).max(initial=0))
