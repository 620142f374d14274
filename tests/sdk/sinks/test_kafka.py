"""The real client, against librdkafka's built-in test cluster on loopback."""

import ctypes
import json
import socket
import sys
import threading
import time
from pathlib import Path

import pytest

import truedraw_audit
from truedraw import BackgroundSink, ConfigurationError, DecisionLogger, KafkaSink, RewardLogger, Softmax, Stats


@pytest.fixture
def unresponsive_broker():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield {"bootstrap.servers": f"127.0.0.1:{server.getsockname()[1]}", "log_level": 0}


@pytest.mark.parametrize("wrap", [lambda sink: sink, BackgroundSink], ids=["direct", "background"])
def test_a_topic_consumed_back_audits_to_the_true_value(cluster, consume_topic, tmp_path, wrap):
    with DecisionLogger(Softmax(1), wrap(KafkaSink("decisions", cluster)), salt="kafka") as log:
        for request in range(2000):
            item = log.decide(request, ["a", "b"], [0, 1]).item
            if item == "a" or request % 10 == 0:
                log.reward(request, 1)
        stats = log.flush(timeout=30)
        log.close(timeout=30)
    messages = consume_topic()
    assert stats == Stats(delivered=len(messages) - 1, failed=0, pending=0, degraded=0, errors=0)
    for message in messages:
        record = json.loads(message.value())
        assert message.key().decode() == record.get("request_id", record["producer"])
    (tmp_path / "topic.jsonl").write_bytes(b"".join(message.value() + b"\n" for message in messages))
    report = truedraw_audit.audit(tmp_path / "topic.jsonl", targets=["uniform"])
    assert (report.verdict, report.log.rows) == ("pass", 2000)
    assert report.targets[0].estimates["snips"].value == pytest.approx(0.55, abs=0.04)


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_forked_workers_deliver_through_producers_of_their_own_and_exit(cluster, consume_topic, run_script):
    run_script(f"""
        log = RewardLogger(KafkaSink("decisions", {cluster!r}))
        log.reward("parent", 1)
        assert log.flush(30).delivered == 1
        for worker in range(4):
            if os.fork() == 0:
                for request in range(20):
                    log.reward(f"{{worker}}-{{request}}", 1)
                sys.exit(log.close(50).delivered != 20)
        assert [os.wait()[1] for _ in range(4)] == [0] * 4
    """)
    records = [json.loads(message.value()) for message in consume_topic()]
    rewards = [record for record in records if record["type"] == "reward"]
    assert len(rewards) == len({record["request_id"] for record in rewards}) == 81
    assert len(records) - len(rewards) == len({record["producer"] for record in rewards}) == 5


def test_messages_that_time_out_are_failures_even_in_an_idle_service(unresponsive_broker):
    event_received = threading.Event()
    sink = KafkaSink("decisions", {**unresponsive_broker, "message.timeout.ms": 100})
    log = RewardLogger(sink, on_event=lambda event: event_received.set())
    assert log.reward("r", 1)
    assert event_received.wait(20)
    assert log.flush() == Stats(delivered=0, failed=1, pending=0, degraded=0, errors=0)
    assert log.close().errors == 1


def test_a_full_queue_rejects_and_close_reports_what_is_pending(unresponsive_broker):
    log = RewardLogger(
        KafkaSink("t", {**unresponsive_broker, "queue.buffering.max.messages": 3, "message.timeout.ms": 2000})
    )
    assert [log.reward(request, 1) for request in range(5)] == [True, True, True, False, False]
    stats = log.close(timeout=0)
    assert (stats.delivered, stats.failed + stats.pending) == (0, 5)
    for _ in range(400):
        if log.stats().pending:
            time.sleep(0.05)
    assert log.stats().failed == 5


def test_a_callback_that_raises_does_not_stop_the_counting(unresponsive_broker, caplog):
    event_received = threading.Event()
    config = {
        **unresponsive_broker,
        "message.timeout.ms": 100,
        "statistics.interval.ms": 100,
        "stats_cb": lambda _: 1 / 0,
    }
    log = RewardLogger(KafkaSink("decisions", config), on_event=lambda event: event_received.set())
    log.reward("r", 1)
    assert event_received.wait(20)
    assert log.close(timeout=0).failed == 1
    assert "the sink had an error" in caplog.text


def test_invalid_settings_are_rejected_at_construction(unresponsive_broker):
    with pytest.raises(ConfigurationError, match=r"bootstrap\.servers"):
        KafkaSink("decisions", {})
    with pytest.raises(ConfigurationError, match="lingr"):
        KafkaSink("decisions", {**unresponsive_broker, "lingr.ms": 5})
    with pytest.raises(ConfigurationError, match=r"transactional\.id"):
        KafkaSink("decisions", {**unresponsive_broker, "transactional.id": "ranker"})
    with pytest.raises(ConfigurationError, match="acks=0"):
        KafkaSink("decisions", {**unresponsive_broker, "acks": 0})
    with pytest.raises(ConfigurationError, match="acks"):
        KafkaSink("decisions", {**unresponsive_broker, "acks": 1, "enable.idempotence": True})


@pytest.mark.parametrize("settings", [{"acks": 1}, {"request.required.acks": "1"}, {"retries": 0}], ids=str)
def test_a_setting_that_rules_out_idempotence_is_accepted(cluster, consume_topic, settings):
    log = RewardLogger(KafkaSink("decisions", cluster | settings))
    log.reward("r", 1)
    assert log.close(timeout=30) == Stats(delivered=1, failed=0, pending=0, degraded=0, errors=0)
    assert len(consume_topic()) == 2


def raise_fatal_error(producer):
    """Put `producer` in the fatal state, through the function that librdkafka provides for tests."""
    mappings = Path("/proc/self/maps").read_text().split()
    library = ctypes.CDLL(next(path for path in mappings if "librdkafka" in path))
    # The client's handle is the first field after the Python object's header.
    handle = ctypes.c_void_p.from_address(id(producer) + object.__basicsize__)
    out_of_order_sequence_number = 45
    assert library.rd_kafka_test_fatal_error(handle, out_of_order_sequence_number, b"test") == 0


@pytest.mark.skipif(sys.platform != "linux", reason="finds librdkafka in /proc")
def test_a_fatal_error_before_close_does_not_lose_the_close_record(cluster, consume_topic):
    sink = KafkaSink("decisions", {**cluster, "log_level": 0})
    log = RewardLogger(sink)
    log.reward("r", 1)
    log.flush(timeout=30)
    raise_fatal_error(sink._producer)
    assert log.close(timeout=30) == Stats(delivered=1, failed=0, pending=0, degraded=0, errors=0)
    assert sorted(json.loads(message.value())["type"] for message in consume_topic()) == ["close", "reward"]


@pytest.mark.skipif(sys.platform != "linux", reason="finds librdkafka in /proc")
def test_a_fatal_error_during_close_counts_every_queued_record_as_failed(unresponsive_broker):
    sink = KafkaSink("decisions", unresponsive_broker)
    log = RewardLogger(sink)
    for request in range(20):
        log.reward(request, 1)
    producer, flush = sink._producer, sink.flush

    def fail_and_flush(timeout):
        raise_fatal_error(producer)
        flush(timeout)

    sink.flush = fail_and_flush
    assert log.close(timeout=30) == Stats(delivered=0, failed=20, pending=0, degraded=0, errors=1)
    del sink.flush
