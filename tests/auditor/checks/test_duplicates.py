import pandas as pd
import pytest

from tests.auditor.checks.logs import (
    build_decision,
    build_reward,
    build_timestamp,
    drop_sequence_numbers,
    filter_by_type,
    get_finding,
    get_status_and_cause,
    run_audit,
    simulate_log,
)


def test_a_log_delivered_twice_gives_the_same_estimates_and_warns(audit_records):
    records = simulate_log(n=1_000).records()
    once = audit_records(records, "uniform")
    twice = audit_records(records * 2, "uniform")
    assert (get_status_and_cause(once, "duplicates"), get_status_and_cause(twice, "duplicates")) == (
        ("pass", None),
        ("warn", "copy"),
    )
    assert twice.log.rows == 1_000
    assert twice.targets[0].estimates["ips"].value == pytest.approx(once.targets[0].estimates["ips"].value)


def test_the_earliest_copy_counts_whatever_the_order_of_the_lines(audit_records):
    late, early = (
        build_decision("r", timestamp=build_timestamp(seconds=second), model_version=f"m-{second}") for second in (9, 1)
    )
    assert audit_records([late, early], where={"model_version": "m-1"}).log.rows == 1


@pytest.mark.parametrize(("conflict_count", "status"), [(3, "warn"), (50, "fail")])
def test_copies_that_drew_different_items_are_all_excluded(audit_records, conflict_count, status):
    records = drop_sequence_numbers(simulate_log(n=1_000))
    conflicting = [
        build_decision(record["request_id"], ["other"], surface="home") for record in records[:conflict_count]
    ]
    report = audit_records(filter_by_type(records, "decision") + conflicting)
    assert get_status_and_cause(report, "duplicates") == (status, "other-items")
    assert report.log.rows == 1_000 - conflict_count


@pytest.mark.parametrize(
    ("first", "second", "total", "cause"),
    [
        (
            {"event_id": "e", "timestamp": build_timestamp(seconds=1)},
            {"event_id": "e", "timestamp": build_timestamp(seconds=2)},
            1,
            "reward-copy",
        ),
        ({"event_id": "e"}, {"event_id": "f"}, 2, None),
        ({"producer": "p", "seq": 0}, {"producer": "p", "seq": 0}, 1, "reward-copy"),
        ({"producer": "p", "seq": 0}, {"producer": "p", "seq": 1}, 2, None),
        ({"producer": "p", "seq": 0, "event_id": "e"}, {"producer": "q", "seq": 0, "event_id": "e"}, 1, "reward-copy"),
        ({"timestamp": build_timestamp(seconds=1)}, {"timestamp": build_timestamp(seconds=1)}, 1, "reward-copy"),
        ({"timestamp": build_timestamp(seconds=1)}, {"timestamp": build_timestamp(seconds=2)}, 2, "reward-repeat"),
        ({"timestamp": build_timestamp(seconds=1)}, {"timestamp": build_timestamp(seconds=60)}, 2, None),
        ({"event_id": "order", "item": "a"}, {"event_id": "order", "item": "b"}, 2, None),
        ({}, {}, 2, "reward-lookalike"),
    ],
)
def test_a_second_delivery_of_a_reward_counts_once_and_a_second_event_twice(audit_records, first, second, total, cause):
    report = audit_records(
        [build_decision("r", "ab" if "item" in first else "a"), build_reward("r", **first), build_reward("r", **second)]
    )
    assert (report.log.mean_reward, get_finding(report, "duplicates").cause) == (total, cause)


def build_frame(*rows):
    return pd.DataFrame(rows, columns=["request_id", "position", "item_id", "reward"]).assign(propensity=0.5)


def test_flat_rows_of_one_request_are_copies_only_at_one_position():
    report = run_audit(build_frame(("r", 1, "a", 1), ("r", 2, "b", 0), ("r", 1, "a", 1)))
    assert (report.log.rows, report.log.mean_reward, get_status_and_cause(report, "duplicates")) == (
        2,
        0.5,
        ("warn", "copy"),
    )


def test_a_flat_row_that_only_fills_in_an_empty_reward_is_the_same_row():
    report = run_audit(build_frame(("r", 1, "a", None), ("s", 1, "a", 0), ("r", 1, "a", 1)))
    assert (report.log.rows, report.log.mean_reward, get_finding(report, "duplicates").status) == (2, 0.5, "pass")


def test_a_click_logged_as_a_second_row_is_a_conflict():
    frame = simulate_log().flat()
    report = run_audit(pd.concat([frame.assign(reward=0.0), frame[frame.reward > 0]]))
    assert get_status_and_cause(report, "duplicates") == ("fail", "other-rewards")


def test_rows_without_request_ids_are_never_treated_as_copies():
    report = run_audit(build_frame(("r", 1, "a", 1), ("r", 1, "a", 1)).drop(columns="request_id"))
    assert (report.log.rows, get_finding(report, "duplicates").status) == (2, "skipped")


def test_the_message_states_that_a_copy_counted_once(audit_records):
    message = get_finding(audit_records([build_decision("r")] * 2), "duplicates").message
    assert message.startswith("1 decision had an identical copy, from a retry or a second delivery, and counted once.")


@pytest.mark.parametrize(("value", "cause"), [(1.0, None), (37.5, "reward-repeat")])
def test_two_clicks_on_a_slate_that_name_no_item_are_not_a_retry(audit_records, value, cause):
    events = [build_reward("r", value, timestamp=build_timestamp(seconds=second)) for second in (1, 2)]
    assert get_finding(audit_records([build_decision("r", "ab"), *events]), "duplicates").cause == cause
