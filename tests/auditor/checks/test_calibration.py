"""Records that are internally consistent, but were not drawn from their logged distribution."""

import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.auditor.checks.logs import (
    SOFTMAX,
    build_decision,
    build_world,
    get_finding,
    get_problem_statuses,
    get_status_and_cause,
    run_audit,
    simulate_log,
)
from truedraw import EpsilonGreedy, Explicit, PlackettLuce, Softmax
from truedraw_audit import PolicyTarget

CODE = "propensity-calibration"
ROW_COUNT = 10_000


def simulate_miscalibrated_log(probabilities, logged_policy, mask=True):
    """Return a log that states `logged_policy`, but whose row_indices in `mask` are drawn from `probabilities`."""
    scores = build_world(n=ROW_COUNT).old_scores
    logged_probabilities = logged_policy.probabilities(scores)
    log = build_world(n=ROW_COUNT).serve(
        Explicit(), np.where(np.reshape(mask, (-1, 1)), probabilities, logged_probabilities)
    )
    return replace(
        log, policy=logged_policy, scores=scores, propensities=np.take_along_axis(logged_probabilities, log.chosen, 1)
    )


def compute_probabilities(policy, scores=None):
    return policy.probabilities(build_world(n=ROW_COUNT).old_scores if scores is None else scores)


def get_calibration_finding(log):
    return get_finding(run_audit(log.table().drop_columns("seed")), CODE)


def parse_fitted_value(finding):
    return float(re.search(r"They fit \w+ ([\d.]+), not the logged", finding.message)[1])


@pytest.mark.parametrize(
    ("actual_policy", "logged_policy", "setting"),
    [
        (EpsilonGreedy(0.2), EpsilonGreedy(0.1), "epsilon"),
        (EpsilonGreedy(0.1), EpsilonGreedy(0.3), "epsilon"),
        (Softmax(0.5), Softmax(1.0), "temperature"),
        (Softmax(1.5), Softmax(1.0), "temperature"),
        (Softmax(0.3, 0.3), Softmax(0.3), "epsilon"),
    ],
)
def test_the_samplers_actual_setting_is_recovered(actual_policy, logged_policy, setting):
    finding = get_calibration_finding(simulate_miscalibrated_log(compute_probabilities(actual_policy), logged_policy))
    assert (finding.status, finding.cause) == ("fail", setting)
    assert parse_fitted_value(finding) == pytest.approx(getattr(actual_policy, setting), rel=0.12)


@pytest.mark.parametrize("catalog_size", [20, 50_000])
@pytest.mark.parametrize(("excess_count", "status"), [(150, "pass"), (240, "fail")])
def test_a_large_catalogue_keeps_the_power_of_the_rank_test(catalog_size, excess_count, status):
    world = build_world(n=ROW_COUNT, catalogue=catalog_size)
    logged_policy = EpsilonGreedy(0.2)
    rng = np.random.default_rng(0)
    scores = world.old_scores
    # The top item of 5 has an expected count of 8,400, with a standard deviation of 37.
    rank = np.where(rng.permutation(ROW_COUNT) < 8_400 + excess_count, 0, rng.integers(1, 5, ROW_COUNT))
    log = world.serve(Explicit(), np.eye(5)[np.argsort(-scores)[np.arange(ROW_COUNT), rank]])
    propensities = np.take_along_axis(logged_policy.probabilities(scores), log.chosen, 1)
    assert (
        get_calibration_finding(replace(log, policy=logged_policy, scores=scores, propensities=propensities)).status
        == status
    )


def test_the_setting_is_fitted_on_the_faulty_model_version():
    late_mask = np.arange(ROW_COUNT) >= 0.75 * ROW_COUNT
    log = simulate_miscalibrated_log(compute_probabilities(EpsilonGreedy(0.5)), EpsilonGreedy(0.1), late_mask)
    finding = get_calibration_finding(replace(log, model_versions=np.where(late_mask, "m-13", "m-12").astype(object)))
    assert " in m-13 since about 2025-03-08 " in finding.message
    assert parse_fitted_value(finding) == pytest.approx(0.5, rel=0.1)


def test_the_setting_is_fitted_on_the_faulty_producer():
    table = (
        simulate_miscalibrated_log(compute_probabilities(Softmax(0.3)), SOFTMAX, np.arange(ROW_COUNT) % 4 == 1)
        .table()
        .slice(0, ROW_COUNT)
    )
    hosts = [[f"host-{number % 4}" for number in range(ROW_COUNT)]]
    finding = get_finding(
        run_audit(table.drop_columns(["seed", "seq", "producer"]).append_column("producer", hosts)), CODE
    )
    assert " from producer host-1: " in finding.message
    assert parse_fitted_value(finding) == pytest.approx(0.3, rel=0.15)


def test_a_fallback_to_the_top_item_is_reported_with_its_fraction():
    finding = get_calibration_finding(
        simulate_miscalibrated_log(
            0.7 * compute_probabilities(SOFTMAX) + 0.3 * compute_probabilities(EpsilonGreedy(0)), SOFTMAX
        )
    )
    assert (finding.status, finding.cause) == ("fail", "greedy")
    assert int(re.search(r"gives (\d+)%", finding.message)[1]) == pytest.approx(30, abs=3)


@pytest.mark.parametrize(("factor", "expected_text"), [(3, "boosts item item-2"), (0.2, "suppresses item item-2")])
def test_an_item_that_is_boosted_or_filtered_is_named(factor, expected_text):
    masses = compute_probabilities(SOFTMAX) * np.where(build_world(n=ROW_COUNT).candidate_ids == "item-2", factor, 1)
    finding = get_calibration_finding(simulate_miscalibrated_log(masses / masses.sum(axis=1, keepdims=True), SOFTMAX))
    assert (finding.status, finding.cause) == ("fail", "item")
    assert expected_text in finding.message


def test_recomputed_scores_are_distinguished_from_another_epsilon():
    original_scores = build_world(n=ROW_COUNT).old_scores + 0.5 * np.random.default_rng(0).normal(size=(ROW_COUNT, 5))
    finding = get_calibration_finding(
        simulate_miscalibrated_log(compute_probabilities(EpsilonGreedy(0.1), original_scores), EpsilonGreedy(0.1))
    )
    assert (finding.status, finding.cause) == ("fail", "rescored")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("cause", ["rescored", "temperature"])
def test_recomputed_scores_are_distinguished_from_another_temperature(cause, seed):
    world = build_world(seed=seed, n=ROW_COUNT)
    logged_policy = Softmax(0.6)
    scores = world.old_scores
    if cause == "rescored":
        log = world.serve(logged_policy)
        scores = scores + 0.7 * np.random.default_rng(seed).normal(size=scores.shape)
    else:
        log = world.serve(Softmax(1.0))
    propensities = np.take_along_axis(logged_policy.probabilities(scores), log.chosen, 1)
    finding = get_calibration_finding(replace(log, policy=logged_policy, scores=scores, propensities=propensities))
    assert (finding.status, finding.cause) == ("fail", cause)


def test_a_fault_in_a_later_slot_alone_is_found_there():
    log = simulate_log(PlackettLuce(1.0, explore_slots=1), 2)
    remaining_scores = log.scores.copy()
    np.put_along_axis(remaining_scores, log.chosen[:, :1], -np.inf, axis=1)
    propensities = np.column_stack([log.propensities[:, 0], Softmax(1.0).probabilities(remaining_scores).max(axis=1)])
    finding = get_calibration_finding(replace(log, policy=PlackettLuce(1.0), propensities=propensities))
    assert finding.status == "fail"
    assert "in slot 1" in finding.message


@pytest.mark.parametrize("seed", range(3))
def test_a_large_catalogue_passes(seed):
    assert get_calibration_finding(simulate_log(seed=seed, n=4_000, catalogue=20_000)).status == "pass"


@pytest.mark.parametrize("method_name", ["table", "flat"])
def test_draws_correlated_within_a_user_pass(method_name):
    for seed in range(4):
        user_log = simulate_log(seed=seed, n=300)
        row_indices = np.random.default_rng(seed).integers(300, size=6_000)
        log = replace(
            user_log.take(row_indices),
            user_ids=user_log.request_ids[row_indices],
            request_ids=np.arange(6_000).astype(str),
        )
        report = run_audit(getattr(log, method_name)())
        assert (get_finding(report, CODE).status, get_finding(report, "exploration").status) == ("pass", "pass")


def test_a_flat_log_fails_where_it_explored_more_than_logged():
    report = run_audit(simulate_miscalibrated_log(compute_probabilities(EpsilonGreedy(0.3)), EpsilonGreedy(0.1)).flat())
    assert get_status_and_cause(report, CODE) == ("fail", "too-low")


def test_a_flat_log_names_the_item_and_version_that_are_shown_too_often():
    frame = (
        simulate_log(n=ROW_COUNT)
        .flat()
        .drop(columns="n_eligible")
        .assign(model_version=np.repeat(["m-1", "m-2"], ROW_COUNT // 2))
    )
    frame.loc[(frame.item_id == "item-1") & (frame.model_version == "m-2"), "propensity"] /= 3
    finding = get_finding(run_audit(frame), CODE)
    assert (finding.status, finding.cause) == ("fail", "item")
    assert "too low in m-2: item item-1 " in finding.message


def test_a_target_whose_weights_average_over_one_fails_alone():
    frame = simulate_log().flat()
    report = run_audit(frame.assign(bad=0.4, good=0.2), ["a=column:name=bad", "b=column:name=good"])
    assert get_finding(report, CODE).status == "pass"
    assert [target.verdict for target in report.targets] == ["fail", "pass"]


def test_propensities_that_are_wrong_both_ways_are_detected_although_the_mean_weight_is_one():
    log = simulate_miscalibrated_log(compute_probabilities(Softmax(1.0)), EpsilonGreedy(1.0))
    frame = log.flat().assign(item_id=lambda f: f.item_id + "-" + f.request_id)
    scores = pd.DataFrame(
        {
            "request_id": np.repeat(log.request_ids, 5),
            "item_id": (log.candidates + "-" + log.request_ids[:, None]).ravel(),
            "score": log.scores.ravel(),
        }
    )
    target = run_audit(frame, PolicyTarget(Softmax(50.0), scores)).targets[0]
    finding = next(finding for finding in target.findings if finding.code == CODE)
    assert target.weights.mean == pytest.approx(1, abs=0.02)
    assert (finding.status, finding.cause, target.estimates) == ("fail", "target-weights", None)


def test_rows_kept_at_a_known_rate_pass_with_their_sample_weights():
    log = simulate_miscalibrated_log(compute_probabilities(SOFTMAX), SOFTMAX)
    subsampled_mask = log.items[:, 0] != "item-0"
    keep_mask = ~subsampled_mask | (np.random.default_rng(0).random(ROW_COUNT) < 0.25)
    weighted_log = replace(log, sample_weights=np.where(subsampled_mask, 4.0, 1.0)).take(keep_mask)
    assert (get_calibration_finding(weighted_log).status, get_finding(run_audit(weighted_log.flat()), CODE).status) == (
        "pass",
        "pass",
    )
    assert (
        get_calibration_finding(log.take(keep_mask)).status,
        get_finding(run_audit(log.take(keep_mask).flat()), CODE).status,
    ) == (
        "fail",
        "fail",
    )


def test_it_is_skipped_when_many_wrong_propensities_are_excluded():
    log = simulate_log()
    assert get_calibration_finding(replace(log, propensities=np.maximum(log.propensities, 0.1))).status == "skipped"


@pytest.mark.parametrize(("name", "items"), [("random-all", 80), ("random-women", 46)])
def test_the_open_bandit_uniform_logs_fail_no_propensity_check(name, items):
    if not (directory := os.environ.get("TRUEDRAW_TEST_DATA")):
        pytest.skip("TRUEDRAW_TEST_DATA does not name a directory of public logs")
    report = run_audit(Path(directory, "obd", f"{name}.csv"), f"uniform:items={items}")
    assert (report.log.rows, get_finding(report, CODE).status) == (10_000, "pass")
    assert set(get_problem_statuses(report)) <= {"effective-sample-size"}


def test_wording():
    log = simulate_miscalibrated_log(compute_probabilities(EpsilonGreedy(0.2)), EpsilonGreedy(0.1))
    assert re.fullmatch(
        r"The draws contradict the propensities: [\d,]+ went to .+, where [\d,]+ were expected\. They fit epsilon "
        r"0\.\d+, not the logged 0\.1\. Find where the sampler gets its epsilon, and log the value that it uses\.",
        get_calibration_finding(log).message,
    )


@pytest.mark.parametrize(("actual_epsilon", "status"), [(0.01, "fail"), (0.024, "pass")])
def test_a_flat_log_fails_where_a_small_epsilon_explored_much_less_than_logged(actual_epsilon, status):
    log = simulate_miscalibrated_log(compute_probabilities(EpsilonGreedy(actual_epsilon)), EpsilonGreedy(0.025))
    assert get_finding(run_audit(log.flat()), CODE).status == status


def get_lean_finding(log):
    return get_finding(run_audit(log.table().drop_columns(["seed", "candidates", "scores"])), CODE)


@pytest.mark.parametrize(("actual_epsilon", "cause"), [(0.05, "too-high"), (0.1, None)])
def test_lean_records_fail_where_a_softmax_explored_less_than_its_epsilon(actual_epsilon, cause):
    log = simulate_miscalibrated_log(compute_probabilities(Softmax(0.3, actual_epsilon)), Softmax(0.3, 0.1))
    assert get_lean_finding(log).cause == cause


def test_lean_records_fail_where_propensities_were_raised_above_the_epsilon_floor():
    log = simulate_log(Softmax(0.3, 0.1), n=ROW_COUNT)
    assert get_lean_finding(replace(log, propensities=np.maximum(log.propensities, 0.05))).cause == "too-high"


@pytest.mark.parametrize(
    "policy",
    [
        PlackettLuce(0.3, 0.2),
        PlackettLuce(0.3, 0.2, explore_top=3),
        PlackettLuce(0.3, 0.2, explore_slots=1),
        PlackettLuce(0.3, 1.0),
    ],
    ids=repr,
)
def test_lean_slates_pass_whichever_items_the_epsilon_covers(policy):
    assert get_lean_finding(simulate_log(policy, slots=3, n=ROW_COUNT, candidates=(4, 10))).status == "pass"


def build_sticky_lean_records(epsilons, hosts, users):
    """Return lean decisions that state epsilon 0.1 for 5 items. A user's random number is the same in every request."""
    uniforms = np.random.default_rng(0).random(users.max() + 1)[users]
    explored_mask = uniforms < 0.8 * epsilons
    items = np.where(explored_mask, 1 + users % 4, 0)
    return [
        build_decision(
            f"r{index}",
            [f"item-{item}"],
            propensities=[0.02 if item else 0.92],
            n_eligible=5,
            user_id=f"u{user}",
            producer=f"host-{host}",
        )
        for index, (item, host, user) in enumerate(zip(items, hosts, users, strict=True))
    ]


@pytest.mark.parametrize(("epsilon", "status"), [(0.25, "fail"), (0.1, "pass")])
def test_lean_records_are_tested_by_producer(audit_records, epsilon, status):
    hosts = np.arange(12_000) % 12
    users = np.random.default_rng(1).integers(800, size=len(hosts))
    finding = get_finding(
        audit_records(build_sticky_lean_records(np.where(hosts == 3, epsilon, 0.1), hosts, users)), CODE
    )
    assert finding.status == status
    assert ("from producer host-3:" in finding.message) == (status == "fail")


def test_a_producer_that_serves_one_user_proves_nothing(audit_records):
    users = np.arange(6_000) % 16
    records = build_sticky_lean_records(np.full(len(users), 0.1), hosts=users, users=users)
    assert any(record["propensities"] == [0.02] for record in records)
    assert get_finding(audit_records(records), CODE).status == "pass"
