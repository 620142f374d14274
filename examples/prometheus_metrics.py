"""Feed a logger's counters to Prometheus.

    pip install prometheus-client
    python examples/prometheus_metrics.py

This prints the metrics after a short outage. A service would expose the registry with `start_http_server`, and alert
on `rate(truedraw_events_total{counter="failed"}[5m]) > 0`.
"""

from prometheus_client import CollectorRegistry, Counter, Gauge, generate_latest

from truedraw import DecisionLogger, Sink, Softmax
from truedraw.testing import MemorySink


def create_monitored_logger(sink: Sink, surface: str, registry: CollectorRegistry) -> DecisionLogger:
    events = Counter("truedraw_events", "Increments of a logger's counters", ["surface", "counter"], registry=registry)
    pending = Gauge("truedraw_pending", "Records waiting in a queue", ["surface"], registry=registry)
    # A series that first appears at 1 has no rate, so an alert would miss the first loss.
    for counter in ("delivered", "failed", "degraded", "errors"):
        events.labels(surface, counter)
    log = DecisionLogger(
        Softmax(temperature=0.5),
        sink,
        surface=surface,
        on_event=lambda event: events.labels(event.surface, event.counter).inc(),
    )
    pending.labels(surface).set_function(lambda: log.stats().pending)
    return log


def main() -> None:
    registry, sink = CollectorRegistry(), MemorySink()
    with create_monitored_logger(sink, "home", registry) as log:
        for request in range(100):
            sink.error = OSError("the disk is full") if 40 <= request < 43 else None
            log.decide(request, ["a", "b", "c"], [1.2, 0.3, -0.4])
    print(generate_latest(registry).decode(), end="")


if __name__ == "__main__":
    main()
