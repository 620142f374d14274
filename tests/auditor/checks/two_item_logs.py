"""Flat logs of two items, with a target that favors the one that the logging policy rarely shows."""

import numpy as np
import pandas as pd

from tests.auditor.checks.logs import START, run_audit

DAY_COUNT = 10


def simulate_two_items(logged_probability=0.005, click_rates=(0.10, 0.16), row_count=80_000, seed=0):
    """Item "rare" has `logged_probability` in the log, 0.4 under the target, and the second of `click_rates`."""
    rng = np.random.default_rng(seed)
    is_rare = rng.random(row_count) < logged_probability
    return pd.DataFrame(
        {
            "request_id": np.char.add("r", np.arange(row_count).astype(str)),
            "timestamp": START + pd.to_timedelta(np.sort(rng.uniform(0, DAY_COUNT, row_count)), "D").round("us"),
            "item_id": np.where(is_rare, "rare", "common"),
            "propensity": np.where(is_rare, logged_probability, 1 - logged_probability),
            "target": np.where(is_rare, 0.4, 0.6),
            "reward": (rng.random(row_count) < np.take(click_rates, is_rare)).astype(float),
        }
    )


def extract_events(frame, delays=1 / 1_440):
    """Return the rewards as events. `delays` is in days: one for all rows, or one for each."""
    timestamps = frame.timestamp + pd.to_timedelta(np.broadcast_to(delays, len(frame)), "D").round("us")
    events = frame[["request_id", "item_id"]].assign(timestamp=timestamps, value=frame.reward)
    return events[frame.reward != 0].sort_values("timestamp")


def audit_two_items(frame, events=None, **options):
    if events is not None:
        frame = frame.drop(columns="reward")
    return run_audit(frame, "column:name=target", rewards=events, **options)


def get_target_finding(report, code):
    return next(finding for finding in report.targets[0].findings if finding.code == code)
