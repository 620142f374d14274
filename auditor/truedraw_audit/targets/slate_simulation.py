"""Item-at-position probabilities of any slot-by-slot policy, from a few simulated slates for each request.

Each estimate is a mean of the policy's own conditional probabilities, and is unbiased. A request's slates use a shifted
lattice of uniforms, which stratifies every slot, so the result depends on that request alone.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from truedraw.diversity import NO_GROUP
from truedraw.policies import EpsilonGreedy, Policy
from truedraw_audit.core.arrays import Floats, Ints, Mask
from truedraw_audit.targets.slate_sampling import SlateInputs, iter_conditionals

# The number of slates for each request and for each item. Both are powers of 2, so any odd lattice step stratifies.
MARGINAL_SLATE_COUNT = 16
EXPOSURE_SLATE_COUNT = 8
# Epsilon-greedy gets more slates, up to the maximum, until this many explore at each slot. They share most prefixes.
_MIN_EXPLORING_SLATE_COUNT = 4
_MAX_SLATE_COUNT = 256
# Blocks are sized for at most this many distinct prefixes of a request, which is about what the extra slates have.
_MAX_EXPECTED_PREFIX_COUNT = 64
# A matrix product is faster than gathering each slate's probabilities unless it has this many times the terms.
_MAX_PRODUCT_COST = 16
# The number of elements in one working array.
_BLOCK_SIZE = 130_000
# Bounds dominant items x candidates x earlier draws for a request, and so the cost of simulating each separately.
_MAX_DOMINANT_COST = 4_000
# Stands for a probability that is positive, but 0 in every simulated slate.
_UNSAMPLED_PROBABILITY = 1e-100


@dataclass(frozen=True, eq=False)
class _Block:
    """Rows that are simulated together, with their candidates in descending order of score."""

    row_indices: Ints
    inputs: SlateInputs
    # The original column of each candidate, shape (rows, candidates).
    columns: Ints
    # For each slot, the number of leading candidates that can be drawn there.
    widths: list[int]
    slate_count: int


def simulate_marginals(policy: Policy, inputs: SlateInputs) -> Floats:
    """Return each candidate's probability at each slot, shape (slots, rows, candidates), and 0 at a pinned slot."""
    marginals = np.zeros((inputs.pinned_mask.shape[1], *inputs.scores.shape))
    for block in _iter_blocks(policy, inputs, _get_marginal_slate_count(policy)):
        sorted_marginals = np.zeros((len(marginals), len(block.row_indices), block.widths[0]))
        for slot, probabilities, prefix_indices in iter_conditionals(
            policy, block.inputs, block.widths, block.slate_count
        ):
            sorted_marginals[slot, :, : probabilities.shape[1]] = _average_slates(probabilities, prefix_indices)
        marginals[:, block.row_indices[:, None], block.columns[:, : block.widths[0]]] = sorted_marginals
    return marginals


def _average_slates(probabilities: Floats, prefix_indices: Ints) -> Floats:
    """Return each row's mean over its slates, shape (rows, width), given the fields of `SlotConditionals`."""
    row_count, slate_count = prefix_indices.shape
    means: Floats
    if row_count * len(probabilities) > prefix_indices.size * _MAX_PRODUCT_COST:
        means = probabilities[prefix_indices].mean(axis=1)
    else:
        cells = np.arange(row_count)[:, None] * len(probabilities) + prefix_indices
        slate_counts = np.bincount(cells.ravel(), minlength=row_count * len(probabilities))
        means = slate_counts.reshape(row_count, -1) / slate_count @ probabilities
    return means


def simulate_exposures(policy: Policy, inputs: SlateInputs, item_columns: Ints) -> Floats:
    """Return the probability at each slot, shape (rows, slots), of the candidate at `item_columns`, shape (rows,).

    The slates never draw that candidate, and are weighted by the probability of not having drawn it. That is far more
    precise for one item than `simulate_marginals`.
    """
    exposures = np.zeros(inputs.pinned_mask.shape)
    for block in _iter_blocks(policy, inputs, EXPOSURE_SLATE_COUNT):
        item_mask = block.columns == item_columns[block.row_indices, None]
        survival = np.ones((len(item_mask), block.slate_count))
        item_ranks = np.where(item_mask.any(axis=1), item_mask.argmax(axis=1), item_mask.shape[1])
        for slot, probabilities, prefix_indices in iter_conditionals(
            policy, block.inputs, block.widths, block.slate_count
        ):
            rows = np.flatnonzero(item_ranks < probabilities.shape[1])
            item_cells = prefix_indices[rows], item_ranks[rows, None]
            item_probabilities = probabilities[item_cells]
            exposures[block.row_indices[rows], slot] = (survival[rows] * item_probabilities).mean(axis=1)
            survival[rows] *= 1 - item_probabilities
            probabilities[item_cells] = 0
    return exposures


def mark_unsampled_items(policy: Policy, scores: Floats, marginals: Floats) -> None:
    """Make the simulated `marginals` positive wherever no setting of `policy` excludes an item.

    Such an item is then reported as rare, and not as one that the policy can never draw.
    """
    reachable_mask = policy.probabilities(scores) > 0
    for slot, slot_marginals in enumerate(marginals):
        if _get_top_count(policy, slot) is None:
            filled_mask = slot_marginals.any(axis=1, keepdims=True)
            np.maximum(slot_marginals, _UNSAMPLED_PROBABILITY, out=slot_marginals, where=reachable_mask & filled_mask)


def find_dominant_items(policy: Policy, scores: Floats, slot_count: int) -> Mask:
    """Return a mask, shape (rows, candidates), of the items that are nearly always drawn early.

    `simulate_marginals` often has no slate in which such an item remains for a later slot.
    """
    dominant_mask = np.zeros(scores.shape, dtype=bool)
    if is_greedy(policy):
        return dominant_mask
    draw_count = min(slot_count - 1, getattr(policy, "explore_slots", None) or slot_count)
    item_costs = (scores > -np.inf).sum(axis=1) * draw_count
    remaining_scores = scores.copy()
    row_indices = np.arange(len(scores))
    for rank in range(min(draw_count, _MAX_DOMINANT_COST // int(item_costs.min(initial=_MAX_DOMINANT_COST) or 1))):
        probabilities = policy.probabilities(remaining_scores)
        top_columns = remaining_scores.argmax(axis=1)
        is_affordable = (rank + 1) * item_costs <= _MAX_DOMINANT_COST
        is_likely = probabilities[row_indices, top_columns] * draw_count > 0.8
        dominant_mask[row_indices, top_columns] |= is_affordable & is_likely
        remaining_scores[row_indices, top_columns] = -np.inf
    return dominant_mask


def is_greedy(policy: Policy) -> bool:
    return isinstance(policy, EpsilonGreedy) and policy.epsilon == 0


def _get_marginal_slate_count(policy: Policy) -> int:
    """An item that is eligible only after an exploring draw counts as unsupported unless some slate has that draw."""
    slate_count = MARGINAL_SLATE_COUNT
    if isinstance(policy, EpsilonGreedy) and policy.epsilon:
        while slate_count * policy.epsilon < _MIN_EXPLORING_SLATE_COUNT and slate_count < _MAX_SLATE_COUNT:
            slate_count *= 2
    return slate_count


def _iter_blocks(policy: Policy, inputs: SlateInputs, slate_count: int) -> Iterator[_Block]:
    row_count, candidate_count = inputs.scores.shape
    slot_count = inputs.pinned_mask.shape[1]
    top_counts = [_get_top_count(policy, slot) for slot in range(slot_count)]
    chunk_rows = max(1, 4 * _BLOCK_SIZE // candidate_count)
    for start in range(0, row_count, chunk_rows):
        chunk = inputs.take(slice(start, start + chunk_rows))
        columns = np.argsort(-chunk.scores, axis=1, kind="stable")
        chunk = chunk.take_candidates(columns)
        reachable_counts = {top_count: _count_reachable(chunk, top_count) for top_count in set(top_counts)}
        random_mask = np.ones(len(columns), dtype=bool)
        if is_greedy(policy):
            tie_mask = chunk.scores[:, 1:] == chunk.scores[:, :-1]
            random_mask = (tie_mask & (np.arange(1, candidate_count) < reachable_counts[1][:, None])).any(axis=1)
        for row_mask, block_slate_count in ((random_mask, slate_count), (~random_mask, 1)):
            rows = np.flatnonzero(row_mask)
            widths = [int(reachable_counts[top_count][rows].max(initial=1)) for top_count in top_counts]
            block_rows = max(1, _BLOCK_SIZE // (min(block_slate_count, _MAX_EXPECTED_PREFIX_COUNT) * widths[0]))
            for block_start in range(0, len(rows), block_rows):
                indices = rows[block_start : block_start + block_rows]
                yield _Block(start + indices, chunk.take(indices), columns[indices], widths, block_slate_count)


def _get_top_count(policy: Policy, slot: int) -> int | None:
    """Return how many of the best remaining items, ties aside, `policy` can draw at `slot`; None if it can draw any."""
    explore_slots: int | None = getattr(policy, "explore_slots", None)
    if is_greedy(policy) or (explore_slots is not None and slot >= explore_slots):
        return 1
    return getattr(policy, "explore_top", None)


def _count_reachable(inputs: SlateInputs, top_count: int | None) -> Ints:
    """Return how many leading candidates, shape (rows,), contain the best `top_count` eligible ones at any slot."""
    scores = inputs.scores
    counts: Ints = (scores > -np.inf).sum(axis=1)
    if top_count is None:
        return counts
    # Each earlier slot and each pinned item excludes at most one group. An item with none is its own group.
    group_count = top_count + inputs.pinned_mask.shape[1] - 1
    last_ranks = np.full((len(scores), 1), group_count - 1)
    if inputs.rule is not None:
        order = np.argsort(inputs.rule.groups, axis=1, kind="stable")
        sorted_groups = np.take_along_axis(inputs.rule.groups, order, axis=1)
        first_mask = np.empty(scores.shape, dtype=bool)
        is_first = (np.diff(sorted_groups, axis=1, prepend=NO_GROUP) != 0) | (sorted_groups == NO_GROUP)
        np.put_along_axis(first_mask, order, is_first, axis=1)
        pinned_counts = (inputs.rule.pinned_groups != NO_GROUP).sum(axis=1, keepdims=True)
        last_ranks = (first_mask.cumsum(axis=1) < group_count + pinned_counts).sum(axis=1, keepdims=True)
    cutoffs = np.take_along_axis(scores, np.minimum(last_ranks, scores.shape[1] - 1), axis=1)
    reachable_counts: Ints = np.minimum(counts, (scores >= cutoffs).sum(axis=1))
    return reachable_counts
