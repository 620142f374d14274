"""Draws a validated batch, in chunks of requests that have similar numbers of candidates."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from truedraw.batch_validation import Batch, ScoreRows
from truedraw.diversity import DiversityRule
from truedraw.policies import Policy
from truedraw.policies.reductions import Floats, Mask, get_eligible_mask
from truedraw.slate import draw_slates, list_open_slots

# Keeps a chunk's intermediate arrays in the CPU cache, and bounds the memory that padding takes.
_MAX_CHUNK_SCORES = 2**15


@dataclass(frozen=True, kw_only=True)
class BatchDraw:
    """Each list has one element for each request. Pinned slots are not included."""

    candidate_indices: list[list[int]]
    propensities: list[list[float]]
    eligible_counts: list[int]


def draw_batch(policy: Policy, batch: Batch, seeds: list[bytes], slots: int) -> BatchDraw:
    """Draw `slots` positions for each request of `batch`, given each request's seed."""
    seed_array = np.frombuffer(b"".join(seeds), dtype=">u8").astype(np.uint64)
    request_order: list[int] = []
    candidate_indices: list[list[int]] = []
    propensities: list[list[float]] = []
    eligible_counts: list[int] = []
    for request_indices, scores in _iter_chunks(batch.remaining_scores):
        chunk_eligible_counts = np.count_nonzero(get_eligible_mask(scores), axis=-1)
        pinned = [batch.pinned[index] for index in request_indices]
        rule = None
        drawable_counts = chunk_eligible_counts
        if batch.groups:
            rules = {index: batch.groups[index].rule for index in request_indices}
            rule = DiversityRule.from_requests(list(rules.values()))
            drawable_counts = np.array([rules[index].count_drawable(batch.remaining_scores[index]) for index in rules])
        open_mask = _build_open_mask(slots, pinned, drawable_counts)
        chunk_indices, chunk_propensities = draw_slates(policy, scores, seed_array[request_indices], open_mask, rule)
        request_order += request_indices
        candidate_indices += _list_rows(chunk_indices, open_mask)
        propensities += _list_rows(chunk_propensities, open_mask)
        eligible_counts += chunk_eligible_counts.tolist()
    positions = np.argsort(request_order, kind="stable").tolist()
    return BatchDraw(
        candidate_indices=[candidate_indices[position] for position in positions],
        propensities=[propensities[position] for position in positions],
        eligible_counts=[eligible_counts[position] for position in positions],
    )


def _iter_chunks(scores: ScoreRows) -> Iterator[tuple[list[int], Floats]]:
    """Yield request indices and their scores, of shape (requests, K) and padded with -inf."""
    if isinstance(scores, np.ndarray):
        order = list(range(len(scores)))
    else:
        order = sorted(range(len(scores)), key=lambda index: len(scores[index]), reverse=True)
    start = 0
    while start < len(order):
        width = len(scores[order[start]])
        end = start + max(1, _MAX_CHUNK_SCORES // max(1, width))
        request_indices = order[start:end]
        if isinstance(scores, np.ndarray):
            chunk = scores[start:end]
        else:
            chunk = np.full((len(request_indices), width), -math.inf)
            for row, index in enumerate(request_indices):
                chunk[row, : len(scores[index])] = scores[index]
        yield request_indices, chunk
        start = end


def _build_open_mask(slots: int, pinned: list[dict[int, Any]], eligible_counts: NDArray[np.intp]) -> Mask:
    """Return which positions of each request to draw, with shape (requests, at most `slots`)."""
    width = min(slots, int(eligible_counts.max()) + max(map(len, pinned)))
    open_mask: Mask = np.arange(width) < eligible_counts[:, None]
    for row, pinned_items in enumerate(pinned):
        if pinned_items:
            open_mask[row] = False
            open_mask[row, list_open_slots(slots, pinned_items, int(eligible_counts[row]))] = True
    return open_mask


def _list_rows(values: NDArray[Any], mask: Mask) -> list[list[Any]]:
    """Return each row of `values` as a list of the elements where `mask` is true."""
    rows: list[list[Any]] = values.tolist()
    for row in np.flatnonzero(~mask.all(axis=-1)).tolist():
        rows[row] = values[row, mask[row]].tolist()
    return rows
