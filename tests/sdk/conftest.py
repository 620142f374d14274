import subprocess
import sys
import textwrap

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from truedraw import DecisionLogger, Softmax, records
from truedraw.testing import MemorySink


@pytest.fixture(autouse=True)
def clear_environment(monkeypatch):
    monkeypatch.delenv("TRUEDRAW_SALT", raising=False)
    monkeypatch.delenv("TRUEDRAW_HOST", raising=False)


@pytest.fixture
def sink():
    return MemorySink()


@pytest.fixture
def log(sink):
    with DecisionLogger(Softmax(1.0), sink, surface="home", salt="test") as logger:
        yield logger


@pytest.fixture
def read_records():
    """A function that parses and validates the records in a directory, optionally of one type."""

    def read_records(directory, record_type=None):
        lines = [line for path in sorted(directory.glob("*.jsonl")) for line in path.read_bytes().splitlines()]
        return [record for record in map(records.parse, lines) if record_type in (None, record.type)]

    return read_records


@pytest.fixture
def build_command(tmp_path):
    """A function that builds the command to run `code` in a new interpreter in `tmp_path`, with the SDK imported."""

    def build_command(code):
        preamble = f"import os, sys\nfrom truedraw import *\nos.chdir({str(tmp_path)!r})\n"
        return [sys.executable, "-c", preamble + textwrap.dedent(code)]

    return build_command


@pytest.fixture
def run_script(build_command):
    def run_script(code, expected_status=0):
        result = subprocess.run(build_command(code), capture_output=True, text=True, timeout=60)
        assert result.returncode == expected_status, result.stderr
        return result

    return run_script


@pytest.fixture
def cluster():
    """The config for librdkafka's built-in test cluster on loopback, which has the topic "decisions"."""
    owner = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    (broker,) = owner.list_topics("decisions", timeout=20).brokers.values()
    yield {"bootstrap.servers": f"{broker.host}:{broker.port}"}
    del owner


@pytest.fixture
def consume_topic(cluster):
    def consume_topic():
        consumer = Consumer({**cluster, "group.id": "test", "fetch.wait.max.ms": 10, "enable.auto.commit": False})
        partition_ids = consumer.list_topics("decisions", timeout=20).topics["decisions"].partitions
        partitions = [TopicPartition("decisions", partition_id, OFFSET_BEGINNING) for partition_id in partition_ids]
        total = sum(consumer.get_watermark_offsets(partition, timeout=20)[1] for partition in partitions)
        consumer.assign(partitions)
        messages = consumer.consume(total, timeout=20)
        consumer.close()
        return messages

    return consume_topic
