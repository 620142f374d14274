"""Sinks in processes where gevent has patched the standard library."""

import json
import socket
import subprocess
import sys
import textwrap
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs gunicorn and fork")

PATCH = "from gevent import monkey; monkey.patch_all()"
APPLICATION = """
    from truedraw import *
    log = DecisionLogger(Softmax(1), {sink})
    def handle_request(environ, start_response):
        decision = log.decide(None, ["a", "b"], [0, 1])
        start_response("200 OK", [])
        return [decision.request_id.encode()]
"""


def send_request(port):
    connection = HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        connection.request("GET", "/")
        return connection.getresponse().read().decode()
    finally:
        connection.close()


@pytest.mark.parametrize("options", [["--preload"], []], ids=["preload", "no preload"])
@pytest.mark.parametrize("sink_kind", ["background", "kafka"])
def test_gunicorns_gevent_workers_answer_and_deliver_every_record(
    tmp_path, monkeypatch, cluster, consume_topic, sink_kind, options
):
    sink = f"KafkaSink('decisions', {cluster!r})" if sink_kind == "kafka" else "BackgroundSink(FileSink('logs'))"
    (tmp_path / "service.py").write_text(textwrap.dedent(APPLICATION.format(sink=sink)))
    monkeypatch.setenv("HOME", str(tmp_path))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "gunicorn", "--workers", "2", "--worker-class", "gevent", *options]
        command += ["--bind", f"fd://{listener.fileno()}", "service:handle_request"]
        with subprocess.Popen(command, cwd=tmp_path, pass_fds=[listener.fileno()]) as server:
            try:
                with ThreadPoolExecutor(8) as pool:
                    request_ids = list(pool.map(send_request, [listener.getsockname()[1]] * 120))
            finally:
                server.terminate()
    if sink_kind == "kafka":
        lines = [message.value() for message in consume_topic()]
    else:
        lines = [line for path in (tmp_path / "logs").iterdir() for line in path.read_bytes().splitlines()]
    records = list(map(json.loads, lines))
    decisions = [record for record in records if record["type"] == "decision"]
    assert sorted(record["request_id"] for record in decisions) == sorted(request_ids)
    close_counts = {record["producer"]: record["counts"]["decision"] for record in records if "counts" in record}
    assert close_counts == Counter(record["producer"] for record in decisions)


@pytest.mark.parametrize("requests_before_patch", [0, 1])
@pytest.mark.parametrize("sink_kind", ["background", "kafka"])
def test_a_patch_after_the_logger_was_built_delivers_every_record(
    run_script, cluster, sink_kind, requests_before_patch
):
    sink = f"KafkaSink('decisions', {cluster!r})" if sink_kind == "kafka" else "BackgroundSink(FileSink('logs'))"
    result = run_script(f"""
        log = DecisionLogger(Softmax(1), {sink})
        for _ in range({requests_before_patch}):
            log.decide(None, ["a"], [0])
        {PATCH}
        import gevent
        gevent.joinall([gevent.spawn(log.decide, None, ["a"], [0]) for _ in range(50)], raise_error=True)
        stats = log.close(30)
        print(stats.delivered, stats.failed, stats.pending, stats.errors)
    """)
    assert result.stdout.split() == [str(50 + requests_before_patch), "0", "0", "0"]


def test_greenlets_call_a_sink_that_yields_one_at_a_time(run_script):
    result = run_script(f"""
        import time
        events = []
        class YieldingSink:
            def write(self, line, key):
                events.append("(")
                time.sleep(0.001)
                events.append(")")
        log = RewardLogger(YieldingSink())
        {PATCH}
        import gevent
        gevent.joinall([gevent.spawn(log.reward, request, 1) for request in range(5)], raise_error=True)
        print("".join(events))
    """)
    assert result.stdout == "()" * 5 + "\n"


def test_a_worker_greenlet_that_survives_a_fork_does_not_repeat_the_parents_records(tmp_path, run_script, read_records):
    run_script(f"""
        {PATCH}
        import time
        log = RewardLogger(BackgroundSink(FileSink("logs")))
        for request in range(10):
            log.reward(request, 1)
        if os.fork() == 0:
            log.reward("child", 1)
            time.sleep(0.05)
            sys.exit()
        os.waitpid(-1, 0)
    """)
    request_ids = [record.request_id for record in read_records(tmp_path / "logs", "reward")]
    assert sorted(request_ids) == [*map(str, range(10)), "child"]
