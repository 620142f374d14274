"""Measure `truedraw compact`, and the audit of its output against the JSON Lines.

    python benchmarks/compaction.py DIRECTORY [--decisions N] [--rounds N]

The inputs are written to DIRECTORY once and reused: 2.4 KB for each decision.
"""

import argparse
import json
import math
import shutil
import statistics
import sys
from pathlib import Path

from audit import TEMPERATURE, measure_audit, measure_baseline_script, write_simulated_input
from processes import Measurement, measure_truedraw_command, run_in_subprocess

BASELINE_JOB = "orjson_loop, JSON Lines"


def measure_round(directory: Path) -> dict[str, Measurement]:
    """Run each job once, and exit unless the audits give the baseline's IPS."""
    output_directory = directory / "compacted"
    shutil.rmtree(output_directory, ignore_errors=True)
    compaction = measure_truedraw_command("compact", directory / "day-log.jsonl", "-o", output_directory)
    target = f"softmax:temperature={TEMPERATURE},scores={directory / 'day-scores.parquet'}"
    compacted = measure_truedraw_command("audit", output_directory, "--target", target)
    original = measure_audit(directory, "day", "jsonl")
    baseline = measure_baseline_script("orjson_loop", directory, "jsonl")
    report = json.loads(compacted.output)
    for ips in report["targets"][0]["estimates"]["ips"]["value"], float(original.output):
        if not math.isclose(ips, float(baseline.output), rel_tol=1e-9):
            sys.exit(f"IPS is {ips} from truedraw and {baseline.output} from orjson_loop")
    return {
        "compact": compaction,
        "audit, compacted, with Parquet scores": compacted,
        "audit, JSON Lines": original,
        BASELINE_JOB: baseline,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--decisions", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3, help="report the median time of this many rounds")
    arguments = parser.parse_args()
    directory = arguments.directory / str(arguments.decisions)
    directory.mkdir(parents=True, exist_ok=True)
    run_in_subprocess(write_simulated_input, directory, "day", arguments.decisions, 0.05, ["jsonl", "parquet"])

    rounds = [measure_round(directory) for _ in range(arguments.rounds)]
    print("| Job | CPU time | Wall time | Peak memory | Speed-up |\n|---|---|---|---|---|")
    baseline_seconds = statistics.median(results[BASELINE_JOB].seconds for results in rounds)
    for job in rounds[0]:
        cpu_seconds = statistics.median(results[job].cpu_seconds for results in rounds)
        seconds = statistics.median(results[job].seconds for results in rounds)
        peak_mb = max(results[job].peak_mb for results in rounds)
        speedup = f"{baseline_seconds / seconds:.2f}x" if job.startswith("audit") else ""
        print(f"| {job} | {cpu_seconds:.2f} s | {seconds:.2f} s | {peak_mb:,.0f} MB | {speedup} |")
    json_bytes = (directory / "day-log.jsonl").stat().st_size
    compacted_bytes = sum(path.stat().st_size for path in (directory / "compacted").rglob("*") if path.is_file())
    print(f"\n{json_bytes / 1e6:,.1f} MB as JSON Lines, and {compacted_bytes / 1e6:,.1f} MB compacted.")


if __name__ == "__main__":
    main()
