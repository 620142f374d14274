"""Importance weights that are known for every slot, or only for a sample."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from truedraw_audit.core.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class WeightSample:
    """The importance weights of all rewarded slots, and of all or a sample of the others. Shape (rows, slots)."""

    # 1 for a slot outside the sample.
    weights: Floats
    # The inverse of each slot's probability of being in the sample, and 0 outside it. None if all slots are in it.
    multipliers: Floats | None
    # Rescaled so that their expected mean over a row's slots is the target's supported mass.
    normalized_weights: Floats

    @classmethod
    def from_all_weights(cls, weights: Floats) -> Self:
        return cls(weights, None, weights)

    @classmethod
    def stack(cls, samples: Sequence[Self]) -> Self:
        """Return `samples` along a new first axis, without their normalization."""
        weights = np.array([sample.weights.T for sample in samples]).mT
        if all(sample.multipliers is None for sample in samples):
            return cls.from_all_weights(weights)
        multipliers = np.array([sample.expand(np.ones(sample.weights.shape)).T for sample in samples]).mT
        return cls(weights, multipliers, weights)

    def expand(self, values: Floats) -> Floats:
        """Return `values`, which broadcast to (rows, slots), so scaled that their sum estimates that over all slots."""
        return values if self.multipliers is None else values * self.multipliers

    def take(self, row_indices: Ints | slice) -> Self:
        multipliers = None if self.multipliers is None else self.multipliers[..., row_indices, :]
        weights = self.weights[..., row_indices, :]
        is_rescaled = self.normalized_weights is not self.weights
        return type(self)(
            weights, multipliers, self.normalized_weights[..., row_indices, :] if is_rescaled else weights
        )
