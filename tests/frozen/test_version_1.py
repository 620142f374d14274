"""The files in v1/ were written by the first release, and are never regenerated."""

import json
from pathlib import Path

import pytest

from truedraw_audit import audit
from truedraw_audit.reports import Report

LOG_PATH = Path(__file__).with_name("v1") / "log.jsonl"
REPORT_PATH = LOG_PATH.with_name("report.json")
RECORDS = [json.loads(line) for line in LOG_PATH.read_text(encoding="utf-8").splitlines()]


def select_records(record_type, surface):
    return [record for record in RECORDS if (record["type"], record["surface"]) == (record_type, surface)]


def select_rewards(surface, name):
    return [record for record in select_records("reward", surface) if record["name"] == name]


def select_stored_fields(stored, loaded):
    """Return `loaded` without the fields that a later release added."""
    if isinstance(stored, dict):
        return {key: select_stored_fields(stored[key], loaded[key]) for key in stored}
    if isinstance(stored, list):
        return [select_stored_fields(*pair) for pair in zip(stored, loaded, strict=True)]
    return loaded


@pytest.mark.parametrize(("surface", "name"), [("ads", "click"), ("ads", "purchase"), ("home", "reward")])
def test_log_loads_completely_and_its_draws_replay(surface, name):
    report = audit(LOG_PATH, surface=surface, reward_name=name)
    decision_count = len(select_records("decision", surface))
    assert (report.log.rows, report.log.set_aside) == (decision_count, 0)
    total_reward = sum(reward["value"] for reward in select_rewards(surface, name))
    assert report.log.mean_reward == pytest.approx(total_reward / decision_count)
    passed_codes = {finding.code for finding in report.findings if finding.status == "pass"}
    assert passed_codes >= {"unreadable-rows", "propensity-mismatch", "duplicates", "lost-records", "reward-join"}


def test_changed_seed_fails_propensity_mismatch(tmp_path):
    changed_records = [record | {"seed": record["seed"][::-1]} if "seed" in record else record for record in RECORDS]
    (tmp_path / "log.jsonl").write_text("".join(f"{json.dumps(record)}\n" for record in changed_records))
    findings = audit(tmp_path / "log.jsonl", surface="home").findings
    assert "propensity-mismatch" in {finding.code for finding in findings if finding.status == "fail"}


def test_ips_matches_direct_computation():
    clicked_request_ids = {reward["request_id"] for reward in select_rewards("ads", "click")}
    decisions = select_records("decision", "ads")
    terms = [
        1 / decision["n_eligible"] / decision["propensities"][0]
        for decision in decisions
        if decision["request_id"] in clicked_request_ids
    ]
    for report in audit(LOG_PATH, "uniform", surface="ads", reward_name="click"), Report.load(REPORT_PATH):
        assert report.targets[0].estimates["ips"].value == pytest.approx(sum(terms) / len(decisions))


def test_report_round_trips_and_renders():
    stored = json.loads(REPORT_PATH.read_text())
    report = Report.load(REPORT_PATH)
    assert select_stored_fields(stored, json.loads(report.to_json())) == stored
    for output in report.to_text(), report.to_markdown(), report.to_html():
        assert "0.279" in output
