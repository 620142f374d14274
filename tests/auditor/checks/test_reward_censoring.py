import re
from dataclasses import replace

import numpy as np
import pytest

from tests.auditor.checks.logs import (
    build_decision,
    build_reward,
    build_timestamp,
    get_finding,
    get_status_and_cause,
    run_audit,
    simulate_log,
)
from truedraw_audit import AuditError

CODE = "reward-censoring"
DAY = 86_400


def simulate_delayed_log(days):
    return simulate_log(n=10_000, reward_delay=days * DAY)


def simulate_stalled_log():
    log = simulate_log()
    return replace(log, rewards=log.rewards * (log.reward_times < np.datetime64("2025-03-08")))


def test_the_fraction_that_had_not_arrived_is_estimated():
    log = simulate_delayed_log(1)
    finding = get_finding(run_audit(log.censored().table()), CODE)
    assert (finding.status, finding.cause) == ("fail", "delayed")
    assert finding.value == pytest.approx(1 - log.censored().mean_reward / log.mean_reward, abs=0.02)


def test_closed_hours_do_not_hide_the_deficit_of_the_youngest_decisions():
    log = simulate_log(n=10_000, days=3.0, reward_delay=0.3 * DAY)
    hours = log.times.astype("datetime64[h]").astype(int) % 24
    log = replace(log, rewards=log.rewards * (hours >= 14)[:, None])
    assert get_status_and_cause(run_audit(log.censored().table()), CODE) == ("fail", "delayed")


def test_a_promotion_does_not_hide_slow_rewards():
    log = simulate_log(n=10_000, click_rate=0.3, reward_delay=1.5 * DAY)
    is_promotion = np.arange(len(log)) > 0.75 * len(log)
    log = replace(log, rewards=log.rewards * (is_promotion | (np.arange(len(log)) % 5 == 0))[:, None])
    assert get_status_and_cause(run_audit(log.censored().table()), CODE) == ("fail", "delayed")


def test_a_small_missing_fraction_warns():
    assert get_status_and_cause(run_audit(simulate_delayed_log(0.25).censored().table()), CODE) == ("warn", "delayed")


def test_slow_rewards_pass_when_they_were_all_exported():
    assert get_finding(run_audit(simulate_delayed_log(1).table()), CODE).status == "pass"


def test_the_suggested_window_makes_the_audit_pass():
    table = simulate_delayed_log(0.7).censored().table()
    window = re.search(r"--reward-window (\w+)", get_finding(run_audit(table), CODE).next_step)[1]
    report = run_audit(table, reward_window=window)
    assert report.verdict == "pass"
    assert report.log.mean_reward == pytest.approx(simulate_delayed_log(0.7).mean_reward, rel=0.1)


def test_a_stalled_stream_is_distinguished_from_slow_rewards():
    finding = get_finding(run_audit(simulate_stalled_log().table()), CODE)
    assert (finding.status, finding.cause) == ("fail", "stalled")


def test_one_large_reward_does_not_hide_a_stalled_stream():
    log = simulate_stalled_log()
    rewards = log.rewards.copy()
    rewards[rewards.argmax()] = 10_000
    assert get_status_and_cause(run_audit(replace(log, rewards=rewards).table()), CODE) == ("fail", "stalled")


def test_the_message_states_when_the_rewards_stop():
    assert "Rewards stop at 2025-03-07 2" in get_finding(run_audit(simulate_stalled_log().table()), CODE).message


@pytest.mark.parametrize("window", [None, "1h"])
def test_as_of_does_not_hide_a_stalled_stream_and_the_next_step_fixes_it(window):
    finding = get_finding(run_audit(simulate_stalled_log().table(), as_of="2025-03-10", reward_window=window), CODE)
    assert (finding.status, finding.cause) == ("fail", "stalled")
    as_of = re.search(r"--as-of (\S+)\.", finding.next_step)[1]
    assert run_audit(simulate_stalled_log().table(), as_of=as_of, reward_window=window).verdict == "pass"


def test_one_wrong_clock_does_not_hide_a_stalled_stream():
    log = simulate_stalled_log()
    times = log.reward_times.copy()
    times[log.rewards.argmax()] = np.datetime64("2031-01-01")
    assert get_status_and_cause(run_audit(replace(log, reward_times=times).table()), CODE) == ("fail", "stalled")


@pytest.mark.parametrize(("days", "batch_fraction", "job_hours"), [(7, 1, 0), (2, 1, 0), (2, 1, 6), (1, 0.2, 0)])
def test_rewards_timestamped_by_a_nightly_job_pass(days, batch_fraction, job_hours):
    log = simulate_log(n=10_000, days=days)
    rng = np.random.default_rng(0)
    midnights = log.times.astype("datetime64[D]") + np.timedelta64(1, "D")
    job_times = midnights + (rng.random(len(log)) * job_hours * 3_600e6).astype("timedelta64[us]")
    times = np.where((rng.random(len(log)) < batch_fraction)[:, None], job_times[:, None], log.reward_times)
    assert get_finding(run_audit(replace(log, reward_times=times).table()), CODE).status == "pass"


@pytest.mark.parametrize("round_count", [1, 2])
def test_rewards_that_a_loop_writes_after_each_batch_of_decisions_pass(round_count):
    log = simulate_log(n=10_000, click_rate=0.3)
    round_size = len(log) // round_count
    rounds, offsets = np.divmod(np.arange(len(log)), round_size)
    millisecond = np.timedelta64(1_000, "us")
    # A round's decisions take a millisecond each, and then its rewards take as long, in random order.
    start_times = np.datetime64("2025-03-03", "us") + 2 * rounds * round_size * millisecond
    reward_offsets = round_size + np.random.default_rng(0).integers(round_size, size=len(log))
    reward_times = start_times + reward_offsets * millisecond
    log = replace(log, times=start_times + offsets * millisecond, reward_times=reward_times[:, None])
    assert get_finding(run_audit(log.table()), CODE).status == "pass"


def test_two_rewards_do_not_show_a_stalled_stream(audit_records):
    records = build_timed_records((0, 0.1))
    records += [build_reward("r0", 9.0, timestamp=build_timestamp(days=0.2))]
    records += [build_decision("later", timestamp=build_timestamp(days=0.3))]
    assert get_finding(audit_records(records), CODE).status == "pass"


def build_timed_records(*day_pairs):
    """Return, for each pair, a decision on the first day and its reward of 1 on the second."""
    return [
        record
        for index, (decision_day, reward_day) in enumerate(day_pairs)
        for record in (
            build_decision(f"r{index}", timestamp=build_timestamp(days=decision_day)),
            build_reward(f"r{index}", timestamp=build_timestamp(days=reward_day)),
        )
    ]


@pytest.mark.parametrize("rewarded", [1, 2, 4])
def test_a_few_rewarded_decisions_and_a_last_one_that_is_not_prove_nothing(audit_records, rewarded):
    records = build_timed_records(*[(day, rewarded + day / 100) for day in range(rewarded)])
    assert (
        get_finding(
            audit_records([*records, build_decision("last", timestamp=build_timestamp(days=rewarded))]), CODE
        ).status
        == "pass"
    )


def test_a_window_drops_late_rewards_and_young_decisions(audit_records):
    log = audit_records(
        build_timed_records((0, 1), (0, 2), (0, 2.1), (3, 4), (3.5, 3.6)), reward_window="2d", as_of="2025-03-08"
    ).log
    assert (log.rows, log.left_out, log.set_aside, log.mean_reward) == (4, 1, 0, 0.75)


def test_as_of_gives_the_log_at_that_time(audit_records):
    log = audit_records(build_timed_records((0, 1), (1, 3), (2.5, 2.6)), as_of="2025-03-05").log
    assert (log.rows, log.mean_reward, log.end.day) == (2, 0.5, 5)


def test_a_window_that_leaves_no_decision_is_an_error(audit_records):
    with pytest.raises(AuditError, match="no decision was older than 30d"):
        audit_records(build_timed_records((0, 1), (1, 2)), reward_window="30d")


def test_a_window_needs_times(audit_records):
    with pytest.raises(AuditError, match="need timestamps"):
        audit_records([build_decision("r"), build_reward("r")], reward_window="1d")


def test_a_window_is_not_verified_for_rewards_in_the_rows():
    finding = get_finding(run_audit(simulate_log().flat(), reward_window="1d", as_of="2025-03-10"), CODE)
    assert finding.status == "skipped"
