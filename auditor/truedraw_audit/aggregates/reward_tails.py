"""The largest rewards on each side of a target's lift over the logging policy."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.weighted_batch import Estimand, WeightedBatch
from truedraw_audit.core.arrays import Floats
from truedraw_audit.core.merging import Mergeable

MAX_TAIL_SIZE = 200
# Propensities stored in float32 give a policy weights this far from 1 against itself.
_WEIGHT_TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False)
class RewardTail:
    """The rewards whose term in the lift, `sample_weight * (weight - 1) * reward`, has one sign."""

    reward_count: int
    # The `MAX_TAIL_SIZE + 1` largest absolute rewards, in descending order.
    largest_rewards: Floats
    max_absolute_term: float

    @classmethod
    def from_terms(cls, terms: Floats, rewards: Floats) -> Self:
        return cls(len(rewards), _select_largest(np.abs(rewards)), float(np.abs(terms).max(initial=0)))

    def __add__(self, other: Self) -> Self:
        return type(self)(
            reward_count=self.reward_count + other.reward_count,
            largest_rewards=_select_largest(np.concatenate([self.largest_rewards, other.largest_rewards])),
            max_absolute_term=max(self.max_absolute_term, other.max_absolute_term),
        )


def _select_largest(values: Floats) -> Floats:
    return np.sort(values)[::-1][: MAX_TAIL_SIZE + 1].copy()


@dataclass(frozen=True, eq=False)
class RewardTailState(Mergeable):
    positive: RewardTail
    negative: RewardTail


@dataclass(frozen=True)
class RewardTailAggregator(Aggregator[RewardTailState]):
    estimand: Estimand

    def aggregate_batch(self, weighted_batch: WeightedBatch) -> RewardTailState:
        batch = weighted_batch.batch
        indices = batch.get_rewarded_indices(self.estimand.metric)
        rewards = batch.get_rewards(self.estimand.metric).ravel("F").take(indices)
        excess_weights = weighted_batch.get_weight_sample(self.estimand).weights.ravel("F").take(indices) - 1
        # An index modulo the row count is its row.
        terms = weighted_batch.get_sample_weights(self.estimand).take(indices, mode="wrap") * excess_weights * rewards
        terms *= np.abs(excess_weights) > _WEIGHT_TOLERANCE
        positive, negative = (
            RewardTail.from_terms(terms.compress(mask), rewards.compress(mask)) for mask in (terms > 0, terms < 0)
        )
        return RewardTailState(positive, negative)
