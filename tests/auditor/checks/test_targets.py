"""The checks on each target."""

import numpy as np
import pandas as pd
import pytest

from tests.auditor.checks.logs import build_world, get_finding, get_status_and_cause, run_audit, simulate_log
from truedraw import EpsilonGreedy, PlackettLuce, Softmax
from truedraw_audit import PolicyTarget, TableTarget


def build_table_target(**probabilities):
    items = [name.replace("_", "-") for name in probabilities]
    return TableTarget(pd.DataFrame({"item_id": items, "probability": list(probabilities.values())}))


@pytest.mark.parametrize(("missing_count", "status"), [(0, "pass"), (3, "warn"), (100, "fail")])
def test_requests_that_the_target_lacks_fall_under_the_one_percent_rule(missing_count, status):
    target = PolicyTarget(Softmax(1.0), build_world().scores_table().slice(missing_count))
    assert get_finding(run_audit(simulate_log().table(), target), "target-join").status == status


def test_target_probabilities_above_one_fail_the_join():
    assert get_status_and_cause(run_audit(simulate_log().flat().assign(new=1.5), "column:name=new"), "target-join") == (
        "fail",
        "invalid",
    )


def test_logged_candidates_that_the_target_does_not_score_warn():
    scores = pd.DataFrame(
        {
            "request_id": np.repeat(build_world().request_ids, 5),
            "item_id": build_world().candidate_ids.ravel(),
            "score": 0.0,
        }
    )
    finding = get_finding(
        run_audit(simulate_log().table(), PolicyTarget(Softmax(1.0), scores[scores.item_id != "item-0"])), "target-join"
    )
    assert (finding.status, finding.cause, finding.value) == ("warn", "unscored", pytest.approx(0.2))


@pytest.mark.parametrize(("mass", "status"), [(0.005, "pass"), (0.03, "warn"), (0.3, "fail")])
def test_mass_on_an_item_never_offered_is_measured_and_the_item_named(mass, status):
    report = run_audit(simulate_log(Softmax(2.0)).table(), build_table_target(item_0=1 - mass, new=mass))
    assert (get_finding(report, "coverage").status, get_finding(report, "coverage").value) == (
        status,
        pytest.approx(mass),
    )
    assert (get_finding(report, "zero-support").status, get_finding(report, "zero-support").examples) == (
        "warn",
        ["new"],
    )
    assert (report.targets[0].bounds is None) == (status == "pass")


def test_a_flat_log_shows_missing_support_in_its_mean_weight():
    report = run_audit(
        simulate_log(Softmax(2.0), n=10_000).flat(), build_table_target(item_0=0.35, item_1=0.35, new=0.3)
    )
    assert get_status_and_cause(report, "coverage") == ("fail", "shortfall")
    assert 0.2 < get_finding(report, "coverage").value <= 0.3
    assert get_finding(report, "zero-support").examples == ["new"]
    assert get_status_and_cause(report, "estimator-disagreement") == ("warn", "mean-weight")


def test_where_only_the_first_slots_explore_the_advice_evaluates_those():
    table = simulate_log(PlackettLuce(1.0, explore_slots=2), 3).table()
    finding = get_finding(run_audit(table, "plackett-luce:temperature=1"), "coverage")
    assert (finding.status, finding.cause) == ("fail", "later-slots")
    assert "--slots 2" in finding.next_step
    assert run_audit(table, "plackett-luce:temperature=1", slots=2).verdict == "pass"


def build_click_log(count, row_count=2_000):
    return pd.DataFrame(
        {"item_id": np.arange(row_count) % 2, "propensity": 0.5, "reward": 1.0 * (np.arange(row_count) < count)}
    )


@pytest.mark.parametrize(("count", "status"), [(29, "fail"), (31, "warn"), (99, "warn"), (101, "pass")])
def test_with_equal_weights_the_events_are_the_clicks(count, status):
    finding = get_finding(run_audit(build_click_log(count), "uniform:items=2"), "effective-sample-size")
    assert (finding.status, finding.value) == (status, pytest.approx(count))


def test_the_rows_still_needed_are_stated():
    assert (
        "6,000 more rows"
        in get_finding(run_audit(build_click_log(25), "uniform:items=2"), "effective-sample-size").next_step
    )


def test_one_high_weight_row_is_located():
    frame = build_click_log(500)
    frame.loc[9, "propensity"] = 0.0005
    frame.to_csv("log.csv", index=False)
    finding = get_finding(run_audit("log.csv", "uniform:items=2"), "effective-sample-size")
    assert (finding.status, finding.cause, finding.examples[0]) == ("fail", "heavy-rows", "log.csv:11 (33%)")


def test_constant_rewards_and_no_overlap_are_distinguished_from_a_short_log():
    code = "effective-sample-size"
    assert get_status_and_cause(run_audit(build_click_log(2_000), "uniform:items=2"), code) == (
        "fail",
        "constant-reward",
    )
    assert get_status_and_cause(run_audit(build_click_log(500), build_table_target(other=1.0)), code) == (
        "fail",
        "no-overlap",
    )


def test_a_fall_back_to_item_position_weights_warns_and_states_its_assumption():
    report = run_audit(simulate_log(PlackettLuce(0.7), 5, n=3_000, candidates=10, click_rate=0.1).table(), "uniform")
    assert (get_status_and_cause(report, "effective-sample-size"), report.targets[0].weighting) == (
        ("warn", "item-position"),
        "item-position",
    )


def test_clipping_never_warns_whatever_its_effect():
    log = simulate_log(EpsilonGreedy(0.1), n=10_000)
    weights = 0.2 / log.propensities[:, 0]
    relative_change = 1 - np.minimum(weights, 5) @ log.rewards[:, 0] / (weights @ log.rewards[:, 0])
    finding = get_finding(run_audit(log.flat(), "uniform"), "clip-sensitivity")
    assert relative_change > 0.3
    assert (finding.status, finding.value) == ("pass", pytest.approx(relative_change))


@pytest.mark.parametrize(("catalogue", "flags"), [(5, []), (1_000, ["extrapolating"])])
def test_the_direct_method_is_marked_where_items_have_few_rows(catalogue, flags):
    report = run_audit(simulate_log(catalogue=catalogue).table(), "softmax:temperature=1")
    assert (get_finding(report, "model-extrapolation").status, report.targets[0].estimates["dm"].flags) == (
        "pass",
        flags,
    )


def test_predictions_that_lack_some_decisions_warn():
    predictions = build_world().scores_table(build_world().expected_rewards, column="predictions").slice(100)
    finding = get_finding(run_audit(simulate_log().table(), "uniform", predictions=predictions), "model-extrapolation")
    assert finding.status == "warn"
    assert "100 decisions" in finding.message


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("target-join", "The target has a valid probability for every row used."),
        ("zero-support", "The target favours items that the logging policy never showed: new (30%)."),
        ("estimator-disagreement", "more than sampling error. The mean weight is 0.7"),
        ("clip-sensitivity", "No weight exceeds 5, so clipping changes nothing."),
        ("model-extrapolation", "30% of the target's mass is on items with fewer than 10 logged rows, so DM is"),
    ],
)
def test_wording(code, expected):
    report = run_audit(build_click_log(500), build_table_target(**{"0": 0.35, "1": 0.35, "new": 0.3}))
    assert expected in get_finding(report, code).message
