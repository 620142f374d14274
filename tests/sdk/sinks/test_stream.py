import io
import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from truedraw import DecisionLogger, RewardLogger, Softmax, StreamSink

needs_unix = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and non-blocking pipes")


@pytest.mark.parametrize("stream", [io.StringIO, io.BytesIO])
def test_text_and_binary_streams_get_whole_lines_and_stay_open(stream):
    stream = stream()
    with RewardLogger(StreamSink(stream)) as log:
        log.reward("größe", 1)
    assert [json.loads(line).get("request_id") for line in stream.getvalue().splitlines()] == ["größe", None]


def test_records_are_utf8_and_in_order_with_printed_text(tmp_path):
    with (tmp_path / "out").open("w", encoding="ascii") as stream:
        print("starting", file=stream)
        RewardLogger(StreamSink(stream)).reward("größe", 1)
        printed, record = (tmp_path / "out").read_text(encoding="utf-8").splitlines()
    assert (printed, json.loads(record)["request_id"]) == ("starting", "größe")


@needs_unix
def test_workers_that_share_stdout_do_not_interleave_long_records(run_script):
    output = run_script("""
        log = DecisionLogger(Softmax(1), StreamSink())
        for worker in range(4):
            if os.fork() == 0:
                for request in range(15):
                    log.decide(None, range(9000), [0.0] * 9000)
                sys.exit()
        assert [os.wait()[1] for _ in range(4)] == [0] * 4
    """).stdout
    assert [json.loads(line)["type"] for line in output.splitlines()].count("decision") == 60


@needs_unix
def test_a_record_truncated_by_a_full_pipe_does_not_corrupt_the_next():
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with os.fdopen(writer, "wb") as stream, RewardLogger(StreamSink(stream)) as log:
        assert not log.reward("x" * 2**21, 1)
        truncated = os.read(reader, 2**22)
        assert log.reward("next", 1)
        assert json.loads((truncated + os.read(reader, 2**22)).splitlines()[1])["request_id"] == "next"
        os.close(reader)
        assert not log.reward("nobody is reading", 1)
    assert log.stats().failed == 2


@needs_unix
@pytest.mark.parametrize("shares_stream_object", [True, False])
def test_two_sinks_on_one_slow_pipe_do_not_interleave(shares_stream_object):
    reader, writer = os.pipe()

    def read_slowly():
        chunks = []
        while chunk := os.read(reader, 4096):
            chunks.append(chunk)
            time.sleep(0.0002)
        return b"".join(chunks)

    def write_rewards(stream):
        with RewardLogger(StreamSink(stream)) as log:
            return [log.reward("x" * 10_000, 1) for _ in range(60)]

    with ThreadPoolExecutor(3) as pool:
        output = pool.submit(read_slowly)
        with os.fdopen(writer, "wb") as first, os.fdopen(os.dup(writer), "wb") as second:
            results = list(pool.map(write_rewards, [first, first if shares_stream_object else second]))
    os.close(reader)
    assert results == [[True] * 60] * 2
    assert [json.loads(line)["type"] for line in output.result().splitlines()].count("reward") == 120


@needs_unix
def test_a_batch_that_fills_a_pipe_reports_exactly_the_complete_lines():
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with os.fdopen(writer, "wb") as stream, DecisionLogger(Softmax(1), StreamSink(stream)) as log:
        decisions = log.decide_batch(range(600), ["a"], [[0]] * 600)
        lines = os.read(reader, 2**22).split(b"\n")[:-1]
        RewardLogger(StreamSink(stream)).reward("next", 1)
        assert json.loads(os.read(reader, 2**22).splitlines()[-1])["request_id"] == "next"
    os.close(reader)
    logged_ids = [str(decision.request_id) for decision in decisions if decision.logged]
    assert 0 < len(logged_ids) == 600 - log.stats().failed < 600
    assert [json.loads(line)["request_id"] for line in lines if line.endswith(b"}")][: len(logged_ids)] == logged_ids
