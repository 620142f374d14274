"""Diversity rules in the draw, against the enumeration of all slates."""

import json
import math
from collections import Counter
from pathlib import Path

import jsonschema
import numpy as np
import pandas as pd
import pytest

from tests.auditor.targets.enumeration import Request
from truedraw import ArgumentError, DecisionLogger, Ensemble, EpsilonGreedy, PlackettLuce, Softmax
from truedraw.testing import MemorySink

POLICIES = [
    PlackettLuce(1.0),
    PlackettLuce(0.5, 0.2, explore_slots=2),
    PlackettLuce(1.0, explore_top=2),
    EpsilonGreedy(0.3),
    EpsilonGreedy(0),
]
SCHEMA_PATH = Path(__file__).parents[2] / "schemas" / "decision.schema.json"


def create_logger(policy, **settings):
    sink = MemorySink()
    return DecisionLogger(policy, sink, salt="test", **settings), sink


def generate_request(rng, slots, limits):
    """Return a request with ties, ineligible items, items with no group, and pins in and outside the candidates."""
    items = list("abcdef")[: rng.integers(0, 7)]
    scores = {item: float(rng.choice([-math.inf, 0, 0, 0.5, 1, 2])) for item in items}
    groups = {item: rng.choice(["x", "x", "x", "y", "y", None]) for item in items}
    pinned_slots = rng.permutation(slots)[: rng.integers(0, 3)].tolist()
    pinned = dict(zip(pinned_slots, rng.permutation(["a", "b", "ad"]).tolist(), strict=False))
    return Request(scores, slots, pinned, groups, limits)


def decide_request(log, request_id, request):
    return log.decide(
        request_id,
        list(request.scores),
        list(request.scores.values()),
        slots=request.slots,
        pinned=request.pinned,
        groups=list(request.groups.values()),
        **request.limits,
    )


def read_stable_fields(sink):
    variable_fields = ("timestamp", "producer", "propensities")
    return [{name: value for name, value in record.items() if name not in variable_fields} for record in sink.records]


def test_neighbours_of_one_group_are_separated():
    log, _ = create_logger(PlackettLuce(1.0))
    decisions = [
        log.decide(index, ["x1", "x2", "y"], [0, 0, 0], slots=3, groups=["x", "x", "y"], min_group_distance=2)
        for index in range(40)
    ]
    assert {tuple(decision.items): decision.propensities for decision in decisions} == {
        ("x1", "y", "x2"): [1 / 3, 1, 1],
        ("x2", "y", "x1"): [1 / 3, 1, 1],
        ("y", "x1", "x2"): [1 / 3, 1 / 2, 1],
        ("y", "x2", "x1"): [1 / 3, 1 / 2, 1],
    }


@pytest.mark.parametrize("policy", POLICIES, ids=repr)
@pytest.mark.parametrize(
    "limits", [{"max_per_group": 1}, {"min_group_distance": 2}, {"max_per_group": 2, "min_group_distance": 3}], ids=str
)
def test_decide_and_decide_batch_match_enumeration(policy, limits):
    rng = np.random.default_rng(0)
    requests = [generate_request(rng, 5, limits) for _ in range(60)]
    log, sink = create_logger(policy, full_fraction=0.7)
    decisions = [decide_request(log, index, request) for index, request in enumerate(requests)]
    batch_log, batch_sink = create_logger(policy, full_fraction=0.7)
    batch_decisions = batch_log.decide_batch(
        range(len(requests)),
        [list(request.scores) for request in requests],
        [list(request.scores.values()) for request in requests],
        slots=5,
        pinned=[request.pinned for request in requests],
        groups=[list(request.groups.values()) for request in requests],
        **limits,
    )
    assert read_stable_fields(batch_sink) == read_stable_fields(sink)
    for request, decision, batch_decision in zip(requests, decisions, batch_decisions, strict=True):
        expected = dict(request.iter_slates(policy))[tuple(decision.items)]
        assert decision.propensities == pytest.approx(expected)
        assert batch_decision.propensities == pytest.approx(expected)


def test_slates_occur_with_their_logged_probabilities():
    policy = PlackettLuce(1.0, 0.1)
    groups = {"a": "x", "b": "x", "c": "y", "d": "x"}
    request = Request({"a": 1.0, "b": 0.5, "c": 0.0, "d": 0.0}, 3, {}, groups, {"min_group_distance": 2})
    log, _ = create_logger(policy, full_fraction=0)
    scores = np.tile(list(request.scores.values()), (5000, 1))
    decisions = log.decide_batch(range(5000), list(groups), scores, slots=3, groups=groups.values(), **request.limits)
    counts = Counter(tuple(decision.items) for decision in decisions)
    for slate, propensities in request.iter_slates(policy):
        expected = 5000 * math.prod(propensities)
        assert counts[slate] == pytest.approx(expected, abs=4 * math.sqrt(expected))


def test_only_decisions_with_a_rule_are_version_2():
    log, sink = create_logger(PlackettLuce(1.0))
    log.decide("r1", [1, 2, 3], [0, 0, 0], slots=2, groups=np.array([7, 7, 8]), max_per_group=1)
    log.decide("r2", [1, 2, 3], [0, 0, 0], slots=2)
    log.reward("r1", 1.0)
    assert [record["v"] for record in sink.records] == [2, 1, 1]
    assert (sink.records[0]["groups"], sink.records[0]["max_per_group"]) == (["7", "7", "8"], 1)
    assert not {"groups", "max_per_group"} & sink.records[1].keys()
    jsonschema.validate(sink.records[0], json.loads(SCHEMA_PATH.read_text()))


def test_a_lean_record_has_the_limits_without_the_groups():
    log, sink = create_logger(PlackettLuce(1.0), full_fraction=0)
    log.decide("r", ["a", "b"], [0, 0], slots=2, groups=["x", "y"], min_group_distance=2)
    (record,) = sink.records
    assert (record["v"], record["min_group_distance"], "groups" in record) == (2, 2, False)


def test_a_series_of_groups_is_matched_by_label_and_may_have_missing_values():
    log, sink = create_logger(EpsilonGreedy(0))
    groups = pd.Series({"d": None, "c": "", "b": "x", "a": "x"})
    assert log.decide("r", list("abcd"), [4, 3, 2, 1], slots=4, groups=groups, max_per_group=1).items == list("acd")
    (decision,) = log.decide_batch(["r"], list("abcd"), [[4, 3, 2, 1]], slots=4, groups=groups, max_per_group=1)
    assert decision.items == list("acd")
    assert [record["groups"] for record in sink.records] == [["x", "x", None, None]] * 2


@pytest.mark.parametrize(("policy", "scores"), [(Softmax(1.0), [0, 0, 0]), (Ensemble(Softmax(1.0)), [[0, 0, 0]] * 2)])
def test_a_one_slot_policy_avoids_the_group_of_a_pinned_item(policy, scores):
    log, _ = create_logger(policy)
    decision = log.decide("r", list("abc"), scores, slots=2, pinned={0: "a"}, groups=list("xxy"), max_per_group=1)
    assert (decision.items, decision.propensities) == (["a", "c"], [1, 1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"max_per_group": 1}, "max_per_group can't apply without groups"),
        ({"groups": ["x", "y"]}, "pass max_per_group or min_group_distance"),
        ({"groups": ["x"], "max_per_group": 1}, "groups has 1 values for 2 candidates"),
        ({"groups": "xy", "max_per_group": 1}, "groups must be a list"),
        ({"groups": ["x", 1.5], "max_per_group": 1}, "a group must be a string"),
        ({"groups": ["x", "y"], "max_per_group": 0}, "max_per_group must be an integer from 1"),
        ({"groups": ["x", "y"], "min_group_distance": True}, "min_group_distance must be an integer from 1"),
    ],
)
def test_an_invalid_rule_is_rejected_and_nothing_is_recorded(arguments, message):
    log, sink = create_logger(PlackettLuce(1.0))
    with pytest.raises(ArgumentError, match=message):
        log.decide("r", ["a", "b"], [0, 0], slots=2, **arguments)
    with pytest.raises(ArgumentError, match=message):
        log.decide_batch(["r"], ["a", "b"], [[0, 0]], slots=2, **arguments)
    assert not sink.records
