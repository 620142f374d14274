"""`volume-drop` and `reward-drop`, on daily totals."""

from datetime import date, timedelta

import pytest

from truedraw_audit.assessment.day_comparison import AuditedDay, compare_days
from truedraw_audit.core.options import Options
from truedraw_audit.diagnostics.daily_traffic import DayTraffic, TrafficTotals

MONDAY = date(2027, 3, 1)
NORMAL = (10_000, 1_200)


def compare(counts, options=None, lower_is_better=False, **accepted_days):
    """`counts` has each day's decisions and clicks."""
    days = [
        DayTraffic(MONDAY + timedelta(days=index), TrafficTotals(rows, rows, *[clicks] * 3), "", lower_is_better)
        for index, (rows, clicks) in enumerate(counts)
    ]
    return list(compare_days(map(AuditedDay, days), Options(**options or {}), **accepted_days))


def get_failures(days):
    return {index: finding.code for index, day in enumerate(days) for finding in day.findings}


def test_weekends_are_compared_with_weekends():
    week = [NORMAL] * 5 + [(5_000, 400)] * 2
    days = compare([*week, *week, (5_000, 600)])
    assert get_failures(days) == {14: "volume-drop"}
    assert days[14].findings[0].message.startswith("The day has 5,000 decisions: -50")


def test_failed_days_stay_out_of_the_baseline():
    days = compare([NORMAL] * 7 + [(10_000, 800)] * 30)
    assert get_failures(days) == dict.fromkeys(range(7, 37), "reward-drop")
    assert days[-1].reward_change == pytest.approx(-1 / 3, abs=0.001)
    assert days[7].findings[0].message.endswith("--known-change 2027-03-08 to restart the baseline.")


def test_a_known_change_restarts_the_baseline_and_a_holiday_does_not():
    counts = [NORMAL] * 7 + [(6_000, 720)] * 7 + [(3_000, 360)]
    first_day = [MONDAY + timedelta(days=7)]
    assert list(get_failures(compare(counts, known_changes=first_day))) == [14]
    assert list(get_failures(compare(counts, holidays=first_day))) == list(range(8, 15))


def test_one_spike_does_not_make_the_next_day_a_drop_or_hide_one():
    assert get_failures(compare([NORMAL] * 7 + [(100_000, 12_000), NORMAL, (7_000, 840)])) == {9: "volume-drop"}


def test_a_cost_fails_when_it_rises():
    counts = [NORMAL] * 7 + [(10_000, 1_700), (10_000, 0)]
    assert list(get_failures(compare(counts, lower_is_better=True))) == [7]
    assert list(get_failures(compare(counts))) == [8]


@pytest.mark.parametrize(
    "options",
    [{"ignore": ("reward-drop",)}, *({"thresholds": {"reward-drop": {name: 2e3}}} for name in ("z", "rewards"))],
)
def test_the_settings_apply(options):
    assert get_failures(compare([NORMAL] * 7 + [(10_000, 600)], options)) == {}
