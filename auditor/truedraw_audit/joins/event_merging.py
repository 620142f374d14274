"""Combines the reward events that belong to one slot."""

from dataclasses import dataclass

import numpy as np

from truedraw_audit.core.arrays import Floats, Ints, Mask, RaggedArray


@dataclass(frozen=True, eq=False)
class EventMerger:
    """Arrays have shape (events,). A merged array has one element for each drawn item, then one for each decision."""

    slates: RaggedArray
    # The index of each event's decision, and of its item in `slates.values` or -1.
    row_indices: Ints
    slot_indices: Ints
    # The events' indices in order of time.
    order: Ints
    values: Floats
    # "sum", "max" or "first".
    merge: str

    def merge_events(self, mask: Mask, factors: Floats | None = None) -> Floats:
        """Return the merged values of the events in `mask`. Each that counts is multiplied by its factor, if given."""
        indices = self.order[mask[self.order]]
        if self.merge == "max":
            indices = indices[np.argsort(-self.values[indices], kind="stable")]
        output_indices = self._get_output_indices(indices)
        if self.merge != "sum":
            output_indices, first_occurrences = np.unique(output_indices, return_index=True)
            indices = indices[first_occurrences]
        values = self.values[indices] if factors is None else self.values[indices] * factors[indices]
        return np.bincount(output_indices, values, len(self.slates.values) + len(self.slates.lengths)).astype(
            np.float64
        )

    def to_slots(self, merged: Floats) -> Floats:
        """Add each decision's own element to its last slot, as `Batch.get_rewards` does; shape (drawn items,)."""
        slot_values, decision_values = np.split(merged, [len(self.slates.values)])
        rows = np.flatnonzero((decision_values != 0) & (self.slates.lengths > 0))
        slot_values[self.slates.starts[rows] + self.slates.lengths[rows] - 1] += decision_values[rows]
        return slot_values

    def _get_output_indices(self, indices: Ints) -> Ints:
        """An event without a slot goes to its decision's only slot, or else to the decision's own element."""
        row_indices = self.row_indices[indices]
        has_one_slot = self.slates.lengths[row_indices] == 1
        fallback_indices = np.where(
            has_one_slot, self.slates.starts[row_indices], len(self.slates.values) + row_indices
        )
        return np.where(self.slot_indices[indices] >= 0, self.slot_indices[indices], fallback_indices)
