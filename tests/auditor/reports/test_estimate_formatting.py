import pytest

from truedraw_audit.core.formatting import format_percent
from truedraw_audit.reports import estimate_formatting
from truedraw_audit.reports.models import Estimate


@pytest.mark.parametrize(
    ("value", "low", "high", "expected"),
    [
        (0.042137, 0.03, 0.06, "0.0421 (0.0300 to 0.0600)"),
        (0.500123, 0.500011, 0.500239, "0.50012 (0.50001 to 0.50024)"),
        (12345.678, 12000.1, 12700.9, "12,346 (12,000 to 12,701)"),
        (-3.2e-9, None, None, "-3.20e-09"),
        (float("nan"), None, None, "n/a"),
    ],
)
def test_estimate_has_enough_digits_to_distinguish_its_bounds(value, low, high, expected):
    assert estimate_formatting.format_estimate(Estimate(value=value, low=low, high=high)) == expected


@pytest.mark.parametrize(
    ("value", "low", "high", "expected"),
    [
        (0.25, -0.012, 0.5, ("+25.0%", "-1.2% to +50.0%")),
        (0.0003, 0.0002, 0.0004, ("+0.030%", "+0.020% to +0.040%")),
        (0.25, None, None, ("+25.0%", "")),
        (None, None, None, ("", "")),
    ],
)
def test_relative_lift_has_enough_digits_to_distinguish_its_bounds(value, low, high, expected):
    lift = Estimate(value=value, low=low, high=high)
    assert (
        estimate_formatting.format_relative_value(lift),
        estimate_formatting.format_relative_interval(lift),
    ) == expected


@pytest.mark.parametrize(("baseline_value", "expected"), [(0.04, "+25.0%"), (0.0, ""), (-0.04, ""), (None, "")])
def test_relative_lift_requires_a_positive_baseline(baseline_value, expected):
    assert estimate_formatting.format_relative_lift(Estimate(value=0.01), baseline_value) == expected


def test_small_fraction_is_not_formatted_as_zero():
    assert [format_percent(fraction, precise=True) for fraction in (0, 1e-5, 0.0312, 1)] == [
        "0%",
        "<0.1%",
        "3.1%",
        "100%",
    ]


def test_rounding_error_is_formatted_as_no_lift():
    assert estimate_formatting.format_relative_interval(Estimate(value=1e-16, low=-1e-13, high=1e-13)) == "0% to 0%"
