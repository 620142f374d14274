"""A log with many kinds of faults, a comparison of reports, and real server processes."""

import random
import socket
import subprocess
import time
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import orjson
import pytest

from truedraw import PlackettLuce
from truedraw_audit import audit
from truedraw_audit.simulation import World


@pytest.fixture(scope="session")
def log_with_faults(tmp_path_factory):
    """Ragged slates with repeated users, lean records, duplicates, a truncated line and a few invalid propensities."""
    directory = tmp_path_factory.mktemp("log_with_faults")
    world = World(
        3, n=6_000, candidates=(2, 9), catalogue=70, users=700, click_rate=0.2, reward="revenue", seasonality=0.3
    )
    log = world.serve(PlackettLuce(1.5), slots=3, full_fraction=0.9)
    propensities = np.where(np.arange(world.n)[:, None] % 900 == 5, 7.0, log.propensities)
    records = replace(log, propensities=propensities).records()
    lines = [orjson.dumps(record) + b"\n" for record in records + records[::50]]
    lines.insert(1_234, b'{"v":1,"type":"decision","requ\n')
    random.Random(0).shuffle(lines)
    (path := directory / "log").mkdir()
    for file_index in range(3):
        (path / f"{file_index}.jsonl").write_bytes(b"".join(lines[file_index::3]))
    scores = world.write_scores(directory / "scores.jsonl")
    options = {"targets": [f"new=plackett-luce:temperature=2,scores={scores}", "uniform"], "by": "country"}
    report = audit(path, **options, workers=1, buckets=1)
    assert [target.verdict for target in report.targets] == ["warn", "warn"]
    return SimpleNamespace(directory=directory, path=path, lines=lines, options=options, report=report)


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """Starts real processes, and kills them when the module's tests end."""
    directory = tmp_path_factory.mktemp("servers")
    output_path = directory / "output.txt"
    with ExitStack() as exit_stack, output_path.open("wb") as output:

        def start_process(*command, env=None):
            process = subprocess.Popen(list(map(str, command)), cwd=directory, env=env, stdout=output, stderr=output)
            exit_stack.callback(process.wait)
            exit_stack.callback(process.kill)
            return process

        def wait_until(condition):
            deadline = time.monotonic() + 120
            while not condition():
                assert time.monotonic() < deadline, output_path.read_text()[-3_000:]
                time.sleep(0.1)

        yield SimpleNamespace(
            directory=directory,
            start_process=start_process,
            wait_until=wait_until,
            find_free_ports=find_free_ports,
            is_port_open=is_port_open,
        )


def find_free_ports(count):
    with ExitStack() as exit_stack:
        listeners = [exit_stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


def is_port_open(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0
