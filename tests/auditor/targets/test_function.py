from datetime import UTC, datetime

import numpy as np
import pytest

from tests.auditor.estimators.reference import build_three_item_log
from truedraw import DecisionLogger, EpsilonGreedy, FileSink, PlackettLuce, Softmax
from truedraw_audit import AuditError, PolicyTarget, audit
from truedraw_audit.simulation import World

WORLD = World(1, n=1_500, candidates=(3, 5), click_rate=0.25)
LOG = WORLD.serve(PlackettLuce(1.0), slots=2).table()
NEW_SCORES = {row["request_id"]: row for row in WORLD.scores_table().to_pylist()}


def audit_target(scores, log=LOG, **options):
    return audit(log, PolicyTarget(Softmax(1.5), scores), workers=1, **options).targets[0]


def score_as_lists(requests):
    return [NEW_SCORES[key]["scores"] for key in requests.request_ids]


def score_as_mappings(requests):
    return [
        dict(zip(NEW_SCORES[key]["candidates"][::-1], NEW_SCORES[key]["scores"][::-1], strict=True))
        for key in requests.request_ids
    ]


@pytest.mark.parametrize("function", [score_as_lists, score_as_mappings])
def test_a_function_gives_the_same_lift_as_a_file_of_its_scores(function):
    actual = audit_target(function, chunk_bytes=100_000)
    expected = audit_target(WORLD.scores_table())
    assert (actual.lift.value, actual.lift.low) == pytest.approx((expected.lift.value, expected.lift.low))


def test_a_function_receives_the_logged_inputs_with_their_types(tmp_path):
    context = {"age": 31, "zip": "007", "member": True, "tags": ["a"], "device": {"os": "ios"}}
    timestamp = datetime(2025, 3, 4, 12, tzinfo=UTC)
    received = {}
    with DecisionLogger(Softmax(1.0), FileSink(tmp_path), surface="home") as log:
        log.decide("r", ["a", 7], [0.5, -np.inf], context=context, features={"bid": [1.5, 2]}, timestamp=timestamp)
        log.reward("r", 1.0)

    def score_requests(requests):
        received.update({name: getattr(requests, name)[0] for name in dir(requests) if not name.startswith("_")})
        return requests.scores

    audit_target(score_requests, tmp_path)
    assert received.pop("scores").tolist() == [0.5, -np.inf]
    assert received == {
        "request_ids": "r",
        "timestamps": np.datetime64("2025-03-04T12:00"),
        "contexts": context,
        "candidates": ["a", "7"],
        "features": {"bid": [1.5, 2]},
    }


def test_the_input_of_a_function_does_not_depend_on_draws_or_rewards():
    def capture_inputs(seed):
        tables = []

        def score_requests(requests):
            tables.append(vars(requests).copy())
            return score_as_lists(requests)

        audit_target(score_requests, WORLD.serve(PlackettLuce(1.0), slots=2, seed=seed).table())
        return tables

    assert capture_inputs(1) == capture_inputs(2) != []


@pytest.mark.parametrize("options", [{"by": "dwell"}, {"propensities": "counts"}])
def test_a_flat_logs_context_has_only_the_columns_named_as_features(options):
    log, received = build_three_item_log(500), set()

    def score_requests(requests):
        received.update(name for context in requests.contexts for name in context)
        return [{0: 0.0, 1: 0.0, 2: 1.0}] * len(requests)

    audit_target(score_requests, log.assign(dwell=9 * log["reward"], shop="a"), features=["shop"], **options)
    assert received == {"shop"}


def test_a_function_that_mutates_its_scores_does_not_change_the_log():
    def score_requests(requests):
        for scores in requests.scores:
            scores *= 3
        return requests.scores

    expected = audit(LOG, "plackett-luce:temperature=0.5", workers=1).targets[0]
    assert audit_target(score_requests).lift.value == pytest.approx(expected.lift.value)


def test_candidates_that_were_not_logged_are_unsupported():
    def score_requests(requests):
        return [scores | {"brand-new": 9.0} for scores in score_as_mappings(requests)]

    target = audit(LOG, PolicyTarget(EpsilonGreedy(0), score_requests), slots=1, workers=1).targets[0]
    assert (target.unsupported_mass, target.estimates) == (1.0, None)


def test_requests_that_it_cannot_score_are_counted():
    target = audit_target(
        lambda requests: [None if index % 2 else scores for index, scores in enumerate(score_as_lists(requests))]
    )
    assert [(finding.status, finding.value) for finding in target.findings if finding.code == "target-join"] == [
        ("fail", 0.5)
    ]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda requests: None, "returned NoneType"),
        (lambda requests: score_as_lists(requests)[1:], "1499 results for 1500"),
        (lambda requests: [[1.0]] * len(requests), "one score for each candidate"),
        (lambda requests: requests.candidates, "not numbers"),
        (
            lambda requests: [*score_as_mappings(requests)[:1], *score_as_lists(requests)[1:]],
            "for all requests or for none",
        ),
    ],
)
def test_a_result_of_the_wrong_shape_is_rejected(function, message):
    with pytest.raises(AuditError, match=message):
        audit_target(function)
