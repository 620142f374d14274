import json
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest

from truedraw import draw
from truedraw.policies import EpsilonGreedy, PlackettLuce, Softmax, from_record
from truedraw_audit.simulation import World


@pytest.mark.parametrize("reward", ["click", "revenue", "dwell", "signed"])
@pytest.mark.parametrize(("policy", "slots"), [(Softmax(0.5), 1), (PlackettLuce(1), 3), (EpsilonGreedy(0.2), 3)])
def test_served_rewards_average_to_the_true_value(policy, slots, reward):
    world = World(
        1, n=20_000, candidates=(2, 8), catalogue=30, click_rate=0.3, users=200, seasonality=0.4, reward=reward
    )
    totals = world.serve(policy, world.new_scores, slots=slots).rewards.sum(axis=1)
    standard_error = totals.std() / np.sqrt(world.n)
    assert totals.mean() == pytest.approx(world.value(policy, world.new_scores, slots=slots), abs=3.5 * standard_error)


def test_simulated_slate_value_matches_exact_value():
    world = World(2, n=5_000, candidates=6)
    simulated = world.value(PlackettLuce(1, explore_top=6), slots=3)
    assert simulated == pytest.approx(world.value(PlackettLuce(1), slots=3), rel=0.004)


@pytest.mark.parametrize("rate", [0.003, 0.3])
def test_click_rate_is_that_of_a_random_candidate_and_the_new_scores_are_better(rate):
    world = World(3, click_rate=rate, users=100)
    assert world.value(EpsilonGreedy(1)) == pytest.approx(rate, rel=0.05)
    assert rate < world.value(Softmax(1)) < world.value(Softmax(1), world.new_scores)


def test_rewards_are_correlated_within_a_user():
    log = World(4, n=20_000, users=50, click_rate=0.2).serve(Softmax(1))
    by_user = log.flat().groupby("user_id")["reward"].agg(["mean", "size"])
    rate = log.mean_reward
    assert ((by_user["mean"] - rate) ** 2 * by_user["size"] / (rate * (1 - rate))).mean() > 10


def test_records_replay_and_are_numbered_without_gaps():
    world = World(5, n=300, candidates=(1, 6), catalogue=20, click_rate=0.3)
    *events, close = world.serve(PlackettLuce(0.7, 0.1), slots=3).records()
    for record_type in "decision", "reward":
        assert [event["seq"] for event in events if event["type"] == record_type] == list(
            range(close["counts"][record_type])
        )
    for record in events[:300]:
        scores = np.array([record["scores"]])
        seeds = np.array([int(record["seed"], 16)], dtype=np.uint64)
        assert len(set(record["candidates"])) == record["n_eligible"]
        assert len(record["items"]) == min(3, record["n_eligible"])
        for slot, item in enumerate(record["items"]):
            index = record["candidates"].index(item)
            probabilities = from_record(record["policy"]).probabilities(scores, slot)
            assert record["propensities"][slot] == pytest.approx(probabilities[0, index])
            assert draw.verify_draws(seeds, slot, probabilities, np.array([index]), 1e-12)
            scores[0, index] = -np.inf


def test_every_format_contains_the_same_log(tmp_path):
    log = World(6, n=500, click_rate=0.3, users=20).serve(PlackettLuce(1), slots=2, full_fraction=0.5)
    records = log.records()
    assert [json.loads(line) for line in log.write(tmp_path / "a.jsonl").read_text().splitlines()] == records
    table = pq.read_table(log.write(tmp_path / "a.parquet"))
    assert table["scores"].to_pylist() == [record.get("scores") for record in records]
    assert 200 < sum("scores" in record for record in records) < 300
    assert log.flat()["reward"].sum() == sum(record.get("value", 0) for record in records) > 0


def test_flat_slates_have_item_position_propensities():
    flat = World(7, n=20_000, candidates=4).serve(PlackettLuce(2), slots=3).flat()
    np.testing.assert_allclose((1 / flat["propensity"]).groupby(flat["position"]).mean(), 4, rtol=0.02)


def test_scores_file_omits_padding_and_writes_an_ineligible_item_as_null(tmp_path):
    world = World(8, n=50, candidates=(2, 5))
    scores = world.new_scores.copy()
    scores[:, 0] = -np.inf
    rows = [json.loads(line) for line in world.write_scores(tmp_path / "new.jsonl", scores).read_text().splitlines()]
    assert rows == world.scores_table(scores).to_pylist()
    assert all(row["scores"][0] is None and None not in row["scores"][1:] + row["candidates"] for row in rows)


def test_log_is_reproducible_and_faults_can_be_injected():
    log = World(9, n=400, click_rate=0.5, reward_delay=86_400).serve(Softmax(1))
    assert log.records() == World(9, n=400, click_rate=0.5, reward_delay=86_400).serve(Softmax(1)).records()
    assert 0.7 < log.censored().mean_reward / log.mean_reward < 0.95
    assert replace(log, propensities=log.propensities * 0).take(slice(1)).records()[0]["propensities"] == [0]


@pytest.mark.parametrize(("name", "value"), [("n", 0), ("candidates", 30), ("click_rate", 1.5)])
def test_invalid_setting_error_names_parameter_and_value(name, value):
    with pytest.raises(ValueError, match=f"^{name} must .* got {value}$"):
        World(catalogue=20, **{name: value})
