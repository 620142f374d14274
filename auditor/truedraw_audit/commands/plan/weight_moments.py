"""Second moments of a comparison's importance weights under each logging policy. They need scores and no rewards."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.weighted_batch import Estimand, EvaluationPlan, WeightedBatch
from truedraw_audit.aggregates.weightings import Weighting
from truedraw_audit.commands.plan.sampling import ForecastAggregator
from truedraw_audit.core.arrays import Floats, Ints, RaggedArray, with_column
from truedraw_audit.core.hashing import hash_pair
from truedraw_audit.core.merging import Mergeable, MergeableDict, merge_all
from truedraw_audit.joins.batch import Batch
from truedraw_audit.joins.candidates import PADDING_ITEM, gather_columns
from truedraw_audit.joins.slot_distributions import PerRowDistribution, SlotDistribution
from truedraw_audit.targets.logging_policy import LoggingPolicy

MIN_PROBABILITY = 1e-100


@dataclass(frozen=True)
class WeightMomentsState(Mergeable):
    """Sums over decisions of expectations under one logging policy. Arrays have shape (slots,) unless noted."""

    row_counts: Floats
    # With w and b the importance weights of the target and the baseline: w², b² and (w - b)².
    squared_target_weights: Floats
    squared_baseline_weights: Floats
    squared_differences: Floats
    # The probability mass of the target and of the baseline, shape (2, slots): all of it, and the part within the
    # logging policy's support.
    total_mass: Floats
    supported_mass: Floats
    # The total variation distance between the target and the baseline.
    total_variation: Floats

    @property
    def difference(self) -> float:
        """The fraction of the slots at or before which the target and the baseline differ."""
        return float(self.total_variation.sum() / self.row_counts.sum())

    def select_slots(self, slots: Ints) -> Self:
        """Return this state with the sums of slot `slots[j]` at slot j."""
        return type(self)(**{name: sums[..., slots] for name, sums in vars(self).items()})

    def pad_slots(self, slot_count: int) -> Self:
        """Return this state with zeros appended up to `slot_count` slots."""
        return type(self)(
            **{
                name: np.pad(sums, [(0, 0)] * (sums.ndim - 1) + [(0, slot_count - sums.shape[-1])])
                for name, sums in vars(self).items()
            }
        )


class WeightMomentsByKey(MergeableDict[tuple[int, str], WeightMomentsState]):
    """Keyed by the logging policy's index and the weighting's name."""


@dataclass(frozen=True)
class _ComparedPolicies:
    """The target's and the baseline's probabilities along one slate per row.

    Probabilities of prefixes are divided by the sum of the two policies' probabilities of sampling that prefix.
    """

    # For each slot: the probability of the prefix followed by each outcome, shape (2, rows, outcomes).
    probabilities: list[Floats]
    # For each slot: the factor that the prefix's divisor gains there, shape (rows,). Empty if no slates are sampled.
    normalizers: list[Floats]
    # As in `WeightMomentsState`.
    total_mass: Floats
    total_variation: Floats


@dataclass(frozen=True)
class ExpectedWeightMomentsAggregator(ForecastAggregator[WeightMomentsByKey]):
    """Expected moments under each logging policy, for weights that are products of probability ratios.

    Each slot's terms are summed exactly over its items. The prefixes are too many to enumerate, and the logged ones are
    no sample of them if the current policy doesn't explore. So one slate is sampled from the target and one from the
    baseline, and the two are combined by Veach's balance heuristic. That is exact for deterministic policies.
    """

    # All have the same `uses_marginals`, so they share the distributions.
    weightings: tuple[Weighting, ...]

    def aggregate_batch(self, rows: WeightedBatch) -> WeightMomentsByKey | None:
        if not self.sample.can_evaluate(rows):
            return None
        sample_weights = self.sample.get_sample_weights(rows)
        if not self._uses_sampled_slates(rows.batch):
            return self._aggregate_slates(rows, sample_weights)
        plan = rows.evaluation_plan
        return merge_all(
            self._aggregate_slates(WeightedBatch(_resample_slates(rows.batch, plan, policy), plan), sample_weights)
            for policy in (self.sample.target, self.sample.baseline)
        )

    def _uses_sampled_slates(self, batch: Batch) -> bool:
        return batch.slot_count > 1 and not self.weightings[0].uses_marginals

    def _get_batch_fraction(self, batch: Batch) -> float:
        """Return the fraction of each decision that one batch of slates represents."""
        return 0.5 if self._uses_sampled_slates(batch) else 1.0

    def _compute_distributions(self, rows: WeightedBatch, policy: int) -> list[SlotDistribution]:
        if self.weightings[0].uses_marginals and rows.batch.slot_count > 1:
            return rows.get_distributions(policy, marginal=True)
        return _compute_slot_distributions(rows.batch, rows.evaluation_plan, policy)

    def _aggregate_slates(self, rows: WeightedBatch, sample_weights: Floats) -> WeightMomentsByKey:
        compared = self._compare_policies(rows, sample_weights)
        states = WeightMomentsByKey()
        for policy in self.sample.logging_policies:
            moments = self._sum_moments(rows.batch, self._compute_distributions(rows, policy), compared, sample_weights)
            for weighting in self.weightings:
                weighted_slots = weighting.get_last_weighted_slots(rows.batch.slot_count)
                states[policy, weighting.name] = moments.select_slots(weighted_slots).pad_slots(
                    rows.evaluation_plan.slot_count
                )
        return states

    def _compare_policies(self, rows: WeightedBatch, sample_weights: Floats) -> _ComparedPolicies:
        batch = rows.batch
        distributions = [
            self._compute_distributions(rows, policy) for policy in (self.sample.target, self.sample.baseline)
        ]
        prefix_probabilities = np.full((2, len(batch)), self._get_batch_fraction(batch))
        probabilities = []
        normalizers = []
        total_mass = np.empty((2, batch.slot_count))
        total_variation = np.empty(batch.slot_count)
        for slot in range(batch.slot_count):
            pair = [policy_distributions[slot] for policy_distributions in distributions]
            outcome_probabilities = [get_outcome_probabilities(batch, distribution) for distribution in pair]
            probabilities.append(prefix_probabilities[:, :, None] * outcome_probabilities)
            total_mass[:, slot] = prefix_probabilities @ sample_weights
            shared_mass = sample_weights @ probabilities[slot].min(axis=0).sum(axis=1)
            total_variation[slot] = total_mass[:, slot].mean() - shared_mass
            if self._uses_sampled_slates(batch):
                prefix_probabilities *= [distribution.logged_item_probability for distribution in pair]
                normalizers.append(np.maximum(prefix_probabilities.sum(axis=0), MIN_PROBABILITY))
                prefix_probabilities /= normalizers[slot]
        return _ComparedPolicies(
            probabilities, normalizers=normalizers, total_mass=total_mass, total_variation=total_variation
        )

    def _sum_moments(
        self, batch: Batch, distributions: list[SlotDistribution], compared: _ComparedPolicies, sample_weights: Floats
    ) -> WeightMomentsState:
        """Return the moments under the logging policy whose slot distributions are `distributions`, up to each slot."""
        squares = np.empty((3, batch.slot_count))
        supported_mass = np.empty((2, batch.slot_count))
        prefix_probabilities = np.full(len(batch), self._get_batch_fraction(batch))
        for slot, distribution in enumerate(distributions):
            propensities = prefix_probabilities[:, None] * get_outcome_probabilities(batch, distribution)
            support_weights = sample_weights[:, None] * (propensities > 0)
            inverse_propensities = support_weights / np.maximum(propensities, MIN_PROBABILITY)
            target, baseline = compared.probabilities[slot]
            squares[:, slot] = [
                np.einsum("ik,ik,ik->", term, term, inverse_propensities)
                for term in (target, baseline, target - baseline)
            ]
            supported_mass[:, slot] = np.einsum("pik,ik->p", compared.probabilities[slot], support_weights)
            if self._uses_sampled_slates(batch):
                prefix_probabilities *= distribution.logged_item_probability
                prefix_probabilities /= compared.normalizers[slot]
                prefix_probabilities = np.minimum(prefix_probabilities, 1 / MIN_PROBABILITY)
        squared_target_weights, squared_baseline_weights, squared_differences = squares
        return WeightMomentsState(
            row_counts=np.full(batch.slot_count, sample_weights.sum() * self._get_batch_fraction(batch)),
            squared_target_weights=squared_target_weights,
            squared_baseline_weights=squared_baseline_weights,
            squared_differences=squared_differences,
            total_mass=compared.total_mass,
            supported_mass=supported_mass,
            total_variation=compared.total_variation,
        )


@dataclass(frozen=True)
class ObservedWeightMomentsAggregator(Aggregator[WeightMomentsState]):
    """The moments under the current logging policy, from its logged draws. It is for logs with no scores."""

    target: Estimand
    baseline: Estimand

    def aggregate_batch(self, rows: WeightedBatch) -> WeightMomentsState:
        sample_weights = rows.get_sample_weights(self.target)
        target_weights = rows.get_importance_weights(self.target)
        baseline_weights = rows.get_importance_weights(self.baseline)
        differences = target_weights - baseline_weights
        row_counts = np.full(rows.batch.slot_count, sample_weights.sum())
        total_mass = np.tile(row_counts, (2, 1))
        state = WeightMomentsState(
            row_counts=row_counts,
            squared_target_weights=sample_weights @ target_weights**2,
            squared_baseline_weights=sample_weights @ baseline_weights**2,
            squared_differences=sample_weights @ differences**2,
            total_mass=total_mass,
            supported_mass=total_mass,
            total_variation=sample_weights @ np.abs(differences) / 2,
        )
        return state.pad_slots(rows.evaluation_plan.slot_count)


def _compute_slot_distributions(batch: Batch, plan: EvaluationPlan, policy_index: int) -> list[SlotDistribution]:
    policy = plan.get_policy(policy_index)
    # The logged propensities are those of the logged slates, and `batch` may hold resampled ones.
    if isinstance(policy, LoggingPolicy) and batch.recomputed_distributions:
        return batch.recomputed_distributions
    return policy.compute_conditionals(batch)


def get_outcome_probabilities(batch: Batch, slot_distribution: SlotDistribution) -> Floats:
    """Return the probability of each logged candidate, shape (rows, candidates + 1).

    The last column is the probability that no item is drawn, as in a pinned or an empty slot.
    """
    distribution = slot_distribution.distribution
    assert isinstance(distribution, PerRowDistribution) and batch.candidates is not None
    aligned = distribution.candidates.align(distribution.probabilities, batch.candidates, 0.0)
    return np.column_stack([aligned, distribution.probabilities.max(axis=1) == 0])


def _resample_slates(batch: Batch, plan: EvaluationPlan, policy_index: int) -> Batch:
    """Return `batch` with all slots but the last sampled from the policy. Each row's hash seeds its draws."""
    slates = RaggedArray.from_table(batch.table, "items", np.int32(PADDING_ITEM))
    width = int(slates.lengths.max(initial=batch.slot_count))
    items = slates.to_padded_matrix(width, PADDING_ITEM).copy()
    policy = plan.get_policy(policy_index).get_slot_policy(batch)
    state = batch.create_slate_state(policy.candidates)
    for slot in range(batch.slot_count - 1):
        cumulative = policy.compute_probabilities(state.compute_eligible_scores(slot), slot).cumsum(axis=1)
        totals = cumulative[:, -1]
        uniforms = (hash_pair(batch.row_hashes, 2 + slot) >> np.uint64(11)) / 2**53
        pinned_mask = batch.pinned_mask[:, slot]
        drawn_mask = (totals > 0) & ~pinned_mask
        sampled_columns = np.where(drawn_mask, (cumulative > (uniforms * totals)[:, None]).argmax(axis=1), -1)
        sampled_items = gather_columns(policy.candidates.items, sampled_columns, PADDING_ITEM)
        items[:, slot] = np.where(pinned_mask, items[:, slot], sampled_items)
        state.fill_slot(slot, sampled_columns, drawn_mask)
    item_lists = RaggedArray(np.full(len(batch), width), items.flatten()).to_arrow()
    return Batch(with_column(batch.table, "items", item_lists), batch.dictionaries)
