"""The mean, variance and range of the rewards at each slot."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from truedraw_audit.aggregates.accumulators import MinMax, Moments
from truedraw_audit.core.arrays import Floats
from truedraw_audit.core.merging import Mergeable, MergeableDict, merge_all


@dataclass(frozen=True, eq=False)
class RewardMoments(Mergeable):
    row_count: int
    # Weighted by the sample weight, and by its square.
    weighted_moments: Moments
    squared_weight_moments: Moments
    absolute_sum: float
    value_range: MinMax

    @property
    def mean(self) -> float:
        return float(self.weighted_moments.mean[0])

    @property
    def variance(self) -> float:
        return self.squared_weight_moments.sum_squares_about(self.mean) / self.weighted_moments.weight

    @cached_property
    def event_rate(self) -> float:
        """The effective fraction of rows with a reward event: for clicks, min(click rate, 1 - click rate)."""
        low = self.value_range.low
        high = self.value_range.high
        if low == high:
            return 0.0
        weight = self.weighted_moments.weight
        # The sum of absolute deviations from each value that could mean "no event".
        deviation_sums = (
            (low, weight * (self.mean - low)),
            (high, weight * (high - self.mean)),
            (0.0, self.absolute_sum),
        )
        return min(
            deviation_sum**2 / (weight * self.squared_weight_moments.sum_squares_about(centre))
            for centre, deviation_sum in deviation_sums
        )


class RewardMomentsBySlot(MergeableDict[int, RewardMoments]):
    """It must not change after one of its cached properties is read."""

    @cached_property
    def pooled(self) -> RewardMoments:
        """The moments of all slots together."""
        pooled = merge_all(self.slots)
        assert pooled is not None
        return pooled

    @property
    def slots(self) -> list[RewardMoments]:
        return [self[slot] for slot in range(len(self))]

    @cached_property
    def slot_fractions(self) -> Floats:
        """The fraction of the decisions that have each slot, shape (slots,)."""
        return np.array([slot.weighted_moments.weight / self[0].weighted_moments.weight for slot in self.slots])

    @cached_property
    def mean(self) -> float:
        """The mean reward of a decision."""
        return float(self.slot_fractions @ [slot.mean for slot in self.slots])


def compute_reward_moments(rewards: Floats, sample_weights: Floats) -> RewardMomentsBySlot:
    """Compute the moments of `rewards`, shape (rows, slots), under `sample_weights`, shape (rows,)."""
    is_unweighted = bool((sample_weights == 1).all())
    moments_by_slot = RewardMomentsBySlot()
    for slot, slot_rewards in enumerate(rewards.T):
        column = slot_rewards[:, None]
        moments = Moments.from_matrix(column, sample_weights)
        moments_by_slot[slot] = RewardMoments(
            row_count=len(slot_rewards),
            weighted_moments=moments,
            squared_weight_moments=moments if is_unweighted else Moments.from_matrix(column, sample_weights**2),
            absolute_sum=float((sample_weights * np.abs(slot_rewards)).sum()),
            value_range=MinMax(float(slot_rewards.min()), float(slot_rewards.max())),
        )
    return moments_by_slot
