"""Faults that only warn, and that remove the target's rewards or its largest ones, must not give a wrong conclusion."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.auditor.checks.logs import get_finding, get_problem_statuses, run_audit
from tests.auditor.checks.two_item_logs import audit_two_items, extract_events, get_target_finding, simulate_two_items


def get_outcome(report):
    return report.targets[0].conclusion, report.targets[0].inconclusive_cause


@pytest.fixture(scope="module")
def rare_clicks():
    """The true lift is +39%. The mask selects the rare item's rewarded rows, which are under 1% of the reward."""
    frame = simulate_two_items(0.004, click_rates=(0.02, 0.04), row_count=300_000)
    return frame, (frame.item_id == "rare") & (frame.reward > 0)


def test_rewarded_rows_that_the_target_cannot_evaluate_count_as_lost(rare_clicks):
    frame, fault_mask = rare_clicks
    report = audit_two_items(frame.assign(target=frame.target.mask(fault_mask)))
    assert get_problem_statuses(report) == {"target-join": "warn", "reward-bias": "fail"}


def test_excluded_rows_count_against_a_guardrail(rare_clicks):
    frame, fault_mask = rare_clicks
    clicks = (np.arange(len(frame)) % 10 == 0) & ~fault_mask
    frame = frame.assign(click=clicks * 1.0, propensity=frame.propensity.mask(fault_mask))
    report = audit_two_items(frame, metrics=["click", "reward:lower_is_better,guardrail=2%"])
    failures = [(finding.code, finding.metric) for finding in report.targets[0].findings if finding.status == "fail"]
    assert failures == [("reward-bias", "reward")]


def simulate_revenue(rare_price):
    """The rare item sells a tenth as often. The true lift is +18% at a price of 1,500, and -33% at 150."""
    frame = simulate_two_items(0.03, click_rates=(0.1, 0.01), row_count=100_000)
    prices = np.where(frame.item_id == "rare", rare_price, 100) * np.random.default_rng(1).uniform(0.8, 1.2, len(frame))
    return frame.assign(reward=(frame.reward * prices).round(2))


def audit_with_unreadable_cells(frame, fault_mask):
    return audit_two_items(frame.assign(reward=frame.reward.astype(str).mask(fault_mask, "1.5k")))


def audit_with_empty_cells(frame, fault_mask):
    return audit_two_items(frame.assign(reward=frame.reward.mask(fault_mask)))


def audit_with_extra_commas(frame, fault_mask):
    rewards = frame.reward.astype(str).mask(fault_mask, "1,500.00")
    lines = frame.item_id + "," + frame.propensity.astype(str) + "," + frame.target.astype(str) + "," + rewards
    Path("log.csv").write_text("\n".join(["item_id,propensity,target,reward", *lines, ""]))
    return run_audit("log.csv", "column:name=target")


def audit_with_lost_records(frame, fault_mask):
    events = extract_events(frame).assign(v=1, type="reward", producer="host/1", seq=lambda rows: range(len(rows)))
    return audit_two_items(frame, events[~fault_mask[events.index]])


def audit_with_corrupt_ids(frame, fault_mask):
    return audit_two_items(frame, extract_events(frame.assign(request_id=frame.request_id.mask(fault_mask, "x"))))


@pytest.mark.parametrize(
    "audit_with_fault",
    [
        audit_with_unreadable_cells,
        audit_with_empty_cells,
        audit_with_extra_commas,
        audit_with_lost_records,
        audit_with_corrupt_ids,
    ],
)
def test_the_loss_of_the_largest_rewards_gives_no_conclusion(audit_with_fault):
    frame = simulate_revenue(rare_price=1_500)
    report = audit_with_fault(frame, frame.reward > 1_000)
    assert get_outcome(report) in [("cannot-tell", "reward-bias"), (None, None)]
    assert get_target_finding(report, "reward-bias").status != "pass"


@pytest.mark.parametrize("audit_with_fault", [audit_with_unreadable_cells, audit_with_empty_cells])
def test_rewards_that_are_absent_at_random_keep_the_conclusion(audit_with_fault):
    frame = simulate_revenue(rare_price=150)
    fault_mask = pd.Series(np.random.default_rng(2).random(len(frame)) < 0.002)
    assert get_outcome(audit_with_fault(frame, fault_mask)) == ("worse", None)


@pytest.mark.parametrize("mean_delay_days", [None, 1.3, 3])
def test_many_orphans_withhold_the_conclusion_where_they_only_warn(mean_delay_days):
    """The true lift is +14%, and 60% of the favored item's rewards have a corrupt request id."""
    frame = simulate_two_items(0.15, click_rates=(0.1, 0.16))
    rng = np.random.default_rng(1)
    corrupt_mask = (frame.item_id == "rare") & (rng.random(len(frame)) < 0.6)
    corrupt_frame = frame.assign(request_id=frame.request_id + np.where(corrupt_mask, "x", ""))
    events = extract_events(corrupt_frame, rng.exponential(mean_delay_days or 0, len(frame)))
    if mean_delay_days is None:
        frame = frame.drop(columns="timestamp")
    report = audit_two_items(frame, events)
    assert get_finding(report, "reward-join").status == "warn"
    assert report.targets[0].lift.high < 0
    assert get_outcome(report) == ("cannot-tell", "reward-bias")


@pytest.mark.parametrize("mean_delay_days", [1.3, 5])
def test_the_slow_rewards_of_earlier_decisions_keep_the_conclusion(mean_delay_days):
    frame = simulate_two_items(0.15, click_rates=(0.1, 0.06))
    events = extract_events(frame, np.random.default_rng(1).exponential(mean_delay_days, len(frame)))
    assert get_outcome(audit_two_items(frame[len(frame) // 2 :], events)) == ("worse", None)


def test_the_rewards_of_an_earlier_use_of_the_request_ids_give_no_conclusion():
    """Both periods have the same draws, and the target's item was the better one only in the first."""
    frame = simulate_two_items(0.2, click_rates=(0.12, 0.06), row_count=20_000)
    earlier_frame = simulate_two_items(0.2, click_rates=(0.05, 0.4), row_count=20_000)
    earlier_frame["timestamp"] -= pd.Timedelta(days=10)
    report = audit_two_items(frame, pd.concat([extract_events(earlier_frame), extract_events(frame)]))
    assert get_finding(report, "duplicates").cause == "reward-early"
    assert report.targets[0].lift.low > 0
    assert get_outcome(report) == ("cannot-tell", "reward-bias")


def test_a_few_wrong_clocks_keep_the_conclusion():
    frame = simulate_two_items(0.2, click_rates=(0.12, 0.06), row_count=20_000)
    events = extract_events(frame, np.where(np.arange(len(frame)) % 50, 0.001, -365))
    assert get_outcome(audit_two_items(frame, events)) == ("worse", None)
