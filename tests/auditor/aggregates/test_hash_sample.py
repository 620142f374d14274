"""A merged hash sample against the rows that its definition selects from the whole table."""

import numpy as np
import pyarrow as pa
import pytest

from truedraw_audit.aggregates.hash_sample import HashSample, SampleSize
from truedraw_audit.core.merging import merge_all


@pytest.mark.parametrize(("size", "expected_count"), [(SampleSize(100), 100), (SampleSize(100, root_factor=4), 400)])
@pytest.mark.parametrize("part_count", [1, 3, 200])
def test_any_partition_gives_the_masked_rows_below_the_bound(size, expected_count, part_count):
    rng = np.random.default_rng(part_count)
    hashes = rng.integers(2**64, size=20_000, dtype=np.uint64)
    row_mask = np.arange(len(hashes)) % 2 == 0
    parts = np.split(np.arange(len(hashes)), np.sort(rng.integers(len(hashes), size=part_count - 1)))
    sample = merge_all(HashSample.from_rows(pa.table({"hash": hashes[part]}), size, row_mask[part]) for part in parts)
    assert sample.table["hash"].to_pylist() == hashes[row_mask & (hashes / 2**64 < expected_count / 10_000)].tolist()
    assert len(sample.candidates) <= 3 * expected_count
