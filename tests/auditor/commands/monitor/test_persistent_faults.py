"""A fault that one day is too small to show reliably must not accumulate into a conclusion."""

import numpy as np
import pandas as pd
import pytest

from tests.auditor.checks.logs import START
from tests.auditor.checks.two_item_logs import extract_events, simulate_two_items
from truedraw_audit import monitor


def write_partitions(directory, frame):
    for day, rows in frame.groupby(frame.timestamp.dt.date):
        (directory / f"day={day}").mkdir(parents=True)
        rows.to_parquet(directory / f"day={day}/part.parquet", index=False)
    return directory


def run_monitor(directory, frame, events=None, day_count=9, **options):
    if events is not None:
        frame = frame.drop(columns="reward")
        options["rewards"] = write_partitions(directory / "rewards", events)
    as_of = START + pd.Timedelta(days=day_count, hours=2)
    log_directory = write_partitions(directory / "log", frame)
    return monitor(log_directory, "column:name=target", history=directory / "history", as_of=as_of, **options)


def test_the_days_before_a_recurring_failure_give_no_conclusion(tmp_path):
    """The true lift is +23%. The rare item's rewards take days, and are too few for `reward-join` to fail."""
    frame = simulate_two_items(0.02, row_count=150_000)
    events = extract_events(frame, np.where(frame.item_id == "rare", 2.5, 0.001))
    (series,) = run_monitor(tmp_path, frame, events).targets
    assert series.relative_lift.high < 0
    assert (series.conclusion, series.inconclusive_cause) == ("cannot-tell", "recurring-failure")


def test_a_mean_weight_above_one_fails_the_series(tmp_path):
    """The true lift is -3%. The rare item's rewarded rows were logged twice, under new ids."""
    frame = simulate_two_items(0.1, click_rates=(0.3, 0.27), row_count=10_000)
    copies = frame[(frame.item_id == "rare") & (frame.reward > 0)]
    frame = pd.concat([frame, copies.assign(request_id=copies.request_id + "x")])
    (series,) = run_monitor(tmp_path, frame).targets
    assert series.days_used >= 7
    assert (series.verdict, series.findings[0].code, series.conclusion) == ("fail", "propensity-calibration", None)


def test_unsupported_mass_of_deterministic_rows_is_stored(tmp_path):
    """The true lift is +12%, but the target's weights omit the 2% of the requests that nearly always have a reward."""
    frame = simulate_two_items(0.002, click_rates=(0.02, 0.03), row_count=600_000)
    frame["target"] = (frame.item_id == "rare") * 0.5 + (frame.item_id == "common") * 0.5
    frame.loc[::50, ["item_id", "propensity", "target", "reward"]] = "common", 1.0, 0.0, 1.0
    (series,) = run_monitor(tmp_path, frame, planned_days=9).targets
    assert (series.lift.high < 0, series.inconclusive_cause) == (True, "unsampled-mass")


@pytest.mark.parametrize(
    ("mean_delay_hours", "expected"), [(0, ("worse", None)), (48, ("cannot-tell", "reward-censoring"))]
)
def test_inline_rewards_withhold_the_conclusion_only_if_most_days_look_censored(tmp_path, mean_delay_hours, expected):
    """Each partition has the rewards that had arrived by the end of its day. Only the slow item is the better one."""
    frame = simulate_two_items(0.1, click_rates=(0.1, 0.2 if mean_delay_hours else 0.04), row_count=40_000)
    delays = np.random.default_rng(1).exponential(mean_delay_hours, len(frame)) * (frame.item_id == "rare")
    frame["reward"] *= frame.timestamp.dt.hour + frame.timestamp.dt.minute / 60 + delays < 24
    (series,) = run_monitor(tmp_path, frame).targets
    assert series.lift.high < 0
    assert (series.conclusion, series.inconclusive_cause) == expected


@pytest.mark.parametrize(("day_count", "expected"), [(6, ("cannot-tell", 1)), (7, ("better", 0))])
def test_prompt_rewards_give_a_conclusion_after_a_week(tmp_path, day_count, expected):
    frame = simulate_two_items(0.1, click_rates=(0.1, 0.3), row_count=10_000)
    events = extract_events(frame)
    # A second event on the next day differs from the first in its partition, which is no event type.
    repeats = events[(events.timestamp.dt.hour == 23) & (events.timestamp.dt.minute > 10)]
    events = pd.concat([events, repeats.assign(timestamp=repeats.timestamp + pd.Timedelta(minutes=50))])
    (series,) = run_monitor(tmp_path, frame, events, day_count).targets
    assert (series.conclusion, series.days_needed) == expected


def test_a_day_without_selected_decisions_fails_as_a_volume_drop(tmp_path):
    frame = simulate_two_items(0.1, row_count=2_000)
    frame["country"] = np.where(frame.timestamp.dt.day == START.day + 1, "FR", "DE")
    result = run_monitor(tmp_path, frame, day_count=3, where={"country": "DE"})
    failures = [[finding.code for finding in day.findings if finding.status == "fail"] for day in result.days]
    assert failures == [[], ["volume-drop"], []]
