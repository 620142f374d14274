"""A bounded queue and a worker thread in front of a sink that may block."""

import queue
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, wait
from typing import NamedTuple

from truedraw import lifecycle
from truedraw.config_validation import validate_count
from truedraw.delivery_stats import DeliveryCounters
from truedraw.locks import create_lock
from truedraw.sinks.base import (
    DEFAULT_TIMEOUT,
    DeliveryCallback,
    QueueingSink,
    Sink,
    flush_sink,
    is_batch_sink,
    submit_record,
    validate_sink,
    write_lines,
)

# Counted against `max_bytes` for each record: the Python objects that hold its line and key.
_RECORD_OVERHEAD_BYTES = 200
_MAX_BATCH_BYTES = 2**18


class _QueuedRecord(NamedTuple):
    line: bytes
    key: str
    delivery_callback: DeliveryCallback

    @property
    def size(self) -> int:
        return len(self.line) + _RECORD_OVERHEAD_BYTES


class _FlushRequest(NamedTuple):
    future: Future[None]
    deadline: float
    close: bool


type _Task = _QueuedRecord | _FlushRequest


class BackgroundSink(QueueingSink, lifecycle.ProcessResource):
    """Writes to `sink` from a worker thread. Records that are queued when the process is killed are lost.

    Args:
        sink: The sink to wrap.
        max_records: The queue length at which new records are rejected.
        max_bytes: The queue size at which new records are rejected. Each record counts as its length plus 200 bytes.
    """

    _process_attributes = (
        "_fallback_counters",
        "_lock",
        "_tasks",
        "_close_future",
        "_record_count",
        "_byte_count",
        "dropped",
    )

    dropped: int
    """The number of records rejected in this process because the queue was full."""

    def __init__(self, sink: Sink, *, max_records: int = 100_000, max_bytes: int = 64 * 2**20) -> None:
        self._sink = validate_sink(sink)
        self._max_records = validate_count("max_records", max_records)
        self._max_bytes = validate_count("max_bytes", max_bytes)
        lifecycle.track(self)

    def _reset(self) -> None:
        self._fallback_counters = DeliveryCounters(surface=None, on_event=None)
        self._lock = create_lock()
        # The running worker's queue, or None if no worker is running.
        self._tasks: queue.SimpleQueue[_Task] | None = None
        self._close_future: Future[None] | None = None
        self._record_count = 0
        self._byte_count = 0
        self.dropped = 0

    def submit(self, line: bytes, key: str, delivery_callback: DeliveryCallback) -> None:
        # orjson's result retains its whole output buffer, which can be 20 times its length, so queue a copy.
        record = _QueuedRecord(bytes(memoryview(line)), key, delivery_callback)
        size = record.size
        with self._lock:
            if self._record_count >= self._max_records or self._byte_count + size > self._max_bytes:
                self.dropped += 1
                raise BufferError(
                    f"the background queue is full, at {self._record_count:,} records and {self._byte_count:,} bytes"
                )
            tasks = self._tasks or self._start_worker()
            self._record_count += 1
            self._byte_count += size
            self._close_future = None
            tasks.put(record)
        if 2 * self._record_count > self._max_records or 2 * self._byte_count > self._max_bytes:
            # A caller that never releases the GIL would starve the worker, and lose records although the sink is fast.
            time.sleep(0)

    def flush(self, timeout: float = DEFAULT_TIMEOUT) -> None:
        self._request_flush(timeout, close=False)

    def close(self, timeout: float = DEFAULT_TIMEOUT) -> None:
        self._request_flush(timeout, close=True)

    def _request_flush(self, timeout: float, *, close: bool) -> None:
        """Flush on the worker, after the queued records, because the wrapped sink can block in its `flush` too."""
        request = _FlushRequest(Future(), deadline=time.monotonic() + timeout, close=close)
        with self._lock:
            earlier_close = self._close_future
            if earlier_close is None:
                tasks = self._tasks or self._start_worker()
                self._close_future = request.future if close else None
                tasks.put(request)
        # A second close, such as the one at exit, doesn't wait again for a sink that blocked the first.
        if not wait([earlier_close or request.future], 0 if earlier_close and close else timeout).done:
            raise TimeoutError(f"{type(self._sink).__name__} is stalled, with {self._record_count:,} records queued")
        if earlier_close is None:
            request.future.result()

    def _start_worker(self) -> queue.SimpleQueue[_Task]:
        # The queue and the thread are created together, so both are native or, after gevent has patched their modules,
        # both are cooperative. A greenlet that waited on a native queue would block the whole process.
        tasks: queue.SimpleQueue[_Task] = queue.SimpleQueue()
        self._tasks = tasks
        try:
            threading.Thread(target=self._run_worker, args=(tasks,), name="truedraw-background", daemon=True).start()
        except RuntimeError:
            self._tasks = None
            raise
        return tasks

    def _run_worker(self, tasks: queue.SimpleQueue[_Task]) -> None:
        max_batch_bytes = min(_MAX_BATCH_BYTES, self._max_bytes // 8) if is_batch_sink(self._sink) else 0
        records: list[_QueuedRecord] = []
        batch_bytes = 0
        while True:
            task = tasks.get()
            if tasks is not self._tasks:  # a greenlet survives a fork, but its tasks belong to the parent process
                return
            if isinstance(task, _QueuedRecord):
                records.append(task)
                batch_bytes += task.size
                if batch_bytes < max_batch_bytes and not tasks.empty():
                    continue
            if records:
                self._deliver_records(records)
            if isinstance(task, _FlushRequest):
                self._run_flush(task)
            with self._lock:
                if tasks is not self._tasks:
                    return
                self._record_count -= len(records)
                self._byte_count -= batch_bytes
                if self._close_future is not None and tasks.empty():
                    self._tasks = None
                    return
            records = []
            batch_bytes = 0

    def _deliver_records(self, records: list[_QueuedRecord]) -> None:
        errors: Sequence[BaseException | None]
        try:
            if len(records) == 1:
                submit_record(self._sink, *records[0])
                return
            errors = write_lines(self._sink, [record.line for record in records], [record.key for record in records])
        except BaseException as error:  # even SystemExit must not end the worker
            errors = [error] * len(records)
        for record, delivery_error in zip(records, errors, strict=True):
            record.delivery_callback(delivery_error)

    def _run_flush(self, request: _FlushRequest) -> None:
        try:
            flush_sink(self._sink, max(0.0, request.deadline - time.monotonic()), close=request.close)
        except BaseException as error:
            request.future.set_exception(error)
        else:
            request.future.set_result(None)
