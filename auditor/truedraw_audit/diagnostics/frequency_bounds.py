"""Bennett bounds on the difference between observed and expected draw counts."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from truedraw_audit.aggregates.item_frequencies import FrequencyAggregator, FrequencyState
from truedraw_audit.aggregates.strata import TIME_BLOCK_COUNT
from truedraw_audit.aggregates.weighted_batch import CLUSTER_COUNT
from truedraw_audit.core.arrays import Floats
from truedraw_audit.estimators.base import safe_divide

# One stratum for the whole log, one for each label, or one for each block of time.
type Split = Literal["all", "label", "block"]


@dataclass(frozen=True, eq=False)
class FrequencyTable:
    """The counts of one slot under one split. The matrices have shape (strata, groups)."""

    slot: int
    split: Split
    # The sum of sample weights, shape (strata,).
    weights: Floats
    observed: Floats
    expected: Floats
    variance: Floats
    # The most that one independent draw can add to a count.
    max_increment: float

    @property
    def residuals(self) -> Floats:
        return self.observed - self.expected

    def compute_negative_log_p(self, tolerance: float) -> Floats:
        """Return minus the log of Bennett's bound on each two-sided p-value, allowing a relative `tolerance`."""
        allowed_difference = tolerance * np.minimum(self.expected, self.weights[:, None] - self.expected)
        difference = np.maximum(np.abs(self.residuals) - allowed_difference - 1e-6, 0)
        variance = np.maximum(self.variance, 1e-12)
        u = self.max_increment * difference / variance
        return np.asarray(variance / self.max_increment**2 * ((1 + u) * np.log1p(u) - u) - np.log(2))


def iter_frequency_tables(
    aggregator: FrequencyAggregator, states: Mapping[int, FrequencyState]
) -> Iterator[FrequencyTable]:
    """Yield each slot's table for the whole log, then for each split that has several non-empty strata."""
    for slot in sorted(states):
        yield from _iter_slot_tables(aggregator, slot, states[slot])


def _iter_slot_tables(aggregator: FrequencyAggregator, slot: int, state: FrequencyState) -> Iterator[FrequencyTable]:
    label_count = aggregator.strata.label_count
    group_count = aggregator.group_count
    cells = state.stratum_sums.to_dense(label_count * TIME_BLOCK_COUNT).reshape(label_count, TIME_BLOCK_COUNT, -1)
    sums_by_split: dict[Split, Floats] = {
        "all": cells.sum(axis=(0, 1))[None],
        "label": cells.sum(axis=1),
        "block": cells.sum(axis=0),
    }
    max_sample_weight = state.sample_weights.high if state.sample_weights else 1
    overall_effects = np.ones((1, group_count))
    for split, sums in sums_by_split.items():
        observed, expected, variance = sums[:, 1:].reshape(len(sums), 3, group_count).transpose(1, 0, 2)
        design_effects = overall_effects
        if state.user_residuals and split != "block":
            residuals = state.user_residuals.to_dense(label_count * CLUSTER_COUNT)
            residuals = residuals.reshape(label_count, CLUSTER_COUNT, group_count)
            if split == "all":
                design_effects = overall_effects = _compute_design_effects(residuals.sum(axis=0)[None], variance)
            else:
                design_effects = _compute_design_effects(residuals, variance)
        if split == "all" or np.count_nonzero(sums[:, 0]) > 1:
            yield FrequencyTable(
                slot=slot,
                split=split,
                weights=sums[:, 0],
                observed=observed,
                expected=expected,
                variance=variance * design_effects,
                max_increment=max_sample_weight * float(overall_effects.min()),
            )


def _compute_design_effects(user_residuals: Floats, variance: Floats) -> Floats:
    """Return the variance between users over `variance`. It exceeds 1 if draws are correlated within a user.

    `user_residuals` has shape (strata, user buckets, groups); `variance` and the result have shape (strata, groups).
    """
    clustered_variance = CLUSTER_COUNT * user_residuals.var(axis=1, ddof=1)
    pooled_effects = np.maximum(safe_divide(clustered_variance.sum(axis=1), variance.sum(axis=1)), 1)[:, None]
    return np.maximum(safe_divide(clustered_variance, variance), pooled_effects)
