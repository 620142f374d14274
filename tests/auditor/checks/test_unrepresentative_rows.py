"""Logs whose rows don't represent the target's traffic, or are fewer draws than they appear to be."""

import numpy as np
import pandas as pd
import pytest

from tests.auditor.checks.logs import START, get_problem_statuses, run_audit
from tests.auditor.checks.two_item_logs import audit_two_items, get_target_finding, simulate_two_items
from truedraw import Explicit
from truedraw_audit import PolicyTarget

ITEMS = np.array(["a", "b", "c"])


def get_outcome(report):
    return report.targets[0].conclusion, report.targets[0].inconclusive_cause


def simulate_rows(logging_probabilities, target_probabilities, click_rates):
    """Each argument has shape (rows, items)."""
    rng = np.random.default_rng(1)
    rows = np.arange(len(click_rates))
    draws = (rng.random((len(rows), 1)) > logging_probabilities.cumsum(axis=1)[:, :-1]).sum(axis=1)
    return pd.DataFrame(
        {
            "request_id": rows.astype(str),
            "item_id": ITEMS[draws],
            "propensity": logging_probabilities[rows, draws],
            "target": target_probabilities[rows, draws],
            "reward": (rng.random(len(rows)) < click_rates[rows, draws]) * 1.0,
        }
    )


def audit_as_records(frame, logging_probabilities, target, full_mask=None, **fields):
    records = pd.DataFrame(
        {
            "v": 1,
            "type": "decision",
            "request_id": frame.request_id,
            "items": list(frame[["item_id"]].to_numpy()),
            "propensities": list(frame[["propensity"]].to_numpy()),
            "policy": '{"kind": "explicit"}',
            "candidates": [ITEMS.tolist()] * len(frame),
            "scores": list(logging_probabilities),
            **fields,
        }
    )
    if full_mask is not None:
        records.loc[~full_mask, ["candidates", "scores"]] = None
    return run_audit(records, target, rewards=frame.loc[frame.reward > 0, ["request_id", "reward"]])


def build_target(frame, probabilities):
    scores = frame[["request_id"]].assign(candidates=[ITEMS.tolist()] * len(frame), scores=list(probabilities))
    return PolicyTarget(Explicit(), scores, "new")


@pytest.mark.parametrize(("has_full_records", "rare_probability"), [(False, 0), (False, 1e-4), (True, 1e-4)])
@pytest.mark.parametrize(
    ("unexplored_rate", "other_rate", "expected"),
    [
        pytest.param(0.9, 0.033, ("cannot-tell", "unsampled-mass"), id="truly better"),
        pytest.param(0.03, 0.005, ("worse", None), id="truly worse"),
    ],
)
def test_requests_that_hardly_explore(has_full_records, rare_probability, unexplored_rate, other_rate, expected):
    """The target's weights omit those 3% of the requests, and the logging policy's value includes them."""
    if expected[0] == "worse" and not rare_probability:
        # An item that can't be drawn may have any reward.
        expected = ("cannot-tell", "unsampled-mass")
    unexplored_mask = (np.arange(100_000) % 33 == 0)[:, None]
    logging_probabilities = np.where(unexplored_mask, [1 - rare_probability, rare_probability, 0], [0.985, 0.01, 0.005])
    target_probabilities = np.where(unexplored_mask, [0, 1, 0], [0, 0.7, 0.3])
    click_rates = np.where(unexplored_mask, unexplored_rate, [0.03, other_rate, other_rate])
    frame = simulate_rows(logging_probabilities, target_probabilities, click_rates)
    if has_full_records:
        report = audit_as_records(frame, logging_probabilities, build_target(frame, target_probabilities))
    else:
        report = audit_two_items(frame)
    assert report.targets[0].lift.high < 0
    assert get_outcome(report) == expected


def test_full_records_allow_for_a_weight_deficit_within_the_calibration_tolerance():
    """The true lift is -0.5%. The scores lack some of the unrewarded requests that showed the target's item."""
    logging_probabilities, target_probabilities, click_rates = (
        np.tile(row, (150_000, 1)) for row in ([0.98, 0.02, 0], [0.9, 0.1, 0], [0.5, 0.47, 0])
    )
    frame = simulate_rows(logging_probabilities, target_probabilities, click_rates)
    scored_mask = (frame.item_id == "a") | (frame.reward > 0) | (frame.index % 4 > 0)
    target = build_target(frame[scored_mask], target_probabilities[scored_mask])
    report = audit_as_records(frame, logging_probabilities, target)
    assert report.targets[0].lift.low > 0
    assert get_outcome(report) == ("cannot-tell", "unsampled-mass")


@pytest.mark.parametrize("selection", ["version", "context", "random"])
def test_full_records_must_be_a_random_sample(selection):
    """The target is better by 11% overall, and worse in a fifth of the requests."""
    row_count = 30_000
    minority_mask = np.arange(row_count) % 5 == 0
    probabilities = np.tile([0.7, 0.3, 0], (row_count, 1))
    frame = simulate_rows(probabilities, probabilities, np.where(minority_mask[:, None], [0.1, 0.2, 0], [0.2, 0.1, 0]))
    full_mask = np.arange(row_count) % 2 == 0 if selection == "random" else minority_mask
    fields = {} if selection == "context" else {"model_version": np.where(minority_mask, "m-1", "m-2")}
    report = audit_as_records(frame, probabilities, "greedy", full_mask, **fields)
    if selection == "random":
        assert get_outcome(report) == ("better", None)
    else:
        finding = get_target_finding(report, "target-join")
        assert ("model version" if selection == "version" else "mean reward") in finding.message
        assert (finding.cause, *get_outcome(report)) == ("lean-records", "cannot-tell", "target-join")


def test_a_draw_that_is_cached_for_an_hour_gives_no_conclusion():
    """The true lift is 0, but the click rate varies by hour, so the rows alone often suggest one."""
    rng = np.random.default_rng(0)
    hours = np.sort(rng.uniform(0, 240, 20_000))
    draws = rng.permutation(np.arange(240) % 2)
    click_rates = 0.1 * np.exp(rng.normal(0, 0.5, 240))
    hour_indices = hours.astype(int)
    frame = pd.DataFrame(
        {
            "timestamp": START + pd.to_timedelta(hours, "h").round("us"),
            "item_id": draws[hour_indices],
            "propensity": 0.5,
            "target": draws[hour_indices] * 1.0,
            "reward": (rng.random(len(hours)) < click_rates[hour_indices]) * 1.0,
        }
    )
    report = audit_two_items(frame)
    assert get_target_finding(report, "propensity-calibration").cause == "shared-draws"
    assert get_outcome(report) == ("cannot-tell", "propensity-calibration")
    clustered_report = audit_two_items(frame, cluster_by="hour")
    assert "propensity-calibration" not in get_problem_statuses(clustered_report)
    assert get_outcome(clustered_report) == ("cannot-tell", None)


def test_draws_that_repeat_within_a_users_session_are_not_shared():
    frame = simulate_two_items(0.2, row_count=4_000)
    frame = frame.loc[frame.index.repeat(5)].rename(columns={"request_id": "user_id"})
    assert get_target_finding(audit_two_items(frame), "propensity-calibration").status == "pass"


def test_a_small_excess_weight_on_the_rewarded_rows_gives_no_conclusion():
    """The true lift is 0. The target has memorized the rewards, and its mean weight of 1.01 passes calibration."""
    frame = simulate_two_items(0.5, click_rates=(0.05, 0.05), row_count=20_000)
    report = audit_two_items(frame.assign(target=0.5 + 0.1 * frame.reward))
    assert report.targets[0].relative_lift.low > 0.15
    assert (report.verdict, *get_outcome(report)) == ("pass", "cannot-tell", "excess-weight")


def test_rounded_propensities_keep_the_conclusion():
    frame = simulate_two_items(1 / 3, click_rates=(0.01, 0.02), row_count=100_000)
    assert get_outcome(audit_two_items(frame.assign(propensity=frame.propensity.round(3)))) == ("better", None)
