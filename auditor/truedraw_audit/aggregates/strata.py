"""The parts of a log that are tested separately, so that a fault in one is not diluted by the others."""

from dataclasses import dataclass

import numpy as np

from truedraw_audit.core.arrays import Ints, Mask
from truedraw_audit.core.hashing import get_sample_mask
from truedraw_audit.joins.batch import Batch

TIME_BLOCK_COUNT = 8


def get_frequency_ranks(codes: Ints, most_frequent: tuple[int, ...], code_count: int) -> Ints:
    """Return each code's index in `most_frequent`, or `len(most_frequent)` for any other, in the shape of `codes`."""
    ranks = np.full(code_count, len(most_frequent))
    ranks[list(most_frequent)] = np.arange(len(most_frequent))
    return np.asarray(ranks.take(codes.T).T)


@dataclass(frozen=True)
class Strata:
    """The most frequent values of one label, and all its other values together, crossed with blocks of time."""

    label: str
    most_frequent: tuple[int, ...]
    start_time: int = 0
    # In microseconds; 0 where the log has no timestamps.
    block_duration: int = 0

    @property
    def label_count(self) -> int:
        return len(self.most_frequent) + 1

    def get_label_indices(self, batch: Batch) -> Ints:
        code_count = len(batch.dictionaries.get(self.label, (None,)))
        return get_frequency_ranks(batch.get_label_codes(self.label), self.most_frequent, code_count)

    def get_block_indices(self, batch: Batch) -> Ints:
        if not self.block_duration:
            return np.zeros(len(batch), dtype=np.intp)
        elapsed = np.maximum(batch.timestamps, self.start_time) - self.start_time
        return np.asarray(np.minimum(elapsed // self.block_duration, TIME_BLOCK_COUNT - 1))

    def get_stratum_indices(self, batch: Batch) -> Ints:
        return self.get_label_indices(batch) * TIME_BLOCK_COUNT + self.get_block_indices(batch)


@dataclass(frozen=True)
class StrataSample:
    """A sample, by row hash, of the rows in some strata."""

    strata: Strata
    stratum_indices: tuple[int, ...]
    fraction: float

    def get_mask(self, batch: Batch) -> Mask:
        is_in_strata = np.isin(self.strata.get_stratum_indices(batch), self.stratum_indices)
        return get_sample_mask(batch.row_hashes, self.fraction) & is_in_strata
