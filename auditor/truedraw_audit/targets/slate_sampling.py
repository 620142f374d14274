"""Draws several slates for each request, slot by slot. Slates that have the same prefix share their computation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from truedraw.diversity import NO_GROUP, DiversityRule, GroupTracker
from truedraw.policies import PlackettLuce, Policy
from truedraw.policies.reductions import compute_normalizer, get_eligible_mask
from truedraw_audit.core.arrays import Floats, Ints, Mask

# A request's softmax weights, of which the largest is 1, are reused only while the eligible ones sum to this or more.
# A weight that has underflowed is then a negligible fraction of that sum.
_MIN_REUSED_MASS = 1e-30


@dataclass(frozen=True, eq=False)
class SlateInputs:
    """What a policy needs to fill the slates of several requests."""

    # Shape (rows, candidates), with -inf for padding and for ineligible and pinned items.
    scores: Floats
    # Shape (rows, slots).
    pinned_mask: Mask
    # Shape (rows, slots): the uniforms of the first slate, which index the candidates in descending order of score.
    uniforms: Floats
    # Its limits have shape (rows, 1).
    rule: DiversityRule | None = None

    def take(self, row_indices: Ints | slice) -> Self:
        rule = self.rule and self.rule.take(row_indices)
        return type(self)(self.scores[row_indices], self.pinned_mask[row_indices], self.uniforms[row_indices], rule)

    def take_candidates(self, columns: Ints) -> Self:
        """Return these inputs with the candidates at `columns`, shape (rows, n)."""
        rule = self.rule and replace(self.rule, groups=np.take_along_axis(self.rule.groups, columns, axis=1))
        return replace(self, scores=np.take_along_axis(self.scores, columns, axis=1), rule=rule)


class SlotConditionals(NamedTuple):
    slot: int
    # The policy's probabilities after each distinct prefix, shape (prefixes, width).
    probabilities: Floats
    # The prefix of each slate, shape (rows, slates).
    prefix_indices: Ints


def iter_conditionals(
    policy: Policy, inputs: SlateInputs, widths: Sequence[int], slate_count: int
) -> Iterator[SlotConditionals]:
    """Yield the conditional probabilities at each slot that some row has not pinned.

    The slot's item is then drawn in proportion to the yielded array, so the caller can exclude an item by setting it
    to 0.

    Args:
        policy: The policy that draws the slates.
        inputs: The requests, with their candidates in descending order of score.
        widths: For each slot, the number of leading candidates that can be drawn there. It never increases.
        slate_count: The number of slates for each request.
    """
    inputs = inputs.take_candidates(np.arange(widths[0])[None, :])
    # The row of each prefix, and its remaining scores.
    prefix_rows = np.arange(len(inputs.scores))
    scores = inputs.scores.copy("C")
    prefix_indices = np.repeat(prefix_rows[:, None], slate_count, axis=1)
    tracker = inputs.rule and GroupTracker(inputs.rule)
    row_weights = None
    for slot, width in enumerate(widths):
        scores = scores[:, :width]
        if tracker:
            tracker.truncate(width)
        pinned_mask = inputs.pinned_mask[prefix_rows, slot]
        if pinned_mask.all():
            continue
        eligible_scores = tracker.mask_scores(scores, slot) if tracker else scores
        probabilities = None
        if isinstance(policy, PlackettLuce) and policy.can_reuse_weights(slot):
            if row_weights is None:
                with np.errstate(all="ignore"):
                    row_weights = policy.compute_weights(inputs.scores)
            probabilities = _normalize_weights(policy, row_weights[prefix_rows, :width], eligible_scores)
        if probabilities is None:
            probabilities = policy.probabilities(eligible_scores, slot)
        probabilities[pinned_mask] = 0
        yield SlotConditionals(slot, probabilities, prefix_indices)
        if slot + 1 == len(widths):
            return

        lattice_offsets = np.arange(slate_count) * (6 * slot + 1) % slate_count / slate_count
        ranks = _draw_ranks(probabilities, prefix_indices, (inputs.uniforms[:, slot, None] + lattice_offsets) % 1)
        keys, prefix_indices = np.unique(prefix_indices * (width + 1) + ranks, return_inverse=True)
        parents, drawn_ranks = np.divmod(keys, width + 1)
        if len(parents) > len(prefix_rows):
            prefix_rows = prefix_rows[parents]
            scores = scores[parents]
            tracker = tracker and tracker.take(parents)
        drawn_prefixes = np.flatnonzero(drawn_ranks < width)
        scores[drawn_prefixes, drawn_ranks[drawn_prefixes]] = -np.inf
        if inputs.rule and tracker:
            groups = inputs.rule.groups[prefix_rows, np.minimum(drawn_ranks, width - 1)]
            tracker.add_draw(slot, np.where(drawn_ranks < width, groups, NO_GROUP)[:, None])


def _normalize_weights(policy: PlackettLuce, weights: Floats, eligible_scores: Floats) -> Floats | None:
    """Return the probabilities from softmax `weights`, which are overwritten; or None if they are too small to use."""
    weights *= get_eligible_mask(eligible_scores)
    if not np.einsum("ik->i", weights).min() >= _MIN_REUSED_MASS:
        return None
    if policy.epsilon:
        return policy.mix_uniform(weights, eligible_scores)
    weights /= compute_normalizer(weights)
    return weights


def _draw_ranks(probabilities: Floats, prefix_indices: Ints, uniforms: Floats) -> Ints:
    """Return the column that each of `uniforms` selects by inverse CDF, or the width where its prefix has no mass."""
    width = probabilities.shape[1]
    cumulative = probabilities.cumsum(axis=1).ravel()
    starts = prefix_indices * width
    totals = cumulative[starts + width - 1]
    thresholds = uniforms * totals
    # A binary search in every slate's row at once.
    offsets = starts.copy()
    span = width
    while span > 1:
        half = span // 2
        offsets += half * (cumulative[offsets + (half - 1)] <= thresholds)
        span -= half
    ranks: Ints = np.where(totals > 0, offsets - starts, width)
    return ranks
