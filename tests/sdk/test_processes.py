"""Forks, threads, kills and exits, with real processes and files."""

import asyncio
import json
import signal
import subprocess
import sys
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest

from truedraw import BackgroundSink, DecisionLogger, FileSink, Softmax
from truedraw_audit import audit

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and signals")

SINKS = ['FileSink("logs")', 'BackgroundSink(FileSink("logs"))']


def group_by_producer(records):
    groups = defaultdict(list)
    for record in records:
        groups[record.producer].append(record)
    return list(groups.values())


@pytest.mark.parametrize("fork", ["os.fork", "ctypes.PyDLL(None).fork"], ids=["python", "c"])
@pytest.mark.parametrize("sink", SINKS)
def test_a_logger_built_before_a_fork_becomes_a_producer_in_each_worker(tmp_path, run_script, read_records, sink, fork):
    run_script(f"""
        import ctypes, time
        # A fork from C hangs the child if another thread has just asked for the GIL. With this, none asks.
        sys.setswitchinterval(1000)
        log = DecisionLogger(Softmax(1), {sink})
        log.decide("before", range(9), [0] * 9)
        log.flush(50)
        time.sleep(0.05)
        for worker in range(4):
            if {fork}() == 0:
                for request in range(100):
                    log.decide(f"{{worker}}-{{request}}", range(9), [0] * 9)
                sys.exit(log.close(50).delivered != 100)
        assert [os.wait()[1] for _ in range(4)] == [0] * 4
        log.decide("after", range(9), [0] * 9)
    """)
    decisions = read_records(tmp_path / "logs", "decision")
    assert len(decisions) == len({record.request_id for record in decisions}) == 402
    producers = group_by_producer(decisions)
    assert sorted([record.seq for record in records] for records in producers) == [[0, 1]] + [list(range(100))] * 4
    assert len({tuple(record.items[0] for record in records) for records in producers}) == 5
    assert sorted(record.counts["decision"] for record in read_records(tmp_path / "logs", "close")) == [
        2,
        100,
        100,
        100,
        100,
    ]
    assert len(list((tmp_path / "logs").iterdir())) == 5


@pytest.mark.parametrize("sink", SINKS)
def test_a_fork_while_other_threads_are_logging_neither_hangs_nor_duplicates(tmp_path, run_script, read_records, sink):
    run_script(f"""
        import signal, threading
        log = DecisionLogger(Softmax(1), {sink})
        stop = threading.Event()
        def serve():
            while not stop.is_set():
                log.decide(None, ["a"], [0])
        threads = [threading.Thread(target=serve) for _ in range(2)]
        [thread.start() for thread in threads]
        for child in range(10):
            if os.fork() == 0:
                signal.alarm(55)
                log.decide(None, ["a"], [0])
                os._exit(log.close(50).delivered != 1)
        stop.set()
        [thread.join() for thread in threads]
        assert [os.wait()[1] for _ in range(10)] == [0] * 10
    """)
    decisions = read_records(tmp_path / "logs", "decision")
    assert len({record.request_id for record in decisions}) == len(decisions)
    assert len(group_by_producer(decisions)) == 11


def test_no_acknowledged_record_is_lost_or_duplicated_by_repeated_kills(tmp_path, build_command):
    command = build_command("""
        import time
        log = DecisionLogger(Softmax(1), FileSink("logs", max_bytes=300_000))
        acknowledged = os.open("acknowledged", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        for kill_index in range(25):
            ready, signal_ready = os.pipe()
            if (child := os.fork()) == 0:
                while True:
                    decision = log.decide(None, range(3000), [0.0] * 3000)
                    if decision.logged:
                        os.write(acknowledged, f"{decision.request_id:63}\\n".encode())
                        os.write(signal_ready, b".")
            os.read(ready, 1)
            time.sleep(kill_index / 10_000)
            os.kill(child, 9)
            assert os.wait()[1] == 9
    """)
    subprocess.run(command, check=True, timeout=60)
    # Only a file's last line can be truncated, and it was never acknowledged.
    lines = [line for path in (tmp_path / "logs").iterdir() for line in path.read_bytes().split(b"\n")[:-1]]
    record_counts = Counter(json.loads(line)["request_id"] for line in lines)
    acknowledged = (tmp_path / "acknowledged").read_text().split()
    assert len(acknowledged) >= 25
    assert set(acknowledged) <= set(record_counts)
    assert set(record_counts.values()) == {1}
    report = audit(tmp_path / "logs")
    assert report.log.rows == len(record_counts)
    assert {finding.code: finding.status for finding in report.findings}["lost-records"] == "pass"


@pytest.mark.parametrize("last_statement", ["pass", "raise RuntimeError"])
@pytest.mark.parametrize("sink", SINKS)
def test_an_exit_without_close_delivers_everything_and_a_close_record(
    tmp_path, run_script, read_records, sink, last_statement
):
    code = f"""
        log = DecisionLogger(Softmax(1), {sink})
        for request in range(500):
            log.decide(request, ["a"], [0])
        {last_statement}
    """
    run_script(code, expected_status=int(last_statement != "pass"))
    *decisions, close = read_records(tmp_path / "logs")
    assert len(decisions) == close.counts["decision"] == 500


@pytest.mark.parametrize("sink", SINKS)
def test_a_logger_that_is_collected_before_the_exit_loses_no_record(tmp_path, run_script, read_records, sink):
    run_script(f"""
        def main():
            log = DecisionLogger(Softmax(1), {sink})
            for request in range(500):
                log.decide(request, ["a"], [0])
        main()
    """)
    assert [record.seq for record in read_records(tmp_path / "logs", "decision")] == list(range(500))


def test_workers_continue_in_new_files_when_the_directory_is_removed(tmp_path, run_script, read_records):
    run_script("""
        import multiprocessing, shutil
        log = DecisionLogger(Softmax(1), FileSink("logs"))
        barrier = multiprocessing.get_context("fork").Barrier(5, action=lambda: shutil.rmtree("logs"))
        for worker in range(4):
            if os.fork() == 0:
                for request in range(100):
                    if request == 40:
                        barrier.wait()
                    assert log.decide(None, ["a", "b"], [0, 0]).logged
                sys.exit()
        barrier.wait()
        assert [os.wait()[1] for _ in range(4)] == [0] * 4
    """)
    producers = group_by_producer(read_records(tmp_path / "logs", "decision"))
    assert [[record.seq for record in records] for records in producers] == [list(range(40, 100))] * 4
    assert [record.counts["decision"] for record in read_records(tmp_path / "logs", "close")] == [100] * 4


@pytest.mark.parametrize("sink", ["FailingSink()", "BackgroundSink(FailingSink())"])
def test_a_sink_that_always_raises_logs_warnings_and_does_not_end_the_process(run_script, sink):
    result = run_script(f"""
        class FailingSink:
            def write(self, *record):
                raise OSError("down")
            flush = close = write
        log = DecisionLogger(Softmax(1), {sink})
        print({{log.decide(request, ["a"], [0]).item for request in range(200)}}, log.flush(50).failed)
    """)
    assert result.stdout == "{'a'} 200\n"
    assert result.stderr.count("a record was lost: OSError: down") == 1
    assert "Traceback" not in result.stderr


def test_a_multiprocessing_child_empties_its_queue_before_it_ends(tmp_path, run_script, read_records):
    run_script("""
        import multiprocessing, time
        class SlowSink(FileSink):
            def write(self, line, key):
                time.sleep(0.002)
                super().write(line, key)
        log = DecisionLogger(Softmax(1), BackgroundSink(SlowSink("logs")))
        child = multiprocessing.get_context("fork").Process(target=lambda: [log.reward(n, 1) for n in range(50)])
        child.start()
        child.join()
    """)
    assert Counter(record.type for record in read_records(tmp_path / "logs")) == {"reward": 50, "close": 1}


def test_a_signal_handler_may_close_the_logger_in_mid_request(tmp_path, build_command, read_records):
    code = """
        import signal
        log = DecisionLogger(Softmax(1), FileSink("logs"))
        signal.signal(signal.SIGTERM, lambda *_: (log.close(), sys.exit(0)))
        log.decide(None, ["a"], [0])
        print(flush=True)
        while True:
            log.decide(None, ["a"], [0])
    """
    with subprocess.Popen(build_command(code), stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            time.sleep(0.01)
            process.send_signal(signal.SIGTERM)
            assert process.wait(20) == 0
        finally:
            process.kill()
    (close,) = read_records(tmp_path / "logs", "close")
    assert close.counts["decision"] - len(read_records(tmp_path / "logs", "decision")) in (0, 1)


@pytest.mark.parametrize("wrap", [lambda sink: sink, BackgroundSink], ids=["direct", "background"])
def test_eight_threads_write_every_record_once(tmp_path, read_records, wrap):
    with DecisionLogger(Softmax(1), wrap(FileSink(tmp_path, max_bytes=50_000))) as log, ThreadPoolExecutor(8) as pool:
        served = list(pool.map(lambda request: log.decide(request, range(5), [request % 3, 0, 1, 2, 3]), range(3000)))
    decisions = read_records(tmp_path, "decision")
    assert sorted(record.seq for record in decisions) == list(range(3000))
    assert {int(r.request_id): (int(r.items[0]), r.propensities[0]) for r in decisions} == {
        decision.request_id: (decision.item, decision.propensity) for decision in served
    }
    assert log.stats().delivered == 3000


def test_asyncio_tasks_and_their_threads_share_a_logger(tmp_path, read_records):
    async def handle(log, request):
        decision = log.decide(request, ["a", "b"], [0, 1])
        await asyncio.to_thread(log.reward, request, 1, item=decision.item)

    async def serve():
        with DecisionLogger(Softmax(1), BackgroundSink(FileSink(tmp_path))) as log:
            await asyncio.gather(*(handle(log, request) for request in range(300)))

    asyncio.run(serve())
    drawn = {record.request_id: record.items[0] for record in read_records(tmp_path, "decision")}
    assert len(drawn) == 300
    assert {record.request_id: record.item for record in read_records(tmp_path, "reward")} == drawn
