"""Item-at-position probabilities of every slot-by-slot policy, against the enumeration of all slates."""

import math

import numpy as np
import pandas as pd
import pytest

from tests.auditor.targets.enumeration import Request
from truedraw import EpsilonGreedy, PlackettLuce
from truedraw_audit import PolicyTarget, audit
from truedraw_audit.joins.batch import Batch
from truedraw_audit.simulation import World
from truedraw_audit.targets.logging_policy import LoggingPolicy
from truedraw_audit.targets.score_policy import ScorePolicy
from truedraw_audit.targets.slate_sampling import SlateInputs
from truedraw_audit.targets.slate_simulation import simulate_marginals
from truedraw_audit.targets.table import TablePolicy

POLICIES = [
    EpsilonGreedy(0),
    EpsilonGreedy(0.3),
    EpsilonGreedy(0.4, explore_top=2),
    EpsilonGreedy(0.4, explore_slots=2),
    PlackettLuce(1.0),
    PlackettLuce(0.5, 0.1),
    PlackettLuce(1.0, explore_top=3),
    PlackettLuce(1.0, 0.2, explore_slots=2),
]
SCORES = {"a": 0.2, "b": 1.5, "c": -0.4, "d": 0.9, "e": 0.2, "f": -math.inf, "g": -1.0}
GROUPS = {"a": "x", "b": "x", "c": "y", "d": "y", "e": "x", "f": "y", "g": None}


REQUESTS = {
    "plain": Request(SCORES, 4),
    "pinned": Request(SCORES, 5, {0: "d", 3: "ad"}),
    "diverse": Request(SCORES, 5, {1: "d"}, GROUPS, {"max_per_group": 2, "min_group_distance": 3}),
}


@pytest.fixture
def read_batch(monkeypatch):
    """Return a function that audits decision records and returns the batch that the targets receive."""

    def read(records):
        batches = []
        compute_conditionals = LoggingPolicy.compute_conditionals

        def record_batch(policy, batch):
            batches.append(batch)
            return compute_conditionals(policy, batch)

        monkeypatch.setattr(LoggingPolicy, "compute_conditionals", record_batch)
        reward = {"v": 1, "type": "reward", "request_id": "r0", "item": records[0]["items"][0], "value": 1}
        audit(pd.DataFrame([*records, reward]), "uniform", weighting="prefix", force=True, workers=1)
        assert len(batches[-1]) == len(records)
        return batches[-1]

    return read


def sample_records_with_no_policy(request, count):
    """Without a logging policy, the simulated slates are independent of the logged ones."""
    return [record | {"policy": None} for record in request.sample_records(PlackettLuce(2.0, 0.5), count)]


def list_pairs(batch):
    return np.nonzero(batch.items)


def decode_items(batch, codes):
    return np.array([batch.dictionaries["item"].get_text(code) for code in codes])


@pytest.mark.parametrize("request_name", REQUESTS)
def test_exposures_and_marginals_match_enumeration(read_batch, request_name):
    request = REQUESTS[request_name]
    batch = read_batch(sample_records_with_no_policy(request, 600))
    for policy in POLICIES:
        assert_matches_enumeration(batch, request, policy)


def test_a_diversity_rule_reaches_items_far_below_the_top(read_batch):
    scores = {f"i{rank}": -0.1 * rank for rank in range(12)}
    groups = dict(zip(scores, "xxxxxyyyyzzw", strict=True))
    request = Request(scores, 4, {3: "i6"}, groups, {"max_per_group": 1})
    batch = read_batch(sample_records_with_no_policy(request, 300))
    for policy in EpsilonGreedy(0), PlackettLuce(1.0, explore_top=2), PlackettLuce(1.0, explore_slots=1):
        assert_matches_enumeration(batch, request, policy)


def assert_matches_enumeration(batch, request, policy):
    expected = request.enumerate_exposures(policy)
    target = ScorePolicy(policy)

    row_indices, slots = list_pairs(batch)
    items = decode_items(batch, batch.items[row_indices, slots])
    exposures = target.compute_exposures(batch, row_indices, slots)
    for item in set(items):
        assert exposures[items == item].mean(axis=0) == pytest.approx(expected[item], abs=0.015)

    for slot, marginal in enumerate(target.compute_marginals(batch)):
        if slot not in request.pinned:
            expected_marginal = [expected[item][slot] for item in request.scores]
            assert marginal.distribution.probabilities.mean(axis=0) == pytest.approx(expected_marginal, abs=0.01)


def test_each_simulated_exposure_is_precise(read_batch):
    policy = PlackettLuce(0.5, 0.1)
    request = REQUESTS["plain"]
    batch = read_batch(request.sample_records(policy, 200))
    row_indices, slots = list_pairs(batch)
    enumerated = request.enumerate_exposures(policy)
    expected = np.array([enumerated[item] for item in decode_items(batch, batch.items[row_indices, slots])])
    examination = 1 / np.arange(1, 5)
    ratios = (expected @ examination) / (LoggingPolicy().compute_exposures(batch, row_indices, slots) @ examination)
    assert ratios.std() < 0.03
    assert ratios.mean() == pytest.approx(1, abs=0.003)


@pytest.mark.parametrize(
    ("request_name", "policy"), [("plain", POLICIES[2]), ("pinned", POLICIES[7]), ("diverse", POLICIES[5])]
)
def test_dividing_by_simulated_logging_marginals_is_unbiased(read_batch, request_name, policy):
    """With the logging policy on its own slates, the mean of 1 / marginal counts the items that a slot can show."""
    request = REQUESTS[request_name]
    batch = read_batch(request.sample_records(policy, 1500))
    for slot, marginal in enumerate(LoggingPolicy().compute_marginals(batch)):
        if slot not in request.pinned:
            inverses = 1 / marginal.logged_item_probability
            supported_count = (marginal.distribution.probabilities > 1e-50).sum(axis=1).mean()
            assert inverses.mean() == pytest.approx(supported_count, abs=4 * inverses.std() / math.sqrt(1500) + 1e-9)


@pytest.mark.parametrize("limits", [{}, {"min_group_distance": 2}], ids=str)
def test_dividing_by_simulated_logging_exposures_is_unbiased(read_batch, limits):
    """Greedy slots make the simulation noisy: an item's exposure there depends on a few rare earlier draws."""
    policy = PlackettLuce(1.0, 0.05, explore_slots=2)
    target_policy = PlackettLuce(3.0, 0.1, explore_slots=3)
    scores = {f"i{rank}": -0.25 * rank for rank in range(14)}
    request = Request(scores, 4, {}, dict(zip(scores, "wxyzxywzzyxwxy", strict=True)), limits)
    slates = list(request.iter_slates(policy)) * 20
    batch = read_batch(
        [request.build_record(policy, *slate) | {"request_id": f"r{row}"} for row, slate in enumerate(slates)]
    )
    row_indices, slots = list_pairs(batch)
    examination = 1 / np.sqrt(np.arange(1, 5))
    logging_exposures = LoggingPolicy().compute_exposures(batch, row_indices, slots) @ examination
    target_exposures = ScorePolicy(target_policy).compute_exposures(batch, row_indices, slots) @ examination
    slate_probabilities = batch.propensities.prod(axis=1)[row_indices] / 20
    terms = slate_probabilities * examination[slots] * target_exposures / logging_exposures
    items = decode_items(batch, batch.items[row_indices, slots])
    expected = request.enumerate_exposures(target_policy)
    assert {item: terms[items == item].sum() for item in expected} == pytest.approx(
        {item: exposures @ examination for item, exposures in expected.items()}, rel=0.015
    )


def test_a_table_by_position_gives_its_own_probabilities_as_exposures(read_batch):
    batch = read_batch(Request(SCORES, 3, {1: "ad"}).sample_records(PlackettLuce(1.0), 20))
    codes = np.arange(len(batch.dictionaries["item"]))
    table = np.outer([0.1, 0.2, 0.3], codes)
    target = TablePolicy(table, np.ones(3, dtype=bool), np.arange(3), is_flat=False, has_positions=True)
    row_indices, slots = list_pairs(batch)
    drawn_exposures = np.outer(batch.items[row_indices, slots], [0.1, 0, 0.3])
    expected = np.where(slots[:, None] == 1, [0, 1, 0], drawn_exposures)
    assert target.compute_exposures(batch, row_indices, slots) == pytest.approx(expected)


def test_flat_rows_with_positions_evaluate_a_policy_with_an_epsilon_floor():
    world = World(1, n=4000, candidates=5, click_rate=0.3)
    policy = PlackettLuce(0.3, 0.2, explore_slots=2)
    rows = world.serve(PlackettLuce(2.0), slots=3).flat()
    (target,) = audit(rows, PolicyTarget(policy, world.scores_table()), workers=1).targets
    value_per_row = world.value(policy, world.new_scores, slots=3) / 3
    assert target.estimates["snips"].low < value_per_row < target.estimates["snips"].high


def test_an_item_that_is_nearly_always_drawn_first_is_supported_at_later_slots(read_batch):
    policy = PlackettLuce(0.15, 0.05)
    request = Request(SCORES, 3)
    batch = read_batch(request.sample_records(policy, 200))
    expected = request.enumerate_exposures(policy)["b"]
    assert expected[2] < 0.005
    for slot, marginal in enumerate(LoggingPolicy().compute_marginals(batch)):
        assert marginal.distribution.probabilities[:, list(SCORES).index("b")] == pytest.approx(expected[slot], rel=0.5)


def test_an_improbable_logged_slate_has_positive_exposures(read_batch):
    policy = EpsilonGreedy(1e-4, explore_top=2, explore_slots=3)
    request = Request(SCORES, 4)
    slates = list(request.iter_slates(policy))
    batch = read_batch(
        [request.build_record(policy, *slate) | {"request_id": f"r{row}"} for row, slate in enumerate(slates)]
    )
    row_indices, slots = list_pairs(batch)
    assert (LoggingPolicy().compute_exposures(batch, row_indices, slots)[np.arange(len(slots)), slots] > 0).all()
    assert all((marginal.logged_item_probability > 0).all() for marginal in LoggingPolicy().compute_marginals(batch))


@pytest.mark.parametrize("request_name", REQUESTS)
def test_results_do_not_depend_on_the_other_rows_or_pairs(read_batch, request_name):
    policy = PlackettLuce(1.0, 0.2, explore_slots=2)
    batch = read_batch(REQUESTS[request_name].sample_records(policy, 40))
    part = Batch(batch.table.slice(30), batch.dictionaries)
    row_indices, slots = list_pairs(batch)
    pair_mask = (row_indices >= 30) & (slots != 2)
    exposures = LoggingPolicy().compute_exposures(batch, row_indices, slots)
    assert LoggingPolicy().compute_exposures(part, row_indices[pair_mask] - 30, slots[pair_mask]) == pytest.approx(
        exposures[pair_mask], abs=1e-12
    )
    assert LoggingPolicy().compute_marginals(part)[2].logged_item_probability == pytest.approx(
        ScorePolicy(policy).compute_marginals(batch)[2].logged_item_probability[30:], abs=1e-12
    )


def test_item_position_weights_estimate_a_target_under_an_epsilon_floor():
    request = REQUESTS["pinned"]
    click_rates = {"a": 0.5, "b": 0.1, "c": 0.3, "d": 0.2, "e": 0.05, "g": 0.4, "ad": 0.1}
    records = request.sample_records(PlackettLuce(1.0, 0.3), 3000)
    rewards = [
        {"v": 1, "type": "reward", "request_id": record["request_id"], "item": item, "value": click_rates[item] / rank}
        for record in records
        for rank, item in enumerate(record["items"], 1)
    ]
    new_scores = {item: 5 * rate for item, rate in click_rates.items() if item != "ad"}
    table = pd.DataFrame(
        [(record["request_id"], *pair) for record in records for pair in new_scores.items()],
        columns=["request_id", "item_id", "score"],
    )
    policy = PlackettLuce(1.0, 0.1, explore_slots=2)
    exposures = Request(new_scores, request.slots, request.pinned).enumerate_exposures(policy)
    expected = sum(click_rates[item] * exposure @ (1 / np.arange(1, 6)) for item, exposure in exposures.items())

    (target,) = audit(
        pd.DataFrame(records + rewards), PolicyTarget(policy, table), weighting="item-position", workers=1
    ).targets
    assert target.estimates["ips"].value == pytest.approx(expected, rel=0.05)
    assert target.estimates["ips"].low < expected < target.estimates["ips"].high


@pytest.mark.parametrize("transform", [None, "log"])
def test_simulated_marginals_are_exact_where_the_later_softmax_weights_underflow(transform):
    scores = [1e300, 1e100, 0.0, 0.0] if transform else [2_000.0, 1_000.0, 0.0, 0.0]
    inputs = SlateInputs(np.array([scores]), np.zeros((1, 3), dtype=bool), np.full((1, 3), 0.3))
    marginals = simulate_marginals(PlackettLuce(1.0, transform=transform), inputs)
    assert marginals[:, 0] == pytest.approx(np.array([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0.5, 0.5]]))
