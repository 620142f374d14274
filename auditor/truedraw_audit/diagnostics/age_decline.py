"""Pending rewards without timestamps, which show as a reward rate that falls toward the end of the log.

Each hypothesis names a group of slots, which the target favors or avoids beyond some weight, and a curve of the
fraction of their reward that has arrived at each age. Its likelihood ratio is against a rate that doesn't depend on the
age. Rewards are not importance-weighted here, since a few large weights would hide the evidence of the other rewards.
"""

import math
from typing import NamedTuple

import numpy as np

from truedraw_audit.aggregates.excess_weight_bins import EXCESS_BIN_EDGES, build_nested_groups
from truedraw_audit.aggregates.reward_ages import RewardAgeAggregator
from truedraw_audit.aggregates.reward_cells import (
    AMOUNT,
    EVENTS,
    EXPOSURE,
    LIFT_TERM,
    SQUARED_AMOUNT,
    SQUARED_EVENTS,
)
from truedraw_audit.aggregates.weighted_batch import Estimand
from truedraw_audit.core.arrays import Floats
from truedraw_audit.diagnostics.e_values import compute_log_mean_exp
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.estimators.inference import EstimandFit

# One curve for each pair: the fraction of the rewards that is slow, and their mean delay over the log's duration.
_SLOW_FRACTIONS = np.array([0.98, 0.98, 0.98, 0.98, 0.98, 0.5, 0.5, 0.2])[:, None]
_MEAN_DELAYS = np.array([0.05, 0.15, 0.4, 1, 4, 0.05, 0.4, 0.2])[:, None]
# The curves that are still rising at the oldest decisions, so that any amount of reward may be pending.
_UNBOUNDED_CURVES = slice(2, 5)
# A group with fewer rewards has too little evidence to be worth a share of the prior.
_MIN_GROUP_EVENTS = 5
# The ratio of the first quartile's age to the aggregator's `min_age`.
_AGE_RESOLUTION = 96
_NEWTON_STEP_COUNT = 5
_TINY = 1e-9


class AgeDecline(NamedTuple):
    """The evidence for pending rewards on one side of a target, and their effect on its lift."""

    # Whether the side is the slots that the target favors, and not those that it avoids.
    is_favored: bool
    # The log of the mean likelihood ratio: of all hypotheses, and of those with unbounded delays in most of the side.
    log_e_value: float
    unbounded_log_e_value: float
    # In the most likely group, the rate of the youngest quarter of the decisions over that of the oldest, beyond any
    # fall in the other slots.
    ratio: float
    # 1 if the pending rewards would raise the lift, and -1 if they would lower it.
    sign: int
    # The absolute change in the lift if the side had the oldest decisions' rate throughout, in the reward's units.
    lift_shift: float


def build_age_aggregator(results: PassResults, estimand: Estimand) -> RewardAgeAggregator | None:
    """Return None unless the decisions have distinct times."""
    times = results.surface.selected_times
    if times is None:
        return None
    percentiles = times.get_quantiles(101, max_time=results.scope.cutoff_time)
    # The maximum may come from a wrong clock.
    end_time = percentiles[99]
    if percentiles[25] >= end_time:
        return None
    return RewardAgeAggregator(
        estimand, items=(), end_time=end_time, min_age=(end_time - percentiles[25]) / _AGE_RESOLUTION
    )


def measure_age_declines(results: PassResults, fit: EstimandFit) -> list[AgeDecline]:
    """Test each side's number of rewards and, unless they are all equal, their amount."""
    aggregator = build_age_aggregator(results, fit.estimand)
    state = None if aggregator is None else results[aggregator]
    if state is None:
        return []
    state = state[:-1]
    state = state[state[:, :, EXPOSURE].any(axis=1)]
    totals = state.sum(axis=(0, 1))
    if len(state) < 2 or not totals[EVENTS]:
        return []
    measures = [(EVENTS, SQUARED_EVENTS)]
    if not np.allclose(state[:, :, AMOUNT] / totals[AMOUNT], state[:, :, EVENTS] / totals[EVENTS], atol=0):
        measures.append((AMOUNT, SQUARED_AMOUNT))
    declines = [
        _test_side(state, fit, is_favored=is_favored, sum_column=sum_column, square_column=square_column)
        for is_favored in (True, False)
        for sum_column, square_column in measures
    ]
    return list(filter(None, declines))


def _test_side(
    state: Floats, fit: EstimandFit, *, is_favored: bool, sum_column: int, square_column: int
) -> AgeDecline | None:
    """`state` has shape (age bins, excess weight bins, sums). Returns None if the side has no reward."""
    bin_totals = state.sum(axis=0)
    groups = build_nested_groups(bin_totals[:, EXPOSURE], is_favored=is_favored)
    groups = groups[groups @ bin_totals[:, EVENTS] > 0]
    if not len(groups):
        return None
    # Both have shape (groups, age bins, sums).
    inside = np.einsum("gb,abs->gas", groups, state)
    outside = np.einsum("gb,abs->gas", 1 - groups, state)
    cumulative_exposures = np.append(0, state[:, :, EXPOSURE].sum(axis=1).cumsum())
    age_edges = cumulative_exposures / cumulative_exposures[-1]
    curves = _compute_arrival_curves(age_edges)

    # Dividing by this gives sums whose variance equals their mean, as for counts.
    dispersions = np.maximum(
        inside[:, :, square_column].sum(axis=1) / inside[:, :, sum_column].sum(axis=1),
        bin_totals[:, square_column].sum() / bin_totals[:, sum_column].sum(),
    )[:, None]
    counts = inside[:, :, sum_column] / dispersions
    other_counts = outside[:, :, sum_column] / dispersions
    exposures = inside[:, :, EXPOSURE]
    other_exposures = outside[:, :, EXPOSURE]
    # The rate must fall, and by more than in the other slots: a fall that all slots share can't change the lift's sign.
    log_ratios = np.minimum(
        _compute_absolute_log_ratios(counts, exposures, curves),
        _compute_relative_log_ratios(counts, other_counts, (exposures + _TINY) / (other_exposures + _TINY), curves),
    )

    tested_mask = counts.sum(axis=1) >= _MIN_GROUP_EVENTS
    tested_mask[0] = True
    excess_masses = groups @ (bin_totals[:, EXPOSURE] * np.abs(EXCESS_BIN_EDGES))
    majority_mask = excess_masses >= excess_masses[0] / 2
    group, curve = np.unravel_index(np.where(tested_mask[:, None], log_ratios, -np.inf).argmax(), log_ratios.shape)

    youngest, oldest = _compute_quarter_rates(counts[group], exposures[group], age_edges)
    other_youngest, other_oldest = _compute_quarter_rates(other_counts[group], other_exposures[group], age_edges)
    mean_rate = counts[group].sum() / exposures[group].sum()
    missing_ratio = max(oldest / mean_rate, curves[curve, -1] / np.average(curves[curve], weights=exposures[group])) - 1
    return AgeDecline(
        is_favored=is_favored,
        log_e_value=_average_log_ratios(log_ratios[tested_mask]),
        unbounded_log_e_value=_average_log_ratios(log_ratios[majority_mask, _UNBOUNDED_CURVES]),
        ratio=youngest / oldest / min(other_youngest / other_oldest, 1.0),
        sign=int(math.copysign(1, fit.rewards.mean)) * (1 if is_favored else -1),
        lift_shift=float(abs(groups[0] @ bin_totals[:, LIFT_TERM]) * missing_ratio / fit.weights.s[0]),
    )


def _compute_arrival_curves(age_edges: Floats) -> Floats:
    """Return each curve's mean in each age bin, shape (curves, age bins). An age is a quantile of the decisions."""
    integrals = -np.diff(np.exp(-age_edges / _MEAN_DELAYS)) * _MEAN_DELAYS
    return np.asarray(1 - _SLOW_FRACTIONS * integrals / np.maximum(np.diff(age_edges), _TINY))


def _compute_absolute_log_ratios(counts: Floats, exposures: Floats, curves: Floats) -> Floats:
    """Return the log-likelihood ratio of the rewards' ages, given their number; shape (groups, curves)."""
    mean_fractions = exposures @ curves.T / exposures.sum(axis=1, keepdims=True)
    return np.asarray(counts @ np.log(curves).T - counts.sum(axis=1, keepdims=True) * np.log(mean_fractions))


def _compute_relative_log_ratios(counts: Floats, other_counts: Floats, odds: Floats, curves: Floats) -> Floats:
    """Return the log-likelihood ratio given the total at each age, which cancels seasonality; shape (groups, curves).

    A reward is in the group with odds of `odds` times the curve times a constant, which Newton's method fits. The first
    three arguments have shape (groups, age bins).
    """
    group_counts = counts[:, None, :]
    total_counts = group_counts + other_counts[:, None, :]
    group_totals = group_counts.sum(axis=2, keepdims=True)
    # The first curve is the null hypothesis.
    curves = np.vstack([np.ones(curves.shape[1]), curves])
    mean_odds = (group_totals + _TINY) / (other_counts.sum(axis=1)[:, None, None] + _TINY)
    log_odds = np.log(odds[:, None, :] * curves)
    log_odds += np.log(mean_odds) - np.median(log_odds, axis=2, keepdims=True)
    for _ in range(_NEWTON_STEP_COUNT):
        probabilities = 1 / (1 + np.exp(-log_odds))
        expected_counts = total_counts * probabilities
        information = (expected_counts * (1 - probabilities)).sum(axis=2, keepdims=True) + _TINY
        log_odds += ((group_totals - expected_counts.sum(axis=2, keepdims=True)) / information).clip(-2, 2)
    log_likelihoods = (group_counts * log_odds - total_counts * np.logaddexp(0, log_odds)).sum(axis=2)
    return np.asarray(log_likelihoods[:, 1:] - log_likelihoods[:, :1])


def _compute_quarter_rates(counts: Floats, exposures: Floats, age_edges: Floats) -> tuple[float, float]:
    """Return the rates of about the youngest and the oldest quarter, with half a reward added so that neither is 0."""
    centers = (age_edges[:-1] + age_edges[1:]) / 2
    youngest, oldest = (
        float((counts[mask].sum() + 0.5) / (exposures[mask].sum() + _TINY))
        for mask in (centers <= max(0.25, centers[0]), centers >= min(0.75, centers[-1]))
    )
    return youngest, oldest


def _average_log_ratios(log_ratios: Floats) -> float:
    return float(compute_log_mean_exp(log_ratios.ravel(), log_ratios.size))
