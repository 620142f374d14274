"""Computes the values of an export's columns from a batch."""

from dataclasses import dataclass

import numpy as np
import orjson
import pyarrow as pa

from truedraw_audit.aggregates.weighted_batch import Estimand, WeightedBatch
from truedraw_audit.core.arrays import Array, RaggedArray, fill_nulls, get_column, iter_groups
from truedraw_audit.core.hashing import hash_lists, hash_pair, hash_text
from truedraw_audit.core.locations import SPAN_SHIFT, Locator
from truedraw_audit.core.policy_records import format_policy_spec, parse_logged_policy
from truedraw_audit.joins.candidates import PADDING_ITEM, gather_columns
from truedraw_audit.targets.scoring_function import Requests


@dataclass(frozen=True)
class IndexedValues:
    values: pa.Array
    # Indices into `values`, shape (decisions,) or (decisions, slots).
    indices: Array


@dataclass(frozen=True)
class SourceLocations:
    files: pa.Array
    lines: Array


# An Arrow array has one value per decision. A NumPy array has shape (decisions,) or (decisions, slots), and its NaNs
# are written as nulls. None is a column of nulls.
type ColumnValues = pa.Array | Array | IndexedValues | None


def get_labels(kind: str, rows: WeightedBatch) -> pa.Array:
    return rows.batch.dictionaries[kind].texts.take(rows.batch.get_label_codes(kind))


def format_policies(rows: WeightedBatch) -> pa.Array:
    """Return each decision's logging policy in `--target` syntax, or as logged if its kind is unknown."""
    codes, inverse_indices = np.unique(rows.batch.get_label_codes("policy"), return_inverse=True)
    texts = map(rows.batch.dictionaries["policy"].get_text, codes.tolist())
    specs = [format_policy_spec(policy) if (policy := parse_logged_policy(text)) else text for text in texts]
    return pa.array(specs, pa.string()).take(inverse_indices)


def get_item_ids(rows: WeightedBatch) -> IndexedValues:
    return IndexedValues(rows.batch.dictionaries["item"].texts, rows.batch.items)


def get_slot_indices(rows: WeightedBatch) -> Array:
    return np.broadcast_to(np.arange(rows.batch.slot_count), rows.batch.items.shape)


def get_item_rewards(metric: int, rows: WeightedBatch) -> Array:
    """With one slot, a reward that names no item also belongs to the drawn item."""
    if rows.batch.slot_count == 1:
        return rows.batch.get_rewards(metric)
    return rows.batch.get_attributed_rewards(metric)


def get_slate_rewards(metric: int, rows: WeightedBatch) -> Array:
    """Return each slate's unattributed reward in its last slot, and 0 in the others."""
    last_slot_mask = (get_slot_indices(rows) == rows.batch.slot_count - 1) & (rows.batch.slot_count > 1)
    return np.where(last_slot_mask, rows.batch.get_unattributed_rewards(metric)[:, None], 0.0)


def get_importance_weights(estimand: Estimand, rows: WeightedBatch) -> Array:
    """Return the weights, with NaN for the decisions that `estimand` excludes."""
    return np.where(rows.get_sample_weights(estimand)[:, None] > 0, rows.get_importance_weights(estimand), np.nan)


def get_item_scores(rows: WeightedBatch) -> Array | None:
    if (candidates := rows.batch.candidates) is None:
        return None
    scores = np.column_stack(
        [gather_columns(candidates.scores, candidates.find_item_columns(items), np.nan) for items in rows.batch.items.T]
    )
    return np.where(np.isfinite(scores), scores, np.nan)


def get_candidates(rows: WeightedBatch) -> pa.Array | None:
    if rows.batch.candidates is None:
        return None
    codes = RaggedArray.from_table(rows.batch.table, "candidates", PADDING_ITEM)
    item_ids = rows.batch.dictionaries["item"].texts.take(codes.values).cast(pa.string())
    return RaggedArray(codes.lengths, item_ids).to_arrow()


def encode_contexts(fields: tuple[str, ...] | None, rows: WeightedBatch) -> pa.Array | None:
    """Return each decision's context as a scoring function receives it, in JSON. Distinct contexts are encoded once."""
    table = rows.batch.table
    table = table.select([name for name in ("context", "context_json") if name in table.column_names])
    context_maps = get_column(table, "context")
    context_json = get_column(table, "context_json")
    if context_maps is None or (context_json is not None and not context_json.null_count):
        return context_json
    entries = context_maps.cast(pa.list_(pa.struct([context_maps.type.key_field, context_maps.type.item_field])))
    keys, values = entries.flatten().flatten()
    entry_hashes = hash_pair(hash_text(keys), hash_text(values))
    hashes = hash_lists(RaggedArray(fill_nulls(entries.value_lengths(), 0), entry_hashes))
    if context_json is not None:
        hashes = hash_pair(hashes, hash_text(context_json))
    _, first_indices, inverse_indices = np.unique(hashes, return_index=True, return_inverse=True)
    contexts = Requests(table.take(first_indices), fields).contexts
    encoded = [orjson.dumps(context) if context else None for context in contexts]
    return pa.array(encoded, pa.string()).take(inverse_indices)


def resolve_locations(locator: Locator, rows: WeightedBatch) -> SourceLocations:
    """Return the file and the line or row number that each decision was read from."""
    locations = rows.batch.locations
    file_names: list[str] = []
    file_indices = np.empty(len(locations), dtype=np.intp)
    lines = locations & ((1 << SPAN_SHIFT) - 1)
    for span, row_indices in iter_groups(locations >> SPAN_SHIFT):
        file_name, line_offset = locator.resolve(span << SPAN_SHIFT)
        file_indices[row_indices] = len(file_names)
        lines[row_indices] += line_offset
        file_names.append(file_name)
    return SourceLocations(pa.array(file_names, pa.string()).take(file_indices), lines)
