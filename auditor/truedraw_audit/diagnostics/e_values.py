"""E-values against the hypothesis that a non-negative quantity has a mean of at most 1.

The e-value is the product over rows of `1 + bet * (value - 1)`, averaged over a grid of bets. It is valid for any
distribution, whereas a z-test raises false alarms on the heavy tails of inverse propensities.
"""

from dataclasses import dataclass

import numpy as np

from truedraw_audit.aggregates.accumulators import KeyedSums
from truedraw_audit.aggregates.inverse_propensity_histograms import (
    BIN_COUNT,
    FIRST_BIN,
    UNIFORM_QUANTITY,
    EValueHistogramState,
)
from truedraw_audit.aggregates.log_bins import get_bin_edges
from truedraw_audit.aggregates.weighted_batch import CLUSTER_COUNT
from truedraw_audit.core.arrays import Floats, Ints
from truedraw_audit.estimators.base import safe_divide

_BETS = 0.75 * 2.0 ** -np.arange(14)


@dataclass(frozen=True, eq=False)
class EValues:
    """One test for each quantity in each part of the log where it has a positive value. Arrays have shape (tests,)."""

    parts: Ints
    quantities: Ints
    means: Floats
    log_e_values: Floats
    # The number of parts that have rows.
    part_count: int


def compute_log_mean_exp(log_values: Floats, count: float) -> Floats:
    """Return `log(sum(exp(log_values)) / count)` along the last axis."""
    return np.asarray(np.logaddexp.reduce(log_values, axis=-1, initial=-np.inf) - np.log(count))


def compute_e_values(
    state: EValueHistogramState, *, part_by_stratum: Ints, tolerances: Floats, has_user_strata: bool = False
) -> EValues:
    """Test each quantity in each part of the log.

    Args:
        state: The histograms.
        part_by_stratum: The part in which each stratum is tested, shape (strata,).
        tolerances: A quantity's null hypothesis is a mean of at most 1 plus its tolerance; shape (quantities,).
        has_user_strata: As in `build_histograms`. Each stratum must then be a part.
    """
    quantity_count = len(tolerances)
    stratum_tests, bin_indices = np.divmod(state.bins.keys, BIN_COUNT)
    strata, quantities = np.divmod(stratum_tests, quantity_count)
    bins = state.bins.group_by((part_by_stratum[strata] * quantity_count + quantities) * BIN_COUNT + bin_indices)
    part_weights = state.stratum_weights.group_by(part_by_stratum[state.stratum_weights.keys])
    tests, bin_indices = np.divmod(bins.keys, BIN_COUNT)
    counts, sums = bins.sums.T

    def compute_log_factors(values: Floats) -> Floats:
        return np.asarray(np.log1p(_BETS * (values / (1 + tolerances[tests % quantity_count]) - 1)[:, None]))

    # The log factor is concave in the value, so its chord across a bin is a lower bound.
    lower_edges = get_bin_edges(bin_indices + FIRST_BIN)
    upper_edges = get_bin_edges(bin_indices + FIRST_BIN + 1)
    offsets = ((sums - counts * lower_edges) / (upper_edges - lower_edges))[:, None]
    lower_factors = compute_log_factors(lower_edges)
    log_factors = counts[:, None] * lower_factors + offsets * (compute_log_factors(upper_edges) - lower_factors)
    totals = KeyedSums(bins.keys, np.column_stack([counts, sums, log_factors])).group_by(tests)

    parts, quantities = np.divmod(totals.keys, quantity_count)
    weights = part_weights.sums[np.searchsorted(part_weights.keys, parts), _get_weight_columns(quantities)]
    zero_counts = np.maximum(weights - totals.sums[:, 0], 0)
    log_products = totals.sums[:, 2:] + zero_counts[:, None] * np.log1p(-_BETS)
    design_effects = _compute_design_effects(state, quantity_count, state.stratum_count if has_user_strata else 1)
    design_effects = design_effects[totals.keys if has_user_strata else quantities, None]
    return EValues(
        parts=np.asarray(parts),
        quantities=quantities,
        means=safe_divide(totals.sums[:, 1], weights),
        log_e_values=compute_log_mean_exp(log_products / design_effects, len(_BETS)),
        part_count=len(part_weights.keys),
    )


def _get_weight_columns(quantities: Ints) -> Ints:
    return np.asarray(quantities != UNIFORM_QUANTITY, dtype=int)


def _compute_design_effects(state: EValueHistogramState, quantity_count: int, stratum_count: int) -> Floats:
    """Return the rows per independent draw, which exceed 1 if draws are correlated within a user.

    The result has shape (stratum_count * quantity_count,). A `stratum_count` of 1 pools the strata.
    """
    test_count = stratum_count * quantity_count
    if state.user_sums is None or state.user_weights is None:
        return np.ones(test_count)
    user_sums = state.user_sums.to_dense(test_count * CLUSTER_COUNT).reshape(test_count, CLUSTER_COUNT)
    strata, quantities = np.divmod(np.arange(test_count), quantity_count)
    user_weights = state.user_weights.to_dense(stratum_count * CLUSTER_COUNT).reshape(stratum_count, CLUSTER_COUNT, -1)
    user_weights = user_weights[strata, :, _get_weight_columns(quantities)]
    total_weights = user_weights.sum(axis=1)
    means = safe_divide(user_sums.sum(axis=1), total_weights)
    # A stratum may have very few users, whose variance about their own mean would be far too small.
    centers = np.minimum(means, 1) if stratum_count > 1 else means
    clustered_variances = ((user_sums - centers[:, None] * user_weights) ** 2).sum(axis=1)
    counts, sums = state.bins.sums.T
    squares = np.bincount(state.bins.keys // BIN_COUNT % test_count, sums**2 / counts, test_count)
    # `squares` uses the bins' means, so it is slightly too small. The floor keeps the difference positive.
    independent_variances = np.maximum(squares - means**2 * total_weights, 0.01 * squares)
    return np.maximum(safe_divide(clustered_variances, independent_variances), 1)
