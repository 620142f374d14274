"""The rate of rewarded decisions over time and by label, without the hours in which a site is regularly closed."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from truedraw_audit.aggregates.reward_rates import (
    EXPOSURE,
    HOUR_KEY_COUNT,
    HOURS_PER_WEEK,
    REWARDED,
    RewardRateAggregator,
    get_hours_of_week,
)
from truedraw_audit.core.arrays import DAY, HOUR, Floats, Ints, Mask
from truedraw_audit.diagnostics.pass_results import PassResults

_LABEL_KINDS = ("model_version", "producer")
# The widest of these that gives `_MIN_BIN_COUNT` bins is used. Each divides an hour.
_BIN_WIDTHS = (HOUR, HOUR // 4, HOUR // 12, HOUR // 60)
_MIN_BIN_COUNT = 47
# Decisions are tested once this fraction of their reward has had time to arrive.
_DELAY_QUANTILE = 0.75
# An hour is regularly closed if its rate, pooled over at least two days or weeks, is below this fraction of both the
# mean and the typical rate.
_CLOSED_RATE_RATIO = 1 / 3
_MIN_PERIOD_COUNT = 1.95
# The typical rate is the median over this many blocks of equal exposure.
_REFERENCE_BLOCK_COUNT = 16


@dataclass(frozen=True, eq=False)
class Strata:
    """Disjoint sets of decisions. Arrays have shape (strata,), in increasing order of key."""

    keys: Ints
    # The effective numbers of decisions, and of those with a reward.
    exposures: Floats
    rewarded_counts: Floats


class RewardRates(NamedTuple):
    # A key of `by_time` is a bin's start time divided by `bin_width`.
    bin_width: int
    by_time: Strata
    # By label kind, for the kinds with several labels. A key is a label's code.
    by_label: dict[str, Strata]


def list_label_kinds(results: PassResults) -> tuple[str, ...]:
    """Return the kinds of label that can have an outage, and of which the log has several."""
    labels = results.profile.labels
    return tuple(kind for kind in _LABEL_KINDS if kind in labels and len(labels[kind].keys) > 1)


def build_reward_rate_aggregator(results: PassResults) -> RewardRateAggregator:
    duration = _get_duration(results)
    arrivals = results.metric_profile.arrivals
    max_time = results.metric_scope.end_time
    if max_time is not None and arrivals and arrivals.delays and arrivals.by_time:
        # With --as-of, the reward stream may end before `end_time`. That is the censoring check's finding.
        max_time = min(max_time, arrivals.by_time.get_quantile(0.999)) - arrivals.delays.get_quantile(_DELAY_QUANTILE)
    else:
        max_time = None
    return RewardRateAggregator(
        metric=results.metric_index,
        bin_width=next((width for width in _BIN_WIDTHS if duration >= _MIN_BIN_COUNT * width), _BIN_WIDTHS[-1]),
        max_time=max_time,
        label_kinds=list_label_kinds(results),
    )


def compute_reward_rates(results: PassResults) -> RewardRates | None:
    """Return the strata of the log, or None if no decision has a reward."""
    aggregator = build_reward_rate_aggregator(results)
    state = results[aggregator]
    if state is None or not state.rewarded_weight:
        return None
    # Dividing by this converts sums of sample weights to counts with the same relative variance.
    weight_scale = state.rewarded_squared_weight / state.rewarded_weight

    def build_strata(keys: Ints, sums: Floats, open_mask: Mask) -> Strata:
        keep_mask = open_mask & (sums[:, EXPOSURE] > 0)
        distinct_keys, indices = np.unique(keys[keep_mask], return_inverse=True)
        exposures, rewarded_counts = (
            np.bincount(indices, sums[keep_mask, column]) / weight_scale for column in (EXPOSURE, REWARDED)
        )
        return Strata(distinct_keys, exposures, rewarded_counts)

    hours = get_hours_of_week(state.by_time.keys * aggregator.bin_width)
    open_hour_mask = find_open_hours(results)
    by_label = {}
    for kind, label_sums in state.by_label.items():
        codes, label_hours = np.divmod(label_sums.keys, HOUR_KEY_COUNT)
        by_label[kind] = build_strata(codes, label_sums.sums, open_hour_mask[label_hours])
    by_time = build_strata(state.by_time.keys, state.by_time.sums, open_hour_mask[hours])
    return RewardRates(aggregator.bin_width, by_time, by_label)


def compute_median_rate(exposures: Floats, counts: Floats) -> float:
    """Return the exposure-weighted median rate of the strata with a reward, which a promotion doesn't raise."""
    exposures = exposures[counts > 0]
    stratum_rates = counts[counts > 0] / exposures
    order = np.argsort(stratum_rates)
    return float(stratum_rates[order[np.searchsorted(np.cumsum(exposures[order]), exposures.sum() / 2)]])


def compute_typical_rate(exposures: Floats, counts: Floats) -> float:
    """Return the median rate of consecutive blocks of time bins. Some bin must have a reward."""
    blocks = (_REFERENCE_BLOCK_COUNT * (np.cumsum(exposures) - exposures) / exposures.sum()).astype(np.intp)
    return compute_median_rate(np.bincount(blocks, exposures), np.bincount(blocks, counts))


def _get_duration(results: PassResults) -> int:
    if results.surface.selected_times is None:
        return 0
    first_time, last_time = results.surface.selected_times.trimmed_range
    return last_time - first_time


def find_open_hours(results: PassResults) -> Mask:
    """Return a mask of the hours of the week that are not regularly closed, shape (HOUR_KEY_COUNT,)."""
    open_mask = np.ones(HOUR_KEY_COUNT, dtype=bool)
    aggregator = build_reward_rate_aggregator(results)
    state = results[aggregator]
    if state is None or not state.by_time.sums[:, REWARDED].any():
        return open_mask
    sums = state.by_time.sums
    hours = get_hours_of_week(state.by_time.keys * aggregator.bin_width)
    duration = _get_duration(results)
    mean_rate = sums[:, REWARDED].sum() / sums[:, EXPOSURE].sum()
    min_rate = _CLOSED_RATE_RATIO * min(mean_rate, compute_typical_rate(sums[:, EXPOSURE], sums[:, REWARDED]))
    for period in (DAY // HOUR, HOURS_PER_WEEK):
        if duration >= _MIN_PERIOD_COUNT * period * HOUR:
            exposures, rewarded = (
                np.bincount(hours % period, sums[:, column], period) for column in (EXPOSURE, REWARDED)
            )
            open_mask[:HOURS_PER_WEEK] &= np.resize(rewarded >= min_rate * exposures, HOURS_PER_WEEK)
    return open_mask
