"""Assigns sequence numbers to a logger's records, serialises them and passes them to its sink.

A sink's exception is counted and never propagates. One that a signal handler raised always propagates.
"""

import os
import platform
import threading
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial
from typing import Any

import orjson

from truedraw import lifecycle
from truedraw.config_validation import validate_non_negative
from truedraw.delivery_stats import DeliveryCounters, EventHook, Stats
from truedraw.errors import ConfigurationError
from truedraw.locks import create_lock
from truedraw.signal_errors import reraise_signal_error
from truedraw.sinks.base import (
    DEFAULT_TIMEOUT,
    QueueingSink,
    Sink,
    flush_sink,
    is_batch_sink,
    submit_record,
    validate_sink,
    write_lines,
)

FORMAT_VERSION = 1
MAX_RECORD_BYTES = 16 * 2**20

_MAX_BATCH_BYTES = 2**20
_MAX_COPIED_BYTES = 4096
_JSON_OPTIONS = orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_UTC_Z


class Recorder(lifecycle.ProcessResource):
    """One producer: one logger in one process. A forked or unpickled copy is a new producer."""

    _process_attributes = ("_lock", "_lock_type", "_producer", "_attempt_counts", "_direct_write_count", "counters")
    _is_unpickled = False

    def __init__(self, sink: Sink, *, surface: str | None, host: str | None, on_event: EventHook | None) -> None:
        if on_event is not None and not callable(on_event):
            raise ConfigurationError(f"on_event must be a function, got {type(on_event).__name__}")
        if host is not None and not (isinstance(host, str) and host.isprintable()):
            raise ConfigurationError(f'host must be a printable string, or "" to record no host, got {host!r}')
        self._sink = validate_sink(sink)
        self._queueing_sink = sink if isinstance(sink, QueueingSink) else None
        self._surface = surface
        self._host = host
        self._on_event = on_event
        self._is_closed = False
        lifecycle.track(self)

    def _reset(self) -> None:
        self._create_lock()
        self._producer = _generate_producer_id(self._host)
        self._attempt_counts = {"decision": 0, "served": 0, "reward": 0}
        # Counted under the lock that a write already holds, so that a request doesn't take the counters' lock too.
        self._direct_write_count = 0
        self.counters = DeliveryCounters(self._surface, self._on_event)

    def _create_lock(self) -> None:
        # Re-entrant, so that a signal handler can close the logger during a write.
        self._lock = create_lock()
        self._lock_type = threading.Lock

    def _refresh_process_state(self) -> None:
        lifecycle.reset_if_forked()
        # gevent replaces `threading.Lock`. A lock from before that does not exclude the greenlets of one thread.
        if self._lock_type is not threading.Lock:
            self._create_lock()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._is_unpickled = True

    def __del__(self) -> None:
        # A pool unpickles a copy for each task and discards it, so no code of the caller's can close it.
        if self._is_unpickled and not self._is_closed and any(self._attempt_counts.values()):
            # Another logger may share the sink, and only a queueing sink is required to reopen after `close`.
            self.close(close_sink=self._queueing_sink is not None)

    def create_record(self, record_type: str, **fields: object) -> dict[str, Any]:
        """Return a record of `record_type` with the `fields` that are not None."""
        record = {"v": FORMAT_VERSION, "type": record_type, "surface": self._surface, **fields}
        return {name: value for name, value in record.items() if value is not None}

    def write(self, record: dict[str, Any]) -> bool:
        """Return whether the sink accepted `record`. A rejected record still uses a `seq`, which leaves a gap."""
        if not lifecycle.fork_marker[0] or self._lock_type is not threading.Lock:
            self._refresh_process_state()
        is_unreported = False
        try:
            with self._lock:
                is_unreported = True
                line = self._serialize(record)
                if self._queueing_sink is not None:
                    self._queueing_sink.submit(line, record["request_id"], self.counters.delivery_callback)
                    is_unreported = False
                    return True
                self._sink.write(line, record["request_id"])
                self._direct_write_count += 1
                is_unreported = False
        except BaseException as error:
            if is_unreported:
                self.counters.count_delivery(error)
            if not isinstance(error, Exception):
                raise
            reraise_signal_error(error)
            return False
        if self._on_event is not None:
            self.counters.emit_event("delivered")
        return True

    def write_batch(self, records: Iterator[dict[str, Any]]) -> list[bool]:
        """Write `records` as a loop over `write` would, in few calls of a `BatchSink`, and return each result."""
        if not is_batch_sink(self._sink):
            return [self.write(record) for record in records]
        self._refresh_process_state()
        results: list[bool] = []
        while errors := self._write_chunk(records):
            results += [error is None for error in errors]
            if self._on_event is not None:
                for _ in range(errors.count(None)):
                    self.counters.emit_event("delivered")
        return results

    def _write_chunk(self, records: Iterator[dict[str, Any]]) -> list[Exception | None]:
        """Write the next `_MAX_BATCH_BYTES` or so of `records`, and return the error or None of each."""
        lines: list[bytes] = []
        keys: list[str] = []
        serialization_errors: list[Exception] = []
        byte_count = 0
        attempt_count = 0
        try:
            with self._lock:
                for record in records:
                    attempt_count += 1
                    try:
                        line = self._serialize(record)
                    except RuntimeError as error:
                        reraise_signal_error(error)
                        serialization_errors.append(error)
                        break
                    # Retaining orjson's oversized buffers would cost a page fault for each short line.
                    lines.append(bytes(memoryview(line)) if len(line) < _MAX_COPIED_BYTES else line)
                    keys.append(record["request_id"])
                    byte_count += len(line)
                    if byte_count >= _MAX_BATCH_BYTES:
                        break
                errors = [*write_lines(self._sink, lines, keys), *serialization_errors]
                self._direct_write_count += errors.count(None)
        except BaseException as error:
            # The call was interrupted, so the delivery of every record that has a `seq` is unconfirmed.
            for _ in range(attempt_count):
                self.counters.count_delivery(error)
            raise
        for write_error in errors:
            if write_error is not None:
                self.counters.count_delivery(write_error)
        return errors

    def _serialize(self, record: dict[str, Any]) -> bytes:
        """Assign the next `seq` to `record` and return its line. The caller holds the lock."""
        record_type = record["type"]
        record["producer"] = self._producer
        record["seq"] = seq = self._attempt_counts[record_type]
        self._attempt_counts[record_type] = seq + 1
        if self._is_closed:
            raise RuntimeError("the logger is closed")
        line = orjson.dumps(record, None, _JSON_OPTIONS)
        if len(line) > MAX_RECORD_BYTES:
            raise RuntimeError(f"its {len(line):,} bytes are over the limit of {MAX_RECORD_BYTES:,}")
        return line

    def get_stats(self) -> Stats:
        lifecycle.reset_if_forked()
        return self.counters.get_stats(self._direct_write_count, lambda: sum(self._attempt_counts.values()))

    def flush(self, timeout: float) -> Stats:
        deadline = self._compute_deadline(timeout)
        if not self._is_closed:
            self._call_sink(partial(flush_sink, self._sink, close=False), deadline)
        return self.get_stats()

    def close(self, timeout: float = DEFAULT_TIMEOUT, *, close_sink: bool = True) -> Stats:
        deadline = self._compute_deadline(timeout)
        was_closed, self._is_closed = self._is_closed, True
        if not was_closed:
            self._call_sink(self._write_close_record, deadline)
            self._call_sink(partial(flush_sink, self._sink, close=close_sink), deadline)
        return self.get_stats()

    def _write_close_record(self, timeout: float) -> None:
        with self._lock:
            counts = dict(self._attempt_counts)
        if not any(counts.values()):
            return
        record = self.create_record("close", timestamp=datetime.now(UTC), producer=self._producer, counts=counts)
        line = orjson.dumps(record, option=_JSON_OPTIONS)
        try:
            submit_record(self._sink, line, self._producer, self.counters.count_error)
        except BufferError:
            # The counts matter most when records were dropped, so wait for the queue to drain.
            flush_sink(self._sink, timeout, close=False)
            submit_record(self._sink, line, self._producer, self.counters.count_error)

    def _compute_deadline(self, timeout: float) -> float:
        self._refresh_process_state()
        return time.monotonic() + validate_non_negative("timeout", timeout)

    def _call_sink(self, operation: Callable[[float], None], deadline: float) -> None:
        """Call `operation` with the seconds until `deadline`. Only a queueing sink is called concurrently."""
        lock = self._lock if self._queueing_sink is None else create_lock()
        if not lock.acquire(timeout=max(0.0, deadline - time.monotonic())):
            self.counters.count_error(TimeoutError("a write has not returned"))
            return
        try:
            operation(max(0.0, deadline - time.monotonic()))
        except Exception as error:
            self.counters.count_error(error)
            reraise_signal_error(error)
        finally:
            lock.release()


def _generate_producer_id(host: str | None) -> str:
    """Return `HOST/RANDOM`. Every record has the id, so the host is known whichever records are lost."""
    if host is None:
        host = os.environ.get("TRUEDRAW_HOST", platform.node()).encode(errors="replace").decode()
    suffix = os.urandom(8).hex()
    return f"{host}/{suffix}" if host else suffix
