"""Every line is compacted exactly once, whatever happens to the input and to the runs."""

import gzip
import itertools
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

from tests.auditor.commands.compact.logs import (
    build_records,
    list_record_keys,
    read_all_files,
    read_rows,
    to_lines,
    write_lines,
)
from truedraw import DecisionLogger, FileSink, Softmax
from truedraw_audit import compact
from truedraw_audit.commands.compact import compactor
from truedraw_audit.commands.compact.store import Store

RECORDS = build_records(60)
LINES = to_lines(RECORDS)


def assert_has_each_record_once(directory, records=RECORDS):
    assert list_record_keys(read_rows(directory)) == list_record_keys(records)


def test_second_run_changes_nothing_and_a_new_file_is_added(tmp_path):
    write_lines(tmp_path / "logs/a", LINES[:40])
    compact(tmp_path / "logs", tmp_path / "out")
    files = read_all_files(tmp_path / "out")
    result = compact(tmp_path / "logs", tmp_path / "out")
    assert (result.compacted_files, result.unchanged_files, result.lines) == (0, 1, 0)
    assert read_all_files(tmp_path / "out") == files
    (tmp_path / "logs/a").unlink()
    write_lines(tmp_path / "logs/b", LINES[40:])
    assert compact(tmp_path / "logs", tmp_path / "out").lines == len(LINES) - 40
    assert_has_each_record_once(tmp_path / "out")


def test_appended_renamed_and_compressed_file_is_continued(tmp_path):
    banner = b"starting\n"
    live_path = write_lines(tmp_path / "logs/app.log", [banner, *LINES[:20]])
    compact(tmp_path / "logs", tmp_path / "out", chunk_bytes=3_000)
    write_lines(tmp_path / "logs/app.log.1.gz", [gzip.compress(b"".join([banner, *LINES[:50]]))])
    write_lines(live_path, [banner, *LINES[50:]])
    result = compact(tmp_path / "logs", tmp_path / "out", chunk_bytes=5_000)
    assert (result.verdict, result.lines) == ("pass", len(LINES) - 20 + 1)
    shutil.move(tmp_path / "logs", tmp_path / "moved")
    assert compact(tmp_path / "moved", tmp_path / "out").lines == 0
    rows = [row for row in read_rows(tmp_path / "out") if not row["rejection"]]
    assert list_record_keys(rows) == list_record_keys(RECORDS)
    assert sorted(row["source_line"] for row in rows) == sorted([*range(2, 52), *range(2, len(LINES) - 48)])


def test_edited_file_is_left_out_with_a_warning(tmp_path):
    path = write_lines(tmp_path / "log", LINES)
    compact(path, tmp_path / "out")
    write_lines(path, LINES[:10] + LINES[11:])
    result = compact(path, tmp_path / "out")
    assert (result.verdict, result.edited_files) == ("warn", [str(path)])
    assert_has_each_record_once(tmp_path / "out")


def test_file_of_a_running_logger_is_left_out_until_it_closes(tmp_path):
    with DecisionLogger(Softmax(1.0), FileSink(tmp_path / "logs", max_bytes=2_000), salt="salt") as logger:
        for index in range(20):
            logger.decide(f"r{index}", ["a", "b"], [1.0, 2.0])
        *rotated_paths, live_path = sorted((tmp_path / "logs").iterdir())
        result = compact(tmp_path / "logs", tmp_path / "out")
        assert (result.compacted_files, result.open_files) == (len(rotated_paths), [str(live_path)])
        assert str(live_path.name) in result.to_text(width=300)
    assert compact(tmp_path / "logs", tmp_path / "out").open_files == []
    assert len(read_rows(tmp_path / "out")) == 21


@pytest.mark.parametrize("content", [b"".join(LINES), gzip.compress(b"".join(LINES))], ids=["plain", "gzip"])
def test_file_that_ends_within_a_line_is_left_out_until_it_is_complete(tmp_path, content):
    path = write_lines(tmp_path / "log", [content[:-30]])
    assert compact(path, tmp_path / "out").open_files == [str(path)]
    assert read_rows(tmp_path / "out") == []
    compact(write_lines(path, [content]), tmp_path / "out")
    assert_has_each_record_once(tmp_path / "out")


def test_old_files_with_a_truncated_last_line_are_compacted(tmp_path):
    for name, lines in {"a": [*LINES[:5], LINES[5][:30]], "b": [LINES[6][:30]], "empty": []}.items():
        os.utime(write_lines(tmp_path / "logs" / name, lines), (0, 0))
    compact(tmp_path / "logs", tmp_path / "out")
    raw_lines = [row["raw"] for row in read_rows(tmp_path / "out") if row["rejection"]]
    assert raw_lines == [LINES[5][:30] + b"\n", LINES[6][:30] + b"\n"]


def test_line_that_is_completed_after_its_compaction_is_added_whole(tmp_path):
    path = write_lines(tmp_path / "log", [*LINES[:5], LINES[5][:30]])
    os.utime(path, (0, 0))
    compact(path, tmp_path / "out")
    assert compact(write_lines(path, LINES), tmp_path / "out").lines == len(LINES) - 5
    rows = [row for row in read_rows(tmp_path / "out") if not row["rejection"]]
    assert list_record_keys(rows) == list_record_keys(RECORDS)
    assert sorted(row["source_line"] for row in rows) == list(range(1, len(LINES) + 1))


def test_run_that_stops_before_any_write_or_move_is_completed_by_the_next(tmp_path, monkeypatch):
    """A new file and an erasure, in several transactions. The store has no cleanup code, so an exception is a crash."""
    records = build_records(12)
    decisions = [record for record in records if record["type"] == "decision"]
    records = [record | {"timestamp": decisions[0]["timestamp"]} for record in records]
    lines = to_lines(records)
    options = {"erase_users": [decision["user_id"] for decision in decisions[::2]], "workers": 1}
    write_lines(tmp_path / "logs/a", lines[:8])
    compact(tmp_path / "logs", tmp_path / "initial")
    write_lines(tmp_path / "logs/b", lines[8:])
    compact(tmp_path / "logs", shutil.copytree(tmp_path / "initial", tmp_path / "expected"), **options)
    monkeypatch.setattr(compactor, "_TRANSACTION_BYTES", 1)

    def build_failing_method(method, step_indices, failing_index):
        def run_step(*arguments):
            if next(step_indices) == failing_index:
                raise KeyboardInterrupt
            method(*arguments)

        return run_step

    for failing_index in itertools.count():
        out = shutil.copytree(tmp_path / "initial", tmp_path / f"out{failing_index}")
        step_indices = itertools.count()
        with monkeypatch.context() as patch:
            for name in "_write_file", "_move_file":
                patch.setattr(Store, name, build_failing_method(getattr(Store, name), step_indices, failing_index))
            try:
                compact(tmp_path / "logs", out, **options)
                break
            except KeyboardInterrupt:
                pass
        compact(tmp_path / "logs", out, **options)
        assert read_rows(out) == read_rows(tmp_path / "expected")
        assert list((out / "_staging").iterdir()) == []
    assert failing_index >= 12


def test_killed_run_publishes_nothing_and_two_waiting_runs_add_each_line_once(tmp_path):
    write_lines(tmp_path / "logs/a", LINES[:40])
    write_lines(tmp_path / "logs/b", LINES[40:])
    code = "import time, truedraw_audit as t; t.compact('logs', 'out', progress=lambda _: (print(), time.sleep(300)))"
    with (
        ThreadPoolExecutor(2) as pool,
        subprocess.Popen([sys.executable, "-uc", code], cwd=tmp_path, stdout=subprocess.PIPE) as process,
    ):
        try:
            assert process.stdout.readline()
            futures = [pool.submit(compact, tmp_path / "logs", tmp_path / "out") for _ in range(2)]
            with pytest.raises(TimeoutError):
                futures[0].result(timeout=0.5)
            assert list((tmp_path / "out/_staging").iterdir())
            assert read_rows(tmp_path / "out") == []
        finally:
            process.kill()
    assert process.returncode == -signal.SIGKILL
    assert sorted(future.result().lines for future in futures) == [0, len(LINES)]
    assert_has_each_record_once(tmp_path / "out")


def test_tasks_run_in_other_processes(tmp_path):
    path = write_lines(tmp_path / "log", LINES)
    with ProcessPoolExecutor(1) as executor:
        compact(path, tmp_path / "out", executor=executor, erase_users=["nobody"])
    assert_has_each_record_once(tmp_path / "out")
