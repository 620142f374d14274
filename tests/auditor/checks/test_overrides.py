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
from truedraw import PlackettLuce

TARGET = "plackett-luce:temperature=1.2"


def build_served(request_id, items, **fields):
    return {"v": 1, "type": "served", "request_id": request_id, "items": list(items)} | fields


def build_overridden_slates(change, step, **settings):
    records = drop_sequence_numbers(simulate_log(PlackettLuce(1.0), 3, **settings))
    return records + [
        build_served(record["request_id"], change(record["items"]))
        for record in filter_by_type(records, "decision")[::step]
    ]


def test_a_served_list_equal_to_the_draw_is_no_override(audit_records):
    assert (
        get_finding(audit_records([build_decision("r", "ab"), build_served("r", "ab")]), "overrides").status == "pass"
    )


def test_with_one_slot_the_draw_gets_the_reward_of_its_replacement(audit_records):
    report = audit_records(
        [build_decision("r"), build_decision("s"), build_served("r", "x"), build_reward("r", 4.0, item="x")]
    )
    assert (get_status_and_cause(report, "overrides"), get_finding(report, "overrides").value) == (
        ("warn", "changed"),
        0.5,
    )
    assert (report.log.mean_reward, get_finding(report, "reward-join").status) == (2, "pass")


def test_the_last_stage_to_log_its_list_is_what_was_served(audit_records):
    stages = [
        build_served("r", "ab", timestamp=build_timestamp(seconds=2)),
        build_served("r", "ba", timestamp=build_timestamp(seconds=1)),
    ]
    assert get_finding(audit_records([build_decision("r", "ab"), *stages]), "overrides").status == "pass"


def test_another_surfaces_served_list_is_not_this_ones(audit_records):
    records = [
        build_decision("r", surface="home"),
        build_decision("r", "b", surface="search"),
        build_served("r", "b", surface="search"),
    ]
    assert get_finding(audit_records(records, surface="home"), "overrides").status == "pass"


@pytest.mark.parametrize(
    ("change", "step", "requires_whole_slates"),
    [
        (lambda items: items[1:], 5, False),
        (lambda items: items[::-1], 200, False),
        (lambda items: items[::-1], 5, True),
        (lambda items: ["ad", *items], 5, True),
    ],
    ids=["removed", "rarely reordered", "reordered", "inserted"],
)
def test_no_weighting_replaces_whole_slates_once_many_are_reordered_or_gain_an_item(
    audit_records, change, step, requires_whole_slates
):
    # This target is too far from the logging policy for whole-slate weights.
    report = audit_records(build_overridden_slates(change, step, candidates=20), "greedy")
    assert get_finding(report, "overrides").status == "warn"
    assert (report.targets[0].weighting == "whole-slate") == requires_whole_slates


def test_a_reward_goes_to_the_slot_where_its_item_was_drawn(audit_records):
    report = audit_records(build_overridden_slates(lambda items: items[::-1], 1), TARGET)
    expected = simulate_log(PlackettLuce(1.0), 3).rewards.mean(axis=0)
    assert [slot.logged for slot in report.targets[0].slots] == pytest.approx(expected)


def test_a_flat_log_cannot_show_overrides():
    assert get_finding(run_audit(simulate_log().flat()), "overrides").status == "skipped"


def test_the_message_states_the_changed_and_the_reordered_fraction(audit_records):
    message = get_finding(audit_records(build_overridden_slates(lambda items: items[::-1], 5)), "overrides").message
    assert message.startswith("400 decisions (20%) had the draw changed downstream; 20% were reordered")
