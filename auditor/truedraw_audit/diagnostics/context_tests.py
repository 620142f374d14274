"""Tests on a sample of contexts: whether a field's distribution shifts, and whether a field predicts the item."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from truedraw_audit.core.arrays import NULL_TIMESTAMP, Floats, Ints, column_to_numpy
from truedraw_audit.core.context_fields import iter_context_fields, list_context_fields, parse_numbers
from truedraw_audit.core.hashing import MISSING, hash_pair, hash_text

_MAX_LEVELS = 20
_PERMUTATION_COUNT = 24
_SHORT_BLOCK_ROWS = 20
# Page reloads repeat random draws too, so short blocks of time count only where Cohen's kappa reaches this.
_MIN_SHORT_BLOCK_KAPPA = 0.3
_TIME_FIELD_NAME = re.compile(r"(?i)(^|[_. ])(year|month|week|weekday|day|date|dt|ds|hour|hr|minute|timestamp|ts)$")
_DATE_PATTERN = r"^(19|20)\d\d([-/]\d\d|[01]\d[0-3]\d$)"


@dataclass(frozen=True)
class PopulationStabilityIndex:
    field: str
    index: float
    # The mean index of two samples of these sizes from one distribution.
    null_mean: float


@dataclass(frozen=True)
class PermutationTestResult:
    """The probability that two rows with the same count group and value of `field` have the same item."""

    field: str
    observed: float
    # The mean and the standard deviation with the items permuted within each group.
    expected: float
    standard_deviation: float


def split_by_time(sample: pa.Table, split_time: int) -> tuple[pa.Table, pa.Table]:
    """Return the rows up to `split_time` and the later rows."""
    times = column_to_numpy(sample, "time", NULL_TIMESTAMP)
    return sample.filter(times <= split_time), sample.filter((times > split_time) & (times != NULL_TIMESTAMP))


def compute_stability_indices(first: pa.Table, second: pa.Table) -> list[PopulationStabilityIndex]:
    """Return the index of each field that both samples have, except time fields, in descending order."""
    if not first or not second:
        return []
    names = {*list_context_fields(first), *list_context_fields(second)}
    second_fields = dict(iter_context_fields(second, names))
    null_mean_per_level = 1 / _count_units(first) + 1 / _count_units(second)
    indices = []
    for name, first_values in iter_context_fields(first, names):
        if name not in second_fields or _is_time_field(name, first_values):
            continue
        levels = _discretize(pa.concat_arrays([first_values, second_fields[name]]))
        frequency_ranks = np.argsort(np.argsort(-np.bincount(levels), kind="stable"))
        levels = np.minimum(frequency_ranks[levels], _MAX_LEVELS)
        level_count = int(levels.max()) + 1
        first_fractions = _compute_level_fractions(first, levels[: first.num_rows], level_count)
        second_fractions = _compute_level_fractions(second, levels[first.num_rows :], level_count)
        index = float(((first_fractions - second_fractions) * np.log(first_fractions / second_fractions)).sum())
        indices.append(PopulationStabilityIndex(name, index, (level_count - 1) * null_mean_per_level))
    return sorted(indices, key=lambda stability: -stability.index)


def _count_units(sample: pa.Table) -> int:
    column = "unit" if "unit" in sample.column_names else "identity"
    return len(np.unique(column_to_numpy(sample, column, MISSING)))


def _is_time_field(name: str, values: pa.Array) -> bool:
    """Such a field, for example a partition's date, differs between any two periods."""
    return bool(_TIME_FIELD_NAME.search(name) or pc.all(pc.match_substring_regex(values, _DATE_PATTERN)).as_py())


def _compute_level_fractions(sample: pa.Table, levels: Ints, level_count: int) -> Floats:
    weights = column_to_numpy(sample, "weight", 1.0)
    counts = np.bincount(levels, weights / weights.mean(), level_count) + 0.5
    return np.asarray(counts / counts.sum())


def _discretize(values: pa.Array) -> Ints:
    """Return deciles for a numeric field with many values, and one level for each value of any other field."""
    distinct_hashes, levels = np.unique(hash_text(values), return_inverse=True)
    if len(distinct_hashes) > _MAX_LEVELS:
        numbers = parse_numbers(values)
        if np.isfinite(numbers).sum() >= 0.95 * (len(values) - values.null_count):
            return _compute_deciles(numbers)
    return levels


def _compute_deciles(numbers: Floats) -> Ints:
    finite_mask = np.isfinite(numbers)
    edges = np.unique(np.quantile(numbers[finite_mask], np.arange(1, 10) / 10, method="lower"))
    return np.where(finite_mask, np.searchsorted(edges, numbers), len(edges) + 1)


def run_permutation_tests(sample: pa.Table, excluded_fields: Collection[str]) -> list[PermutationTestResult]:
    """Test whether the user, the time and each context field predict the item within a count group."""
    sample = sample.sort_by([("group", "ascending"), ("identity", "ascending")]).combine_chunks()
    groups = column_to_numpy(sample, "group", MISSING)
    items = column_to_numpy(sample, "item", 0)
    rng = np.random.default_rng(0)
    permutations = [items[np.lexsort((rng.random(len(items)), groups))] for _ in range(_PERMUTATION_COUNT)]

    def test_field(name: str, levels: Ints) -> PermutationTestResult | None:
        cells = hash_pair(groups, levels)
        if not (pair_count := _count_equal_pairs(cells)):
            return None
        observed, *permuted = (
            _count_equal_pairs(hash_pair(cells, order)) / pair_count for order in (items, *permutations)
        )
        # The floor keeps a few coincidences among few pairs from being significant.
        standard_deviation = max(float(np.std(permuted, ddof=1)), 1 / pair_count)
        return PermutationTestResult(name, observed, float(np.mean(permuted)), standard_deviation)

    tests = [test_field(name, levels) for name, levels in _iter_predictors(sample) if name not in excluded_fields]
    # Deciles of time average over a rotation or a cache with a short period.
    times = column_to_numpy(sample, "time", NULL_TIMESTAMP)
    block_test = test_field("time", np.searchsorted(np.sort(times), times) // _SHORT_BLOCK_ROWS)
    if block_test and block_test.observed - block_test.expected > _MIN_SHORT_BLOCK_KAPPA * (1 - block_test.expected):
        tests.append(block_test)
    return [test for test in tests if test]


def _iter_predictors(sample: pa.Table) -> Iterator[tuple[str, Ints]]:
    if (users := column_to_numpy(sample, "user", MISSING)).any():
        yield "user_id", np.where(users == MISSING, column_to_numpy(sample, "identity", MISSING), users)
    if ((times := column_to_numpy(sample, "time", NULL_TIMESTAMP)) != NULL_TIMESTAMP).any():
        yield "time", _compute_deciles(np.where(times == NULL_TIMESTAMP, np.nan, times))
    for name, values in iter_context_fields(sample):
        yield name, _discretize(values)


def _count_equal_pairs(keys: Ints) -> int:
    counts = np.unique(keys, return_counts=True)[1]
    return int((counts * (counts - 1)).sum() // 2)
