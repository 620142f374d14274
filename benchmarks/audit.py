"""Time a full audit against baselines that run no checks, and verify that both give the same IPS estimate.

    python benchmarks/audit.py DIRECTORY [--baseline-python PYTHON] [--release CHECKOUT] [--in-memory]

The inputs are written to DIRECTORY once and reused: 2.5 GB. PYTHON is the interpreter of an
environment with obp 0.5.7 and vw-estimators 0.2.2. Without it, those three rows are omitted. CHECKOUT has
version 0.1.0, with which the smallest audit is compared; it needs scipy.
"""

import argparse
import json
import math
import statistics
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from processes import TRUEDRAW_EXECUTABLE, Measurement, measure_audit_command, measure_command, run_in_subprocess

BASELINE_DIRECTORY = Path(__file__).with_name("baselines")
ROW_COUNT = 1_000_000
TEMPERATURE = 0.7


def write_simulated_input(directory: Path, name: str, row_count: int, click_rate: float, suffixes: list[str]) -> None:
    from truedraw import Softmax
    from truedraw_audit.simulation import World

    if (directory / f"{name}-scores.{suffixes[-1]}").exists():
        return
    world = World(11, n=row_count, candidates=20, catalogue=1_000, users=row_count // 10, click_rate=click_rate)
    log = world.serve(Softmax(1.0))
    for suffix in suffixes:
        log.write(directory / f"{name}-log.{suffix}")
        world.write_scores(directory / f"{name}-scores.{suffix}")


def write_inputs(directory: Path, row_count: int) -> None:
    write_simulated_input(directory, "small", row_count=1_000, click_rate=0.3, suffixes=["jsonl"])
    write_simulated_input(directory, "day", row_count=row_count, click_rate=0.05, suffixes=["jsonl", "parquet"])


def measure_audit(directory: Path, name: str, suffix: str, checkout: Path | None = None) -> Measurement:
    log_path = directory / f"{name}-log.{suffix}"
    target = f"softmax:temperature={TEMPERATURE},scores={directory / f'{name}-scores.{suffix}'}"
    result = measure_audit_command(log_path, "--target", target, checkout=checkout)
    return replace(result, output=str(json.loads(result.output)["targets"][0]["estimates"]["ips"]["value"]))


def measure_baseline_script(command: str, directory: Path, suffix: str) -> Measurement:
    name, *flags = command.split()
    input_paths = [directory / f"day-log.{suffix}", directory / f"day-scores.{suffix}"]
    return measure_command(sys.executable, BASELINE_DIRECTORY / f"{name}.py", *input_paths, TEMPERATURE, *flags)


def measure_in_memory(python: str, tool: str) -> Measurement:
    result = measure_command(python, BASELINE_DIRECTORY / "in_memory.py", tool, ROW_COUNT)
    ips, seconds = result.output.split()
    return replace(result, seconds=float(seconds), output=ips)


def summarize_rounds(results: list[Measurement]) -> Measurement:
    """Return the median time and the maximum memory of `results`."""
    return replace(
        results[0],
        seconds=statistics.median(result.seconds for result in results),
        peak_mb=max(result.peak_mb for result in results),
    )


def format_measurement(result: Measurement) -> str:
    return f"{result.seconds:.2f} s, {result.peak_mb:,.0f} MB"


def compare_with_baseline(
    job: str,
    baseline_name: str,
    measure_truedraw: Callable[[], Measurement],
    measure_baseline: Callable[[], Measurement],
    round_count: int,
) -> None:
    """Print one table row. The two sides alternate, so that changes in host load affect both."""
    truedraw_results = []
    baseline_results = []
    for _ in range(round_count):
        truedraw_results.append(measure_truedraw())
        baseline_results.append(measure_baseline())
    truedraw = summarize_rounds(truedraw_results)
    baseline = summarize_rounds(baseline_results)
    if not math.isclose(float(truedraw.output), float(baseline.output), rel_tol=1e-9):
        sys.exit(f"{job}: IPS is {truedraw.output} from truedraw and {baseline.output} from {baseline_name}")
    speedup = baseline.seconds / truedraw.seconds
    print(
        f"| {job} | {format_measurement(truedraw)} | {baseline_name} | {format_measurement(baseline)} "
        f"| {speedup:.2f}x |",
        flush=True,
    )


def print_without_baseline(job: str, measure: Callable[[], Measurement], round_count: int) -> None:
    result = summarize_rounds([measure() for _ in range(round_count)])
    print(f"| {job} | {format_measurement(result)} | | | |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--baseline-python", metavar="PYTHON")
    parser.add_argument("--release", type=Path, metavar="CHECKOUT")
    parser.add_argument("--in-memory", action="store_true", help="run only the jobs on in-memory logs")
    parser.add_argument("--rounds", type=int, default=3, help="report the median time of this many rounds")
    arguments = parser.parse_args()
    directory = arguments.directory
    directory.mkdir(parents=True, exist_ok=True)
    if not arguments.in_memory:
        run_in_subprocess(write_inputs, directory, ROW_COUNT)

    print("| Job | truedraw | Baseline | Baseline time | Speed-up |\n|---|---|---|---|---|")
    if arguments.baseline_python:
        # Jobs of under a second are the most sensitive to host load, so they get more rounds.
        for kind, baseline_name, round_factor in (
            ("table", "obp", 3),
            ("array", "obp", 1),
            ("column", "vw_estimators", 5),
        ):
            compare_with_baseline(
                f"1M flat rows in memory, {kind} target",
                baseline_name,
                measure_truedraw=partial(measure_in_memory, sys.executable, f"truedraw_{kind}"),
                measure_baseline=partial(measure_in_memory, arguments.baseline_python, baseline_name),
                round_count=round_factor * arguments.rounds,
            )
    if arguments.in_memory:
        return
    for suffix, baseline_name in (
        ("jsonl", "orjson_loop"),
        ("jsonl", "orjson_loop --rewarded-only"),
        ("parquet", "pandas_script"),
    ):
        compare_with_baseline(
            f"1M decisions, {suffix}",
            baseline_name,
            measure_truedraw=partial(measure_audit, directory, "day", suffix),
            measure_baseline=partial(measure_baseline_script, baseline_name, directory, suffix),
            round_count=arguments.rounds,
        )
    measure_small_audit = partial(measure_audit, directory, "small", "jsonl")
    if arguments.release:
        measure_release = partial(measure_small_audit, checkout=arguments.release.resolve())
        compare_with_baseline("1,000 decisions", "0.1.0", measure_small_audit, measure_release, 7 * arguments.rounds)
    else:
        print_without_baseline("1,000 decisions", measure_small_audit, 7 * arguments.rounds)
    print_without_baseline("--help", partial(measure_command, TRUEDRAW_EXECUTABLE, "--help"), 3 * arguments.rounds)


if __name__ == "__main__":
    main()
