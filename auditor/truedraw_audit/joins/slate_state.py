"""The candidates that remain eligible while a batch's slates are filled in slot order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from truedraw.diversity import NO_GROUP, DiversityRule, GroupTracker
from truedraw_audit.core.arrays import Floats, Ints, Mask
from truedraw_audit.joins.candidates import Candidates, gather_columns


@dataclass(frozen=True, eq=False)
class SlotPolicy:
    """A policy that fills a batch's slates one slot at a time."""

    candidates: Candidates
    # Maps the eligible scores, shape (rows, candidates), and a slot to probabilities of the same shape.
    compute_probabilities: Callable[[Floats, int], Floats]


class SlateState:
    """Matrices have shape (rows, candidates), with -inf for an item that is not eligible."""

    def __init__(
        self, candidates: Candidates, unpinned_scores: Floats, rule: DiversityRule | None, slot_scores: Sequence[Floats]
    ) -> None:
        """`slot_scores` is empty unless the log has each slot's own scores, which then define its eligible items."""
        self._candidates = candidates
        self._remaining_scores = unpinned_scores
        self._rule = rule
        self._tracker = rule and GroupTracker(rule)
        self._slot_scores = slot_scores

    def compute_eligible_scores(self, slot: int) -> Floats:
        scores = self._remaining_scores
        if self._slot_scores:
            scores = np.where(self._slot_scores[slot] > -np.inf, self._candidates.scores, -np.inf)
        return self._tracker.mask_scores(scores, slot) if self._tracker else scores

    def fill_slot(self, slot: int, item_columns: Ints, drawn_mask: Mask) -> None:
        """Record the column of each row's item at `slot`, or -1. `drawn_mask` is false where it was not drawn."""
        if self._rule and self._tracker:
            drawn_groups = gather_columns(self._rule.groups, np.where(drawn_mask, item_columns, -1), NO_GROUP)
            self._tracker.add_draw(slot, drawn_groups[:, None])
        self._remaining_scores = exclude_columns(self._remaining_scores, item_columns)


def exclude_columns(scores: Floats, columns: Ints) -> Floats:
    """Return a copy of `scores` with -inf in each row's column, except where that column is -1."""
    scores = scores.copy("F")
    row_indices = np.flatnonzero(columns >= 0)
    scores[row_indices, columns[row_indices]] = -np.inf
    return scores
