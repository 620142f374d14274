"""A real scheduler and real workers, each a process on the loopback address."""

import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from distributed import Client

from tests.auditor.commands.monitor import daily_logs
from tests.auditor.report_comparison import assert_reports_equal
from truedraw import PlackettLuce
from truedraw_audit import AuditError, PolicyTarget, audit, compact, monitor
from truedraw_audit.engine import dask_executor

BIN_DIRECTORY = Path(sys.executable).parent
LOOPBACK_FLAGS = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


@contextmanager
def start_cluster(servers):
    (port,) = servers.find_free_ports(1)
    address = f"tcp://127.0.0.1:{port}"
    scheduler = servers.start_process(BIN_DIRECTORY / "dask", "scheduler", "--port", port, *LOOPBACK_FLAGS)
    servers.wait_until(lambda: servers.is_port_open(port))
    with Client(address, timeout=5, set_as_default=False) as client:

        def add_worker():
            worker_count = len(client.nthreads())
            worker = servers.start_process(
                BIN_DIRECTORY / "dask", "worker", address, "--no-nanny", "--nthreads", 1, *LOOPBACK_FLAGS
            )
            servers.wait_until(lambda: len(client.nthreads()) > worker_count)
            return worker

        worker = add_worker()
        yield SimpleNamespace(address=address, client=client, add_worker=add_worker, scheduler=scheduler, worker=worker)


@pytest.fixture(scope="module")
def cluster(servers):
    with start_cluster(servers) as cluster:
        yield cluster


def test_the_command_gives_the_same_report_on_a_cluster(cluster, log_with_faults, tmp_path):
    targets = [f"--target={target}" for target in log_with_faults.options["targets"]]
    command = [
        "audit",
        log_with_faults.path,
        *targets,
        "--by",
        "country",
        "--scheduler",
        cluster.address,
        "--scratch",
        tmp_path,
    ]
    result = subprocess.run(
        [BIN_DIRECTORY / "truedraw", *command, "--format", "json"], capture_output=True, text=True, check=True
    )
    assert_reports_equal(result.stdout, log_with_faults.report)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("kill_progress", [0.2, 0.6, 0.8], ids=["scan", "profile", "aggregate"])
def test_a_worker_killed_during_a_pass_does_not_change_the_report(cluster, log_with_faults, kill_progress):
    worker = cluster.add_worker()

    def kill_worker(progress):
        if progress > kill_progress:
            worker.kill()

    report = audit(
        log_with_faults.path,
        **log_with_faults.options,
        scheduler=cluster.client,
        chunk_bytes=300_000,
        buckets=12,
        progress=kill_worker,
    )
    assert worker.poll() == -9
    assert_reports_equal(report, log_with_faults.report)


def test_a_scoring_function_runs_on_the_workers(cluster, log_with_faults):
    target = PolicyTarget(PlackettLuce(2.0), lambda requests: [-scores for scores in requests.scores])
    assert_reports_equal(
        audit(log_with_faults.path, target, scheduler=cluster.client, force=True),
        audit(log_with_faults.path, target, force=True),
    )


def count_finished_tasks(cluster):
    return sum(cluster.client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def test_compact_on_a_cluster_gives_a_log_with_the_same_report(cluster, log_with_faults, tmp_path):
    task_count = count_finished_tasks(cluster)
    result = compact(log_with_faults.path, tmp_path / "compacted", scheduler=cluster.address)
    assert count_finished_tasks(cluster) > task_count
    assert result.lines == len(log_with_faults.lines)
    report = audit(tmp_path / "compacted", **log_with_faults.options)
    assert_reports_equal(report, log_with_faults.report, ignored_paths=["/log/source", "/examples"])

    decision_count = sum(b'"user_id":"u-1"' in line for line in log_with_faults.lines)
    result = compact(log_with_faults.path, tmp_path / "compacted", erase_users=["u-1"], scheduler=cluster.client)
    assert (result.lines, result.erased["decision"]) == (0, decision_count)


def test_monitor_gives_the_same_result_on_a_cluster(cluster, tmp_path):
    logs = daily_logs.write_files(tmp_path / "logs", daily_logs.build_records(daily_logs.serve_days(4)))
    expected = monitor(logs, daily_logs.TARGET, history=tmp_path / "local")
    (scratch := tmp_path / "scratch").mkdir()
    task_count = count_finished_tasks(cluster)
    result = monitor(logs, daily_logs.TARGET, history=tmp_path / "remote", scheduler=cluster.address, scratch=scratch)
    assert count_finished_tasks(cluster) > task_count
    assert [day.verdict for day in result.days] == ["pass"] * 3
    assert_reports_equal(result, expected, ignored_paths=["/history"])
    assert list(scratch.iterdir()) == []


def test_an_error_on_a_worker_keeps_its_line_number(cluster, tmp_path):
    line = '{"v":%d,"type":"decision","request_id":"a","items":["x"],"propensities":[0.5]}\n'
    (tmp_path / "log.jsonl").write_text(line % 1 * 2 + line % 3)
    with pytest.raises(AuditError, match=r"log\.jsonl:3: a record of a newer version"):
        audit(tmp_path, scheduler=cluster.client)


def test_an_address_that_is_not_a_scheduler_gets_a_clear_error(log_with_faults):
    with pytest.raises(AuditError, match="can't connect to a Dask scheduler at nonsense://"):
        audit(log_with_faults.path, scheduler="nonsense://127.0.0.1:1")


def stop_command(cluster, servers, log_with_faults, scratch, stop):
    """Call `stop` with the process of an audit once it has written scratch files, and return its standard error."""
    command = [BIN_DIRECTORY / "truedraw", "audit", log_with_faults.path, "--memory", "1MB", "--scratch", scratch]
    with subprocess.Popen(
        [*command, "--scheduler", cluster.address],
        # A shell's background job starts with Ctrl-C ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        servers.wait_until(lambda: any(scratch.glob("*/*.arrows")))
        stop(process)
        output, error_output = process.communicate(timeout=60)
    assert (process.returncode, output) == (2, "")
    servers.wait_until(lambda: not any(scratch.iterdir()))
    return error_output


def test_an_interrupt_removes_scratch(cluster, servers, log_with_faults, tmp_path):
    message = stop_command(cluster, servers, log_with_faults, tmp_path, lambda audit: audit.send_signal(signal.SIGINT))
    assert message == "truedraw: interrupted\n"


def test_losing_the_last_worker_or_the_scheduler_ends_the_run(servers, log_with_faults, tmp_path, monkeypatch):
    monkeypatch.setattr(dask_executor, "NO_WORKER_TIMEOUT_SECONDS", 1)
    with start_cluster(servers) as cluster:
        with pytest.raises(AuditError, match="has had no worker for 1 seconds"):
            audit(
                log_with_faults.path,
                scheduler=cluster.client,
                scratch=tmp_path,
                progress=lambda _: cluster.worker.kill(),
            )
        assert list(tmp_path.iterdir()) == []
        cluster.add_worker()
    message = stop_command(cluster, servers, log_with_faults, tmp_path, lambda _: cluster.scheduler.kill())
    assert message.startswith("truedraw: --scheduler: lost the connection to the Dask scheduler;"), message
    assert message.count("\n") == 1, message
