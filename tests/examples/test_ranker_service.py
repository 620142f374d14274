"""The example service under gunicorn, on loopback, with a worker killed under load."""

import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import truedraw_audit

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="gunicorn needs Unix")

EXAMPLES = Path(__file__).parents[2] / "examples"
CLICKED_ITEMS = {f"article-{number}" for number in range(5)}


@pytest.fixture
def service(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = f"--preload --workers 3 --worker-class uvicorn.workers.UvicornWorker --bind fd://{listener.fileno()}"
        server = subprocess.Popen(
            [sys.executable, "-m", "gunicorn", "--chdir", EXAMPLES, *options.split(), "ranker_service:app"],
            env={**os.environ, "RANKER_LOGS": str(tmp_path / "logs"), "HOME": str(tmp_path)},
            pass_fds=[listener.fileno()],
        )
        port = listener.getsockname()[1]
    yield server, port
    server.terminate()
    server.wait(60)


def send_request(port, method, path):
    """Return the response, or None if the worker died before it answered."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        connection.request(method, path)
        response = connection.getresponse()
        assert response.status == 200
        return json.loads(response.read())
    except ConnectionError, http.client.HTTPException:
        return None
    finally:
        connection.close()


def test_every_answered_request_is_in_the_audit_after_a_worker_is_killed(service, tmp_path):
    server, port = service
    logs, answered, stop = tmp_path / "logs", {}, threading.Event()

    def run_client():
        while not stop.is_set():
            if page := send_request(port, "GET", f"/rank?user_id=u-{len(answered)}"):
                answered[page["request_id"]] = page["items"]
                for item in CLICKED_ITEMS.intersection(page["items"]):
                    # A click that got no answer is sent again, and may then be in the log twice.
                    while not send_request(port, "POST", f"/click?request_id={page['request_id']}&item={item}"):
                        pass

    def wait_until_served(request_count, file_count):
        deadline = time.monotonic() + 90
        while len(answered) < request_count or len(list(logs.glob("*"))) < file_count:
            assert time.monotonic() < deadline and not any(client.done() for client in clients)
            time.sleep(0.01)

    with ThreadPoolExecutor(6) as pool:
        clients = [pool.submit(run_client) for _ in range(6)]
        try:
            wait_until_served(1000, file_count=3)
            os.kill(int(min(logs.iterdir()).name.split("-")[1]), signal.SIGKILL)
            wait_until_served(len(answered) + 1500, file_count=4)
        finally:
            stop.set()
    for client in clients:
        client.result()
    server.terminate()
    server.wait(60)

    records = [json.loads(line) for path in logs.iterdir() for line in path.read_bytes().split(b"\n")[:-1]]
    logged = {record["request_id"]: record["items"] for record in records if record["type"] == "decision"}
    types = Counter(record["type"] for record in records)
    assert answered.items() <= logged.items()
    # Each client may have had one request logged but not answered.
    assert types["decision"] == len(logged) <= len(answered) + len(clients)
    assert (len({record["producer"] for record in records}), types["close"]) == (4, 3)

    report = truedraw_audit.audit(logs, targets=["uniform"])
    statuses = {finding.code: finding.status for finding in report.findings}
    assert report.verdict != "fail"
    assert report.log.rows == len(logged)
    assert statuses["lost-records"] == statuses["propensity-mismatch"] == "pass"
    clicks = sum(len(CLICKED_ITEMS.intersection(items)) for items in answered.values())
    assert report.log.mean_reward == pytest.approx(clicks / len(logged))
