"""Rewards by the stratum of their decision, and by the excess weight or the item of their slot."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from truedraw_audit.aggregates.accumulators import sum_by_index
from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.excess_weight_bins import EXCESS_BIN_COUNT, get_excess_bin_indices
from truedraw_audit.aggregates.strata import Strata, get_frequency_ranks
from truedraw_audit.aggregates.weighted_batch import Estimand, WeightedBatch
from truedraw_audit.core.arrays import Floats, Ints
from truedraw_audit.joins.batch import Batch

# The last axis of a state. With sample weight s, importance weight w and reward r, these are the sums over slots of
# s; of s where r is nonzero, and its square; of s * |r|, and its square; and of s * (w - 1) * r.
EXPOSURE, EVENTS, SQUARED_EVENTS, AMOUNT, SQUARED_AMOUNT, LIFT_TERM = range(6)


class _SlotTerms(NamedTuple):
    """Arrays over a batch's slots in column-major order, or over the rewarded ones."""

    excess_weights: Floats
    slot_weights: Floats
    rewarded_indices: Ints
    # The terms of every sum but EXPOSURE.
    reward_columns: list[Floats]


def _get_slot_terms(weighted_batch: WeightedBatch, estimand: Estimand) -> _SlotTerms:
    return weighted_batch.get_cached((_SlotTerms, estimand), lambda: _compute_slot_terms(weighted_batch, estimand))


def _compute_slot_terms(weighted_batch: WeightedBatch, estimand: Estimand) -> _SlotTerms:
    sample = weighted_batch.get_weight_sample(estimand)
    excess_weights = (sample.weights - 1).ravel("F")
    row_weights = weighted_batch.get_sample_weights(estimand)[:, None]
    slot_weights = np.broadcast_to(sample.expand(row_weights), sample.weights.shape).ravel("F")
    indices = weighted_batch.batch.get_rewarded_indices(estimand.metric)
    events = slot_weights.take(indices)
    rewards = events * weighted_batch.batch.get_rewards(estimand.metric).ravel("F").take(indices)
    columns = [events, events**2, np.abs(rewards), rewards**2, rewards * excess_weights.take(indices)]
    return _SlotTerms(excess_weights, slot_weights, indices, columns)


@dataclass(frozen=True)
class RewardCellAggregator(Aggregator[Floats]):
    """The state has shape (strata, slot groups, sums)."""

    estimand: Estimand
    # The slot groups are these item codes, followed by all others. With none, they are the excess weight bins.
    items: tuple[int, ...]

    @property
    @abstractmethod
    def stratum_count(self) -> int: ...

    @abstractmethod
    def get_stratum_indices(self, batch: Batch) -> Ints:
        """Return each row's stratum, shape (rows,)."""

    def aggregate_batch(self, weighted_batch: WeightedBatch) -> Floats:
        batch = weighted_batch.batch
        # Several of these aggregators run together, and share what they can.
        terms = _get_slot_terms(weighted_batch, self.estimand)
        strata = weighted_batch.get_cached(replace(self, items=()), lambda: self.get_stratum_indices(batch))
        if self.items:
            group_count = len(self.items) + 1
            cells = get_frequency_ranks(batch.items, self.items, len(batch.dictionaries["item"])).ravel("F")
        else:
            group_count = EXCESS_BIN_COUNT
            cells = get_excess_bin_indices(terms.excess_weights)
        cells *= self.stratum_count
        cells.reshape(batch.slot_count, -1)[:] += strata
        cell_count = group_count * self.stratum_count
        exposures = np.bincount(cells, terms.slot_weights, cell_count)
        rewards = sum_by_index(cells.take(terms.rewarded_indices), cell_count, terms.reward_columns)
        return np.column_stack([exposures, rewards]).reshape(group_count, self.stratum_count, -1).transpose(1, 0, 2)


@dataclass(frozen=True)
class RewardByLabelAggregator(RewardCellAggregator):
    strata: Strata

    @property
    def stratum_count(self) -> int:
        return self.strata.label_count

    def get_stratum_indices(self, batch: Batch) -> Ints:
        return self.strata.get_label_indices(batch)


@dataclass(frozen=True)
class ItemExcessWeightAggregator(Aggregator[float]):
    """The sum of s * (w - 1) over the slots that show one of the item codes `items`."""

    estimand: Estimand
    items: tuple[int, ...]

    def aggregate_batch(self, weighted_batch: WeightedBatch) -> float:
        terms = _get_slot_terms(weighted_batch, self.estimand)
        item_mask = np.isin(weighted_batch.batch.items, self.items).ravel("F")
        return float(terms.slot_weights[item_mask] @ terms.excess_weights[item_mask])
