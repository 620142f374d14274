"""A compacted log holds everything that its source did, and gives the same results."""

import gzip
import json
import random
from datetime import UTC, datetime
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests.auditor.commands.compact.logs import (
    build_records,
    get_finding,
    read_all_files,
    read_rows,
    to_lines,
    write_lines,
)
from tests.auditor.report_comparison import assert_reports_equal
from truedraw import Softmax
from truedraw_audit import AuditError, audit, compact, export
from truedraw_audit.commands.compact import rows
from truedraw_audit.readers.layouts.records import FIELD_KINDS
from truedraw_audit.simulation import World

IRREGULAR_FIELDS = [
    {"seq": "many"},
    {"scores": [True, 1, 2, 3, 4]},
    {"items": {"a": 1}},
    {"items": None},
    {"timestamp": "yesterday"},
    {"timestamp": None},
    {"seed": "not-hex"},
    {"user_id": 7},
    {"user_id": ["u"]},
    {"context": "text"},
    {"policy": {"temperature": 1}},
    {"propensities": [7.0, 0.5]},
    {"sample_weight": -1},
    {"candidates": None, "scores": None},
    {"type": "heartbeat"},
    {"v": "first"},
    # No decision has a value, so this one stays valid.
    {"value": "much"},
]
UNREADABLE_LINES = [b'{"v":1,"type":"decision","requ\n', b"GET /health 200\n", b'{"v":1,"x":"\xff"}\n', b"\n", b"[1]\n"]


@pytest.fixture(scope="module")
def messy_log(tmp_path_factory):
    """Shuffled lines in partitioned, compressed and container files, with duplicates, gaps and invalid values."""
    directory = tmp_path_factory.mktemp("messy")
    records = build_records(1_200)
    for index, fields in enumerate(IRREGULAR_FIELDS * 2):
        records[index * 7] |= fields
    reward = next(record for record in records[300:] if record["type"] == "reward")
    records += [reward | {"value": "much"}, reward | {"value": True, "slots": "x"}, reward | {"request_id": "orphan"}]
    lines = to_lines(records[:400] + records[405:] + records[::40]) + UNREADABLE_LINES * 4
    random.Random(0).shuffle(lines)
    write_lines(directory / "log/region=eu/b.jsonl", lines[0::3])
    write_lines(directory / "log/region=us/a.jsonl.gz", [gzip.compress(b"".join(lines[1::3]))])
    write_lines(directory / "log/region=us/pod.log", [b"2025-03-01T00:00:00Z stdout F " + line for line in lines[2::3]])
    compact(directory / "log", directory / "out", chunk_bytes=100_000)
    return directory


@pytest.mark.parametrize(
    "options",
    [
        {"targets": "uniform", "by": "region"},
        {"where": {"country": "DE"}, "by": "day", "chunk_bytes": 50_000, "buckets": 3},
    ],
    ids=["all", "filtered"],
)
def test_audit_of_a_messy_log_is_unchanged(messy_log, options):
    expected = audit(messy_log / "log", force=True, **options)
    for code in "unreadable-rows", "lost-records", "duplicates":
        assert get_finding(expected, code).status != "pass"
    assert_reports_equal(audit(messy_log / "out", force=True, **options), expected, ignored_paths=["/log/source"])


def test_audit_of_version_2_records_is_unchanged(tmp_path):
    path = Path(__file__).parents[3] / "frozen/v2/log.jsonl"
    compact(path, tmp_path / "out")
    assert any(row["groups"] and row["max_per_group"] for row in read_rows(tmp_path / "out"))
    assert_reports_equal(audit(tmp_path / "out", "uniform"), audit(path, "uniform"), ignored_paths=["/log/source"])


def test_export_has_the_same_rows_and_locations(messy_log, tmp_path):
    tables = []
    for name in "log", "out":
        export(messy_log / name, tmp_path / name, force=True)
        tables.append(sorted(map(str, pq.read_table(tmp_path / name).to_pylist())))
    assert tables[0] == tables[1]
    assert "b.jsonl" in "".join(tables[1])


def test_rows_hold_exact_values_unknown_fields_and_rejected_lines(tmp_path):
    decision = build_records(10)[0]
    scores = [0.1 + 0.2, 5e-324, 1.7976931348623157e308, None, -1 / 3]
    unknown_fields = {"trace": {"id": 2**70, "parent": None}, "größe": [1.5, "é"]}
    decision |= {"scores": scores, "timestamp": "2025-03-01T23:30:00.123456789-01:00", **unknown_fields}
    lines = [*to_lines([decision]), b"\n", b'{"v":1,"type":"reward","\xff\n', *to_lines([decision | {"seq": "x"}])]
    result = compact(write_lines(tmp_path / "log.jsonl", lines), tmp_path / "out")
    first_row, rejected_row, invalid_row = read_rows(tmp_path / "out")
    assert result.days == ["2025-03-02"]
    assert first_row["scores"] == scores
    assert json.loads(first_row["extra"]) == unknown_fields
    assert first_row["timestamp"] == datetime(2025, 3, 2, 0, 30, 0, 123_456, UTC)
    assert first_row["timestamp_text"] == decision["timestamp"]
    assert first_row["seed"] == int(decision["seed"], 16)
    assert (rejected_row["source_line"], rejected_row["raw"]) == (3, lines[2])
    assert (invalid_row["source_line"], invalid_row["raw"]) == (4, lines[3])


def test_field_that_the_writer_did_not_know_is_read(tmp_path, monkeypatch):
    kinds = {name: kind for name, kind in FIELD_KINDS.items() if name != "model_version"}
    monkeypatch.setattr(rows, "FIELD_KINDS", kinds)
    monkeypatch.setattr(rows, "_KNOWN_FIELDS_PATCH", f"'{json.dumps(dict.fromkeys(kinds))}'")
    compact(write_lines(tmp_path / "log.jsonl", to_lines(build_records())), tmp_path / "out")
    assert "model_version" not in read_rows(tmp_path / "out")[0]
    assert audit(tmp_path / "out", where={"model_version": "m-1"}).log.rows == 300


def test_command_partitions_by_day_in_a_quarter_of_the_size(run_json_command, tmp_path):
    log = World(2, n=3_000, candidates=20, catalogue=1_000, users=500, days=2).serve(Softmax(1.0))
    content = log.write(tmp_path / "log.jsonl").read_bytes()
    exit_status, result = run_json_command("compact", "log.jsonl", "-o", "out")
    assert (exit_status, result["lines"]) == (0, content.count(b"\n"))
    assert sum(map(len, read_all_files(tmp_path / "out").values())) < len(content) / 4
    for path in (tmp_path / "out").glob("day=*/*.parquet"):
        timestamps = pq.ParquetFile(path).read(["timestamp"])["timestamp"].to_pylist()
        assert {f"day={timestamp.date()}" for timestamp in timestamps} == {path.parent.name}
        assert not path.stat().st_mode & 0o007
    assert (tmp_path / "log.jsonl").read_bytes() == content


def test_time_format_is_applied_once(tmp_path):
    records = [record | {"timestamp": "03/04/2025 10:00"} for record in build_records(20)]
    path = write_lines(tmp_path / "log.jsonl", to_lines(records))
    with pytest.raises(AuditError, match=r"log\.jsonl:1: timestamp"):
        compact(path, tmp_path / "out")
    assert compact(path, tmp_path / "out", time_format="%d/%m/%Y %H:%M").days == ["2025-04-03"]
    assert audit(tmp_path / "out", where={"day": "2025-04-03"}).log.rows == 20


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"item_id,propensity,reward\na,0.5,1\n", "not truedraw records as JSON Lines"),
        (b'{"item_id":"a","propensity":0.5,"reward":1}\n', "not truedraw records as JSON Lines"),
        (b'{"v":1,"type":"reward","requestId":"r","value":1}\n', "'request_id' is named 'requestId'"),
        (b'{"v":99,"type":"reward","request_id":"r","value":1}\n', "log:1: a record of a newer version"),
    ],
)
def test_other_formats_are_rejected(tmp_path, content, message):
    with pytest.raises(AuditError, match=message):
        compact(write_lines(tmp_path / "log", [content]), tmp_path / "out")
    assert read_rows(tmp_path / "out") == []


@pytest.mark.parametrize(
    ("source", "out", "message"),
    [
        ("logs", "logs", "overlaps the input"),
        ("logs", "logs/out", "overlaps the input"),
        ("logs/**", "logs/out", "overlaps the input"),
        ("logs/a.jsonl", ".", "overlaps the input"),
        ("logs", "other", "is not empty"),
        ("logs", "other/notes.txt", "can't write to --out"),
        ("absent", "out", "no such file"),
    ],
)
def test_unusable_paths_are_rejected_and_no_file_changes(tmp_path, source, out, message):
    write_lines(tmp_path / "logs/a.jsonl", to_lines(build_records(5)))
    write_lines(tmp_path / "other/notes.txt", [b"notes"])
    files = read_all_files(tmp_path)
    with pytest.raises(AuditError, match=message):
        compact(tmp_path / source, tmp_path / out)
    assert {name: content for name, content in read_all_files(tmp_path).items() if content} == files
