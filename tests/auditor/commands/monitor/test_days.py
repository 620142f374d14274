"""Which days are audited, which fail, and what the history survives."""

import json
import re
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

import jsonschema
import numpy as np
import pytest

from tests.auditor.commands.monitor.daily_logs import (
    TARGET,
    build_records,
    get_day,
    get_day_indices,
    get_problems,
    serve_days,
    write_files,
)
from truedraw_audit import AuditError, audit, compact, monitor

SCHEMAS = Path(__file__).parents[4] / "schemas"


@pytest.fixture(scope="module")
def faulty_run(tmp_path_factory):
    """Day 8 has a model version that loses its clicks, and day 9 lacks a host's file."""
    directory = tmp_path_factory.mktemp("faulty")
    log = serve_days(12, 800, users=300, user_effect=0.1)
    deployed_mask = (get_day_indices(log) == 8) & (np.arange(len(log)) % 2 == 0)
    versions = np.where(deployed_mask, "<b>m-2", log.model_versions)
    log = replace(log, model_versions=versions, rewards=log.rewards * ~deployed_mask[:, None])
    write_files(directory / "log", build_records(log))
    (directory / f"log/day={get_day(9)}/host-2.jsonl").unlink()
    return directory, log, monitor(directory / "log", TARGET, history=directory / "history")


@pytest.fixture
def short_log(tmp_path):
    log = serve_days(4, 300)
    write_files(tmp_path / "log", build_records(log))
    return log


def run_monitor(directory, *arguments, **options):
    return monitor(directory / "log", *arguments, history=directory / "history", **options)


def test_a_fault_fails_only_its_day_and_is_explained(faulty_run):
    _, _, result = faulty_run
    assert result.verdict == "fail"
    assert [key for key in get_problems(result) if key[1] == "fail"] == [(8, "fail"), (9, "fail")]
    findings = {(index, finding.code): finding for index in (8, 9) for finding in result.days[index].findings}
    assert (findings[8, "reward-drop"].cause, findings[8, "reward-drop"].examples) == ("model-version", ["<b>m-2"])
    assert (findings[9, "volume-drop"].cause, findings[9, "volume-drop"].examples) == ("host", ["host-2"])
    assert "The change is in host host-2 (-100" in findings[9, "volume-drop"].message
    assert result.targets[0].excluded_days == [get_day(8), get_day(9)]


def test_every_format_is_valid_and_the_history_has_no_id(faulty_run):
    directory, log, result = faulty_run
    jsonschema.validate(json.loads(result.to_json()), json.loads((SCHEMAS / "monitor.schema.json").read_text()))
    history_schema = json.loads((SCHEMAS / "monitor-history.schema.json").read_text())
    for name in ("history.json", f"days/{get_day(0)}.json"):
        text = (directory / "history" / name).read_text()
        jsonschema.validate(json.loads(text), history_schema)
        assert set(re.findall(r'"([^"]*)"', text)).isdisjoint([*log.user_ids, *log.request_ids])
    page = result.to_html()
    assert (page.count("<svg"), "<b>m-2" in page, "&lt;b&gt;m-2" in page) == (3, False, True)
    assert all(f"{get_day(9)} Wed" in text for text in (page, result.to_text(), result.to_markdown().replace("\\", "")))


def test_audit_by_day_warns_of_the_same_drop(faulty_run):
    _, log, _ = faulty_run
    report = audit(log.table(), by="day", workers=1)
    assert [day.rows for day in report.days] == np.bincount(get_day_indices(log)).tolist()
    assert get_problems(report) == {(8, "warn"): {"reward-drop"}}
    assert f"{get_day(8)} Tue" in report.to_text()


def test_a_holiday_is_stored_but_does_not_excuse_an_invalid_log(faulty_run, tmp_path):
    shutil.copytree(faulty_run[0], tmp_path, dirs_exist_ok=True)
    run_monitor(tmp_path, holidays=[get_day(8), str(get_day(9))])
    result = run_monitor(tmp_path)
    assert [day.accepted for day in result.days[7:10]] == [None, "holiday", "holiday"]
    codes = {finding.code for day in result.days for finding in day.findings}
    assert codes.isdisjoint({"volume-drop", "reward-drop"})
    assert result.days[9].verdict == "fail"


@pytest.mark.parametrize("layout", ["partitions", "one-file", "western-time-zone", "compacted"])
def test_each_day_has_its_decisions_and_their_late_rewards(tmp_path, layout):
    log = serve_days(4, 400, reward_delay=300)
    log.reward_times[np.flatnonzero(get_day_indices(log) == 1)[-8:]] += np.timedelta64(30, "m")
    records = build_records(log)
    if layout == "partitions":
        write_files(tmp_path / "log", records)
    elif layout == "western-time-zone":
        write_files(
            tmp_path / "log",
            records,
            lambda record: f"dt={(datetime.fromisoformat(record['timestamp']) - timedelta(hours=8)).date()}/all.jsonl",
        )
    else:
        write_files(tmp_path / ("log" if layout == "one-file" else "raw"), records, lambda _: "all.jsonl")
        if layout == "compacted":
            compact(tmp_path / "raw", out=tmp_path / "log")
    days = {day.day: day for day in run_monitor(tmp_path).days}
    for index in range(3):
        expected = log.take(get_day_indices(log) == index)
        day = days[get_day(index)]
        assert (day.verdict, day.rows, day.mean_reward) == ("pass", len(expected), pytest.approx(expected.mean_reward))


def test_a_day_waits_for_the_window_of_a_separate_rewards_file(tmp_path):
    log = serve_days(6, 300, reward_delay=40_000)
    records = build_records(log.censored())
    write_files(tmp_path / "log", [record for record in records if record["type"] == "decision"])
    write_files(tmp_path, [record for record in records if record["type"] == "reward"], lambda _: "rewards.jsonl")
    result = run_monitor(tmp_path, TARGET, rewards=tmp_path / "rewards.jsonl", reward_window="2d")
    rewards = (log.rewards * (log.reward_times - log.times[:, None] <= np.timedelta64(2, "D")))[:, 0]
    expected_means = [rewards[get_day_indices(log) == index].mean() for index in range(4)]
    assert [day.mean_reward for day in result.days] == pytest.approx(expected_means)
    assert get_problems(result) == {}


def test_a_later_run_opens_only_new_or_changed_days(tmp_path, short_log, monkeypatch):
    from truedraw_audit.readers import source

    assert run_monitor(tmp_path, until=str(get_day(2))).audited_days == [get_day(0), get_day(1)]
    opened_names = []
    open_file = source.open_file
    monkeypatch.setattr(source, "open_file", lambda file, **k: opened_names.append(file.name) or open_file(file, **k))
    assert run_monitor(tmp_path).audited_days == [get_day(2)]
    assert {Path(name).parent.name for name in opened_names} == {f"day={get_day(2)}", f"day={get_day(3)}"}

    shutil.rmtree(tmp_path / f"log/day={get_day(0)}")
    result = run_monitor(tmp_path)
    assert (result.audited_days, len(result.days), result.findings[0].cause) == ([], 3, "stale-log")


def test_a_growing_file_reaudits_only_a_day_whose_records_changed(tmp_path):
    records = build_records(serve_days(4, 200))
    write_files(tmp_path / "log", [r for r in records if r["timestamp"] < str(get_day(3))], lambda _: "a.jsonl")
    assert run_monitor(tmp_path).audited_days == [get_day(0), get_day(1)]
    write_files(tmp_path / "log", records, lambda _: "a.jsonl")
    assert run_monitor(tmp_path).audited_days == [get_day(2)]

    lines = (tmp_path / "log/a.jsonl").read_text().splitlines()
    index = next(index for index, line in enumerate(lines) if f"{get_day(1)}T12" in line)
    lines[index : index + 20] = ['{"v":1,"type":"decision"'] * 20
    (tmp_path / "log/a.jsonl").write_text("\n".join(lines))
    result = run_monitor(tmp_path)
    assert (result.audited_days, list(get_problems(result))) == ([get_day(1)], [(1, "fail")])


def test_a_corrupt_file_fails_its_own_day_until_it_is_removed(tmp_path, short_log):
    path = tmp_path / f"log/day={get_day(1)}/part.parquet"
    path.write_bytes(b"PAR1 truncated")
    result = run_monitor(tmp_path)
    assert get_problems(result) == {(0, "warn"): {"unreadable-rows"}, (1, "fail"): {"unreadable-rows"}}
    assert run_monitor(tmp_path).verdict != "fail"
    path.unlink()
    result = run_monitor(tmp_path)
    assert (result.audited_days, result.days[1].verdict) == ([get_day(1)], "pass")


def test_a_missing_day_fails_and_as_of_extends_the_log(tmp_path, short_log):
    shutil.rmtree(tmp_path / f"log/day={get_day(1)}")
    result = run_monitor(tmp_path, as_of=f"{get_day(6)}T02:00")
    assert [(day.verdict, day.findings[0].cause) for day in result.days[1::4]] == [("fail", "no-data")] * 2
    assert [day.verdict for day in result.days[0:4:2]] == ["pass", "pass"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reward_name": "typo"}, "no reward named 'typo'"),
        ({"holidays": "Monday"}, "--holiday: must be a day"),
        ({"since": "2025-03-04T12:00"}, "--since: must be the start of a UTC day"),
        ({"force": True}, "--force"),
    ],
)
def test_an_invalid_option_is_an_error_and_stores_no_day(tmp_path, short_log, options, message):
    with pytest.raises(AuditError, match=message):
        run_monitor(tmp_path, **options)
    assert not list(tmp_path.glob("history/days/*.json"))


def test_an_unusable_history_is_an_error(tmp_path, short_log):
    with pytest.raises(AuditError, match="is inside the log"):
        monitor(tmp_path / "log", history=tmp_path / "log/history")
    run_monitor(tmp_path, until=str(get_day(1)))
    with pytest.raises(AuditError, match="one directory for each"):
        run_monitor(tmp_path, where={"country": "DE"})
    for content, message in (('{"v": 2}', "upgrade truedraw"), ("{", "is corrupt")):
        (tmp_path / f"history/days/{get_day(0)}.json").write_text(content)
        with pytest.raises(AuditError, match=message):
            run_monitor(tmp_path)


def test_after_a_kill_two_concurrent_runs_report_each_day_once(tmp_path):
    write_files(tmp_path / "log", build_records(serve_days(9, 100)))
    shutil.rmtree(tmp_path / f"log/day={get_day(1)}")
    command = [sys.executable, "-m", "truedraw_audit", "monitor", "log", "--history", "history", "--format", "json"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as process:
        while not (tmp_path / f"history/days/{get_day(1)}.json").exists() and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    processes = [subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) for _ in range(2)]
    results = [json.loads(process.communicate(timeout=120)[0]) for process in processes]
    outcomes = [(process.returncode, len(r["audited_days"])) for process, r in zip(processes, results, strict=True)]
    assert sorted(outcomes) == [(0, 0), (1, len(results[0]["days"]))]
    assert results[0]["days"] == results[1]["days"]


def test_the_close_record_of_a_backfill_does_not_extend_a_compacted_log(tmp_path):
    records = build_records(serve_days(3, 100))
    close = {"v": 1, "type": "close", "producer": "job/1", "counts": {}, "timestamp": f"{get_day(40)}T12:00:00Z"}
    write_files(tmp_path / "raw", [*records, close], lambda record: "log.jsonl")
    compact(tmp_path / "raw", tmp_path / "log")
    result = monitor(tmp_path / "log", history=tmp_path / "history")
    assert (result.verdict, result.audited_days) == ("pass", [get_day(0), get_day(1)])


def test_a_failure_that_repeats_every_day_is_described_three_times(tmp_path):
    write_files(tmp_path / "log", build_records(serve_days(1, 100)))
    result = monitor(tmp_path / "log", history=tmp_path / "history", as_of=f"{get_day(9)}T02:00Z")
    assert result.to_text().count("FAIL  volume-drop") == 3
    assert result.to_text(verbose=True).count("FAIL  volume-drop") == 8


def test_a_run_with_no_complete_day_names_the_first_deadline(tmp_path):
    write_files(tmp_path / "log", build_records(serve_days(1, 100)))
    result = monitor(tmp_path / "log", TARGET, history=tmp_path / "history", as_of=f"{get_day(1)}T00:30Z")
    assert result.audited_days == []
    assert f"has reached {get_day(1)} 01:00 UTC" in result.next_step
