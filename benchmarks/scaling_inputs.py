"""The inputs of `scaling.py`. Each function writes a log of `row_count` decisions to `directory / "log"`."""

import gzip
from dataclasses import replace
from functools import partial

import numpy as np
import orjson
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from truedraw import PlackettLuce
from truedraw_audit.simulation import World

_FEED_SLOT_COUNT = 20
_FEED_POSITION_DECAY = 0.85
_ROWS_PER_DAY = 2_000
_ROWS_PER_SEGMENT = 500


def create_world(row_count, **options):
    return World(5, n=row_count, **{"candidates": 12, "catalogue": 300, "users": row_count // 8} | options)


def simulate_log(directory, row_count, slots=1, **world_options):
    world = create_world(row_count, **world_options)
    world.write_scores(directory / "scores.jsonl")
    return world.serve(PlackettLuce(1.0), slots=slots)


def write_records(directory, row_count, **options):
    simulate_log(directory, row_count, **options).write(directory / "log" / "0.jsonl")


def generate_lines(directory, row_count):
    return [orjson.dumps(record) + b"\n" for record in simulate_log(directory, row_count).records()]


def write_experiment(directory, row_count):
    """Also write purchase and dismissal events, predictions, users to erase, and the log of a treatment arm."""
    world = create_world(row_count)
    log = simulate_log(directory, row_count)
    log.write(directory / "log" / "0.jsonl")
    world.write_scores(directory / "predictions.jsonl", world.expected_rewards, column="predictions")
    treatment_world = replace(world, seed=6, n=row_count // 2)
    treatment_world.serve(PlackettLuce(0.7)).write(directory / "treatment.jsonl")
    (directory / "users.txt").write_text("\n".join(sorted(set(log.user_ids))[::100]))

    rng = np.random.default_rng(5)
    clicked_mask = log.rewards[:, 0] > 0
    impressions = pd.DataFrame({"request_id": log.request_ids, "item": log.items[:, 0], "timestamp": log.times})
    purchases = impressions.assign(name="purchase", value=rng.uniform(5, 50, row_count))
    dismissals = impressions.assign(name="dismiss", value=1.0)
    uniforms = rng.random(row_count)
    events = pd.concat([purchases[clicked_mask & (uniforms < 0.5)], dismissals[~clicked_mask & (uniforms < 0.03)]])
    events.to_parquet(directory / "events.parquet", index=False)


def write_small_files(directory, row_count):
    lines = generate_lines(directory, row_count)
    lines_per_file = len(lines) // (row_count // 100) + 1
    for start in range(0, len(lines), lines_per_file):
        (directory / "log" / f"{start:08}.jsonl").write_bytes(b"".join(lines[start : start + lines_per_file]))


def write_gzip_file(directory, row_count):
    with gzip.open(directory / "log" / "0.jsonl.gz", "wb", compresslevel=1) as file:
        file.writelines(generate_lines(directory, row_count))


def write_wide_context(directory, row_count):
    with (directory / "log" / "0.jsonl").open("wb") as file:
        for row, line in enumerate(generate_lines(directory, row_count)):
            fields = b"".join(b'"f%d":%d,' % (name, row * 7919 % (name + 2) ** 2) for name in range(99))
            file.write(line.replace(b'"context":{', b'"context":{' + fields))


def write_skewed_users(directory, row_count):
    log = simulate_log(directory, row_count)
    users = log.user_ids.copy()
    users[::2] = "crawler"
    replace(log, user_ids=users).write(directory / "log" / "0.jsonl")


def write_segments(directory, row_count):
    """Write a log whose context field `country` has one value for each 500 decisions."""
    segments = np.arange(row_count) % (row_count // _ROWS_PER_SEGMENT)
    log = simulate_log(directory, row_count, click_rate=0.2)
    replace(log, countries=segments.astype(str).astype(object)).write(directory / "log" / "0.jsonl")


def write_producers(directory, row_count):
    """Write a log with one producer for each two decisions. The rewards have one more."""
    *records, close = simulate_log(directory, row_count).records()
    close["counts"]["decision"] = 0
    for index, record in enumerate(records[:row_count]):
        record |= {"producer": f"host-{index // 2}", "seq": index % 2}
    (directory / "log" / "0.jsonl").write_bytes(b"\n".join(map(orjson.dumps, [*records, close])) + b"\n")


def write_days(directory, row_count):
    """Write one partition for each day of 2,000 decisions."""
    log = simulate_log(directory, row_count, days=row_count / _ROWS_PER_DAY, click_rate=0.2)
    days = log.times.astype("datetime64[D]")
    for day in np.unique(days):
        replace(log.take(days == day), producer=f"host/{day}").write(directory / "log" / f"day={day}" / "0.jsonl")


def write_flat_csv(directory, row_count):
    rng = np.random.default_rng(5)
    columns = {
        "request_id": np.arange(row_count),
        "user_id": rng.integers(row_count // 8, size=row_count),
        "item_id": rng.integers(50, size=row_count),
        "propensity": np.full(row_count, 0.02),
        "reward": rng.binomial(1, 0.05, row_count),
    }
    pyarrow.csv.write_csv(pa.table(columns), directory / "log" / "0.csv")


def write_feed(directory, row_count, click_rate=0.1):
    """Write slates of 20 from 500 candidates, with one pinned slot, and their examination curve. Return the world."""
    world = World(1, n=row_count, candidates=500, click_rate=click_rate, position_decay=_FEED_POSITION_DECAY)
    policy = PlackettLuce(0.5, 0.02, explore_slots=5)
    world.serve(policy, slots=_FEED_SLOT_COUNT, pinned={2: 0}).write(directory / "log" / "0.parquet")
    world.write_scores(directory / "scores.parquet", (world.old_scores + world.new_scores) / 2)
    rows = [f"{slot},{_FEED_POSITION_DECAY**slot}\n" for slot in range(_FEED_SLOT_COUNT)]
    (directory / "curve.csv").write_text("".join(["position,examination\n", *rows]))
    return world


WRITERS = {
    "plain": write_experiment,
    "candidates": partial(write_records, candidates=1_000, catalogue=5_000, click_rate=0.2),
    "ragged": partial(write_records, candidates=(2, 200), catalogue=1_000),
    "items": partial(write_records, catalogue=1_000_000),
    "slates": partial(write_records, slots=10, candidates=30),
    "files": write_small_files,
    "gzip": write_gzip_file,
    "context": write_wide_context,
    "user": write_skewed_users,
    "segments": write_segments,
    "producers": write_producers,
    "days": write_days,
    "csv": write_flat_csv,
    "feed": write_feed,
}
