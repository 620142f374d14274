"""Targets obey a log's diversity rules: on a log of every slate, estimates equal the enumerated values."""

import math
from dataclasses import replace

import pandas as pd
import pytest

from tests.auditor.targets.enumeration import Request
from truedraw import EpsilonGreedy, Explicit, PlackettLuce
from truedraw_audit import AuditError, PolicyTarget, TableTarget, audit
from truedraw_audit.simulation import World

LOGGING_POLICY = PlackettLuce(1.0, 0.2)
OLD_SCORES = {"a": 1.0, "b": 0.2, "c": -0.3, "d": 0.2, "e": 0.5}
# In another order than the logged candidates, and also valid as probabilities.
NEW_SCORES = {"e": 0.05, "d": 0.1, "c": 0.3, "b": 0.4, "a": 0.15}
CLICK_RATES = {"a": 0.1, "b": 0.5, "c": 0.3, "d": 0.05, "e": 0.2, "ad": 0.2}
GROUPS = {"a": "x", "b": "x", "c": "x", "d": "y", "e": None}
REQUESTS = [
    Request(OLD_SCORES, 4, {}, GROUPS, {"min_group_distance": 3}),
    Request(OLD_SCORES, 4, {}, GROUPS, {"max_per_group": 1}),
    Request(OLD_SCORES, 4, {1: "ad", 3: "c"}, GROUPS, {"max_per_group": 2, "min_group_distance": 2}),
    Request(OLD_SCORES, 4, {0: "a"}, GROUPS, {"min_group_distance": 2}),
    Request(OLD_SCORES, 5, {4: "b"}, GROUPS, {"max_per_group": 1}),
    Request(OLD_SCORES, 4),
]


def compute_rewards(slate):
    return {item: CLICK_RATES[item] * 0.7**slot for slot, item in enumerate(slate)}


def compute_true_value(policy, scores, slots=None):
    total = 0.0
    for request in REQUESTS:
        for slate, propensities in replace(request, scores=scores).iter_slates(policy):
            total += math.prod(propensities) * sum(compute_rewards(slate[:slots]).values())
    return total / len(REQUESTS)


def enumerate_log():
    """Return every slate of REQUESTS, weighted by its probability, with its expected rewards."""
    records = []
    for request in REQUESTS:
        for slate, propensities in request.iter_slates(LOGGING_POLICY):
            envelope = {"request_id": f"r{len(records)}"}
            weight = {"sample_weight": 1e9 * math.prod(propensities)}
            records.append(request.build_record(LOGGING_POLICY, slate, propensities) | envelope | weight)
            for item, value in compute_rewards(slate).items():
                records.append({"v": 1, "type": "reward", "item": item, "value": value} | envelope)
    return pd.DataFrame(records)


def score_requests(requests):
    return [NEW_SCORES] * len(requests)


def get_finding(report, code):
    (finding,) = [finding for finding in report.findings if finding.code == code]
    return finding


@pytest.mark.parametrize(("weighting", "slots"), [("prefix", None), ("whole-slate", None), ("prefix", 2)])
def test_every_kind_of_target_obeys_the_rule(weighting, slots):
    table = pd.DataFrame({"item_id": list(NEW_SCORES), "probability": list(NEW_SCORES.values())})
    cases = [
        ("uniform", EpsilonGreedy(1), OLD_SCORES),
        ("greedy", EpsilonGreedy(0), OLD_SCORES),
        (PolicyTarget(EpsilonGreedy(0), score_requests, name="new"), EpsilonGreedy(0), NEW_SCORES),
        (PolicyTarget(PlackettLuce(0.2), score_requests, name="soft"), PlackettLuce(0.2), NEW_SCORES),
        (TableTarget(table), Explicit(), NEW_SCORES),
    ]
    targets = [target for target, _, _ in cases]
    report = audit(enumerate_log(), targets, weighting=weighting, slots=slots, force=True, workers=1)
    assert (report.log.set_aside, get_finding(report, "propensity-mismatch").status) == (0, "pass")
    assert [target.estimates["ips"].value for target in report.targets] == pytest.approx(
        [compute_true_value(policy, scores, slots) for _, policy, scores in cases]
    )


@pytest.fixture(scope="module")
def world():
    return World(1, n=3000, candidates=(5, 8), catalogue=16, click_rate=0.2)


@pytest.fixture(scope="module")
def rules(world):
    groups = world.assign_groups(4) - 1
    return {"slots": 4, "pinned": {1: 0}, "groups": groups, "max_per_group": 2, "min_group_distance": 2}


@pytest.mark.parametrize(("weighting", "full_fraction"), [("item-position", 1), ("prefix", 0.7)])
def test_a_simulated_feed_passes_and_gives_the_true_value(world, rules, weighting, full_fraction):
    log = world.serve(LOGGING_POLICY, full_fraction=full_fraction, **rules)
    target = PolicyTarget(EpsilonGreedy(0), world.scores_table())
    report = audit(log.table(), target, weighting=weighting, workers=1)
    assert {finding.code for finding in report.findings if finding.status in ("warn", "fail")} == set()
    estimate = report.targets[0].estimates["snips"]
    assert estimate.low < world.value(EpsilonGreedy(0), world.new_scores, **rules) < estimate.high
    lean_assumptions = [text for text in report.targets[0].assumptions if f"{(~log.full).sum()} lean records" in text]
    assert len(lean_assumptions) == (full_fraction < 1)


@pytest.mark.parametrize("fault", ["no rule in the draw", "other groups", "other seeds"])
def test_a_draw_that_does_not_follow_the_logged_rule_fails(world, rules, fault):
    log = world.serve(LOGGING_POLICY, **rules).take(slice(500))
    if fault == "no rule in the draw":
        unconstrained = world.serve(LOGGING_POLICY, slots=4, pinned={1: 0}).take(slice(500))
        log = replace(unconstrained, groups=log.groups, group_limits=log.group_limits)
    elif fault == "other groups":
        log = replace(log, groups=world.assign_groups(3)[:500])
    else:
        log = replace(log, seeds=log.seeds[::-1])
    finding = get_finding(audit(log.table(), workers=1), "propensity-mismatch")
    assert (finding.status, finding.cause == "replay") == ("fail", fault == "other seeds")


def test_targets_that_cannot_obey_the_rule_are_refused(world, rules):
    table = pd.DataFrame({"position": [0, 1], "item_id": ["b", "c"], "probability": [1.0, 1.0]})
    with pytest.raises(AuditError, match="by position can't obey"):
        audit(enumerate_log(), TableTarget(table), workers=1)
    lean_log = world.serve(LOGGING_POLICY, full_fraction=0, **rules).table()
    with pytest.raises(AuditError, match="full_fraction above 0"):
        audit(lean_log, "uniform", workers=1)
    assert get_finding(audit(lean_log, workers=1), "propensity-calibration").status == "pass"


def test_items_that_a_rule_admits_only_after_exploration_are_supported():
    """Every item can be drawn at every slot, and 16 simulated slates would miss over 1% of the target's mass."""
    world = World(1, n=6_000, candidates=5, click_rate=0.3)
    log = world.serve(EpsilonGreedy(0.08), slots=2, groups=world.assign_groups(3), min_group_distance=2)
    target = PolicyTarget(EpsilonGreedy(0), world.scores_table())
    (result,) = audit(log.table(), target, weighting="item-position", workers=1).targets
    assert result.unsupported_mass < 0.005
