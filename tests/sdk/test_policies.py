import dataclasses
import itertools
import math
import pickle
from collections import Counter
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from truedraw import ConfigurationError, DecisionLogger, Ensemble, EpsilonGreedy, Explicit, PlackettLuce, Softmax
from truedraw.policies import from_record
from truedraw.testing import MemorySink

INELIGIBLE = -math.inf

SLATE_POLICIES = [
    EpsilonGreedy(0.3),
    EpsilonGreedy(0),
    EpsilonGreedy(0.5, explore_top=2),
    EpsilonGreedy(0.5, explore_slots=1),
    PlackettLuce(0.7),
    PlackettLuce(0.7, 0.2),
    PlackettLuce(0.5, transform="log"),
    PlackettLuce(2, 0.1, transform="log", explore_top=3),
    PlackettLuce(1, explore_top=2),
    PlackettLuce(1, explore_slots=2),
]
POLICIES = [*SLATE_POLICIES, Softmax(0.7), Softmax(1, 0.2, transform="log", explore_top=3), Explicit()]


def compute_reference_probabilities(policy, scores, slot):
    """Return the documented distribution, in plain Python."""
    ranked = sorted((i for i, score in enumerate(scores) if score > INELIGIBLE), key=lambda i: -scores[i])
    if slot >= (getattr(policy, "explore_slots", None) or math.inf):
        ranked = ranked[:1]
    ranked = ranked[: getattr(policy, "explore_top", None)]
    if isinstance(policy, Explicit):
        mass = {i: scores[i] for i in ranked}
    elif isinstance(policy, EpsilonGreedy):
        mass = {i: scores[i] == scores[ranked[0]] for i in ranked}
    elif policy.transform == "log":
        mass = {i: scores[i] ** (1 / policy.temperature) if scores[ranked[0]] else 1 for i in ranked}
    else:
        mass = {i: math.exp(scores[i] / policy.temperature) for i in ranked}
    epsilon, total = getattr(policy, "epsilon", 0), sum(mass.values()) or 1
    return [(1 - epsilon) * mass[i] / total + epsilon / len(mass) if i in mass else 0 for i in range(len(scores))]


def enumerate_slates(policy, scores, slots, pinned):
    """Return each possible slate's conditional propensities."""
    slates = {}
    for slate in itertools.permutations(range(len(scores)), slots):
        if all(slate[slot] == item for slot, item in pinned.items()):
            propensities = []
            for slot, item in enumerate(slate):
                remaining_scores = [
                    INELIGIBLE if i in (*slate[:slot], *pinned.values()) else score for i, score in enumerate(scores)
                ]
                propensities.append(
                    1 if slot in pinned else compute_reference_probabilities(policy, remaining_scores, slot)[item]
                )
            if all(propensities):
                slates[slate] = propensities
    return slates


@pytest.mark.parametrize(
    ("policy", "scores", "expected"),
    [
        (EpsilonGreedy(0.2), [2, 1], [0.9, 0.1]),
        (EpsilonGreedy(0.3), [1, 1, 0], [0.45, 0.45, 0.1]),
        (EpsilonGreedy(0.3), [5, INELIGIBLE, 1], [0.85, 0, 0.15]),
        (Softmax(1), [INELIGIBLE, -1000, -1000], [0, 0.5, 0.5]),
        (Softmax(1, transform="log"), [0.03, 0.01, 0], [0.75, 0.25, 0]),
        (Softmax(1, 0.3, transform="log"), [0.03, INELIGIBLE, 0], [0.85, 0, 0.15]),
        (Softmax(1, transform="log"), [0, INELIGIBLE, 0], [0.5, 0, 0.5]),
        (Softmax(1e-3), [1e308, -1e308], [1, 0]),
        (Softmax(1, 1.0, explore_top=2), [0, 1, 0, 0], [0.5, 0.5, 0, 0]),
        (Explicit(), np.full(3, 1 / 3, dtype=np.float32), [1 / 3] * 3),
        (Explicit(), [0.7, 0, INELIGIBLE, 0.3], [0.7, 0, 0, 0.3]),
        (Ensemble(EpsilonGreedy(0)), [[3, 1, 0], [2, 1, 0], [0, 1, 0], [1, 1, 0]], [0.625, 0.375, 0]),
        (Ensemble(EpsilonGreedy(0.2), weights=[3, 1]), [[1, 0, INELIGIBLE], [0, 1, INELIGIBLE]], [0.7, 0.3, 0]),
        (Ensemble(Explicit()), [[0.2, 0.8], [0.6, 0.4]], [0.4, 0.6]),
    ],
    ids=str,
)
def test_known_distributions_are_computed_recorded_and_drawn(policy, scores, expected):
    assert policy.probabilities(scores) == pytest.approx(expected, abs=1e-15)
    log = DecisionLogger(policy, MemorySink(), salt="known")
    decisions = [log.decide(request, range(len(expected)), scores) for request in range(2000)]
    for item, propensity in {(decision.item, decision.propensity) for decision in decisions}:
        assert propensity == pytest.approx(expected[item], abs=1e-15)
    counts = np.bincount([decision.item for decision in decisions], minlength=len(expected))
    means = 2000 * np.array(expected)
    assert (abs(counts - means) <= 4 * np.sqrt(means * (1 - means / 2000))).all()


@pytest.mark.parametrize("pinned", [{}, {1: 4}], ids=["free", "pinned"])
@pytest.mark.parametrize("policy", SLATE_POLICIES, ids=lambda policy: str(policy.to_record()))
def test_slates_have_the_propensities_and_frequencies_of_enumeration(policy, pinned):
    scores = [0.5, 1.0, INELIGIBLE, 0.0, 1.0, 0.5]
    slates = enumerate_slates(policy, scores, 3, pinned)
    log = DecisionLogger(policy, MemorySink(), salt="slates")
    slate_counts = Counter()
    for request in range(2500):
        decision = log.decide(request, list(range(6)), scores, slots=3, pinned=pinned)
        slate = tuple(decision.items)
        assert all(map(math.isclose, decision.propensities, slates[slate], strict=True))
        slate_counts[slate] += 1
    expected = [2500 * math.prod(propensities) for propensities in slates.values()]
    assert len(slates) == 1 or chisquare([slate_counts[slate] for slate in slates], expected).pvalue > 1e-4


@pytest.mark.parametrize(
    ("policy", "scores", "expected"),
    [
        (PlackettLuce(1), [2000, 0, 0], [1, 0.5, 1]),
        (PlackettLuce(1), [740, 0, 0], [1, 0.5, 1]),
        (PlackettLuce(1), [40, 0, 0], [1, 0.5, 1]),
        (PlackettLuce(1, transform="log"), [0, 0.2, 0], [1, 0.5, 1]),
        (PlackettLuce(1), [7] * 10, [1 / 10, 1 / 9, 1 / 8]),
    ],
)
def test_later_slots_are_renormalised_however_far_apart_the_scores_are(policy, scores, expected):
    decision = DecisionLogger(policy, MemorySink()).decide("r", range(len(scores)), scores, slots=3)
    assert decision.propensities == pytest.approx(expected, rel=1e-12)


def test_equal_scores_put_each_item_at_each_position_equally_often():
    log = DecisionLogger(PlackettLuce(1), MemorySink(), salt="positions")
    slates = np.array([log.decide(request, range(10), [0] * 10, slots=3).items for request in range(4000)])
    assert all(chisquare(np.bincount(position, minlength=10)).pvalue > 1e-3 for position in slates.T)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(POLICIES),
    st.lists(st.lists(st.sampled_from([INELIGIBLE, 0.0, 0.5, 1.0]) | st.floats(0.01, 9), max_size=6), max_size=4),
    st.integers(0, 3),
)
def test_one_request_and_a_padded_batch_both_match_the_definition(policy, rows, slot):
    batch = np.array([row + [INELIGIBLE] * (6 - len(row)) for row in rows]).reshape(-1, 6)
    batch.flags.writeable = False
    for row, batched in zip(rows, policy.probabilities(batch, slot), strict=True):
        expected = compute_reference_probabilities(policy, row, slot)
        assert policy.probabilities(row, slot).tolist() == pytest.approx(expected, rel=1e-12)
        assert batched.tolist() == pytest.approx(expected + [0] * (6 - len(row)), rel=1e-12)


@pytest.mark.parametrize("policy", POLICIES, ids=str)
def test_scores_that_the_logger_would_reject_neither_raise_nor_warn_in_a_batch(policy):
    batch = np.array([[math.nan, 1], [math.inf, 1], [-1, -2], [0.5, 0.5]])
    assert policy.probabilities(batch)[-1].tolist() == [0.5, 0.5]


def test_logits_are_shifted_to_a_maximum_of_zero():
    assert PlackettLuce(0.5).compute_logits([[3, 1, INELIGIBLE], [INELIGIBLE] * 3]).tolist() == [
        [0, -4, INELIGIBLE],
        [INELIGIBLE] * 3,
    ]
    assert Softmax(2, transform="log").compute_logits([0.04, 0.01, 0]) == pytest.approx([0, math.log(0.5), INELIGIBLE])


@pytest.mark.parametrize("policy", POLICIES, ids=str)
def test_a_policy_is_a_value_that_survives_a_record_and_a_pickle(policy):
    assert {from_record(policy.to_record()), pickle.loads(pickle.dumps(policy))} == {policy}
    with pytest.raises(dataclasses.FrozenInstanceError):
        policy.epsilon = 1


def test_a_record_holds_only_non_default_settings_and_null_means_the_default():
    assert PlackettLuce(np.float32(0.5)).to_record() == {"kind": "plackett-luce", "temperature": 0.5}
    assert from_record({"kind": "epsilon-greedy", "epsilon": 0.1, "temperature": None}) == EpsilonGreedy(0.1)


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"kind": "ucb"}, "unknown policy kind 'ucb'"),
        ({"kind": "softmax"}, "needs the setting 'temperature'"),
        ({"kind": "softmax", "temperature": 1, "explore_slots": 2}, "no setting 'explore_slots'"),
        *(
            ({"kind": "softmax", "temperature": invalid}, "temperature")
            for invalid in (0, -1, math.inf, math.nan, "1", True)
        ),
        ({"kind": "softmax", "temperature": 1, "transform": "logit"}, "transform"),
        ({"kind": "epsilon-greedy", "epsilon": 1.1}, "epsilon"),
        ({"kind": "epsilon-greedy", "epsilon": 0.1, "explore_top": 0}, "explore_top"),
        ({"kind": "plackett-luce", "temperature": 1, "explore_slots": 1.5}, "explore_slots"),
    ],
)
def test_invalid_settings_are_rejected_by_name(record, message):
    with pytest.raises(ConfigurationError, match=message):
        from_record(record)


@pytest.mark.parametrize(
    "arguments", [(Softmax,), (Ensemble(Explicit()),), *((Explicit(), invalid) for invalid in ([], [0, 0], [2, -1], 3))]
)
def test_an_invalid_ensemble_is_rejected(arguments):
    with pytest.raises(ConfigurationError):
        Ensemble(*arguments)


@pytest.mark.parametrize("temperature", [1e-9, 0.3, 1e200])
@pytest.mark.parametrize("max_logit", [-1e6, -720, -30.1, -29.9, 0, 29.9, 30.1, 720, 1e6])
def test_softmax_keeps_its_digits_however_far_the_scores_are_from_zero(log, temperature, max_logit):
    scores = [(max_logit - difference) * temperature for difference in (0.7, 0, 3.1, 25)]
    masses = [((Decimal(score) - Decimal(scores[1])) / Decimal(temperature)).exp() for score in scores]
    exact = [float(mass / sum(masses)) for mass in masses]
    policy = Softmax(temperature)
    assert policy.probabilities(scores) == pytest.approx(exact, rel=2e-14, abs=0)
    assert policy.probabilities([scores])[0] == pytest.approx(exact, rel=2e-14, abs=0)
    decision = log.decide("r", range(4), scores, policy=policy)
    assert decision.propensity == pytest.approx(exact[decision.item], rel=2e-14, abs=0)
