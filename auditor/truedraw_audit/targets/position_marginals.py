"""The exact probability of each item at each slot of a slate, without enumerating the slates."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from truedraw.policies import EpsilonGreedy, PlackettLuce, Policy
from truedraw.policies.reductions import Floats

# The number of elements in one working array, which should stay in the CPU cache.
_BLOCK_SIZE = 64_000
# An item whose logit is lower by this much never comes first in float64. Larger gaps are clamped to shorten the grid.
_MAX_LOGIT_GAP = 45.0
_MIN_PROBABILITY = 1e-15
_GRID_START = -3.25


def has_exact_marginals(policy: Policy) -> bool:
    """Return whether `compute_position_probabilities` supports `policy`."""
    if not isinstance(policy, EpsilonGreedy | PlackettLuce):
        return False
    is_unrestricted = policy.explore_top is None and policy.explore_slots is None
    return is_unrestricted and (isinstance(policy, EpsilonGreedy) or policy.epsilon == 0)


def compute_position_probabilities(policy: Policy, scores: Floats, slot_count: int) -> Floats:
    """Return the marginal probability of each candidate at each slot.

    Args:
        policy: A policy for which `has_exact_marginals` is true.
        scores: Shape (rows, candidates). A score of -inf marks an ineligible item or padding.
        slot_count: The length of the slate.

    Returns:
        Shape (slots, rows, candidates). A slot is all zeros in a row that has too few items to fill it.

    Raises:
        ValueError: `policy` is not supported.
    """
    if not has_exact_marginals(policy):
        raise ValueError(f"{policy!r} has no exact item-at-position probabilities")
    scores = np.asarray(scores, dtype=np.float64)
    row_count, width = scores.shape
    result = np.zeros((slot_count, row_count, width))
    fillable_count = min(slot_count, width)
    if not fillable_count:
        return result
    block_rows = max(1, 16 * _BLOCK_SIZE // (fillable_count * width))
    for start in range(0, row_count, block_rows):
        block = scores[start : start + block_rows]
        order = np.argsort(-block, axis=1)
        sorted_scores = np.take_along_axis(block, order, axis=1)
        if isinstance(policy, PlackettLuce):
            marginals = _compute_plackett_luce_marginals(policy, sorted_scores, fillable_count)
        elif isinstance(policy, EpsilonGreedy):
            marginals = _compute_epsilon_greedy_marginals(policy.epsilon, sorted_scores, fillable_count)
        result[:fillable_count, np.arange(start, start + len(block))[:, None], order] = marginals
    return result


def _iter_positive_groups(keys: NDArray[np.int64]) -> Iterator[tuple[int, NDArray[np.intp]]]:
    """Yield each key above 0 with the indices of its rows."""
    for key in np.unique(keys[keys > 0]):
        yield int(key), np.flatnonzero(keys == key)


def _compute_epsilon_greedy_marginals(epsilon: float, sorted_scores: Floats, slot_count: int) -> Floats:
    """Return shape (slots, rows, ranks), given scores in descending order."""
    marginals = np.zeros((slot_count, *sorted_scores.shape))
    for item_count, row_indices in _iter_positive_groups((sorted_scores > -np.inf).sum(axis=1)):
        marginals[:, row_indices, :item_count] = _compute_rank_table(epsilon, item_count, slot_count)[:, None]
    # The policy is symmetric in tied items, so each gets the mean probability of their ranks.
    tie_start_mask = np.ones(sorted_scores.shape, dtype=np.bool_)
    tie_start_mask[:, 1:] = sorted_scores[:, 1:] != sorted_scores[:, :-1]
    tie_starts = np.flatnonzero(tie_start_mask)
    tie_sizes = np.diff(tie_starts, append=tie_start_mask.size)
    means: Floats = np.add.reduceat(marginals.reshape(slot_count, -1), tie_starts, axis=1) / tie_sizes
    return np.repeat(means, tie_sizes, axis=1).reshape(marginals.shape)


def _compute_rank_table(epsilon: float, item_count: int, slot_count: int) -> Floats:
    """Return the probability of each rank at each slot, shape (slots, items), when no scores are tied."""
    table = np.zeros((slot_count, item_count))
    # undrawn[k, r]: the probability that the item of rank r is not yet drawn, and k of the r higher-ranked ones are.
    undrawn = np.zeros((slot_count, item_count))
    undrawn[0] = 1
    # higher_counts[k, r]: the number of higher-ranked items that remain in that state.
    higher_counts = np.arange(item_count) - np.arange(slot_count)[:, None]
    for slot in range(min(slot_count, item_count)):
        remaining_count = item_count - slot
        table[slot] = (undrawn * (epsilon / remaining_count + (1 - epsilon) * (higher_counts == 0))).sum(axis=0)
        higher_drawn = undrawn * ((1 - epsilon) * (higher_counts > 0) + epsilon * higher_counts / remaining_count)
        undrawn *= epsilon * (remaining_count - 1 - higher_counts) / remaining_count
        undrawn[1:] += higher_drawn[:-1]
    return table


def _compute_plackett_luce_marginals(policy: PlackettLuce, sorted_scores: Floats, slot_count: int) -> Floats:
    """Return shape (slots, rows, ranks), given scores in descending order.

    A Plackett-Luce slate is the order of independent exponential arrival times, where item i has rate u_i, so

        P(i at slot j) = ∫ u_i exp(-u_i t) P(exactly j others arrive before t) dt.

    The trapezoid rule in x, with log t = x - exp(-x), converges geometrically.
    """
    width = sorted_scores.shape[1]
    log_rates = _compute_log_rates(policy, sorted_scores)
    filled_counts = np.minimum((sorted_scores > -np.inf).sum(axis=1), slot_count)
    # The last of J slots fills at the total rate of the items outside the top J - 1, which sets the end of the grid.
    last_slots = np.maximum(filled_counts - 1, 0)[:, None]
    max_tail_log_rates = np.take_along_axis(log_rates, last_slots, axis=1)
    max_tail_log_rates[filled_counts == 0] = 0
    tail_log_ratios = np.where(np.arange(width) >= last_slots, log_rates - max_tail_log_rates, -np.inf)
    total_tail_log_rates = max_tail_log_rates[:, 0] + np.log(np.maximum(np.exp(tail_log_ratios).sum(axis=1), 1))
    grid_step = min(0.3, 0.75 / math.sqrt(slot_count))
    grid_ends = math.log(slot_count + 7 * math.sqrt(slot_count) + 25) - total_tail_log_rates
    node_counts = np.ceil((grid_ends - _GRID_START) / grid_step).astype(np.int64) + 1

    marginals = np.zeros((slot_count, *sorted_scores.shape))
    # Each row's grid depends on that row alone, so the result does not depend on how rows are batched.
    for node_count, row_indices in _iter_positive_groups(node_counts * (filled_counts > 0)):
        x = _GRID_START + grid_step * np.arange(node_count)
        log_times = x - np.exp(-x)
        quadrature_weights = grid_step * (1 + np.exp(-x))
        # Each item updates `slot_count` values for each row and node, which must be enough to outweigh a numpy call.
        block_rows = max(1, min(_BLOCK_SIZE // (2 * slot_count), 16 * _BLOCK_SIZE // width) // node_count)
        for start in range(0, len(row_indices), block_rows):
            block_indices = row_indices[start : start + block_rows]
            log_hazards = log_rates[block_indices].T[:, :, None] + log_times
            integrals = _integrate_arrivals(log_hazards, quadrature_weights, slot_count)
            marginals[:, block_indices] = integrals.transpose(0, 2, 1)
    marginals[marginals < _MIN_PROBABILITY] = 0
    return marginals


def _compute_log_rates(policy: PlackettLuce, sorted_scores: Floats) -> Floats:
    """Return the normalized log weights. Differences of adjacent scores stay accurate when the top score is huge."""
    gaps = policy.compute_logits(np.stack([sorted_scores[:, :-1], sorted_scores[:, 1:]], axis=-1))[..., 1]
    logits = np.zeros(sorted_scores.shape)
    np.cumsum(np.maximum(gaps, -_MAX_LOGIT_GAP), axis=1, out=logits[:, 1:])
    logits[sorted_scores == -np.inf] = -np.inf
    log_rates: Floats = logits - np.log(np.maximum(np.exp(logits).sum(axis=1, keepdims=True), 1))
    return log_rates


def _integrate_arrivals(log_hazards: Floats, quadrature_weights: Floats, slot_count: int) -> Floats:
    """Return the integral, shape (slots, ranks, rows), given the log cumulative hazards log(u t).

    `log_hazards` has shape (ranks, rows, nodes) and is overwritten. An item is removed from the distribution of the
    arrival count by deconvolution, which is fast, and stable where enough items rank above it. For the few items at
    the head of the ranking, the distribution is built without them instead.
    """
    head_count = min(len(log_hazards), slot_count - 1 + max(0, slot_count - 16))
    np.minimum(log_hazards[:head_count], 5.0, out=log_hazards[:head_count])
    hazards = np.exp(log_hazards, out=log_hazards)
    odds = np.expm1(hazards)
    result = np.empty((slot_count, *hazards.shape[:2]))

    # arrivals[j]: the probability that exactly j items have arrived, at first counting only those after the head.
    arrivals = np.zeros((slot_count, *hazards.shape[1:]))
    arrivals[0] = np.exp(-hazards[head_count:].sum(axis=0))
    for item_odds in odds[head_count:]:
        arrivals[1:] += item_odds * arrivals[:-1]

    hazards *= quadrature_weights
    for rank, other_arrivals in enumerate(_iter_leave_one_out(arrivals, odds[:head_count])):
        result[:, rank] = np.einsum("jrt,rt->jr", other_arrivals, hazards[rank] / (1 + odds[rank]))

    arrivals = _convolve_arrivals(arrivals, odds[:head_count])
    block_ranks = max(1, _BLOCK_SIZE // (4 * odds[0].size))
    for start in range(head_count, len(odds), block_ranks):
        ranks = slice(start, start + block_ranks)
        # The probability that this item has not arrived and exactly `slot` others have.
        undrawn = np.zeros_like(odds[ranks])
        for slot in range(slot_count):
            undrawn *= odds[ranks]
            np.subtract(arrivals[slot], undrawn, out=undrawn)
            result[slot, ranks] = np.vecdot(undrawn, hazards[ranks])
    return result


def _convolve_arrivals(arrivals: Floats, odds: Floats) -> Floats:
    """Return the distribution of the arrival count after adding items that have these `odds` of having arrived."""
    arrivals = arrivals.copy()
    for item_odds in odds:
        arrivals[1:] += item_odds * arrivals[:-1]
        arrivals *= 1 / (1 + item_odds)
    return arrivals


def _iter_leave_one_out(arrivals: Floats, odds: Floats) -> Iterator[Floats]:
    """Yield, for each item in `odds`, `arrivals` convolved with all the other items."""
    if len(odds) == 1:
        yield arrivals
    elif middle := len(odds) // 2:
        yield from _iter_leave_one_out(_convolve_arrivals(arrivals, odds[middle:]), odds[:middle])
        yield from _iter_leave_one_out(_convolve_arrivals(arrivals, odds[:middle]), odds[middle:])
