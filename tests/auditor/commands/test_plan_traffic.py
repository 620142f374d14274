"""`plan` takes its decisions per day from typical days, whatever else the timestamps hold."""

import numpy as np
import pandas as pd
import pytest

from truedraw_audit import plan

DAILY_COUNT = 3_000
YEAR = 365.25


def draw_days(rng, start, end, amplitude=0.8):
    """Return decision times in days, at DAILY_COUNT a day, with a daily cycle that peaks at noon."""
    days = np.arange(start, end, 1 / 86_400)
    expected_counts = np.cumsum(1 - amplitude * np.cos(2 * np.pi * days)) * DAILY_COUNT / 86_400
    # Stratified sampling, so that the counts have almost no noise.
    return np.interp(np.arange(rng.random(), expected_counts[-1]), expected_counts, days)


def draw_business_hours(rng, dates):
    return np.concatenate([date + rng.uniform(9 / 24, 17 / 24, DAILY_COUNT) for date in dates])


def plan_per_day(rng, days, sample_weight=1.0):
    items = rng.integers(2, size=len(days))
    log = pd.DataFrame(
        {
            "timestamp": pd.Timestamp("2025-03-03", tz="UTC") + pd.to_timedelta(np.round(days * 86_400), unit="s"),
            "item_id": items,
            "propensity": 0.5,
            "target_probability": np.where(items, 0.8, 0.2),
            "reward": rng.binomial(1, 0.3, len(days)),
            "sample_weight": sample_weight,
        }
    )
    return plan(log, "column:name=target_probability", force=True, workers=1).per_day


CASES = {
    "whole days": lambda rng: [draw_days(rng, 0, 7)],
    "one calendar day": lambda rng: [draw_days(rng, 0, 1)],
    "one day, from noon to noon": lambda rng: [draw_days(rng, 0.5, 1.5)],
    "partial first and last days": lambda rng: [draw_days(rng, 0.8, 3.25)],
    "a day and a half": lambda rng: [draw_days(rng, 0.25, 1.75)],
    "six hours": lambda rng: [draw_days(rng, 0.5, 0.75, amplitude=0)],
    "a gap of weeks": lambda rng: [draw_days(rng, 0, 2), draw_days(rng, 30, 33)],
    "a gap that covers no calendar day": lambda rng: [draw_days(rng, 0, 1.3), draw_days(rng, 2.8, 4)],
    "a few timestamps decades early": lambda rng: [draw_days(rng, 0, 2), np.full(12, -53 * YEAR)],
    "a stuck clock with three days' traffic": lambda rng: [draw_days(rng, 0, 7), np.full(9_000, -50 * YEAR)],
    "timestamps scattered over decades": lambda rng: [draw_days(rng, 0, 7), rng.uniform(-30, 30, 9_000) * YEAR],
    "a host whose clock is a year late": lambda rng: [draw_days(rng, 0, 7), rng.uniform(0, 7, 2_100) - YEAR],
    "a trickle before the launch": lambda rng: [rng.uniform(-20, 0, 400), draw_days(rng, 0, 3)],
    "a backfill": lambda rng: [draw_days(rng, 0, 7), np.full(12_000, 3.5)],
    "dates with no time of day": lambda rng: [np.floor(draw_days(rng, 0, 2))],
    "business hours on two days": lambda rng: [draw_business_hours(rng, [0, 1])],
    "business hours once a week": lambda rng: [draw_business_hours(rng, [0, 7, 14])],
}


@pytest.mark.parametrize("case", CASES)
def test_per_day_is_the_traffic_of_a_typical_day(case):
    rng = np.random.default_rng(0)
    assert plan_per_day(rng, np.concatenate(CASES[case](rng))) == pytest.approx(DAILY_COUNT, rel=0.03)


def test_quiet_weekends_lower_the_mean():
    rng = np.random.default_rng(0)
    days = np.concatenate([draw_days(rng, 0, 5), draw_days(rng, 5, 7)[::3]])
    # Trimming removes part of the last, quiet day. The median day would be 24% too high.
    assert plan_per_day(rng, days) == pytest.approx(len(days) / 7, rel=0.05)


def test_sample_weights_and_decisions_with_no_timestamp_count():
    rng = np.random.default_rng(0)
    days = draw_days(rng, 0, 3)
    days[::4] = np.nan
    assert plan_per_day(rng, days, sample_weight=10.0) == pytest.approx(10 * DAILY_COUNT, rel=0.03)


def test_an_outlier_does_not_give_a_rate_to_a_log_of_minutes():
    rng = np.random.default_rng(0)
    assert plan_per_day(rng, np.append(rng.uniform(0, 0.01, 2_000), np.full(5, -YEAR))) is None
