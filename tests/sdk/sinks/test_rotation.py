"""FileSink while another process rotates its files."""

import gzip
import json
import os
import shutil
import subprocess
import threading

import pytest

from truedraw import DecisionLogger, FileSink, RewardLogger, Softmax
from truedraw.sinks import file_identity
from truedraw_audit import audit

LOGROTATE = shutil.which("logrotate", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
needs_logrotate = pytest.mark.skipif(LOGROTATE is None and "CI" not in os.environ, reason="needs logrotate")


def run_logrotate(directory, *directives):
    config = directory.parent / "logrotate.conf"
    config.write_text(f"{directory}/*.jsonl {{\n" + "\n".join(["rotate 100", "notifempty", *directives]) + "\n}\n")
    config.chmod(0o644)
    directory.chmod(0o755)
    subprocess.run([LOGROTATE, "--force", "--state", directory.parent / "state", config], check=True, timeout=60)


def read_request_ids(directory):
    """Return the request id of every complete line in every file, including compressed ones."""
    contents = [gzip.decompress(p.read_bytes()) if p.suffix == ".gz" else p.read_bytes() for p in directory.iterdir()]
    records = [json.loads(line) for content in contents for line in content.split(b"\n")[:-1]]
    return [record["request_id"] for record in records if "request_id" in record]


@pytest.mark.parametrize("has_statx", [True, False])
@pytest.mark.parametrize("is_removed", [True, False])
def test_the_sink_leaves_a_file_whose_name_was_taken(tmp_path, monkeypatch, has_statx, is_removed):
    if not has_statx:
        monkeypatch.setattr(file_identity, "_statx", None)
    with DecisionLogger(Softmax(1), FileSink(tmp_path)) as log:
        log.reward("before", 1)
        (path,) = tmp_path.iterdir()
        rotated_path = path.rename(path.with_suffix(".1"))
        path.touch()
        if is_removed:
            rotated_path.unlink()
        assert all(decision.logged for decision in log.decide_batch(["x", "y"], ["a"], [[0], [0]]))
        assert log.reward("z", 1)
    assert sorted(read_request_ids(tmp_path)) == (["x", "y", "z"] if is_removed else ["before", "x", "y", "z"])
    assert is_removed or rotated_path.read_text().count("\n") == 1
    assert log.stats().errors == 0


@needs_logrotate
def test_create_and_compress_under_load_lose_no_delivered_record(tmp_path):
    directory = tmp_path / "logs"
    log = RewardLogger(FileSink(directory))
    stop = threading.Event()
    has_written = threading.Event()
    logged_ids = []

    def write_rewards():
        while not stop.wait(0.0001):
            request_id = str(len(logged_ids))
            assert log.reward(request_id, 1)
            logged_ids.append(request_id)
            has_written.set()

    writer = threading.Thread(target=write_rewards)
    writer.start()
    try:
        for _ in range(8):
            assert has_written.wait(20)
            run_logrotate(directory, "create", "compress")
            has_written.clear()
    finally:
        stop.set()
        writer.join()
    assert log.close().delivered == len(logged_ids)
    assert len(list(directory.glob("*.gz"))) >= 8
    assert set(read_request_ids(directory)) == set(logged_ids)


@needs_logrotate
def test_the_audit_reads_a_rotated_directory_in_full(tmp_path):
    directory = tmp_path / "logs"
    with DecisionLogger(Softmax(1), FileSink(directory), salt="rotation") as log:
        for request in range(900):
            log.decide(request, ["a", "b"], [0, 1])
            log.reward(request, request % 2)
            if request in (300, 600):
                run_logrotate(directory, "create", "compress" if request == 300 else "nocompress")
    report = audit(directory)
    assert (report.verdict, report.log.rows) == ("pass", 900)


@needs_logrotate
def test_copytruncate_is_reported_and_later_records_are_intact(tmp_path, caplog):
    directory = tmp_path / "logs"
    log = RewardLogger(FileSink(directory))
    for request in range(20):
        assert log.reward(request, 1)
        if request == 9:
            run_logrotate(directory, "copytruncate")
    stats = log.close()
    assert (stats.delivered, stats.errors) == (20, 1)
    assert "copytruncate" in caplog.text
    assert sorted(map(int, read_request_ids(directory))) == list(range(20))


def test_records_written_between_a_copy_and_its_truncation_are_a_gap_in_the_audit(tmp_path):
    with DecisionLogger(Softmax(1), FileSink(tmp_path), salt="rotation") as log:
        log.decide_batch(range(300), ["a", "b"], [[0, 1]] * 300)
        (path,) = tmp_path.iterdir()
        shutil.copy(path, tmp_path / "copy.jsonl")
        log.decide_batch(range(300, 400), ["a", "b"], [[0, 1]] * 100)
        os.truncate(path, 0)
    (finding,) = [finding for finding in audit(tmp_path).findings if finding.code == "lost-records"]
    assert (finding.status, finding.value, log.stats().errors) == ("fail", 0.25, 1)
