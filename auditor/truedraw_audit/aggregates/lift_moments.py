"""The moments of weights and rewards that a lift's confidence interval needs, beyond those of the estimators' terms."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from truedraw_audit.aggregates.accumulators import ElementwiseMax
from truedraw_audit.core.arrays import Floats
from truedraw_audit.core.merging import Mergeable

# Larger weights are capped, so that sums of their cubes stay finite.
_MAX_DEVIATION = 1e50


@dataclass(frozen=True, eq=False)
class WeightProducts(Mergeable):
    """Sums of products of several policies' weights on the same rows, with s the sample weight.

    Index 0 stands for the constant x = 1, and index i + 1 for x = w - 1 of policy i. Subtracting 1 avoids
    cancellation for targets that are close to the logging policy.
    """

    # The sum of s x_a x_b, shape (slots, policies + 1, policies + 1).
    second: Floats
    # The sum of s x_a^2 x_b, of the same shape.
    third: Floats
    # The maximum of s |x_a|, shape (slots, policies + 1).
    max_deviation: ElementwiseMax

    @classmethod
    def from_weights(
        cls,
        sample_weights: Floats,
        weights: Floats,
        slot_count: int,
        multipliers: Floats | None = None,
    ) -> Self:
        """Sum `sample_weights` (rows,) and `weights` (policies, rows, batch slots), padded to `slot_count`.

        `multipliers` are those of `WeightSample`, which all the policies share.
        """
        size = len(weights) + 1
        second, third = np.zeros((2, slot_count, size, size))
        max_deviation = np.zeros((slot_count, size))
        x = np.ones((size, len(sample_weights)))
        is_unweighted = bool((sample_weights == 1).all())
        for slot in range(weights.shape[2]):
            np.subtract(np.minimum(weights[:, :, slot], _MAX_DEVIATION), 1, out=x[1:])
            weighted_x = x if is_unweighted else x * sample_weights
            max_deviation[slot] = np.maximum(weighted_x.max(axis=1), -weighted_x.min(axis=1))
            if multipliers is not None:
                weighted_x = weighted_x * multipliers[:, slot]
            second[slot] = np.dot(weighted_x, x.T)
            third[slot] = np.dot(weighted_x * x, x.T)
        return cls(second, third, ElementwiseMax(max_deviation))


@dataclass(frozen=True, eq=False)
class CentralMoments:
    """Weighted central sums of several columns, each of shape (columns,). Merged by Pébay's (2008) formulas."""

    weight: Floats
    mean: Floats
    second: Floats
    third: Floats

    @classmethod
    def from_columns(cls, columns: Floats, weights: Floats) -> Self:
        """Compute the moments of `columns` (columns, rows) under `weights` (rows,)."""
        total = weights.sum()
        mean = np.einsum("ji,i->j", columns, weights) / total
        deviations = columns - mean[:, None]
        weighted_squares = deviations * deviations * weights
        third = np.einsum("ji,ji->j", weighted_squares, deviations)
        return cls(np.full(len(columns), total), mean, weighted_squares.sum(axis=1), third)

    def take(self, column_indices: list[int], column_count: int) -> Self:
        """Return the columns at `column_indices`, followed by columns of weight 0 up to `column_count`."""
        fields = np.zeros((4, column_count))
        fields[:, : len(column_indices)] = np.array([self.weight, self.mean, self.second, self.third])[
            :, column_indices
        ]
        return type(self)(*fields)

    def __add__(self, other: Self) -> Self:
        weight = self.weight + other.weight
        other_fraction = other.weight / np.where(weight > 0, weight, 1)
        own_fraction = 1 - other_fraction
        difference = other.mean - self.mean
        between = difference**2 * self.weight * other_fraction
        third_shift = 3 * (own_fraction * other.second - other_fraction * self.second)
        third_shift += between * (own_fraction - other_fraction)
        return type(self)(
            weight=weight,
            mean=self.mean + difference * other_fraction,
            second=self.second + other.second + between,
            third=self.third + other.third + difference * third_shift,
        )


@dataclass(frozen=True, eq=False)
class RewardShape(Mergeable):
    """Moments of the rewards. Column 0 is a decision's total reward, and column j + 1 the reward of slot j."""

    # Weighted by the sample weight, and by its square.
    weighted: CentralMoments
    square_weighted: CentralMoments

    @classmethod
    def from_rewards(cls, rewards: Floats, sample_weights: Floats, slot_count: int) -> Self:
        """Compute the moments of `rewards` (rows, batch slots) under positive `sample_weights` (rows,)."""
        # The total of one slot is that slot, so its moments are computed once.
        has_one_slot = rewards.shape[1] == 1
        columns = rewards.T if has_one_slot else np.vstack([rewards.sum(axis=1), rewards.T])
        column_indices = [0, 0] if has_one_slot else list(range(len(columns)))

        def compute_moments(weights: Floats) -> CentralMoments:
            return CentralMoments.from_columns(columns, weights).take(column_indices, slot_count + 1)

        weighted = compute_moments(sample_weights)
        return cls(weighted, weighted if (sample_weights == 1).all() else compute_moments(sample_weights**2))
