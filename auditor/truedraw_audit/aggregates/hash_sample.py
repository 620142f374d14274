"""A sample of rows by hash, whose size follows the number of rows without that being known in advance."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from truedraw_audit.core.arrays import Ints, Mask, column_to_numpy
from truedraw_audit.core.hashing import MISSING, get_hash_bound

# A merge drops rows only once it holds this many times the sample size, so that most merges copy nothing.
_MAX_EXCESS_RATIO = 3


@dataclass(frozen=True)
class SampleSize:
    """The expected size of a sample of n rows: the larger of `minimum` and `root_factor * sqrt(n)`."""

    minimum: int
    root_factor: float = 0.0

    def get_row_count(self, population: int) -> float:
        return max(self.minimum, self.root_factor * math.sqrt(population))

    def select_rows(self, table: pa.Table, population: int) -> Ints:
        """Return the indices of the rows of `table` that are in the sample of `population` rows.

        The bound on `hash` falls as `population` rises, so a part's sample includes its share of the whole's.
        """
        max_hash = get_hash_bound(self.get_row_count(population) / max(population, 1))
        return np.flatnonzero(column_to_numpy(table, "hash", MISSING) <= max_hash)


@dataclass(frozen=True, eq=False)
class HashSample:
    """The rows with the smallest values in the column `hash`. They are the same for any chunking or order."""

    size: SampleSize
    # The number of rows that were sampled from.
    population: int
    # A superset of `table`.
    candidates: pa.Table

    @classmethod
    def from_rows(cls, table: pa.Table, size: SampleSize, row_mask: Mask | None = None) -> Self:
        population = len(table) if row_mask is None else int(np.count_nonzero(row_mask))
        indices = size.select_rows(table, population)
        return cls(size, population, table.take(indices if row_mask is None else indices[row_mask[indices]]))

    def __add__(self, other: Self) -> Self:
        candidates = pa.concat_tables([self.candidates, other.candidates], promote_options="permissive")
        merged = type(self)(self.size, self.population + other.population, candidates)
        if len(candidates) > _MAX_EXCESS_RATIO * self.size.get_row_count(merged.population):
            return replace(merged, candidates=merged.table)
        return merged

    @cached_property
    def table(self) -> pa.Table:
        return self.candidates.take(self.size.select_rows(self.candidates, self.population)).combine_chunks()
