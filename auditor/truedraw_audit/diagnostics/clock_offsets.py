"""Reward delays that are bunched at whole or half hours, as when some timestamps are in local time."""

import math
from typing import NamedTuple

import numpy as np

from truedraw_audit.aggregates.reward_delays import MAX_CLOCK_OFFSET, OFFSET_BIN_WIDTH
from truedraw_audit.core.arrays import HOUR
from truedraw_audit.diagnostics.pass_results import PassResults

# The bin after an offset must have this many times the events of the bin before it, with this z-score.
_MIN_COUNT_RATIO = 3
_MIN_Z = 4.5


class ClockOffset(NamedTuple):
    # The offset with the most events, in microseconds.
    offset: int
    # The excess of events just after all the offsets found, as a fraction of the events with a delay.
    fraction: float


def find_clock_offset(results: PassResults) -> ClockOffset | None:
    arrivals = results.metric_profile.arrivals
    if arrivals is None or arrivals.delays is None:
        return None
    counts = dict(zip(arrivals.offset_bins.keys.tolist(), arrivals.offset_bins.sums[:, 0].tolist(), strict=True))
    excess_counts = {}
    for offset in np.arange(-MAX_CLOCK_OFFSET, MAX_CLOCK_OFFSET + 1, HOUR // 2).tolist():
        count_after = counts.get(offset // OFFSET_BIN_WIDTH, 0.0)
        count_before = counts.get(offset // OFFSET_BIN_WIDTH - 1, 0.0)
        excess_count = count_after - count_before
        if count_after > _MIN_COUNT_RATIO * count_before and excess_count > _MIN_Z * math.sqrt(
            count_after + count_before
        ):
            excess_counts[offset] = excess_count
    if not excess_counts:
        return None
    offset = max(excess_counts, key=excess_counts.__getitem__)
    return ClockOffset(offset, fraction=sum(excess_counts.values()) / float(arrivals.delays.bins.sums.sum()))
