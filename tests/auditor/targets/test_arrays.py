"""A mapping of columns as the log, and arrays as targets and predictions."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.auditor.report_comparison import assert_reports_equal
from truedraw import Explicit, Softmax
from truedraw_audit import AuditError, PolicyTarget, TableTarget, audit, export, plan

ROW_COUNT = 6_000
ITEM_COUNT = 5
ROWS = np.arange(ROW_COUNT)


def simulate_feedback(position_count=1):
    """Return a log with the keys of obp's `bandit_feedback`, and a target of shape (rows, items, positions)."""
    rng = np.random.default_rng(0)
    context = rng.normal(size=(ROW_COUNT, 3))
    click_rates = 0.6 / (1 + np.exp(-context @ rng.normal(size=(3, ITEM_COUNT))))
    logging_policy = Softmax(1.0).probabilities(rng.normal(size=click_rates.shape) * 0.5)
    actions = (logging_policy.cumsum(axis=1) < rng.random((ROW_COUNT, 1))).sum(axis=1)
    feedback = {
        "n_rounds": ROW_COUNT,
        "n_actions": ITEM_COUNT,
        "context": context,
        "action_context": np.eye(ITEM_COUNT),
        "action": actions,
        "position": rng.integers(position_count, size=ROW_COUNT) if position_count > 1 else None,
        "reward": (rng.random(ROW_COUNT) < click_rates[ROWS, actions]).astype(int),
        "expected_reward": click_rates,
        "pi_b": logging_policy[:, :, None],
        "pscore": logging_policy[ROWS, actions],
    }
    policies = [Softmax(0.2 + 0.02 * position).probabilities(click_rates) for position in range(position_count)]
    return feedback, np.stack(policies, axis=2)


def compute_estimates(feedback, target, predictions, row_indices=ROWS):
    positions = 0 if feedback["position"] is None else feedback["position"]
    probabilities = target[ROWS, :, positions]
    predictions = np.atleast_3d(predictions)[ROWS, :, positions if predictions.ndim == 3 else 0]
    weights = (probabilities[ROWS, feedback["action"]] / feedback["pscore"])[row_indices]
    rewards = feedback["reward"][row_indices]
    direct = (probabilities * predictions).sum(axis=1)[row_indices].mean()
    residuals = rewards - predictions[ROWS, feedback["action"]][row_indices]
    return {
        "ips": np.mean(weights * rewards),
        "snips": np.average(rewards, weights=weights),
        "dm": direct,
        "dr": direct + np.mean(weights * residuals),
    }


def assert_estimates_equal(target_report, expected):
    assert {name: target_report.estimates[name].value for name in expected} == pytest.approx(expected)


def list_failures(report):
    findings = [*report.findings, *(finding for target in report.targets for finding in target.findings)]
    return [(finding.code, finding.cause) for finding in findings if finding.status == "fail"]


FEEDBACK, TARGET = simulate_feedback()
PREDICTIONS = FEEDBACK["expected_reward"]
COLUMNS = {name: FEEDBACK[name] for name in ("action", "reward", "pscore")}


@pytest.mark.parametrize("position_count", [1, 3])
@pytest.mark.parametrize("resources", [{}, {"chunk_bytes": 30_000, "buckets": 3}], ids=str)
def test_bandit_feedback_gives_the_textbook_estimates(position_count, resources):
    feedback, target = simulate_feedback(position_count)
    predictions = PREDICTIONS[:, :, None] * np.linspace(1, 0.9, position_count)
    report = audit(feedback, [target], predictions=predictions, weighting="item-position", **resources)
    assert (report.verdict, report.targets[0].conclusion) == ("pass", "better")
    assert_estimates_equal(report.targets[0], compute_estimates(feedback, target, predictions))


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame,
        pa.table,
        lambda columns: {name: values.tolist() for name, values in columns.items()},
        lambda columns: {name: pd.Series(values) for name, values in columns.items()},
        lambda columns: {name: values[:, None] for name, values in columns.items()},
        lambda columns: columns | {"request_id": ROWS[::-1]},
    ],
    ids=["DataFrame", "Arrow", "lists", "Series", "column vectors", "request ids"],
)
def test_any_in_memory_log_takes_two_dimensional_arrays(convert):
    report = audit(convert(COLUMNS), TARGET[:, :, 0], predictions=np.asfortranarray(PREDICTIONS), buckets=2)
    assert_estimates_equal(report.targets[0], compute_estimates(FEEDBACK, TARGET, PREDICTIONS))


def test_an_array_gives_the_report_of_the_same_probabilities_in_a_scores_table():
    log = COLUMNS | {"request_id": ROWS}
    ids = {"request_id": ROWS.repeat(ITEM_COUNT), "item_id": np.tile(np.arange(ITEM_COUNT), ROW_COUNT)}
    expected = audit(log, PolicyTarget(Explicit(), ids | {"score": TARGET.ravel()}, name="new"))
    assert_reports_equal(audit(log, TableTarget(TARGET, name="new")), expected, ["/spec"])


def test_rows_stay_aligned_when_others_are_filtered_or_unreadable():
    actions = [None if index == 7 else action for index, action in enumerate(FEEDBACK["action"].tolist())]
    log = FEEDBACK | {"action": actions, "group": ROWS % 3}
    report = audit(log, TARGET, predictions=PREDICTIONS, where={"group": [0, 1]}, chunk_bytes=30_000)
    row_indices = ROWS[(ROWS % 3 < 2) & (ROWS != 7)]
    assert_estimates_equal(report.targets[0], compute_estimates(FEEDBACK, TARGET, PREDICTIONS, row_indices))


def test_positions_may_count_from_1():
    feedback, target = simulate_feedback(3)
    report = audit(feedback | {"position": feedback["position"] + 1}, target, predictions=PREDICTIONS)
    assert_estimates_equal(report.targets[0], compute_estimates(feedback, target, PREDICTIONS))


def test_arrays_mix_with_other_targets_and_serve_as_the_baseline():
    uniform = np.full(TARGET.shape, 1 / ITEM_COUNT, np.float32)
    report = audit(FEEDBACK, [TARGET, "uniform"], baseline=uniform, predictions=PREDICTIONS)
    targets = {target.name: target for target in report.targets}
    assert targets["array1"].conclusion == "better"
    assert targets["uniform"].estimates["dm"].value == pytest.approx(PREDICTIONS.mean())
    assert targets["uniform"].lift.value == pytest.approx(0, abs=1e-6)


def test_the_columns_of_the_context_matrix_are_features():
    linear_model = pytest.importorskip("sklearn.linear_model")
    log = FEEDBACK | {"reward": 5 + FEEDBACK["context"][:, 2]}
    report = audit(log, TARGET, model=linear_model.LinearRegression(), features=["context_2"], chunk_bytes=30_000)
    assert report.model.relative_error < 1e-9


def test_worker_processes_and_other_commands_take_arrays(tmp_path):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert_reports_equal(audit(FEEDBACK, TARGET, executor=pool), audit(FEEDBACK, TARGET))
    assert plan(FEEDBACK, TARGET).settings
    export(FEEDBACK, tmp_path / "rows.parquet", TARGET)
    weights = pd.read_parquet(tmp_path / "rows.parquet").sort_values("source_line")["weight_array"]
    assert weights.to_numpy() == pytest.approx(TARGET[ROWS, FEEDBACK["action"], 0] / FEEDBACK["pscore"])


def test_the_checks_run_on_arrays():
    assert ("propensity-calibration", "too-low") in list_failures(audit(FEEDBACK | {"pscore": FEEDBACK["pscore"] / 2}))
    with_unlogged_item = np.concatenate([TARGET / 2, np.full((ROW_COUNT, 1, 1), 0.5)], axis=1)
    assert audit(FEEDBACK, with_unlogged_item).targets[0].estimates is None


@pytest.mark.parametrize("value", [np.nan, np.inf, -0.5, 2.0])
def test_invalid_distributions_are_excluded_and_counted(value):
    target = TARGET.copy()
    target[:600, 0, 0] = value
    target[:600, 1, 0] += TARGET[:600, 0, 0] + 0.5
    report = audit(FEEDBACK, target, predictions=PREDICTIONS, force=True)
    assert ("target-join", "invalid") in list_failures(report)
    assert_estimates_equal(report.targets[0], compute_estimates(FEEDBACK, TARGET, PREDICTIONS, ROWS[600:]))


@pytest.mark.parametrize(
    ("log", "options", "message"),
    [
        (FEEDBACK, {"targets": TARGET[1:]}, r"must have shape \(6000, items\)"),
        (FEEDBACK, {"targets": TARGET[:, 0, 0]}, r"got \(6000,\)"),
        (FEEDBACK, {"targets": TARGET.astype(str)}, "must hold numbers"),
        (FEEDBACK, {"targets": TARGET.repeat(2, axis=2)}, "the log has no position column"),
        (FEEDBACK | {"position": ROWS % 3}, {"targets": TARGET}, "positions must be integers from 0 to 0"),
        (FEEDBACK | {"action": FEEDBACK["action"] + 1}, {"targets": TARGET}, "from 0 to 4, but one is '5'"),
        (FEEDBACK, {"targets": "uniform", "predictions": PREDICTIONS[:, :4]}, "predictions: the array has 4 items"),
        (FEEDBACK, {"targets": TARGET, "predictions": PREDICTIONS * np.nan}, "row 0, item 0 has nan"),
        (FEEDBACK, {"targets": PolicyTarget(Softmax(1.0), PREDICTIONS)}, r"policy\.probabilities\(scores\)"),
        ([FEEDBACK, FEEDBACK], {"targets": TARGET}, "one in-memory table"),
        (FEEDBACK | {"reward": FEEDBACK["reward"][1:]}, {}, "'reward' has 5,999 values"),
        (FEEDBACK | {"note": [1, "a"] * 3_000}, {}, "'note' must have values of one type"),
        ({}, {}, "no rows"),
    ],
)
def test_a_mismatch_is_rejected(log, options, message):
    with pytest.raises(AuditError, match=message):
        audit(log, **options)
