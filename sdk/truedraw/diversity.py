"""Diversity rules: which candidates the other slots of a slate make ineligible.

The formulas work along the last axis, so they serve one request, a batch, and the auditor's replay.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from truedraw.policies.reductions import Floats, Mask, get_eligible_mask

type Codes = NDArray[np.integer[Any]]

NO_GROUP = -1
"""The group code of an item that no rule restricts, and of a slot with no such item."""

NO_LIMIT = 2**30
"""The `max_per_group` of a rule that only sets a distance. It exceeds any slot, and adding a slot to it fits int32."""


@dataclass(frozen=True, eq=False)
class DiversityRule:
    """The groups of one request, or of a batch of n, and the limits on them. A group is a code from 0, or NO_GROUP."""

    # Shape (K,) or (n, K): the group of each candidate.
    groups: Codes
    # Shape (slots,) or (n, slots): the group of the item pinned at each slot. It may end after the last pinned slot.
    pinned_groups: Codes
    # Each limit is a number, or has shape (n, 1).
    max_per_group: int | Codes
    min_group_distance: int | Codes

    @classmethod
    def from_requests(cls, rules: Sequence[Self]) -> Self:
        """Stack the rules of requests that have the same limits, padding with NO_GROUP."""
        groups = _stack_padded([rule.groups for rule in rules])
        pinned_groups = _stack_padded([rule.pinned_groups for rule in rules])
        return cls(groups, pinned_groups, rules[0].max_per_group, rules[0].min_group_distance)

    def take(self, row_indices: NDArray[np.integer[Any]] | slice) -> Self:
        """Return the rule of the rows at `row_indices` of a batch whose limits have shape (n, 1)."""
        return type(self)(**{name: np.asarray(values)[row_indices] for name, values in vars(self).items()})

    def count_drawable(self, scores: Floats) -> int:
        """Return how many items one request can draw, in whatever order, before no item is eligible."""
        groups = self.groups[get_eligible_mask(scores)]
        group_sizes = np.bincount(groups[groups != NO_GROUP])
        pinned_counts = np.bincount(self.pinned_groups[self.pinned_groups != NO_GROUP], minlength=len(group_sizes))
        capacities = np.maximum(self.max_per_group - pinned_counts[: len(group_sizes)], 0)
        return len(groups) - int(np.maximum(group_sizes - capacities, 0).sum())


class GroupTracker:
    """The state of a `DiversityRule` while a slate is drawn in slot order.

    A pinned item counts toward `max_per_group` from the start, and toward `min_group_distance` after its slot.
    """

    def __init__(self, rule: DiversityRule) -> None:
        self._rule = rule
        self._groups = rule.groups
        # For each candidate: the number of slots that its group fills, and the first slot at the required distance.
        self._filled_counts = np.zeros_like(rule.groups, dtype=np.int32)
        self._next_slots = np.zeros_like(rule.groups, dtype=np.int32)
        # The pinned slots that the draw has not passed, in descending order.
        self._pinned_slots = sorted(set((rule.pinned_groups != NO_GROUP).nonzero()[-1].tolist()), reverse=True)
        for slot in self._pinned_slots:
            self._filled_counts += self._get_member_mask(rule.pinned_groups[..., slot, None])

    def mask_scores(self, scores: Floats, slot: int) -> Floats:
        """Return a copy of `scores` with -inf for the candidates that the rule excludes at `slot`.

        Where `min_group_distance` would exclude every remaining candidate, only `max_per_group` applies.
        """
        while self._pinned_slots and self._pinned_slots[-1] < slot:
            pinned_slot = self._pinned_slots.pop()
            self._set_next_slot(pinned_slot, self._get_member_mask(self._rule.pinned_groups[..., pinned_slot, None]))
        allowed_mask = get_eligible_mask(scores) & (self._filled_counts < self._rule.max_per_group)
        distant_mask = allowed_mask & (self._next_slots <= slot)
        allowed_mask &= distant_mask | ~distant_mask.any(axis=-1, keepdims=True)
        return np.where(allowed_mask, scores, -np.inf)

    def add_draw(self, slot: int, group: Codes) -> None:
        """Record the `group` drawn at `slot`, of shape (1,) or (n, 1), with NO_GROUP in a row that drew nothing."""
        member_mask = self._get_member_mask(group)
        self._filled_counts += member_mask
        self._set_next_slot(slot, member_mask)

    def take(self, row_indices: NDArray[np.intp]) -> Self:
        """Return an independent tracker for the rows at `row_indices` of a batch whose limits have shape (n, 1)."""
        tracker = copy.copy(self)
        tracker._rule = replace(self._rule, groups=self._groups).take(row_indices)
        tracker._groups = tracker._rule.groups
        tracker._filled_counts = self._filled_counts[row_indices]
        tracker._next_slots = self._next_slots[row_indices]
        tracker._pinned_slots = self._pinned_slots.copy()
        return tracker

    def truncate(self, candidate_count: int) -> None:
        """Keep only the first `candidate_count` candidates."""
        self._groups = self._groups[..., :candidate_count]
        self._filled_counts = self._filled_counts[..., :candidate_count]
        self._next_slots = self._next_slots[..., :candidate_count]

    def _get_member_mask(self, group: Codes) -> Mask:
        # Items with no group are not members of one group, so NO_GROUP becomes a code that no candidate has.
        member_mask: Mask = self._groups == group - (group == NO_GROUP)
        return member_mask

    def _set_next_slot(self, slot: int, member_mask: Mask) -> None:
        np.copyto(self._next_slots, slot + self._rule.min_group_distance, where=member_mask)


def _stack_padded(rows: Sequence[Codes]) -> Codes:
    stacked = np.full((len(rows), max(map(len, rows))), NO_GROUP, dtype=np.int32)
    for index, row in enumerate(rows):
        stacked[index, : len(row)] = row
    return stacked
