"""Valid logs as production systems write them: time slices, seasonality, many producers. None may fail an audit."""

import re
from dataclasses import replace

import numpy as np
import pytest

from tests.auditor.checks.logs import (
    SOFTMAX,
    build_decision,
    build_reward,
    build_timestamp,
    build_world,
    filter_by_type,
    get_finding,
    get_problem_statuses,
    run_audit,
    simulate_log,
)

TARGET = "softmax:temperature=1"


def simulate_continuous_log():
    return simulate_log(n=9_000, days=3.0, reward_delay=300.0, seasonality=0.5).records()


def slice_records(records, record_type, start, end):
    return [
        record
        for record in filter_by_type(records, record_type)
        if build_timestamp(days=start) <= record["timestamp"] < build_timestamp(days=end)
    ]


@pytest.mark.parametrize("rewards", [(1, 2), (1, 2.5), (0, 3)], ids=["the same day", "for longer", "on both sides"])
def test_one_day_of_a_continuous_log_passes_however_long_its_rewards_run(audit_records, rewards):
    records = simulate_continuous_log()
    assert (
        get_problem_statuses(
            audit_records(slice_records(records, "decision", 1, 2) + slice_records(records, "reward", *rewards), TARGET)
        )
        == {}
    )


def test_the_last_day_passes_with_its_close_record(audit_records):
    assert (
        get_problem_statuses(
            audit_records(
                [record for record in simulate_continuous_log() if record["timestamp"] >= build_timestamp(days=2)],
                TARGET,
            )
        )
        == {}
    )


def test_since_and_until_keep_the_later_rewards_of_the_selected_decisions():
    log = simulate_log(reward_delay=86_400.0)
    report = run_audit(log.table(), since="2025-03-04", until="2025-03-06")
    selected_mask = (log.times >= np.datetime64("2025-03-04")) & (log.times < np.datetime64("2025-03-06"))
    assert (get_problem_statuses(report), report.log.mean_reward) == (
        {},
        pytest.approx(log.take(selected_mask).mean_reward),
    )


def test_the_slowest_rewards_of_earlier_decisions_are_no_fault(audit_records):
    records = simulate_log(n=12_000, days=1.0, reward_delay=3_000.0, click_rate=0.5).records()
    assert (
        get_problem_statuses(
            audit_records(slice_records(records, "decision", 0.3, 1) + slice_records(records, "reward", 0.3, 9))
        )
        == {}
    )


def test_many_producers_that_start_and_stop_pass(audit_records):
    log = simulate_log()
    hosts = np.arange(len(log)) // 100 * 5 + np.arange(len(log)) % 5
    parts = [replace(log.take(hosts == host), producer=f"host-{host}") for host in range(100)]
    assert get_problem_statuses(audit_records([record for part in parts for record in part.records()], TARGET)) == {}


def test_two_surfaces_in_one_directory_are_audited_separately(tmp_path):
    logs = {name: build_world().serve(SOFTMAX, surface=name, seed=seed) for seed, name in enumerate(["home", "search"])}
    for name, log in logs.items():
        log.write(tmp_path / "logs" / f"{name}.jsonl")
    for name, log in logs.items():
        report = run_audit(tmp_path / "logs", TARGET, surface=name)
        assert (get_problem_statuses(report), report.log.mean_reward) == ({}, pytest.approx(log.mean_reward))


def test_retries_on_another_host_only_warn(audit_records):
    log = simulate_log()
    retries = log.take(slice(0, None, 5))
    retries = replace(
        retries, producer="other", times=retries.times + np.timedelta64(2, "s"), rewards=0 * retries.rewards
    )
    report = audit_records(log.records() + retries.records(), TARGET)
    assert (get_problem_statuses(report), report.log.mean_reward) == (
        {"duplicates": "warn"},
        pytest.approx(log.mean_reward),
    )


@pytest.mark.parametrize("days", [1.0, 2.5, 7.0, 14.0])
def test_daily_and_weekly_seasonality_gives_no_warning(days):
    assert (
        get_problem_statuses(run_audit(simulate_log(n=10_000, days=days, seasonality=0.6).censored().table(), TARGET))
        == {}
    )


def test_the_gap_after_the_last_of_a_few_rewards_is_no_stall():
    log = simulate_log(n=10_000, days=1.0, click_rate=0.01, seasonality=0.6)
    trimmed_log = replace(log, rewards=log.rewards * (np.arange(10_000) < 9_700)[:, None])
    assert (
        get_finding(
            run_audit(trimmed_log.table(), thresholds={"reward-censoring": {"z": 0.0}}), "reward-censoring"
        ).status
        == "pass"
    )


def test_a_log_of_two_decisions_is_no_stall(audit_records):
    decisions = [
        build_decision(request_id, timestamp=build_timestamp(seconds=second))
        for request_id, second in (("r", 0), ("s", 2))
    ]
    assert (
        get_finding(
            audit_records([*decisions, build_reward("r", timestamp=build_timestamp(seconds=1))]), "reward-censoring"
        ).status
        == "pass"
    )


def select_day_with_its_rewards(day, reward_delay):
    records = simulate_log(n=9_000, days=3.0, reward_delay=reward_delay, seasonality=0.5).records()
    decisions = slice_records(records, "decision", day, day + 1)
    request_ids = {decision["request_id"] for decision in decisions}
    return decisions, [reward for reward in filter_by_type(records, "reward") if reward["request_id"] in request_ids]


@pytest.mark.parametrize("day", [0, 1, 2])
@pytest.mark.parametrize("reward_delay", [60.0, 3_600.0, 86_400.0])
def test_one_day_of_decisions_with_all_their_rewards_passes(audit_records, day, reward_delay):
    decisions, rewards = select_day_with_its_rewards(day, reward_delay)
    assert get_problem_statuses(audit_records(decisions + rewards, TARGET)) == {}


def test_rewards_that_are_lost_within_such_a_day_still_fail(audit_records):
    decisions, rewards = select_day_with_its_rewards(1, 3_600.0)
    finding = get_finding(
        audit_records(decisions + [reward for reward in rewards if reward["seq"] % 10]), "lost-records"
    )
    assert (finding.status, finding.value) == ("fail", pytest.approx(0.1, abs=0.04))


def test_a_missing_file_of_rewards_after_the_last_decision_fails(audit_records):
    records = simulate_log(n=9_000, days=1.0, reward_delay=86_400.0).records()
    rewards = slice_records(records, "reward", 0, 1.2) + slice_records(records, "reward", 1.6, 99)
    assert get_finding(audit_records(filter_by_type(records, "decision") + rewards), "lost-records").status == "fail"


@pytest.mark.parametrize("seq_offset", [30, 500, -400])
@pytest.mark.parametrize("day", [1.5, 2.5], ids=["backdated", "timestamped on arrival"])
def test_one_late_reward_in_a_daily_partition_passes(audit_records, seq_offset, day):
    records = simulate_continuous_log()
    decisions = slice_records(records, "decision", 1, 2)
    rewards = slice_records(records, "reward", 1, 2)
    late_reward = rewards[0 if seq_offset < 0 else -1].copy()
    late_reward["seq"] += seq_offset
    late_reward["timestamp"] = build_timestamp(days=day)
    late_reward |= {"request_id": decisions[0]["request_id"], "item": decisions[0]["items"][0]}
    assert get_problem_statuses(audit_records([*decisions, *rewards, late_reward], TARGET)) == {}


@pytest.mark.parametrize("record_types", [("decision",), ("reward",), ("decision", "reward")])
def test_a_gap_fails_only_if_it_overlaps_the_selected_time_range(audit_records, record_types):
    def is_lost(record):
        is_second_day = build_timestamp(days=1) <= record["timestamp"] < build_timestamp(days=2)
        return is_second_day and record["type"] in record_types

    records = [record for record in simulate_continuous_log() if not is_lost(record)]
    assert get_problem_statuses(audit_records(records, TARGET, since="2025-03-05T01:00Z")) == {}
    assert get_problem_statuses(audit_records(records, TARGET, until="2025-03-03T23:00Z")) == {}
    assert get_finding(audit_records(records, since="2025-03-03T12:00Z"), "lost-records").status == "fail"


def test_the_setting_that_the_finding_names_accepts_a_site_wide_click_table(tmp_path):
    frame = simulate_log(n=10_000).flat()
    clicks = frame.loc[frame.reward > 0, ["request_id", "timestamp"]].assign(value=1.0)
    arm = frame.iloc[::5].drop(columns="reward")
    finding = get_finding(run_audit(arm, "uniform", rewards=clicks), "reward-join")
    assert (finding.status, finding.cause) == ("fail", "no-decision")
    setting, table = re.search(r"site-wide click table.* with (.+) under (\S+)", finding.next_step).groups()
    (tmp_path / "truedraw.toml").write_text(f"{table}\n{setting}\n")
    assert get_problem_statuses(run_audit(arm, "uniform", rewards=clicks)) == {"reward-join": "warn"}
