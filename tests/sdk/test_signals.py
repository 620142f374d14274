"""Exceptions that a signal handler raises while a logger is writing."""

import gc
import itertools
import json
import os
import signal
import sys
import threading
import time
from contextlib import contextmanager
from functools import partial

import pytest

from truedraw import BackgroundSink, DecisionLogger, FileSink, RewardLogger, Softmax, StreamSink
from truedraw.testing import MemorySink

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs SIGALRM")


class RequestTimeoutError(Exception):
    pass


def raise_timeout(signal_number, frame, error_type=TimeoutError):
    raise error_type("request timed out")


def raise_after_deleting_arguments(signal_number, frame):
    del signal_number, frame
    raise TimeoutError("request timed out")


def raise_after_uninstalling(*arguments):
    signal.signal(signal.SIGALRM, signal.SIG_IGN)
    raise TimeoutError("request timed out")


@contextmanager
def install_alarm(handler=raise_timeout, seconds=0.0):
    previous_handler = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)


def wait_for_alarm(*arguments):
    signal.setitimer(signal.ITIMER_REAL, 0.001)
    time.sleep(20)


@pytest.mark.parametrize(
    "handler",
    [
        raise_timeout,
        partial(raise_timeout, error_type=RequestTimeoutError),
        partial(raise_timeout, error_type=KeyboardInterrupt),
        raise_after_deleting_arguments,
        raise_after_uninstalling,
    ],
)
def test_a_timeout_during_a_write_reaches_the_caller_and_the_record_counts_as_failed(log, sink, handler):
    sink.write = wait_for_alarm
    with install_alarm(handler), pytest.raises(BaseException, match="request timed out"):
        log.decide("r", ["a"], [0])
    del sink.write
    assert log.decide("next", ["a"], [0]).logged
    assert (log.stats().delivered, log.stats().failed, log.stats().pending) == (1, 1, 0)


def test_a_timeout_that_the_sink_wraps_reaches_the_caller(log, sink):
    def write(line, key):
        try:
            wait_for_alarm()
        except OSError as error:
            raise ConnectionError("wrapped") from error

    sink.write = write
    with install_alarm(), pytest.raises(TimeoutError, match="request timed out"):
        log.reward("r", 1)
    del sink.write


def test_a_timeout_in_the_event_hook_or_in_flush_reaches_the_caller(sink):
    hooks = [wait_for_alarm]
    log = RewardLogger(sink, on_event=lambda event: hooks and hooks.pop()())
    sink.flush = wait_for_alarm
    with install_alarm():
        with pytest.raises(TimeoutError):
            log.reward("r", 1)
        with pytest.raises(TimeoutError):
            log.flush()
    del sink.flush


def test_a_sinks_own_timeout_does_not_reach_a_caller_that_is_handling_a_signals():
    sink = MemorySink()
    sink.error = TimeoutError("the socket timed out")
    with install_alarm(), pytest.raises(TimeoutError, match="request timed out"):
        try:
            wait_for_alarm()
        finally:
            is_logged = RewardLogger(sink).reward("fallback", 1)
            sink.error = None
    assert not is_logged


@pytest.mark.parametrize("batch_size", [None, 3])
def test_a_timeout_on_a_full_pipe_reaches_the_caller_and_the_next_record_is_intact(batch_size):
    reader, writer = os.pipe()
    candidates = ["x" * 200_000]
    with os.fdopen(writer, "wb") as stream, DecisionLogger(Softmax(1), StreamSink(stream)) as log:
        with install_alarm(seconds=0.5), pytest.raises(TimeoutError):
            if batch_size is None:
                log.decide("r", candidates, [0])
            else:
                log.decide_batch(range(batch_size), candidates, [[0]] * batch_size)
        output = os.read(reader, 2**20)
        assert log.reward("next", 1)
        assert json.loads((output + os.read(reader, 2**20)).splitlines()[1])["request_id"] == "next"
    os.close(reader)
    assert (log.stats().failed, log.stats().pending) == (batch_size or 1, 0)


@pytest.mark.parametrize("wrap", [lambda sink: sink, BackgroundSink], ids=["direct", "background"])
def test_timeouts_at_arbitrary_points_leave_no_lock_held_and_lose_no_logged_record(tmp_path, read_records, wrap):
    log = RewardLogger(wrap(FileSink(tmp_path)))
    log.reward("first", 1)
    request_ids = itertools.count()
    logged_ids = []
    gc.collect()  # an exception in a finalizer would be ignored
    with install_alarm():
        for index in range(1000):
            try:
                signal.setitimer(signal.ITIMER_REAL, (20 + index % 100) * 1e-6)
                for request_id in itertools.islice(request_ids, 10_000):
                    if log.reward(request_id, 1):
                        logged_ids.append(str(request_id))
            except TimeoutError:
                pass
    closer = threading.Thread(target=log.close, daemon=True)
    closer.start()
    closer.join(30)
    assert (len(read_records(tmp_path, "close")), log.stats().errors) == (1, 0)
    assert set(logged_ids) <= {record.request_id for record in read_records(tmp_path, "reward")}
