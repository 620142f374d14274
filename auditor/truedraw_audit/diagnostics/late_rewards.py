"""How rewards that arrive late weigh on a target, as opposed to the log."""

import math
from typing import Any, NamedTuple

import numpy as np

from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.excess_weight_bins import build_nested_groups
from truedraw_audit.aggregates.reward_adjustments import AdjustmentAggregator, PendingEventAggregator
from truedraw_audit.aggregates.weighted_batch import Estimand
from truedraw_audit.core.arrays import SECOND
from truedraw_audit.diagnostics.age_decline import build_age_aggregator
from truedraw_audit.diagnostics.binomial_bounds import compute_binomial_log_ratio
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.estimators.inference import EstimandFit
from truedraw_audit.joins.reward_adjustments import Adjustment

# If nearly all delays are shorter, the rewards carry their decisions' timestamps and not their own.
_MIN_REAL_DELAY = SECOND // 1_000


class LateRewards(NamedTuple):
    # The absent fraction of the target's value, and of the logging policy's.
    target_fraction: float
    log_fraction: float
    # The z-score of the first minus the second.
    z_score: float
    # The change in the lift if they were counted, in the reward's units.
    lift_shift: float


def has_reward_delays(results: PassResults) -> bool:
    arrivals = results.metric_profile.arrivals
    return bool(arrivals and arrivals.delays and arrivals.delays.get_quantile(0.99) > _MIN_REAL_DELAY)


def list_late_reward_aggregators(results: PassResults, estimand: Estimand) -> list[Aggregator[Any]]:
    if has_reward_delays(results):
        return [AdjustmentAggregator(estimand)]
    return list(filter(None, [build_age_aggregator(results, estimand)]))


def measure_late_rewards(results: PassResults, fit: EstimandFit, kind: Adjustment) -> LateRewards | None:
    """Weight the rewards of `kind`, PENDING or OUTSIDE_WINDOW, for the target of `fit`; None if there are none."""
    sums_by_kind = results[AdjustmentAggregator(fit.estimand)]
    sums = sums_by_kind.get(kind) if sums_by_kind else None
    if sums is None or not fit.mean_weight:
        return None
    row_count = float(fit.weights.s[0])
    weight_sum = row_count * fit.mean_weight
    # Sums on the scale of `sums.wa` and `sums.a`, with the late rewards included.
    target_total = fit.compute_value(fit.model_free_estimator) * weight_sum + sums.wa
    log_total = fit.rewards.mean * row_count + sums.a
    if not target_total or not log_total:
        return None
    target_fraction = sums.wa / target_total
    log_fraction = sums.a / log_total
    variance = sums.wawa / target_total**2 - 2 * sums.waa / (target_total * log_total) + sums.aa / log_total**2
    return LateRewards(
        target_fraction=target_fraction,
        log_fraction=log_fraction,
        z_score=(target_fraction - log_fraction) / math.sqrt(variance) if variance > 1e-18 else 0.0,
        lift_shift=sums.wa / weight_sum - sums.a / row_count,
    )


def has_concentrated_pending_events(
    results: PassResults, fit: EstimandFit, *, is_favored: bool, min_z_score: float
) -> bool:
    """Whether significantly many of the slow rewards are above some weight if `is_favored`, or else below it.

    Unlike `LateRewards.z_score` it counts events, so a few large weights or amounts can't inflate its variance. It
    costs a pass.
    """
    state = results[PendingEventAggregator(fit.estimand)]
    if state is None or not state[:, 1].any():
        return False
    event_count, pending_sum, pending_square_sum = state.sum(axis=0)
    # The slow slots may be all but those at the other extreme.
    other_side = build_nested_groups(state[:, 0], is_favored=not is_favored)
    inside = np.vstack([build_nested_groups(state[:, 0], is_favored=is_favored), 1 - other_side]) @ state
    # The number of equally slow rewards whose sum would have the same relative variance.
    total_count = pending_sum**2 / pending_square_sum
    counts = total_count * inside[:, 1] / pending_sum
    # If delays don't depend on the weight, a slow reward is in a group with the same probability as any reward.
    expected_counts = total_count * inside[:, 0] / event_count
    log_ratios = compute_binomial_log_ratio(counts, expected_counts, total_count)[counts > expected_counts]
    return bool(log_ratios.max(initial=0) > min_z_score**2 / 2 + math.log(len(inside)))
