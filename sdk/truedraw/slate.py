"""Sequential sampling of a slate, for one request and for a batch."""

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from truedraw import ids
from truedraw.diversity import NO_GROUP, DiversityRule, GroupTracker
from truedraw.draw import sample_index, sample_indices
from truedraw.errors import ArgumentError
from truedraw.ids import CandidateKeys, Id
from truedraw.policies import Ensemble, PlackettLuce, Policy
from truedraw.policies.reductions import Floats, Mask, find_top_indices

# Softmax weights that are reused from an earlier slot may have underflowed relative to an item that has since been
# drawn. That can't affect the result while one remaining weight is above this.
_MIN_MASS = 1e-100
_NO_MASS_MESSAGE = "no probability is left for the candidates that are eligible and not pinned"


def list_open_slots(slots: int, pinned: Collection[int], eligible_count: int) -> list[int]:
    """Return the positions to draw: those that are not pinned, up to `eligible_count` of them."""
    return [slot for slot in range(min(slots, eligible_count + len(pinned))) if slot not in pinned][:eligible_count]


def exclude_pinned(scores: Floats, keys: CandidateKeys, pinned: Mapping[int, Id]) -> Floats:
    """Return a copy of `scores`, of shape (..., K), in which each pinned candidate is ineligible."""
    pinned_keys = set(ids.format_ids(pinned.values(), "a pinned item"))
    key_texts = map(str, keys) if keys and type(keys[0]) is int else keys
    remaining_scores = scores.copy()
    remaining_scores[..., [index for index, key in enumerate(key_texts) if key in pinned_keys]] = -math.inf
    return remaining_scores


def marginalize_members(policy: Ensemble, scores: Floats, keys: CandidateKeys, pinned: Mapping[int, Id]) -> Floats:
    """Return the marginal probabilities, of shape (K,), at the first open slot. `scores` has shape (members, K)."""
    policy.validate_scores(scores)
    if not pinned:
        return policy.compute_marginal(scores, 0)
    (slot,) = list_open_slots(len(pinned) + 1, pinned, eligible_count=1)
    return policy.compute_marginal(exclude_pinned(scores, keys, pinned), slot)


def draw_slate[Item](
    policy: Policy, candidates: list[Item], scores: Floats, seed: int, open_slots: Sequence[int]
) -> tuple[list[Item], list[float]]:
    """Draw one request's slate.

    Args:
        policy: The logging policy.
        candidates: The K items.
        scores: Shape (K,), with at least as many eligible items as `open_slots`.
        seed: The request's seed.
        open_slots: The positions to draw, in increasing order.

    Returns:
        The item at each open slot, and its probability given the items before it.
    """
    plackett_luce = None
    if len(open_slots) > 1:
        if isinstance(policy, PlackettLuce):
            plackett_luce = policy
        if (shortlist := _find_shortlist(policy, scores, len(open_slots))) is None:
            scores = scores.copy()
        else:
            scores = scores[shortlist]
            candidates = [candidates[index] for index in shortlist.tolist()]
    items: list[Item] = []
    propensities: list[float] = []
    weights = scores
    # A lower bound on the number of remaining weights above `_MIN_MASS`.
    reusable_count = 0
    index = 0
    for slot in open_slots:
        if items:
            scores[index] = -math.inf
        if plackett_luce is not None and plackett_luce.can_reuse_weights(slot):
            if reusable_count > 0:
                weights[index] = 0.0
            else:
                weights = plackett_luce.compute_weights(scores)
                reusable_count = int(np.count_nonzero(weights > _MIN_MASS))
            reusable_count -= 1
            masses = plackett_luce.mix_uniform(weights, scores) if plackett_luce.epsilon else weights
        else:
            masses = policy.compute_masses(scores, slot)
        index, total_mass = sample_index(seed, slot, masses)
        if not total_mass >= _MIN_MASS:
            raise ArgumentError(_NO_MASS_MESSAGE)
        items.append(candidates[index])
        propensities.append(masses.item(index) / total_mass)
    return items, propensities


def draw_diverse_slate[Item](
    policy: Policy, candidates: list[Item], scores: Floats, seed: int, open_slots: Sequence[int], rule: DiversityRule
) -> tuple[list[Item], list[float]]:
    """Return `draw_slate` under `rule`, for at most `rule.count_drawable(scores)` open slots.

    The shortlist and reused weights of `draw_slate` don't apply, because an excluded item can become eligible again.
    """
    scores = scores.copy()
    tracker = GroupTracker(rule)
    items: list[Item] = []
    propensities: list[float] = []
    for slot in open_slots:
        masses = policy.compute_masses(tracker.mask_scores(scores, slot), slot)
        index, total_mass = sample_index(seed, slot, masses)
        if not total_mass >= _MIN_MASS:
            raise ArgumentError(_NO_MASS_MESSAGE)
        items.append(candidates[index])
        propensities.append(masses.item(index) / total_mass)
        scores[index] = -math.inf
        tracker.add_draw(slot, rule.groups[index, None])
    return items, propensities


def draw_slates(
    policy: Policy, scores: Floats, seeds: NDArray[np.uint64], open_mask: Mask, rule: DiversityRule | None = None
) -> tuple[NDArray[np.intp], Floats]:
    """Draw for each row of a batch what `draw_slate` would draw.

    Args:
        policy: The logging policy.
        scores: Shape (n, K), padded with -inf.
        seeds: Shape (n,).
        open_mask: Shape (n, slots): which positions of each row to draw.
        rule: The rows' diversity rule, as in `draw_diverse_slate`.

    Returns:
        The candidate indices and the propensities, each of shape (n, slots) and undefined outside `open_mask`.
    """
    indices = np.zeros(open_mask.shape, dtype=np.intp)
    propensities = np.zeros(open_mask.shape)
    open_slots = np.flatnonzero(open_mask.any(axis=0)).tolist()
    shortlist = None
    tracker = rule and GroupTracker(rule)
    if len(open_slots) > 1:
        shortlist = None if rule else _find_shortlist(policy, scores, len(open_slots))
        scores = scores.copy() if shortlist is None else np.take_along_axis(scores, shortlist, axis=-1)
    weights = None
    for slot in open_slots:
        (rows,) = open_mask[:, slot].nonzero()
        if tracker:
            masses = policy.compute_masses(tracker.mask_scores(scores, slot), slot)
        elif isinstance(policy, PlackettLuce) and policy.can_reuse_weights(slot):
            if weights is None or not (weights > _MIN_MASS).any(axis=-1)[rows].all():
                weights = policy.compute_weights(scores)
            masses = policy.mix_uniform(weights, scores) if policy.epsilon else weights
        else:
            masses = policy.compute_masses(scores, slot)
        slot_indices, total_masses = sample_indices(seeds, slot, masses)
        if not (total_masses[rows] >= _MIN_MASS).all():
            raise ArgumentError(_NO_MASS_MESSAGE)
        columns = slot_indices[rows]
        indices[rows, slot] = columns
        propensities[rows, slot] = masses[rows, columns] / total_masses[rows]
        if slot != open_slots[-1]:
            scores[rows, columns] = -math.inf
            if weights is not None:
                weights[rows, columns] = 0.0
            if rule and tracker:
                groups = np.take_along_axis(rule.groups, slot_indices[:, None], axis=-1)
                tracker.add_draw(slot, np.where(open_mask[:, slot, None], groups, NO_GROUP))
    if shortlist is not None:
        indices = np.take_along_axis(shortlist, indices, axis=-1)
    return indices, propensities


def _find_shortlist(policy: Policy, scores: Floats, draw_count: int) -> NDArray[np.intp] | None:
    """Return the indices of the only candidates that `draw_count` draws can reach, or None to keep all candidates.

    The others have no mass at any slot, so omitting them changes no draw.
    """
    reachable_count = policy.count_reachable(draw_count)
    if reachable_count is None or reachable_count >= scores.shape[-1]:
        return None
    return find_top_indices(scores, reachable_count)


def insert_pinned[Item](pinned: Mapping[int, Item], items: list[Item], propensities: list[float]) -> list[int]:
    """Insert `pinned`, which is in slot order, into `items` and `propensities`, and return the positions."""
    positions = []
    for slot, item in pinned.items():
        # If the candidates ran out before its slot, a pinned item takes the next position.
        positions.append(min(slot, len(items)))
        items.insert(slot, item)
        propensities.insert(slot, 1.0)
    return positions
