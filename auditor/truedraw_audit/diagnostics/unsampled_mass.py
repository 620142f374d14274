"""The bias from target probability that the log's rows don't represent, although `coverage` doesn't count it.

SNIPS gives that mass the mean reward of the other rows, while the baseline's value includes the decisions that hold it.
If those decisions have unusual rewards, the lift can have the wrong sign.
"""

from dataclasses import replace

import numpy as np

from truedraw_audit.aggregates.accumulators import KeyedSums
from truedraw_audit.aggregates.high_weight_mass import (
    FIRST_REWARD,
    SUPPORTED_MASS,
    UNSUPPORTED_MASS,
    HighWeightMassAggregator,
)
from truedraw_audit.aggregates.log_bins import get_bin_edges
from truedraw_audit.aggregates.weighted_batch import Estimand
from truedraw_audit.core.merging import merge_all
from truedraw_audit.diagnostics.coverage import bound_unsupported_bias, compute_uncovered_mass, get_reward_cap
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.estimators.bias import LiftBias
from truedraw_audit.estimators.inference import EstimandFit
from truedraw_audit.estimators.uncovered_mass import UncoveredMass, estimate_weight_deficit

# An item that was never sampled has at most this multiple of the logged reward of the decisions that could show it.
_MAX_RELATIVE_REWARD = 2.0


def list_high_weight_aggregators(results: PassResults, estimand: Estimand) -> list[HighWeightMassAggregator]:
    """Slates have none: the interval of whole-slate weights allows for unsampled slates."""
    is_applicable = results.evaluation_plan.slot_count == 1 and estimand.weighting.has_standard_estimators
    return [HighWeightMassAggregator(estimand.weights_key)] if is_applicable else []


def get_high_weight_sums(results: PassResults, estimand: Estimand, segment: int | None = None) -> KeyedSums | None:
    states = filter(None, (results[aggregator] for aggregator in list_high_weight_aggregators(results, estimand)))
    if segment is not None:
        return merge_all(state.get(segment) for state in states)
    return merge_all(state[code] for state in states for code in sorted(state))


def compute_unsampled_bias(results: PassResults, fit: EstimandFit, segment: int | None = None) -> LiftBias:
    return bound_unsampled_bias(
        fit,
        compute_uncovered_mass(results, fit, segment),
        get_high_weight_sums(results, fit.estimand, segment),
        get_reward_cap(results, fit),
    )


def bound_unsampled_bias(
    fit: EstimandFit, uncovered: UncoveredMass, high_weight_sums: KeyedSums | None, reward_cap: float | None
) -> LiftBias:
    """Return the estimate's possible error from three kinds of mass beyond that of `uncovered`.

    They are the mass whose weight exceeds every logged one; the unsupported mass of rows with a propensity near 1; and
    a deficit in the mean weight that neither explains, as when rows were lost.
    """
    if fit.slot_count > 1 or not fit.is_self_normalized or not fit.weights.sw.any():
        return LiftBias()
    total_weight = float(fit.weights.s[0])
    bias = LiftBias()
    unsampled_mass = unsupported_mass = 0.0
    if high_weight_sums is not None:
        unsupported_mass = float(high_weight_sums.sums[:, UNSUPPORTED_MASS].sum()) / total_weight
        unsampled_mask = get_bin_edges(high_weight_sums.keys) > fit.weights.max_w.values[0]
        totals = high_weight_sums.sums[unsampled_mask].sum(axis=0) / total_weight
        unsampled_mass = float(totals[SUPPORTED_MASS])
        # The interval already allows for one more row of the maximum weight.
        if (excess_mass := unsampled_mass - float(fit.weights.max_sw.values[0]) / total_weight) > 0:
            value = fit.compute_value(fit.model_free_estimator)
            logged_reward = float(totals[FIRST_REWARD + fit.estimand.metric]) / unsampled_mass
            bias = LiftBias.from_shifts(-value, _MAX_RELATIVE_REWARD * logged_reward - value) * excess_mass
    deficit = estimate_weight_deficit(fit.weights, fit.cluster_excess).mass
    other_mass = max(unsupported_mass, deficit - unsampled_mass) - uncovered.mass
    if other_mass <= 0:
        return bias
    return bias + bound_unsupported_bias(fit, replace(uncovered, lower_bound=np.array([other_mass])), 0.0, reward_cap)
