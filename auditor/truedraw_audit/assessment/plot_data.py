"""The data behind the report's plots."""

import numpy as np

from truedraw_audit.aggregates.item_frequencies import RANK_BOUNDS
from truedraw_audit.aggregates.log_bins import BINS_PER_DOUBLING, get_bin_edges
from truedraw_audit.aggregates.timeline import REWARD, ROW_COUNT, WEIGHT, TimelineAggregator
from truedraw_audit.assessment.check_runner import get_thresholds
from truedraw_audit.core.arrays import DAY, HOUR, SECOND
from truedraw_audit.core.formatting import to_datetime
from truedraw_audit.diagnostics.clipping import compute_clip_curve, get_weight_histogram
from truedraw_audit.diagnostics.coverage import find_uncovered_items
from truedraw_audit.diagnostics.frequencies import format_group_name, get_frequency_aggregator
from truedraw_audit.diagnostics.frequency_bounds import iter_frequency_tables
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.estimators.inference import EstimandFit
from truedraw_audit.estimators.inverse_propensity import IPS
from truedraw_audit.reports.log_models import Frequency, LogEvidence, TimePoint
from truedraw_audit.reports.models import TargetEvidence, WeightBin

_TIME_STEPS = (SECOND, 10 * SECOND, 60 * SECOND, 600 * SECOND, HOUR, 6 * HOUR, DAY, 7 * DAY, 28 * DAY, 364 * DAY)
_MAX_TIME_POINTS = 60
_MAX_PLOTTED_ITEMS = 10


def build_log_evidence(results: PassResults) -> LogEvidence:
    return LogEvidence(timeline=_build_timeline(results), frequencies=_build_frequencies(results))


def build_target_evidence(results: PassResults, fit: EstimandFit) -> TargetEvidence:
    log2_bins = get_weight_histogram(results, fit.estimand).log2_bins
    lows = get_bin_edges(log2_bins.keys * BINS_PER_DOUBLING)
    # Bin 0 holds the weights that are exactly 0.
    highs = get_bin_edges((log2_bins.keys + 1) * BINS_PER_DOUBLING) * (log2_bins.keys > 0)
    bins = zip(lows.tolist(), highs.tolist(), log2_bins.sums[:, 0].tolist(), strict=True)
    return TargetEvidence(
        weight_histogram=[WeightBin(low=low, high=high, rows=round(row_count)) for low, high, row_count in bins],
        clip_curve=compute_clip_curve(results, fit) if fit.can_compute(IPS) else [],
        uncovered_items=find_uncovered_items(results, fit, get_thresholds(results.options, "zero-support")["warn"]),
    )


def _build_timeline(results: PassResults) -> list[TimePoint]:
    if (timeline := results[TimelineAggregator(results.metric_index)]) is None:
        return []
    first_time, last_time = timeline.trimmed_range
    step = next((step for step in _TIME_STEPS if last_time - first_time < _MAX_TIME_POINTS * step), _TIME_STEPS[-1])
    points = timeline.bins.group_by(np.clip(timeline.bin_centers, first_time, last_time) // step)
    return [
        TimePoint(start=to_datetime(key * step), rows=int(sums[ROW_COUNT]), mean_reward=sums[REWARD] / sums[WEIGHT])
        for key, sums in zip(points.keys.tolist(), points.sums.tolist(), strict=True)
    ]


def _build_frequencies(results: PassResults) -> list[Frequency]:
    """Return the counts of the first drawn slot: for the score ranks, then for the most frequent items."""
    aggregator = get_frequency_aggregator(results)
    if aggregator is None or (state := results[aggregator]) is None:
        return []
    table = next((table for table in iter_frequency_tables(aggregator, state) if table.weights.any()), None)
    if table is None:
        return []
    item_count = len(aggregator.items)
    rank_groups = range(item_count + 1, item_count + len(RANK_BOUNDS) + 2)
    item_groups = range(min(_MAX_PLOTTED_ITEMS, item_count))
    return [
        Frequency(
            group=format_group_name(results, aggregator, group),
            observed=float(table.observed[0, group]),
            expected=float(table.expected[0, group]),
            deviation=float(np.sqrt(max(table.variance[0, group], 0))),
        )
        for group in (*rank_groups, *item_groups)
        if table.expected[0, group] > 0
    ]
