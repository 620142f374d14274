import json
from dataclasses import replace

import numpy as np
import pytest

from truedraw import EpsilonGreedy, PlackettLuce, Softmax
from truedraw_audit import AuditError, PolicyTarget, audit, backtest
from truedraw_audit.simulation import World

WORLD = World(4, n=8_000, candidates=5, click_rate=0.3)
CONTROL_MASK = np.arange(WORLD.n) % 2 == 0
TREATMENT_POLICY = Softmax(0.7)
ARMS = {"control": {"model_version": "m-1"}, "treatment": {"model_version": "m-2"}}
SCORES = WORLD.scores_table()


@pytest.fixture(scope="module")
def control():
    return WORLD.serve(Softmax(1.5)).take(CONTROL_MASK)


@pytest.fixture(scope="module")
def treatment():
    return WORLD.serve(TREATMENT_POLICY, WORLD.new_scores, model_version="m-2").take(~CONTROL_MASK)


@pytest.fixture(scope="module")
def log(control, treatment):
    return [control.table(), treatment.table()]


def get_statuses(result):
    return {finding.code: finding.status for finding in result.findings}


def drop_rewards(arm, fraction):
    keep_mask = np.random.default_rng(0).random(arm.rewards.shape) > fraction
    return replace(arm, rewards=arm.rewards * keep_mask)


def test_a_valid_experiment_agrees_and_matches_the_audit_and_the_observed_means(log, control, treatment):
    result = backtest(log, **ARMS, scores=SCORES)
    target_report = audit(log, PolicyTarget(TREATMENT_POLICY, SCORES), where=ARMS["control"]).targets[0]
    assert (result.verdict, result.outcome, result.findings) == ("pass", "agrees", [])
    assert result.estimate == target_report.estimates["snips"]
    assert result.estimate.low < WORLD.value(TREATMENT_POLICY, WORLD.new_scores) < result.estimate.high
    assert result.treatment.mean_reward.value == pytest.approx(treatment.mean_reward)
    assert result.observed_lift.value == pytest.approx(treatment.mean_reward - control.mean_reward)
    standard_errors = [
        (estimate.high - estimate.low) / 2 / 1.96 for estimate in (result.estimate, result.treatment.mean_reward)
    ]
    assert (result.gap.high - result.gap.low) / 2 == pytest.approx(2.576 * np.hypot(*standard_errors), rel=0.01)


def test_rewards_lost_in_one_arm_fail_though_each_log_passes_alone(control, treatment):
    log = [control.table(), drop_rewards(treatment, 0.3).table()]
    result = backtest(log, **ARMS, scores=SCORES)
    assert audit(log).verdict == "pass"
    assert (result.verdict, result.outcome) == ("fail", "disagrees")
    assert result.gap.low < 0.3 * WORLD.value(TREATMENT_POLICY, WORLD.new_scores) < result.gap.high
    assert backtest(log, **ARMS, scores=SCORES, tolerance="60%").verdict != "fail"


def test_the_wrong_models_scores_fail(log):
    assert backtest(log, **ARMS, scores=WORLD.scores_table(-WORLD.old_scores)).outcome == "disagrees"


def test_a_small_experiment_is_inconclusive(control, treatment):
    result = backtest([control.table(), treatment.take(slice(None, None, 80)).table()], **ARMS, scores=SCORES)
    assert (result.verdict, result.outcome) == ("warn", "cannot-tell")
    assert result.detectable_error > 0.25


def test_a_greedy_treatment_on_the_same_scores_needs_only_the_arm_filters(control):
    log = [control.table(), WORLD.serve(EpsilonGreedy(0)).take(~CONTROL_MASK).table()]
    result = backtest(log, control={"policy": "softmax"}, treatment={"policy": "epsilon-greedy"})
    assert (result.verdict, result.target) == ("pass", "epsilon-greedy:epsilon=0")
    assert result.estimate.low < WORLD.value(EpsilonGreedy(0)) < result.estimate.high


def test_a_flat_treatment_log_needs_no_propensities(control):
    uniform = WORLD.serve(EpsilonGreedy(1)).take(~CONTROL_MASK)
    result = backtest(control.flat(), "uniform", treatment_log=uniform.flat().drop(columns="propensity"))
    assert (result.outcome, result.unit) == ("agrees", "row")
    assert result.treatment.mean_reward.value == pytest.approx(uniform.mean_reward)


def test_separate_logs_take_their_own_rewards(control):
    arms = control.flat(), WORLD.serve(EpsilonGreedy(1)).take(~CONTROL_MASK).flat()
    logs = [arm.drop(columns="reward") for arm in arms]
    rewards = [arm.loc[arm.reward > 0, ["request_id"]].assign(value=1.0) for arm in arms]
    with pytest.raises(AuditError, match="add --treatment-rewards"):
        backtest(logs[0], "uniform", treatment_log=logs[1], rewards=rewards[0])
    result = backtest(logs[0], "uniform", treatment_log=logs[1], rewards=rewards[0], treatment_rewards=rewards[1])
    assert result.gap == backtest(arms[0], "uniform", treatment_log=arms[1]).gap


def test_slates_are_compared_on_the_same_slots():
    control = WORLD.serve(PlackettLuce(2), slots=2)
    treatment = WORLD.serve(PlackettLuce(1), slots=3)
    logs = {"source": control.take(CONTROL_MASK).table(), "treatment_log": treatment.take(~CONTROL_MASK).table()}
    with pytest.raises(AuditError, match="add --slots 2"):
        backtest(**logs)
    result = backtest(**logs, slots=2)
    assert (result.outcome, result.weighting) == ("agrees", "whole-slate")
    assert result.treatment.mean_reward.value == pytest.approx(treatment.rewards[~CONTROL_MASK, :2].sum(axis=1).mean())


def test_an_invalid_control_gives_no_estimate_unless_forced(control, treatment):
    factors = np.where(np.arange(len(control)) % 10, 1, 0.5)[:, None]
    log = [replace(control, propensities=control.propensities * factors).table(), treatment.table()]
    result, forced = (backtest(log, **ARMS, scores=SCORES, force=force) for force in (False, True))
    assert (result.verdict, result.outcome, result.estimate, result.gap) == ("fail", None, None, None)
    assert get_statuses(result.control)["propensity-mismatch"] == "fail"
    assert result.treatment.findings == []
    assert (forced.verdict, forced.outcome, forced.gap is None) == ("fail", None, False)
    assert "Estimated (SNIPS, forced)" in forced.to_text()
    assert "Difference:" not in forced.to_text()


def test_a_treatment_that_lost_records_gives_no_estimate(control, treatment, tmp_path):
    records = [record for record in treatment.records() if record["type"] != "reward" or record["seq"] % 5]
    (tmp_path / "b.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    result = backtest(control.table(), treatment_log=tmp_path / "b.jsonl", scores=SCORES)
    assert (result.verdict, result.estimate) == ("fail", None)
    assert get_statuses(result.treatment)["lost-records"] == "fail"
    assert result.control.findings == []


def test_arms_from_different_periods_warn(control, treatment):
    log = [control.take(slice(2_000)).table(), treatment.take(slice(2_000, None)).table()]
    result = backtest(log, **ARMS, scores=SCORES)
    assert (result.verdict, [finding.code for finding in result.findings]) == ("warn", ["different-times"])
    assert backtest(log, **ARMS, scores=SCORES, fail_on="warn").verdict == "fail"


@pytest.mark.parametrize("target", [TREATMENT_POLICY, PolicyTarget(Softmax(0.8), SCORES)])
def test_a_target_that_the_treatments_records_contradict_warns(log, target):
    assert [finding.code for finding in backtest(log, target, **ARMS).findings] == ["different-target"]


@pytest.mark.parametrize("code", ["different-times", "different-target"])
def test_ignore_and_fail_on_apply_to_the_checks_of_both_arms(log, control, treatment, code):
    arguments = ARMS | {"source": log, "target": PolicyTarget(Softmax(0.71), SCORES)}
    if code == "different-times":
        sequential_log = [control.take(slice(2_000)).table(), treatment.take(slice(2_000, None)).table()]
        arguments = ARMS | {"source": sequential_log, "scores": SCORES}

    default = backtest(**arguments)
    ignored = backtest(**arguments, ignore=code)
    escalated = backtest(**arguments, fail_on=code)

    assert (default.verdict, get_statuses(default)) == ("warn", {code: "warn"})
    assert (ignored.verdict, get_statuses(ignored)) == ("pass", {})
    assert (escalated.verdict, get_statuses(escalated)) == ("fail", {code: "fail"})
    assert default.gap == ignored.gap == escalated.gap


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "--control model_version=m-1 --treatment model_version=m-2"),
        (ARMS, "another model version, so pass --scores"),
        ({"control": {"country": "DE"}, "treatment": ARMS["treatment"]}, "may select the same decisions"),
        ({"control": {"policy": "softmax"}, "treatment": {"policy": "softmax:temperature=0.7"}}, "the same decisions"),
        (ARMS | {"treatment": {"model_version": "m-3"}}, "no decision matches --treatment model_version=m-3"),
        ({"control": {"country": "DE"}, "treatment": {"country": "US"}}, "don't all record one policy"),
        (ARMS | {"where": {"model_version": "m-1"}}, "in both --control and --where"),
        (ARMS | {"target": "uniform", "scores": SCORES}, "mutually exclusive"),
        (ARMS | {"tolerance": 5}, "--tolerance: must be a fraction"),
        (ARMS | {"baseline": "greedy"}, "baseline: unknown option"),
    ],
)
def test_invalid_arguments_raise_specific_errors(log, arguments, message):
    with pytest.raises(AuditError, match=message):
        backtest(log, **arguments)


def test_a_log_is_not_backtested_against_itself(control, tmp_path):
    path = control.write(tmp_path / "a.parquet")
    with pytest.raises(AuditError, match="--control and --treatment are required"):
        backtest(path, treatment_log=path)


def test_the_command_exits_as_the_audit_does(tmp_path, run_command, run_json_command, control, treatment):
    control.write(tmp_path / "a.parquet")
    treatment.write(tmp_path / "b.parquet")
    drop_rewards(treatment, 0.3).write(tmp_path / "lossy.parquet")
    WORLD.write_scores(tmp_path / "new.parquet")
    arguments = ["--control", "model_version=m-1", "--treatment", "model_version=m-2", "--scores", "new.parquet"]
    process = run_command("backtest", "a.parquet", "b.parquet", *arguments)
    assert (process.returncode, process.stdout.split()[0]) == (0, "PASS")
    status, data = run_json_command("backtest", "a.parquet", "lossy.parquet", *arguments)
    assert (status, data["outcome"]) == (1, "disagrees")
    process = run_command("backtest", "-", *arguments, input="")
    assert (process.returncode, process.stdout) == (2, "")
    assert "is a stream" in process.stderr
