"""Fuzzes `audit` with tiny and corrupt logs and random options. It must return a report or raise `AuditError`."""

import random

import orjson
import pandas as pd
import pytest

from truedraw import EpsilonGreedy, PlackettLuce, Softmax
from truedraw_audit import AuditError, PolicyTarget, Report, TableTarget, audit
from truedraw_audit.simulation import World

POLICIES = [
    EpsilonGreedy(0.3),
    EpsilonGreedy(0),
    PlackettLuce(1.0),
    PlackettLuce(0.01, explore_slots=1),
    Softmax(1.0, 0.1),
]
EDGE_VALUES = [
    None,
    0,
    1,
    -1,
    2,
    0.5,
    1e-300,
    1e300,
    10**15,
    "",
    "x",
    [],
    [0],
    [1, 1],
    ["item-1"],
    [None],
    {},
    {"kind": "new"},
    True,
]
EDGE_TIMESTAMPS = ["1970-01-01T00:00:00Z", "2199-01-01T00:00:00Z"]
OPTIONS = {
    "force": [True],
    "by": ["country", "day", "model_version", "position"],
    "where": [{"country": "US"}],
    "slots": [1, 2],
    "baseline": ["epsilon-greedy:epsilon=0.5"],
    "cluster_by": ["day", "request", "none"],
    "weighting": ["whole-slate", "item-position"],
    "reward_window": ["1h"],
    "as_of": ["2025-03-07"],
    "reward_merge": ["max", "first"],
    "propensities": ["counts", "counts:by=country", "softmax:temperature=1"],
    "assume_random": [True],
    "predictions": [pd.DataFrame({"item_id": ["item-0", "item-1"], "prediction": [0.1, 0.4]})],
    "confidence": [0.5, 0.999],
    "ignore": [["effective-sample-size", "coverage", "exploration"], ["invalid-propensity", "target-join"]],
    "buckets": [3],
}


def corrupt_rows(rng, rows):
    keys = sorted({key for row in rows for key in row} | {"pinned", "sample_weight"})
    for key in rng.sample(keys, rng.randint(0, 3)):
        fraction = rng.choice([0.05, 0.5, 1])
        value = rng.choice([*EDGE_TIMESTAMPS, None] if key == "timestamp" else EDGE_VALUES)
        for row in rows:
            if rng.random() < fraction:
                row[key] = value
    return rows + rng.sample(rows, rng.choice([0, 0, len(rows) // 2]))


def audit_random_log(seed, directory):
    rng = random.Random(seed)
    reward = rng.choice(["click", "revenue", "signed"])
    users = rng.choice([None, None, 1, 5])
    world = World(
        seed,
        n=rng.choice([1, 2, 7, 60, 400]),
        candidates=rng.choice([1, 3, (1, 6)]),
        click_rate=0.4,
        reward=reward,
        users=users,
    )
    policy = rng.choice(POLICIES)
    slots = rng.choice([1, 3]) if policy.draws_slates else 1
    log = world.serve(policy, slots=slots, full_fraction=rng.choice([1, 1, 0.5, 0]))
    is_flat = slots == 1 and rng.random() < 0.5
    rows = orjson.loads(log.flat().to_json(orient="records", date_format="iso")) if is_flat else log.records()
    (directory / "log.jsonl").write_bytes(b"".join(orjson.dumps(row) + b"\n" for row in corrupt_rows(rng, rows)))
    table = TableTarget(pd.DataFrame({"item_id": ["item-0", "item-2", "new"], "probability": [0.6, 0.39, 0.01]}))
    score_target = PolicyTarget(PlackettLuce(0.5), world.scores_table().slice(rng.choice([0, 0, world.n // 2])))
    targets = rng.sample(["uniform", "greedy", table, score_target], rng.randint(0, 2))
    options = {name: rng.choice(OPTIONS[name]) for name in rng.sample(sorted(OPTIONS), rng.randint(0, 3))}
    try:
        report = audit(directory / "log.jsonl", targets, workers=1, **options)
    except AuditError as error:
        assert "\n" not in str(error)
        return None
    assert Report.from_json(report.to_json()).to_text(verbose=True) == report.to_text(verbose=True)
    for target in report.targets:
        assert target.verdict != "fail" or target.conclusion is None
        assert target.verdict != "fail" or target.estimates is None or options.get("force")
    return report


@pytest.mark.parametrize("start", range(0, 200, 50))
def test_an_edge_case_log_gives_a_report_or_a_one_line_error(start, tmp_path):
    reports = [audit_random_log(seed, tmp_path) for seed in range(start, start + 50)]
    assert sum(report is not None for report in reports) > 20
