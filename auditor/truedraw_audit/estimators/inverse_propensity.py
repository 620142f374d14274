"""Estimators that multiply each reward r by its importance weight w."""

import numpy as np

from truedraw_audit.aggregates.terms import ROWS, WEIGHT, WEIGHTED_REWARD, Term, TermInputs
from truedraw_audit.core.arrays import Array, Floats
from truedraw_audit.estimators.base import Estimator, TermSums, compute_slot_fractions, get_decision_count, safe_divide


def _compute_clipped_reward(inputs: TermInputs) -> Floats:
    if inputs.w.max() <= inputs.clip:
        return inputs.swr
    return inputs.s * np.minimum(inputs.w, inputs.clip) * inputs.r


CLIPPED_REWARD = Term("clipped_reward", _compute_clipped_reward)


def _compute_ips(sums: TermSums) -> Array:
    """The mean of w r (Horvitz and Thompson, 1952). Unbiased where the logging policy supports the target."""
    return safe_divide(sums[WEIGHTED_REWARD], get_decision_count(sums))


def _compute_clipped_ips(sums: TermSums) -> Array:
    """The mean of min(w, clip) r (Ionides, 2008). It trades the reward of the clipped weight for less variance."""
    return safe_divide(sums[CLIPPED_REWARD], get_decision_count(sums))


def _compute_snips(sums: TermSums) -> Array:
    """The sum of w r over the sum of w (Swaminathan and Joachims, 2015). It stays within the reward range."""
    return compute_slot_fractions(sums) * safe_divide(sums[WEIGHTED_REWARD], sums[WEIGHT])


def _compute_mean_weight(sums: TermSums) -> Array:
    """The mean of w over all slots. Its expectation is 1 on any rows that were selected independently of the draw."""
    return safe_divide(sums[WEIGHT], sums[ROWS].sum(axis=-1, keepdims=True))


IPS = Estimator("ips", (ROWS, WEIGHTED_REWARD), _compute_ips, interval="normal")
CLIPPED_IPS = Estimator(
    "clipped_ips", (ROWS, CLIPPED_REWARD), _compute_clipped_ips, interval="normal", clips_weights=True
)
SNIPS = Estimator("snips", (ROWS, WEIGHT, WEIGHTED_REWARD), _compute_snips, interval="score")
# A diagnostic, so reports don't list it with the estimates.
MEAN_WEIGHT = Estimator("mean_weight", (ROWS, WEIGHT), _compute_mean_weight, interval=None)

ESTIMATORS = (IPS, CLIPPED_IPS, SNIPS)
