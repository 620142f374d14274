"""Probabilities that the caller computed."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from truedraw.errors import ArgumentError
from truedraw.policies.base import Policy, reject_negative_scores
from truedraw.policies.reductions import Floats, get_eligible_mask

# Allows for float32 rounding. A larger difference from 1 means that the scores are not probabilities.
_SUM_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Explicit(Policy):
    """The scores are the probabilities, normalised. One slot. An item at 0 is eligible but can't be drawn."""

    kind: ClassVar[str] = "explicit"

    def compute_masses(self, scores: Floats, slot: int) -> Floats:
        return np.maximum(scores, 0.0)

    def validate_scores(self, scores: Floats) -> None:
        reject_negative_scores(scores, "Explicit")
        total_masses = np.add.reduce(self.compute_masses(scores, 0), -1)
        invalid_mask = abs(total_masses - 1) > _SUM_TOLERANCE
        if invalid_mask if scores.ndim == 1 else invalid_mask.any():
            # A request with no eligible item is valid, and gives an empty decision.
            invalid_totals = np.extract(invalid_mask & get_eligible_mask(scores).any(axis=-1), total_masses)
            if invalid_totals.size:
                raise ArgumentError(f"Explicit needs scores that sum to 1, but these sum to {invalid_totals[0]:.6g}")
