import tracemalloc

import numpy as np
import pytest

from truedraw.policies import EpsilonGreedy, Explicit, PlackettLuce, Softmax
from truedraw_audit.targets.position_marginals import compute_position_probabilities, has_exact_marginals

POLICIES = [PlackettLuce(1.0), PlackettLuce(0.05), EpsilonGreedy(0), EpsilonGreedy(0.3), EpsilonGreedy(1)]


def enumerate_marginals(policy, scores, slots):
    """Sum over every set of items in the earlier slots, with the policy's own conditional probabilities."""
    table = np.zeros((slots, len(scores)))
    prefixes = {frozenset(): 1.0}
    for slot in range(slots):
        next_prefixes = {}
        for items, prefix_probability in prefixes.items():
            remaining_scores = np.array([-np.inf if i in items else score for i, score in enumerate(scores)])
            joint_probabilities = prefix_probability * policy.probabilities(remaining_scores, slot)
            table[slot] += joint_probabilities
            for i in np.flatnonzero(joint_probabilities):
                next_prefixes[items | {i}] = next_prefixes.get(items | {i}, 0) + joint_probabilities[i]
        prefixes = next_prefixes
    return table


def assert_matches_enumeration(policy, scores, slots):
    scores = np.array(scores, dtype=float)
    expected = np.stack([enumerate_marginals(policy, row, slots) for row in scores], axis=1)
    np.testing.assert_allclose(compute_position_probabilities(policy, scores, slots), expected, rtol=1e-7, atol=1e-12)


@pytest.mark.parametrize("policy", POLICIES, ids=repr)
@pytest.mark.parametrize("slots", [1, 2, 3, 6, 8])
def test_matches_enumeration_with_ties_padding_and_wide_spreads(policy, slots):
    rng = np.random.default_rng(slots)
    scores = rng.normal(size=(24, 6)) * rng.choice([0.1, 1, 5, 200], size=(24, 1))
    scores[::3] = scores[::3].round()
    scores[rng.random(scores.shape) < np.linspace(-0.5, 1, 24)[:, None]] = -np.inf
    assert_matches_enumeration(policy, scores, slots)


@pytest.mark.parametrize("policy", [*POLICIES, PlackettLuce(1e-300), PlackettLuce(1e300)], ids=repr)
def test_extreme_scores_match_enumeration(policy):
    assert_matches_enumeration(
        policy, [[1e300, 1, 2, 2], [1e20, -1e20, 0.5, 0], [0, -700, -1400, -1401], [5, 5, 5, 5]], 4
    )


def test_a_zero_under_the_log_transform_comes_only_after_every_positive_score():
    policy = PlackettLuce(0.5, transform="log")
    scores = [[0.02, 0, 0.01, 0], [0, 0, 0, -np.inf], [1e-300, 0.3, 0, 0.3]]
    assert_matches_enumeration(policy, scores, 4)
    assert not compute_position_probabilities(policy, np.array(scores), 4)[:2, 0, [1, 3]].any()


def test_ten_slots_match_enumeration():
    assert_matches_enumeration(PlackettLuce(1), np.random.default_rng(0).normal(size=(2, 11)) * [[0.05], [2]], 10)


@pytest.mark.parametrize(("width", "slots"), [(17, 16), (41, 40), (200, 40), (5_000, 3)])
def test_equal_scores_are_equally_likely_everywhere_in_long_slates(width, slots):
    np.testing.assert_allclose(
        compute_position_probabilities(PlackettLuce(1), np.zeros((1, width)), slots), 1 / width, 1e-7
    )


@pytest.mark.parametrize("policy", POLICIES, ids=repr)
def test_every_slot_is_filled_and_the_result_is_independent_of_batching(policy):
    scores = np.random.default_rng(1).normal(size=(40, 100))
    marginals = compute_position_probabilities(policy, scores, 10)
    np.testing.assert_allclose(marginals.sum(axis=2), 1, rtol=1e-7)
    np.testing.assert_allclose(
        compute_position_probabilities(policy, scores[7:9], 10), marginals[:, 7:9], rtol=1e-11, atol=1e-15
    )


@pytest.mark.parametrize("shape", [(0, 4), (3, 0)])
def test_empty_input_gives_an_empty_result(shape):
    assert compute_position_probabilities(PlackettLuce(1), np.zeros(shape), 2).shape == (2, *shape)


def test_memory_beyond_the_result_is_bounded():
    scores = np.random.default_rng(2).normal(size=(100_000, 10))
    tracemalloc.start()
    result = compute_position_probabilities(PlackettLuce(1), scores, 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - result.nbytes < 50e6


@pytest.mark.parametrize(
    "policy",
    [
        Softmax(1),
        Explicit(),
        PlackettLuce(1, 0.1),
        PlackettLuce(1, explore_top=3),
        PlackettLuce(1, explore_slots=1),
        EpsilonGreedy(0.1, explore_top=3),
        EpsilonGreedy(0.1, explore_slots=1),
    ],
    ids=repr,
)
def test_other_policies_are_rejected(policy):
    assert not has_exact_marginals(policy)
    with pytest.raises(ValueError, match="no exact"):
        compute_position_probabilities(policy, np.zeros((1, 3)), 2)
