"""Compare the CPU time of the 30th night of `truedraw monitor` with that of an audit of one day.

python -m benchmarks.monitor_cost [--rows 100000] [--repeats 3]
"""

import argparse
import statistics
import tempfile
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import numpy as np

from benchmarks.processes import measure_truedraw_command
from benchmarks.tables import format_header, format_row
from truedraw import Softmax
from truedraw_audit.simulation import World

STORED_DAY_COUNT = 29


def measure_cpu_seconds(*arguments):
    return measure_truedraw_command(*arguments, "--target", "softmax:temperature=0.5").cpu_seconds


def write_partition(directory, log, day, hours=24):
    path = directory / f"day={day}" / "log.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    start = np.datetime64(day)
    rows = (log.times >= start) & (log.times < start + np.timedelta64(hours, "h"))
    replace(log.take(rows), producer=f"host/{day}").write(path)
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=100_000, help="number of decisions a day")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    log = World(n=3 * arguments.rows, days=3, candidates=20, users=arguments.rows // 2).serve(Softmax(1.0))
    first_day = log.times.min().astype("datetime64[D]").item()
    day, next_day = first_day + timedelta(days=1), first_day + timedelta(days=2)
    with tempfile.TemporaryDirectory() as directory:
        logs, history = Path(directory, "logs"), Path(directory, "history")
        write_partition(logs, log, first_day)
        day_path = write_partition(logs, log, day)
        measure_cpu_seconds("monitor", logs, "--history", history)
        # The other stored days are copies of the first one's summary.
        summary = (history / f"days/{first_day}.json").read_text()
        for earlier_day in (first_day - timedelta(days=offset) for offset in range(1, STORED_DAY_COUNT)):
            (history / f"days/{earlier_day}.json").write_text(summary.replace(str(first_day), str(earlier_day)))
        print(format_header(["Next day's partition", "Audit of one day", "Night 30", "Ratio"]))
        for hours in (2, 24):
            write_partition(logs, log, next_day, hours)
            timings = []
            for _ in range(arguments.repeats):
                (history / f"days/{day}.json").unlink(missing_ok=True)
                audit_seconds = measure_cpu_seconds("audit", day_path)
                timings.append((audit_seconds, measure_cpu_seconds("monitor", logs, "--history", history)))
            audit_seconds, monitor_seconds = map(statistics.median, zip(*timings, strict=True))
            cells = [f"{audit_seconds:.1f} s", f"{monitor_seconds:.1f} s", f"{monitor_seconds / audit_seconds:.2f}"]
            print(format_row([f"{hours} hours", *cells]), flush=True)


if __name__ == "__main__":
    main()
