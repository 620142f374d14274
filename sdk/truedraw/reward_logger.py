"""The logger of rewards, and the flushing and closing that it shares with `DecisionLogger`."""

from datetime import UTC, datetime
from typing import Self

from truedraw import argument_validation, ids
from truedraw.delivery_stats import EventHook, Stats
from truedraw.errors import ArgumentError, ConfigurationError
from truedraw.ids import Id
from truedraw.recorder import Recorder
from truedraw.sinks.base import DEFAULT_TIMEOUT, Sink

type Time = datetime | str | float


class RewardLogger:
    """Records rewards, in a service that makes no decisions.

    A logger can be shared between threads. A forked or unpickled copy is a new producer.

    Args:
        sink: The destination of the records.
        surface: The decisions' surface. With None, a reward joins the one decision that has its request id.
        host: The host name in the producer id, or "" for none. The default is the environment's `TRUEDRAW_HOST`, and
            then the machine's name.
        on_event: Called with an `Event` each time that a counter of `stats` is incremented.

    Raises:
        ConfigurationError: An argument is invalid.
    """

    def __init__(
        self, sink: Sink, *, surface: str | None = None, host: str | None = None, on_event: EventHook | None = None
    ) -> None:
        if surface is not None:
            surface = validate_label(surface, "surface")
        self._recorder = Recorder(sink, surface=surface, host=host, on_event=on_event)

    def reward(
        self,
        request_id: Id,
        value: float,
        *,
        item: Id | None = None,
        name: str = "reward",
        event_id: Id | None = None,
        timestamp: Time | None = None,
    ) -> bool:
        """Record an outcome of a decision.

        Args:
            request_id: The decision's request id.
            value: A finite number.
            item: The item of a slate that the reward is attributed to.
            name: The kind of outcome, such as "purchase".
            event_id: Identifies an event that may be reported twice, so that it counts once.
            timestamp: A datetime or ISO string with a time zone, or epoch seconds. The default is now.

        Returns:
            Whether the sink accepted the record.

        Raises:
            ArgumentError: An argument is invalid.
        """
        return self._write_record(
            "reward",
            request_id,
            timestamp,
            name=ids.format_id(name, "name"),
            value=argument_validation.validate_reward(value),
            item=None if item is None else ids.format_id(item, "item"),
            event_id=None if event_id is None else ids.format_id(event_id, "event_id"),
        )

    def stats(self) -> Stats:
        """Return this process's counts, without waiting for the sink."""
        return self._recorder.get_stats()

    def flush(self, timeout: float = DEFAULT_TIMEOUT) -> Stats:
        """Wait up to `timeout` seconds for queued records, and return the counts."""
        return self._recorder.flush(timeout)

    def close(self, timeout: float = DEFAULT_TIMEOUT) -> Stats:
        """Write the `close` record, then flush and close the sink. It is idempotent, and runs at a normal exit."""
        return self._recorder.close(timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def _write_record(self, record_type: str, request_id: Id, timestamp: Time | None, **fields: object) -> bool:
        record = self._recorder.create_record(
            record_type,
            request_id=ids.format_id(request_id, "request_id"),
            timestamp=datetime.now(UTC) if timestamp is None else argument_validation.validate_timestamp(timestamp),
            **fields,
        )
        return self._recorder.write(record)


def validate_label(value: object, name: str) -> str:
    """Validate an id that is a constructor's argument, and return it as records store it."""
    try:
        return ids.format_id(value, name)
    except ArgumentError as error:
        raise ConfigurationError(*error.args) from None
