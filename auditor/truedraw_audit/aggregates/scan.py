"""The first pass: statistics of the raw records, before any is filtered or joined. Integer keys are hashes."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from truedraw_audit.aggregates.accumulators import MinMax, TopRows
from truedraw_audit.aggregates.flag_counts import FlagCount
from truedraw_audit.aggregates.hash_sample import HashSample
from truedraw_audit.aggregates.sequence_numbers import RECORD_TYPES, SequenceTable
from truedraw_audit.aggregates.time_histogram import TimeHistogram
from truedraw_audit.aggregates.unmapped_columns import UnmappedColumnSamples, sample_decisions, sample_reward_columns
from truedraw_audit.core.arrays import (
    NULL_TIMESTAMP,
    Hashes,
    Ints,
    RaggedArray,
    column_to_numpy,
    combine_chunks,
    fill_nulls,
    get_column,
    get_list_lengths,
    get_non_null_mask,
    iter_groups,
)
from truedraw_audit.core.hashing import MISSING, hash_pair, hash_text
from truedraw_audit.core.merging import Mergeable, MergeableDict, merge_all, merge_pair
from truedraw_audit.core.schema import UNMAPPED_PREFIXES, ChunkTables, list_inline_reward_columns
from truedraw_audit.core.string_dictionary import StringDictionary
from truedraw_audit.joins.diversity_rules import count_diversity_limits, get_diversity_mask
from truedraw_audit.joins.encoding import LOG_ROLE, EncodedChunk
from truedraw_audit.joins.filters import get_field_values

# The record type of each table of a chunk.
_RECORD_TYPES = {"decisions": "decision", "rewards": "reward", "served": "served"}


@dataclass(frozen=True, eq=False)
class SurfaceScan(Mergeable):
    """The decisions of one surface.

    `row_count`, `full_record_count`, `times` and the reward counts cover all of them, and the rest those selected.
    """

    row_count: int = 0
    selected_count: int = 0
    request_id_count: int = 0
    user_id_count: int = 0
    full_record_count: int = 0
    n_eligible_count: int = 0
    # The decisions that were drawn under a diversity rule.
    diversity_count: int = 0
    # Those decisions, by the name and the value of each of their limits.
    diversity_limits: Counter[tuple[str, int]] = field(default_factory=Counter)
    times: TimeHistogram | None = None
    selected_times: TimeHistogram | None = None
    time_range: MinMax | None = None
    # The number of slots that were filled or requested.
    slot_count_range: MinMax | None = None
    unmapped_columns: UnmappedColumnSamples | None = None
    # By inline reward column: the cells that are 0, and those that are not empty.
    zero_reward_counts: Counter[str] = field(default_factory=Counter)
    known_reward_counts: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True, eq=False)
class RewardScan(Mergeable):
    row_count: int
    times: TimeHistogram | None
    # Those from the start of the selected time range. Earlier rewards may have been skipped.
    recent_times: TimeHistogram | None
    # The rows that are from `--rewards`, not from the log.
    side_file_count: int = 0


@dataclass(frozen=True, eq=False)
class Scan(Mergeable):
    dictionaries: MergeableDict[str, StringDictionary] = field(default_factory=MergeableDict)
    # The rows read, by record type or by a file's role, and their absolute reward.
    row_counts: Counter[str] = field(default_factory=Counter)
    absolute_reward: float = 0.0
    # By role, record type and reason.
    rejected: MergeableDict[tuple[str, str, str], FlagCount] = field(default_factory=MergeableDict)
    skipped: Counter[str] = field(default_factory=Counter)
    sequences: SequenceTable | None = None
    # The records that `truedraw compact` erased, by type. Their numbers are in `sequences`.
    erased_counts: Counter[str] = field(default_factory=Counter)
    surfaces: MergeableDict[int, SurfaceScan] = field(default_factory=MergeableDict)
    # By surface and name.
    rewards: MergeableDict[tuple[int, int], RewardScan] = field(default_factory=MergeableDict)
    # A sample of the `--rewards` columns that have no role.
    reward_columns: HashSample | None = None
    # The decisions that have each of the requested fields.
    field_counts: Counter[str] = field(default_factory=Counter)

    @property
    def selected_count(self) -> int:
        return sum(surface.selected_count for surface in self.surfaces.values())


def scan_tables(
    records: ChunkTables, encoded: EncodedChunk, role: str, fields: tuple[str, ...], start_time: int | None = None
) -> Scan:
    """Return the scan of one chunk.

    Args:
        records: The chunk as it was read.
        encoded: The same chunk with its ids hashed.
        role: The role of the chunk's file.
        fields: The fields for which to count the decisions that have a value.
        start_time: The time before which no decision is selected.
    """
    tables = encoded.tables
    dictionaries = MergeableDict(encoded.dictionaries)
    sequences = [
        _scan_sequences(table, np.full(len(table), RECORD_TYPES.index(record_type)), is_counted=True)
        for table_name, record_type in _RECORD_TYPES.items()
        if (table := tables.get(table_name))
    ]
    if records.closes:
        _, closed_producers = StringDictionary.encode(get_column(records.closes, "producer"))
        dictionaries["producer"] = merge_pair(dictionaries.get("producer"), closed_producers)
        sequences.append(_scan_close_records(records.closes))
    if records.erased and (erased_producers := get_column(records.erased, "producer")) is not None:
        _, producer_dictionary = StringDictionary.encode(erased_producers)
        dictionaries["producer"] = merge_pair(dictionaries.get("producer"), producer_dictionary)
        sequences.append(_scan_erased_records(records.erased))
    decisions = tables.get("decisions")
    if decisions and records.decisions:
        for name in records.decisions.column_names:
            if name.startswith(UNMAPPED_PREFIXES) and name not in decisions.column_names:
                decisions = decisions.append_column(name, records.decisions[name])
    rewards = tables.get("rewards")
    inline_reward = 0.0
    if decisions and (reward_columns := list_inline_reward_columns(decisions)):
        inline_reward = np.abs(RaggedArray.from_table(decisions, reward_columns[0], 0.0).values).sum()
    event_reward = np.abs(column_to_numpy(rewards, "value", 0.0)).sum() if rewards else 0.0
    reward_groups = _group_table(rewards, "surface", "name")
    return Scan(
        dictionaries=dictionaries,
        row_counts=Counter({_RECORD_TYPES.get(name, name): table.num_rows for name, table in tables.items()}),
        absolute_reward=float(inline_reward + event_reward),
        rejected=MergeableDict(_scan_rejected_rows(records.rejected, role)),
        skipped=Counter(records.skipped if role == LOG_ROLE else {}),
        sequences=merge_all(sequences),
        erased_counts=Counter(records.erased["type"].to_pylist() if records.erased else ()),
        surfaces=MergeableDict({key: _scan_surface(group) for (key,), group in _group_table(decisions, "surface")}),
        rewards=MergeableDict(
            {
                (surface, name): _scan_rewards(group, records.is_side_file, start_time)
                for (surface, name), group in reward_groups
            }
        ),
        reward_columns=sample_reward_columns(records.rewards, rewards),
        field_counts=Counter({name: _count_non_null(records.decisions, name) for name in fields if records.decisions}),
    )


def _count_non_null(decisions: pa.Table, field_name: str) -> int:
    return int(decisions.num_rows - get_field_values(decisions, field_name).null_count)


def _group_table(table: pa.Table | None, *column_names: str) -> Iterator[tuple[tuple[int, ...], pa.Table]]:
    """Yield each distinct combination of the hashes in one or two columns, with its rows."""
    if not table:
        return
    columns = [column_to_numpy(table, name, MISSING) for name in column_names]
    for _, row_indices in iter_groups(columns[0] if len(columns) == 1 else hash_pair(*columns)):
        key = tuple(int(column[row_indices][0]) for column in columns)
        yield key, table if isinstance(row_indices, slice) else table.take(row_indices)


def _scan_surface(decisions: pa.Table) -> SurfaceScan:
    selected_mask = column_to_numpy(decisions, "selected", True)
    times = column_to_numpy(decisions, "time", NULL_TIMESTAMP)
    histogram = TimeHistogram.from_timestamps(times)
    inline_rewards = {
        name: RaggedArray.from_table(decisions, name, np.nan).values for name in list_inline_reward_columns(decisions)
    }
    slot_counts = np.maximum(get_list_lengths(decisions, "items"), column_to_numpy(decisions, "slots", 1))
    return SurfaceScan(
        row_count=decisions.num_rows,
        selected_count=int(selected_mask.sum()),
        request_id_count=int(np.count_nonzero(column_to_numpy(decisions, "key", MISSING)[selected_mask])),
        user_id_count=int(np.count_nonzero(column_to_numpy(decisions, "user", MISSING)[selected_mask])),
        full_record_count=int(get_non_null_mask(decisions, "candidates").sum()),
        diversity_count=int((get_diversity_mask(decisions) & selected_mask).sum()),
        diversity_limits=count_diversity_limits(decisions, selected_mask),
        n_eligible_count=int((get_non_null_mask(decisions, "n_eligible") & selected_mask).sum()),
        times=histogram,
        selected_times=histogram if selected_mask.all() else TimeHistogram.from_timestamps(times[selected_mask]),
        time_range=MinMax.from_values(times[selected_mask & (times != NULL_TIMESTAMP)]),
        slot_count_range=MinMax.from_values(slot_counts[selected_mask]),
        unmapped_columns=sample_decisions(decisions, selected_mask),
        zero_reward_counts=Counter({name: int((values == 0).sum()) for name, values in inline_rewards.items()}),
        known_reward_counts=Counter({name: int((~np.isnan(values)).sum()) for name, values in inline_rewards.items()}),
    )


def _scan_rewards(events: pa.Table, is_side_file: bool, start_time: int | None) -> RewardScan:
    times = column_to_numpy(events, "time", NULL_TIMESTAMP)
    histogram = TimeHistogram.from_timestamps(times)
    return RewardScan(
        events.num_rows,
        times=histogram,
        recent_times=histogram if start_time is None else TimeHistogram.from_timestamps(times[times >= start_time]),
        side_file_count=events.num_rows if is_side_file else 0,
    )


def _scan_sequences(table: pa.Table, type_codes: Ints, *, is_counted: bool) -> SequenceTable | None:
    if not {"producer", "seq"} <= set(table.column_names):
        return None
    producers = column_to_numpy(table, "producer", MISSING)
    numbers = column_to_numpy(table, "seq", -1)
    mask = (producers != MISSING) & (numbers >= 0)
    if not mask.any():
        return None
    return SequenceTable.from_records(
        surfaces=column_to_numpy(table, "surface", MISSING)[mask],
        producers=producers[mask],
        type_codes=type_codes[mask],
        numbers=numbers[mask],
        times=column_to_numpy(table, "time", NULL_TIMESTAMP)[mask],
        is_counted=is_counted,
    )


def _hash_column(table: pa.Table, name: str) -> Hashes:
    texts = get_column(table, name)
    return np.full(table.num_rows, MISSING) if texts is None else hash_text(texts)


def _get_type_codes(table: pa.Table) -> Ints:
    return np.asarray(pc.index_in(table["type"], pa.array(RECORD_TYPES)).to_numpy(), np.int64)


def _scan_erased_records(erased: pa.Table) -> SequenceTable | None:
    """Return the numbers of the erased records as observed, so that they leave no gap."""
    columns = {name: _hash_column(erased, name) for name in ("surface", "producer")}
    columns["seq"] = column_to_numpy(erased, "seq", -1)
    if "timestamp" in erased.column_names:
        columns["time"] = erased["timestamp"].cast(pa.int64())
    return _scan_sequences(pa.table(columns), _get_type_codes(erased), is_counted=False)


def _scan_close_records(closes: pa.Table) -> SequenceTable:
    return SequenceTable.from_totals(
        surfaces=_hash_column(closes, "surface"),
        producers=_hash_column(closes, "producer"),
        type_codes=_get_type_codes(closes),
        totals=column_to_numpy(closes, "total", 0),
        times=fill_nulls(combine_chunks(closes["closed_at"]).cast(pa.int64()), NULL_TIMESTAMP),
    )


def _scan_rejected_rows(rejected: pa.Table | None, role: str) -> Iterator[tuple[tuple[str, str, str], FlagCount]]:
    if not rejected:
        return
    record_types = get_column(rejected, "type")
    if record_types is None:
        record_types = pa.nulls(rejected.num_rows, pa.string())
    locations = column_to_numpy(rejected, "location", 0)
    absolute_rewards = np.abs(column_to_numpy(rejected, "reward", 0.0))
    absolute_rewards = np.where(np.isfinite(absolute_rewards), absolute_rewards, 0.0)
    for _, row_indices in iter_groups(hash_pair(hash_text(record_types), hash_text(get_column(rejected, "reason")))):
        first_index = int(np.arange(rejected.num_rows)[row_indices][0])
        count = FlagCount(
            row_count=len(locations[row_indices]),
            absolute_reward=float(absolute_rewards[row_indices].sum()),
            examples=TopRows.from_locations(locations[row_indices]),
        )
        yield (role, record_types[first_index].as_py() or "", rejected["reason"][first_index].as_py()), count
