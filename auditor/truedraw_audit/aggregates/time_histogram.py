"""Sums over time, at a resolution that adapts to the time range of the log."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from truedraw_audit.aggregates.accumulators import KeyedSums
from truedraw_audit.core.arrays import NULL_TIMESTAMP, Array, Floats, Ints

_MAX_BIN_COUNT = 8_192
_TRIMMED_FRACTION = 0.0005


@dataclass(frozen=True, eq=False)
class TimeHistogram:
    """Bins of 2**shift microseconds. Only occupied bins count toward the limit, so an outlier costs one bin."""

    shift: int
    bins: KeyedSums

    @classmethod
    def from_timestamps(cls, times: Ints, columns: Sequence[Array | None] = (None,)) -> Self | None:
        """Sum `columns`, each of shape (rows,) or None to count the rows. Returns None if every time is null."""
        if (null_mask := times == NULL_TIMESTAMP).any():
            times = times[~null_mask]
            columns = [None if column is None else column[~null_mask] for column in columns]
        if not len(times):
            return None
        shift = _find_min_shift(np.sort(times))
        return cls(shift, KeyedSums.from_columns(times >> shift, columns))

    def __add__(self, other: Self) -> Self:
        shift = max(self.shift, other.shift)
        merged = type(self)(shift, self._rebin(shift) + other._rebin(shift))
        shift += _find_min_shift(merged.bins.keys)
        return type(self)(shift, merged._rebin(shift))

    def _rebin(self, shift: int) -> KeyedSums:
        return self.bins if shift == self.shift else self.bins.group_by(self.bins.keys >> (shift - self.shift))

    @property
    def bin_starts(self) -> Ints:
        return self.bins.keys << self.shift

    @property
    def bin_centers(self) -> Ints:
        return self.bin_starts + (1 << self.shift) // 2

    @property
    def sums(self) -> Floats:
        """Shape (bins, columns)."""
        return self.bins.sums

    def get_quantile(self, probability: float) -> int:
        """Return a quantile of the times, with the first column as their count.

        The rank is rounded toward the median, so the most extreme time is never the result.
        """
        cumulative_counts = np.cumsum(self.sums[:, 0])
        rank = probability * (cumulative_counts[-1] - 1)
        if probability > 0.5:
            bin_start = self.bin_starts[np.searchsorted(cumulative_counts, np.floor(rank), "right")]
            return int(bin_start) + (1 << self.shift) - 1
        return int(self.bin_starts[np.searchsorted(cumulative_counts, np.ceil(rank), "right")])

    def get_quantiles(self, count: int, max_time: int | None = None) -> tuple[int, ...]:
        """Return `count` equally spaced quantiles of the times up to `max_time`, from the minimum to the maximum."""
        bin_count = len(self.sums) if max_time is None else np.searchsorted(self.bin_starts, max_time, "right")
        cumulative_counts = np.cumsum(self.sums[: max(bin_count, 1), 0])
        indices = np.searchsorted(cumulative_counts, np.linspace(0, cumulative_counts[-1], count))
        return tuple(self.bin_centers[indices].tolist())

    @property
    def trimmed_range(self) -> tuple[int, int]:
        """The first and the last time, without the few most extreme, which may come from a wrong clock."""
        first_time = self.get_quantile(_TRIMMED_FRACTION)
        return first_time, max(first_time, self.get_quantile(1 - _TRIMMED_FRACTION))


def _find_min_shift(sorted_values: Ints) -> int:
    """Return the smallest right shift that leaves at most `_MAX_BIN_COUNT` distinct values."""
    # Adjacent values stay distinct while the shift is below the highest bit in which they differ.
    differences = np.sort((sorted_values[1:] ^ sorted_values[:-1]).view(np.uint64))
    return int(differences[-_MAX_BIN_COUNT]).bit_length() if len(differences) >= _MAX_BIN_COUNT else 0
