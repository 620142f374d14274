import numpy as np
import pyarrow as pa
import pytest

from truedraw_audit.core.arrays import (
    RaggedArray,
    count_by_row,
    count_elements,
    fill_nulls,
    find_indices,
    gather_rows,
    iter_groups,
)
from truedraw_audit.readers.converters.arrays import filter_rows

LISTS = [[1, 2, 3], None, [], [4], [5, 6], None, [7, 8, 9, 10], [11], [12]]


@pytest.mark.parametrize("value_type", [pa.int8(), pa.int32(), pa.uint64(), pa.float64()])
@pytest.mark.parametrize("start", [0, 3])
@pytest.mark.parametrize("indices", [[], [0], [5, 0, 0, None, 2, 1, 3]])
def test_gather_rows_equals_take(value_type, start, indices):
    list_type = pa.list_(value_type)
    lists = pa.array(LISTS, list_type)
    columns = {
        "plain": lists,
        "sliced_values": pa.ListArray.from_arrays(np.arange(10, dtype=np.int32), lists.values[2:]),
        "null_element": pa.array([[None, 1], *LISTS[1:]], list_type),
        "no_elements": pa.array([[]] * 9, list_type),
        "text": pa.array([["a"]] * 9),
        "scalar": np.arange(9),
    }
    table = pa.table(columns).slice(start)
    for source in (table, pa.concat_tables([table[:2], table[2:]])):
        gathered = gather_rows(source, pa.array(indices, pa.int64()))
        gathered.validate(full=True)
        assert gathered.equals(source.take(pa.array(indices, pa.int64())))


@pytest.mark.parametrize(("start", "end"), [(0, 9), (2, 5), (6, 9), (4, 4)])
def test_count_elements_of_a_slice(start, end):
    assert count_elements(pa.array(LISTS)[start:end]).tolist() == [len(row or ()) for row in LISTS[start:end]]


@pytest.mark.parametrize("distinct_keys", [[-3, 0, 65_532], [-3, 0, 65_533], [-(2**63), 0, 2**63 - 1]])
def test_iter_groups_yields_ascending_keys_with_their_rows(distinct_keys):
    keys = np.random.default_rng(0).choice(distinct_keys, 50)
    groups = [(key, indices.tolist()) for key, indices in iter_groups(keys)]
    assert groups == [(key, np.flatnonzero(keys == key).tolist()) for key in distinct_keys]


@pytest.mark.parametrize("key_count", [0, 5, 200])
def test_find_indices_returns_first_occurrences(key_count):
    rng = np.random.default_rng(0)
    values = rng.integers(0, 40, 100)
    keys = rng.integers(0, 60, key_count)
    assert find_indices(keys, values).tolist() == [values.tolist().index(key) if key in values else -1 for key in keys]


@pytest.mark.parametrize("dtype", [np.int16, np.int32])
def test_has_repeats_agrees_with_sets(dtype):
    rng = np.random.default_rng(0)
    results = set()
    for _ in range(300):
        lists = [rng.integers(0, 12, rng.integers(0, 5)) for _ in range(3)]
        expected = any(len(set(values[values > 0])) < (values > 0).sum() for values in lists)
        ragged = RaggedArray(np.array(list(map(len, lists))), np.concatenate(lists).astype(dtype))
        assert ragged.has_repeats(fill_value=0) == expected
        results.add(expected)
    assert results == {False, True}


@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize("dropped_indices", [[], [1], [1, 2, 5], [3], [1, 8]])
def test_filter_rows_equals_filter(start, dropped_indices):
    lists = pa.array(LISTS)[start:]
    keep_mask = ~np.isin(np.arange(len(LISTS)), dropped_indices)[start:]
    assert filter_rows(lists, keep_mask).to_pylist() == lists.filter(keep_mask).to_pylist()


@pytest.mark.parametrize("width", [1, 255, 256, 70_000])
def test_count_by_row_does_not_overflow(width):
    mask = np.asfortranarray([[True] * width, [False] * width])
    assert count_by_row(mask).tolist() == [width, 0]


@pytest.mark.parametrize("start", [0, 3, 8, 13, 21])
@pytest.mark.parametrize("values", [[True, False, False] * 7, [True, None, False] * 7])
def test_fill_nulls_unpacks_a_slice_of_booleans(start, values):
    expected = [value is not False for value in values[start:]]
    assert fill_nulls(pa.array(values)[start:], True).tolist() == expected
