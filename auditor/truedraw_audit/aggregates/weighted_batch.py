"""A batch with its importance weights and reward predictions, each computed once for all aggregators."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np

from truedraw_audit.aggregates.weight_sample import WeightSample
from truedraw_audit.aggregates.weightings import (
    MAX_WEIGHT,
    PREFIX,
    PositionBasedWeighting,
    Weighting,
    compute_prefix_products,
)
from truedraw_audit.core.arrays import DAY, HOUR, Floats, Hashes, Ints, Mask
from truedraw_audit.core.hashing import get_sample_mask
from truedraw_audit.core.metrics import PRIMARY_METRIC_INDEX
from truedraw_audit.core.result_cache import ResultCache
from truedraw_audit.joins.batch import Batch
from truedraw_audit.joins.candidates import PADDING_ITEM, Candidates
from truedraw_audit.joins.slot_distributions import PerRowDistribution, SharedDistribution, SlotDistribution
from truedraw_audit.reward_models.base import RewardModel
from truedraw_audit.targets.base import Target

LOGGING_POLICY_INDEX = -1
CLUSTER_COUNT = 256
# Keeps the top 8 bits of a 64-bit hash: an index below CLUSTER_COUNT.
_CLUSTER_SHIFT = np.uint64(56)
# Exposures are costly, so diagnostics use a sample of about this many slots, and of at least this many rows.
_SAMPLED_SLOT_COUNT = 20_000
_MIN_SAMPLED_ROWS = 1_000
# Slots with a propensity of 1 seldom have large weights, so they are sampled at this fraction of the others' rate.
_DETERMINISTIC_SLOT_RATE = 0.2

type Clustering = Literal["user_id", "request_id", "hour", "day"]


@dataclass(frozen=True)
class Estimand:
    """A policy's mean of one metric, under one weighting and on one set of rows."""

    # An index into `EvaluationPlan.targets`, or LOGGING_POLICY_INDEX.
    target: int
    weighting: Weighting = PREFIX
    # Rows that any of these targets can't evaluate are excluded, so a target and its baseline share their rows.
    excluding: tuple[int, ...] = ()
    uses_model: bool = False
    # An index into `LogScope.metrics`.
    metric: int = PRIMARY_METRIC_INDEX

    @cached_property
    def weights_key(self) -> Self:
        """This estimand without the fields that don't affect its weights, so that metrics share weight statistics."""
        return type(self)(self.target, self.weighting, self.excluding)


@dataclass(frozen=True, eq=False)
class EvaluationPlan:
    """The inputs of the third pass, as the scan and profile passes resolved them."""

    logging_policy: Target
    targets: tuple[Target, ...]
    # Predicts the primary metric.
    reward_model: RewardModel | None
    row_count: int
    slot_count: int
    clustering: Clustering | None
    # Whether rows share users or requests, so that their draws may be correlated.
    has_dependent_rows: bool
    # Shape (item codes,).
    item_row_counts: Floats
    metric_count: int = 1

    @property
    def exposure_sample_fraction(self) -> float:
        """The fraction of the rows on which support and the weights of the slots without a reward are measured."""
        return min(1.0, max(_MIN_SAMPLED_ROWS, _SAMPLED_SLOT_COUNT / self.slot_count) / self.row_count)

    def get_policy(self, index: int) -> Target:
        """Return the target at `index`, or the logging policy for LOGGING_POLICY_INDEX."""
        return self.logging_policy if index == LOGGING_POLICY_INDEX else self.targets[index]


@dataclass(eq=False)
class WeightedBatch(ResultCache):
    """Matrices have shape (rows, slots) and column-major order, unless a method says otherwise."""

    batch: Batch
    evaluation_plan: EvaluationPlan

    def get_distributions(self, target: int, marginal: bool = False) -> list[SlotDistribution]:
        """Return a policy's distribution at each slot: conditional on the logged earlier slots, or `marginal`."""
        policy = self.evaluation_plan.get_policy(target)
        marginal = marginal and self.batch.slot_count > 1
        compute = policy.compute_marginals if marginal else policy.compute_conditionals
        return self.get_cached(("distributions", target, marginal), lambda: compute(self.batch))

    def get_estimand_distributions(self, estimand: Estimand) -> list[SlotDistribution]:
        """Return the target's distributions, of the kind that the estimand's weighting uses."""
        return self.get_distributions(estimand.target, estimand.weighting.uses_marginals)

    @cached_property
    def propensities(self) -> Floats:
        return _stack_logged_item_probabilities(self.get_distributions(LOGGING_POLICY_INDEX))

    def get_sample_weights(self, estimand: Estimand) -> Floats:
        """Return the sample weights, shape (rows,), with 0 for the rows that `estimand` excludes."""

        def compute() -> Floats:
            sample_weights = self.batch.sample_weights
            for target in estimand.excluding:
                for exclusion_mask in self.evaluation_plan.targets[target].get_exclusion_masks(self.batch).values():
                    sample_weights = sample_weights * ~exclusion_mask
            return sample_weights

        return self.get_cached(("sample_weights", estimand.excluding), compute)

    def get_probability_ratios(self, target: int, marginal: bool = False) -> Floats:
        """Return the target's probability of each logged item divided by the logging policy's."""
        marginal = marginal and self.batch.slot_count > 1

        def compute() -> Floats:
            if target == LOGGING_POLICY_INDEX:
                return np.ones((len(self.batch), self.batch.slot_count), order="F")
            numerators = _stack_logged_item_probabilities(self.get_distributions(target, marginal))
            denominators = _stack_logged_item_probabilities(self.get_distributions(LOGGING_POLICY_INDEX, marginal))
            return np.minimum(numerators / np.maximum(denominators, 1e-300), MAX_WEIGHT)

        return self.get_cached(("ratios", target, marginal), compute)

    def get_importance_weights(self, estimand: Estimand) -> Floats:
        """Return the weight of each slot's reward. With one slot, every weighting gives the probability ratio."""
        weighting = estimand.weighting
        if isinstance(weighting, PositionBasedWeighting):
            return self.compute_row_weights(estimand, np.arange(len(self.batch)))
        ratios = self.get_probability_ratios(estimand.target, weighting.uses_marginals)
        if self.batch.slot_count == 1:
            return ratios
        return self.get_cached(("weights", estimand.target, weighting), lambda: weighting.compute_weights(ratios))

    def compute_row_weights(self, estimand: Estimand, row_indices: Ints) -> Floats:
        """Return `get_importance_weights(estimand)[row_indices]`. Exposures are computed for those rows only."""
        if not isinstance(weighting := estimand.weighting, PositionBasedWeighting):
            return self.get_importance_weights(estimand)[row_indices]
        slot_count = self.batch.slot_count
        rows = np.repeat(row_indices, slot_count)
        slots = np.tile(np.arange(slot_count), len(row_indices))
        ratios = weighting.compute_exposure_ratios(
            self.evaluation_plan.get_policy(estimand.target).compute_exposures(self.batch, rows, slots),
            self.evaluation_plan.logging_policy.compute_exposures(self.batch, rows, slots),
        )
        return ratios.reshape(-1, slot_count)

    def get_weight_sample(self, estimand: Estimand) -> WeightSample:
        """Return the weights that every audit needs. Only position-based ones are sampled."""
        if not isinstance(weighting := estimand.weighting, PositionBasedWeighting):
            return WeightSample.from_all_weights(self.get_importance_weights(estimand))

        def compute() -> WeightSample:
            weights = np.ones((len(self.batch), self.batch.slot_count), order="F")
            weights[self.exposure_slots] = weighting.compute_exposure_ratios(
                self.get_slot_probabilities(estimand.target), self.get_slot_probabilities(LOGGING_POLICY_INDEX)
            )
            multipliers = self._exposure_multipliers
            # Ratios of exposure have mean 1 only when weighted by the examination of their slots.
            curve = np.array(weighting.reference_curve[: self.batch.slot_count])
            normalized_weights = (1 + multipliers * (weights - 1)) * (curve / curve.mean())
            is_sampled = self.evaluation_plan.exposure_sample_fraction < 1
            return WeightSample(weights, multipliers if is_sampled else None, normalized_weights)

        return self.get_cached(("weight_sample", estimand.target, weighting), compute)

    @cached_property
    def _exposure_multipliers(self) -> Floats:
        """`WeightSample.multipliers` for position-based weights."""
        batch = self.batch
        fraction = self.evaluation_plan.exposure_sample_fraction
        deterministic_fraction = fraction * _DETERMINISTIC_SLOT_RATE if fraction < 1 else 1.0
        multipliers = np.where(
            batch.propensities == 1,
            get_sample_mask(batch.row_hashes, deterministic_fraction)[:, None] / deterministic_fraction,
            self._sampled_row_mask[:, None] / fraction,
        )
        rewards = [batch.get_rewards(metric) for metric in range(self.evaluation_plan.metric_count)]
        return np.where(np.any(rewards, axis=0), 1.0, multipliers)

    @cached_property
    def _sampled_row_mask(self) -> Mask:
        return get_sample_mask(self.batch.row_hashes, self.evaluation_plan.exposure_sample_fraction)

    @cached_property
    def exposure_slots(self) -> tuple[Ints, Ints]:
        """The row and slot indices of the rewarded slots, and of a sample of the others."""
        rows, slots = np.nonzero(self._exposure_multipliers)
        return rows, slots

    def get_slot_probabilities(self, target: int) -> Floats:
        """Return a policy's probability at every slot of the item in each of `exposure_slots`, shape (items, slots)."""
        policy = self.evaluation_plan.get_policy(target)
        return self.get_cached(
            ("slot_probabilities", target), lambda: policy.compute_exposures(self.batch, *self.exposure_slots)
        )

    def get_conditioning_weights(self, estimand: Estimand) -> Floats:
        """Return the weight of the earlier slots, on which each slot's distribution is conditional."""

        def compute() -> Floats:
            weights = np.ones((len(self.batch), self.batch.slot_count), order="F")
            if not marginal and self.batch.slot_count > 1:
                weights[:, 1:] = compute_prefix_products(self.get_probability_ratios(estimand.target)[:, :-1])
            return weights

        marginal = estimand.weighting.uses_marginals
        return self.get_cached(("conditioning_weights", estimand.target, marginal), compute)

    def get_logging_probabilities(
        self, distribution: PerRowDistribution, slot: int, marginal: bool = False
    ) -> Floats | None:
        """Return the logging policy's probability of each candidate of `distribution`, shape (rows, candidates).

        Returns None where the logging policy's full distribution is unknown.
        """
        logged = self.get_distributions(LOGGING_POLICY_INDEX, marginal)[slot].distribution
        if not isinstance(logged, PerRowDistribution):
            return None
        return self.get_cached(
            ("logging_probabilities", distribution.candidates, slot, marginal),
            lambda: logged.candidates.align(logged.probabilities, distribution.candidates, 0.0),
        )

    @property
    def _reward_model(self) -> RewardModel:
        assert self.evaluation_plan.reward_model is not None
        return self.evaluation_plan.reward_model

    def predict_candidates(self, candidates: Candidates, slot: int) -> Floats:
        """Return the predicted reward of each candidate at `slot`, shape (rows, candidates)."""
        logged_candidates = self.batch.candidates
        if logged_candidates is not None and logged_candidates.find_alignment(candidates) is None:
            # A new model usually scores the logged candidates in their order, so they can share a slow prediction.
            candidates = logged_candidates
        return self.get_cached(
            ("predictions", candidates, slot), lambda: self._reward_model.predict(self.batch, slot, candidates)
        )

    @cached_property
    def logged_item_predictions(self) -> Floats:
        slots = range(self.batch.slot_count)
        return np.array([self._reward_model.predict_logged_item(self.batch, slot) for slot in slots]).T

    def predict_target_mean(self, estimand: Estimand) -> Floats | None:
        """Return the mean predicted reward under the target, or None where its full distribution is unknown."""
        batch = self.batch
        means = np.empty((len(batch), batch.slot_count), order="F")
        for slot, slot_distribution in enumerate(self.get_estimand_distributions(estimand)):
            distribution = slot_distribution.distribution
            if isinstance(distribution, SharedDistribution):
                means[:, slot] = self._reward_model.predict_mean(batch, slot, distribution)
            elif isinstance(distribution, PerRowDistribution):
                is_empty = distribution.exhausted_mask & (batch.items[:, slot] == PADDING_ITEM)
                predictions = self.predict_candidates(distribution.candidates, slot)
                means[:, slot] = np.where(
                    batch.pinned_mask[:, slot] | is_empty,
                    self.logged_item_predictions[:, slot],
                    np.einsum("ik,ik->i", distribution.probabilities, predictions),
                )
            else:
                return None
        return means

    @cached_property
    def user_buckets(self) -> Ints:
        """The hash bucket of each row's user, or else of its request, below CLUSTER_COUNT; shape (rows,)."""
        return get_cluster_indices(self.batch.unit_hashes)

    @cached_property
    def cluster_indices(self) -> Ints:
        """The cluster of each row, below CLUSTER_COUNT; shape (rows,)."""
        match self.evaluation_plan.clustering:
            case "hour":
                return self.batch.timestamps // HOUR % CLUSTER_COUNT
            case "day":
                return self.batch.timestamps // DAY % CLUSTER_COUNT
            case "user_id":
                return self.user_buckets
            case _:
                return get_cluster_indices(self.batch.request_hashes)


def get_cluster_indices(hashes: Hashes) -> Ints:
    return (hashes >> _CLUSTER_SHIFT).view(np.int64)


def _stack_logged_item_probabilities(distributions: list[SlotDistribution]) -> Floats:
    if len(distributions) == 1:
        return distributions[0].logged_item_probability[:, None]
    return np.array([distribution.logged_item_probability for distribution in distributions]).T
