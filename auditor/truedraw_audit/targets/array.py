"""A target given as an array of probabilities, with one distribution for each row of a flat log."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from truedraw_audit.core.arrays import Mask
from truedraw_audit.joins.aligned_array import AlignedArray
from truedraw_audit.joins.batch import Batch
from truedraw_audit.joins.candidates import Candidates, gather_columns
from truedraw_audit.joins.slot_distributions import PerRowDistribution, SlotDistribution
from truedraw_audit.targets.base import SUM_TOLERANCE, Target


@dataclass(frozen=True, eq=False)
class ArrayPolicy(Target):
    probabilities: AlignedArray
    # The distributions that have a negative value or don't sum to 1, shape (rows, positions); None if there are none.
    invalid_mask: Mask | None

    @classmethod
    def from_aligned_array(cls, probabilities: AlignedArray) -> Self:
        values = probabilities.values
        invalid_mask = ~(np.abs(np.einsum("ikp->ip", values, dtype=np.float64) - 1) <= SUM_TOLERANCE)
        if not values.min() >= 0:
            invalid_mask |= values.min(axis=1) < 0
        return cls(probabilities, invalid_mask if invalid_mask.any() else None)

    def compute_conditionals(self, batch: Batch) -> list[SlotDistribution]:
        probabilities = np.asfortranarray(self.probabilities.take_rows(batch))
        if (invalid_mask := self.get_exclusion_masks(batch).get("invalid")) is not None:
            probabilities = np.asfortranarray(np.where(invalid_mask[:, None], 0.0, probabilities))
        item_columns = self.probabilities.item_index_by_code[batch.items[:, 0]]
        distribution = PerRowDistribution(
            candidates=Candidates(np.broadcast_to(self.probabilities.item_codes, probabilities.shape), probabilities),
            probabilities=probabilities,
            remaining_scores=probabilities,
            logged_item_columns=item_columns,
            exhausted_mask=np.zeros(len(batch), dtype=bool),
        )
        return [SlotDistribution(gather_columns(probabilities, item_columns, 0.0), distribution)]

    def get_exclusion_masks(self, batch: Batch) -> dict[str, Mask]:
        position_indices = self.probabilities.get_position_indices(batch)
        masks = {"position": position_indices < 0}
        if self.invalid_mask is not None:
            masks["invalid"] = self.invalid_mask[self.probabilities.get_row_indices(batch), position_indices]
        return masks
