import numpy as np
import pandas as pd
import pytest

from tests.auditor.estimators.reference import build_three_item_log
from truedraw import EpsilonGreedy, PlackettLuce, Softmax
from truedraw_audit import PolicyTarget, audit
from truedraw_audit.simulation import World

WORLD = World(1, n=4_000, candidates=4, click_rate=0.25)
SIMULATED_LOG = WORLD.serve(Softmax(1.0))
LOG = SIMULATED_LOG.table()
REWARDS = SIMULATED_LOG.rewards[:, 0]
TARGET = PolicyTarget(Softmax(0.7), WORLD.scores_table())
TRUE_VALUE = WORLD.value(Softmax(0.7), WORLD.new_scores)


def select_logged_items(matrix):
    return np.take_along_axis(matrix, SIMULATED_LOG.chosen, axis=1)[:, 0]


def as_lists(predictions):
    return WORLD.scores_table(predictions, column="predictions")


def as_rows(predictions):
    ids = {"request_id": WORLD.request_ids.repeat(4), "item_id": WORLD.candidate_ids.ravel()}
    return pd.DataFrame(ids | {"prediction": predictions.ravel()}).sample(frac=1, random_state=0)


def compute_sndr(policy, scores, predictions):
    probabilities = policy.probabilities(scores)
    weights = select_logged_items(probabilities) / SIMULATED_LOG.propensities[:, 0]
    return (probabilities * predictions).sum(axis=1).mean() + np.average(
        REWARDS - select_logged_items(predictions), weights=weights
    )


@pytest.mark.parametrize("to_table", [as_lists, as_rows])
def test_predictions_for_each_request_make_sndr_the_primary_estimator(to_table):
    predictions = WORLD.expected_rewards
    report = audit(LOG, TARGET, predictions=to_table(predictions), workers=1)
    (target,) = report.targets
    value = compute_sndr(Softmax(0.7), WORLD.new_scores, predictions)
    assert target.headline == "sndr"
    assert (target.estimates["dm"].value, target.estimates["sndr"].value) == pytest.approx((TRUE_VALUE, value))
    assert target.lift.value == pytest.approx(value - compute_sndr(Softmax(1.0), WORLD.old_scores, predictions))
    assert report.model.relative_error == pytest.approx(
        np.mean((REWARDS - select_logged_items(predictions)) ** 2) / REWARDS.var()
    )


def test_the_lift_uses_snips_without_the_logging_distribution():
    (target,) = audit(SIMULATED_LOG.flat(), TARGET, predictions=as_lists(WORLD.expected_rewards), workers=1).targets
    assert target.estimates["sndr"].value == pytest.approx(
        compute_sndr(Softmax(0.7), WORLD.new_scores, WORLD.expected_rewards)
    )
    assert target.lift.value == pytest.approx(target.estimates["snips"].value - REWARDS.mean())
    assert any("lift is estimated with SNIPS" in assumption for assumption in target.assumptions)


def test_uniform_on_flat_rows_averages_each_requests_predictions():
    target = audit(SIMULATED_LOG.flat(), "uniform", predictions=as_rows(WORLD.expected_rewards), workers=1).targets[0]
    assert target.estimates["dm"].value == pytest.approx(WORLD.expected_rewards.mean())


def test_requests_without_predictions_get_the_mean_reward_and_a_warning():
    predictions = WORLD.expected_rewards.copy()
    (target,) = audit(LOG, TARGET, predictions=as_lists(predictions)[:3_000], workers=1).targets
    predictions[3_000:] = REWARDS.mean()
    assert target.estimates["sndr"].value == pytest.approx(compute_sndr(Softmax(0.7), WORLD.new_scores, predictions))
    assert target.verdict == "warn"


def test_predictions_for_the_shown_items_alone_do_not_bias_dr():
    ids = {"request_id": WORLD.request_ids, "item_id": SIMULATED_LOG.items[:, 0]}
    predictions = pd.DataFrame(ids | {"prediction": select_logged_items(WORLD.expected_rewards)})
    (target,) = audit(LOG, TARGET, predictions=predictions, workers=1).targets
    assert target.estimates["dr"].low < TRUE_VALUE < target.estimates["dr"].high
    assert target.headline == "snips"
    assert any("only the items that were shown" in assumption for assumption in target.assumptions)


def test_a_model_that_memorized_the_rewards_falls_back_to_snips():
    predictions = np.full(WORLD.expected_rewards.shape, 0.1)
    np.put_along_axis(predictions, SIMULATED_LOG.chosen, 0.1 + 0.5 * SIMULATED_LOG.rewards, axis=1)
    (target,) = audit(LOG, TARGET, predictions=as_lists(predictions), workers=1).targets
    assert target.estimates["sndr"].high < TRUE_VALUE
    assert (target.headline, target.conclusion) == ("snips", "better")
    assert any("model depends on the draw" in assumption for assumption in target.assumptions)


def test_miscalibrated_predictions_fall_back_to_snips_and_keep_a_valid_interval():
    estimates = []
    for seed in range(6):
        noise = 60 * np.random.default_rng(seed).normal(size=WORLD.new_scores.shape)
        (target,) = audit(LOG, TARGET, predictions=as_lists(noise), workers=1).targets
        assert target.headline == "snips"
        estimates.append(target.estimates["sndr"])
    assert any(estimate.flags for estimate in estimates)
    assert sum(estimate.low < TRUE_VALUE < estimate.high for estimate in estimates) >= 5


def test_the_default_model_learns_item_means_and_keeps_snips_as_the_primary_estimator():
    report = audit(build_three_item_log(30_000), "uniform:items=3", workers=1)
    assert report.targets[0].headline == "snips"
    assert report.targets[0].estimates["dm"].value == pytest.approx(0.7 / 3, abs=0.01)
    assert report.model.relative_error == pytest.approx(1 - 0.0084 / (0.16 * 0.84), abs=0.01)


def test_the_default_model_never_predicts_a_row_from_its_own_user():
    # Each user sees one item many times and always gives the same reward, which a model fitted on them would learn.
    users = np.arange(20_000) % 100
    log = pd.DataFrame({"user_id": users, "item": users, "propensity": 0.01, "reward": users % 2})
    assert audit(log, "uniform:items=100", force=True, workers=1).model.relative_error >= 1


def test_predictions_for_the_shown_items_of_flat_slates_fall_back_to_snips():
    log = WORLD.serve(PlackettLuce(1.0), slots=2).flat()
    predictions = log[["request_id", "item_id"]].assign(prediction=0.5)
    (target,) = audit(log, "uniform", predictions=predictions, workers=1).targets
    assert target.estimates["sndr"].high < WORLD.value(EpsilonGreedy(1.0), slots=2) / 2
    assert target.headline == "snips"
