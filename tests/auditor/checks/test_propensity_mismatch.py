from dataclasses import replace

import numpy as np
import pytest

from tests.auditor.checks.logs import (
    SOFTMAX,
    build_world,
    drop_fields,
    get_finding,
    get_status_and_cause,
    run_audit,
    simulate_log,
)
from truedraw import EpsilonGreedy, PlackettLuce, Softmax

CODE = "propensity-mismatch"


def select_logged_item(log, values):
    return np.take_along_axis(values, log.chosen, axis=1)


def recompute_with(policy):
    return lambda log: select_logged_item(log, policy.probabilities(log.scores))


ERRORS = {
    "score": (SOFTMAX, 1, lambda log: 1 / (1 + np.exp(-select_logged_item(log, log.scores)))),
    "branch": (EpsilonGreedy(0.3), 1, lambda log: np.where(log.propensities > 0.5, 0.7, 0.06)),
    "not-renormalised": (PlackettLuce(1.0), 3, recompute_with(PlackettLuce(1.0))),
    "joint": (PlackettLuce(1.0), 3, lambda log: log.propensities.cumprod(axis=1)),
    "constant": (SOFTMAX, 1, lambda log: np.full((len(log), 1), 0.2)),
    "best-item": (SOFTMAX, 1, lambda log: SOFTMAX.probabilities(log.scores).max(axis=1, keepdims=True)),
    "no-floor": (Softmax(0.8, 0.2), 1, recompute_with(SOFTMAX)),
    "no-temperature": (SOFTMAX, 1, recompute_with(Softmax(1.0))),
    "no-top": (Softmax(0.8, explore_top=3), 1, recompute_with(SOFTMAX)),
    "rounding": (Softmax(2.0), 1, lambda log: log.propensities.round(2)),
    "clipped": (SOFTMAX, 1, lambda log: np.maximum(log.propensities, 0.1)),
    "unexplained": (SOFTMAX, 1, lambda log: 0.83 * log.propensities),
}


@pytest.mark.parametrize("cause", ERRORS)
def test_each_error_fails_the_audit_with_its_cause(cause):
    policy, slots, corrupt = ERRORS[cause]
    log = simulate_log(policy, slots, n=500)
    report = run_audit(replace(log, propensities=corrupt(log)).table(), "uniform")
    assert get_status_and_cause(report, CODE) == ("fail", cause)
    assert (report.targets[0].estimates, report.targets[0].bounds) == (None, None)


@pytest.mark.parametrize(
    ("corrupt", "cause"), [(lambda p: 100 * p, "percent"), (lambda p: 1 / p, "inverse"), (np.log, "logarithm")]
)
def test_a_full_record_identifies_the_unit_of_an_invalid_propensity(corrupt, cause):
    log = simulate_log(n=500)
    report = run_audit(replace(log, propensities=corrupt(log.propensities)).table())
    assert get_status_and_cause(report, "invalid-propensity") == ("fail", cause)


@pytest.mark.parametrize("quantize", [lambda x: x.astype(np.float32).astype(float), lambda x: x.round(6)])
def test_float32_and_six_decimals_pass(quantize):
    log = simulate_log(PlackettLuce(0.5), 3)
    report = run_audit(replace(log, propensities=quantize(log.propensities), scores=quantize(log.scores)).table())
    assert get_finding(report, CODE).status == "pass"


def test_wording():
    expected = "The propensities of 2,000 full records match their scores; 2,000 replay from their seeds."
    assert get_finding(run_audit(simulate_log().table()), CODE).message == expected


def test_items_that_the_seed_does_not_give_fail_though_their_propensities_match():
    log = simulate_log()
    assert get_status_and_cause(run_audit(replace(log, seeds=log.seeds[::-1]).table()), CODE) == (
        "fail",
        "replay",
    )


def test_an_item_that_the_policy_could_not_draw_is_named():
    log = replace(simulate_log(), policy=Softmax(0.8, explore_top=1), propensities=np.ones((2_000, 1)))
    assert get_status_and_cause(run_audit(log.table()), CODE) == ("fail", "impossible-item")


def test_no_seed_skips_the_replay_alone(audit_records):
    finding = get_finding(audit_records(drop_fields(simulate_log(n=500).records(), "seed")), CODE)
    assert finding.status == "pass"
    assert "log seed" in finding.message


def test_lean_records_and_unknown_policies_are_skipped_with_what_they_lack(audit_records):
    lean = get_finding(run_audit(build_world().serve(SOFTMAX, full_fraction=0).table()), CODE)
    unknown = get_finding(
        audit_records([record | {"policy": {"kind": "own"}} for record in simulate_log(n=500).records()]), CODE
    )
    assert (lean.status, unknown.status) == ("skipped", "skipped")
    assert "candidates and scores" in lean.next_step
    assert "a kind that this release knows" in unknown.next_step


def test_the_error_rate_of_full_records_applies_to_lean_records():
    log = build_world(n=5_000).serve(SOFTMAX, full_fraction=0.1)
    factors = np.where(np.arange(5_000) % 20 == 0, 0.5, 1)[:, None]
    finding = get_finding(run_audit(replace(log, propensities=log.propensities * factors).table()), CODE)
    assert finding.status == "fail"
    assert finding.value == pytest.approx(0.05, abs=0.03)


def test_a_zero_in_a_later_slot_is_not_attributed_to_the_previous_slot():
    # To one decimal the top item's 0.92 is also 1 - epsilon, and the others' 0.02 is 0.
    log = simulate_log(EpsilonGreedy(0.1), 3)
    report = run_audit(replace(log, propensities=log.propensities.round(1)).table())
    assert get_finding(report, "invalid-propensity").cause == "rounding"


def test_invalid_propensity_wording():
    finding = get_finding(run_audit(simulate_log().flat().assign(propensity=0.0)), "invalid-propensity")
    assert finding.message.startswith("2,000 rows (100%) had no valid propensity: the propensity is 0, probably from")
