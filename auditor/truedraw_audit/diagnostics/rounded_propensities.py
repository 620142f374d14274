"""Propensities that were rounded to 0. Their rows are few, but have the largest importance weights."""

import math

from truedraw_audit.aggregates.exploration import ExplorationAggregator
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.diagnostics.stratification import count_distinct_items

# Fewer rows give too noisy a bound.
_MIN_ROW_COUNT = 10


def bound_rounded_item_fraction(results: PassResults) -> float:
    """Return a lower bound on the fraction of the eligible items whose propensity rounds to 0.

    It is 0 unless the smallest valid propensity is a power of ten, and so may be the unit of the rounding.
    """
    zero_count = results.profile.flag_counts.get_total("invalid-propensity", "zero").row_count
    if zero_count < _MIN_ROW_COUNT or (state := results[ExplorationAggregator()]) is None:
        return 0.0
    unit, _ = state.min_propensity_rows.rows[0]
    if not math.isclose(unit, 10 ** round(math.log10(unit)), rel_tol=1e-6):
        return 0.0
    eligible_counts = results.profile.eligible_count_range
    item_count = eligible_counts.high if eligible_counts else count_distinct_items(results)
    # An item whose propensity is below half a unit is drawn in less than that fraction of the slots.
    draw_count = results.decisions.row_count * results.evaluation_plan.slot_count
    return min(zero_count / draw_count / (unit / 2) / item_count, 1.0)
