"""Reward events whose request has no decision in the log."""

import math
from typing import NamedTuple

from truedraw_audit.aggregates.reward_delays import EVENT_COUNT, ORPHAN_COUNT, DelayHistogram
from truedraw_audit.diagnostics.pass_results import PassResults

_MAX_DELAY_QUANTILE = 0.99
# Orphans are steady if, per joined event, the second half of the log has this multiple of the first half's.
_MIN_STEADY_RATIO = 0.75


class OrphanRewards(NamedTuple):
    # The events that were tested, and the orphans among them that the log's time range does not explain.
    event_count: float
    orphan_count: float
    # Whether the log is long enough, relative to the delays, to rule out decisions outside it.
    is_conclusive: bool


def get_max_delay(delays: DelayHistogram | None) -> int:
    """Return the time after the start of a time slice by which nearly all rewards of earlier decisions have arrived."""
    return delays.get_quantile(_MAX_DELAY_QUANTILE) if delays else 0


def is_delay_tail(
    late_count: float, early_count: float, delays: DelayHistogram | None, elapsed: int | None = None
) -> bool:
    """Whether the slowest rewards of decisions before a time slice explain `late_count` events after `elapsed`.

    `early_count` is the number of such rewards that arrived before `elapsed`, which is the maximum delay if None.
    """
    if not early_count or delays is None:
        return False
    expected_count = early_count * delays.estimate_late_ratio(elapsed or get_max_delay(delays))
    return late_count <= 1 + 2 * expected_count + 3 * math.sqrt(expected_count)


def count_orphan_rewards(results: PassResults) -> OrphanRewards | None:
    """Count the orphans in the interior of the selected decisions' time range; None if there is no orphan at all.

    A time slice of a valid log has rewards of decisions outside it, so its edges are not tested.
    """
    arrivals = results.metric_profile.arrivals
    if arrivals is None or not arrivals.orphan_count:
        return None
    all_orphans = OrphanRewards(arrivals.event_count, arrivals.orphan_count, is_conclusive=False)
    histogram = arrivals.by_time
    if not histogram or not results.surface.selected_times:
        return all_orphans
    first_time, last_time = results.surface.selected_times.trimmed_range
    max_delay = get_max_delay(arrivals.delays)
    interior_mask = (histogram.bin_starts >= first_time + max_delay) & (histogram.bin_centers <= last_time)
    if not interior_mask.any():
        return all_orphans
    interior_sums = histogram.sums[interior_mask].sum(axis=0)
    orphan_count = interior_sums[ORPHAN_COUNT]
    early_mask = (histogram.bin_centers >= first_time) & (histogram.bin_starts < first_time + max_delay)
    if is_delay_tail(orphan_count, histogram.sums[early_mask, ORPHAN_COUNT].sum(), arrivals.delays):
        orphan_count = 0.0
    # The slice censors delays that are comparable to its length, which makes their quantile unreliable.
    is_conclusive = max_delay < (last_time - first_time) / 2
    return OrphanRewards(interior_sums[EVENT_COUNT], orphan_count, is_conclusive=is_conclusive)


def estimate_steady_orphan_count(results: PassResults) -> float:
    """Return the number of orphans that keep pace with the joined events, as those with corrupt request ids do.

    The rewards of decisions before a time slice don't, whatever their delays. Without times, every orphan counts.
    """
    arrivals = results.metric_profile.arrivals
    if arrivals is None or not (joined_count := arrivals.event_count - arrivals.orphan_count):
        return 0.0
    selected_count = results.metric_profile.flag_counts.get_total("reward-join", "joined").row_count
    histogram = arrivals.by_time
    if not histogram or not results.surface.selected_times:
        return arrivals.orphan_count * selected_count / joined_count
    first_time, last_time = results.surface.selected_times.trimmed_range
    elapsed = (last_time - first_time) // 2
    centers = histogram.bin_centers
    early_events, early_orphans = histogram.sums[(centers >= first_time) & (centers < first_time + elapsed)].sum(axis=0)
    late_events, late_orphans = histogram.sums[(centers >= first_time + elapsed) & (centers <= last_time)].sum(axis=0)
    early_odds = early_orphans / max(early_events - early_orphans, 1)
    late_odds = late_orphans / max(late_events - late_orphans, 1)
    if not early_orphans or late_odds < _MIN_STEADY_RATIO * early_odds:
        return 0.0
    if is_delay_tail(late_orphans, early_orphans, arrivals.delays, elapsed):
        return 0.0
    return float(min(min(early_odds, late_odds) * selected_count, arrivals.orphan_count))
