"""`reward-censoring` for a target whose rewards are slower than the log's, and for timestamps in local time."""

import numpy as np
import pandas as pd
import pytest

from tests.auditor.checks.logs import START, get_finding, get_status_and_cause
from tests.auditor.checks.two_item_logs import (
    DAY_COUNT,
    audit_two_items,
    extract_events,
    get_target_finding,
    simulate_two_items,
)

CODE = "reward-censoring"
END = START + pd.Timedelta(days=DAY_COUNT)


def sample_delays(frame, slow_item, mean_days):
    return np.random.default_rng(1).exponential(np.where(frame.item_id == slow_item, mean_days, 0.001))


def censor_rows(frame, delays):
    return frame.assign(reward=frame.reward * (frame.timestamp + pd.to_timedelta(delays, "D") < END))


def test_the_targets_pending_fraction_is_estimated_where_the_logs_is_small():
    frame = simulate_two_items(0.04, (0.08, 0.12))
    delays = sample_delays(frame, "rare", 2)
    report = audit_two_items(frame, extract_events(censor_rows(frame, delays), delays))
    weights = frame.target / frame.propensity
    true_fraction = 1 - weights @ censor_rows(frame, delays).reward / (weights @ frame.reward)
    finding = get_target_finding(report, CODE)
    assert get_finding(report, CODE).status != "fail"
    assert (finding.status, finding.cause, finding.value) == ("fail", "delayed", pytest.approx(true_fraction, abs=0.04))


@pytest.mark.parametrize("logged_probability", [0.005, 0.04])
def test_slow_rewards_that_have_all_arrived_pass(logged_probability):
    frame = simulate_two_items(logged_probability, (0.08, 0.2))
    report = audit_two_items(frame, extract_events(frame, sample_delays(frame, "rare", 4)))
    assert (report.verdict, report.targets[0].conclusion) == ("pass", "better")


def test_rewards_with_a_nightly_jobs_timestamps_pass():
    frame = simulate_two_items(0.04)
    events = extract_events(frame)
    report = audit_two_items(frame, events.assign(timestamp=events.timestamp.dt.ceil("D")))
    assert (report.verdict, report.targets[0].conclusion) == ("pass", "better")


def test_a_window_that_drops_the_targets_rewards_gives_no_conclusion():
    frame = simulate_two_items(0.04, (0.08, 0.12))
    delays = sample_delays(frame, "rare", 2)
    report = audit_two_items(frame, extract_events(frame, delays), reward_window="6h")
    finding = get_target_finding(report, CODE)
    assert (finding.status, finding.cause, report.targets[0].conclusion) == ("warn", "outside-window", "cannot-tell")
    dropped_fraction = frame.reward[delays > 0.25].sum() / frame.reward.sum()
    assert f"which drops {100 * dropped_fraction:.2g}% of the reward" in get_finding(report, CODE).message


def test_a_window_that_drops_all_rewards_alike_keeps_the_conclusion():
    frame = simulate_two_items(0.04)
    delays = np.random.default_rng(1).exponential(1, len(frame))
    report = audit_two_items(frame, extract_events(frame, delays), reward_window="1d")
    assert (report.verdict, report.targets[0].conclusion) == ("pass", "better")


@pytest.mark.parametrize("has_backdated_events", [False, True])
@pytest.mark.parametrize(
    ("slow_item", "click_rates", "mean_days"),
    [("rare", (0.08, 0.12), 7), ("common", (0.12, 0.08), 7), ("rare", (0.5, 0.52), 1)],
)
def test_without_arrival_times_pending_rewards_give_no_conclusion(
    slow_item, click_rates, mean_days, has_backdated_events
):
    frame = simulate_two_items(0.2, click_rates)
    frame = censor_rows(frame, sample_delays(frame, slow_item, mean_days))
    events = extract_events(frame, delays=0) if has_backdated_events else None
    report = audit_two_items(frame, events)
    finding = get_target_finding(report, CODE)
    assert (finding.status, finding.cause, report.targets[0].conclusion) == ("warn", "declining", "cannot-tell")
    true_conclusion = "better" if slow_item == "rare" else "worse"
    unchecked_conclusion = audit_two_items(frame, events, ignore=[CODE, "reward-outage"]).targets[0].conclusion
    assert unchecked_conclusion not in (true_conclusion, "cannot-tell")


def test_a_decline_in_all_rewards_keeps_the_conclusion():
    frame = simulate_two_items(0.2, (0.16, 0.10))
    frame.loc[(frame.index > 40_000) & (frame.index % 3 > 0), "reward"] = 0
    report = audit_two_items(frame)
    assert (get_target_finding(report, CODE).status, report.targets[0].conclusion) == ("pass", "worse")


@pytest.mark.parametrize(
    ("offset_hours", "window", "status"),
    [(2, "1h", "fail"), (5.5, "1h", "fail"), (2, None, "warn"), (-8, "1h", "warn")],
)
def test_timestamps_in_local_time_are_found(offset_hours, window, status):
    frame = simulate_two_items(0.2, row_count=10_000)
    delays = np.random.default_rng(1).exponential(0.004, len(frame)) + (frame.index % 2) * offset_hours / 24
    report = audit_two_items(frame, extract_events(frame, delays), reward_window=window)
    assert get_status_and_cause(report, CODE) == (status, "time-zone")
    assert f" {offset_hours:+g}h" in get_finding(report, CODE).message


def spread_weights(frame, seed):
    """Give the rare item's rows lognormal weights, so that a few of them dominate every weighted sum."""
    factors = np.random.default_rng(seed).lognormal(-2, 2, len(frame))
    return frame.assign(propensity=np.where(frame.item_id == "rare", 0.4 / (2 + 8 * factors), frame.propensity))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("has_events", [False, True])
@pytest.mark.parametrize(("mean_days", "is_found"), [(6, True), (0.001, False)])
def test_large_weights_do_not_hide_slow_rewards(mean_days, is_found, has_events, seed):
    frame = spread_weights(simulate_two_items(0.04, (0.08, 0.2), row_count=30_000, seed=seed), seed)
    delays = sample_delays(frame, "rare", mean_days)
    frame = censor_rows(frame, delays)
    report = audit_two_items(frame, extract_events(frame, delays) if has_events else None)
    assert (get_target_finding(report, CODE).status != "pass") == is_found


@pytest.mark.parametrize("is_independent", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_a_few_timestamped_rewards_show_whether_the_delay_depends_on_the_weight(seed, is_independent):
    frame = spread_weights(simulate_two_items(0.1, (0.01, 0.025), row_count=15_000, seed=seed), seed)
    is_slow = frame.index % 5 == 0 if is_independent else frame.item_id == "rare"
    delays = np.random.default_rng(1).exponential(np.where(is_slow, 8, 0.001))
    frame = censor_rows(frame, delays)
    assert frame.reward[is_slow].sum() < 25
    finding = get_target_finding(audit_two_items(frame, extract_events(frame, delays)), CODE)
    assert (finding.status == "pass") == is_independent


def test_a_few_slow_rewards_in_the_rows_rarely_give_a_wrong_conclusion():
    """About 12 of the favored item's 64 rewards have arrived."""
    conclusions = {(): [], (CODE,): []}
    for seed in range(15):
        frame = simulate_two_items(0.02, row_count=20_000, seed=seed)
        frame = censor_rows(frame, sample_delays(frame, "rare", 25))
        for ignored_codes, values in conclusions.items():
            values.append(audit_two_items(frame, ignore=ignored_codes).targets[0].conclusion)
    assert conclusions[CODE,].count("worse") == 15
    assert conclusions[()].count("worse") <= 2


def test_revenue_that_accrues_in_every_row_is_found_by_its_amount():
    frame = simulate_two_items(0.2, row_count=10_000)
    age_days = (END - frame.timestamp) / pd.Timedelta(days=1)
    report = audit_two_items(frame.assign(reward=np.where(frame.item_id == "rare", 0.01 + age_days / 8, 1)))
    finding = get_target_finding(report, CODE)
    assert (finding.status, finding.cause, report.targets[0].conclusion) == ("warn", "declining", "cannot-tell")


@pytest.mark.parametrize("fault", ["dates only", "wrong clocks", "missing times"])
@pytest.mark.parametrize(("mean_days", "status"), [(7, "warn"), (0.001, "pass")])
def test_coarse_or_outlying_decision_times_do_not_change_the_status(fault, mean_days, status):
    frame = simulate_two_items(0.2, row_count=20_000)
    frame = censor_rows(frame, sample_delays(frame, "rare", mean_days))
    times = {
        "dates only": frame.timestamp.dt.floor("D"),
        "wrong clocks": frame.timestamp + pd.to_timedelta(np.resize([-4_000, 4_000, *[0] * 998], len(frame)), "D"),
        "missing times": frame.timestamp.mask(frame.index % 5 == 0),
    }
    assert get_target_finding(audit_two_items(frame.assign(timestamp=times[fault])), CODE).status == status


def test_a_rise_in_the_other_items_rate_is_not_a_decline():
    frame = simulate_two_items(0.2, (0.16, 0.05))
    frame.loc[(frame.item_id == "common") & (frame.index < 60_000) & (frame.index % 2 == 0), "reward"] = 0
    report = audit_two_items(frame)
    assert (get_target_finding(report, CODE).status, report.targets[0].conclusion) == ("pass", "worse")
