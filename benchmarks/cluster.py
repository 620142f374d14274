"""Measure the CPU time of the client and of the scheduler, as fractions of the workers', on a local Dask cluster.

python benchmarks/cluster.py DIRECTORY [--decisions N]
"""

import argparse
import gzip
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import orjson
import pyarrow.parquet as pq
from audit import TEMPERATURE
from distributed import Client
from simulated_days import write_day

from truedraw_audit import audit

WORKER_COUNT = 2
LINES_PER_FILE = 20_000
LOOPBACK_FLAGS = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


def write_inputs(directory: Path, row_count: int) -> None:
    """Write the log and the scores as one Parquet file each, and as gzip files of JSON Lines."""
    paths = [directory / "parquet" / name / "0.parquet" for name in ("log", "scores")]
    write_day(*paths, day_index=0, row_count=row_count)
    for path in paths:
        (output_directory := directory / "gzip" / path.parent.name).mkdir(parents=True, exist_ok=True)
        for index, batch in enumerate(pq.ParquetFile(path).iter_batches(LINES_PER_FILE)):
            records = ({key: value for key, value in row.items() if value is not None} for row in batch.to_pylist())
            content = b"".join(orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE) for record in records)
            (output_directory / f"{index:04}.jsonl.gz").write_bytes(gzip.compress(content, compresslevel=1))


@contextmanager
def start_cluster(directory: Path) -> Iterator[Client]:
    """Start a scheduler and single-threaded workers, each a process on the loopback address."""
    scheduler_file = directory / "scheduler.json"
    scheduler_file.unlink(missing_ok=True)
    commands = [["scheduler", "--port", "0"], *[["worker", "--no-nanny", "--nthreads", "1"]] * WORKER_COUNT]
    with ExitStack() as exit_stack:
        for command in commands:
            process = subprocess.Popen(
                [Path(sys.executable).with_name("dask"), *command, "--scheduler-file", scheduler_file, *LOOPBACK_FLAGS],
                stderr=subprocess.DEVNULL,
            )
            exit_stack.callback(process.wait)
            exit_stack.callback(process.kill)
        client = exit_stack.enter_context(Client(scheduler_file=scheduler_file))
        client.wait_for_workers(WORKER_COUNT)
        yield client


def get_cpu_times(client: Client) -> list[float]:
    """Return the CPU seconds of the workers, of this process and of the scheduler."""
    return [
        sum(client.run(time.process_time).values()),
        time.process_time(),
        client.run_on_scheduler(time.process_time),
    ]


def run_audit(client: Client, directory: Path) -> None:
    target = f"new=softmax:temperature={TEMPERATURE},scores={directory / 'scores'}"
    report = audit(directory / "log", target, scheduler=client)
    assert report.verdict != "fail", report.summary


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--decisions", type=int, default=1_000_000, metavar="N")
    arguments = parser.parse_args()
    small_directory, directory = (arguments.directory / f"cluster-{count}" for count in (40_000, arguments.decisions))
    for path, row_count in ((small_directory, 40_000), (directory, arguments.decisions)):
        if not path.exists():
            write_inputs(path, row_count)
    print("| Input | Workers' CPU time | Client | Scheduler |\n|---|---|---|---|")
    with start_cluster(directory) as client:
        for name in ("parquet", "gzip"):
            # Imports are not timed.
            run_audit(client, small_directory / name)
            start_times = get_cpu_times(client)
            run_audit(client, directory / name)
            worker_time, *other_times = (
                end - start for end, start in zip(get_cpu_times(client), start_times, strict=True)
            )
            cells = [f"{seconds:.2f} s, {seconds / worker_time:.1%}" for seconds in other_times]
            print(f"| {name} | {worker_time:.1f} s | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
