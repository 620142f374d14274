"""Loggers that are inherited by, or pickled for, `multiprocessing` children."""

import io
import json
import pickle
import subprocess
import sys
import textwrap
from collections import Counter

import pytest

from truedraw import DecisionLogger, PlackettLuce, RewardLogger, StreamSink
from truedraw.testing import MemorySink

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs fork")

START_METHODS = ["fork", "forkserver", "spawn"]
PROGRAM = """
import multiprocessing, sys
from truedraw import *

def serve(log, worker):
    for request in range(20):
        log.decide(f"{{worker}}-{{request}}", range(9), [0] * 9)
    return log.decide("retried", range(1000), [0] * 1000).item

if __name__ == "__main__":
    context = multiprocessing.get_context({start_method!r})
    log = DecisionLogger(Softmax(1), {sink})
    expected_item = serve(log, "parent")
{body}
"""
START_PROCESSES = """
    children = [context.Process(target=serve, args=(log, worker)) for worker in range(2)]
    [child.start() for child in children]
    [child.join() for child in children]
    assert [child.exitcode for child in children] == [0, 0]
"""
USE_POOL = """
    pool = context.Pool(1)
    assert pool.starmap(serve, [(log, 0), (log, 1)], chunksize=1) == [expected_item] * 2
    pool.close()
    pool.join()
"""


def run_program(directory, **fields):
    (directory / "main.py").write_text(textwrap.dedent(PROGRAM.format(**fields)))
    return subprocess.run([sys.executable, "main.py"], cwd=directory, stdout=subprocess.PIPE, check=True, timeout=90)


def assert_three_complete_producers(lines):
    records = list(map(json.loads, lines))
    decisions = [record for record in records if record["type"] == "decision"]
    close_counts = {record["producer"]: record["counts"]["decision"] for record in records if "counts" in record}
    assert close_counts == Counter(record["producer"] for record in decisions)
    assert list(close_counts.values()) == [21] * 3
    # The salt is random, so the seeds are equal only if every copy has the parent's salt.
    assert len({record["seed"] for record in decisions if record["request_id"] == "retried"}) == 1


@pytest.mark.parametrize("sink", ['FileSink("logs")', 'BackgroundSink(FileSink("logs"))'])
@pytest.mark.parametrize(
    ("start_method", "body"),
    [*((method, START_PROCESSES) for method in START_METHODS), ("forkserver", USE_POOL)],
    ids=[*START_METHODS, "pool"],
)
def test_each_child_is_a_producer_whose_file_ends_with_a_close_record(tmp_path, start_method, body, sink):
    run_program(tmp_path, start_method=start_method, sink=sink, body=body)
    files = [path.read_bytes().splitlines() for path in (tmp_path / "logs").iterdir()]
    assert [json.loads(lines[-1])["type"] for lines in files] == ["close"] * 3
    assert_three_complete_producers(line for lines in files for line in lines)


def test_a_child_writes_to_its_own_standard_output(tmp_path):
    result = run_program(tmp_path, start_method="spawn", sink="StreamSink()", body=START_PROCESSES)
    assert_three_complete_producers(result.stdout.splitlines())


def test_a_child_connects_to_kafka_itself(tmp_path, cluster, consume_topic):
    run_program(tmp_path, start_method="forkserver", sink=f"KafkaSink('decisions', {cluster!r})", body=START_PROCESSES)
    assert_three_complete_producers(message.value() for message in consume_topic())


def test_an_unpickled_logger_keeps_every_setting_and_starts_new_counts():
    settings = {"surface": "home", "model_version": "m", "full_fraction": 0, "host": "web-1"}
    log = DecisionLogger(PlackettLuce(0.5), MemorySink(), **settings)
    log.decide("r", range(50), [0] * 50, slots=3, timestamp=0)
    copy = pickle.loads(pickle.dumps(log))
    assert copy.stats().delivered == 0
    copy.decide("r", range(50), [0] * 50, slots=3, timestamp=0)
    original_record, copy_record = copy._recorder._sink.decisions
    assert original_record.pop("producer") != (producer := copy_record.pop("producer"))
    assert producer.startswith("web-1/")
    assert original_record == copy_record


def test_a_stream_that_cannot_reach_a_child_is_rejected_when_pickled():
    with pytest.raises(TypeError, match=r"sys\.stdout"):
        pickle.dumps(RewardLogger(StreamSink(io.BytesIO())))
