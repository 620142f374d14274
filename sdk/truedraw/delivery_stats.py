"""Delivery counters, and their reporting through the `on_event` hook and `logging`."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from truedraw.locks import create_lock
from truedraw.signal_errors import reraise_signal_error

type CounterName = Literal["delivered", "failed", "degraded", "errors"]
type EventHook = Callable[[Event], object]

_logger = logging.getLogger("truedraw")
_WARNING_INTERVAL_SECONDS = 60.0
_WARNING_MESSAGES = {
    "failed": "a record was lost",
    "degraded": "a decision was recorded without values that JSON can't represent",
    "errors": "the sink had an error",
    "hook": "the on_event hook raised",
}


@dataclass(frozen=True)
class Stats:
    """A logger's counts in this process. Each decision, served list and reward is delivered, failed or pending."""

    delivered: int
    """Records that reached the sink's destination."""
    failed: int
    """Records that are lost: rejected by the sink, dropped from a full queue, or not delivered."""
    pending: int
    """Records in a queue, whose delivery is not yet confirmed."""
    degraded: int
    """Decisions recorded without some value of their context or features."""
    errors: int
    """Failures and timeouts of the sink in `flush`, in `close`, or in writing the `close` record."""


@dataclass(frozen=True)
class Event:
    """One counter of `Stats` was incremented by one."""

    counter: CounterName
    surface: str | None
    reason: str | None = None


class DeliveryCounters:
    """Thread-safe counters that emit an `Event` for each increment, and rate-limited warnings."""

    def __init__(self, surface: str | None, on_event: EventHook | None) -> None:
        self._surface = surface
        self._on_event = on_event
        self._lock = create_lock()
        self._counts = dict.fromkeys(("delivered", *_WARNING_MESSAGES), 0)
        self._last_warning_times = dict.fromkeys(_WARNING_MESSAGES, -math.inf)
        # Bound once, so that a queue doesn't hold a method object for each record.
        self.delivery_callback = self.count_delivery

    def count_delivery(self, error: BaseException | None) -> None:
        """Count one record as delivered if `error` is None, and otherwise as failed."""
        if error is None:
            self.increment("delivered")
        else:
            self.increment("failed", format_error(error))

    def count_error(self, error: BaseException | None) -> None:
        """Increment `errors`, unless `error` is None."""
        if error is not None:
            self.increment("errors", format_error(error))

    def increment(self, counter: CounterName, reason: str | None = None) -> None:
        with self._lock:
            self._counts[counter] += 1
        if reason is not None:
            self._log_warning(counter, reason)
        self.emit_event(counter, reason)

    def emit_event(self, counter: CounterName, reason: str | None = None) -> None:
        """Call the hook without incrementing `counter`, for a caller that keeps that count itself."""
        if self._on_event is not None:
            try:
                self._on_event(Event(counter, self._surface, reason))
            except Exception as error:
                reraise_signal_error(error)
                self._counts["hook"] += 1
                self._log_warning("hook", format_error(error))

    def get_stats(self, direct_write_count: int, get_attempt_count: Callable[[], int]) -> Stats:
        """Return the current counts.

        Args:
            direct_write_count: Records that were delivered without a call of `count_delivery`.
            get_attempt_count: Returns the number of attempted records. It is called last, so that it includes every
                counted record.
        """
        with self._lock:
            delivered = direct_write_count + self._counts["delivered"]
            failed = self._counts["failed"]
            return Stats(
                delivered=delivered,
                failed=failed,
                # A write that a signal interrupted at its end can count as both failed and delivered.
                pending=max(0, get_attempt_count() - delivered - failed),
                degraded=self._counts["degraded"],
                errors=self._counts["errors"],
            )

    def _log_warning(self, counter: str, reason: str) -> None:
        with self._lock:
            now = time.monotonic()
            if now - self._last_warning_times[counter] < _WARNING_INTERVAL_SECONDS:
                return
            self._last_warning_times[counter] = now
        prefix = "truedraw" if self._surface is None else f"truedraw, surface {self._surface!r}"
        _logger.warning("%s: %s: %s (%d so far)", prefix, _WARNING_MESSAGES[counter], reason, self._counts[counter])


def format_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"
