"""On a log of every slate, an estimate whose assumption holds equals the value computed by enumeration."""

import pandas as pd
import pytest

from tests.auditor.estimators.reference import (
    EnumeratedLog,
    Request,
    build_epsilon_greedy,
    build_softmax,
    compute_true_value,
)
from truedraw import EpsilonGreedy, PlackettLuce
from truedraw_audit import AuditError, PolicyTarget, TableTarget

CLICK_RATES = {"a": 0.1, "b": 0.5, "c": 0.3, "d": 0.05, "ad": 0.2}
OLD_SCORES = {"a": 1.0, "b": 0.2, "c": -0.3, "d": 0.2}
NEW_SCORES = {"d": -1.0, "c": 0.5, "b": 0.9, "a": 0.0}
SHAPES = {
    "three slots": [Request(OLD_SCORES, NEW_SCORES, 3)],
    "varying length": [
        Request(OLD_SCORES, NEW_SCORES, 3),
        Request(OLD_SCORES, NEW_SCORES, 1),
        Request({"a": 0.3, "b": 0.0}, {"a": 0.0, "b": 1.0}, 3),
    ],
    "pinned": [
        Request(OLD_SCORES, NEW_SCORES, 3, {1: "ad"}),
        Request(OLD_SCORES, NEW_SCORES, 3, {0: "b"}),
        Request(OLD_SCORES, NEW_SCORES, 2),
    ],
}
LOGGING_POLICIES = {
    "plackett-luce": (build_softmax(1.0), {"kind": "plackett-luce", "temperature": 1.0}),
    "epsilon-greedy": (build_epsilon_greedy(0.6), {"kind": "epsilon-greedy", "epsilon": 0.6}),
}
PREDICTIONS = pd.DataFrame({"item_id": list("abcd"), "prediction": [0.3, 0.1, 0.2, 0.0]})


def compute_independent_rewards(slate):
    return {item: CLICK_RATES[item] * 0.7**slot for slot, item in enumerate(slate)}


def compute_cascade_rewards(slate):
    """The user stops at the first click."""
    rewards = {}
    examination_probability = 1.0
    for item in slate:
        rewards[item] = examination_probability * CLICK_RATES[item]
        examination_probability *= 1 - CLICK_RATES[item]
    return rewards


def compute_competing_rewards(slate):
    """An item's reward depends on all the other items, including those in later slots."""
    return {
        item: value / sum(CLICK_RATES[other] for other in slate)
        for item, value in compute_independent_rewards(slate).items()
    }


def compute_slate_reward(slate):
    return {None: CLICK_RATES[slate[0]] * CLICK_RATES[slate[-1]]}


def normalize_scores(scores):
    return {item: score / sum(scores.values()) for item, score in scores.items()}


def build_new_target(enumerated_log):
    return PolicyTarget(PlackettLuce(0.6), enumerated_log.build_new_scores())


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("logging_policy", LOGGING_POLICIES)
@pytest.mark.parametrize(
    ("weighting", "reward_function"),
    [
        ("item-position", compute_independent_rewards),
        ("prefix", compute_cascade_rewards),
        ("whole-slate", compute_competing_rewards),
    ],
)
def test_each_weighting_is_exact_under_its_assumption(shape, logging_policy, weighting, reward_function):
    requests = SHAPES[shape]
    enumerated_log = EnumeratedLog.from_requests(requests, *LOGGING_POLICIES[logging_policy], reward_function)
    target = enumerated_log.audit_target(build_new_target(enumerated_log), weighting=weighting, predictions=PREDICTIONS)
    expected = compute_true_value(requests, build_softmax(0.6), reward_function, use_new_scores=True)
    assert [target.estimates[name].value for name in ("ips", "snips", "dr", "sndr")] == pytest.approx([expected] * 4)
    assert target.lift.value == pytest.approx(
        expected - compute_true_value(requests, LOGGING_POLICIES[logging_policy][0], reward_function)
    )
    assert sum(slot.value for slot in target.slots) == pytest.approx(expected)
    assert target.weighting == weighting


@pytest.mark.parametrize(
    ("weighting", "reward_function"),
    [("item-position", compute_cascade_rewards), ("prefix", compute_competing_rewards)],
)
def test_a_weighting_is_biased_where_its_stated_assumption_is_false(weighting, reward_function):
    requests = SHAPES["three slots"]
    enumerated_log = EnumeratedLog.from_requests(requests, *LOGGING_POLICIES["plackett-luce"], reward_function)
    target = enumerated_log.audit_target(build_new_target(enumerated_log), weighting=weighting)
    assert (
        abs(
            target.estimates["ips"].value
            / compute_true_value(requests, build_softmax(0.6), reward_function, use_new_scores=True)
            - 1
        )
        > 0.005
    )
    assert any(f"({weighting} weights)" in assumption for assumption in target.assumptions)


@pytest.mark.parametrize("shape", SHAPES)
def test_rewards_with_no_item_take_whole_slate_weights(shape):
    enumerated_log = EnumeratedLog.from_requests(
        SHAPES[shape], *LOGGING_POLICIES["plackett-luce"], compute_slate_reward
    )
    target = enumerated_log.audit_target(build_new_target(enumerated_log), predictions=PREDICTIONS)
    expected = compute_true_value(SHAPES[shape], build_softmax(0.6), compute_slate_reward, use_new_scores=True)
    assert target.weighting == "whole-slate"
    assert [target.estimates[name].value for name in ("snips", "dr")] == pytest.approx([expected] * 2)
    with pytest.raises(AuditError, match="name no drawn item"):
        enumerated_log.audit_target(build_new_target(enumerated_log), weighting="item-position")


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("slots", [1, 2])
def test_slots_gives_the_value_of_the_first_slots(shape, slots):
    enumerated_log = EnumeratedLog.from_requests(
        SHAPES[shape], *LOGGING_POLICIES["plackett-luce"], compute_cascade_rewards
    )
    target = enumerated_log.audit_target(build_new_target(enumerated_log), slots=slots, weighting="prefix")
    expected = compute_true_value(
        SHAPES[shape], build_softmax(0.6), lambda slate: compute_cascade_rewards(slate[:slots]), use_new_scores=True
    )
    assert target.estimates["snips"].value == pytest.approx(expected)
    assert any("--slots" in assumption for assumption in target.assumptions)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("lean", [False, True])
def test_uniform_and_new_scores_need_no_logged_candidates(shape, lean):
    requests = SHAPES[shape]
    enumerated_log = EnumeratedLog.from_requests(
        requests, *LOGGING_POLICIES["plackett-luce"], compute_cascade_rewards, lean
    )
    uniform = enumerated_log.audit_target("uniform", weighting="prefix")
    greedy = enumerated_log.audit_target(
        PolicyTarget(EpsilonGreedy(0), enumerated_log.build_new_scores()), weighting="prefix"
    )
    assert uniform.estimates["ips"].value == pytest.approx(
        compute_true_value(requests, build_epsilon_greedy(1), compute_cascade_rewards)
    )
    assert greedy.estimates["ips"].value == pytest.approx(
        compute_true_value(requests, build_epsilon_greedy(0), compute_cascade_rewards, use_new_scores=True)
    )


@pytest.mark.parametrize(
    ("spec", "policy"),
    [
        ("greedy", build_epsilon_greedy(0)),
        ("epsilon-greedy:epsilon=0.2", build_epsilon_greedy(0.2)),
        ("softmax:temperature=0.5", build_softmax(0.5)),
        ("plackett-luce:temperature=2,epsilon=0.3", build_softmax(2, 0.3)),
    ],
)
@pytest.mark.parametrize("slots", [1, 3])
def test_policies_on_the_logged_scores_are_exact_ties_included(spec, policy, slots):
    requests = [Request(OLD_SCORES, NEW_SCORES, slots), Request({"a": 0.0, "b": 1.0, "c": 1.0}, NEW_SCORES, slots)]
    target = EnumeratedLog.from_requests(
        requests, *LOGGING_POLICIES["plackett-luce"], compute_cascade_rewards
    ).audit_target(spec, weighting="prefix")
    assert target.estimates["snips"].value == pytest.approx(
        compute_true_value(requests, policy, compute_cascade_rewards)
    )


def test_a_table_fills_a_slate_without_replacement():
    probabilities = {"a": 0.1, "b": 0.4, "c": 0.3, "d": 0.2}
    requests = [Request(OLD_SCORES, probabilities, 3)]
    table = TableTarget(pd.DataFrame({"item_id": list(probabilities), "probability": list(probabilities.values())}))
    expected = compute_true_value(requests, normalize_scores, compute_cascade_rewards, use_new_scores=True)
    target = EnumeratedLog.from_requests(
        requests, *LOGGING_POLICIES["plackett-luce"], compute_cascade_rewards
    ).audit_target(table)
    assert target.estimates["ips"].value == pytest.approx(expected)


def test_a_table_by_position_takes_item_position_weights():
    table = pd.DataFrame({"position": [0, 1, 1], "item_id": ["b", "c", "a"], "probability": [1, 0.75, 0.25]})
    target = EnumeratedLog.from_requests(
        [Request(OLD_SCORES, NEW_SCORES, 2)], *LOGGING_POLICIES["plackett-luce"], compute_independent_rewards
    ).audit_target(TableTarget(table))
    assert target.weighting == "item-position"
    assert [slot.value for slot in target.slots] == pytest.approx([0.5, 0.7 * (0.75 * 0.3 + 0.25 * 0.1)])


def test_dm_is_given_on_slates_only_with_item_position_weights():
    requests = SHAPES["three slots"]
    enumerated_log = EnumeratedLog.from_requests(
        requests, *LOGGING_POLICIES["plackett-luce"], compute_independent_rewards
    )
    rows = [(item, slot, CLICK_RATES[item] * 0.7**slot) for item in OLD_SCORES for slot in range(3)]
    true_model = pd.DataFrame(rows, columns=["item_id", "position", "prediction"])
    assert (
        "dm"
        not in enumerated_log.audit_target(
            build_new_target(enumerated_log), weighting="prefix", predictions=true_model
        ).estimates
    )
    dm = enumerated_log.audit_target(
        build_new_target(enumerated_log), weighting="item-position", predictions=true_model
    ).estimates["dm"]
    assert dm.value == pytest.approx(
        compute_true_value(requests, build_softmax(0.6), compute_independent_rewards, use_new_scores=True)
    )


def test_a_target_with_fewer_items_than_slots_is_not_credited_with_the_logged_items():
    enumerated_log = EnumeratedLog.from_requests(
        [Request(OLD_SCORES, {"b": 1.0, "c": 0.0}, 3)], *LOGGING_POLICIES["plackett-luce"], compute_independent_rewards
    )
    target = enumerated_log.audit_target(build_new_target(enumerated_log))
    assert target.unsupported_mass == pytest.approx(1 / 3)
    assert target.verdict == "fail"
