import enum
import io
import math
import uuid
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from types import MappingProxyType

import numpy as np
import pandas as pd
import pytest

from truedraw import (
    ArgumentError,
    ConfigurationError,
    DecisionLogger,
    Ensemble,
    EpsilonGreedy,
    Explicit,
    PlackettLuce,
    RewardLogger,
    Softmax,
    records,
)

INELIGIBLE = -math.inf
CANDIDATES = ["a", "b", "c"]
SLATE_POLICY = PlackettLuce(1)


def test_a_session_writes_exactly_these_records(sink):
    start = datetime.now(UTC)
    with DecisionLogger(PlackettLuce(0.5), sink, surface="home", model_version="m-12", salt="secret") as log:
        decision = log.decide("r", CANDIDATES, [900, 0.3, INELIGIBLE], slots=3, user_id=9, context={"country": "DE"})
        assert log.served("r", ["b"])
        assert log.reward("r", Decimal("19.9"), item="b", name="purchase", event_id=7)
    assert (decision.items, decision.item, decision.propensity, decision.logged) == (["a", "b"], "a", 1, True)
    written = sink.records
    assert all(start <= datetime.fromisoformat(record.pop("timestamp")) <= datetime.now(UTC) for record in written)
    shared = {"v": 1, "surface": "home", "producer": written[0]["producer"]}
    first = {**shared, "request_id": "r", "seq": 0}
    assert written == [
        {
            **first,
            "type": "decision",
            "user_id": "9",
            "model_version": "m-12",
            "policy": {"kind": "plackett-luce", "temperature": 0.5},
            "candidates": CANDIDATES,
            "scores": [900, 0.3, None],
            "n_eligible": 2,
            "slots": 3,
            "items": ["a", "b"],
            "propensities": [1, 1],
            "context": {"country": "DE"},
            "draw": 1,
            "seed": written[0]["seed"],
        },
        {**first, "type": "served", "items": ["b"]},
        {**first, "type": "reward", "name": "purchase", "value": 19.9, "item": "b", "event_id": "7"},
        {**shared, "type": "close", "counts": {"decision": 1, "served": 1, "reward": 1}},
    ]


@pytest.mark.parametrize("policy", [EpsilonGreedy(0.1), Softmax(1, transform="log"), SLATE_POLICY, Explicit()], ids=str)
@pytest.mark.parametrize(("candidates", "scores"), [([], []), (CANDIDATES, [INELIGIBLE] * 3)])
def test_with_nothing_eligible_an_empty_decision_is_logged(log, sink, policy, candidates, scores):
    decision = log.decide("r", candidates, scores, policy=policy)
    assert (decision.items, decision.item, decision.propensity, decision.logged) == ([], None, None, True)
    record = records.parse(sink.lines[0])
    assert (record.items, record.propensities, record.n_eligible) == ([], [], 0)


@pytest.mark.parametrize(
    "scores",
    [
        (3, 1, 2),
        np.array([3, 1, 2]),
        np.array([3, 1, 2], dtype=np.float32),
        np.array([3, 1, 2], dtype=">f8"),
        np.array([3, 1, 2], dtype=object),
        np.array([2.0, 0, 1, 0, 3])[::-2],
        pd.Series([3, 1, 2], index=[2, 0, 1]),
        pd.Series([3, 1, 2], dtype="Float64"),
        [np.float32(3), np.int8(1), Decimal(2)],
    ],
    ids=repr,
)
def test_every_form_of_scores_gives_the_same_decision(log, sink, scores):
    assert log.decide("r", CANDIDATES, scores) == log.decide("r", CANDIDATES, [3.0, 1.0, 2.0])
    assert sink.decisions[0]["scores"] == [3, 1, 2]


class StrEnumId(enum.StrEnum):
    TOP = "top"


class MixinEnumId(str, enum.Enum):  # noqa: UP042 - its str() is not its value
    TOP = "top"


@pytest.mark.parametrize(
    ("candidates", "texts"),
    [
        (np.array(["a", "b"]), ["a", "b"]),
        (list(np.array(["a", "b"])), ["a", "b"]),
        (np.array([7, -8]), ["7", "-8"]),
        (list(np.array([7, 8], dtype=np.uint64)), ["7", "8"]),
        (pd.Series(["a", "b"], index=[1, 0]), ["a", "b"]),
        ((7, "007"), ["7", "007"]),
        ([2**70, 1], [str(2**70), "1"]),
        ([uuid.UUID(int=1), "größe\n"], [str(uuid.UUID(int=1)), "größe\n"]),
        ([StrEnumId.TOP, "b"], ["top", "b"]),
        ([MixinEnumId.TOP, "b"], ["top", "b"]),
    ],
    ids=repr,
)
def test_ids_are_recorded_as_text_and_returned_as_given(log, sink, candidates, texts):
    decision = log.decide(7, candidates, [99, 0], slots=2, policy=SLATE_POLICY)
    assert decision.items == list(candidates)
    record = records.parse(sink.lines[0])
    assert (record.request_id, record.candidates, record.items) == ("7", texts, texts)
    first = decision.item
    assert log.decide(8, candidates, [99, 0], slots=2, pinned={1: first}).items == decision.items[::-1]


def test_a_missing_request_id_is_generated(log, sink):
    generated_ids = [log.decide(None, CANDIDATES, [0, 0, 0]).request_id for _ in range(2)]
    assert generated_ids == [record["request_id"] for record in sink.decisions]
    assert generated_ids[0] != generated_ids[1]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"scores": [0, math.nan, 1]}, "candidate 1 is nan"),
        ({"scores": [-math.nan, 0, 1]}, "candidate 0 is nan"),
        ({"scores": np.array([INELIGIBLE, 0, math.inf])}, "candidate 2 is inf"),
        ({"scores": np.ma.array([1, 2, 3], mask=[0, 1, 0])}, "numbers"),
        ({"scores": [0, None, 1]}, "numbers"),
        ({"scores": ("1", "2", "3")}, "numbers"),
        ({"scores": {"a": 1, "b": 2, "c": 3}}, "numbers"),
        ({"scores": [0, 1]}, "3 candidates"),
        ({"scores": np.zeros((3, 1))}, "shape"),
        ({"candidates": ["a", "b", "a"]}, "'a' is repeated"),
        ({"candidates": [7, "7", 8]}, "'7' is repeated"),
        ({"candidates": ["a", "", "c"]}, "empty"),
        ({"candidates": [1.0, 2.0, 3.0]}, "got float"),
        ({"candidates": [True, 2, 3]}, "got bool"),
        ({"candidates": ["a", "\ud800", "c"]}, "Unicode"),
        ({"candidates": "abc"}, "got str"),
        ({"candidates": set(CANDIDATES)}, "got set"),
        ({"candidates": range(100_001)}, "limit of 100,000"),
        ({"request_id": ""}, "request_id is empty"),
        ({"user_id": 1.5}, "user_id"),
        ({"slots": 0}, "slots"),
        ({"slots": True}, "slots"),
        ({"slots": 2}, "Softmax draws one slot"),
        ({"pinned": {1: "x"}}, "pinned slot"),
        ({"pinned": ["x"]}, "pinned must map"),
        ({"pinned": {0: 7, 1: "7"}, "slots": 3}, "two slots"),
        ({"features": {"bid": [1, 2]}}, "'bid' has 2 values"),
        ({"timestamp": datetime(2027, 1, 1)}, "time zone"),
        ({"timestamp": 1.8e12}, "epoch seconds"),
        ({"policy": "softmax"}, "must be a policy"),
        ({"policy": Softmax(1, transform="log"), "scores": [0.1, -0.1, INELIGIBLE]}, "negative"),
        ({"policy": Explicit(), "scores": [0.5, 0.6, 0]}, "sum to 1.1"),
        ({"policy": Explicit(), "scores": [0, 0, 0]}, "sum to 0"),
        ({"policy": Explicit(), "scores": [-0.1, 1.1, 0]}, "negative"),
        ({"policy": Explicit(), "scores": [1, 0, 0], "slots": 2, "pinned": {0: "a"}}, "no probability is left"),
        ({"policy": Ensemble(Softmax(1))}, "members, 3"),
        ({"policy": Ensemble(Softmax(1)), "scores": [[0, 0, 0], [0, 0]]}, "rows of numbers"),
        ({"policy": Ensemble(Softmax(1)), "scores": [[0, 0, 0], [0, "1", 0]]}, "rows of numbers"),
        ({"policy": Ensemble(Softmax(1)), "scores": [[0, 0, 0], [0, math.nan, 0]]}, "candidate 1 is nan"),
        ({"policy": Ensemble(Softmax(1)), "scores": np.zeros((0, 3))}, "at least one member"),
        ({"policy": Ensemble(Softmax(1), [1, 1]), "scores": [[0, 0, 0]]}, "2 weights"),
        ({"policy": Ensemble(Explicit()), "scores": [[1, 0, 0], [1, 1, 0]]}, "sum to 2"),
    ],
)
def test_invalid_arguments_are_rejected_with_nothing_recorded(log, sink, overrides, message):
    with pytest.raises(ArgumentError, match=message):
        log.decide(**{"request_id": "r", "candidates": CANDIDATES, "scores": [0, 1, 2], **overrides})
    log.decide("next", CANDIDATES, [0, 1, 2])
    assert [record["seq"] for record in sink.records] == [0]


@pytest.mark.parametrize("dtype", [None, "<f8", ">f8"])
@pytest.mark.parametrize("extreme", [1.7e308, -1.7e308, 5e-324, -0.0, INELIGIBLE])
def test_only_minus_infinity_makes_an_item_ineligible(log, sink, extreme, dtype):
    scores = [0.0, 1.0, extreme]
    log.decide("r", CANDIDATES, scores if dtype is None else np.array(scores, dtype))
    assert sink.decisions[0]["n_eligible"] == 3 - (extreme == INELIGIBLE)
    assert sink.decisions[0]["scores"] == [0, 1, None if extreme == INELIGIBLE else extreme]


@pytest.mark.parametrize("value", [math.nan, math.inf, None, "1", 10**400])
def test_a_reward_must_be_a_finite_number(log, value):
    with pytest.raises(ArgumentError, match="finite number"):
        log.reward("r", value)


class CoroutineSink:
    async def write(self, line, key): ...


@pytest.mark.parametrize(
    "overrides",
    [
        {"policy": Softmax},
        {"sink": "logs"},
        {"sink": io.BytesIO()},
        {"sink": CoroutineSink()},
        {"surface": ""},
        {"salt": ""},
        {"full_fraction": 2},
        {"model_version": 1.5},
        {"on_event": []},
    ],
    ids=lambda overrides: next(iter(overrides)),
)
def test_invalid_configuration_raises_at_construction(sink, overrides):
    with pytest.raises(ConfigurationError):
        DecisionLogger(**{"policy": Softmax(1), "sink": sink, **overrides})


def test_a_sink_may_be_annotated_with_types_that_are_not_imported():
    class KeyListSink(list):
        def write(self, line: Buffer, key: str):  # noqa: F821
            self.append(key)

    keys = KeyListSink()
    assert DecisionLogger(Softmax(1), keys).decide("r", CANDIDATES, [0, 0, 0]).logged
    assert keys == ["r"]


def test_a_pinned_candidate_is_out_of_every_slots_draw(log, sink):
    decision = log.decide("r", CANDIDATES, [50, 0, 0], slots=3, pinned={2: "a", 0: "ad"})
    assert (decision.items[::2], decision.propensities) == (["ad", "a"], [1, 0.5, 1])
    record = sink.decisions[0]
    assert (record["pinned"], record["n_eligible"], record["scores"]) == ([0, 2], 2, [50, 0, 0])


def test_a_pinned_item_moves_up_when_the_candidates_run_out(log, sink):
    assert log.decide("r", ["a"], [0], slots=6, pinned={3: "x", 5: "y"}, policy=SLATE_POLICY).items == ["a", "x", "y"]
    assert sink.decisions[0]["pinned"] == [1, 2]


def test_an_ensemble_is_recorded_as_its_marginal(log, sink):
    members = [
        [9, 1, 0, INELIGIBLE, INELIGIBLE],
        [9, 0, 1, INELIGIBLE, 0],
        [9, 0, 1, INELIGIBLE, 0],
        [9, 0, 1, INELIGIBLE, 0],
    ]
    log.decide("r", list("abcde"), members, slots=2, pinned={0: "a"}, policy=Ensemble(EpsilonGreedy(0)))
    record = sink.decisions[0]
    assert (record["policy"], record["n_eligible"]) == ({"kind": "explicit"}, 3)
    assert record["scores"] == [None, 0.25, 0.75, None, 0]


def test_an_ensemble_draws_at_its_true_position_beside_pinned_slots(log, sink):
    policy = Ensemble(EpsilonGreedy(1, explore_slots=1))
    for slot in (0, 1):
        log.decide("r", ["a", "b"], [[1, 0]], slots=2, pinned={slot: "ad"}, policy=policy)
    assert [record["scores"] for record in sink.decisions] == [[1, 0], [0.5, 0.5]]


@pytest.mark.parametrize(
    "timestamp",
    [
        datetime(2027, 1, 4, 18, tzinfo=timezone(timedelta(hours=1))),
        pd.Timestamp("2027-01-04 17:00", tz="UTC"),
        "2027-01-04T12:00:00-05:00",
        datetime(2027, 1, 4, 17, tzinfo=UTC).timestamp(),
    ],
)
def test_a_policy_version_and_time_hold_for_one_request(log, sink, timestamp):
    log.decide("1", CANDIDATES, [0, 1, 2], policy=EpsilonGreedy(0), model_version=13, timestamp=timestamp)
    log.decide("2", CANDIDATES, [0, 1, 2])
    first, second = sink.decisions
    assert (first["policy"]["kind"], first["model_version"]) == ("epsilon-greedy", "13")
    assert first["timestamp"] == "2027-01-04T17:00:00.000000Z"
    assert (second["policy"]["kind"], second.get("model_version")) == ("softmax", None)


def test_the_callers_scores_are_not_modified(log):
    scores = np.array([0.0, 1.0, 2.0])
    log.decide("r", CANDIDATES, scores, slots=3, policy=SLATE_POLICY)
    assert scores.tolist() == [0, 1, 2]


@dataclass
class Device:
    model: str
    battery: float


def test_a_context_keeps_all_that_json_can_represent(log, sink):
    context = {"n": np.int64(3), "v": np.arange(4.0)[::2], "none": None, "day": date(2027, 1, 4), 5: Decimal("1.5")}
    log.decide("r", CANDIDATES, [0, 0, 0], context=MappingProxyType(context), features={"bid": np.arange(6)[::2]})
    assert sink.decisions[0]["context"] == {"n": 3, "v": [0, 2], "none": None, "day": "2027-01-04", "5": 1.5}
    assert sink.decisions[0]["features"] == {"bid": [0, 2, 4]}
    assert log.stats().degraded == 0


def build_cyclic_list():
    values = []
    values += [values, values]
    return values


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (math.nan, None),
        ({"secret"}, None),
        (object(), None),
        (b"secret", None),
        (2**70, None),
        ("\ud800", None),
        (np.array([1, math.inf]), [1, None]),
        (Device("x", math.nan), {"model": "x", "battery": None}),
        ({("a", "b"): 1, "c": 2}, {"c": 2}),
        (build_cyclic_list(), [None, None]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_dropped_context_values_are_counted_and_named_but_not_quoted(log, sink, caplog, value, expected):
    assert log.decide("r", CANDIDATES, [0, 0, 0], context={"value": value, "country": "DE"}).logged
    assert sink.decisions[0]["context"] == {"value": expected, "country": "DE"}
    assert log.stats().degraded == 1
    assert "context['value']" in caplog.text
    assert "secret" not in caplog.text


@pytest.mark.parametrize("context", [[1, 2], "text", {"page": "x" * 2**20}], ids=["list", "text", "huge"])
def test_an_invalid_context_is_dropped_and_the_record_is_kept(log, sink, context):
    assert log.decide("r", CANDIDATES, [0, 0, 0], context=context).logged
    assert (records.parse(sink.lines[0]).context, log.stats().degraded) == (None, 1)


def test_the_largest_request_is_logged_and_a_larger_record_is_rejected(log, caplog):
    assert log.decide("many", range(100_000), np.zeros(100_000)).logged
    decision = log.decide("huge", ["a", "b" * 2**24], [0, INELIGIBLE])
    assert (decision.item, decision.logged, log.stats().failed) == ("a", False, 1)
    assert "over the limit of 16,777,216" in caplog.text


def test_a_reward_logger_needs_no_surface(sink):
    with RewardLogger(sink) as rewards:
        rewards.reward(7, True)
    assert "surface" not in sink.rewards[0]
    assert (sink.rewards[0]["name"], sink.rewards[0]["value"]) == ("reward", 1)
