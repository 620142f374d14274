"""How rewards that were excluded, lost or repeated weigh on a target, as opposed to the log."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.reward_adjustments import (
    EVENT_COUNT,
    IMPORTANCE_WEIGHT,
    REWARD,
    SLOT_COUNT,
    AdjustmentAggregator,
    AdjustmentSums,
    RewardByWeightAggregator,
    UnknownRewardAggregator,
)
from truedraw_audit.aggregates.weighted_batch import Estimand
from truedraw_audit.core.arrays import Floats, Mask
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.diagnostics.reward_faults import RewardFaultCounts, count_reward_faults
from truedraw_audit.diagnostics.reward_tails import has_tail
from truedraw_audit.estimators.bias import LiftBias
from truedraw_audit.estimators.inference import EstimandFit
from truedraw_audit.joins.reward_adjustments import Adjustment

# In the worst case, lost rewards fill the highest-weight slots at this multiple of the log's rate.
_MAX_RELATIVE_RATE = 2.0
# Lost rewards are attributed to the highest-weight slots if those have at most this fraction of the log's rate, and
# lack at least this many rewards.
_MAX_DEPLETED_RATIO = 0.2
_MIN_DEPLETED_COUNT = 20
# The significance level at which unreadable rewards count as concentrated on the target's rows, or on the others.
_CONCENTRATION_ALPHA = 0.005


@dataclass(frozen=True)
class RewardBias:
    """The effect of one kind of fault on one target."""

    # A field name of `RewardFaultCounts`, or "unvalued" for lost rewards that may have any value.
    kind: str
    count: float
    # The absolute value that the target's estimate may lack, in the reward's units.
    missing_value: float
    lift_bias: LiftBias


def list_reward_bias_aggregators(results: PassResults, estimand: Estimand) -> list[Aggregator[Any]]:
    if count_reward_faults(results, estimand.target) == RewardFaultCounts():
        return []
    return [AdjustmentAggregator(estimand), UnknownRewardAggregator(estimand), RewardByWeightAggregator(estimand)]


def compute_reward_biases(results: PassResults, fit: EstimandFit) -> list[RewardBias]:
    """Return the effect of each kind of fault that the log has on the target of `fit`."""
    counts = count_reward_faults(results, fit.estimand.target)
    if counts == RewardFaultCounts() or not fit.mean_weight:
        return []
    by_weight = results[RewardByWeightAggregator(fit.estimand)]
    adjustments = results[AdjustmentAggregator(fit.estimand)]
    if by_weight is None or adjustments is None:
        return []
    totals = by_weight.sums.sum(axis=0)
    event_value = float(totals[REWARD] / totals[EVENT_COUNT]) if totals[EVENT_COUNT] else 0.0
    # SNIPS divides by the sum of the weights, which unsupported mass makes smaller than the row count.
    scale = 1 / (float(fit.weights.s[0]) * min(fit.mean_weight, 1.0))

    # The absent rewards may be the largest ones, and so larger than any in the log, unless every reward is 1 or -1.
    is_binary = not has_tail(fit.rewards.pooled) and math.isclose(abs(event_value), 1)
    unbounded_value = 0.0 if is_binary else math.copysign(math.inf, event_value)

    biases = []
    if sums := adjustments.get(Adjustment.UNCREDITED):
        biases.append(_bound_absent_events("uncredited", counts.uncredited, sums, scale))
    if sums := adjustments.get(Adjustment.UNREADABLE):
        bias = _bound_absent_events("unreadable", counts.unreadable, sums, scale * event_value)
        biases.append(replace(bias, lift_bias=bias.lift_bias + _bound_concentrated_values(sums, fit, unbounded_value)))
    if sums := adjustments.get(Adjustment.REPEATED):
        biases.append(RewardBias("repeated", counts.repeated, 0.0, LiftBias.from_shifts((sums.wa - sums.a) * scale)))
    if unknown := results[UnknownRewardAggregator(fit.estimand)]:
        # Each excluded slot may have had a reward, or none.
        excess = unknown.excess_weight * scale
        slot_mean = float(totals[REWARD] / totals[SLOT_COUNT])
        missing_value = max(excess, 0) * abs(
            event_value - fit.compute_value(fit.model_free_estimator) / fit.mean_slot_count
        )
        lift_bias = LiftBias.from_shifts(excess * (event_value - slot_mean), -excess * slot_mean)
        lift_bias += _bound_concentrated_values(unknown.row_sums, fit, unbounded_value)
        biases.append(RewardBias("unknown", unknown.row_count, missing_value, lift_bias))
    # An excluded decision whose weight can't be computed may have had a reward.
    lost_count = counts.lost + max(counts.unknown - (unknown.row_count if unknown else 0), 0)
    if not event_value:
        return biases
    cumulative_sums = np.cumsum(by_weight.sums[::-1], axis=0)
    event_count = lost_count + counts.excluded_reward / abs(event_value)
    if counts.orphaned and (arrivals := results.metric_profile.arrivals):
        # Orphans of a larger value than the mean event's count as several events.
        relative_value = arrivals.orphan_absolute_reward / arrivals.orphan_count / abs(event_value)
        event_count += counts.orphaned * max(relative_value - 1, 0)
    if event_count:
        biases.append(_bound_lost_events(event_count, cumulative_sums, scale * event_value))
    # Too little is known of malformed rows to allow for them, unless the highest-weight rows lack rewards.
    if missing_weight := _estimate_missing_weight(counts.malformed, cumulative_sums):
        shift = missing_weight * scale * event_value
        biases.append(RewardBias("malformed", counts.malformed, abs(shift), LiftBias.from_shifts(shift)))
    unvalued_count = lost_count - counts.orphaned + counts.malformed
    sparse_mask = cumulative_sums[:, EVENT_COUNT] + 1 < unvalued_count
    if unbounded_value and (_find_depleted_bins(cumulative_sums) & sparse_mask).any():
        biases.append(RewardBias("unvalued", unvalued_count, 0.0, LiftBias.from_shifts(unbounded_value)))
    return biases


def _bound_concentrated_values(sums: AdjustmentSums, fit: EstimandFit, unbounded_value: float) -> LiftBias:
    """Return a bias of `unbounded_value` if the rows of `sums` have significantly higher or lower weights than the log.

    A fault that selects rows by their item may also select them by their value. The test is Bennett's inequality.
    """
    mean_weight = fit.mean_weight
    excess = sums.wa - mean_weight * sums.a
    variance = sums.aa * mean_weight**2 * (float(fit.weights.s[0]) / fit.ess - 1)
    if not unbounded_value or not excess or variance <= 0:
        return LiftBias()
    max_term = mean_weight * sums.aa / sums.a
    if excess > 0:
        max_term = min(float(fit.weights.max_sw.values.max()), math.sqrt(sums.wawa))
    ratio = max_term * abs(excess) / variance
    exponent = variance / max_term**2 * ((1 + ratio) * math.log1p(ratio) - ratio)
    return LiftBias.from_shifts(unbounded_value * excess) if exponent > -math.log(_CONCENTRATION_ALPHA) else LiftBias()


def _bound_absent_events(kind: str, count: float, sums: AdjustmentSums, scale: float) -> RewardBias:
    """Any subset of the events may be real rewards of their decisions."""
    lift_bias = LiftBias.from_shifts(sums.min_shift * scale, sums.max_shift * scale)
    return RewardBias(kind, count, abs(sums.wa * scale), lift_bias)


def _bound_lost_events(count: float, cumulative_sums: Floats, scale: float) -> RewardBias:
    """The events' decisions are unknown. `cumulative_sums` has shape (weight bins, columns), the highest bin first."""
    slot_counts = cumulative_sums[:, SLOT_COUNT]
    event_rate = cumulative_sums[-1, EVENT_COUNT] / slot_counts[-1]
    filled_count = min(count / min(_MAX_RELATIVE_RATE * event_rate, 1.0), slot_counts[-1])
    weight_sums = cumulative_sums[:, IMPORTANCE_WEIGHT]
    filled_weight = np.interp(filled_count, np.append(0, slot_counts), np.append(0, weight_sums))
    max_shift = count * max(filled_weight / filled_count - 1, 0)
    lift_bias = LiftBias.from_shifts(float(max_shift * scale), -count * scale)
    return RewardBias("lost", count, abs(_estimate_missing_weight(count, cumulative_sums) * scale), lift_bias)


def _compute_deficits(cumulative_sums: Floats) -> Floats:
    """Return the number of events that the slots in and above each weight bin lack, at the log's rate."""
    event_rate = cumulative_sums[-1, EVENT_COUNT] / cumulative_sums[-1, SLOT_COUNT]
    return np.asarray(event_rate * cumulative_sums[:, SLOT_COUNT] - cumulative_sums[:, EVENT_COUNT])


def _find_depleted_bins(cumulative_sums: Floats) -> Mask:
    """Return a mask of the weight bins in and above which the slots have almost no reward."""
    deficits = _compute_deficits(cumulative_sums)
    event_counts = cumulative_sums[:, EVENT_COUNT]
    return (event_counts <= _MAX_DEPLETED_RATIO * (event_counts + deficits)) & (deficits >= _MIN_DEPLETED_COUNT)


def _estimate_missing_weight(count: float, cumulative_sums: Floats) -> float:
    """Return the total weight of `count` events, if they explain why the highest-weight slots are depleted; else 0."""
    deficits = _compute_deficits(cumulative_sums)
    depleted_mask = _find_depleted_bins(cumulative_sums) & (deficits <= 2 * count)
    mean_weights = cumulative_sums[depleted_mask, IMPORTANCE_WEIGHT] / cumulative_sums[depleted_mask, SLOT_COUNT]
    return float((np.minimum(deficits[depleted_mask], count) * mean_weights).max(initial=0))
