"""The arrival times of reward events, and their delays after their decisions."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from truedraw_audit.aggregates.accumulators import KeyedSums, MinMax, TopRows
from truedraw_audit.aggregates.log_bins import get_bin_edges, get_bin_indices
from truedraw_audit.aggregates.time_histogram import TimeHistogram
from truedraw_audit.core.arrays import HOUR, NULL_TIMESTAMP, Floats, Ints, iter_groups
from truedraw_audit.core.hashing import MISSING
from truedraw_audit.core.merging import Mergeable, MergeableDict
from truedraw_audit.joins.rewards import RewardEventTimes

# The columns of `RewardArrivalState.by_time`.
EVENT_COUNT, ORPHAN_COUNT = range(2)
# The largest offset of a time zone from UTC, and the bin width of the delays that could be one.
MAX_CLOCK_OFFSET = 14 * HOUR
OFFSET_BIN_WIDTH = HOUR // 6


@dataclass(frozen=True, eq=False)
class DelayHistogram(Mergeable):
    """Counts of delays in microseconds, in logarithmic bins: eight for each factor of 2."""

    bins: KeyedSums

    @classmethod
    def from_delays(cls, delays: Ints) -> Self | None:
        if not len(delays):
            return None
        return cls(KeyedSums.from_columns(get_bin_indices(np.maximum(delays, 1).astype(np.float64)), [None]))

    def get_quantile(self, probability: float) -> int:
        """Return the upper edge of the bin that contains the quantile."""
        cumulative_counts = np.cumsum(self.bins.sums[:, 0])
        index = np.searchsorted(cumulative_counts, probability * cumulative_counts[-1])
        return int(get_bin_edges(self.bins.keys[index] + 1))

    def estimate_late_ratio(self, elapsed: int) -> float:
        """Return the ratio of the pending rewards that arrive after `elapsed` to the others, in steady traffic."""
        delays = get_bin_edges(self.bins.keys + 1)
        counts = self.bins.sums[:, 0]
        return float(counts @ np.maximum(delays - elapsed, 0) / (counts @ np.minimum(delays, elapsed)))

    def evaluate_cdf(self, delays: Ints | Floats) -> Floats:
        """Return the fraction of the counts at or below each of `delays`, interpolated linearly within a bin."""
        cumulative_counts = np.cumsum(self.bins.sums[:, 0])
        edges = np.column_stack([get_bin_edges(self.bins.keys), get_bin_edges(self.bins.keys + 1)]).ravel()
        edge_counts = np.column_stack([cumulative_counts - self.bins.sums[:, 0], cumulative_counts]).ravel()
        return np.asarray(np.interp(delays, edges, edge_counts / cumulative_counts[-1]))


@dataclass(frozen=True, eq=False)
class ProducerActivity(Mergeable):
    """One producer's events that belong to selected decisions."""

    event_count: int
    decision_times: MinMax


@dataclass(frozen=True, eq=False)
class RewardArrivalState(Mergeable):
    event_count: int
    # Events whose request has no decision.
    orphan_count: int
    orphan_absolute_reward: float
    # Both counts, by the event's time.
    by_time: TimeHistogram | None
    # The events of selected decisions that arrived by the log's end, by the decision's time.
    by_decision_time: TimeHistogram | None
    delays: DelayHistogram | None
    # Those of the oldest quarter of the selected decisions, which are the least censored.
    old_delays: DelayHistogram | None
    # The delays that could include a time zone's offset, keyed by `delay // OFFSET_BIN_WIDTH`.
    offset_bins: KeyedSums
    # By the producer's hash.
    by_producer: MergeableDict[int, ProducerActivity]
    # Orphans.
    examples: TopRows


@dataclass(frozen=True)
class TimeQuantiles:
    """Quantiles of the decisions' times, and the time up to which rewards are assumed to have arrived."""

    first_quartile: int = NULL_TIMESTAMP
    median: int = NULL_TIMESTAMP
    last: int = NULL_TIMESTAMP
    end: int = NULL_TIMESTAMP


def aggregate_reward_arrivals(events: RewardEventTimes, quantiles: TimeQuantiles) -> RewardArrivalState:
    has_delay = (events.time != NULL_TIMESTAMP) & (events.decision_time != NULL_TIMESTAMP)
    delays = events.time - events.decision_time
    is_old = events.selected_mask & (events.decision_time <= quantiles.first_quartile)
    has_arrived = events.selected_mask & (events.time <= quantiles.end)
    # A time slice has orphans at its edges, so those from its interior are the better examples.
    is_at_edge = (events.time < quantiles.median) | (events.time > quantiles.last)
    may_be_offset = has_delay & (np.abs(delays) >= OFFSET_BIN_WIDTH) & (np.abs(delays) < MAX_CLOCK_OFFSET + HOUR)
    orphan_mask = events.orphan_mask
    return RewardArrivalState(
        event_count=len(delays),
        orphan_count=int(orphan_mask.sum()),
        orphan_absolute_reward=float(np.abs(events.value[orphan_mask]).sum()),
        by_time=TimeHistogram.from_timestamps(events.time, (None, orphan_mask)),
        by_decision_time=TimeHistogram.from_timestamps(events.decision_time[has_arrived]),
        delays=DelayHistogram.from_delays(delays[has_delay]),
        old_delays=DelayHistogram.from_delays(delays[has_delay & is_old]),
        offset_bins=KeyedSums.from_columns(delays[may_be_offset] // OFFSET_BIN_WIDTH, [None]),
        by_producer=_aggregate_producers(events),
        examples=TopRows.from_locations(events.location[orphan_mask], ranks=is_at_edge[orphan_mask].astype(np.float64)),
    )


def _aggregate_producers(events: RewardEventTimes) -> MergeableDict[int, ProducerActivity]:
    mask = events.selected_mask & (events.decision_time != NULL_TIMESTAMP) & (events.producer != MISSING)
    decision_times = events.decision_time[mask]
    activities = MergeableDict[int, ProducerActivity]()
    for producer, indices in iter_groups(events.producer[mask]):
        times = decision_times[indices]
        activities[producer] = ProducerActivity(len(times), MinMax(int(times.min()), int(times.max())))
    return activities
