"""Sums by key against a pandas group-by, for keys in any order and at any spacing."""

import numpy as np
import pandas as pd
import pytest

from truedraw_audit.aggregates.accumulators import KeyedSums


@pytest.mark.parametrize("spacing", [1, 10**12])
@pytest.mark.parametrize("run_length", [1, 50, 5_000])
def test_sums_equal_those_of_a_group_by(run_length, spacing):
    rng = np.random.default_rng(run_length)
    # A key may have several runs, and the last rows have none.
    keys = (
        np.append(rng.integers(-20, 20, 5_000 // run_length).repeat(run_length), rng.integers(30, size=500)) * spacing
    )
    frame = pd.DataFrame({"count": 1, "value": rng.normal(size=len(keys)), "flag": rng.random(len(keys)) < 0.5})
    sums = KeyedSums.from_columns(keys, [None, frame["value"].to_numpy(), frame["flag"].to_numpy()])
    expected = frame.groupby(keys).sum()
    assert sums.keys.tolist() == expected.index.tolist()
    np.testing.assert_allclose(sums.sums, expected.to_numpy(float))
