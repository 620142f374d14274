"""The second pass: statistics of the joined rows that are needed before any weight can be computed."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from truedraw_audit.aggregates.accumulators import KeyedSums, MinMax, Sample
from truedraw_audit.aggregates.flag_counts import FlagCountsByCause, count_flags
from truedraw_audit.aggregates.request_propensities import RequestPropensityState, aggregate_request_propensities
from truedraw_audit.aggregates.reward_delays import RewardArrivalState, TimeQuantiles, aggregate_reward_arrivals
from truedraw_audit.aggregates.reward_moments import RewardMomentsBySlot, compute_reward_moments
from truedraw_audit.aggregates.unmapped_columns import RewardGroupSamples, sample_joined_rows
from truedraw_audit.core.arrays import Mask, get_column, iter_groups
from truedraw_audit.core.hashing import get_sample_mask, hash_pair
from truedraw_audit.core.merging import Mergeable, MergeableDict, merge_all
from truedraw_audit.core.metrics import PRIMARY_METRIC_INDEX
from truedraw_audit.joins.batch import Batch
from truedraw_audit.joins.bucket_join import JoinResult
from truedraw_audit.joins.candidates import PADDING_ITEM, Candidates
from truedraw_audit.joins.flat_slates import SlotMap
from truedraw_audit.joins.propensity_validation import get_replayable_mask
from truedraw_audit.joins.row_flags import FlaggedRows, flag_rows
from truedraw_audit.reward_models.features import FeatureExtractor
from truedraw_audit.reward_models.item_means import ItemTotals
from truedraw_audit.targets.base import LEAN, Target
from truedraw_audit.targets.empirical import hash_count_cells, hash_count_groups

_LABEL_KINDS = ("model_version", "producer", "policy", "position")


@dataclass(frozen=True)
class ProfilePlan:
    targets: tuple[Target, ...]
    # One for each metric.
    time_quantiles: tuple[TimeQuantiles, ...]
    # None where propensities will come from impression counts.
    logging_policy: Target | None
    # For a flat log whose rows stay separate and have integer positions.
    slot_map: SlotMap | None
    # The features of a regressor's training sample, and the fraction of the rows to put in that sample.
    feature_extractor: FeatureExtractor | None
    sample_fraction: float


@dataclass(frozen=True, eq=False)
class RowCounts(Mergeable):
    # Rows that enter the estimates.
    used: int = 0
    # Rows that a filter or the reward window removed.
    filtered: int = 0
    # Used rows that have candidates; those of them whose propensities were recomputed; those whose draw was replayed.
    full: int = 0
    recomputed: int = 0
    replayed: int = 0
    # Flat rows whose request has other rows.
    shared_request: int = 0


@dataclass(frozen=True, eq=False)
class MetricProfile(Mergeable):
    """The part of the profile that depends on the metric."""

    # Flagged reward events, and decisions whose inline reward is empty.
    flag_counts: FlagCountsByCause = field(default_factory=FlagCountsByCause)
    arrivals: RewardArrivalState | None = None
    # By segment code.
    segments: MergeableDict[int, RewardMomentsBySlot] = field(default_factory=MergeableDict)
    # The absolute reward of slates that belongs to none of their slots.
    unattributed_reward: float = 0.0
    # The absolute reward of the rows whose propensities are invalid.
    invalid_reward: float = 0.0
    # By target index: the absolute reward of the rows that the target can't evaluate, other than lean records.
    excluded_rewards: MergeableDict[int, float] = field(default_factory=MergeableDict)

    @cached_property
    def rewards(self) -> RewardMomentsBySlot:
        """The reward moments of all segments together."""
        return merge_all(self.segments[code] for code in sorted(self.segments)) or RewardMomentsBySlot()


@dataclass(frozen=True, eq=False)
class Profile(Mergeable):
    # Flagged decisions.
    flag_counts: FlagCountsByCause = field(default_factory=FlagCountsByCause)
    row_counts: RowCounts = RowCounts()
    # By metric index.
    metrics: MergeableDict[int, MetricProfile] = field(default_factory=MergeableDict)
    eligible_count_range: MinMax | None = None
    # By slot: the row count, sample weight and weighted primary reward, keyed by item, position and fold.
    items: MergeableDict[int, KeyedSums] = field(default_factory=MergeableDict)
    # By label kind: the row count of each label code.
    labels: MergeableDict[str, KeyedSums] = field(default_factory=MergeableDict)
    # By target index: the rows that the target can't evaluate.
    exclusions: MergeableDict[int, FlagCountsByCause] = field(default_factory=MergeableDict)
    # For empirical propensities: the sample weight of each group, and of each item within its group.
    count_groups: KeyedSums | None = None
    count_cells: KeyedSums | None = None
    # For a flat log whose requests have several rows.
    request_propensities: RequestPropensityState | None = None
    # A regressor's training sample.
    sample: Sample | None = None
    reward_groups: RewardGroupSamples | None = None

    def get_item_totals(self, position_count: int) -> ItemTotals:
        """Unpack `items`. `position_count` is the number of position codes; a log has positions or slots, not both."""
        slots = sorted(self.items)
        keys = np.concatenate([self.items[slot].keys for slot in slots])
        key_slots = np.repeat(slots, [len(self.items[slot].keys) for slot in slots])
        row_counts, weights, rewards = np.concatenate([self.items[slot].sums for slot in slots]).T
        items, positions = np.divmod(keys >> 1, position_count)
        return ItemTotals(
            item=items,
            position=positions + key_slots,
            fold=keys & 1,
            row_count=row_counts,
            weight=weights,
            reward=rewards,
        )


def profile_join(join_result: JoinResult, invalid_rows: list[FlaggedRows], plan: ProfilePlan) -> Profile:
    """Return the profile of what one bucket's join flagged or filtered, and of the `invalid_rows` found after it."""
    metrics = MergeableDict[int, MetricProfile]()
    for metric, attribution in enumerate(join_result.attributions):
        flagged = join_result.empty_rewards[metric]
        if attribution is None:
            metrics[metric] = MetricProfile(flag_counts=count_flags(flagged))
        else:
            arrivals = aggregate_reward_arrivals(attribution.event_times, plan.time_quantiles[metric])
            metrics[metric] = MetricProfile(flag_counts=count_flags(attribution.flagged + flagged), arrivals=arrivals)
    request_propensities = None
    if plan.slot_map and join_result.shared_request_count:
        request_propensities = aggregate_request_propensities(
            join_result.decisions, join_result.valid_mask, plan.slot_map
        )
    return Profile(
        request_propensities=request_propensities,
        flag_counts=count_flags([*join_result.flagged, *invalid_rows]),
        row_counts=RowCounts(filtered=join_result.filtered_count, shared_request=join_result.shared_request_count),
        metrics=metrics,
    )


def profile_invalid_rows(batch: Batch, invalid_mask: Mask, plan: ProfilePlan) -> Profile:
    """Return the profile of the rows of `batch` whose propensities are invalid."""
    metrics = {
        metric: MetricProfile(invalid_reward=_sum_absolute_reward(batch, metric, invalid_mask))
        for metric in range(len(plan.time_quantiles))
    }
    return Profile(metrics=MergeableDict(metrics))


def profile_batch(batch: Batch, plan: ProfilePlan) -> Profile:
    """Return the profile of one batch of valid rows."""
    count_groups = count_cells = sample = None
    if plan.logging_policy is None:
        count_groups = KeyedSums.from_columns(hash_count_groups(batch).view(np.int64), [batch.sample_weights])
        count_cells = KeyedSums.from_columns(hash_count_cells(batch).view(np.int64), [batch.sample_weights])
    if plan.feature_extractor:
        sample = _sample_training_rows(batch, plan.feature_extractor, plan.sample_fraction)
    has_eligible_count = (batch.items[:, 0] != PADDING_ITEM) & ~np.isnan(batch.n_eligible)
    exclusion_masks = [target.get_exclusion_masks(batch) for target in plan.targets]
    return Profile(
        row_counts=_count_rows(batch),
        metrics=MergeableDict(
            {metric: _profile_metric(batch, metric, exclusion_masks) for metric in range(len(plan.time_quantiles))}
        ),
        eligible_count_range=MinMax.from_values(batch.n_eligible[has_eligible_count]),
        items=_sum_by_item(batch),
        labels=MergeableDict(
            {kind: KeyedSums.from_columns(batch.get_label_codes(kind), [None]) for kind in _LABEL_KINDS}
        ),
        exclusions=MergeableDict(
            {index: _count_exclusions(batch, masks) for index, masks in enumerate(exclusion_masks)}
        ),
        count_groups=count_groups,
        count_cells=count_cells,
        sample=sample,
        reward_groups=sample_joined_rows(batch),
    )


def _count_rows(batch: Batch) -> RowCounts:
    is_recomputed = batch.recomputed_distributions is not None
    return RowCounts(
        used=len(batch),
        full=0 if batch.candidates is None else len(batch),
        recomputed=len(batch) if is_recomputed else 0,
        replayed=int(get_replayable_mask(batch).sum()) if is_recomputed else 0,
    )


def _sum_absolute_reward(batch: Batch, metric: int, row_mask: Mask) -> float:
    return float(np.abs(batch.get_rewards(metric)[row_mask]).sum())


def _profile_metric(batch: Batch, metric: int, exclusion_masks: list[dict[str, Mask]]) -> MetricProfile:
    """`exclusion_masks` has each target's masks by cause."""
    rewards = batch.get_rewards(metric)
    segments = MergeableDict[int, RewardMomentsBySlot]()
    for code, row_indices in iter_groups(batch.get_label_codes("segment")):
        segments[code] = compute_reward_moments(rewards[row_indices], batch.sample_weights[row_indices])
    unattributed_reward = 0.0
    if batch.slot_count > 1:
        unattributed_reward = float(batch.sample_weights @ np.abs(batch.get_unattributed_rewards(metric)))
    excluded_rewards = MergeableDict[int, float]()
    for index, masks in enumerate(exclusion_masks):
        if fault_masks := [mask for cause, mask in masks.items() if cause != LEAN and mask.any()]:
            excluded_rewards[index] = _sum_absolute_reward(batch, metric, np.logical_or.reduce(fault_masks))
    return MetricProfile(segments=segments, unattributed_reward=unattributed_reward, excluded_rewards=excluded_rewards)


def _sum_by_item(batch: Batch) -> MergeableDict[int, KeyedSums]:
    weights = batch.sample_weights
    rewards = batch.get_rewards(PRIMARY_METRIC_INDEX)
    position_count = len(batch.dictionaries["position"]) if "position" in batch.dictionaries else 1
    item_positions = batch.items * position_count + batch.get_label_codes("position")[:, None]
    keys = (item_positions << 1) | batch.folds[:, None]
    return MergeableDict(
        {
            slot: KeyedSums.from_columns(keys[:, slot], [None, weights, weights * rewards[:, slot]])
            for slot in range(batch.slot_count)
        }
    )


def _count_exclusions(batch: Batch, exclusion_masks: dict[str, Mask]) -> FlagCountsByCause:
    """Count each row that a target can't evaluate once, under its first cause."""
    flagged = []
    counted_mask = np.zeros(len(batch), dtype=bool)
    for cause, exclusion_mask in exclusion_masks.items():
        flagged += flag_rows("target-join", cause, batch.table, exclusion_mask & ~counted_mask)
        counted_mask |= exclusion_mask
    return count_flags(flagged)


def _sample_training_rows(batch: Batch, feature_extractor: FeatureExtractor, fraction: float) -> Sample | None:
    """Return the logged item's features and primary reward, for each slot of about `fraction` of the rows."""
    sample_mask = get_sample_mask(batch.row_hashes, fraction)
    if not sample_mask.any():
        return None
    batch = Batch(batch.table.filter(sample_mask), batch.dictionaries)
    tables = []
    for slot in range(batch.slot_count):
        logged_item = Candidates(batch.items[:, slot, None], np.zeros((len(batch), 1)))
        columns = {name: values[:, 0] for name, values in feature_extractor.extract(batch, slot, logged_item).items()}
        columns |= {
            "identity": hash_pair(batch.row_hashes, slot),
            "reward": batch.get_rewards(PRIMARY_METRIC_INDEX)[:, slot],
            "weight": batch.sample_weights,
            "fold": batch.folds,
        }
        if (context := get_column(batch.table, "context")) is not None:
            columns["context"] = context
        tables.append(pa.table(columns))
    return Sample(tuple(tables))
