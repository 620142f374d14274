"""Audit one day and ten independent days from Parquet, and the last of those days selected with --since.

    python benchmarks/large.py DIRECTORY [--decisions-per-day N] [--scratch DIRECTORY]

The inputs are written to DIRECTORY once and reused: 4.6 GB. The audit of all days also needs scratch space.
"""

import argparse
import json
import tempfile
from datetime import date, timedelta
from pathlib import Path

from audit import TEMPERATURE
from processes import measure_audit_command, run_in_subprocess

DAYS = [date(2025, 3, 3) + timedelta(days=index) for index in range(10)]


def write_days(directory: Path, row_count: int) -> None:
    from simulated_days import write_day

    for index, day in enumerate(DAYS):
        log_path, scores_path = (directory / name / f"day={day}" / "0.parquet" for name in ("log", "scores"))
        if not scores_path.exists():
            write_day(log_path, scores_path, index, row_count)


def load_into_page_cache(path: Path) -> None:
    with path.open("rb") as file:
        while file.read(2**20):
            pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--decisions-per-day", type=int, default=1_000_000, metavar="N")
    parser.add_argument("--scratch", default=tempfile.gettempdir(), metavar="DIRECTORY")
    arguments = parser.parse_args()
    directory = arguments.directory / f"days-{arguments.decisions_per_day}"
    run_in_subprocess(write_days, directory, arguments.decisions_per_day)
    one_day = ("One day", f"day={DAYS[-1]}", [], 1)
    # One day runs before and after the others, because the load of the host changes.
    jobs = [one_day, ("Ten days", "", [], len(DAYS)), ("The last of ten", "", [f"--since={DAYS[-1]}"], 1), one_day]
    print("| Job | Decisions | Elapsed time | CPU time | Peak memory |\n|---|---|---|---|---|")
    for title, partition, flags, day_count in jobs:
        target = f"new=softmax:temperature={TEMPERATURE},scores={directory / 'scores' / partition}"
        # Otherwise one day would come from the page cache, and ten days from the disk.
        for path in directory.glob(f"*/{partition or '*'}/*.parquet"):
            load_into_page_cache(path)
        result = measure_audit_command(
            directory / "log" / partition, "--target", target, "--scratch", arguments.scratch, *flags
        )
        row_count = json.loads(result.output)["log"]["rows"]
        assert row_count == day_count * arguments.decisions_per_day, row_count
        print(
            f"| {title} | {row_count:,} | {result.seconds:.1f} s | {result.cpu_seconds:.1f} s "
            f"| {result.peak_mb:,.0f} MB |",
            flush=True,
        )


if __name__ == "__main__":
    main()
