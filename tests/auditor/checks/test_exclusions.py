"""Rows that are excluded as invalid: the 1% rule, and the part of the log that a finding attributes them to."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tests.auditor.checks.logs import (
    build_decision,
    build_reward,
    filter_by_type,
    get_finding,
    get_problem_statuses,
    get_status_and_cause,
    run_audit,
    simulate_log,
)
from truedraw_audit.checks import CHECKS


def build_invalid_frame(invalid_count, total=1_000):
    frame = simulate_log().flat().head(total).assign(reward=1.0)
    frame.loc[: invalid_count - 1, "propensity"] = 0.0
    return frame


def test_a_valid_log_has_no_warning_and_every_check_reports():
    report = run_audit(simulate_log().table(), "softmax:temperature=1")
    assert (report.verdict, get_problem_statuses(report)) == ("pass", {})
    assert {finding.code for finding in [*report.findings, *report.targets[0].findings]} == {
        code for code, check in CHECKS.items() if check.category not in ("backtest", "monitor")
    }


@pytest.mark.parametrize(("is_rounded", "status"), [(True, "fail"), (False, "warn")])
def test_a_few_zero_propensities_fail_only_if_they_are_those_of_the_rarest_items(is_rounded, status):
    probabilities = np.array([0.004, 0.004, 0.012, 0.18, 0.3, 0.5])
    items = np.random.default_rng(0).choice(6, 20_000, p=probabilities)
    propensities = probabilities[items]
    propensities = propensities.round(2) if is_rounded else propensities * (np.arange(len(items)) % 125 > 0)
    finding = get_finding(
        run_audit(pd.DataFrame({"item": items, "propensity": propensities, "reward": 1})), "invalid-propensity"
    )
    assert (finding.status, finding.cause) == (status, "zero")
    # Two of six items round to 0, and 0.8% of the rows have a zero.
    assert 0.25 < finding.value < 0.4 if is_rounded else finding.value == pytest.approx(0.008)


def test_every_skipped_check_says_how_to_enable_it():
    report = run_audit(simulate_log().flat()[["item_id", "propensity", "reward"]].assign(new=0.2), "column:name=new")
    skipped = [finding for finding in [*report.findings, *report.targets[0].findings] if finding.status == "skipped"]
    assert {finding.code for finding in skipped} == {
        "propensity-mismatch", "duplicates", "lost-records", "reward-censoring", "reward-outage", "overrides", "drift",
        "covariate-shift", "zero-support", "model-extrapolation",
    }  # fmt: skip
    assert all(finding.message.endswith("to enable this.") for finding in skipped)


@pytest.mark.parametrize(
    ("invalid_count", "total", "status"),
    [
        (0, 1_000, "pass"),
        (1, 1_000, "warn"),
        (10, 1_000, "warn"),
        (11, 1_000, "fail"),
        (1, 20, "warn"),
        (2, 20, "fail"),
    ],
)
def test_any_invalid_row_warns_and_over_one_percent_fails_unless_it_is_one_row(invalid_count, total, status):
    report = run_audit(build_invalid_frame(invalid_count, total))
    assert get_finding(report, "invalid-propensity").status == status
    assert (report.log.rows, report.log.set_aside) == (total - invalid_count, invalid_count)


def test_a_few_rows_fail_when_they_hold_much_of_the_reward():
    frame = build_invalid_frame(2)
    frame.loc[:1, "reward"] = 499.0
    finding = get_finding(run_audit(frame), "invalid-propensity")
    assert (finding.status, finding.value) == ("fail", 0.5)
    assert "50% of the reward" in finding.message


def test_a_log_with_no_valid_row_fails_and_gives_no_estimate():
    report = run_audit(build_invalid_frame(1_000), "uniform", force=True)
    assert (report.verdict, report.log.rows, report.targets[0].estimates) == ("fail", 0, None)


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (np.log, "logarithm"),
        (lambda p: 1 / p, "inverse"),
        (lambda p: 100 * p, "above-one"),
        (lambda p: p * np.nan, "missing"),
        (lambda p: p.round(1), "zero"),
    ],
)
def test_an_invalid_propensity_in_a_flat_log_gets_its_likely_cause(corrupt, cause):
    frame = simulate_log().flat()
    frame.loc[0, "propensity"] = 0.005
    status, reported_cause = get_status_and_cause(
        run_audit(frame.assign(propensity=corrupt(frame.propensity))), "invalid-propensity"
    )
    assert (status, reported_cause) == ("fail", cause)


def test_truncated_lines_are_located_by_their_own_numbers_and_never_quoted(audit_records):
    lines = [build_decision(f"r{index}") for index in range(300)]
    lines[41] = '{"v":1,"type":"decision","user_id":"secret'
    finding = get_finding(audit_records(lines), "unreadable-rows")
    assert (finding.status, finding.examples) == ("warn", ["log-0.jsonl:42"])
    assert "secret" not in finding.message


def test_unreadable_rewards_are_graded_among_the_rewards(audit_records):
    decisions = [build_decision(f"r{index}") for index in range(1_000)]
    rewards = [build_reward(f"r{index}", "n/a" if index < 3 else 1.0) for index in range(30)]
    finding = get_finding(audit_records(decisions + rewards), "unreadable-rows")
    assert (finding.status, finding.value) == ("fail", 0.1)


def corrupt_propensities(log, mask):
    return replace(log, propensities=log.propensities * np.where(mask, 0.5, 1)[:, None])


def test_a_fault_is_traced_to_its_model_version_and_start():
    log = simulate_log()
    is_late = log.times >= np.datetime64("2025-03-07")
    log = replace(corrupt_propensities(log, is_late), model_versions=np.where(is_late, "m-13", "m-12").astype(object))
    assert " in m-13 since 2025-03-07 00:" in get_finding(run_audit(log.table()), "propensity-mismatch").message


def test_a_fault_is_traced_to_its_producer(audit_records):
    records = filter_by_type(corrupt_propensities(simulate_log(), np.arange(2_000) % 4 == 2).records(), "decision")
    for index, record in enumerate(records):
        record.update(producer=f"host-{index % 4}", seq=index // 4)
    assert " from producer host-2: " in get_finding(audit_records(records), "propensity-mismatch").message


def test_a_fault_is_traced_to_its_item():
    log = corrupt_propensities(simulate_log(), simulate_log().items[:, 0] == "item-3")
    assert " on item item-3: " in get_finding(run_audit(log.table()), "propensity-mismatch").message


def test_a_fault_that_has_ended_is_given_both_ends():
    times = simulate_log().times
    log = corrupt_propensities(
        simulate_log(), (times >= np.datetime64("2025-03-05")) & (times < np.datetime64("2025-03-06"))
    )
    message = get_finding(run_audit(log.table()), "propensity-mismatch").message
    assert " since 2025-03-05 00:" in message
    assert " until 2025-03-05 23:" in message


def test_a_scattered_fault_is_attributed_to_no_part_of_the_log():
    log = corrupt_propensities(simulate_log(), np.random.default_rng(0).random(2_000) < 0.05)
    assert "policy and scores: " in get_finding(run_audit(log.table()), "propensity-mismatch").message
