"""A real S3 server on the loopback address, with an explicit endpoint, region and keys."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from pyarrow import fs

from tests.auditor.commands.monitor import daily_logs
from tests.auditor.report_comparison import assert_reports_equal
from truedraw_audit import AuditError, audit, compact, monitor
from truedraw_audit.engine.partition_store import open_scratch_store

KEY, SECRET = "testkey", "testsecret"


@pytest.fixture(scope="module")
def store(servers, log_with_faults):
    if not (weed := shutil.which("weed")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs SeaweedFS's weed on PATH")
    credentials = [{"accessKey": KEY, "secretKey": SECRET}]
    identity = {"name": "tests", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
    (servers.directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{service}.port{suffix}" for service in ("master", "volume", "filer", "s3") for suffix in ("", ".grpc")]
    ports = dict(zip(names, servers.find_free_ports(len(names)), strict=True))
    flags = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0", "-dir=."]
    flags += ["-s3", "-s3.config=s3.json", "-volume.max=20", "-master.volumeSizeLimitMB=64"]
    flags += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock", "-volume.minFreeSpace=0"]
    servers.start_process(weed, "server", *flags, *(f"-{name}={port}" for name, port in ports.items()))
    servers.wait_until(lambda: servers.is_port_open(ports["s3.port"]))

    def build_url(path, secret=SECRET):
        return f"s3://{KEY}:{secret}@{path}?endpoint_override=127.0.0.1:{ports['s3.port']}&scheme=http&region=us-east-1"

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        s3, _ = fs.FileSystem.from_uri(build_url("logs") + "&allow_bucket_creation=true")
        s3.create_dir("logs/scratch")
        fs.copy_files(log_with_faults.directory, "logs/day", destination_filesystem=s3, use_threads=False)
        yield SimpleNamespace(build_url=build_url, s3=s3)


def test_input_and_scratch_in_object_storage_give_the_same_report(store, log_with_faults):
    targets = [f"new=plackett-luce:temperature=2,scores={store.build_url('logs/day/scores.jsonl')}", "uniform"]
    scratch_files = []

    def list_scratch_files():
        return [
            info for info in store.s3.get_file_info(fs.FileSelector("logs/scratch", recursive=True)) if info.is_file
        ]

    report = audit(
        store.build_url("logs/day/log"),
        targets,
        by="country",
        memory="1MB",
        buckets=3,
        scratch=store.build_url("logs/scratch"),
        progress=lambda _: scratch_files.extend(list_scratch_files()),
    )
    assert_reports_equal(report, log_with_faults.report, ignored_paths=["/log/source", "/examples", "/spec"])
    assert scratch_files
    assert list_scratch_files() == []
    assert any(example.startswith("s3://logs/day/log/") for finding in report.findings for example in finding.examples)
    for output in report.to_json(), report.to_text(verbose=True):
        assert SECRET not in output
        assert KEY not in output


def test_a_task_that_outlives_its_run_leaves_no_scratch_file(store):
    tables = {"rows": pa.table({"key": [1]})}

    class EndsRunWhenWritten(dict):
        def __getitem__(self, name):
            run.close()
            return tables[name]

    with ExitStack() as run:
        scratch = run.enter_context(open_scratch_store(store.build_url("logs/scratch"), has_remote_workers=True))
        scratch.put([tables])
        scratch.put([EndsRunWhenWritten(tables)])
    with pytest.raises(AuditError, match="can't find the scratch directory"):
        scratch.put([tables])
    assert store.s3.get_file_info(fs.FileSelector("logs/scratch", recursive=True)) == []


def test_a_glob_selects_objects(store, log_with_faults):
    assert audit(store.build_url("logs/day/*/*.jsonl")).log.rows == log_with_faults.report.log.rows


@pytest.mark.parametrize(("path", "secret"), [("logs/absent", SECRET), ("logs/day/log", "wrongsecret")])
def test_an_error_names_the_object_and_no_credential(store, path, secret):
    with pytest.raises(AuditError, match=f"^s3://{path}: ") as error:
        audit(store.build_url(path, secret))
    assert secret not in str(error.value)


@pytest.mark.parametrize(("path", "row_count"), [("logs/delta", 4), ("logs/delta/item_id=a/*.parquet", 2)])
def test_delta_table_is_read_at_its_current_snapshot(store, tmp_path, path, row_count):
    rows = pa.table({"item_id": list("abab"), "propensity": [0.5] * 4, "reward": [0] * 4})
    write_deltalake(tmp_path, rows, partition_by=["item_id"])
    DeltaTable(tmp_path).update({"reward": "1"})
    store.s3.create_dir("logs/delta")
    store.s3.delete_dir_contents("logs/delta")
    fs.copy_files(tmp_path, "logs/delta", destination_filesystem=store.s3, use_threads=False)
    report = audit(store.build_url(path))
    assert (report.log.rows, report.log.mean_reward) == (row_count, 1)


def test_compaction_and_erasure_in_object_storage(store, log_with_faults, monkeypatch):
    source = store.build_url("logs/day/log")
    out = store.build_url("logs/compacted")
    # The lease of a killed run.
    store.s3.open_output_stream("logs/compacted/_lock/killed").close()
    with monkeypatch.context() as patch:
        patch.setattr("truedraw_audit.commands.compact.locks.LEASE_SECONDS", 1)
        assert compact(source, out).lines == len(log_with_faults.lines)
    report = audit(out, **log_with_faults.options)
    assert_reports_equal(report, log_with_faults.report, ignored_paths=["/log/source", "/examples"])

    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda _: compact(source, out, erase_users=["u-1"]), range(2)))
    decisions = [json.loads(line) for line in log_with_faults.lines if b'"user_id":"u-1"' in line]
    assert sorted(result.erased.get("decision", 0) for result in results) == [0, len(decisions)]
    assert [result.lines for result in results] == [0, 0]
    assert SECRET not in results[0].to_json()
    with pytest.raises(AuditError, match="overlaps the input"):
        compact(source, store.build_url("logs/day/log/compacted"))


@pytest.mark.parametrize("layout", ["partitions", "file"])
def test_monitor_reads_object_storage_and_audits_each_day_once(store, tmp_path, layout):
    get_name = daily_logs.get_partition_name if layout == "partitions" else lambda _: "log.jsonl"
    logs = daily_logs.write_files(tmp_path / "logs", daily_logs.build_records(daily_logs.serve_days(4)), get_name)
    store.s3.create_dir(f"logs/{layout}")
    fs.copy_files(logs, f"logs/{layout}", destination_filesystem=store.s3, use_threads=False)
    expected = monitor(logs, daily_logs.TARGET, history=tmp_path / "local")

    history = tmp_path / "history"
    result = monitor(store.build_url(f"logs/{layout}"), daily_logs.TARGET, history=history)
    assert [day.verdict for day in result.days] == ["pass"] * 3
    assert_reports_equal(result, expected, ignored_paths=["/history", "/source"])
    progress = []
    monitor(store.build_url(f"logs/{layout}"), daily_logs.TARGET, history=history, progress=progress.append)
    assert progress == []
    for text in (result.to_json(), *(path.read_text() for path in history.rglob("*.json"))):
        assert SECRET not in text
        assert KEY not in text


def test_monitor_rejects_a_history_in_object_storage(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(AuditError, match="history") as error:
        monitor(store.build_url("logs/day/log"), history=store.build_url("logs/history"))
    assert SECRET not in str(error.value)
    assert list(tmp_path.iterdir()) == []
