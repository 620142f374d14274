"""The functions that workers run on one chunk or one bucket. Their results are the same on every executor."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.profile import Profile, ProfilePlan, profile_batch, profile_invalid_rows, profile_join
from truedraw_audit.aggregates.scan import Scan, scan_tables
from truedraw_audit.aggregates.weighted_batch import EvaluationPlan, WeightedBatch
from truedraw_audit.core.arrays import Mask
from truedraw_audit.core.locations import SPAN_SHIFT
from truedraw_audit.core.merging import MergeableDict, merge_all
from truedraw_audit.core.source_protocol import Chunk
from truedraw_audit.core.string_dictionary import StringDictionary
from truedraw_audit.engine.partition_store import Partition, PartitionStore, TaskOutput
from truedraw_audit.engine.shuffle import load_bucket
from truedraw_audit.joins.batch import Batch
from truedraw_audit.joins.batching import iter_batches, sample_batch_tables, split_batch_table
from truedraw_audit.joins.bucket_join import JoinPlan, JoinResult, join_bucket
from truedraw_audit.joins.encoding import (
    UNREADABLE_DECISIONS,
    EncodingPlan,
    Tables,
    encode_chunk,
    scatter_to_buckets,
)
from truedraw_audit.joins.filtered_rejections import drop_filtered_rejections
from truedraw_audit.joins.propensity_validation import validate_propensities
from truedraw_audit.joins.row_flags import FlaggedRows, flag_rows
from truedraw_audit.targets.base import Target
from truedraw_audit.targets.logging_policy import LoggingPolicy

# Starts the name of a stored batch of decisions whose reward is unknown.
_EXCLUDED_PREFIX = "excluded-"

# Not a `type` alias, which couldn't be called.
AggregateStates = MergeableDict[Aggregator[Any], Any]


@dataclass(frozen=True)
class ChunkScanResult:
    scan: Scan
    # One for each chunk.
    outputs: list[TaskOutput]
    # For `Locator.record_line_counts`.
    line_counts: dict[int, int]
    size: int


def scan_chunks(
    chunks: Iterable[Chunk],
    task_index: int,
    role: str,
    plan: EncodingPlan,
    fields: tuple[str, ...],
    bucket_count: int,
    store: PartitionStore,
) -> ChunkScanResult:
    """Read and encode consecutive chunks, store the rows of each by bucket, and return their scan."""
    outputs: list[TaskOutput] = []
    line_counts: dict[int, int] = {}
    size = 0
    selected_count = 0

    def scan_chunk(chunk: Chunk) -> Scan:
        nonlocal size, selected_count
        records = drop_filtered_rejections(chunk.read(), plan.decision_filter)
        encoded_chunk = encode_chunk(records, role, (task_index << SPAN_SHIFT) + selected_count, plan)
        outputs.append(store.put(scatter_to_buckets(encoded_chunk.tables, bucket_count, task_index + len(outputs))))
        line_counts.update(records.line_counts)
        size += chunk.size
        chunk_scan = scan_tables(records, encoded_chunk, role, fields, plan.decision_filter.start_time)
        selected_count += chunk_scan.selected_count
        return chunk_scan

    scan = merge_all(map(scan_chunk, chunks)) or Scan()
    return ChunkScanResult(scan, outputs, line_counts, size)


def profile_bucket(
    partitions: list[Partition], join_plan: JoinPlan, plan: ProfilePlan, store: PartitionStore
) -> tuple[Profile, TaskOutput]:
    """Join one bucket, store its batches of valid rows, and return its profile. Empties `partitions` as it loads."""
    bucket = load_bucket(partitions)
    join_result = join_bucket(bucket, join_plan)
    excluded_tables = list(_iter_excluded_tables(bucket, join_result, join_plan, plan.logging_policy))
    del bucket
    invalid_rows = []
    batch_profiles = []
    tables: Tables = {}
    for batch in iter_batches(join_result, join_plan):
        valid_mask, flagged = _validate_batch(batch, plan.logging_policy)
        invalid_rows += flagged
        if not valid_mask.all():
            batch_profiles.append(profile_invalid_rows(batch, ~valid_mask, plan))
        if valid_mask.any():
            batch = batch if valid_mask.all() else Batch(batch.table.filter(valid_mask), batch.dictionaries)
            batch_profiles.append(profile_batch(batch, plan))
            tables[str(len(tables))] = batch.table
    tables |= {f"{_EXCLUDED_PREFIX}{index}": table for index, table in enumerate(excluded_tables)}
    join_profile = profile_join(join_result, invalid_rows, plan)
    return merge_all([join_profile, *batch_profiles]) or join_profile, store.put([tables])


def _iter_excluded_tables(
    bucket: Tables, join_result: JoinResult, join_plan: JoinPlan, logging_policy: Target | None
) -> Iterator[pa.Table]:
    """Yield batches of the decisions whose reward is unknown, but whose importance weight can be computed."""
    join_results = []
    if join_result.unknown_reward_mask.any():
        join_results.append(replace(join_result, valid_mask=join_result.unknown_reward_mask))
    if unreadable_decisions := bucket.get(UNREADABLE_DECISIONS):
        join_results.append(join_bucket(bucket | {"decisions": unreadable_decisions}, join_plan))
    for excluded_result in join_results:
        for batch in iter_batches(excluded_result, join_plan):
            valid_mask, _ = _validate_batch(batch, logging_policy)
            if valid_mask.any():
                yield batch.table.filter(valid_mask)


def _validate_batch(batch: Batch, logging_policy: Target | None) -> tuple[Mask, list[FlaggedRows]]:
    """Return a mask of the rows with valid propensities, logged or from `--propensities`, and flags for the rest."""
    if isinstance(logging_policy, LoggingPolicy):
        return validate_propensities(batch)
    if logging_policy is None:
        return np.ones(len(batch), dtype=bool), []
    masks = [~(slot.logged_item_probability > 0) for slot in logging_policy.compute_conditionals(batch)]
    invalid_mask = np.logical_or.reduce([*masks, *logging_policy.get_exclusion_masks(batch).values()])
    return ~invalid_mask, flag_rows("invalid-propensity", "not-rebuilt", batch.table, invalid_mask, by_item=True)


def iter_weighted_batches(
    partition: Partition, dictionaries: MergeableDict[str, StringDictionary], plan: EvaluationPlan
) -> Iterator[WeightedBatch]:
    """Yield the batches of valid rows that `profile_bucket` stored."""
    for name, table in partition.load().items():
        if not name.startswith(_EXCLUDED_PREFIX):
            yield from _split_table(table, dictionaries, plan)


def _split_table(
    table: pa.Table, dictionaries: MergeableDict[str, StringDictionary], plan: EvaluationPlan
) -> Iterator[WeightedBatch]:
    """Split a stored batch so that all policies' distributions fit in memory."""
    for table_slice in split_batch_table(table, policy_count=len(plan.targets) + 1):
        yield WeightedBatch(Batch(table_slice, dictionaries), plan)


def aggregate_bucket(
    partition: Partition,
    dictionaries: MergeableDict[str, StringDictionary],
    plan: EvaluationPlan,
    aggregators: tuple[Aggregator[Any], ...],
) -> AggregateStates | None:
    """Return each aggregator's state over one bucket, or None if the bucket has no rows."""
    tables = partition.load()
    aggregators_by_input = defaultdict(list)
    for aggregator in aggregators:
        aggregators_by_input[aggregator.reads_excluded_rows, aggregator.get_sample_fraction(plan)].append(aggregator)
    states = AggregateStates(dict.fromkeys(aggregators))
    for (is_excluded, fraction), group in aggregators_by_input.items():
        input_tables = (table for name, table in tables.items() if name.startswith(_EXCLUDED_PREFIX) == is_excluded)
        group_states = merge_all(
            AggregateStates({aggregator: aggregator.aggregate_batch(weighted_batch) for aggregator in group})
            for table in sample_batch_tables(input_tables, fraction)
            for weighted_batch in _split_table(table, dictionaries, plan)
        )
        states.update(group_states or {})
    return states if tables else None
