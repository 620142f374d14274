from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tests.auditor.estimators.reference import build_item_table, build_three_item_log
from truedraw import PlackettLuce, Softmax
from truedraw_audit import AuditError, PolicyTarget, TableTarget, audit
from truedraw_audit.simulation import World

WORLD = World(1, n=4_000, candidates=4, click_rate=0.2, days=3)
VERSIONS = np.where(np.arange(WORLD.n) % 3, "m-1", "m-2").astype(object)
LOG = replace(WORLD.serve(Softmax(1.0)), model_versions=VERSIONS)
FIELDS = {"country": WORLD.countries, "model_version": VERSIONS, "day": WORLD.times.astype("datetime64[D]").astype(str)}


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize("field", FIELDS)
def test_a_segment_and_a_filter_both_give_snips_on_those_rows(field, flat):
    log = LOG.flat() if flat else LOG.table()
    segments = audit(log, "uniform", by=field, force=True, workers=1).targets[0].segments
    assert [segment.name for segment in segments] == sorted(set(FIELDS[field]))
    for segment in segments:
        row_mask = FIELDS[field] == segment.name
        rewards = LOG.rewards[row_mask, 0]
        snips = np.average(rewards, weights=1 / LOG.propensities[row_mask, 0])
        assert segment.rows == row_mask.sum()
        assert (segment.estimate.value, segment.lift.value) == pytest.approx((snips, snips - rewards.mean()))
    filtered = audit(log, "uniform", where={field: segment.name}, force=True, workers=1).targets[0].estimates["snips"]
    assert (filtered.value, filtered.low) == pytest.approx((snips, segment.estimate.low))


def test_each_segment_has_its_own_verdict_and_conclusion():
    parts = {
        "up": build_three_item_log(8_000, 1),
        "down": build_three_item_log(8_000, 2, rates=(0.4, 0.2, 0.1)),
        "tiny": build_three_item_log(90, 3),
        "narrow": build_three_item_log(300, 4, logger=(0.5, 0.5, 0), rates=(0.5, 0.5, 0)),
    }
    log = pd.concat(part.assign(shop=name) for name, part in parts.items())
    segments = {
        segment.name: segment for segment in audit(log, "uniform:items=3", by="shop", workers=1).targets[0].segments
    }
    assert [segments[name].conclusion for name in parts] == ["better", "worse", None, None]
    assert (segments["tiny"].estimate, segments["narrow"].estimate) == (None, None)
    assert "too few" in segments["tiny"].reason
    assert "unsupported" in segments["narrow"].reason


def test_a_field_that_follows_the_draw_gives_no_segment_an_estimate():
    log = build_three_item_log(20_000)
    log["genre"] = np.where((log["item"] == 2) ^ (np.random.default_rng(1).random(len(log)) < 0.2), "jazz", "pop")
    target = audit(log, "uniform:items=3", by="genre", workers=1).targets[0]
    assert target.conclusion == "better"
    assert [(segment.estimate, "depends on the draw" in segment.reason) for segment in target.segments] == [
        (None, True)
    ] * 2


def test_flat_rows_are_segmented_by_position_and_valued_per_row():
    world = World(2, n=5_000, candidates=4, click_rate=0.3)
    log = world.serve(PlackettLuce(1.5), slots=2).flat()
    target = PolicyTarget(PlackettLuce(0.7), world.scores_table())
    first_slot_value, slate_value = (world.value(PlackettLuce(0.7), world.new_scores, slots=slots) for slots in (1, 2))
    for first_position in (0, 1):
        report = audit(log.assign(position=log["position"] + first_position), target, by="position", workers=1)
        (result,) = report.targets
        assert (report.log.unit, report.log.clustered_by) == ("row", "request_id")
        estimates = [result.estimates["snips"], *(segment.estimate for segment in result.segments)]
        for estimate, truth in zip(
            estimates, [slate_value / 2, first_slot_value, slate_value - first_slot_value], strict=True
        ):
            assert abs(estimate.value - truth) < 0.75 * (estimate.high - estimate.low) < 0.12 * truth
    with pytest.raises(AuditError, match="--where position"):
        audit(log, target, slots=1, workers=1)


def test_segments_of_slates_may_differ_in_length():
    world = World(3, n=3_000, candidates=(1, 4), click_rate=0.3)
    log = world.serve(PlackettLuce(1.5), slots=3)
    counts = np.isfinite(world.old_scores).sum(axis=1)
    log = replace(log, model_versions=counts.astype(str).astype(object))
    for segment in audit(log.table(), "uniform", by="model_version", workers=1).targets[0].segments:
        count = int(segment.name)
        truth = world.expected_rewards[counts == count, :count].mean() * sum(0.7 ** np.arange(min(count, 3)))
        assert abs(segment.estimate.value - truth) < 0.75 * (segment.estimate.high - segment.estimate.low)
        assert segment.mean_reward == pytest.approx(log.rewards[counts == count].sum(axis=1).mean())


def test_each_named_reward_is_estimated_on_its_own():
    log = build_three_item_log(5_000).assign(request_id=range(5_000))
    clicks = log.loc[log["reward"] > 0, ["request_id", "item"]].assign(name="click", value=1.0)
    refunds = clicks[clicks["item"] == 0].assign(name="refund", value=30.0)
    target, rewards = TableTarget(build_item_table("probability", [0.2, 0.3, 0.5])), pd.concat([clicks, refunds])
    weights = np.take([0.2, 0.3, 0.5], log["item"]) / log["propensity"]
    for name, expected_rewards in {"click": log["reward"], "refund": 30 * log["reward"] * (log["item"] == 0)}.items():
        report = audit(log.drop(columns="reward"), target, rewards=rewards, reward_name=name, workers=1)
        assert report.targets[0].estimates["snips"].value == pytest.approx(
            np.average(expected_rewards, weights=weights)
        )
    with pytest.raises(AuditError, match="click and refund"):
        audit(log.drop(columns="reward"), target, rewards=rewards, workers=1)


def test_a_segment_allows_for_a_fault_that_is_concentrated_in_it():
    small = build_three_item_log(4_000, 1, rates=(0.2, 0.2, 0.26)).assign(shop="small")
    log = pd.concat([build_three_item_log(100_000, 2).assign(shop="large"), small], ignore_index=True)
    log = log.astype({"reward": str})
    log.loc[(log["shop"] == "small") & (log["item"] == 2) & (log["reward"] == "1.0"), "reward"] = "1 EUR"
    large, small = audit(log, "uniform:items=3", by="shop", workers=1).targets[0].segments
    assert small.lift.high < 0
    assert (large.conclusion, small.conclusion) == ("better", "cannot-tell")
