"""Backtests of small lifts, on logs whose click counts equal their expectations."""

import numpy as np
import pandas as pd
import pytest

from truedraw_audit import TableTarget, backtest

CONTROL_RATE = 0.5


def build_arm(row_count, probabilities, click_rates):
    parts = []
    for item, (probability, click_rate) in enumerate(zip(probabilities, click_rates, strict=True)):
        count = round(row_count * probability)
        rewards = (np.arange(count) < round(count * click_rate)) * 1.0
        parts.append(pd.DataFrame({"item_id": item, "propensity": probability, "reward": rewards}))
    return pd.concat(parts).sample(frac=1, random_state=0)


def run_backtest(estimated_lift, observed_lift, row_count, target_probability=0.9, **options):
    """The lifts are fractions of CONTROL_RATE. The target raises item 1's probability from 0.5."""
    rate_offset = CONTROL_RATE * estimated_lift / 0.8
    control = build_arm(row_count, [0.5, 0.5], [CONTROL_RATE - rate_offset, CONTROL_RATE + rate_offset])
    probabilities = [1 - target_probability, target_probability]
    treatment = build_arm(row_count, probabilities, [CONTROL_RATE * (1 + observed_lift)] * 2)
    target = TableTarget(pd.DataFrame({"item_id": [0, 1], "probability": probabilities}))
    return backtest(control, target, treatment_log=treatment, workers=1, **options)


@pytest.mark.parametrize(("offset_days", "expected"), [(0, "agrees"), (7, "cannot-tell")])
def test_arms_of_different_periods_never_agree(offset_days, expected):
    def add_timestamps(arm, start_day):
        days = start_day + np.linspace(0, 7, len(arm))
        return arm.assign(timestamp=pd.Timestamp("2025-03-03") + pd.to_timedelta(days, "D").round("s"))

    control = add_timestamps(build_arm(20_000, [0.5, 0.5], [0.4, 0.6]), 0)
    treatment = add_timestamps(build_arm(20_000, [0.1, 0.9], [0.4, 0.6]), offset_days)
    target = TableTarget(pd.DataFrame({"item_id": [0, 1], "probability": [0.1, 0.9]}))
    assert backtest(control, target, treatment_log=treatment, workers=1).outcome == expected


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("estimated_lift", "observed_lift", "row_count", "expected"),
    [
        pytest.param(0.02, -0.02, 100_000, "disagrees", id="opposite signs, significant difference"),
        pytest.param(0.02, -0.02, 4_000, "cannot-tell", id="opposite signs, within sampling error"),
        pytest.param(0.05, 0.01, 100_000, "disagrees", id="five times the observed lift"),
        pytest.param(0.04, 0.005, 10_000, "cannot-tell", id="the observed lift may have either sign"),
        pytest.param(0.02, 0.02, 100_000, "agrees", id="equal lifts"),
        pytest.param(0.16, 0.14, 200_000, "agrees", id="significant, but under a quarter of the lift"),
        pytest.param(0.58, 0.49, 100_000, "disagrees", id="under a quarter of the lift, but over 5% of the value"),
    ],
)
def test_the_outcome_depends_on_the_lifts(sign, estimated_lift, observed_lift, row_count, expected):
    result = run_backtest(sign * estimated_lift, sign * observed_lift, row_count)
    assert result.outcome == expected
    assert result.estimated_lift.value == pytest.approx(sign * estimated_lift * CONTROL_RATE, abs=1e-3)
    assert result.tolerance == pytest.approx(min(0.05, abs(observed_lift) / 4 / (1 + sign * observed_lift)), abs=1e-3)


def test_an_explicit_tolerance_is_a_fraction_of_the_value_and_opposite_signs_still_do_not_agree():
    same_sign = run_backtest(0.05, 0.02, 100_000, tolerance="5%")
    opposite_signs = run_backtest(0.02, -0.02, 100_000, tolerance="5%")
    assert min(same_sign.gap.low, opposite_signs.gap.low) > 0
    assert (same_sign.outcome, same_sign.tolerance) == ("agrees", 0.05)
    assert (opposite_signs.outcome, opposite_signs.verdict) == ("cannot-tell", "warn")


@pytest.mark.parametrize("observed_lift", [-0.005, 0.005])
def test_arms_with_the_same_policy_agree_for_either_sign_of_the_noise(observed_lift):
    assert run_backtest(0.1, observed_lift, 10_000, target_probability=0.5).outcome == "agrees"
