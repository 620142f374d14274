"""`decide_batch` against a loop over `decide`."""

import math
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from truedraw import (
    ArgumentError,
    BackgroundSink,
    DecisionLogger,
    Ensemble,
    EpsilonGreedy,
    Explicit,
    FileSink,
    PlackettLuce,
    Softmax,
    Stats,
)
from truedraw.sinks import BatchSink
from truedraw.testing import MemorySink

INELIGIBLE = -math.inf
CANDIDATES = ["a", "b", "c"]
POLICIES = [
    EpsilonGreedy(0),
    EpsilonGreedy(0.3),
    EpsilonGreedy(0.5, explore_top=2),
    EpsilonGreedy(0.5, explore_top=1, explore_slots=2),
    PlackettLuce(0.7),
    PlackettLuce(0.001),
    PlackettLuce(0.001, 0.2),
    PlackettLuce(0.5, transform="log"),
    PlackettLuce(2, 0.1, transform="log", explore_top=3),
    PlackettLuce(1, explore_slots=2),
    Softmax(0.7),
    Softmax(1, 0.2, transform="log", explore_top=3),
    Explicit(),
    Ensemble(Softmax(1)),
    Ensemble(EpsilonGreedy(0.5, explore_slots=1), weights=[3, 1]),
]


class MemoryBatchSink(MemorySink, BatchSink):
    write = MemorySink.write

    def write_batch(self, lines, keys):
        self.lines += lines[:4]
        return len(lines[:4])


def generate_scores(rng, policy, candidate_count):
    """Return scores with ties, zeros and ineligible items."""
    shape = (2, candidate_count) if isinstance(policy, Ensemble) else candidate_count
    scores = np.where(rng.random(shape) < rng.random(), rng.integers(3, size=shape), rng.random(shape))
    ineligible_mask = rng.random(shape) < rng.choice([0, 0.3, 1], p=[0.5, 0.4, 0.1])
    if isinstance(policy, Explicit):
        scores = (scores + 0.1) / ((scores + 0.1)[~ineligible_mask].sum() or 1)
    return np.where(ineligible_mask, INELIGIBLE, scores)


def approximate_floats(record):
    """Allow for the different order of summation in a batch."""
    fields = ["propensities", "scores"] if record["policy"]["kind"] == "explicit" else ["propensities"]
    return record | {
        name: [value and pytest.approx(value, rel=1e-12, abs=0) for value in record[name]]
        for name in fields
        if name in record
    }


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(
    policy=st.sampled_from(POLICIES),
    layout=st.sampled_from(["shared", "own", "ragged", "padded"]),
    max_candidates=st.sampled_from([0, 1, 4, 9, 20, 140, 600, 9000]),
    request_count=st.integers(0, 7),
    slots=st.integers(1, 6),
    has_pinned=st.booleans(),
    seed=st.integers(0, 2**32),
)
def test_a_batch_writes_the_records_of_a_loop(policy, layout, max_candidates, request_count, slots, has_pinned, seed):
    rng = np.random.default_rng(seed)
    slots = slots if policy.draws_slates else 1 + has_pinned
    is_ragged = layout in ("ragged", "padded")
    lengths = rng.integers(0 if is_ragged else max_candidates, max_candidates + 1, size=request_count).tolist()
    id_type = [int, str][seed % 2]
    candidates = [list(map(id_type, range(n) if layout == "shared" else rng.permutation(n).tolist())) for n in lengths]
    scores = [generate_scores(rng, policy, length) for length in lengths]
    options = [
        {
            "user_id": [None, f"u-{index}"][index % 2],
            "context": [{"index": index}, None, {"lost": math.nan}][index % 3],
            "features": {"bid": rng.random(length)} if index % 2 else None,
            "pinned": {int(rng.integers(slots)): id_type(rng.integers(6))} if has_pinned else None,
            "timestamp": index,
        }
        for index, length in enumerate(lengths)
    ]
    batch_scores = scores if layout == "ragged" or not scores else None
    if batch_scores is None:
        batch_scores = np.full((request_count, *scores[0].shape[:-1], max_candidates), INELIGIBLE)
        for padded_row, row in zip(batch_scores, scores, strict=True):
            padded_row[..., : row.shape[-1]] = row
    loop_sink, batch_sink = MemorySink(), MemoryBatchSink()
    loop_log, batch_log = (
        DecisionLogger(Softmax(9), sink, salt="batch", full_fraction=0.7) for sink in (loop_sink, batch_sink)
    )
    shared_options = {"slots": slots, "policy": policy, "model_version": "m"}
    request_ids = [f"{seed}-{index}" for index in range(request_count)]
    columns = {name: [request[name] for request in options] for name in ("pinned", "features", "timestamp")}
    columns |= {f"{name}s": [request[name] for request in options] for name in ("user_id", "context")}
    batch_candidates = candidates[0] if layout == "shared" and candidates else candidates

    decisions = batch_log.decide_batch(request_ids, batch_candidates, batch_scores, **shared_options, **columns)

    assert len(decisions) == request_count
    for index, decision in enumerate(decisions):
        expected = loop_log.decide(
            request_ids[index], candidates[index], scores[index], **shared_options, **options[index]
        )
        assert (decision.request_id, decision.items, decision.logged) == (expected.request_id, expected.items, True)
        assert decision.propensities == pytest.approx(expected.propensities, rel=1e-12, abs=0)
    assert [record | {"producer": ""} for record in batch_sink.records] == [
        approximate_floats(record | {"producer": ""}) for record in loop_sink.records
    ]
    assert batch_log.stats() == loop_log.stats()


def test_one_value_serves_every_request_and_missing_ids_are_generated(log, sink):
    scores = np.array([[9.0, 0, 0], [0, 0, 9]]) * 100
    options = {"slots": 2, "pinned": {0: "ad"}, "features": {"bid": [1, 2, 3]}, "timestamp": "2027-01-04T17:00:00Z"}
    decisions = log.decide_batch([None, None], np.array(CANDIDATES), scores, **options)
    assert [decision.items for decision in decisions] == [["ad", "a"], ["ad", "c"]]
    assert len({decision.request_id for decision in decisions}) == 2
    for decision, record in zip(decisions, sink.decisions, strict=True):
        assert (record["request_id"], record["features"]) == (decision.request_id, {"bid": [1, 2, 3]})
        assert record["timestamp"] == "2027-01-04T17:00:00.000000Z"


def test_the_callers_scores_are_not_modified(log):
    scores = np.arange(6.0).reshape(2, 3)
    log.decide_batch([1, 2], CANDIDATES, scores, slots=3, policy=PlackettLuce(1))
    assert scores.tolist() == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"scores": [[0, 1, 2], [0, math.nan, 2]]}, "index 1: the score of candidate 1 is nan"),
        ({"scores": [[0, 1, 2], [0, "1", 2]]}, "index 1: scores must be"),
        ({"scores": [[0, 1, 2], [0, 1]]}, "index 1: 3 candidates"),
        ({"scores": [np.ones(3), np.ma.array([1, 2, 3], mask=[0, 1, 0])]}, "index 1: scores must be"),
        ({"scores": [[0, 1, 2]]}, "scores has length 1, but request_ids has length 2"),
        ({"scores": [0, 1]}, r"shape \(requests, K\), got \(2,\)"),
        ({"scores": 1.0}, "scores must be a list"),
        ({"candidates": [CANDIDATES, ["a", "b"]]}, "index 1: 2 candidates"),
        ({"candidates": [CANDIDATES, ["a", "b", "a"]]}, "index 1: the candidate 'a' is repeated"),
        ({"candidates": [CANDIDATES]}, "candidates has length 1"),
        ({"request_ids": ["x", ""]}, "index 1: request_id is empty"),
        ({"request_ids": "xy"}, "request_ids must be a list"),
        ({"user_ids": ["u", 1.5]}, "index 1: user_id"),
        ({"user_ids": "uv"}, "user_ids must be a list"),
        ({"contexts": {"a": 1, "b": 2}}, "contexts must be a list"),
        ({"features": [None, {"bid": [1]}]}, "index 1: the feature 'bid'"),
        ({"timestamp": [0, "yesterday"]}, "index 1: timestamp"),
        ({"slots": 2}, "Softmax draws one slot"),
        ({"policy": Explicit(), "scores": [[1, 0, 0], [1, 1, 0]]}, "index 1: .* sum to 2"),
        ({"policy": Explicit(), "scores": [[0, 1, 0], [1, 0, 0]], "slots": 2, "pinned": {0: "a"}}, "no probability"),
        ({"policy": Softmax(1, transform="log"), "scores": [[0, 1, 2], [0, -1, 2]]}, "index 1: .*negative"),
        ({"policy": Ensemble(Softmax(1))}, r"\(requests, members, K\)"),
    ],
)
def test_one_invalid_request_rejects_the_batch_with_nothing_recorded(log, sink, overrides, message):
    with pytest.raises(ArgumentError, match=message):
        log.decide_batch(
            **{"request_ids": ["x", "y"], "candidates": CANDIDATES, "scores": np.ones((2, 3)), **overrides}
        )
    log.decide("next", CANDIDATES, [0, 1, 2])
    assert [record["seq"] for record in sink.records] == [0]


@pytest.mark.skipif(sys.platform != "linux", reason="reads the count of system calls from /proc")
def test_a_batch_is_one_system_call_on_a_file(tmp_path, read_records):
    def count_writes():
        return int(Path("/proc/thread-self/io").read_text().partition("syscw:")[2].split()[0])

    events = []
    with DecisionLogger(Softmax(1), FileSink(tmp_path), on_event=events.append) as log:
        initial_count = count_writes()
        log.decide_batch(range(256), range(10), np.zeros((256, 10)))
        assert count_writes() - initial_count == 1
    assert [record.seq for record in read_records(tmp_path, "decision")] == list(range(256))
    assert [event.counter for event in events] == ["delivered"] * 256


@pytest.mark.parametrize("wrap", [lambda sink: sink, BackgroundSink], ids=["direct", "background"])
@pytest.mark.parametrize("max_bytes", [5000, 2**28])
def test_a_large_batch_is_written_in_order_within_the_file_size_limit(tmp_path, read_records, wrap, max_bytes):
    with DecisionLogger(Softmax(1), wrap(FileSink(tmp_path, max_bytes=max_bytes))) as log:
        log.decide_batch(range(3500), range(10), np.zeros((3500, 10)))
    assert [int(record.request_id) for record in read_records(tmp_path, "decision")] == list(range(3500))
    assert max(path.stat().st_size for path in tmp_path.iterdir()) <= max_bytes
    assert log.stats() == Stats(delivered=3500, failed=0, pending=0, degraded=0, errors=0)


def test_a_subclass_that_overrides_write_sees_every_record(tmp_path):
    class RejectOddKeys(FileSink):
        def write(self, line, key):
            if key in "13":
                raise OSError("rejected")
            super().write(line, key)

    with DecisionLogger(Softmax(1), RejectOddKeys(tmp_path)) as log:
        decisions = log.decide_batch(range(4), ["a"], [[0]] * 4)
    assert [decision.logged for decision in decisions] == [True, False, True, False]


def test_an_oversized_record_or_a_closed_logger_loses_only_what_a_loop_would(tmp_path, read_records):
    with DecisionLogger(Softmax(1), FileSink(tmp_path)) as log:
        decisions = log.decide_batch(range(3), [["a"], ["b" * 2**24], ["c"]], [[0]] * 3)
    decisions += log.decide_batch(range(2), ["a"], [[0]] * 2)
    assert [decision.logged for decision in decisions] == [True, False, True, False, False]
    assert [record.seq for record in read_records(tmp_path, "decision")] == [0, 2]
    assert log.stats() == Stats(delivered=2, failed=3, pending=0, degraded=0, errors=0)


@pytest.mark.skipif(sys.platform == "win32", reason="needs resource limits")
def test_a_disk_that_fills_during_a_batch_keeps_exactly_the_logged_records(tmp_path, run_script, read_records):
    result = run_script("""
        import resource
        log = DecisionLogger(Softmax(1), FileSink("logs"))
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))
        print(*(d.request_id for d in log.decide_batch(range(50), ["a"], [[0]] * 50) if d.logged))
    """)
    assert 5 < len(result.stdout.split()) < 50
    assert [record.request_id for record in read_records(tmp_path / "logs", "decision")] == result.stdout.split()
