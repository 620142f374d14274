"""General-purpose mergeable states, from which the aggregators build theirs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from truedraw_audit.core.arrays import Array, Floats, Ints, find_run_starts

MAX_EXAMPLES = 5
_HEAD_SIZE = 1_024
_BLOCK_ELEMENTS = 2**15

# Below this length, a numpy call for each column costs more than its sums.
_MAX_SHORT_COLUMN_LENGTH = 500
# Runs of equal keys are summed first if they have at least this mean length.
_MIN_RUN_LENGTH = 12


@dataclass(frozen=True, eq=False)
class Moments:
    """The total weight, the means and the centred co-moments of a few columns. Merged by Chan's formula."""

    weight: float
    # Shape (columns,).
    mean: Floats
    # Shape (columns, columns).
    comoments: Floats

    @classmethod
    def from_matrix(cls, matrix: Floats, weights: Floats | None = None) -> Self:
        """Compute the moments of `matrix`, shape (rows, columns), under `weights`, shape (rows,)."""
        if weights is None:
            mean = matrix.mean(axis=0)
            comoments = np.zeros((len(mean), len(mean)))
            # A block is multiplied while it is still in the CPU cache.
            block_rows = max(_BLOCK_ELEMENTS // len(mean), 2 * len(mean))
            for start in range(0, len(matrix), block_rows):
                centred = matrix[start : start + block_rows] - mean
                # Unlike `@`, `dot` releases the GIL even if the result is small.
                comoments += np.dot(centred.T, centred)
            return cls(len(matrix), mean, comoments)
        total_weight = float(weights.sum())
        mean = np.einsum("i,ij->j", weights, matrix) / total_weight
        centred = matrix - mean
        return cls(total_weight, mean, np.einsum("ij,ik->jk", centred * weights[:, None], centred))

    def __add__(self, other: Self) -> Self:
        weight = self.weight + other.weight
        mean_difference = other.mean - self.mean
        between_groups = np.outer(mean_difference, mean_difference) * (self.weight * other.weight / weight)
        mean = self.mean + mean_difference * (other.weight / weight)
        return type(self)(weight, mean, self.comoments + other.comoments + between_groups)

    def sum_squares_about(self, centre: float) -> float:
        """Return the weighted sum of squares of the first column about `centre`."""
        return float(self.comoments[0, 0] + self.weight * (self.mean[0] - centre) ** 2)


def sum_by_index(indices: Ints, size: int, columns: Sequence[Array | None] | Floats) -> Floats:
    """Return each column's sum for each index below `size`, shape (size, columns). A column of None counts rows."""
    if isinstance(columns, np.ndarray) and len(indices) < _MAX_SHORT_COLUMN_LENGTH:
        cells = np.arange(len(columns))[:, None] * size + indices
        cell_sums = np.bincount(cells.ravel(), columns.ravel(), len(columns) * size)
        return cell_sums.astype(np.float64, copy=False).reshape(len(columns), size).T
    sums = np.empty((len(columns), size))
    for column_sums, column in zip(sums, columns, strict=True):
        column_sums[:] = np.bincount(indices, column, size)
    return sums.T


def _has_long_runs(keys: Ints) -> bool:
    """Only the first keys are tested, so that unordered keys cost no pass."""
    return bool(np.count_nonzero(find_run_starts(keys[:_HEAD_SIZE])) * _MIN_RUN_LENGTH < _HEAD_SIZE)


@dataclass(frozen=True, eq=False)
class KeyedSums:
    """A few sums for each integer key that occurred."""

    # Distinct and ascending.
    keys: Ints
    # Shape (keys, columns).
    sums: Floats

    @classmethod
    def from_columns(cls, keys: Ints, columns: Sequence[Array | None] | Floats) -> Self:
        """Sum each column, shape (rows,), by `keys`. A column of None counts rows."""
        if len(keys) > _HEAD_SIZE and _has_long_runs(keys):
            # `bincount` is slowest where successive rows have one key, as time bins have in a log that is in order.
            starts = np.flatnonzero(find_run_starts(keys))
            lengths = np.diff(starts, append=len(keys))
            columns = [
                lengths if column is None else np.add.reduceat(column, starts, dtype=float) for column in columns
            ]
            keys = keys[starts]
        min_key, max_key = (int(keys.min()), int(keys.max())) if len(keys) else (0, 0)
        if len(keys) and max_key == min_key:
            # `bincount` into one bin is several times slower than `sum`.
            totals = [len(keys) if column is None else column.sum() for column in columns]
            return cls(np.array([min_key]), np.array([totals], float))
        if max_key - min_key > 8 * len(keys) + 4_096:
            distinct_keys, indices = np.unique(keys, return_inverse=True)
            return cls(distinct_keys, sum_by_index(indices, len(distinct_keys), columns))
        indices = (keys - min_key if min_key else keys).astype(np.intp, copy=False)
        sums = sum_by_index(indices, max_key - min_key + 1, columns)
        if columns[0] is None:
            present_mask = sums[:, 0] > 0
        else:
            present_mask = np.zeros(len(sums), dtype=bool)
            present_mask[indices] = True
        present_indices = np.flatnonzero(present_mask)
        return cls(present_indices + min_key, sums.T.take(present_indices, axis=1).T)

    def __add__(self, other: Self) -> Self:
        if np.array_equal(self.keys, other.keys):
            return type(self)(self.keys, self.sums + other.sums)
        return type(self)(np.concatenate([self.keys, other.keys]), np.concatenate([self.sums, other.sums])).group_by()

    def group_by(self, keys: Ints | None = None) -> Self:
        """Return the sums grouped by `keys`, which has one new key for each of `self.keys`."""
        keys = self.keys if keys is None else keys
        order = np.argsort(keys, kind="stable")
        start_mask = find_run_starts(keys[order])
        indices = np.empty(len(keys), np.intp)
        indices[order] = np.cumsum(start_mask) - 1
        distinct_keys = keys[order[start_mask]]
        return type(self)(distinct_keys, sum_by_index(indices, len(distinct_keys), self.sums.T))

    def to_dense(self, size: int) -> Floats:
        """Return the sums indexed by key, shape (size, columns)."""
        sums = np.zeros((size, self.sums.shape[1]))
        sums[self.keys] = self.sums
        return sums

    def get_most_frequent(self, limit: int) -> tuple[int, ...]:
        """Return the `limit` keys with the largest sums in the first column. Ties go to the smaller key."""
        return tuple(self.keys[np.argsort(-self.sums[:, 0], kind="stable")[:limit]].tolist())


@dataclass(frozen=True)
class MinMax:
    low: float
    high: float

    @classmethod
    def from_values(cls, values: Array) -> Self | None:
        return cls(values.min().item(), values.max().item()) if values.size else None

    def __add__(self, other: Self) -> Self:
        return type(self)(min(self.low, other.low), max(self.high, other.high))


@dataclass(frozen=True, eq=False)
class ElementwiseMax:
    values: Floats

    def __add__(self, other: Self) -> Self:
        return type(self)(np.maximum(self.values, other.values))


@dataclass(frozen=True)
class TopRows:
    """The MAX_EXAMPLES rows of lowest rank, as (rank, location). Ties go to the earlier location."""

    rows: tuple[tuple[float, int], ...] = ()

    @classmethod
    def from_locations(cls, locations: Ints, ranks: Floats | None = None) -> Self:
        if ranks is None:
            return cls(tuple((0.0, location) for location in _select_smallest(locations).tolist()))
        cutoff = _select_smallest(ranks)[-1:]
        below_indices = np.flatnonzero(ranks < cutoff)
        rows = [*zip(ranks[below_indices].tolist(), locations[below_indices].tolist(), strict=True)]
        rows += [
            (float(cutoff[0]), location) for location in _select_smallest(locations.compress(ranks == cutoff)).tolist()
        ]
        return cls(tuple(sorted(rows)[:MAX_EXAMPLES]))

    def __add__(self, other: Self) -> Self:
        return type(self)(tuple(sorted(self.rows + other.rows)[:MAX_EXAMPLES]))

    @property
    def locations(self) -> list[int]:
        return [location for _, location in self.rows]


def _select_smallest(values: Array) -> Array:
    """Return the MAX_EXAMPLES smallest values, in ascending order."""
    if len(values) > _HEAD_SIZE:
        # Few of the later values are below the smallest of the first ones, and a comparison is faster than a partition.
        smallest = _select_smallest(values[:_HEAD_SIZE])
        rest = values[_HEAD_SIZE:]
        values = np.append(smallest, rest[~(rest >= smallest[-1])])
    return np.sort(np.partition(values, MAX_EXAMPLES)[:MAX_EXAMPLES] if len(values) > MAX_EXAMPLES else values)


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows sampled by hash. Their `identity` column gives them an order that is independent of the chunking."""

    parts: tuple[pa.Table, ...]

    def __add__(self, other: Self) -> Self:
        return type(self)(self.parts + other.parts)

    def to_table(self) -> pa.Table:
        return pa.concat_tables(self.parts, promote_options="permissive").sort_by("identity").combine_chunks()
