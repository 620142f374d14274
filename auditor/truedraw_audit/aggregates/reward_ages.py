"""Rewards by the age of their decision at the end of the log."""

import math
from dataclasses import dataclass

import numpy as np

from truedraw_audit.aggregates.log_bins import BINS_PER_DOUBLING, get_bin_indices
from truedraw_audit.aggregates.reward_cells import RewardCellAggregator
from truedraw_audit.core.arrays import Ints, find_run_starts
from truedraw_audit.joins.batch import Batch

_DOUBLING_COUNT = 10
_STEPS_PER_MIN_AGE = BINS_PER_DOUBLING // 2
# Up to the second number of steps, no bin is wider than the first.
_MAX_BIN_STEPS = 16
_MAX_LINEAR_STEP = 768


def _build_bin_table() -> Ints:
    """Return the age bin of each whole number of steps."""
    steps = np.arange((_STEPS_PER_MIN_AGE << _DOUBLING_COUNT) + 1)
    log_bins = get_bin_indices(steps.clip(_STEPS_PER_MIN_AGE).astype(np.float64)) // 2
    linear_bins = steps.clip(max=_MAX_LINEAR_STEP) // _MAX_BIN_STEPS
    return np.cumsum(find_run_starts(log_bins + linear_bins)) - 1


_BIN_BY_STEP = _build_bin_table()


@dataclass(frozen=True)
class RewardAgeAggregator(RewardCellAggregator):
    """The strata are age bins, with the youngest decisions first.

    There are at least four for each factor of 2. The last has the decisions with no timestamp or an outlying one.
    """

    end_time: int
    # In microseconds. Younger decisions are in the first bin.
    min_age: float

    @property
    def stratum_count(self) -> int:
        return int(_BIN_BY_STEP[-1]) + 1

    @property
    def _step(self) -> int:
        return math.ceil(self.min_age / _STEPS_PER_MIN_AGE)

    def get_latest_time(self, age_bin: int) -> int:
        return self.end_time - self._step * int(np.searchsorted(_BIN_BY_STEP, age_bin))

    def get_stratum_indices(self, batch: Batch) -> Ints:
        # The absolute value puts null timestamps and those far in the future into the last bin.
        steps = self.end_time - batch.timestamps
        np.abs(steps, out=steps)
        steps //= self._step
        return _BIN_BY_STEP.take(steps, mode="clip")
