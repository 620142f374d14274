"""A Kafka topic, through confluent-kafka.

No call into the client blocks. Waits use `time.sleep`, which yields to other greenlets under gevent.
"""

import ctypes
import os
import threading
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from truedraw import lifecycle
from truedraw.delivery_stats import DeliveryCounters
from truedraw.errors import ConfigurationError
from truedraw.locks import create_lock
from truedraw.signal_errors import reraise_signal_error
from truedraw.sinks.base import DEFAULT_TIMEOUT, DeliveryCallback, QueueingSink

if TYPE_CHECKING:
    from confluent_kafka import KafkaError, Producer

# librdkafka's own queue limit is 1 GB.
_DEFAULT_CONFIG = {"queue.buffering.max.kbytes": 64 * 1024}
_BROKER_KEYS = ("bootstrap.servers", "metadata.broker.list", "test.mock.num.brokers")
_ACKS_KEYS = ("acks", "request.required.acks")
_POLL_INTERVAL_SECONDS = 0.02
_FLUSH_INTERVAL_SECONDS = 0.002


class KafkaSink(QueueingSink, lifecycle.ProcessResource):
    """Produces one message for each record, keyed by request id.

    Each process connects at its first record. A record counts as delivered only when its delivery report says so.

    Args:
        topic: The topic's name.
        config: librdkafka's configuration, with `bootstrap.servers`.

    Raises:
        ConfigurationError: confluent-kafka is not installed, or `topic` or `config` is invalid.
    """

    _process_attributes = ("_fallback_counters", "_lock", "_producer", "_pollers")

    def __init__(self, topic: str, config: Mapping[str, Any]) -> None:
        try:
            import confluent_kafka  # noqa: F401
        except ImportError:
            raise ConfigurationError('KafkaSink needs confluent-kafka: install the extra "truedraw[kafka]"') from None
        if not isinstance(topic, str) or not topic:
            raise ConfigurationError(f"topic must be a topic's name, got {topic!r}")
        self._topic = topic
        self._config = _resolve_config(config)
        lifecycle.track(self)

    def _reset(self) -> None:
        for inherited_producer, _ in getattr(self, "_pollers", ()):
            # Its threads are in the parent: it would deliver nothing, and its destructor would wait for them forever.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited_producer))
        self._fallback_counters = DeliveryCounters(surface=None, on_event=None)
        self._lock = create_lock()
        self._producer: Producer | None = None
        # The current producer and the replaced ones that still have delivery reports to serve, with their threads.
        self._pollers: list[tuple[Producer, threading.Thread]] = []

    def submit(self, line: bytes, key: str, delivery_callback: DeliveryCallback) -> None:
        def on_delivery(error: "KafkaError | None", message: object) -> None:
            delivery_callback(None if error is None else ConnectionError(f"Kafka delivery failed: {error.str()}"))

        def send_message() -> None:
            producer = self._start_producer() if self._producer is None else self._producer
            producer.produce(self._topic, line.removesuffix(b"\n"), key.encode(), on_delivery=on_delivery)

        with self._lock:
            try:
                send_message()
            except Exception as error:
                if not _is_fatal(error):
                    raise
                # After a fatal error a producer rejects every message, so replace it.
                self._producer = None
                send_message()

    def flush(self, timeout: float = DEFAULT_TIMEOUT) -> None:
        deadline = time.monotonic() + timeout
        producers = [producer for producer, _ in self._pollers]
        while pending_count := sum(self._serve_reports(producer, flush=True) for producer in producers):
            if time.monotonic() >= deadline:
                raise TimeoutError(f"Kafka has not acknowledged {pending_count:,} records")
            time.sleep(_FLUSH_INTERVAL_SECONDS)

    def close(self, timeout: float = DEFAULT_TIMEOUT) -> None:
        with self._lock:
            threads = [thread for _, thread in self._pollers]
            self._producer = None
        self.flush(timeout)
        for thread in threads:
            thread.join(10 * _POLL_INTERVAL_SECONDS)

    def _start_producer(self) -> "Producer":
        from confluent_kafka import Producer

        producer = Producer(self._config)
        thread = threading.Thread(target=self._poll, args=(producer, os.getpid()), name="truedraw-kafka", daemon=True)
        self._producer = producer
        self._pollers = [*self._pollers, (producer, thread)]
        thread.start()
        return producer

    def _poll(self, producer: "Producer", pid: int) -> None:
        """Serve delivery reports, without which an idle service would never detect a loss."""
        # Under gevent this is a greenlet, which survives a fork.
        while os.getpid() == pid:
            is_replaced = self._producer is not producer
            if not self._serve_reports(producer, flush=False) and is_replaced:
                with self._lock:
                    self._pollers = [(other, thread) for other, thread in self._pollers if other is not producer]
                return
            time.sleep(_POLL_INTERVAL_SECONDS)

    def _serve_reports(self, producer: "Producer", *, flush: bool) -> int:
        """Run the callbacks that are ready, and return the number of messages still queued."""
        try:
            if flush:
                producer.flush(0)
            producer.poll(0)
        except Exception as error:  # a fatal error, or an error from a callback in the caller's config
            reraise_signal_error(error)
            self._fallback_counters.count_error(error)
        return len(producer)


def _is_fatal(error: Exception) -> bool:
    from confluent_kafka import KafkaError, KafkaException

    return isinstance(error, KafkaException) and error.args[0].code() == KafkaError._FATAL


def _resolve_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return `config` with the sink's defaults. Errors quote none of its values, which may be credentials."""
    if not isinstance(config, Mapping) or not any(config.get(key) for key in _BROKER_KEYS):
        raise ConfigurationError('config must name a broker, as in {"bootstrap.servers": "HOST:PORT"}')
    if config.get("transactional.id") is not None:
        raise ConfigurationError(
            "config has transactional.id, but KafkaSink opens no transaction and would lose every record; remove it"
        )
    if "enable.idempotence" not in config and any(str(config.get(key)) == "0" for key in _ACKS_KEYS):
        raise ConfigurationError("config has acks=0, which reports lost records as delivered; use acks=1 or acks=all")
    resolved = {**_DEFAULT_CONFIG, **config, "delivery.report.only.error": False}
    # Without idempotence a retry can duplicate a record, so it is on unless a setting, such as acks=1, rules it out.
    idempotent = {"enable.idempotence": True, **resolved}
    if _find_config_error(idempotent) is None:
        return idempotent
    if (message := _find_config_error(resolved)) is not None:
        raise ConfigurationError(f"invalid Kafka config: {message}")
    return resolved


def _find_config_error(config: dict[str, Any]) -> str | None:
    from confluent_kafka import KafkaException, Producer

    try:
        # A producer with no broker validates the settings, and opens no connection before a fork.
        Producer({key: value for key, value in config.items() if key not in _BROKER_KEYS} | {"log_level": 0})
    except (KafkaException, TypeError, ValueError) as error:
        return str(error)
    return None
