"""Time every command on each input shape and option, at two sizes a factor of 10 apart, from the CLI and from Python.

    python -m benchmarks.scaling DIRECTORY [CASE ...]

The inputs are written to DIRECTORY once and reused: about 2 GB.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.processes import measure_command, measure_truedraw_command, run_in_subprocess, validate_result
from benchmarks.tables import format_header, format_row

# Times the call without the imports, as in a notebook that has already imported the auditor.
TIMED_CALL_SCRIPT = """
import json, sys, time
import truedraw_audit
run_command = getattr(truedraw_audit, sys.argv[1])
start = time.process_time()
result = run_command(**json.loads(sys.argv[2]))
print(time.process_time() - start, result.to_json())
"""
FLAG_BY_KEYWORD = {"targets": "target", "metrics": "metric"}


@dataclass(frozen=True)
class Case:
    command: str
    title: str
    # The keywords of the Python call. In their values, $INPUT and $OUTPUT stand for directories.
    options: dict[str, Any] = field(default_factory=dict)
    # A key of `scaling_inputs.WRITERS`.
    input_name: str = "plain"
    # The larger of the two sizes.
    row_count: int = 100_000


SOFTMAX = "softmax:temperature=0.7,scores=$INPUT/scores.jsonl"
TARGET = {"targets": [SOFTMAX]}
TARGETS = {"targets": [SOFTMAX.replace("0.7", f"{0.7 + step / 50:g}") for step in range(25)]}
LOGGED_SCORE_TARGETS = {"targets": [target.partition(",")[0] for target in TARGETS["targets"]]}
SLATE_TARGET = SOFTMAX.replace("softmax", "plackett-luce")
FEED_TARGET = "greedy:scores=$INPUT/scores.parquet"
FEED_WEIGHTING = {"weighting": "position-based", "examination": "$INPUT/curve.csv"}
METRICS = {
    "rewards": "$INPUT/events.parquet",
    "metrics": ["purchase", "reward:guardrail=2%", "dismiss:guardrail=5%,lower_is_better"],
}
FILTERS = {"since": "2025-03-04", "where": {"country": ["US", "DE"]}, "reward_window": "1h"}
UNIFORM = {"targets": ["uniform:items=50"]}
TREATMENT = {"treatment_log": "$INPUT/treatment.jsonl"}
ARMS = {"control": {"day": ["2025-03-03", "2025-03-04"]}, "treatment": {"day": ["2025-03-05", "2025-03-06"]}}
OUT = {"out": "$OUTPUT/out"}
HISTORY = {"history": "$OUTPUT/history"}
CASES = {
    "plain": Case("audit", "12 candidates", TARGET),
    "targets": Case("audit", "25 targets, three metrics, `--by day`", TARGETS | METRICS | {"by": "day"}),
    "segments": Case("audit", "25 targets, 200 segments", TARGETS | {"by": "country"}, "segments"),
    "model": Case("audit", "gradient boosting", TARGET | {"model": "gradient-boosting"}),
    "predictions": Case(
        "audit", "predictions, a baseline", TARGET | {"predictions": "$INPUT/predictions.jsonl", "baseline": "uniform"}
    ),
    "filters": Case("audit", "filters, a reward window", TARGET | FILTERS),
    "days": Case("audit", "90 days, `--by day`, no target", {"by": "day"}, "days", 180_000),
    "producers": Case("audit", "100,000 producers", TARGET, "producers", 200_000),
    "candidates": Case("audit", "1,000 candidates", TARGET, "candidates", 4_000),
    "ragged": Case("audit", "2 to 200 candidates", TARGET, "ragged", 20_000),
    "items": Case("audit", "a catalogue of 1M items", TARGET, "items"),
    "slates": Case("audit", "10 slots of 30", {"targets": [SLATE_TARGET]}, "slates", 10_000),
    "feed": Case("audit", "20 slots of 500", {"targets": [FEED_TARGET]} | FEED_WEIGHTING, "feed", 3_000),
    "files": Case("audit", "100 decisions a file", TARGET, "files"),
    "gzip": Case("audit", "one gzip file", TARGET, "gzip"),
    "context": Case("audit", "100 context fields", TARGET, "context", 30_000),
    "user": Case("audit", "50% from one user", TARGET, "user"),
    "counts": Case(
        "audit", "flat CSV, `--propensities counts`", UNIFORM | {"propensities": "counts"}, "csv", 2_000_000
    ),
    "plan": Case("plan", "three metrics", {"target": SOFTMAX} | METRICS),
    "plan-feed": Case("plan", "20 slots of 500", {"target": FEED_TARGET, "lift": "25%"}, "feed", 3_000),
    "backtest": Case("backtest", "a treatment log", TREATMENT),
    "backtest-metrics": Case("backtest", "two arms of one log, three metrics", ARMS | METRICS),
    "export": Case("export", "25 targets, three metrics", OUT | TARGETS | METRICS),
    "export-requests": Case("export", "`--requests`, 20 slots of 500", OUT | {"requests": True}, "feed", 3_000),
    "export-context": Case("export", "100 context fields", OUT, "context", 30_000),
    "compact": Case("compact", "`--erase-users`", OUT | {"erase_users": "$INPUT/users.txt"}),
    "compact-days": Case("compact", "90 days", OUT, "days", 180_000),
    "compact-producers": Case("compact", "100,000 producers", OUT, "producers", 200_000),
    "monitor": Case("monitor", "90 days", HISTORY | {"targets": ["softmax:temperature=0.7"]}, "days", 180_000),
    "monitor-targets": Case(
        "monitor", "25 targets, three metrics, 7 days in one file", HISTORY | LOGGED_SCORE_TARGETS | METRICS
    ),
    "monitor-producers": Case("monitor", "100,000 producers, 7 days in one file", HISTORY, "producers", 200_000),
}


def write_input(input_name: str, directory: Path, row_count: int) -> None:
    # Imported here, so that the measured processes don't inherit the memory of these libraries.
    from benchmarks.scaling_inputs import WRITERS

    (directory / "log").mkdir(parents=True, exist_ok=True)
    WRITERS[input_name](directory, row_count)
    (directory / "done").touch()


def iter_flags(options: dict[str, Any]) -> Iterator[str]:
    for keyword, value in options.items():
        flag = "--" + FLAG_BY_KEYWORD.get(keyword, keyword).replace("_", "-")
        match value:
            case True:
                yield flag
            case dict():
                yield from (f"{flag}={name}={text}" for name, texts in value.items() for text in texts)
            case list():
                yield from (f"{flag}={text}" for text in value)
            case _:
                yield f"{flag}={value}"


def measure_case(case: Case, root_directory: Path, row_count: int) -> list[str]:
    """Return the table cells of one size: the CPU seconds from the CLI and from Python, and the CLI's peak memory."""
    input_directory = root_directory / f"{case.input_name}-{row_count}"
    if not (input_directory / "done").exists():
        run_in_subprocess(write_input, case.input_name, input_directory, row_count)

    def resolve_options(output_directory: str) -> dict[str, Any]:
        text = (
            json.dumps(case.options).replace("$INPUT", input_directory.as_posix()).replace("$OUTPUT", output_directory)
        )
        return json.loads(text) | {"workers": 1}

    log_path = str(input_directory / "log")
    with tempfile.TemporaryDirectory(dir=root_directory) as output_directory:
        cli_result = measure_truedraw_command(case.command, log_path, *iter_flags(resolve_options(output_directory)))
    with tempfile.TemporaryDirectory(dir=root_directory) as output_directory:
        keywords = json.dumps({"source": log_path} | resolve_options(output_directory))
        output = measure_command(sys.executable, "-c", TIMED_CALL_SCRIPT, case.command, keywords).output
    call_seconds, _, result_json = output.partition(" ")
    validate_result(result_json)
    return [f"{cli_result.cpu_seconds:.1f} / {float(call_seconds):.1f}", f"{cli_result.peak_mb:,.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("cases", nargs="*", choices=CASES, metavar="CASE", help=", ".join(CASES))
    arguments = parser.parse_args()
    print(format_header(["Command", "Input", "Rows", "10%: CLI / Python s", "MB", "100%: CLI / Python s", "MB"]))
    for name in arguments.cases or CASES:
        case = CASES[name]
        row_counts = (case.row_count // 10, case.row_count)
        cells = [cell for row_count in row_counts for cell in measure_case(case, arguments.directory, row_count)]
        print(format_row([f"`{case.command}`", case.title, f"{case.row_count:,}", *cells]), flush=True)


if __name__ == "__main__":
    main()
