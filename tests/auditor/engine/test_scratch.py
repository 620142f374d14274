import os
import pty
import resource
import signal
import stat
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from truedraw_audit import AuditError, audit

TRUEDRAW = Path(sys.executable).with_name("truedraw")


def test_a_log_over_the_memory_budget_spills_to_a_private_directory_that_is_then_removed(log_with_faults, tmp_path):
    directory_states = []

    def record_directory_state(_progress):
        directory_states.extend((stat.S_IMODE(path.stat().st_mode), any(path.iterdir())) for path in tmp_path.iterdir())

    audit(log_with_faults.path, memory="1MB", scratch=tmp_path, progress=record_directory_state)
    assert set(directory_states) == {(0o700, True)}
    assert list(tmp_path.iterdir()) == []


def test_a_log_within_the_budget_needs_no_scratch(log_with_faults, tmp_path):
    assert audit(log_with_faults.path, scratch=tmp_path / "absent").log.rows == log_with_faults.report.log.rows


def test_rows_that_are_larger_encoded_than_as_text_spill_at_the_budget(tmp_path):
    (tmp_path / "log.csv").write_text("item,pscore,click\n" + "1,.5,0\n2,.5,1\n" * 200_000)
    (scratch := tmp_path / "scratch").mkdir()
    spill_files = []
    report = audit(
        tmp_path / "log.csv", memory="20MB", scratch=scratch, progress=lambda _: spill_files.extend(scratch.glob("*/*"))
    )
    assert spill_files
    assert (report.log.rows, report.log.mean_reward) == (400_000, pytest.approx(0.5))


def test_scratch_is_removed_after_an_error(log_with_faults, tmp_path):
    with pytest.raises(AuditError, match="no surface 'search'"):
        audit(log_with_faults.path, surface="search", memory="1MB", scratch=tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_a_missing_scratch_directory_is_named(log_with_faults, tmp_path):
    with pytest.raises(AuditError, match=r"can't use the scratch directory .*absent"):
        audit(log_with_faults.path, memory="1MB", scratch=tmp_path / "absent")


def test_a_full_scratch_disk_gives_a_one_line_error(log_with_faults, tmp_path):
    result = subprocess.run(
        [TRUEDRAW, "audit", log_with_faults.path, "--memory", "1MB", "--scratch", tmp_path],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)),
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert f"the scratch directory {tmp_path} is full" in result.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_removes_scratch_and_exits_with_status_2(log_with_faults, tmp_path, servers, signal_number):
    (tmp_path / "long.jsonl").write_bytes(b"".join(log_with_faults.lines) * 20)
    (scratch := tmp_path / "scratch").mkdir()
    command = [TRUEDRAW, "audit", tmp_path / "long.jsonl", "--memory", "1MB", "--scratch", scratch]
    with subprocess.Popen(
        command,
        # A shell's background job starts with Ctrl-C ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        servers.wait_until(lambda: any(scratch.glob("*/*")))
        process.send_signal(signal_number)
        assert process.communicate() == ("", "truedraw: interrupted\n")
    assert process.returncode == 2
    assert list(scratch.iterdir()) == []


def test_progress_goes_to_a_terminal_and_not_to_stdout(log_with_faults):
    master_fd, terminal_fd = pty.openpty()
    command = [TRUEDRAW, "audit", log_with_faults.path, "--format", "json"]
    terminal_output = b""
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal_fd, env=environment) as process:
        os.close(terminal_fd)
        output = process.stdout.read()
        with suppress(OSError):
            while block := os.read(master_fd, 4_096):
                terminal_output += block
    os.close(master_fd)
    assert b"Auditing" in terminal_output
    assert b"%" in terminal_output
    assert output.startswith(b"{")
