"""Parts of a log in which only the slots that a target favors, or only those that it avoids, have few or no rewards.

Those slots can hold too few of the log's rewards for an outage of the whole log, and yet much of the target's lift.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from truedraw_audit.aggregates.excess_weight_bins import build_nested_groups
from truedraw_audit.aggregates.reward_ages import RewardAgeAggregator
from truedraw_audit.aggregates.reward_cells import (
    EVENTS,
    LIFT_TERM,
    ItemExcessWeightAggregator,
    RewardByLabelAggregator,
)
from truedraw_audit.aggregates.weighted_batch import Estimand
from truedraw_audit.core.arrays import Ints
from truedraw_audit.diagnostics.age_decline import build_age_aggregator
from truedraw_audit.diagnostics.outages import EMPTY_RATIO, Outage
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.diagnostics.reward_rates import list_label_kinds
from truedraw_audit.diagnostics.stratification import build_strata, format_stratum_name, get_most_frequent_items
from truedraw_audit.diagnostics.stratum_deficits import DeficitTest, find_deficits
from truedraw_audit.estimators.inference import EstimandFit

_MAX_LABELS = 64

type _Aggregator = RewardAgeAggregator | RewardByLabelAggregator


class Location(NamedTuple):
    """Either a time range, or a kind of label with some of its values."""

    time_range: tuple[int, int] | None = None
    label_kind: str = ""
    labels: Sequence[str] = ()


class TargetOutage(NamedTuple):
    is_favored: bool
    # Empty where the slots were selected by their weight.
    items: Sequence[str]
    location: Location
    # The effective numbers of rewards that were observed and expected.
    observed_count: float
    expected_count: float
    # The change in the lift if the slots had the expected rewards, in the reward's units.
    lift_shift: float


def list_target_outage_aggregators(results: PassResults, estimand: Estimand) -> list[_Aggregator]:
    aggregators: list[_Aggregator] = [
        RewardByLabelAggregator(estimand, items=(), strata=build_strata(results, kind, max_labels=_MAX_LABELS))
        for kind in list_label_kinds(results)
    ]
    if age_aggregator := build_age_aggregator(results, estimand):
        aggregators.append(age_aggregator)
    # Weights find a loss that many rare items share, but not that of one item among others with its weight.
    items = get_most_frequent_items(results)
    return [*aggregators, *(replace(aggregator, items=items) for aggregator in aggregators)]


def find_target_outages(results: PassResults, fit: EstimandFit, max_ratio: float) -> list[TargetOutage]:
    """Return each side's outage with the largest effect, since one loss can show in several kinds of strata."""
    outages = [
        outage
        for aggregator in list_target_outage_aggregators(results, fit.estimand)
        for outage in _iter_outages(results, fit, aggregator, max_ratio)
    ]
    outages.sort(key=lambda outage: abs(outage.lift_shift))
    return list({outage.is_favored: outage for outage in outages}.values())


def estimate_item_shift(results: PassResults, fit: EstimandFit, outage: Outage) -> float:
    """Return the change in the lift if the items of `outage` had the log's mean reward."""
    excess_weight = results[ItemExcessWeightAggregator(fit.estimand.weights_key, outage.keys)] or 0.0
    return float(excess_weight / fit.weights.s[0] * fit.rewards.pooled.mean)


def _iter_outages(
    results: PassResults, fit: EstimandFit, aggregator: _Aggregator, max_ratio: float
) -> Iterator[TargetOutage]:
    if (state := results[aggregator]) is None:
        return
    is_ordered = isinstance(aggregator, RewardAgeAggregator)
    # The last age bin has no valid times.
    state = state[:-1] if is_ordered else state
    totals = state.sum(axis=0)
    # A user's rewards come in bursts, which need more evidence than independent ones.
    test = DeficitTest(max_ratio, EMPTY_RATIO if results.surface.user_id_count else 1.0, is_ordered)
    for is_favored in (True, False):
        if aggregator.items:
            signs = np.sign(totals[:-1, LIFT_TERM] * fit.rewards.mean)
            groups = np.eye(len(totals))[:-1][signs == (1 if is_favored else -1)]
        else:
            groups = build_nested_groups(totals[:, EVENTS], is_favored=is_favored)
        deficits = find_deficits(state, groups, test)
        deficits.sort(key=lambda deficit: -abs(deficit.lift_term))
        # Groups of weights overlap, and items don't.
        if deficits := deficits if aggregator.items else deficits[:1]:
            codes = [aggregator.items[groups[deficit.group_index].argmax()] for deficit in deficits if aggregator.items]
            yield TargetOutage(
                is_favored=is_favored,
                items=[results.get_label("item", code) for code in codes],
                location=_locate_strata(results, aggregator, deficits[0].stratum_indices),
                observed_count=sum(deficit.observed_count for deficit in deficits),
                expected_count=sum(deficit.expected_count for deficit in deficits),
                lift_shift=sum(deficit.lift_term for deficit in deficits) / float(fit.weights.s[0]),
            )


def _locate_strata(results: PassResults, aggregator: _Aggregator, indices: Ints) -> Location:
    if isinstance(aggregator, RewardByLabelAggregator):
        labels = [format_stratum_name(results, aggregator.strata, index) for index in indices.tolist()]
        return Location(label_kind=aggregator.strata.label, labels=labels)
    assert results.surface.selected_times
    first_time, _ = results.surface.selected_times.trimmed_range
    start_time = max(aggregator.get_latest_time(int(indices[-1]) + 1), first_time)
    return Location(time_range=(start_time, aggregator.get_latest_time(int(indices[0]))))
