"""How much the logging policy explored."""

from dataclasses import dataclass

import numpy as np

from truedraw.policies import PlackettLuce, Softmax
from truedraw_audit.aggregates.accumulators import KeyedSums, TopRows
from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.weight_sample import WeightSample
from truedraw_audit.aggregates.weight_sums import WeightSums
from truedraw_audit.aggregates.weighted_batch import LOGGING_POLICY_INDEX, WeightedBatch
from truedraw_audit.core.arrays import Floats, count_by_row
from truedraw_audit.core.merging import Mergeable
from truedraw_audit.joins.batch import Batch
from truedraw_audit.joins.candidates import gather_columns
from truedraw_audit.joins.slot_distributions import PerRowDistribution

_MIN_UNIT_PROPENSITY = 1 - 1e-9
# A softmax is nearly uniform if its largest probability is below this multiple of the uniform one.
_MAX_NEARLY_UNIFORM_RATIO = 1.05
# In a smaller log, items are unobserved because of its size, and not for lack of exploration.
_MIN_ROW_COUNT = 1_000


@dataclass(frozen=True, eq=False)
class ExplorationState(Mergeable):
    # Decisions with at least one drawn slot.
    row_count: int
    # Decisions whose propensities are all 1.
    deterministic_count: int
    # Decisions whose first draw had propensity 1 among several candidates.
    unit_propensity_count: int
    unit_propensity_examples: TopRows
    # Ranked by propensity.
    min_propensity_rows: TopRows
    nearly_uniform_count: int
    # Over the rows whose first slot has a full distribution: the sum of sample weights, and the same sum with each
    # row multiplied by the fraction of its eligible items that is unsupported.
    full_record_weight: float
    unsupported_weight: float
    # Over the other rows: the importance weights of a uniform policy in the first drawn slot.
    uniform_weights: WeightSums | None
    # By user bucket: the sum of sample weights, and of those importance weights.
    user_sums: KeyedSums | None


@dataclass(frozen=True)
class ExplorationAggregator(Aggregator[ExplorationState]):
    def aggregate_batch(self, weighted_batch: WeightedBatch) -> ExplorationState:
        batch = weighted_batch.batch
        propensities = weighted_batch.propensities
        has_draw = batch.drawn_mask.any(axis=1)
        min_propensities = propensities.min(axis=1)
        if batch.drawn_mask[:, 0].all():
            first_propensities = propensities[:, 0]
        else:
            first_propensities = gather_columns(propensities, batch.drawn_mask.argmax(axis=1), 1.0)
        eligible_counts = batch.n_eligible
        if batch.has_diversity_rule:
            # A pinned item's group may be excluded from the first draw, which `n_eligible` doesn't reflect.
            eligible_counts = np.where(batch.pinned_mask.any(axis=1), np.nan, eligible_counts)
        unit_propensity_mask = has_draw & (first_propensities >= _MIN_UNIT_PROPENSITY) & (eligible_counts > 1)

        lean_mask = has_draw & (eligible_counts > 0)
        full_record_weights = np.zeros(len(batch))
        unsupported_weight = 0.0
        nearly_uniform_count = 0
        distribution = weighted_batch.get_distributions(LOGGING_POLICY_INDEX)[0].distribution
        if isinstance(distribution, PerRowDistribution):
            full_record_weights = batch.sample_weights * batch.drawn_mask[:, 0]
            lean_mask &= full_record_weights == 0
            fractions = _compute_unsupported_fractions(distribution, weighted_batch.evaluation_plan.row_count)
            unsupported_weight = float((full_record_weights * fractions).sum())
            nearly_uniform_count = _count_nearly_uniform(batch, distribution)

        sample_weights = batch.sample_weights[lean_mask]
        uniform_weights = 1 / (batch.n_eligible[lean_mask] * np.maximum(first_propensities[lean_mask], 1e-100))
        user_sums = None
        if weighted_batch.evaluation_plan.has_dependent_rows:
            user_buckets = weighted_batch.user_buckets[lean_mask]
            user_sums = KeyedSums.from_columns(user_buckets, [sample_weights, sample_weights * uniform_weights])
        weight_sums = (
            WeightSums.from_weights(sample_weights, WeightSample.from_all_weights(uniform_weights[:, None]), 1)
            if lean_mask.any()
            else None
        )
        return ExplorationState(
            row_count=int(has_draw.sum()),
            deterministic_count=int((has_draw & (min_propensities >= _MIN_UNIT_PROPENSITY)).sum()),
            unit_propensity_count=int(unit_propensity_mask.sum()),
            unit_propensity_examples=TopRows.from_locations(batch.locations[unit_propensity_mask]),
            min_propensity_rows=TopRows.from_locations(batch.locations, min_propensities),
            nearly_uniform_count=nearly_uniform_count,
            full_record_weight=float(full_record_weights.sum()),
            unsupported_weight=unsupported_weight,
            uniform_weights=weight_sums,
            user_sums=user_sums,
        )


def _compute_unsupported_fractions(distribution: PerRowDistribution, row_count: int) -> Floats:
    """Return each row's fraction of eligible items on which a uniform policy's weight would exceed `row_count`."""
    eligible_mask = distribution.remaining_scores > -np.inf
    eligible_counts = np.maximum(count_by_row(eligible_mask), 1)
    min_probabilities = 1 / (eligible_counts * max(row_count, _MIN_ROW_COUNT))
    unsupported_mask = eligible_mask & (distribution.probabilities < min_probabilities[:, None])
    return np.asarray(count_by_row(unsupported_mask) / eligible_counts)


def _count_nearly_uniform(batch: Batch, distribution: PerRowDistribution) -> int:
    """Count the softmax rows whose distribution is nearly uniform although their scores differ."""
    ratios = distribution.probabilities.max(axis=1) * batch.n_eligible
    nearly_uniform_mask = (ratios > 1 + 1e-9) & (ratios < _MAX_NEARLY_UNIFORM_RATIO)
    return sum(
        int(nearly_uniform_mask[row_indices].sum())
        for policy, row_indices in batch.policies
        if isinstance(policy, Softmax | PlackettLuce)
    )
