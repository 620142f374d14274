"""The action ids and shared features of Vowpal Wabbit's JSON events."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from truedraw_audit.core.arrays import Mask, find_run_starts
from truedraw_audit.readers.column_reader import ColumnReader
from truedraw_audit.readers.converters.arrays import (
    Integers,
    get_lengths,
    get_parent_indices,
    match_regex,
    set_null,
    to_mask,
)
from truedraw_audit.readers.converters.duckdb_functions import run_query
from truedraw_audit.readers.converters.objects import KeyValuePairs, parse_key_value_pairs
from truedraw_audit.readers.layouts.dsjson_slots import read_context_text

_MAX_CONTEXT_DEPTH = 3
_TAGS_QUERY = """
    SELECT tags, list_unique(tags) BETWEEN 1 AND len(tags) - 1
    FROM (
        SELECT list_transform(
            try(from_json(x, '{"_multi": [{"_tag": "VARCHAR"}]}'))._multi, lambda action: nullif(action._tag, '')
        ) AS tags
        FROM input
    )
"""
_ENTRIES_QUERY = """
    SELECT try(json_keys(x)), try(json_extract_string(x, '$.*')), try(json_type(x)) = 'OBJECT' FROM input
"""


def read_action_ids(rows: ColumnReader, default_counts: Integers) -> tuple[Integers, pa.Array]:
    """Return each event's number of actions, and all action ids concatenated.

    An id is the action's `_tag`, or else its index. An event without `_multi` has `default_counts` actions.
    """
    tags, may_have_duplicates = run_query(_TAGS_QUERY, read_context_text(rows))
    tag_counts = get_lengths(tags)
    counts = np.where(tag_counts > 0, tag_counts, default_counts)
    indices = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
    tag_indices = np.repeat(tag_counts.cumsum() - tag_counts, counts) + indices
    action_tags = tags.flatten().take(pa.array(tag_indices, mask=np.repeat(tag_counts == 0, counts)))
    action_ids = pc.coalesce(action_tags, pa.array(indices).cast(pa.string()))
    if to_mask(may_have_duplicates).any():
        # Each copy is an action with its own probability, so the later copies get the ids `tag#2`, `tag#3`, ...
        occurrences = _number_occurrences(get_parent_indices(counts), action_ids)
        suffixed_ids = pc.binary_join_element_wise(action_ids, pa.array(occurrences).cast(pa.string()), "#")
        action_ids = pc.if_else(occurrences > 1, suffixed_ids, action_ids)
    return counts, action_ids


def _number_occurrences(row_indices: Integers, texts: pa.Array) -> Integers:
    """Return 1 for the first occurrence of each of `texts` in its row, 2 for the second, and so on."""
    encoded = texts.dictionary_encode()
    keys = row_indices * len(encoded.dictionary) + encoded.indices.to_numpy()
    order = np.argsort(keys, kind="stable")
    ranks = np.arange(len(keys))
    occurrences = np.empty(len(keys), np.int64)
    occurrences[order] = ranks - np.maximum.accumulate(ranks * find_run_starts(keys[order])) + 1
    return occurrences


def read_shared_features(rows: ColumnReader) -> KeyValuePairs:
    """Return the shared features in `c`, as `namespace.feature`. A repeated feature has its first value."""
    pairs, invalid_mask = _parse_entries(rows.read_raw("c"))
    rows.reject(invalid_mask, "c is not an object")
    pairs = pairs.filter(~to_mask(pc.starts_with(pairs.keys, "_")))
    leaves = []
    for _ in range(_MAX_CONTEXT_DEPTH):
        is_nested = match_regex(pairs.values, r"^\[?\{")
        parents = pairs.filter(is_nested)
        # Personalizer wraps each namespace in a list.
        objects = pc.replace_substring_regex(parents.values, r"(?s)^\[(.*)\]$", r"\1")
        children, unparsed_mask = _parse_entries(pc.replace_substring(objects, "},{", ","))
        leaves += [pairs.filter(~is_nested), parents.filter(unparsed_mask)]
        keys = pc.binary_join_element_wise(parents.keys.take(children.row_indices), children.keys, ".")
        pairs = KeyValuePairs(parents.row_indices[children.row_indices], keys, children.values)
    features = KeyValuePairs.concat([*leaves, pairs])
    if not len(features.keys):
        return features
    return features.filter(_number_occurrences(features.row_indices, features.keys) == 1)


def _parse_entries(objects: pa.Array) -> tuple[KeyValuePairs, Mask]:
    """Like `parse_key_value_pairs`, but an object may repeat a key."""
    pairs, invalid_mask = parse_key_value_pairs(objects)
    if not invalid_mask.any() or not pa.types.is_string(objects.type):
        return pairs, invalid_mask
    keys, values, is_object = run_query(_ENTRIES_QUERY, set_null(objects, ~invalid_mask))
    object_mask = to_mask(is_object)
    row_indices = np.flatnonzero(object_mask)[get_parent_indices(get_lengths(keys.filter(object_mask)))]
    repeated = KeyValuePairs(row_indices, keys.filter(object_mask).flatten(), values.filter(object_mask).flatten())
    return KeyValuePairs.concat([pairs, repeated]), invalid_mask & ~object_mask
