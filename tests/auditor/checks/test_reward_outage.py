"""`reward-outage`: rewards that are missing without a gap in `seq`, and valid logs that resemble them."""

import re
from dataclasses import replace

import numpy as np
import pytest

from tests.auditor.checks.logs import (
    build_timestamp,
    filter_by_type,
    get_finding,
    get_status_and_cause,
    run_audit,
    simulate_log,
)
from truedraw_audit.core.arrays import HOUR
from truedraw_audit.diagnostics.outages import find_time_outage
from truedraw_audit.diagnostics.reward_rates import RewardRates, Strata

CODE = "reward-outage"
ROW_COUNT = 20_000


def simulate_days(days=10.0, **settings):
    """Return a log, and each decision's time in days since its start."""
    log = simulate_log(n=ROW_COUNT, days=days, **settings)
    return log, (log.times - np.datetime64("2025-03-03")) / np.timedelta64(1, "D")


def thin_rewards(log, keep_probabilities):
    keep_mask = np.random.default_rng(0).random(len(log)) < keep_probabilities
    return replace(log, rewards=log.rewards * keep_mask[:, None])


def parse_time_options(next_step):
    return dict(re.findall(r"--(since|until) (\S+Z)", next_step))


def assign_producers(log, record_type, producer_indices):
    """Return the records of one type, written by `host-N` for each decision's index N, with no close record."""
    return [
        record
        for index in np.unique(producer_indices)
        for record in filter_by_type(
            replace(log.take(producer_indices == index), producer=f"host-{index}").records(), record_type
        )
    ]


@pytest.mark.parametrize("log_format", ["table", "flat"])
@pytest.mark.parametrize(
    ("outages", "status"),
    [
        ([(3.5, 6.5)], "fail"),
        ([(0, 2)], "fail"),
        ([(1, 8.5)], "fail"),
        ([(2, 3), (7, 8)], "fail"),
        ([(4, 4.4)], "warn"),
    ],
)
def test_a_time_range_without_rewards_is_measured_and_the_next_step_avoids_it(log_format, outages, status):
    log, days = simulate_days()
    outage_mask = np.logical_or.reduce([(days >= start) & (days < end) for start, end in outages])
    source = getattr(thin_rewards(log, ~outage_mask), log_format)()
    finding = get_finding(run_audit(source), CODE)
    assert (finding.status, finding.cause, len(finding.examples)) == (status, "time-range", len(outages))
    assert finding.value == pytest.approx(outage_mask.mean(), rel=0.15)
    report = run_audit(source, **parse_time_options(finding.next_step))
    assert report.verdict == "pass"
    assert report.log.mean_reward == pytest.approx(log.mean_reward, rel=0.12)


def test_a_promotion_does_not_make_an_outage_look_like_regular_closing():
    log, days = simulate_days(2.0, click_rate=0.5)
    keep_probabilities = np.where(days < 0.4, 1, 0.15) * ((days < 1.5) | (days > 1.9))
    assert get_status_and_cause(run_audit(thin_rewards(log, keep_probabilities).flat()), CODE) == ("fail", "time-range")


def test_the_message_names_the_time_range():
    log, days = simulate_days()
    message = get_finding(run_audit(thin_rewards(log, (days < 3.5) | (days >= 6.5)).flat()), CODE).message
    assert message.startswith("From 2025-03-06 12:00 UTC to 2025-03-09 12:00 UTC, 0 rows had a reward, where about 1,")


def test_an_outage_of_minutes_is_found_in_a_short_log():
    log, days = simulate_days(0.125)
    report = run_audit(thin_rewards(log, (days < 0.05) | (days > 0.065)).flat())
    assert get_status_and_cause(report, CODE) == ("fail", "time-range")


@pytest.mark.parametrize("start_day", [0, 3.3, 8.5])
def test_an_outage_that_loses_few_rewards_is_found(start_day):
    log, days = simulate_days(click_rate=0.01)
    outage_mask = (days >= start_day) & (days < start_day + 1.5)
    assert log.rewards[outage_mask].sum() < 55
    assert get_status_and_cause(run_audit(thin_rewards(log, ~outage_mask).flat()), CODE) == ("fail", "time-range")


@pytest.mark.parametrize(("hourly_count", "lost_fraction"), [(40, 0.1), (60, 0.25), (400, 0.6)])
def test_scattered_hours_without_rewards_are_not_taken_for_bursts(hourly_count, lost_fraction):
    rng = np.random.default_rng(0)
    lost_mask = rng.random(240) < lost_fraction
    by_time = Strata(np.arange(240), np.full(240, 10_000.0), rng.poisson(hourly_count, 240) * ~lost_mask * 1.0)
    outage = find_time_outage(RewardRates(HOUR, by_time, {}), max_ratio=0.2)
    assert outage.missing_fraction == pytest.approx(lost_mask.mean(), rel=0.25)


@pytest.mark.parametrize("burst_size", [1, 10])
def test_gaps_between_few_rewards_rarely_raise_an_alarm(burst_size):
    rng = np.random.default_rng(0)
    hours = np.arange(240)
    # The rate has a daily cycle, and triples in the second half.
    rates = np.exp(0.6 * np.sin(2 * np.pi * hours / 24)) * np.where(hours < 120, 1, 3)
    alarm_count = 0
    for _ in range(300):
        counts = burst_size * rng.poisson(rates / rates.sum() * 300 / burst_size)
        by_time = Strata(hours, np.full(len(hours), 1_000.0), counts.astype(float))
        alarm_count += find_time_outage(RewardRates(HOUR, by_time, {}), max_ratio=0.2) is not None
    assert alarm_count <= 3


@pytest.mark.parametrize(("fraction", "keep_probability"), [(0.35, 0), (0.35, 0.05), (0.9, 0)])
def test_a_model_version_without_rewards_is_named(fraction, keep_probability):
    log, _ = simulate_days()
    is_new = np.arange(ROW_COUNT) % 100 < 100 * fraction
    log = replace(log, model_versions=np.where(is_new, "m-2", "m-1").astype(object))
    finding = get_finding(run_audit(thin_rewards(log, np.where(is_new, keep_probability, 1)).table()), CODE)
    assert (finding.status, finding.cause, finding.examples) == ("fail", "model-version", ["m-2"])


def test_a_decision_producer_without_rewards_is_named(audit_records):
    log, _ = simulate_days()
    hosts = np.arange(ROW_COUNT) % 8
    rewards = filter_by_type(thin_rewards(log, hosts != 3).records(), "reward")
    finding = get_finding(audit_records(assign_producers(log, "decision", hosts) + rewards), CODE)
    assert (finding.status, finding.cause, finding.examples) == ("fail", "producer", ["host-3"])


@pytest.mark.parametrize(
    ("cause", "start_day", "end_day", "has_own_decisions", "status"),
    [
        ("late-start", 4, 99, False, "fail"),
        ("early-stop", 0, 6, True, "fail"),
        ("possible-stall", 0, 6, False, "warn"),
    ],
)
def test_one_producers_truncated_rewards_are_found(audit_records, cause, start_day, end_day, has_own_decisions, status):
    log, _ = simulate_days()
    hosts = np.arange(ROW_COUNT) % 2
    rewards = [
        reward
        for reward in assign_producers(log, "reward", hosts)
        if reward["producer"] == "host-0"
        or build_timestamp(days=start_day) <= reward["timestamp"] < build_timestamp(days=end_day)
    ]
    records = assign_producers(log, "decision", hosts if has_own_decisions else hosts + 2) + rewards
    report = audit_records(records, "uniform")
    finding = get_finding(report, CODE)
    assert (finding.status, finding.cause, finding.examples) == (status, cause, ["host-1"])
    assert finding.value == pytest.approx(0.2, abs=0.03)
    assert report.targets[0].conclusion in (None, "cannot-tell")
    report = audit_records(records, "uniform", **parse_time_options(finding.next_step))
    assert (report.verdict, report.targets[0].conclusion) == ("pass", "worse")


def test_a_truncation_that_a_promotion_hides_withholds_the_conclusion(audit_records):
    log, days = simulate_days()
    hosts = np.arange(ROW_COUNT) % 2
    # The rate doubles on day 6, when one of the two hosts loses its rewards.
    log = thin_rewards(log, np.where(days < 6, 0.5, hosts == 0))
    report = audit_records(assign_producers(log, "decision", hosts) + assign_producers(log, "reward", hosts), "uniform")
    assert get_status_and_cause(report, CODE) == ("warn", "possible-stall")
    assert (report.targets[0].conclusion, report.targets[0].inconclusive_cause) == ("cannot-tell", CODE)


def test_an_item_without_reward_events_only_warns():
    log, _ = simulate_days()
    finding = get_finding(run_audit(thin_rewards(log, log.items[:, 0] != "item-3").table()), CODE)
    assert (finding.status, finding.cause, finding.examples) == ("warn", "item", ["item-3"])


def test_the_rewards_of_excluded_rows_do_not_raise_the_expected_rate_of_an_item(audit_records):
    log, _ = simulate_days()
    records = list(log.records())
    for decision in filter_by_type(records, "decision")[60:]:
        decision["propensities"] = [decision["propensities"][0] / 2]
    report = audit_records(records)
    assert get_finding(report, "propensity-mismatch").status == "fail"
    assert get_finding(report, CODE).status == "pass"


@pytest.mark.parametrize(
    "compute_keep_probabilities",
    [
        lambda days: days % 1 < 0.65,
        lambda days: days % 7 < 5,
        lambda days: np.where(days > 11, 1, 0.1),
        lambda days: np.where(days > 7, 1, 0.3),
    ],
    ids=["closed at night", "closed on weekends", "a promotion", "a trend"],
)
def test_regular_closing_and_changes_of_the_rate_pass(audit_records, compute_keep_probabilities):
    log, days = simulate_days(14.0, click_rate=0.5)
    log = thin_rewards(log, compute_keep_probabilities(days))
    hosts = (days * 4).astype(int)
    records = assign_producers(log, "decision", hosts) + assign_producers(log, "reward", hosts)
    report = audit_records(records)
    assert (get_finding(report, CODE).status, get_finding(report, "reward-censoring").status) == ("pass", "pass")


def test_a_small_version_with_a_lower_rate_passes():
    log, _ = simulate_days()
    is_new = np.arange(ROW_COUNT) % 10 == 0
    log = replace(log, model_versions=np.where(is_new, "m-2", "m-1").astype(object))
    assert get_finding(run_audit(thin_rewards(log, np.where(is_new, 0.3, 1)).flat()), CODE).status == "pass"


def test_a_change_in_the_sampling_of_unrewarded_rows_passes():
    log, days = simulate_days()
    frame = log.flat()
    is_sampled = (frame.reward == 0) & (days < 7)
    frame = frame.assign(sample_weight=np.where(is_sampled, 50, 1))[~is_sampled | (np.arange(ROW_COUNT) % 50 == 0)]
    assert get_finding(run_audit(frame), CODE).status == "pass"


@pytest.mark.parametrize(
    ("cause", "is_lost"),
    [
        ("producer", lambda hosts, days: hosts % 4 == 0),
        ("early-stop", lambda hosts, days: (hosts % 2 == 0) & (days > 5)),
        (None, lambda hosts, days: hosts < 0),
    ],
)
def test_hosts_with_few_rewards_each_are_tested_together(audit_records, cause, is_lost):
    log, days = simulate_days(click_rate=0.015)
    hosts = np.arange(ROW_COUNT) % 32
    log = thin_rewards(log, ~is_lost(hosts, days))
    report = audit_records(assign_producers(log, "decision", hosts) + assign_producers(log, "reward", hosts))
    assert get_status_and_cause(report, CODE) == ("fail" if cause else "pass", cause)
