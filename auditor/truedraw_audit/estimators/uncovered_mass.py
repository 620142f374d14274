"""The probability mass of a target that the log doesn't support."""

from dataclasses import dataclass

import numpy as np

from truedraw_audit.aggregates.weight_sums import WeightSums
from truedraw_audit.core.arrays import Floats
from truedraw_audit.estimators.base import safe_divide

# One-sided, at 99%.
_Z = 2.33
# A fraction measured on fewer full records than this is too noisy to apply to the lean records.
_MIN_FULL_RECORDS = 1_000


@dataclass(frozen=True, eq=False)
class UncoveredMass:
    """The fraction of a target's probability mass that the log doesn't support. Arrays have shape (slots,)."""

    lower_bound: Floats
    upper_bound: Floats
    # The sample weight of the decisions that have each slot.
    slot_weights: Floats
    # Whether it was computed from full records, and not inferred from the mean importance weight.
    is_exact: bool
    # The relative examination of each slot, where the mass is a fraction of exposure.
    examination: Floats | float = 1.0

    @property
    def mass(self) -> float:
        """The lower bound, averaged over the slots."""
        weights = self.slot_weights * self.examination
        return float(safe_divide(self.lower_bound @ weights, weights.sum()))

    @property
    def slot_fractions(self) -> Floats:
        """The fraction of the decisions that have each slot."""
        return safe_divide(self.slot_weights, self.slot_weights[:1])


def estimate_weight_deficit(weights: WeightSums, cluster_excess: Floats | None = None) -> UncoveredMass:
    """Return how far the mean weight is below 1, beyond sampling error and one more maximum-weight row.

    Args:
        weights: The sums of the importance weights.
        cluster_excess: For clustered rows, each cluster's weight minus its expected weight, shape (clusters, slots).
    """
    mean_weight = safe_divide(weights.sw, weights.s)
    max_weight = weights.max_sw.values
    sum_of_squares = np.maximum(weights.ssww - 2 * mean_weight * weights.ssw + mean_weight**2 * weights.ss, 0)
    if cluster_excess is not None:
        # Draws that are correlated within a user make the error depend on the number of users.
        sum_of_squares = np.maximum(sum_of_squares, (cluster_excess**2).sum(axis=0))
        max_weight = np.maximum(max_weight, cluster_excess.max(axis=0))
    sampling_error = _Z * np.sqrt(sum_of_squares + max_weight**2)
    deficit = weights.s - weights.sw
    return UncoveredMass(
        lower_bound=np.clip(safe_divide(deficit - (max_weight + sampling_error), weights.s), 0, 1),
        upper_bound=np.clip(safe_divide(deficit + sampling_error, weights.s), 0, 1),
        slot_weights=weights.s,
        is_exact=False,
    )


def combine_uncovered_mass(inferred: UncoveredMass, support_sums: Floats | None) -> UncoveredMass:
    """Combine the mass that full records show with the mass that the mean weight implies.

    Args:
        inferred: The result of `estimate_weight_deficit`.
        support_sums: An entry of `SupportState.segments`, shape (2, slots); None if no row has both distributions.
    """
    if support_sums is None:
        return inferred
    slot_weights = inferred.slot_weights
    full_record_weight, uncovered_weight = support_sums
    denominator = np.maximum(full_record_weight, np.minimum(slot_weights, _MIN_FULL_RECORDS))
    fractions = np.clip(safe_divide(uncovered_weight, denominator), 0, 1)
    if full_record_weight[0] >= slot_weights[0] * (1 - 1e-9):
        return UncoveredMass(lower_bound=fractions, upper_bound=fractions, slot_weights=slot_weights, is_exact=True)
    return UncoveredMass(
        lower_bound=np.maximum(fractions, inferred.lower_bound),
        upper_bound=np.maximum(fractions, inferred.upper_bound),
        slot_weights=slot_weights,
        is_exact=bool(fractions @ slot_weights > inferred.lower_bound @ slot_weights),
    )
