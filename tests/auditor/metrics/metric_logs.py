"""A small log with clicks and purchases, as a flat table and as reward events."""

import numpy as np
import pandas as pd

from truedraw_audit.commands.audit_options import AuditOptions
from truedraw_audit.pipeline.job import Job
from truedraw_audit.pipeline.preparation import prepare_log

START = pd.Timestamp("2027-01-01", tz="UTC")
TARGET = "new=column:name=target_probability"


def build_rows(row_count=3_000, seed=0, item_probabilities=(0.5, 0.5)):
    """Item 1 is clicked less often than item 0, and has larger orders. The target chooses it 80% of the time."""
    rng = np.random.default_rng(seed)
    items = rng.choice(2, row_count, p=item_probabilities)
    clicks = (rng.random(row_count) < np.where(items, 0.25, 0.3)).astype(float)
    purchases = clicks * (rng.random(row_count) < 0.5) * np.where(items, 30, 10) * rng.uniform(0.5, 1.5, row_count)
    return pd.DataFrame(
        {
            "request_id": [f"r{seed}-{index}" for index in range(row_count)],
            "timestamp": START + pd.to_timedelta(np.sort(rng.uniform(0, 240, row_count)), "h").round("s"),
            "item": items,
            "propensity": np.array(item_probabilities)[items],
            "target_probability": np.where(items, 0.8, 0.2),
            "country": rng.choice(["DE", "FR"], row_count),
            "click": clicks,
            "purchase": purchases.round(2),
        }
    )


def build_events(rows, name, max_delay_hours):
    """Return an event for each nonzero value of the column `name`, after a uniform delay."""
    rows = rows[rows[name] > 0]
    delays = pd.to_timedelta(np.random.default_rng(1).uniform(0, max_delay_hours, len(rows)), "h").round("s")
    return pd.DataFrame(
        {"request_id": rows.request_id, "timestamp": rows.timestamp + delays, "name": name, "value": rows[name]}
    )


def build_job(source, **options):
    return Job.from_options(AuditOptions.from_mapping({"source": source, **options}), [])


def compute_reward_totals(source, **options):
    """Return the number of rows in the estimates, and the total reward of each base metric by name."""
    with prepare_log(build_job(source, **options)) as (evaluator, _):
        results = evaluator.results
        row_count = results.profile.row_counts.used
        return row_count, {
            scope.metric.name: round(results.profile.metrics[index].rewards.mean * row_count, 6)
            for index, scope in enumerate(results.scope.metrics)
        }
