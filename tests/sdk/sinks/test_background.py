import sys
import threading

import numpy as np
import pytest

from truedraw import BackgroundSink, DecisionLogger, RewardLogger, Softmax, Stats
from truedraw.testing import MemorySink


class BlockedSink(MemorySink):
    def __init__(self):
        super().__init__()
        self.release = threading.Event()

    def write(self, line, key):
        self.release.wait()
        super().write(line, key)


@pytest.fixture
def blocked_sink():
    sink = BlockedSink()
    yield sink
    sink.release.set()


def test_a_stalled_sink_blocks_no_request_and_drops_are_counted(blocked_sink):
    queue = BackgroundSink(blocked_sink, max_records=10)
    log = RewardLogger(queue)
    assert [log.reward(request, 1) for request in range(25)] == [True] * 10 + [False] * 15
    assert log.flush(timeout=0.02) == Stats(delivered=0, failed=15, pending=10, degraded=0, errors=1)
    assert queue.dropped == 15
    threading.Timer(0.05, blocked_sink.release.set).start()
    assert log.close() == Stats(delivered=10, failed=15, pending=0, degraded=0, errors=1)
    assert [record["seq"] for record in blocked_sink.rewards] == list(range(10))
    assert blocked_sink.records[-1]["counts"]["reward"] == 25


def test_the_queue_is_bounded_in_bytes_too(blocked_sink):
    log = RewardLogger(BackgroundSink(blocked_sink, max_bytes=25_000))
    assert [log.reward("x" * 10_000, 1) for _ in range(4)] == [True, True, False, False]


def test_close_times_out_on_a_blocked_sink_and_reports_pending_records(blocked_sink, caplog):
    queue = BackgroundSink(blocked_sink)
    log = RewardLogger(queue)
    log.reward("r", 1)
    assert log.close(timeout=0.02) == Stats(delivered=0, failed=0, pending=1, degraded=0, errors=1)
    assert "BlockedSink is stalled" in caplog.text
    with pytest.raises(TimeoutError):
        queue.flush(timeout=0.01)
    blocked_sink.release.set()
    queue.flush()
    assert log.stats().delivered == 1


@pytest.mark.parametrize("last_call", ["close(timeout=0.05)", "stats()"], ids=["closed", "left open"])
def test_a_sink_that_hangs_does_not_keep_the_process_alive(run_script, last_call):
    result = run_script(f"""
        import threading
        class HungSink:
            def write(self, line, key):
                threading.Event().wait()
        log = RewardLogger(BackgroundSink(HungSink()))
        log.reward("r", 1)
        print(log.{last_call}.pending)
    """)
    assert result.stdout == "1\n"
    assert "HungSink is stalled" in result.stderr


@pytest.mark.parametrize("error", [OSError("down"), SystemExit()], ids=repr)
def test_failures_behind_the_queue_reach_the_logger_that_wrote_the_record(sink, error):
    queue, events = BackgroundSink(sink), []
    failing_log, other_log = RewardLogger(queue, on_event=events.append), RewardLogger(queue)
    sink.error = error
    assert failing_log.reward("r", 1)
    assert (failing_log.flush().failed, [event.counter for event in events]) == (1, ["failed"])
    sink.error = None
    failing_log.close()
    other_log.reward("r", 1)
    assert other_log.close() == Stats(delivered=1, failed=0, pending=0, degraded=0, errors=0)


def test_a_loss_behind_a_users_wrapper_is_logged(sink, caplog):
    queue = BackgroundSink(sink)
    sink.error = OSError("down")
    queue.write(b"{}\n", "key")
    queue.close()
    assert "a record was lost: OSError: down" in caplog.text


def test_the_record_holds_the_values_at_the_call(blocked_sink):
    scores, context = np.array([1.0, 2.0]), {"tags": ["new"]}
    with DecisionLogger(Softmax(1), BackgroundSink(blocked_sink)) as log:
        log.decide("r", ["a", "b"], scores, context=context).items.clear()
        scores[:] = 0
        context["tags"].clear()
        blocked_sink.release.set()
    (record,) = blocked_sink.decisions
    assert (record["scores"], record["context"], len(record["items"])) == ([1, 2], {"tags": ["new"]}, 1)


def test_close_ends_the_thread_and_closes_the_wrapped_sink(sink):
    closing_threads = []
    sink.close = lambda: closing_threads.append(threading.current_thread())
    with RewardLogger(BackgroundSink(sink)) as log:
        log.reward("r", 1)
    (thread,) = closing_threads
    thread.join(10)
    assert not thread.is_alive()


@pytest.mark.skipif(sys.platform != "linux", reason="reads the resident size from /proc")
@pytest.mark.parametrize(
    ("settings", "max_bytes", "call"),
    [
        ("", 64 * 2**20, "log.decide(None, candidates, scores)"),
        (", max_records=10**9, max_bytes=2**24", 2**24, "log.reward(request, 1)"),
    ],
    ids=["defaults", "small records"],
)
def test_a_full_queue_takes_at_most_twice_its_bound(run_script, settings, max_bytes, call):
    result = run_script(f"""
        import mmap, threading
        class HungSink:
            def write(self, line, key):
                threading.Event().wait()
        def read_resident_bytes():
            return int(open("/proc/self/statm").read().split()[1]) * mmap.PAGESIZE
        log = DecisionLogger(Softmax(1), BackgroundSink(HungSink(){settings}))
        candidates, scores = list("abcd"), [0.1, 0.2, 0.3, 0.4]
        initial_bytes = read_resident_bytes()
        request = 0
        while not log.stats().failed:
            for request in range(request, request + 1000):
                {call}
        print(read_resident_bytes() - initial_bytes, flush=True)
        os._exit(0)
    """)
    assert max_bytes / 2 < int(result.stdout) <= 2 * max_bytes
