import numpy as np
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
from truedraw_audit import AuditError

CODE = "reward-join"


def test_a_decision_with_no_reward_has_reward_zero(audit_records):
    assert audit_records([build_decision("r"), build_decision("s"), build_reward("r", 3.0)]).log.mean_reward == 1.5


@pytest.mark.parametrize(("merge", "total"), [("sum", 10), ("max", 5), ("first", 2)])
def test_events_for_one_slot_merge_by_the_merge_option(audit_records, merge, total):
    events = [
        build_reward("r", value, timestamp=build_timestamp(seconds=second))
        for second, value in ((3, 3.0), (1, 2.0), (2, 5.0))
    ]
    assert audit_records([build_decision("r"), *events], reward_merge=merge).log.mean_reward == total


def test_each_slot_merges_its_own_events(audit_records):
    events = [build_reward("r", value, item=item) for item, value in (("a", 1.0), ("a", 2.0), ("b", 5.0))]
    assert audit_records([build_decision("r", "ab"), *events], reward_merge="max").log.mean_reward == 7


def test_several_reward_names_must_be_chosen_among(audit_records):
    records = [build_decision("r"), build_reward("r", 1.0, name="click"), build_reward("r", 20.0, name="purchase")]
    with pytest.raises(AuditError, match="click and purchase; choose one with --reward-name"):
        audit_records(records)
    with pytest.raises(AuditError, match="no reward named 'view'; it has click and purchase"):
        audit_records(records, reward_name="view")
    assert audit_records(records, reward_name="purchase").log.mean_reward == 20


def test_two_surfaces_with_one_request_id_keep_their_own_rewards(audit_records):
    records = [build_decision("r", surface="home"), build_decision("r", "b", surface="search")]
    records += [build_reward("r", 1.0, surface="home"), build_reward("r", 7.0, surface="search")]
    with pytest.raises(AuditError, match="home and search; choose one with --surface"):
        audit_records(records)
    reports = [audit_records(records, surface=surface) for surface in ("home", "search")]
    assert [(report.log.mean_reward, get_finding(report, CODE).status) for report in reports] == [
        (1, "pass"),
        (7, "pass"),
    ]


def test_a_reward_with_no_surface_goes_to_the_one_decision_with_its_id(audit_records):
    records = [
        build_decision("r", surface="home"),
        build_decision("s", surface="search"),
        build_reward("r", 1.0),
        build_reward("s", 7.0),
    ]
    report = audit_records(records, surface="home")
    assert (report.log.mean_reward, get_finding(report, CODE).status) == (1, "pass")


def test_a_reward_that_fits_two_surfaces_is_given_to_neither(audit_records):
    report = audit_records(
        [build_decision("r", surface="home"), build_decision("r", surface="search"), build_reward("r")], surface="home"
    )
    assert (report.log.mean_reward, get_status_and_cause(report, CODE)) == (0, ("fail", "two-surfaces"))


def test_an_integer_id_joins_its_text_but_not_a_padded_one(audit_records):
    assert audit_records([build_decision("7"), build_reward(7, 1.0), build_reward("007", 5.0)]).log.mean_reward == 1


def corrupt_rewards(step, **prefixes):
    records = drop_sequence_numbers(simulate_log())
    for index, record in enumerate(filter_by_type(records, "reward")[50::step]):
        record.update({name: f"{value}-{index}" for name, value in prefixes.items()})
    return records


@pytest.mark.parametrize(("step", "status"), [(50, "warn"), (8, "fail")])
def test_rewards_with_no_decision_warn_and_fail_above_five_percent(audit_records, step, status):
    assert get_status_and_cause(audit_records(corrupt_rewards(step, request_id="lost")), CODE) == (
        status,
        "no-decision",
    )


def test_rewards_with_no_decision_only_warn_where_they_have_no_times(audit_records):
    assert get_status_and_cause(
        audit_records([build_decision("r"), build_reward("r"), build_reward("s"), build_reward("t")]), CODE
    ) == ("warn", "no-decision")


def test_rewards_for_items_that_were_not_shown_are_not_attributed(audit_records):
    report = audit_records(corrupt_rewards(8, item="other"))
    assert get_status_and_cause(report, CODE) == ("fail", "not-shown")
    assert report.log.mean_reward < 0.92 * simulate_log().mean_reward


def test_ids_that_never_match_fail_a_health_check(audit_records):
    records = [
        record | {"request_id": record["request_id"].upper()} if record["type"] == "reward" else record
        for record in simulate_log().records()
    ]
    assert get_status_and_cause(audit_records(records), CODE) == ("fail", "no-decision")


def test_a_log_with_no_reward_warns_and_fails_once_there_is_a_target(audit_records):
    records = filter_by_type(drop_sequence_numbers(simulate_log(n=500)), "decision")
    assert [get_status_and_cause(audit_records(records, targets), CODE) for targets in ((), "uniform")] == [
        ("warn", "no-rewards"),
        ("fail", "no-rewards"),
    ]


def test_a_flat_log_takes_its_rewards_from_a_file_of_their_own():
    frame = simulate_log().flat()
    events = frame.loc[frame.reward > 0, ["request_id"]].assign(value=2.0)
    assert run_audit(frame.drop(columns="reward"), rewards=events).log.mean_reward == pytest.approx(
        2 * frame.reward.mean()
    )


def test_a_reward_with_no_item_is_not_guessed_among_a_requests_rows():
    frame = pd.DataFrame({"request_id": ["r", "r", "s", "s"], "item_id": list("abab"), "propensity": 0.5})
    report = run_audit(frame, rewards=pd.DataFrame({"request_id": ["r", "s"], "value": 1.0}))
    assert get_status_and_cause(report, CODE) == ("fail", "several-rows")


@pytest.mark.parametrize(
    ("cells", "setting", "status", "mean"),
    [
        ([1, np.nan, np.nan, 1], None, "pass", 0.5),
        ([1, np.nan, np.nan, 0], None, "fail", 0.5),
        ([1, np.nan, np.nan, 0], "zero", "pass", 0.25),
        ([1, np.nan, np.nan, 1], "unknown", "fail", 1.0),
    ],
)
def test_an_empty_cell_is_zero_only_in_a_column_with_no_zeros_unless_stated(cells, setting, status, mean):
    report = run_audit(
        pd.DataFrame({"item_id": list("abab"), "propensity": 0.5, "reward": cells}), empty_reward=setting
    )
    assert (get_finding(report, CODE).status, report.log.mean_reward) == (status, mean)


def test_the_message_states_why_a_reward_was_not_attributed(audit_records):
    message = get_finding(audit_records([build_decision("r"), build_reward("r", item="x")]), CODE).message
    assert message.startswith("1 reward (100%) could not be attributed: their item was neither drawn nor served")
