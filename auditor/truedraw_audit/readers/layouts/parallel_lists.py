"""Expand a flat log that has one row per request, with parallel lists, to one row per slot."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pyarrow as pa

from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.schema import COLUMN_PREFIX, REWARD_PREFIX
from truedraw_audit.readers.column_reader import ColumnReader
from truedraw_audit.readers.converters.arrays import (
    decode_dictionary,
    get_lengths,
    get_parent_indices,
    get_valid_mask,
    is_list,
    match_regex,
)
from truedraw_audit.readers.layouts.column_mapping import ITEM, Role, find_matching_columns

LIST_ROLES = {
    "item": Role("ids", ("items", "item_ids", "actions", "action_ids", "arms")),
    "propensity": Role("numbers", ("propensities", "propensity_scores", "pscores", "action_probs")),
    "reward": Role("numbers", ("rewards", "clicks")),
    "position": Role("ids", ("positions",)),
}


def has_list_names(columns: Sequence[str]) -> bool:
    return not find_matching_columns(ITEM, columns) and bool(find_matching_columns(LIST_ROLES["item"], columns))


def find_list_keys(sample: Mapping[str, pa.Array], *, requires_lists: bool) -> frozenset[str]:
    """Return the keys of the columns that hold one value per slot, or no key if the log has one row per impression.

    Raises:
        AuditError: `requires_lists` and the items are not lists; or they are, and the reward is not.
    """
    slot_keys = [key for key in sample if key in LIST_ROLES or key.startswith((COLUMN_PREFIX, REWARD_PREFIX))]
    list_keys = {key for key in slot_keys if _holds_lists(sample[key])}
    # On its own, a string such as "[1]" may be an item's id.
    is_unambiguous = len(list_keys) > 1 or is_list(sample["item"]) or requires_lists
    if "item" not in list_keys or not is_unambiguous:
        if requires_lists:
            raise AuditError("the items are not lists; if each row is one impression, pass --column item=NAME")
        return frozenset()
    for key in slot_keys:
        if sample[key].null_count == len(sample[key]):
            list_keys.add(key)
        elif key not in list_keys and key != "propensity":
            raise AuditError(
                f"the items are lists, but the {key.removeprefix(COLUMN_PREFIX).removeprefix(REWARD_PREFIX)} column "
                f"has one value per request; "
                "give it one value per item, or pass rewards with their items in a file with --rewards"
            )
    return frozenset(list_keys)


def expand_slots(reader: ColumnReader, list_keys: Collection[str]) -> ColumnReader:
    """Return a reader with one row per slot, and reject the rows of `reader` whose lists are invalid or misaligned.

    Scalar columns are repeated, a null list becomes nulls, and positions count from 0 unless they are given.
    """
    items = reader.require("item", reader.read_id_list("item"))
    lists = {"item": items}
    for key in sorted(set(list_keys) - {"item"}):
        lists[key] = reader.read_id_list(key) if key == "position" else reader.read_value_list(key)
        misaligned_mask = get_valid_mask(lists[key]) & (get_lengths(lists[key]) != get_lengths(items))
        reader.reject(misaligned_mask, f"item and {key} differ in length")
    scalars = {key: reader.read_raw(key) for key in reader.list_keys("") if key not in lists}

    slot_counts = get_lengths(items) * reader.valid_mask
    row_indices = get_parent_indices(slot_counts)
    slot_indices = np.arange(len(row_indices)) - (slot_counts.cumsum() - slot_counts)[row_indices]
    columns = {"position": pa.array(slot_indices)} | {key: values.take(row_indices) for key, values in scalars.items()}
    for key, values in lists.items():
        lengths = get_lengths(values)
        element_indices = (lengths.cumsum() - lengths)[row_indices] + slot_indices
        columns[key] = values.flatten().take(pa.array(element_indices, mask=lengths[row_indices] == 0))
    return ColumnReader({}, reader.locations[row_indices], reader.value_format).with_columns(columns)


def _holds_lists(column: pa.Array) -> bool:
    values = decode_dictionary(column).drop_null()
    if pa.types.is_string(values.type) and len(values):
        return bool(match_regex(values, r'^\s*(\[|\{\s*"list")').mean() > 0.5)
    return is_list(values)
