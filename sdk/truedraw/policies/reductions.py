"""Reductions along the last axis, shaped to broadcast against their input.

One request, of shape (K,), reduces to a Python number, because on short rows the call overhead of numpy's general
reductions exceeds the arithmetic. With these functions each policy's formula is written once, for a request and for a
batch of shape (n, K).
"""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Mask = NDArray[np.bool_]

MAX_LIST_LENGTH = 16
"""Up to this length, converting a row to a list is faster than numpy's call overhead."""

# Up to this length, a full sort is faster than a partition.
_MAX_SORT_LENGTH = 128
_MIN_FLOAT = -sys.float_info.max
# An array, because numpy would convert a Python number again for every comparison.
_INELIGIBLE_SCORE = np.array(-np.inf)


def get_eligible_mask(scores: Floats) -> Mask:
    return scores > _INELIGIBLE_SCORE


def count_eligible(scores: Floats) -> int:
    return int(np.count_nonzero(get_eligible_mask(scores)))


def compute_max(scores: Floats) -> float | Floats:
    """Return each row's maximum. It is finite where nothing is eligible, so that `-inf - maximum` is not NaN."""
    if scores.ndim == 1 and len(scores):
        max_score: float = max(scores.tolist()) if len(scores) <= MAX_LIST_LENGTH else scores.item(scores.argmax())
        return max_score if max_score > _MIN_FLOAT else _MIN_FLOAT
    max_scores: Floats = np.maximum.reduce(scores, axis=-1, keepdims=True, initial=_MIN_FLOAT)
    return max_scores


def compute_normalizer(weights: NDArray[Any]) -> float | Floats:
    """Return each row's sum, or 1 where it is 0, for use as a divisor."""
    if weights.ndim == 1:
        return float(np.add.reduce(weights)) or 1.0
    sums: Floats = np.einsum("...k->...", weights, dtype=np.float64)[..., None]
    sums[sums == 0] = 1.0
    return sums


def distribute_mass(mass: float, mask: Mask) -> Floats:
    """Return an array that splits `mass` evenly over the true elements of each row of `mask`."""
    if mask.ndim == 1:
        masses = np.zeros(len(mask))
        (indices,) = mask.nonzero()
        masses[indices] = mass / (len(indices) or 1)
    else:
        masses = mask.astype(np.float64)
        masses *= mass / compute_normalizer(masses)
    return masses


def select_top(scores: Floats, limit: int | None) -> Floats:
    """Return `scores` with all but the `limit` highest of each row set to -inf. Ties go to the lower index."""
    if limit is None or limit >= scores.shape[-1]:
        return scores
    if limit == 1 and scores.ndim == 1:
        top_scores = np.empty(len(scores))
        top_scores.fill(-np.inf)
        index = scores.argmax()
        top_scores[index] = scores[index]
        return top_scores
    return np.where(_get_top_mask(scores, limit), scores, _INELIGIBLE_SCORE)


def find_top_indices(scores: Floats, limit: int) -> NDArray[np.intp]:
    """Return the indices that `select_top` keeps, in increasing order, with shape (..., limit)."""
    return _get_top_mask(scores, limit).nonzero()[-1].reshape(*scores.shape[:-1], limit)


def _get_top_mask(scores: Floats, limit: int) -> Mask:
    top_mask: Mask
    if limit == 1:
        top_mask = np.arange(scores.shape[-1]) == scores.argmax(axis=-1, keepdims=True)
        return top_mask
    partitioned = scores.copy()
    if scores.shape[-1] <= _MAX_SORT_LENGTH:
        partitioned.sort()
    else:
        partitioned.partition(-limit)
    # A 0-dimensional cutoff makes the comparisons of one request faster.
    cutoff = partitioned[..., -limit] if scores.ndim == 1 else partitioned[..., -limit, None]
    top_mask = scores >= cutoff
    if scores.ndim == 1 and len(top_mask.nonzero()[0]) == limit:  # there is no tie to break
        return top_mask
    top_mask = scores > cutoff
    tied_mask = scores == cutoff
    remaining_count = limit - top_mask.sum(axis=-1, keepdims=True)
    top_mask |= tied_mask & (tied_mask.cumsum(axis=-1) <= remaining_count)
    return top_mask
