"""Whether the propensities of a flat log's slates are conditional or joint, and not marginal as a flat row requires.

The mean of 1/p at a slot is the number of outcomes that p is a distribution over. With K eligible items, that is K at
every slot for marginal propensities, K - j at slot j for conditional ones, and up to K (K - 1) ... for joint ones.
"""

import math
from typing import Literal, NamedTuple

import numpy as np

from truedraw_audit.aggregates.request_propensities import INVERSE_CAPS, InverseSums, RequestPropensityState
from truedraw_audit.diagnostics.pass_results import PassResults

_MIN_REQUEST_COUNT = 100
_MIN_Z_SCORE = 5.0
# The fraction of the requests that must have the pattern of joint propensities.
_MIN_PATTERN_FRACTION = 0.99
# Capping and rounding move the decrease of conditional propensities by up to this much from 1.
_DECREASE_TOLERANCE = 0.3
# The factor by which the mean of 1/p must exceed the number of items.
_MIN_JOINT_EXCESS = 1.25


class PropensityKind(NamedTuple):
    # "prefix" is the joint probability of a slot and all earlier ones, and "slate" that of all slots.
    kind: Literal["conditional", "prefix", "slate"]
    # For "conditional", the decrease per slot in the mean of 1/p. Otherwise a lower bound on that mean.
    statistic: float
    # The value of `statistic` for marginal propensities, or an upper bound on it.
    marginal_value: float


def find_propensity_kind(results: PassResults) -> PropensityKind | None:
    """Return None if the log has no flat slates, or if they are consistent with marginal propensities."""
    state = results.profile.request_propensities
    if state is None or state.request_count < _MIN_REQUEST_COUNT:
        return None
    return _test_joint(results, state) or _test_conditional(state.inverses)


def _test_joint(results: PassResults, state: RequestPropensityState) -> PropensityKind | None:
    if state.non_increasing_count < _MIN_PATTERN_FRACTION * state.request_count:
        return None
    # For marginal propensities, E[min(1/p, cap)] <= observed items + cap * P(unobserved item). That probability is
    # bounded from the items that occur once (Good-Turing).
    item_row_counts = results.evaluation_plan.item_row_counts
    singleton_count = int((item_row_counts == 1).sum())
    unobserved_probability = (singleton_count + 3 * math.sqrt(singleton_count) + 3) / state.request_count
    upper_bounds = np.count_nonzero(item_row_counts) + INVERSE_CAPS * unobserved_probability
    if eligible_counts := results.profile.eligible_count_range:
        upper_bounds = np.minimum(upper_bounds, eligible_counts.high)
    last_inverses = state.inverses.last_inverses
    lower_bounds = last_inverses.means - _MIN_Z_SCORE * last_inverses.standard_errors
    index = int(np.argmax(lower_bounds / upper_bounds))
    if lower_bounds[index] <= _MIN_JOINT_EXCESS * upper_bounds[index]:
        return None
    is_constant = state.constant_count >= _MIN_PATTERN_FRACTION * state.request_count
    return PropensityKind("slate" if is_constant else "prefix", float(lower_bounds[index]), float(upper_bounds[index]))


def _test_conditional(inverses: InverseSums) -> PropensityKind | None:
    """Marginal propensities also have a decrease if only the top slots explore, but not one of 1 at every slot."""
    decreases = inverses.mean_decreases
    match_mask = decreases.means > np.maximum(_MIN_Z_SCORE * decreases.standard_errors, _DECREASE_TOLERANCE)
    for sums in (inverses.first_decreases, decreases):
        match_mask &= np.abs(sums.means - 1) <= _DECREASE_TOLERANCE + 3 * sums.standard_errors
    if not match_mask.any():
        return None
    return PropensityKind("conditional", float(decreases.means[match_mask][-1]), 0.0)
