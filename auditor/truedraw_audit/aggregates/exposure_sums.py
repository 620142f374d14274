"""The sums behind position-based weights. Only rewarded slots add to them.

For the item logged at slot j, P_k and Q_k are the logging policy's and the target's probabilities of showing it at slot
k. With the weighting's reference curve t, the item's exposures are e = sum(t P) and e' = sum(t Q).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Self

import numpy as np

from truedraw_audit.aggregates.accumulators import KeyedSums
from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.weighted_batch import LOGGING_POLICY_INDEX, Estimand, WeightedBatch
from truedraw_audit.aggregates.weightings import PositionBasedWeighting
from truedraw_audit.core.arrays import Floats, Ints, Mask
from truedraw_audit.core.merging import Mergeable, MergeableDict

# The columns of `ExposureSums.slot_sums` after the first `slot_count`.
LOGGED_REWARD, CURVE_CONTRAST = -2, -1


@dataclass(frozen=True, eq=False)
class _RewardedSlots:
    """The rewarded slots of one metric in a batch. Vectors have shape (events,)."""

    weighted_batch: WeightedBatch
    weighting: PositionBasedWeighting
    # Selects them from `WeightedBatch.exposure_slots`.
    event_mask: Mask
    rows: Ints
    slots: Ints
    rewards: Floats

    @classmethod
    def from_batch(
        cls, weighted_batch: WeightedBatch, weighting: PositionBasedWeighting, metric: int, included_mask: Mask
    ) -> Self:
        """Select the rewarded slots where `included_mask`, which broadcasts to (rows, slots), is true."""
        rows, slots = weighted_batch.exposure_slots
        rewards = (weighted_batch.batch.get_rewards(metric) * included_mask)[rows, slots]
        event_mask = rewards != 0
        return cls(weighted_batch, weighting, event_mask, rows[event_mask], slots[event_mask], rewards[event_mask])

    @property
    def keys(self) -> Ints:
        slot_count = self.weighted_batch.evaluation_plan.slot_count
        return self.weighted_batch.cluster_indices[self.rows] * slot_count + self.slots

    def compute_relative_probabilities(self, target: int) -> Floats:
        """Return a policy's probabilities divided by e, shape (events, slots of the log)."""
        logging_probabilities = self.weighted_batch.get_slot_probabilities(LOGGING_POLICY_INDEX)[self.event_mask]
        exposures = self.weighting.compute_exposures(logging_probabilities)
        probabilities = self.weighted_batch.get_slot_probabilities(target)[self.event_mask]
        padding = len(self.weighting.reference_curve) - probabilities.shape[1]
        return np.pad(probabilities / np.maximum(exposures, 1e-100)[:, None], ((0, 0), (0, padding)))

    def compute_promotions(self) -> Floats:
        """Return the sum over k of P_k / e * log(t_j / t_k): how far above its usual slots each item was shown."""
        log_curve = np.log(self.weighting.reference_curve)
        log_ratios = log_curve[self.slots, None] - log_curve
        promotions: Floats = (self.compute_relative_probabilities(LOGGING_POLICY_INDEX) * log_ratios).sum(axis=1)
        return promotions


@dataclass(frozen=True, eq=False)
class ExposureSums(Mergeable):
    # Keyed by cluster * slot_count + j. Column k is the sum of s r (Q_k - P_k) / e, LOGGED_REWARD that of s r, and
    # CURVE_CONTRAST that of s * promotion * (e' - e) / (e' + e).
    slot_sums: MergeableDict[Estimand, KeyedSums]
    # By a target's estimand and its baseline's index: the sum of s |r| max(0, w_baseline - w_target).
    displaced_rewards: MergeableDict[tuple[Estimand, int], float]

    @classmethod
    def from_rows(cls, weighted_batch: WeightedBatch, estimands: Sequence[Estimand], row_indices: Ints | slice) -> Self:
        """Sum the rows at `row_indices` for each of `estimands` that has position-based weights."""
        row_mask = np.zeros(len(weighted_batch.batch), dtype=bool)
        row_mask[row_indices] = True
        slot_sums = MergeableDict[Estimand, KeyedSums]()
        weighted_rewards: dict[Estimand, Floats] = {}
        for estimand in estimands:
            if not isinstance(weighting := estimand.weighting, PositionBasedWeighting):
                continue
            events = _RewardedSlots.from_batch(weighted_batch, weighting, estimand.metric, row_mask[:, None])
            s = weighted_batch.get_sample_weights(estimand)[events.rows]
            w = weighted_batch.get_weight_sample(estimand).weights[events.rows, events.slots]
            shifts = events.compute_relative_probabilities(estimand.target)
            shifts -= events.compute_relative_probabilities(LOGGING_POLICY_INDEX)
            contrasts = s * events.compute_promotions() * (w - 1) / (w + 1) * (np.abs(w - 1) > 1e-9)
            columns = np.vstack([shifts.T * (s * events.rewards), s * events.rewards, contrasts])
            slot_sums[estimand] = KeyedSums.from_columns(events.keys, columns)
            weighted_rewards[estimand] = s * w * np.abs(events.rewards)
        displaced_rewards = MergeableDict[tuple[Estimand, int], float]()
        for target, baseline in permutations(weighted_rewards, 2):
            if (target.metric, target.excluding) == (baseline.metric, baseline.excluding):
                losses = np.maximum(weighted_rewards[baseline] - weighted_rewards[target], 0)
                displaced_rewards[target, baseline.target] = float(losses.sum())
        return cls(slot_sums, displaced_rewards)


@dataclass(frozen=True, eq=False)
class ExaminationState(Mergeable):
    """Sums over the slots that the logging policy drew."""

    # Keyed by cluster * slot_count + j. Column k is the sum of s P_k / e over the rewarded slots.
    transitions: KeyedSums
    # Keyed by j. Column k is the sum of t_k P_k / e: the number of rewarded events that could have been at slot k.
    event_counts: KeyedSums
    # Shape (slots,).
    draw_counts: Floats


@dataclass(frozen=True)
class ExaminationAggregator(Aggregator[ExaminationState]):
    """The evidence on the examination curve of one metric, from the logging policy's randomisation of slots."""

    weighting: PositionBasedWeighting
    metric: int

    def aggregate_batch(self, weighted_batch: WeightedBatch) -> ExaminationState:
        batch = weighted_batch.batch
        events = _RewardedSlots.from_batch(weighted_batch, self.weighting, self.metric, batch.drawn_mask)
        probabilities = events.compute_relative_probabilities(LOGGING_POLICY_INDEX)
        draw_counts = np.zeros(len(self.weighting.reference_curve))
        draw_counts[: batch.slot_count] = batch.drawn_mask.sum(axis=0)
        return ExaminationState(
            transitions=KeyedSums.from_columns(events.keys, probabilities.T * batch.sample_weights[events.rows]),
            event_counts=KeyedSums.from_columns(events.slots, (probabilities * self.weighting.reference_curve).T),
            draw_counts=draw_counts,
        )
