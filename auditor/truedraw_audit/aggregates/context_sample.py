"""A bounded sample of the log's contexts."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from truedraw_audit.aggregates.accumulators import Sample
from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.weighted_batch import WeightedBatch
from truedraw_audit.core.arrays import column_to_numpy, get_column, get_non_null_mask
from truedraw_audit.core.context_fields import shorten_context_values
from truedraw_audit.core.hashing import MISSING, get_sample_mask, hash_pair
from truedraw_audit.core.metrics import PRIMARY_METRIC_INDEX
from truedraw_audit.readers.converters.objects import parse_key_value_pairs
from truedraw_audit.targets.empirical import hash_count_groups

SAMPLE_ROWS = 20_000


@dataclass(frozen=True)
class ContextSampleAggregator(Aggregator[Sample]):
    """About `SAMPLE_ROWS` rows with the columns `identity`, `time`, `weight`, `unit` and, if logged, `context`."""

    # Whether to add `user`, `group`, `item` and `is_rewarded`, and all rows of some users, since a sample of rows has
    # few users twice.
    includes_users: bool = False

    def aggregate_batch(self, weighted_batch: WeightedBatch) -> Sample | None:
        batch = weighted_batch.batch
        contexts = batch.table.select(
            [name for name in ("context", "context_json") if name in batch.table.column_names]
        )
        if not contexts.num_columns and not self.includes_users:
            return None
        fraction = SAMPLE_ROWS / weighted_batch.evaluation_plan.row_count
        sample_mask = get_sample_mask(batch.row_hashes, fraction)
        columns = {
            "identity": batch.row_hashes,
            "time": batch.timestamps,
            "weight": batch.sample_weights,
            "unit": batch.unit_hashes,
        }
        if self.includes_users:
            sample_mask = sample_mask | get_sample_mask(hash_pair(batch.unit_hashes, 2), fraction)
            columns |= {
                "user": column_to_numpy(batch.table, "user", MISSING),
                "group": hash_count_groups(batch),
                "item": batch.items[:, 0],
                "is_rewarded": batch.get_rewards(PRIMARY_METRIC_INDEX).any(axis=1),
            }
        sample = pa.table(columns).filter(sample_mask)
        if contexts.num_columns:
            context = shorten_context_values(_parse_contexts(contexts.filter(sample_mask)))
            sample = sample.append_column("context", context)
        return Sample((sample,))


def _parse_contexts(contexts: pa.Table) -> pa.Array:
    """Return each row's context as a map: parsed from `context_json` where that is not null, and else `context`."""
    row_count = contexts.num_rows
    maps = [get_column(contexts, "context")]
    if (json_texts := get_column(contexts, "context_json")) is not None:
        maps.append(parse_key_value_pairs(json_texts)[0].to_map(row_count))
    concatenated = pa.concat_arrays([array for array in maps if array is not None])
    json_offset = len(concatenated) - row_count
    return concatenated.take(np.arange(row_count) + json_offset * get_non_null_mask(contexts, "context_json"))
