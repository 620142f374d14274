from datetime import datetime, timedelta

import pytest

from tests.auditor.checks.logs import build_decision, filter_by_type, get_finding, get_status_and_cause, simulate_log

CODE = "lost-records"


def drop_records(record_type, sequence_numbers):
    return [
        record
        for record in simulate_log(n=1_000).records()
        if record["type"] != record_type or record["seq"] not in sequence_numbers
    ]


@pytest.mark.parametrize(("lost_count", "status"), [(0, "pass"), (1, "warn"), (10, "warn"), (11, "fail")])
def test_gaps_in_seq_fall_under_the_one_percent_rule(audit_records, lost_count, status):
    finding = get_finding(audit_records(drop_records("decision", range(100, 100 + lost_count))), CODE)
    assert (finding.status, finding.value) == (status, lost_count / 1_000)


def test_lost_rewards_are_graded_among_the_rewards(audit_records):
    assert get_status_and_cause(audit_records(drop_records("reward", range(50, 55))), CODE) == ("fail", "lost-reward")


def test_a_lost_tail_shows_only_against_the_close_record(audit_records):
    records = drop_records("decision", range(900, 1_000))
    assert get_status_and_cause(audit_records(records), CODE) == ("fail", "lost-decision")
    assert get_finding(audit_records(records[:-1]), CODE).status == "pass"


def test_the_loss_of_every_reward_shows_against_the_close_record(audit_records):
    assert get_status_and_cause(audit_records(drop_records("reward", range(1_000))), CODE) == ("fail", "lost-reward")


def test_a_second_delivery_does_not_hide_a_loss(audit_records):
    records = drop_records("decision", range(100, 150))
    assert get_finding(audit_records(records + filter_by_type(records, "decision")[:50]), CODE).value == 0.05


def test_the_producer_that_lost_them_is_named(audit_records):
    remaining = [(host, seq) for host in "abc" for seq in range(100) if host != "b" or seq % 3 != 1]
    finding = get_finding(
        audit_records([build_decision(f"{host}{seq}", producer=host, seq=seq) for host, seq in remaining]), CODE
    )
    assert (finding.status, finding.examples) == ("fail", ["b"])


def test_a_log_that_was_sampled_on_purpose_can_be_declared(audit_records):
    records = drop_records("decision", range(1, 1_000, 2))
    assert "--sampled" in get_finding(audit_records(records), CODE).next_step
    assert get_finding(audit_records(records, sampled=True), CODE).status == "skipped"


def test_a_filter_loses_no_records(audit_records):
    assert get_finding(audit_records(simulate_log(n=1_000).records(), where={"country": "DE"}), CODE).status == "pass"


def test_the_message_states_the_count_and_the_record_type(audit_records):
    message = get_finding(audit_records(drop_records("decision", range(100, 120))), CODE).message
    assert message.startswith("20 decision records (2%) went missing, according to the seq numbers of producer ")


@pytest.mark.parametrize(
    ("minutes_after_start", "has_lost_tail", "is_loss"), [(2, False, False), (600, False, True), (2, True, True)]
)
def test_the_last_rewards_of_an_earlier_producer_may_have_gaps(
    audit_records, minutes_after_start, has_lost_tail, is_loss
):
    records = simulate_log(n=1_000, days=1).records()
    reward, close = (filter_by_type(records, record_type)[0] for record_type in ("reward", "close"))
    start = datetime.fromisoformat(filter_by_type(records, "decision")[0]["timestamp"])
    for index, seq in enumerate([500, 501, 503, 506, 507]):
        timestamp = (start + timedelta(minutes=minutes_after_start, seconds=index)).isoformat()
        records.append(
            reward | {"producer": "earlier", "seq": seq, "request_id": f"earlier-{seq}", "timestamp": timestamp}
        )
    if has_lost_tail:
        records.append(close | {"producer": "earlier", "counts": {"reward": 50_000}})
    assert (get_finding(audit_records(records), CODE).status != "pass") == is_loss


@pytest.mark.parametrize("lost_count", [0, 5])
def test_a_day_of_rewards_that_were_logged_out_of_time_order(audit_records, lost_count):
    records = simulate_log(n=15_000, days=3, click_rate=0.3, reward_delay=1_200).records()
    request_times = {record["request_id"]: record["timestamp"] for record in filter_by_type(records, "decision")}
    rewards = sorted(filter_by_type(records, "reward"), key=lambda reward: request_times[reward["request_id"]])
    rewards = [reward | {"seq": seq} for seq, reward in enumerate(rewards)]
    middle = len(rewards) // 2
    del rewards[middle : middle + lost_count]
    day = rewards[middle]["timestamp"][:10]
    partition = [record for record in filter_by_type(records, "decision") + rewards if record["timestamp"][:10] == day]
    assert get_finding(audit_records(partition), CODE).status == ("warn" if lost_count else "pass")
