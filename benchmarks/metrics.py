"""Time an audit of three metrics against an audit of one, on the same input.

    python benchmarks/metrics.py DIRECTORY [--rounds N] [NAME_FILTER...]

The inputs are written to DIRECTORY. Times are the median CPU time of alternating runs with one worker, without imports.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from tables import print_study_table

from truedraw import PlackettLuce
from truedraw_audit import audit
from truedraw_audit.simulation import World

METRICS_BY_LABEL = {
    "One": ["purchase"],
    "Two and their ratio": ["purchase", "reward:guardrail=2%", "order_value=purchase/reward"],
    "Three rewards": ["purchase", "reward:guardrail=2%", "dismiss:guardrail=5%,lower_is_better"],
}


class Case(NamedTuple):
    name: str
    # Writes the input to a directory, and returns the arguments of `audit`.
    build_arguments: Callable[[Path], dict]


def add_outcomes(rows):
    """Add purchases after half of the clicks, and dismissals of 3% of the other impressions."""
    rng = np.random.default_rng(0)
    is_clicked = rows.reward > 0
    purchases = (is_clicked & (rng.random(len(rows)) < 0.5)) * rng.uniform(5, 50, len(rows))
    return rows.assign(purchase=purchases, dismiss=1.0 * (~is_clicked & (rng.random(len(rows)) < 0.03)))


def build_records(directory, decision_count, suffix, slots=1):
    world = World(11, n=decision_count, candidates=20, catalogue=1_000, users=decision_count // 10, click_rate=0.05)
    log = world.serve(PlackettLuce(1.0), slots=slots)
    indices, slot_indices = np.indices(log.rewards.shape).reshape(2, -1)
    rows = pd.DataFrame(
        {
            "request_id": world.request_ids[indices],
            "item": log.items[indices, slot_indices],
            "timestamp": log.times[indices],
            "reward": log.rewards.ravel(),
        }
    )
    events = add_outcomes(rows).melt(["request_id", "item", "timestamp"], ["purchase", "dismiss"], var_name="name")
    events[events.value > 0].to_parquet(directory / "events.parquet", index=False)
    return {
        "source": log.write(directory / f"log.{suffix}"),
        "targets": f"plackett-luce:temperature=0.7,scores={world.write_scores(directory / f'scores.{suffix}')}",
        "rewards": directory / "events.parquet",
    }


def build_flat_log(directory, row_count, is_in_memory):
    rng = np.random.default_rng(1)
    items = rng.integers(20, size=row_count)
    rows = pd.DataFrame({"item": items, "propensity": 0.05, "target": (items + 0.5) / 200})
    rows = add_outcomes(rows.assign(reward=1.0 * (rng.random(row_count) < 0.05)))
    if is_in_memory:
        return {"source": rows, "targets": "column:name=target"}
    times = pd.Timestamp("2027-01-01") + pd.to_timedelta(rows.index, "s")
    rows.assign(request_id=rows.index, timestamp=times).to_csv(directory / "log.csv", index=False)
    return {"source": directory / "log.csv", "targets": "column:name=target"}


CASES = [
    Case("50,000 decisions, JSON Lines", partial(build_records, decision_count=50_000, suffix="jsonl")),
    Case("100,000 decisions, Parquet", partial(build_records, decision_count=100_000, suffix="parquet")),
    Case("30,000 slates of 3, Parquet", partial(build_records, decision_count=30_000, suffix="parquet", slots=3)),
    Case("300,000 flat rows, CSV", partial(build_flat_log, row_count=300_000, is_in_memory=False)),
    Case("1M flat rows in memory", partial(build_flat_log, row_count=1_000_000, is_in_memory=True)),
]


def run_case(directory, round_count, case):
    arguments = case.build_arguments(directory)
    times_by_label = {label: [] for label in METRICS_BY_LABEL}
    for _ in range(round_count):
        for label, metrics in METRICS_BY_LABEL.items():
            start_time = time.process_time()
            report = audit(**arguments, metrics=metrics, workers=1, force=True)
            times_by_label[label].append(time.process_time() - start_time)
            assert report.verdict != "fail", report.summary
            assert all(metric.lift for metric in report.targets[0].metrics)
    medians = {label: statistics.median(times) for label, times in times_by_label.items()}
    one_metric_time = medians.pop("One")
    ratios = {label: f"{median / one_metric_time:.2f}x" for label, median in medians.items()}
    return {"Input": case.name, "One metric": f"{one_metric_time:.2f} s", **ratios}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("name_filters", nargs="*")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    arguments.directory.mkdir(parents=True, exist_ok=True)
    print_study_table(CASES, arguments.name_filters, partial(run_case, arguments.directory, arguments.rounds))


if __name__ == "__main__":
    main()
