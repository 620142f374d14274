"""v2/log.jsonl was written by the first SDK with diversity rules, and is never regenerated."""

import json
from pathlib import Path

import pandas as pd

from truedraw import DecisionLogger, records
from truedraw.policies import from_record
from truedraw.testing import MemorySink
from truedraw_audit import audit

LOG_PATH = Path(__file__).with_name("v2") / "log.jsonl"
LINES = LOG_PATH.read_bytes().splitlines()
RECORDS = [json.loads(line) for line in LINES]
DECISIONS = [record for record in RECORDS if record["type"] == "decision"]


def list_codes(report, status):
    return {finding.code for finding in report.findings if finding.status == status}


def test_log_loads_completely_and_its_draws_replay():
    assert {records.parse(line).v for line in LINES} == {1, 2}
    report = audit(LOG_PATH)
    assert (report.log.rows, report.log.set_aside) == (len(DECISIONS), 0)
    assert list_codes(report, "pass") >= {"unreadable-rows", "propensity-mismatch", "lost-records", "reward-join"}


def test_draws_do_not_replay_without_their_rules():
    assert "propensity-mismatch" in list_codes(audit(pd.DataFrame(RECORDS).assign(v=1)), "fail")


def test_the_sdk_repeats_each_draw():
    for record in filter(lambda record: "groups" in record, DECISIONS):
        log = DecisionLogger(from_record(record["policy"]), MemorySink(), surface="feed", salt="frozen")
        decision = log.decide(
            record["request_id"],
            record["candidates"],
            [float("-inf") if score is None else score for score in record["scores"]],
            slots=record["slots"],
            pinned={slot: record["items"][slot] for slot in record.get("pinned", ())},
            **{name: record.get(name) for name in ("groups", "max_per_group", "min_group_distance")},
        )
        assert decision.items == record["items"]
