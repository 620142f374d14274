"""An estimator is a formula over the sums of named terms. Its variance is derived from that formula."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from truedraw_audit.aggregates.terms import ROWS, Term
from truedraw_audit.core.arrays import Array

# The sum of each term that an estimator declares, shape (..., slots). Values are complex during differentiation.
type TermSums = Mapping[Term, Array]


@dataclass(frozen=True)
class Estimator:
    # The key in JSON reports.
    name: str
    terms: tuple[Term, ...]
    # Returns each slot's contribution to the value, shape (..., slots). It is differentiated by a complex step, so it
    # may use only arithmetic and `safe_divide`.
    compute_slot_values: Callable[[TermSums], Array]
    # "score" for a self-normalised estimator, which stays near the reward range; None for no interval.
    interval: Literal["score", "normal"] | None
    # Whether its weights are capped at the clip, which limits the effect of one row.
    clips_weights: bool = False

    @property
    def uses_model(self) -> bool:
        return any(term.uses_model for term in self.terms)


def safe_divide(numerator: Array | float, denominator: Array | float) -> Array:
    """Divide elementwise, with 0 where the real part of `denominator` is not positive."""
    is_positive = np.asarray(denominator).real > 0
    if np.count_nonzero(is_positive) == is_positive.size:
        return np.asarray(numerator / denominator)
    return np.asarray(np.where(is_positive, numerator, 0) / np.where(is_positive, denominator, 1))


def get_decision_count(sums: TermSums) -> Array:
    """Return the sample weight of all decisions, shape (..., 1)."""
    return sums[ROWS][..., :1]


def compute_slot_fractions(sums: TermSums) -> Array:
    """Return the fraction of the decisions that have each slot, shape (..., slots)."""
    return safe_divide(sums[ROWS], get_decision_count(sums))
