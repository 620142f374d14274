import math

import pytest
from scipy import stats

from truedraw_audit.estimators.student_t import compute_upper_quantile

TAIL_PROBABILITIES = [0.499, 0.4, 0.25, 0.1, 0.05, 0.04, 0.025, 0.005, 1e-4, 1e-7, 1e-11, 5e-16]


@pytest.mark.parametrize(
    "degrees_of_freedom", [0.3, 1, 1.5, 2, 3.7, 9, 30, 199.5, 1e3, 2_999, 3_000, 1e5, 1e9, math.inf]
)
def test_quantiles_match_scipy(degrees_of_freedom):
    quantiles = [compute_upper_quantile(probability, degrees_of_freedom) for probability in TAIL_PROBABILITIES]
    assert quantiles == pytest.approx(stats.t.isf(TAIL_PROBABILITIES, degrees_of_freedom), rel=1e-11)


def test_median_is_zero():
    assert compute_upper_quantile(0.5, 4) == 0


def test_quantile_beyond_the_float_range_is_infinite():
    assert compute_upper_quantile(1e-9, 0.01) == math.inf


@pytest.mark.parametrize("degrees_of_freedom", [0, -1, math.nan])
def test_quantile_is_nan_without_positive_degrees_of_freedom(degrees_of_freedom):
    assert math.isnan(compute_upper_quantile(0.025, degrees_of_freedom))
