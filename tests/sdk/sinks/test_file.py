import json
import shutil
import sys
import time

import pytest

from truedraw import ConfigurationError, DecisionLogger, FileSink, RewardLogger, Softmax


def test_files_rotate_by_size_and_sort_in_the_order_written(tmp_path, read_records):
    with RewardLogger(FileSink(tmp_path, max_bytes=1000)) as log:
        for request in range(50):
            log.reward(request, 1)
    sizes = [path.stat().st_size for path in sorted(tmp_path.iterdir())]
    assert all(800 < size <= 1000 for size in sizes[:-1])
    assert len(sizes) > 5
    assert [record.seq for record in read_records(tmp_path, "reward")] == list(range(50))


def test_files_rotate_by_age_and_a_record_over_the_size_gets_its_own(tmp_path):
    age_limited, size_limited = (
        FileSink(tmp_path / "age_limited", max_age=0.01),
        FileSink(tmp_path / "size_limited", max_bytes=1),
    )
    for sink in (age_limited, size_limited, age_limited, size_limited):
        sink.write(b"{}\n", "key")
        time.sleep(0.02)
    assert [path.read_bytes() for path in tmp_path.glob("*/*")] == [b"{}\n"] * 4


def test_no_record_goes_to_a_removed_file(tmp_path, read_records):
    with RewardLogger(FileSink(tmp_path / "logs")) as log:
        log.reward("before", 1)
        shutil.rmtree(tmp_path / "logs")
        assert log.reward("after", 1)
    reward, close = read_records(tmp_path / "logs")
    assert (reward.request_id, reward.seq, close.counts["reward"]) == ("after", 1, 2)


def test_a_directory_that_cannot_be_recreated_is_a_counted_loss(tmp_path):
    directory = tmp_path / "logs"
    with RewardLogger(FileSink(directory)) as log:
        directory.rmdir()
        directory.touch()
        assert not log.reward("blocked", 1)
        directory.unlink()
        assert log.reward("free", 1)
    assert (log.stats().delivered, log.stats().failed) == (1, 1)


@pytest.mark.skipif(sys.platform == "win32", reason="needs resource limits")
def test_a_disk_that_fills_and_is_freed_leaves_whole_records_and_a_gap(tmp_path, run_script, read_records):
    """The kernel treats a file size limit as it does a full disk: a short write, then errors."""
    result = run_script("""
        import json, resource
        log = RewardLogger(FileSink("logs"))
        original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, original_limits[1]))
        logged = [log.reward(request, 1) for request in range(30)]
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
        logged += [log.reward(request, 1) for request in range(30, 40)]
        print(json.dumps([logged, log.close().failed]))
    """)
    logged, failed = json.loads(result.stdout)
    assert logged.count(False) == failed > 10
    assert all(logged[30:])
    assert [record.seq for record in read_records(tmp_path / "logs", "reward")] == [
        seq for seq in range(40) if logged[seq]
    ]
    assert result.stderr.count("is the disk full?") == 1


def test_loggers_can_share_a_sink_and_close_one_at_a_time(tmp_path, read_records):
    sink = FileSink(tmp_path)
    with RewardLogger(sink) as rewards:
        with DecisionLogger(Softmax(1), sink) as log:
            log.decide("r", ["a"], [0])
        assert rewards.reward("r", 1)
    assert [record.type for record in read_records(tmp_path)] == ["decision", "close", "reward", "close"]


def test_a_relative_directory_is_resolved_at_construction_and_its_files_are_not_public(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sink = FileSink("logs")
    monkeypatch.chdir(tmp_path / "logs")
    sink.write(b"{}\n", "key")
    (path,) = (tmp_path / "logs").glob("*.jsonl")
    assert path.stat().st_mode & 0o007 == 0


def test_an_invalid_directory_is_rejected_at_construction(tmp_path):
    (tmp_path / "file").touch()
    for directory in (tmp_path / "file", "", None, "s3://bucket/logs"):
        with pytest.raises(ConfigurationError, match="directory"):
            FileSink(directory)
