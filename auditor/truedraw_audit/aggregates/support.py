"""A target's probability mass on items that the logging policy can't draw, or rarely drew."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from truedraw_audit.aggregates.accumulators import KeyedSums
from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.weighted_batch import Estimand, EvaluationPlan, WeightedBatch
from truedraw_audit.aggregates.weightings import PositionBasedWeighting
from truedraw_audit.core.arrays import Floats
from truedraw_audit.core.merging import Mergeable, MergeableDict, merge_all
from truedraw_audit.joins.candidates import PADDING_ITEM
from truedraw_audit.joins.slot_distributions import PerRowDistribution, SharedDistribution


def _compute_slot_weights(weighted_batch: WeightedBatch, estimand: Estimand) -> Floats:
    """Return the weight of the target's distribution at each slot, shape (rows, slots)."""
    return weighted_batch.get_conditioning_weights(estimand) * weighted_batch.get_sample_weights(estimand)[:, None]


def _compute_candidate_exposures(weighted_batch: WeightedBatch, estimand: Estimand) -> tuple[Floats, Floats] | None:
    """Return the target's and the logging policy's exposure of the target's candidates, each (rows, candidates).

    Returns None unless the weights are position-based.
    """
    if not isinstance(weighting := estimand.weighting, PositionBasedWeighting):
        return None
    target_terms = []
    logging_terms = []
    for slot, slot_distribution in enumerate(weighted_batch.get_estimand_distributions(estimand)):
        target = slot_distribution.distribution
        assert isinstance(target, PerRowDistribution)
        logging_probabilities = weighted_batch.get_logging_probabilities(target, slot, marginal=True)
        assert logging_probabilities is not None
        target_terms.append(weighting.reference_curve[slot] * target.probabilities)
        logging_terms.append(weighting.reference_curve[slot] * logging_probabilities)
    return reduce(np.add, target_terms), reduce(np.add, logging_terms)


@dataclass(frozen=True)
class _SupportRowsAggregator[S](Aggregator[S]):
    """Reads the rows on which support is measured: all, or a sample for position-based weights."""

    estimand: Estimand

    def get_sample_fraction(self, plan: EvaluationPlan, /) -> float:
        return plan.exposure_sample_fraction if isinstance(self.estimand.weighting, PositionBasedWeighting) else 1.0


@dataclass(frozen=True, eq=False)
class SupportState(Mergeable):
    """Sums over the rows where both policies' full distributions are known."""

    # By segment code, shape (2, slots): the total sample weight, and the target's unsupported mass.
    segments: MergeableDict[int, Floats]
    # By item code: the mass where the logging probability is 0, and the mass where it is positive but too small.
    items: KeyedSums | None


@dataclass(frozen=True)
class SupportAggregator(_SupportRowsAggregator[SupportState]):
    def aggregate_batch(self, weighted_batch: WeightedBatch) -> SupportState | None:
        batch = weighted_batch.batch
        plan = weighted_batch.evaluation_plan
        weighting = self.estimand.weighting
        slot_weights = _compute_slot_weights(weighted_batch, self.estimand)
        unsupported_mass = np.zeros((batch.slot_count, len(batch)))
        item_sums = []
        exposures = _compute_candidate_exposures(weighted_batch, self.estimand)
        for slot, slot_distribution in enumerate(weighted_batch.get_estimand_distributions(self.estimand)):
            if not isinstance(target := slot_distribution.distribution, PerRowDistribution):
                return None
            logging_probabilities = weighted_batch.get_logging_probabilities(target, slot, weighting.uses_marginals)
            if logging_probabilities is None:
                return None
            numerators, denominators = exposures or (target.probabilities, logging_probabilities)
            # An item whose weight would exceed the row count is expected to occur in the log less than once.
            flat_indices = np.flatnonzero((numerators > plan.row_count * denominators).ravel("F"))
            row_indices = flat_indices % len(batch)
            mass = target.probabilities.ravel("F")[flat_indices] * slot_weights[row_indices, slot]
            # An empty slot is also unsupported where the logging policy filled it.
            empty_mass = slot_weights[:, slot] * (target.exhausted_mask & (batch.items[:, slot] != PADDING_ITEM))
            unsupported_mass[slot] = np.bincount(row_indices, mass, len(batch)) + empty_mass
            if unsupported_mass[slot].any():
                items = np.append(target.candidates.items.ravel("F")[flat_indices], PADDING_ITEM)
                zero_mask = denominators.ravel("F")[flat_indices] == 0
                columns = [np.append(mass * zero_mask, empty_mass.sum()), np.append(mass * ~zero_mask, 0)]
                item_sums.append(KeyedSums.from_columns(items, columns))

        segment_codes = batch.get_label_codes("segment")
        row_values = np.vstack([weighted_batch.get_sample_weights(self.estimand), unsupported_mass])
        segment_sums = KeyedSums.from_columns(segment_codes, row_values)
        mass = segment_sums.sums[:, 1:]
        # A slot's reward is unsupported if any slot that its importance weight covers is.
        if not weighting.uses_marginals:
            mass = mass.cumsum(axis=1)[:, weighting.get_last_weighted_slots(batch.slot_count)]
        sums = np.zeros((len(mass), 2, plan.slot_count))
        sums[:, 0, : batch.slot_count] = segment_sums.sums[:, :1]
        sums[:, 1, : batch.slot_count] = mass
        segments = MergeableDict[int, Floats](zip(segment_sums.keys.tolist(), sums, strict=True))
        return SupportState(segments, merge_all(item_sums))


@dataclass(frozen=True, eq=False)
class RareItemState(Mergeable):
    weight: float
    # The target's mass on each rare item.
    items: KeyedSums | None
    # Its mass on items that are in no input, and so have no code.
    unlisted_mass: float


@dataclass(frozen=True)
class RareItemAggregator(_SupportRowsAggregator[RareItemState]):
    """The target's mass on items with fewer than `min_row_count` logged rows."""

    min_row_count: int

    def aggregate_batch(self, weighted_batch: WeightedBatch) -> RareItemState | None:
        slot_weights = _compute_slot_weights(weighted_batch, self.estimand)
        rare_mask = weighted_batch.evaluation_plan.item_row_counts < self.min_row_count
        rare_mask[PADDING_ITEM] = False
        item_sums = []
        unlisted_mass = 0.0
        for slot, slot_distribution in enumerate(weighted_batch.get_estimand_distributions(self.estimand)):
            target = slot_distribution.distribution
            weights = slot_weights[:, slot]
            if isinstance(target, SharedDistribution):
                table_weights = np.bincount(target.non_negative_indices, weights, len(target.table))
                mass = np.einsum("p,pi->i", table_weights, target.table)
                unlisted_mass += max(0.0, float(table_weights.sum() - mass.sum()))
                items = np.flatnonzero(rare_mask & (mass > 0))
                item_sums.append(KeyedSums(items, mass[items, None]))
            elif not isinstance(target, PerRowDistribution):
                return None
            elif rare_mask.any():
                items = target.candidates.items.ravel("F").astype(np.intp, copy=False)
                flat_indices = np.flatnonzero(rare_mask[items])
                mass = target.probabilities.ravel("F")[flat_indices] * weights[flat_indices % len(weights)]
                item_sums.append(KeyedSums.from_columns(items[flat_indices], [mass]))
        return RareItemState(float(slot_weights.sum()), merge_all(item_sums), unlisted_mass)


@dataclass(frozen=True)
class UnscoredCandidateAggregator(Aggregator[Floats]):
    """The number of eligible logged candidates that a scores file doesn't list, and the number of all eligible ones."""

    role: str

    def aggregate_batch(self, weighted_batch: WeightedBatch) -> Floats | None:
        batch = weighted_batch.batch
        if batch.candidates is None:
            return None
        joined_scores = batch.get_joined_scores(self.role)
        eligible_mask = batch.get_unpinned_scores(batch.candidates) > -np.inf
        scored_count = np.count_nonzero(batch.candidates.align(eligible_mask, joined_scores.candidates, False))
        if joined_scores.missing_mask.any():
            eligible_mask = eligible_mask[~joined_scores.missing_mask]
        eligible_count = np.count_nonzero(eligible_mask)
        return np.array([eligible_count - scored_count, eligible_count], dtype=np.float64)


@dataclass(frozen=True)
class DesignMomentsAggregator(Aggregator[Floats]):
    """The covariance matrix of (weight, weight * prediction) under the logging policy, summed over rows.

    It is computed from both distributions, because a sample that lacks the rare large weights understates it.
    """

    estimand: Estimand

    def aggregate_batch(self, weighted_batch: WeightedBatch) -> Floats | None:
        target = weighted_batch.get_distributions(self.estimand.target)[0].distribution
        if not isinstance(target, PerRowDistribution):
            return None
        if (logging_probabilities := weighted_batch.get_logging_probabilities(target, 0)) is None:
            return None
        probabilities = np.where(logging_probabilities > 0, target.probabilities, 0.0)
        terms = np.ones((2, *probabilities.shape))
        terms[1] = weighted_batch.predict_candidates(target.candidates, 0) if self.estimand.uses_model else 0.0
        squared_weights = weighted_batch.get_sample_weights(self.estimand) ** 2
        weighted_probabilities = probabilities**2 / np.maximum(logging_probabilities, 1e-100)
        second_moments = np.einsum("i,ik,aik,bik->ab", squared_weights, weighted_probabilities, terms, terms)
        means = np.einsum("ik,aik->ai", probabilities, terms)
        covariance: Floats = second_moments - np.einsum("i,ai,bi->ab", squared_weights, means, means)
        return covariance
