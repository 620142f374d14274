"""The logged columns of joined decisions, as arrays."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from truedraw_audit.core.arrays import (
    NULL_TIMESTAMP,
    Floats,
    Hashes,
    Ints,
    Mask,
    RaggedArray,
    column_to_numpy,
    get_column,
    reduce_any,
)
from truedraw_audit.core.hashing import MISSING, hash_pair
from truedraw_audit.core.merging import MergeableDict
from truedraw_audit.core.result_cache import ResultCache
from truedraw_audit.core.string_dictionary import StringDictionary
from truedraw_audit.joins.candidates import PADDING_ITEM


def get_reward_column_name(metric: int) -> str:
    return f"rewards.{metric}"


def get_unattributed_column_name(metric: int) -> str:
    return f"unattributed_reward.{metric}"


@dataclass(eq=False)
class DecisionArrays(ResultCache):
    """Rows with the same number of slots.

    Vectors have shape (rows,) and matrices (rows, slots). An empty slot has the item PADDING_ITEM and propensity 1.
    """

    table: pa.Table
    dictionaries: MergeableDict[str, StringDictionary]
    _rewards: dict[int, Floats] = field(default_factory=dict)
    _label_codes: dict[str, Ints] = field(default_factory=dict)

    def __len__(self) -> int:
        return int(self.table.num_rows)

    @cached_property
    def slot_count(self) -> int:
        return int(self.table["slot_count"][0].as_py())

    @cached_property
    def sample_weights(self) -> Floats:
        return column_to_numpy(self.table, "sample_weight", 1.0)

    @cached_property
    def locations(self) -> Ints:
        return column_to_numpy(self.table, "location", 0)

    @cached_property
    def timestamps(self) -> Ints:
        return column_to_numpy(self.table, "time", NULL_TIMESTAMP)

    @cached_property
    def row_hashes(self) -> Hashes:
        """A hash that is unique to each row."""
        return column_to_numpy(self.table, "identity", MISSING)

    @cached_property
    def request_hashes(self) -> Hashes:
        keys = column_to_numpy(self.table, "key", MISSING)
        return _replace_missing(keys, self.row_hashes)

    @cached_property
    def unit_hashes(self) -> Hashes:
        return get_unit_hashes(self.table, self.request_hashes)

    @cached_property
    def folds(self) -> Ints:
        """The cross-fitting fold of each row, 0 or 1."""
        return (hash_pair(self.unit_hashes, 1) >> np.uint64(63)).view(np.int64)

    def get_label_codes(self, kind: str) -> Ints:
        """Return the code of each row's label of this `kind`, or 0 where it has none."""
        if kind not in self._label_codes:
            if get_column(self.table, kind) is None:
                codes = self._zeros
            else:
                codes = self.dictionaries[kind].get_codes(column_to_numpy(self.table, kind, MISSING))
            self._label_codes[kind] = codes.astype(np.intp, copy=False)
        return self._label_codes[kind]

    @cached_property
    def _zeros(self) -> Ints:
        return np.zeros(len(self), np.intp)

    @cached_property
    def _slates(self) -> RaggedArray:
        return RaggedArray.from_table(self.table, "items", np.int32(PADDING_ITEM))

    @cached_property
    def items(self) -> Ints:
        return self._slates.to_padded_matrix(self.slot_count, PADDING_ITEM, np.intp)

    @cached_property
    def propensities(self) -> Floats:
        """The logged propensities, with NaN where one is missing."""
        logged = RaggedArray.from_table(self.table, "propensities", np.nan).to_padded_matrix(self.slot_count, np.nan)
        return np.where(self.items == PADDING_ITEM, 1.0, logged)

    def get_rewards(self, metric: int) -> Floats:
        """Return a metric's rewards. An unattributed one goes to the last slot, whose prefix weight is the slate's."""
        if metric not in self._rewards:
            rewards = self.get_attributed_rewards(metric)
            has_unattributed = get_unattributed_column_name(metric) in self.table.column_names
            if has_unattributed and (unattributed_rewards := self.get_unattributed_rewards(metric)).any():
                rewards = rewards.copy("F")
                rewards[:, -1] += unattributed_rewards
            self._rewards[metric] = rewards
        return self._rewards[metric]

    def get_rewarded_indices(self, metric: int) -> Ints:
        """Return the indices of a metric's nonzero rewards in a matrix that is raveled in column-major order."""
        return self.get_cached(("rewarded", metric), lambda: np.flatnonzero(self.get_rewards(metric).ravel("F") != 0))

    def get_rewarded_rows(self, metric: int) -> Ints:
        """Return the indices of the rows that have a nonzero reward of a metric in some slot."""
        indices = self.get_rewarded_indices(metric)
        return indices if self.slot_count == 1 else np.flatnonzero(reduce_any(self.get_rewards(metric) != 0))

    def get_attributed_rewards(self, metric: int) -> Floats:
        """Return the rewards of a metric that belong to one slot."""
        rewards = RaggedArray.from_table(self.table, get_reward_column_name(metric), 0.0)
        return rewards.to_padded_matrix(self.slot_count, 0.0)

    def get_unattributed_rewards(self, metric: int) -> Floats:
        """Return the rewards of a metric that belong to a slate and to none of its slots, shape (rows,)."""
        return column_to_numpy(self.table, get_unattributed_column_name(metric), 0.0)

    @cached_property
    def _full_pinned_mask(self) -> Mask:
        """The pinned slots, including those beyond `slot_count`, whose items are also excluded from the draw."""
        pinned_slots = RaggedArray.from_table(self.table, "pinned", -1)
        max_length = int(self._slates.lengths.max(initial=self.slot_count))
        mask = np.zeros((len(self), max_length), dtype=bool, order="F")
        if len(slots := pinned_slots.values):
            in_range = (slots >= 0) & (slots < self._slates.lengths[pinned_slots.row_indices])
            mask[pinned_slots.row_indices[in_range], slots[in_range]] = True
        return mask

    @property
    def pinned_mask(self) -> Mask:
        return self._full_pinned_mask[:, : self.slot_count]

    @cached_property
    def drawn_mask(self) -> Mask:
        """The slots whose item the policy drew."""
        mask: Mask = ~self.pinned_mask & (self.items != PADDING_ITEM)
        return mask

    @cached_property
    def prior_draw_counts(self) -> Ints:
        """For each slot, the number of earlier slots that are not pinned."""
        if self.slot_count == 1:
            return self._zeros[:, None]
        counts: Ints = np.cumsum(~self.pinned_mask, axis=1) - ~self.pinned_mask
        return counts


def get_unit_hashes(decisions: pa.Table, request_hashes: Hashes) -> Hashes:
    """Return a hash shared by the rows that may be dependent: the user's, or else the request's."""
    if "user" not in decisions.column_names:
        return request_hashes
    return _replace_missing(column_to_numpy(decisions, "user", MISSING), request_hashes)


def _replace_missing(hashes: Hashes, defaults: Hashes) -> Hashes:
    missing_mask = hashes == MISSING
    return defaults if missing_mask.all() else np.where(missing_mask, defaults, hashes)
