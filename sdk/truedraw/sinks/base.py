"""The sink interfaces, and the functions through which loggers and wrappers call any kind of sink."""

import inspect
from abc import ABC, abstractmethod
from annotationlib import Format
from collections.abc import Callable
from functools import cached_property
from typing import Protocol, TypeGuard

from truedraw.delivery_stats import DeliveryCounters
from truedraw.errors import ConfigurationError
from truedraw.signal_errors import reraise_signal_error

DEFAULT_TIMEOUT = 5.0
"""Seconds that `flush` and `close` wait for a queue."""

type DeliveryCallback = Callable[[BaseException | None], None]
"""Called once for each accepted record: with None if it was delivered, and otherwise with the error."""


class Sink(Protocol):
    """A destination for records. `flush()` and `close()` are optional."""

    def write(self, line: bytes, key: str) -> object:
        """Accept one JSON record that ends in a newline, or raise to reject it. `key` is its request id."""


class BatchSink(ABC):
    """A sink that can also write several records in one call."""

    @abstractmethod
    def write(self, line: bytes, key: str) -> object:
        """See `Sink.write`."""

    @abstractmethod
    def write_batch(self, lines: list[bytes], keys: list[str]) -> int:
        """Write one or more leading records of `lines`, and return how many. Raise only if none was written."""


class QueueingSink(ABC):
    """A sink that accepts a record immediately and reports its delivery later."""

    @cached_property
    def _fallback_counters(self) -> DeliveryCounters:
        """Logs the failures that no logger is notified of."""
        return DeliveryCounters(surface=None, on_event=None)

    def write(self, line: bytes, key: str) -> None:
        """Queue a record for a caller that has no delivery callback. A later loss is reported through `logging`."""
        self.submit(line, key, self._fallback_counters.delivery_callback)

    @abstractmethod
    def submit(self, line: bytes, key: str, delivery_callback: DeliveryCallback) -> None:
        """Queue a record without blocking, or raise to reject it: `BufferError` if the queue is full."""

    @abstractmethod
    def flush(self, timeout: float = DEFAULT_TIMEOUT) -> None:
        """Wait until every accepted record's callback has run, or raise `TimeoutError` after `timeout` seconds."""

    @abstractmethod
    def close(self, timeout: float = DEFAULT_TIMEOUT) -> None:
        """Flush, and release threads and connections. A later write starts them again."""


def validate_sink(sink: Sink) -> Sink:
    """Reject an object that would lose every record: a path, an open file, or one whose `write` is a coroutine."""
    write = getattr(sink, "write", None)
    if callable(write) and not inspect.iscoroutinefunction(write) and _accepts_line_and_key(write):
        return sink
    raise ConfigurationError(
        f"sink must have a synchronous method write(line, key), got {type(sink).__name__}; "
        "use FileSink(directory) for a path, or StreamSink(stream) for an open file"
    )


def _accepts_line_and_key(write: Callable[..., object]) -> bool:
    try:
        # Its annotations may name types that only a type checker imports.
        inspect.signature(write, annotation_format=Format.FORWARDREF).bind(b"", "")
    except TypeError:
        return False
    except ValueError:  # an extension type with no signature
        pass
    return True


def is_batch_sink(sink: object) -> TypeGuard[BatchSink]:
    """Return whether `write_batch` may replace calls of `write`. It must not bypass an override of `write` alone."""
    if not isinstance(sink, BatchSink) or isinstance(sink, QueueingSink):
        return False
    namespaces = map(vars, (sink, *type(sink).__mro__))
    return "write_batch" in next(names for names in namespaces if "write" in names or "write_batch" in names)


def write_lines(sink: Sink, lines: list[bytes], keys: list[str]) -> list[Exception | None]:
    """Write `lines` to a sink that has no queue, in as few calls as it allows. Return the error or None of each."""
    written_count = 0
    if is_batch_sink(sink):
        try:
            while written_count < len(lines):
                if not (count := sink.write_batch(lines[written_count:], keys[written_count:])):
                    break
                written_count += count
        except Exception as error:
            # The remaining lines are tried one at a time, since some may still fit.
            reraise_signal_error(error)
    errors: list[Exception | None] = [None] * len(lines)
    for index in range(written_count, len(lines)):
        try:
            sink.write(lines[index], keys[index])
        except Exception as error:
            reraise_signal_error(error)
            errors[index] = error
    return errors


def submit_record(sink: Sink, line: bytes, key: str, delivery_callback: DeliveryCallback) -> None:
    """Pass a record to any sink. If the sink rejects it, raise and don't call `delivery_callback`."""
    if isinstance(sink, QueueingSink):
        sink.submit(line, key, delivery_callback)
    else:
        sink.write(line, key)
        delivery_callback(None)


def flush_sink(sink: Sink, timeout: float, *, close: bool) -> None:
    """Flush any sink, and close it if `close` is true. `timeout` applies only to a queueing sink."""
    if isinstance(sink, QueueingSink):
        if close:
            sink.close(timeout)
        else:
            sink.flush(timeout)
        return
    try:
        if hasattr(sink, "flush"):
            sink.flush()
    finally:
        if close and hasattr(sink, "close"):
            sink.close()
