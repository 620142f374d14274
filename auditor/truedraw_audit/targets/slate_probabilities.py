"""A policy's item-at-position probabilities on a batch: exact where a formula exists, and otherwise simulated."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from truedraw import draw
from truedraw.policies import EpsilonGreedy, PlackettLuce, Policy, Softmax
from truedraw_audit.core.arrays import Floats, Ints, Mask
from truedraw_audit.core.hashing import hash_pair
from truedraw_audit.joins.batch import Batch
from truedraw_audit.joins.candidates import Candidates, gather_columns
from truedraw_audit.joins.slot_distributions import PerRowDistribution, SlotDistribution
from truedraw_audit.targets.position_marginals import compute_position_probabilities, has_exact_marginals
from truedraw_audit.targets.slate_sampling import SlateInputs
from truedraw_audit.targets.slate_simulation import (
    find_dominant_items,
    is_greedy,
    mark_unsampled_items,
    simulate_exposures,
    simulate_marginals,
)

# Separates the simulation's uniforms from the samples and folds that use the same request hashes.
_UNIFORM_STREAM = 0x51A7E
# The number of elements in the marginals from which exposures are gathered.
_BLOCK_SIZE = 2_000_000


def to_slate_policy(policy: Policy) -> Policy:
    """Return the policy that applies `policy` to the remaining items at each slot."""
    if isinstance(policy, Softmax):
        return PlackettLuce(
            policy.temperature, policy.epsilon, transform=policy.transform, explore_top=policy.explore_top
        )
    return policy


def has_position_marginals(policy: Policy | None) -> bool:
    """Return whether `policy` defines a slate. An explicit policy's scores describe one slot only."""
    return isinstance(policy, EpsilonGreedy | Softmax | PlackettLuce)


def compute_row_marginals(policy: Policy, batch: Batch, candidates: Candidates, slot_count: int) -> Floats:
    """Return shape (slots, rows, candidates) for a flat log, whose rows are single positions of a longer slate."""
    if (exact_policy := _find_exact_policy(policy, batch, slot_count)) is not None:
        return compute_position_probabilities(exact_policy, candidates.scores, slot_count)
    pinned_mask = np.zeros((len(batch), slot_count), dtype=bool)
    return simulate_marginals(policy, SlateInputs(candidates.scores, pinned_mask, _hash_uniforms(batch, slot_count)))


def compute_slate_marginals(
    policy: Policy, batch: Batch, candidates: Candidates, row_indices: Ints | slice = slice(None)
) -> Floats:
    """Return each candidate's probability at each slot of the rows at `row_indices`, shape (slots, rows, candidates).

    The values at a pinned slot are undefined.
    """
    if (exact_policy := _find_exact_policy(policy, batch, batch.slot_count)) is None:
        inputs = _build_inputs(batch, candidates, _recover_row_uniforms(batch))
        return simulate_marginals(policy, inputs.take(row_indices))
    scores = batch.get_unpinned_scores(candidates)[row_indices]
    marginals = compute_position_probabilities(exact_policy, scores, batch.slot_count)
    if not batch.pinned_mask.any():
        return marginals
    return marginals[batch.prior_draw_counts[row_indices].T, np.arange(len(scores))]


def compute_logging_marginals(policy: Policy, batch: Batch, row_indices: Ints | slice) -> Floats:
    """Return `compute_slate_marginals` for the rows that `policy` logged, with each dominant item simulated alone."""
    assert batch.candidates is not None
    marginals = compute_slate_marginals(policy, batch, batch.candidates, row_indices)
    if _find_exact_policy(policy, batch, batch.slot_count) is None:
        inputs = _build_inputs(batch, batch.candidates, _hash_uniforms(batch, batch.slot_count)).take(row_indices)
        rows, columns = np.nonzero(_get_dominant_mask(batch)[row_indices])
        marginals[:, rows, columns] = simulate_exposures(policy, inputs.take(rows), columns).T
        mark_unsampled_items(policy, inputs.scores, marginals)
    return marginals


def refine_dominant_items(
    batch: Batch, marginals: list[SlotDistribution], compute_exposures: Callable[[Batch, Ints, Ints], Floats]
) -> list[SlotDistribution]:
    """Return a policy's `marginals`, with each logged item that is dominant taking its probability from its exposures.

    The logging policy defines the dominant items for every policy, so that both sides of a weight share uniforms.
    """
    if batch.candidates is None or not (simulated_mask := _get_simulated_mask(batch)).any():
        return marginals
    pair_mask = gather_columns(_get_dominant_mask(batch), _get_logged_columns(batch), False) & simulated_mask[:, None]
    if not pair_mask.any():
        return marginals
    rows, slots = np.nonzero(pair_mask)
    probabilities = np.array([marginal.logged_item_probability for marginal in marginals])
    probabilities[slots, rows] = compute_exposures(batch, rows, slots)[np.arange(len(slots)), slots]
    return [SlotDistribution(probabilities[slot], marginal.distribution) for slot, marginal in enumerate(marginals)]


def compute_slate_exposures(
    policy: Policy, batch: Batch, candidates: Candidates, row_indices: Ints, slots: Ints
) -> Floats:
    """Return `Target.compute_exposures` for `policy` on `candidates`."""
    inputs = _build_inputs(batch, candidates, _hash_uniforms(batch, batch.slot_count))
    exact_policy = _find_exact_policy(policy, batch, batch.slot_count)
    uniforms = None if exact_policy else _recover_pair_uniforms(batch, row_indices, slots)
    exposures = np.zeros((len(row_indices), batch.slot_count))
    block_size = max(1, _BLOCK_SIZE // (batch.slot_count * candidates.items.shape[1]))
    # In row order, so that the pairs of a row share its exact marginals.
    pair_order = np.flatnonzero(batch.drawn_mask[row_indices, slots])
    pair_order = pair_order[np.argsort(row_indices[pair_order], kind="stable")]
    for start in range(0, len(pair_order), block_size):
        pairs = pair_order[start : start + block_size]
        rows = row_indices[pairs]
        pair_inputs = inputs.take(rows)
        pair_candidates = Candidates(candidates.items[rows], pair_inputs.scores)
        columns = pair_candidates.find_item_columns(batch.items[rows, slots[pairs]])
        if uniforms is not None:
            exposures[pairs] = simulate_exposures(policy, replace(pair_inputs, uniforms=uniforms[pairs]), columns)
        elif exact_policy is not None:
            by_draw = _compute_exact_exposures(exact_policy, inputs.scores, rows, columns, batch.slot_count)
            exposures[pairs] = np.take_along_axis(by_draw, batch.prior_draw_counts[rows], axis=1)
    return apply_pinned_slots(exposures, batch, row_indices, slots)


def apply_pinned_slots(exposures: Floats, batch: Batch, row_indices: Ints, slots: Ints) -> Floats:
    """Return `exposures`, shape (pairs, slots), with each pinned item at its own slot and no other item there."""
    pinned_mask = batch.pinned_mask[row_indices]
    own_slot_mask = np.arange(batch.slot_count) == slots[:, None]
    return np.where(pinned_mask, own_slot_mask, exposures * batch.drawn_mask[row_indices, slots, None])


def _compute_exact_exposures(policy: Policy, scores: Floats, rows: Ints, columns: Ints, draw_count: int) -> Floats:
    """Return the probability of each item `scores[rows, columns]` at each draw, shape (pairs, draws)."""
    exposures: Floats
    if is_greedy(policy):
        # An item is equally likely at each rank that the items with its score occupy.
        pair_scores = scores[rows]
        item_scores = gather_columns(pair_scores, columns, -np.inf)[:, None]
        tie_offsets = np.arange(draw_count) - (pair_scores > item_scores).sum(axis=1, keepdims=True)
        tie_sizes = np.maximum((pair_scores == item_scores).sum(axis=1, keepdims=True), 1)
        exposures = ((tie_offsets >= 0) & (tie_offsets < tie_sizes) & (item_scores > -np.inf)) / tie_sizes
    else:
        unique_rows, pair_rows = np.unique(rows, return_inverse=True)
        marginals = compute_position_probabilities(policy, scores[unique_rows], draw_count)
        exposures = (marginals[:, pair_rows, columns] * (columns >= 0)).T
    return exposures


def _find_exact_policy(policy: Policy, batch: Batch, slot_count: int) -> Policy | None:
    """Return a policy with exact marginals that equals `policy` on the first `slot_count` slots, or None."""
    policy = to_slate_policy(policy)
    if isinstance(policy, EpsilonGreedy | PlackettLuce) and (policy.explore_slots or 0) >= slot_count:
        policy = replace(policy, explore_slots=None)
    return policy if has_exact_marginals(policy) and not batch.has_diversity_rule else None


def _build_inputs(batch: Batch, candidates: Candidates, uniforms: Floats) -> SlateInputs:
    return SlateInputs(
        batch.get_unpinned_scores(candidates), batch.pinned_mask, uniforms, batch.get_diversity_rule(candidates)
    )


def _hash_uniforms(batch: Batch, slot_count: int) -> Floats:
    """Return uniforms, shape (rows, slots), that depend only on the request and are independent of its draw."""

    def compute() -> Floats:
        seeds = hash_pair(batch.request_hashes, _UNIFORM_STREAM)
        return np.column_stack([draw.compute_uniform(seeds, slot) for slot in range(slot_count)])

    return batch.get_cached(("hashed_uniforms", slot_count), compute)


def _get_simulated_mask(batch: Batch) -> Mask:
    """Return a mask of the rows whose logging policy has simulated marginals."""
    simulated_mask = np.zeros(len(batch), dtype=bool)
    if batch.candidates is not None:
        for policy, row_indices in batch.policies:
            simulated_mask[row_indices] = policy is not None and not _find_exact_policy(policy, batch, batch.slot_count)
    return simulated_mask


def _get_dominant_mask(batch: Batch) -> Mask:
    """Return a mask, shape (rows, candidates), of the items that are dominant under each row's logging policy."""

    def compute() -> Mask:
        assert batch.candidates is not None
        scores = batch.get_unpinned_scores(batch.candidates)
        dominant_mask = np.zeros(scores.shape, dtype=bool)
        for policy, row_indices in batch.policies:
            assert policy is not None
            dominant_mask[row_indices] = find_dominant_items(policy, scores[row_indices], batch.slot_count)
        return dominant_mask

    return batch.get_cached("dominant_items", compute)


def _iter_logged_distributions(batch: Batch) -> Iterator[tuple[int, PerRowDistribution]]:
    for slot, slot_distribution in enumerate(batch.recomputed_distributions or ()):
        assert isinstance(slot_distribution.distribution, PerRowDistribution)
        yield slot, slot_distribution.distribution


def _get_logged_columns(batch: Batch) -> Ints:
    """Return the column of each logged item among the logged candidates, or -1; shape (rows, slots)."""
    return np.column_stack([logged.logged_item_columns for _, logged in _iter_logged_distributions(batch)])


def _recover_row_uniforms(batch: Batch) -> Floats:
    """Return uniforms, shape (rows, slots), that draw the logged slate, where the logging marginals are simulated.

    The logged slate is then one of the simulated ones, and as likely to be any of them. A logged item therefore never
    gets probability 0, and dividing by its simulated probability adds no bias. Targets share the uniforms, so most
    of the simulation noise cancels in the weights of a target near the logging policy.
    """
    if not _get_simulated_mask(batch).any():
        return _hash_uniforms(batch, batch.slot_count)
    return batch.get_cached("recovered_uniforms", lambda: _invert_logged_draws(batch))


def _invert_logged_draws(batch: Batch) -> Floats:
    simulated_mask = _get_simulated_mask(batch)
    uniforms = _hash_uniforms(batch, batch.slot_count).copy()
    for slot, logged in _iter_logged_distributions(batch):
        scores = logged.candidates.scores
        item_scores = gather_columns(scores, logged.logged_item_columns, np.inf)[:, None]
        earlier_tie_mask = (scores == item_scores) & (np.arange(scores.shape[1]) < logged.logged_item_columns[:, None])
        interval_starts = np.einsum("ik,ik->i", logged.probabilities, (scores > item_scores) | earlier_tie_mask)
        interval_widths = gather_columns(logged.probabilities, logged.logged_item_columns, 0.0)
        recovered = interval_starts + uniforms[:, slot] * interval_widths
        uniforms[:, slot] = np.where(simulated_mask & batch.drawn_mask[:, slot], recovered, uniforms[:, slot])
    return uniforms


def _recover_pair_uniforms(batch: Batch, row_indices: Ints, slots: Ints) -> Floats:
    """Return `_recover_row_uniforms` for slates that avoid each pair's item, shape (pairs, slots).

    They draw the logged items before the pair's slot, and are independent of the log from that slot on. The inverse
    of any weighted sum of the item's exposures is then unbiased, as in conditional importance sampling.
    """
    uniforms = _hash_uniforms(batch, batch.slot_count)[row_indices]
    simulated_mask = _get_simulated_mask(batch)[row_indices]
    if batch.candidates is None or not simulated_mask.any():
        return uniforms
    row_uniforms = _recover_row_uniforms(batch)
    logged_columns = _get_logged_columns(batch)
    item_columns = logged_columns[row_indices, slots]
    item_scores = batch.candidates.scores[row_indices, item_columns]
    for slot, logged in _iter_logged_distributions(batch):
        drawn_columns = logged_columns[row_indices, slot]
        drawn_scores = batch.candidates.scores[row_indices, drawn_columns]
        precedes_draw = (item_scores > drawn_scores) | ((item_scores == drawn_scores) & (item_columns < drawn_columns))
        # The item's interval is removed from the distribution function, and the rest is rescaled.
        item_probabilities = logged.probabilities[row_indices, item_columns]
        shifted = row_uniforms[row_indices, slot] - item_probabilities * precedes_draw
        pair_mask = simulated_mask & (slot < slots) & (item_probabilities < 1)
        np.divide(shifted, 1 - item_probabilities, out=uniforms[:, slot], where=pair_mask)
    return uniforms
