"""Reassembles slates from a flat log that has one row per slot, with conditional propensities."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from truedraw_audit.core.arrays import (
    Ints,
    Mask,
    RaggedArray,
    column_to_numpy,
    find_run_starts,
    get_column,
    get_list_lengths,
    with_column,
)
from truedraw_audit.core.hashing import MISSING
from truedraw_audit.core.schema import COLUMN_PREFIX, get_slate_reward_column, list_inline_reward_columns
from truedraw_audit.core.string_dictionary import StringDictionary


@dataclass(frozen=True, eq=False)
class SlotMap:
    """Maps a flat log's position labels to slots. The first position is 0 if the log has that position, else 1."""

    position_dictionary: StringDictionary
    # The slot of each position code, or -1 for the missing position.
    slot_by_code: Ints

    @classmethod
    def from_dictionary(cls, position_dictionary: StringDictionary | None) -> Self | None:
        """Return None unless the log has positions, and all are non-negative integers."""
        labels = position_dictionary.texts.to_pylist()[1:] if position_dictionary else []
        if not position_dictionary or not labels or not all(label.isdecimal() and len(label) < 9 for label in labels):
            return None
        positions = np.array(list(map(int, labels)))
        return cls(position_dictionary, np.append(-1, positions - min(int(positions.min()), 1)))

    @property
    def slot_count(self) -> int:
        return int(self.slot_by_code.max()) + 1

    def get_slots(self, decisions: pa.Table) -> Ints:
        return self.slot_by_code[self.position_dictionary.get_codes(column_to_numpy(decisions, "position", MISSING))]


@dataclass(frozen=True)
class RequestGroups:
    """The rows of each request, in the order of their slots."""

    # Both have one list per request.
    row_indices: RaggedArray
    slots: RaggedArray

    @classmethod
    def from_rows(cls, decisions: pa.Table, slot_map: SlotMap) -> Self:
        """A row with no request id is a request of its own."""
        keys = column_to_numpy(decisions, "key", MISSING)
        slots = slot_map.get_slots(decisions)
        order = np.lexsort((slots, keys))
        starts = np.flatnonzero(find_run_starts(keys[order]) | (keys[order] == MISSING))
        lengths = np.diff(starts, append=len(order))
        return cls(RaggedArray(lengths, order), RaggedArray(lengths, slots[order]))

    @property
    def first_row_indices(self) -> Ints:
        return self.row_indices.values[self.row_indices.starts]

    @property
    def gap_mask(self) -> Mask:
        """The requests whose slots are not 0, 1, 2 and so on."""
        return self.slots.sum_by_row(self.slots.values != self.slots.element_indices) > 0

    def reduce_any(self, row_mask: Mask) -> Mask:
        """Return a mask of the requests that have a row in `row_mask`."""
        return self.row_indices.sum_by_row(row_mask[self.row_indices.values]) > 0


class AssembledSlates(NamedTuple):
    # One row per request. A column that describes the request has the value of its first slot.
    decisions: pa.Table
    conflict_masks: dict[str, Mask]
    # A slot before the last one is missing, so the later propensities are conditional on an unknown item.
    incomplete_mask: Mask


def assemble_slates(rows: pa.Table, conflict_masks: dict[str, Mask], slot_map: SlotMap) -> AssembledSlates:
    """Combine deduplicated flat `rows` into one decision per request, as a lean record has it.

    Args:
        rows: One bucket's decisions, each with one item.
        conflict_masks: By cause, the rows whose copies disagree.
        slot_map: The slot of each position.
    """
    groups = RequestGroups.from_rows(rows, slot_map)
    selected_mask = column_to_numpy(rows, "selected", True)
    if not selected_mask.all():
        # A filter may select some slots of a request. A request with none stays, to claim its reward events.
        keep_mask = selected_mask.copy()
        keep_mask[groups.row_indices.values] |= ~groups.reduce_any(selected_mask)[groups.row_indices.row_indices]
        rows = rows.filter(keep_mask)
        conflict_masks = {cause: mask[keep_mask] for cause, mask in conflict_masks.items()}
        groups = RequestGroups.from_rows(rows, slot_map)
    order = groups.row_indices.values
    lengths = groups.row_indices.lengths

    decisions = rows.take(groups.first_row_indices)
    decisions = decisions.drop_columns(["position"] if "position" in rows.column_names else [])
    reward_columns = list_inline_reward_columns(rows)
    keys = column_to_numpy(decisions, "key", MISSING)
    identities = np.where(keys == MISSING, column_to_numpy(decisions, "identity", MISSING), keys)
    decisions = with_column(decisions, "identity", identities)
    for name in rows.column_names:
        if name in ("items", "propensities", *reward_columns):
            values = RaggedArray.from_table(rows, name, MISSING if name == "items" else np.nan).values
        elif name.startswith(COLUMN_PREFIX):
            values = column_to_numpy(rows, name, np.nan)
        else:
            continue
        decisions = with_column(decisions, name, RaggedArray(lengths, values[order]).to_arrow())
    if get_column(rows, "pinned") is not None:
        pinned_mask = (get_list_lengths(rows, "pinned") > 0)[order]
        pinned_counts = groups.slots.sum_by_row(pinned_mask).astype(np.int64)
        pinned_slots = RaggedArray(pinned_counts, groups.slots.element_indices[pinned_mask])
        decisions = with_column(decisions, "pinned", pinned_slots.to_arrow())
    for name in map(get_slate_reward_column, reward_columns):
        if get_column(rows, name) is not None:
            decisions = with_column(decisions, name, groups.slots.sum_by_row(column_to_numpy(rows, name, 0.0)[order]))
    return AssembledSlates(
        decisions=decisions,
        conflict_masks={cause: groups.reduce_any(mask) for cause, mask in conflict_masks.items()},
        incomplete_mask=groups.gap_mask,
    )
