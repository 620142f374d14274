"""A policy given as a table: one distribution for all requests, or one per position."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from truedraw.policies import Explicit
from truedraw_audit.core.arrays import Floats, Ints, Mask, reduce_any
from truedraw_audit.core.item_values import ItemValues
from truedraw_audit.core.merging import MergeableDict
from truedraw_audit.core.string_dictionary import StringDictionary
from truedraw_audit.joins.batch import Batch
from truedraw_audit.joins.candidates import Candidates
from truedraw_audit.joins.slate_state import SlotPolicy
from truedraw_audit.joins.slot_distributions import SharedDistribution, SlotDistribution
from truedraw_audit.targets.base import LEAN, SUM_TOLERANCE, Target, build_marginal_distribution


@dataclass(frozen=True, eq=False)
class TablePolicy(Target):
    # Shape (positions + 1, item codes), normalized. The last row is all zeros, for a position that the table lacks.
    probabilities: Floats
    # Whether each row of `probabilities` was given as a valid distribution.
    valid_mask: Mask
    # The row of `probabilities`, or -1, for each position code of a flat log or each slot of another log.
    table_indices: Ints
    is_flat: bool
    has_positions: bool
    requires_full_records: bool = False

    @classmethod
    def from_item_values(
        cls,
        item_values: ItemValues,
        dictionaries: MergeableDict[str, StringDictionary],
        is_flat: bool,
        slot_count: int,
        counts: bool = False,
    ) -> Self:
        """Build the policy from a file's probabilities or, with `counts`, from values that needn't sum to 1."""
        matrix = item_values.to_matrix(dictionaries["item"], 0.0)
        sums = matrix.sum(axis=1)
        valid_mask = (matrix >= 0).all(axis=1) & (sums > 0 if counts else np.abs(sums - 1) <= SUM_TOLERANCE)
        matrix = np.where(valid_mask[:, None], matrix / np.where(valid_mask, sums, 1)[:, None], 0.0)
        return cls(
            probabilities=np.vstack([matrix, np.zeros(matrix.shape[1])]),
            valid_mask=np.append(valid_mask, True),
            table_indices=item_values.get_row_indices(dictionaries, is_flat, slot_count),
            is_flat=is_flat,
            has_positions=item_values.has_positions,
        )

    @property
    def has_conditionals(self) -> bool:  # type: ignore[override]
        return not self.has_positions

    @property
    def has_marginals(self) -> bool:  # type: ignore[override]
        return self.has_positions

    def compute_conditionals(self, batch: Batch) -> list[SlotDistribution]:
        if batch.candidates is None and batch.slot_count == 1 and batch.drawn_mask.all():
            table_indices = self._get_table_indices(batch)[:, 0]
            distribution = SharedDistribution(self.probabilities, table_indices)
            flat_indices = table_indices * self.probabilities.shape[1] + batch.items[:, 0]
            return [SlotDistribution(self.probabilities.take(flat_indices), distribution)]
        if self.has_positions:
            return self.compute_marginals(batch)
        return batch.walk_slate(self.get_slot_policy(batch))

    def get_slot_policy(self, batch: Batch) -> SlotPolicy:
        if self.has_positions:
            return self._get_position_policy(batch)
        return SlotPolicy(self._build_candidates(batch), Explicit().probabilities)

    def _get_position_policy(self, batch: Batch) -> SlotPolicy:
        """Return the policy that uses each slot's row of `probabilities`, whatever the earlier slots hold."""
        candidates = self._build_candidates(batch)
        table_indices = self._get_table_indices(batch)
        probabilities = self.probabilities[:, candidates.items[0]]
        return SlotPolicy(candidates, lambda _, slot: probabilities[table_indices[:, slot]])

    def compute_marginals(self, batch: Batch) -> list[SlotDistribution]:
        policy = self._get_position_policy(batch)
        candidates = policy.candidates
        return [
            build_marginal_distribution(batch, slot, candidates, policy.compute_probabilities(candidates.scores, slot))
            for slot in range(batch.slot_count)
        ]

    def get_exclusion_masks(self, batch: Batch) -> dict[str, Mask]:
        if self.requires_full_records and batch.candidates is None:
            return {LEAN: np.ones(len(batch), dtype=bool)}
        table_indices = self._get_table_indices(batch)
        return {
            "position": reduce_any((table_indices < 0) & ~batch.pinned_mask),
            "invalid": reduce_any(~self.valid_mask[table_indices]),
        }

    def _get_table_indices(self, batch: Batch) -> Ints:
        """Return the row of `probabilities` for each slot, shape (rows, slots)."""
        if self.is_flat:
            return self.table_indices[batch.get_label_codes("position")][:, None]
        return np.broadcast_to(self.table_indices[: batch.slot_count], (len(batch), batch.slot_count))

    def _build_candidates(self, batch: Batch) -> Candidates:
        """Repeat the items that have a positive probability for every row."""
        items = np.flatnonzero(self.probabilities.any(axis=0)) if self.probabilities.any() else np.zeros(1, np.intp)
        scores = self.probabilities[0, items]
        return Candidates(np.tile(items[:, None], len(batch)).T, np.tile(scores[:, None], len(batch)).T)
