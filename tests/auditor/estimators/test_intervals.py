import numpy as np
import pytest

from benchmarks.intervals import FAMILIES, run_study
from truedraw_audit.estimators.intervals import Interval, subtract_intervals


def test_the_difference_of_symmetric_intervals_is_the_normal_one():
    difference = subtract_intervals(Interval(5, 2, 8), Interval(1, -1, 3), 0.25)
    assert (difference.value, difference.high - 4, 4 - difference.low) == pytest.approx((4, np.sqrt(10), np.sqrt(10)))


def test_perfectly_correlated_estimates_give_a_difference_that_spans_their_limits():
    # The first is always 1.5 times the second, so the difference runs from 0.5 x 0.8 to 0.5 x 1.3.
    difference = subtract_intervals(Interval(1.5, 1.2, 1.95), Interval(1.0, 0.8, 1.3), 1.0)
    assert difference.low <= 0.4 + 1e-12
    assert difference.high >= 0.65


def test_a_difference_from_an_estimate_with_no_interval_has_none():
    difference = subtract_intervals(Interval(1.0), Interval(0.5, 0.4, 0.6), 0.0)
    assert difference.value == 0.5
    assert np.isnan([difference.low, difference.high]).all()


def test_intervals_for_few_users_keep_their_coverage_where_a_row_bootstrap_does_not():
    cells = run_study(next(family for family in FAMILIES if family.name == "users, 40"), log_count=100, seed=7)
    coverage, bootstrap_coverage = (
        [float(percentage) for percentage in cells[column].split("/")] for column in ("truedraw", "Bootstrap")
    )
    assert min(coverage) >= 90
    assert bootstrap_coverage[0] < 80
