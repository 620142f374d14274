import numpy as np
import pytest
from scipy import optimize, stats

from truedraw_audit.estimators.intervals import Interval
from truedraw_audit.estimators.ratios import divide_interval
from truedraw_audit.estimators.simultaneous import compute_simultaneous_confidence


@pytest.mark.parametrize("denominator", [5.0, -5.0])
@pytest.mark.parametrize("correlation", [-0.8, 0.0, 0.6])
def test_a_quotient_interval_holds_the_values_that_a_z_test_accepts(denominator, correlation):
    def compute_excess(quotient):
        coefficients = np.array([1, -quotient * np.sign(denominator)])
        covariance = np.array([[0.4**2, correlation * 0.4 * 1.5], [correlation * 0.4 * 1.5, 1.5**2]])
        return (1 - quotient * abs(denominator)) ** 2 - coefficients @ covariance @ coefficients

    interval = divide_interval(Interval(1.0, 0.6, 1.4), denominator, 1.5, correlation)
    expected_ends = optimize.brentq(compute_excess, -9, 0.2), optimize.brentq(compute_excess, 0.2, 9)
    assert (interval.low, interval.high) == pytest.approx(expected_ends)


def test_a_quotient_excludes_0_exactly_when_its_numerator_does():
    assert divide_interval(Interval(1.0, 0.0, 3.0), 5.0, 1.5, 0.5).low == pytest.approx(0)
    assert divide_interval(Interval(1.0, 0.9, 1.1), 5.0, 5.1, 0.0) is None


@pytest.mark.parametrize("correlation", [0.0, 0.5, 0.95, 1.0])
def test_the_simultaneous_level_gives_joint_coverage_of_equicorrelated_estimates(correlation):
    scales = np.linspace(1, 9, 25)
    covariance = (correlation + (1 - correlation) * np.eye(25)) * np.outer(scales, scales)
    z = stats.norm.isf((1 - compute_simultaneous_confidence(covariance, 0.95)) / 2)
    rng = np.random.default_rng(1)
    draws = correlation**0.5 * rng.normal(size=(50_000, 1)) + (1 - correlation) ** 0.5 * rng.normal(size=(50_000, 25))
    assert (np.abs(draws).max(axis=1) < z).mean() == pytest.approx(0.95, abs=0.005)
