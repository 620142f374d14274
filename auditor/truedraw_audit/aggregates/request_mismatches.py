"""Decisions whose row in a scores file has another request's timestamp or logged scores."""

from dataclasses import dataclass

import numpy as np

from truedraw_audit.aggregates.accumulators import MinMax, TopRows
from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.weighted_batch import WeightedBatch
from truedraw_audit.core.arrays import DAY, HOUR, NULL_TIMESTAMP, SECOND, Ints, Mask, column_to_numpy
from truedraw_audit.core.merging import Mergeable

_TIME_TOLERANCE = 60 * SECOND
_ZONE_OFFSET_STEP = HOUR // 4
_MAX_ZONE_OFFSET = 14 * HOUR


@dataclass(frozen=True, eq=False)
class RequestMismatchState(Mergeable):
    score_mismatch_count: int
    score_mismatch_examples: TopRows
    time_mismatch_count: int
    time_mismatch_examples: TopRows
    # Over the rows whose timestamps mismatch.
    log_times: MinMax | None
    file_times: MinMax | None


@dataclass(frozen=True)
class RequestMismatchAggregator(Aggregator[RequestMismatchState]):
    """There is no state if every row matches."""

    role: str

    def aggregate_batch(self, weighted_batch: WeightedBatch) -> RequestMismatchState | None:
        batch = weighted_batch.batch
        score_mask = column_to_numpy(batch.table, f"{self.role}.has_other_scores", False)
        file_times = column_to_numpy(batch.table, f"{self.role}.time", NULL_TIMESTAMP)
        log_times = batch.timestamps
        time_indices = np.flatnonzero(
            (file_times != NULL_TIMESTAMP) & (file_times != log_times) & (log_times != NULL_TIMESTAMP)
        )
        time_indices = time_indices[~_is_same_time(file_times[time_indices], log_times[time_indices])]
        if not len(time_indices) and not score_mask.any():
            return None
        return RequestMismatchState(
            score_mismatch_count=int(score_mask.sum()),
            score_mismatch_examples=TopRows.from_locations(batch.locations[score_mask]),
            time_mismatch_count=len(time_indices),
            time_mismatch_examples=TopRows.from_locations(batch.locations[time_indices]),
            log_times=MinMax.from_values(log_times[time_indices]),
            file_times=MinMax.from_values(file_times[time_indices]),
        )


def _is_same_time(file_times: Ints, log_times: Ints) -> Mask:
    """Allow for rounding, a time zone that was dropped, and truncation to the hour or the day."""
    differences = file_times - log_times
    zone_offsets = np.rint(differences / _ZONE_OFFSET_STEP) * _ZONE_OFFSET_STEP
    is_same: Mask = (np.abs(differences - zone_offsets) <= _TIME_TOLERANCE) & (np.abs(zone_offsets) <= _MAX_ZONE_OFFSET)
    for unit in (HOUR, DAY):
        is_same |= file_times == log_times // unit * unit
    return is_same
