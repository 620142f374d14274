"""Histograms of quantities whose mean is at most 1 if the propensities are true. They need no full distribution."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from truedraw.policies import PlackettLuce, Policy, Softmax
from truedraw_audit.aggregates.accumulators import KeyedSums
from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.log_bins import get_bin_indices
from truedraw_audit.aggregates.strata import Strata, get_frequency_ranks
from truedraw_audit.aggregates.weighted_batch import CLUSTER_COUNT, Estimand, WeightedBatch
from truedraw_audit.core.arrays import Floats, Ints, Mask
from truedraw_audit.core.merging import Mergeable, merge_all
from truedraw_audit.joins.batch import Batch

# Smaller values count as 0, and larger ones are clipped. Both can only lower the mean.
_MIN_VALUE = 2.0**-12
_MAX_VALUE = 2.0**40
FIRST_BIN, _LAST_BIN = get_bin_indices(np.array([_MIN_VALUE, _MAX_VALUE])).tolist()
BIN_COUNT = _LAST_BIN - FIRST_BIN + 1

# The indices of the log's quantities: 1/(K p); 1/p where p > 1/2; q/p, where q is the logged softmax without its
# epsilon; and 1/p for each of the most frequent items.
UNIFORM_QUANTITY, MAJORITY_QUANTITY, SOFTMAX_QUANTITY, FIRST_ITEM_QUANTITY = range(4)


@dataclass(frozen=True, eq=False)
class EValueHistogramState(Mergeable):
    """Histograms of each quantity times the sample weight, in each stratum."""

    # By (stratum, quantity, bin): the count and the sum of the positive values.
    bins: KeyedSums
    # By stratum: the weight of the rows on which the first quantity is defined, and the weight of all rows.
    stratum_weights: KeyedSums
    # By (quantity, user bucket): the sum of the values. With `has_user_strata`, the stratum comes first in the key.
    user_sums: KeyedSums | None
    # As `stratum_weights`, by user bucket.
    user_weights: KeyedSums | None

    @property
    def stratum_count(self) -> int:
        return int(self.stratum_weights.keys.max()) + 1


@dataclass(frozen=True, eq=False)
class QuantityValues:
    """The values of a quantity, which is 0 outside `mask`. Arrays have shape (rows,)."""

    # The quantity's index, for all rows or for each.
    quantity: Ints | int
    values: Floats
    mask: Mask


def build_histograms(
    weighted_batch: WeightedBatch,
    quantities: Sequence[QuantityValues],
    *,
    strata: Ints,
    weights: Floats,
    first_quantity_weights: Floats | None = None,
    quantity_count: int = 1,
    has_user_strata: bool = False,
) -> EValueHistogramState:
    """Return the state of one slot.

    Args:
        weighted_batch: The rows.
        quantities: Their values.
        strata: Each row's stratum, shape (rows,).
        weights: The sample weights, with 0 where the slot was not drawn; shape (rows,).
        first_quantity_weights: The same, with 0 where the first quantity is undefined. By default, `weights`.
        quantity_count: The number of quantity indices.
        has_user_strata: Whether to keep the sums by user for each stratum, so that each has its own design effect.
    """
    histograms = []
    user_sums = []
    for entry in quantities:
        row_mask = entry.mask & (entry.values >= _MIN_VALUE)
        row_indices = slice(None) if row_mask.all() else np.flatnonzero(row_mask)
        values = np.minimum(entry.values[row_indices], _MAX_VALUE)
        quantity = entry.quantity if isinstance(entry.quantity, int) else entry.quantity[row_indices]
        tests = strata[row_indices] * quantity_count + quantity
        keys = tests * BIN_COUNT + (get_bin_indices(values) - FIRST_BIN)
        histograms.append(KeyedSums.from_columns(keys, [None, values]))
        if weighted_batch.evaluation_plan.has_dependent_rows:
            user_keys = (tests if has_user_strata else quantity) * CLUSTER_COUNT + weighted_batch.user_buckets[
                row_indices
            ]
            user_sums.append(KeyedSums.from_columns(user_keys, [values]))
    weight_columns = [weights if first_quantity_weights is None else first_quantity_weights, weights]
    user_weights = None
    if user_sums:
        user_keys = weighted_batch.user_buckets + (strata * CLUSTER_COUNT if has_user_strata else 0)
        user_weights = KeyedSums.from_columns(user_keys, weight_columns)
    return EValueHistogramState(
        bins=sum(histograms[1:], histograms[0]),
        stratum_weights=KeyedSums.from_columns(strata, weight_columns),
        user_sums=merge_all(user_sums),
        user_weights=user_weights,
    )


def get_softmax_epsilon(policy: Policy | None, slot: int = 0) -> float:
    """Return the epsilon below 1 that a softmax `policy` spreads over all eligible items at `slot`, or else 0."""
    if not isinstance(policy, Softmax | PlackettLuce) or policy.explore_top is not None or policy.epsilon == 1:
        return 0.0
    explore_slots = policy.explore_slots if isinstance(policy, PlackettLuce) else None
    return policy.epsilon if explore_slots is None or slot < explore_slots else 0.0


def _get_softmax_epsilons(batch: Batch, slot: int) -> Floats:
    """Return `get_softmax_epsilon` for each row. Under a diversity rule, `n_eligible` doesn't give the item count."""
    epsilons = np.zeros(len(batch))
    if not batch.has_diversity_rule:
        for policy, row_indices in batch.policies:
            epsilons[row_indices] = get_softmax_epsilon(policy, slot)
    return epsilons


@dataclass(frozen=True)
class InversePropensityAggregator(Aggregator[EValueHistogramState]):
    """The log's quantities. A stratum is a position, or a slot, and a label such as the model version."""

    items: tuple[int, ...]
    # None pools the positions. Each label's stratum then has its own sums by user.
    positions: Strata | None
    labels: Strata
    tests_softmax: bool

    @property
    def quantity_count(self) -> int:
        return FIRST_ITEM_QUANTITY + len(self.items)

    def aggregate_batch(self, weighted_batch: WeightedBatch) -> EValueHistogramState | None:
        return merge_all(self._aggregate_slot(weighted_batch, slot) for slot in range(weighted_batch.batch.slot_count))

    def _aggregate_slot(self, weighted_batch: WeightedBatch, slot: int) -> EValueHistogramState:
        batch = weighted_batch.batch
        weights = batch.sample_weights * batch.drawn_mask[:, slot]
        propensities = weighted_batch.propensities[:, slot]
        inverse_propensities = weights / propensities
        quantities = [QuantityValues(MAJORITY_QUANTITY, inverse_propensities, propensities > 0.5)]
        if self.items:
            ranks = get_frequency_ranks(batch.items[:, slot], self.items, len(batch.dictionaries["item"]))
            quantities.append(
                QuantityValues(FIRST_ITEM_QUANTITY + ranks, inverse_propensities, ranks < len(self.items))
            )
        remaining_counts = batch.n_eligible - batch.prior_draw_counts[:, slot]
        has_count = remaining_counts > 0
        if has_count.any():
            uniform_weights = inverse_propensities / np.maximum(remaining_counts, 1)
            quantities.append(QuantityValues(UNIFORM_QUANTITY, uniform_weights, has_count))
            if self.tests_softmax:
                # An epsilon of 0 gives a value of 1, which is no evidence.
                epsilons = _get_softmax_epsilons(batch, slot) * has_count
                softmax_weights = (weights - epsilons * uniform_weights) / (1 - epsilons)
                quantities.append(QuantityValues(SOFTMAX_QUANTITY, softmax_weights, weights > 0))
        positions = 0 if self.positions is None else self.positions.get_label_indices(batch) + slot
        return build_histograms(
            weighted_batch,
            quantities,
            strata=positions * self.labels.label_count + self.labels.get_label_indices(batch),
            weights=weights,
            first_quantity_weights=weights * has_count,
            quantity_count=self.quantity_count,
            has_user_strata=self.positions is None,
        )


@dataclass(frozen=True)
class ImportanceRatioAggregator(Aggregator[EValueHistogramState]):
    """One quantity in one stratum: the target's probability of each logged item over the logging policy's."""

    estimand: Estimand

    def aggregate_batch(self, weighted_batch: WeightedBatch) -> EValueHistogramState | None:
        batch = weighted_batch.batch
        has_conditionals = weighted_batch.evaluation_plan.targets[self.estimand.target].has_conditionals
        ratios = weighted_batch.get_probability_ratios(self.estimand.target, marginal=not has_conditionals)
        strata = np.zeros(len(batch), dtype=np.intp)
        states = []
        for slot in range(batch.slot_count):
            weights = weighted_batch.get_sample_weights(self.estimand) * batch.drawn_mask[:, slot]
            quantity = QuantityValues(0, weights * ratios[:, slot], weights > 0)
            states.append(build_histograms(weighted_batch, [quantity], strata=strata, weights=weights))
        return merge_all(states)
