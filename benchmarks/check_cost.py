"""Measure the CPU time that the checks against wrong conclusions add to an audit.

python -m benchmarks.check_cost [--rows 1000000] [--decisions 200000] [--repeats 21] [CASE ...]
"""

import argparse
import statistics
import tempfile
import time
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from benchmarks.processes import validate_result
from benchmarks.tables import format_header, format_row
from truedraw import Softmax
from truedraw_audit import audit
from truedraw_audit.aggregates.extreme_item_weights import ExtremeItemWeightAggregator
from truedraw_audit.aggregates.high_weight_mass import HighWeightMassAggregator
from truedraw_audit.aggregates.request_mismatches import RequestMismatchAggregator
from truedraw_audit.aggregates.reward_adjustments import AdjustmentAggregator
from truedraw_audit.aggregates.reward_cells import RewardCellAggregator
from truedraw_audit.aggregates.reward_rates import RewardRateAggregator
from truedraw_audit.aggregates.reward_tails import RewardTailAggregator
from truedraw_audit.aggregates.weights_by_time import WeightByTimeAggregator
from truedraw_audit.joins.reward_adjustments import ObservationPeriod
from truedraw_audit.readers.layouts import scores, unmapped_columns
from truedraw_audit.simulation import World

ITEM_COUNT = 20
# A check has no finding where its aggregator returns no state.
DISABLED_AGGREGATORS = (
    AdjustmentAggregator,
    ExtremeItemWeightAggregator,
    HighWeightMassAggregator,
    RequestMismatchAggregator,
    RewardCellAggregator,
    RewardRateAggregator,
    RewardTailAggregator,
    WeightByTimeAggregator,
)


@contextmanager
def disable_checks():
    """Skip the checks' work, and don't read the columns that only they need."""
    with ExitStack() as stack:
        for aggregator in DISABLED_AGGREGATORS:
            stack.enter_context(patch.object(aggregator, "aggregate_batch", lambda *_: None))
        stack.enter_context(patch.object(ObservationPeriod, "estimate_pending_ratios", lambda *_: 0.0))
        stack.enter_context(patch.object(unmapped_columns, "select_log_columns", lambda *_: ()))
        stack.enter_context(patch.object(scores, "select_request_copies", lambda *_, has_lists: {}))
        yield


def simulate_flat_log(rng, row_count):
    elapsed = np.sort(rng.integers(7 * 86_400_000, size=row_count)).astype("timedelta64[ms]")
    probabilities = rng.dirichlet(np.full(ITEM_COUNT, 2))
    items = rng.choice(ITEM_COUNT, row_count, p=probabilities)
    columns = {
        "request_id": np.char.add("r", np.arange(row_count).astype(str)),
        "timestamp": np.datetime64("2025-03-03", "ms") + elapsed,
        "item_id": items,
        "propensity": probabilities[items],
        "reward": (rng.random(row_count) < 0.05) * rng.lognormal(size=row_count).round(2),
    }
    return pa.table(columns)


def add_unrecognized_columns(rng, log):
    """Add a string id with 3 rows for each value, an integer id with 10, and a small integer. None has a role."""
    sessions = np.char.mod("%016x", rng.integers(2**62, size=len(log) // 3))
    log = log.append_column("session", pa.array(rng.choice(sessions, len(log))))
    log = log.append_column("household", pa.array(rng.integers(len(log) // 10, size=len(log))))
    return log.append_column("page", [rng.integers(1, 9, len(log))])


def iter_flat_cases(directory, row_count):
    rng = np.random.default_rng(0)
    log = simulate_flat_log(rng, row_count)
    target = f"uniform:items={ITEM_COUNT}"
    for suffix, table in (("", log), (", 3 unrecognized columns", add_unrecognized_columns(rng, log))):
        path = directory / "flat.csv"
        pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(quoting_style="none"))
        yield f"Flat rows, Arrow table{suffix}", table, target
        yield f"Flat rows, CSV{suffix}", path, target


def write_json_lines(table, path):
    table.to_pandas().to_json(
        path, orient="records", lines=True, date_format="iso", date_unit="us", double_precision=15
    )


def iter_record_cases(directory, decision_count):
    world = World(11, n=decision_count, candidates=20, catalogue=1_000, users=decision_count // 10, reward="revenue")
    log = world.serve(Softmax(1.0))
    scores_table = pa.table(world.scores_table())
    exported_table = scores_table.append_column("timestamp", pa.array(pd.to_datetime(world.times, utc=True)))
    exported_table = exported_table.append_column("logged_scores", pa.array(world.old_scores.tolist()))
    for name, extension, write_table in (
        ("Parquet", "parquet", pyarrow.parquet.write_table),
        ("JSON Lines", "jsonl", write_json_lines),
    ):
        log_path = directory / f"log.{extension}"
        scores_path = directory / f"scores.{extension}"
        log.write(log_path)
        for suffix, table in (("", scores_table), (", scores with `timestamp` and `logged_scores`", exported_table)):
            write_table(table, scores_path)
            yield f"Full records, {name}{suffix}", log_path, f"softmax:temperature=0.7,scores={scores_path}"


def measure_cpu_seconds(source, target, *, has_checks):
    with nullcontext() if has_checks else disable_checks():
        start = time.process_time()
        report = audit(source, target, workers=1)
        seconds = time.process_time() - start
    validate_result(report.to_json())
    return seconds


def compare_runs(source, target, repeat_count):
    """Return the table cells. The runs alternate, so that a change in the machine's load affects both alike."""
    measure = partial(measure_cpu_seconds, source, target)
    timings = [(measure(has_checks=False), measure(has_checks=True)) for _ in range(repeat_count)]
    overheads = [checked / unchecked - 1 for unchecked, checked in timings]
    low, median, high = statistics.quantiles(overheads, n=4)
    milliseconds = [f"{1_000 * seconds:,.0f} ms" for seconds in np.median(timings, axis=0)]
    return [*milliseconds, f"{median:.1%}", f"{low:.0%} to {high:.0%}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help="run only the cases whose name contains one of these")
    parser.add_argument("--rows", type=int, default=1_000_000, help="number of flat rows")
    parser.add_argument("--decisions", type=int, default=200_000, help="number of full records")
    parser.add_argument("--repeats", type=int, default=21)
    arguments = parser.parse_args()
    print(format_header(["Log", "Without the checks", "With them", "Added", "Quartiles"]))
    with tempfile.TemporaryDirectory() as directory:
        for iter_cases, size in ((iter_flat_cases, arguments.rows), (iter_record_cases, arguments.decisions)):
            for name, source, target in iter_cases(Path(directory), size):
                if not arguments.cases or any(case in name for case in arguments.cases):
                    print(format_row([name, *compare_runs(source, target, arguments.repeats)]), flush=True)


if __name__ == "__main__":
    main()
