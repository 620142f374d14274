"""How much of a target's probability mass the logging policy doesn't support, and on which items."""

from dataclasses import replace

import numpy as np

from truedraw_audit.aggregates.support import RareItemAggregator, SupportAggregator
from truedraw_audit.aggregates.weighted_batch import Estimand
from truedraw_audit.aggregates.weightings import PREFIX
from truedraw_audit.core.arrays import Floats
from truedraw_audit.core.merging import merge_all
from truedraw_audit.core.metrics import PRIMARY_METRIC_INDEX
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.estimators.bias import LiftBias
from truedraw_audit.estimators.inference import EstimandFit
from truedraw_audit.estimators.uncovered_mass import UncoveredMass
from truedraw_audit.joins.candidates import PADDING_ITEM
from truedraw_audit.reports.models import ItemMass

# An item with fewer logged rows than this is rare.
MIN_ITEM_ROWS = 10
_MAX_LISTED_ITEMS = 20
_NEGLIGIBLE_MASS = 1e-12
# An item with this many expected rows is absent by chance in fewer than 1 log in 1,000.
_MIN_EXPECTED_ROWS = 7


def get_support_aggregator(estimand: Estimand) -> SupportAggregator:
    return SupportAggregator(estimand.weights_key)


def get_rare_item_aggregator(estimand: Estimand) -> RareItemAggregator:
    return RareItemAggregator(estimand.weights_key, MIN_ITEM_ROWS)


def compute_uncovered_mass(results: PassResults, fit: EstimandFit, segment: int | None = None) -> UncoveredMass:
    """Return the unsupported mass of the target of `fit`, in one segment or in the whole log."""

    def compute() -> UncoveredMass:
        state = results[get_support_aggregator(fit.estimand)]
        segments: dict[int, Floats] = state.segments if state else {}
        # Where support is sampled, a segment may have no row in the sample.
        if segment is None or (fit.estimand.weighting.samples_support and segment not in segments):
            return fit.estimate_uncovered_mass(merge_all(segments[code] for code in sorted(segments)))
        return fit.estimate_uncovered_mass(segments.get(segment))

    return fit.get_cached(("uncovered_mass", segment), compute)


def count_supported_slots(results: PassResults, fit: EstimandFit, max_mass: float) -> int:
    """Return the number of slots before the first whose unsupported mass exceeds `max_mass`; 0 if none does.

    Whole-slate weights give every slot the same mass, so they cost a pass under prefix weights.
    """
    if fit.estimand.weighting.pools_slots:
        return 0
    if not fit.weights_whole_slates or fit.slot_count == 1:
        return int((compute_uncovered_mass(results, fit).lower_bound <= max_mass).argmin())
    state = results[get_support_aggregator(replace(fit.estimand, weighting=PREFIX))]
    if state is None:
        return 0
    slot_weights, uncovered_weights = np.sum(list(state.segments.values()), axis=0)
    return int((uncovered_weights <= max_mass * slot_weights).argmin())


def compute_zero_propensity_mass(results: PassResults, fit: EstimandFit) -> float:
    """Return the target's mean mass in a slot on items with propensity 0, as opposed to rare ones."""
    support = results[get_support_aggregator(fit.estimand)]
    if not support or not support.items:
        return 0.0
    return float(support.items.sums[:, 0].sum() / sum(segment[0].sum() for segment in support.segments.values()))


def get_reward_cap(results: PassResults, fit: EstimandFit) -> float | None:
    """Return the user's limit on the mean reward of an unsupported slot. It is in the primary metric's units."""
    return results.options.reward_cap if fit.estimand.metric == PRIMARY_METRIC_INDEX else None


def compute_unsupported_bias(results: PassResults, fit: EstimandFit, segment: int | None = None) -> LiftBias:
    uncovered = compute_uncovered_mass(results, fit, segment)
    unobserved_mass = 0.0 if uncovered.is_exact else compute_unobserved_mass(results, fit)
    return bound_unsupported_bias(fit, uncovered, unobserved_mass, get_reward_cap(results, fit))


def bound_unsupported_bias(
    fit: EstimandFit, uncovered: UncoveredMass, unobserved_mass: float, reward_cap: float | None
) -> LiftBias:
    """Return the estimate's error if the unsupported mass has the minimum or the maximum reward.

    SNIPS assigns that mass the mean reward of the rest, and the position-based estimator 0. The error does not shrink
    with the row count.
    """
    masses = uncovered.lower_bound
    if not uncovered.is_exact:
        masses = np.maximum(masses, np.minimum(unobserved_mass, uncovered.upper_bound))
    if not masses.any() or not fit.weights.sw.any():
        return LiftBias()
    extrapolated_value = float(masses @ fit.compute_slot_values(fit.model_free_estimator)) * fit.is_self_normalized
    unsupported_slots = float(masses @ uncovered.slot_fractions)
    max_reward = fit.reward_range.high if reward_cap is None else reward_cap
    return LiftBias(
        low=min(unsupported_slots * fit.reward_range.low - extrapolated_value, 0.0),
        high=max(unsupported_slots * max_reward - extrapolated_value, 0.0),
    )


def compute_unobserved_mass(results: PassResults, fit: EstimandFit) -> float:
    """Return the target's mass on items that are absent from the log although it would be expected to hold them.

    This finds unsupported mass that is too small to lower the mean weight significantly.
    """
    if (
        results[get_support_aggregator(fit.estimand)]
        and results.profile.row_counts.recomputed == results.profile.row_counts.used
    ):
        return 0.0
    rare_items = results[get_rare_item_aggregator(fit.estimand)]
    if not rare_items or not rare_items.items or not rare_items.weight:
        return 0.0
    item_weights = rare_items.items.sums[:, 0]
    is_unobserved = results.evaluation_plan.item_row_counts[rare_items.items.keys] == 0
    # With no weight above the observed maximum, an item's expected row count is at least this.
    min_expected_rows = item_weights / max(float(fit.weights.max_sw.values.max()), 1.0)
    return float(item_weights[is_unobserved & (min_expected_rows > _MIN_EXPECTED_ROWS)].sum()) / rare_items.weight


def find_uncovered_items(results: PassResults, fit: EstimandFit, min_total_mass: float) -> list[ItemMass]:
    """Return the items with the most unsupported mass, in descending order.

    Any large catalog has items that are rare or unobserved, so those are listed only if the target's total
    unsupported mass exceeds `min_total_mass`. Items with propensity 0 are always listed.
    """
    support = results[get_support_aggregator(fit.estimand)]
    rare_items = results[get_rare_item_aggregator(fit.estimand)]
    includes_rare_items = compute_uncovered_mass(results, fit).mass > min_total_mass
    if support and support.items:
        total_weight = sum(float(segment[0].sum()) for segment in support.segments.values())
        codes = support.items.keys
        zero_propensity_masses, rare_masses = support.items.sums.T / total_weight
        masses = zero_propensity_masses + includes_rare_items * rare_masses
    elif includes_rare_items and not support and rare_items and rare_items.items:
        codes = rare_items.items.keys
        is_unobserved = results.evaluation_plan.item_row_counts[codes] == 0
        masses = zero_propensity_masses = rare_items.items.sums[:, 0] / rare_items.weight * is_unobserved
    else:
        return []
    # Sorted in float32, so that rounding errors from the order of summation don't reorder ties.
    order = np.argsort(-masses.astype(np.float32), kind="stable")[:_MAX_LISTED_ITEMS]
    return [
        ItemMass(
            item="(an empty slot)" if codes[index] == PADDING_ITEM else results.get_label("item", codes[index]),
            mass=float(masses[index]),
            unsupported=bool(zero_propensity_masses[index] > _NEGLIGIBLE_MASS),
        )
        for index in order
        if masses[index] > _NEGLIGIBLE_MASS
    ]
