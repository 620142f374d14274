"""Tensors, pandas objects and missing values as arguments, and the host in the producer id."""

import json
import math
import platform
import re

import numpy as np
import pandas as pd
import pytest

from truedraw import ArgumentError, ConfigurationError, Ensemble, PlackettLuce, RewardLogger, Softmax

CANDIDATES = ["a", "b", "c"]


class FakeTensor:
    """Has the conversions of a torch tensor, and fails where that does."""

    def __init__(self, values, dtype="float32", device="cpu", requires_grad=False, layout="strided"):
        self.values = np.array(values)
        self.options = {"dtype": dtype, "device": device, "requires_grad": requires_grad, "layout": layout}
        self.ndim = self.values.ndim

    def replace(self, **options):
        return FakeTensor(self.values, **self.options | options)

    def is_floating_point(self):
        return "float" in self.options["dtype"]

    def detach(self):
        return self.replace(requires_grad=False)

    def cpu(self):
        return self.replace(device="cpu")

    def double(self):
        if self.options["device"] == "mps":
            raise TypeError("MPS doesn't support float64")
        return self.replace(dtype="float64")

    def numpy(self):
        if self.options["requires_grad"]:
            raise RuntimeError("Can't call numpy() on Tensor that requires grad")
        if self.options["dtype"] == "bfloat16" or (self.options["device"], self.options["layout"]) != (
            "cpu",
            "strided",
        ):
            raise TypeError("can't convert this tensor to numpy")
        return self.values.astype(self.options["dtype"])

    def tolist(self):
        return self.values.tolist()

    def __array__(self, dtype=None, copy=None):
        return self.numpy()

    def __iter__(self):
        return (FakeTensor(row, **self.options) for row in self.values)


@pytest.mark.parametrize(
    "options", [{}, {"dtype": "bfloat16"}, {"requires_grad": True}, {"device": "mps"}, {"dtype": "int64"}], ids=str
)
def test_a_tensor_of_scores_gives_the_decision_of_its_values(log, sink, options):
    rows = [[3, 1, 2], [0, 2, 1]]
    tensor = FakeTensor(rows, **options)
    assert log.decide("r", CANDIDATES, FakeTensor(rows[0], **options)) == log.decide("r", CANDIDATES, rows[0])
    assert sink.decisions[0]["scores"] == rows[0]
    ensemble = Ensemble(Softmax(1))
    for scores in (tensor, list(tensor)):
        assert log.decide("r", CANDIDATES, scores, policy=ensemble) == log.decide(
            "r", CANDIDATES, rows, policy=ensemble
        )
        assert log.decide_batch([1, 2], CANDIDATES, scores) == log.decide_batch([1, 2], CANDIDATES, rows)


def test_tensors_serve_as_ids_features_contexts_and_rewards(log, sink):
    vector = FakeTensor([0.5, 1.5], dtype="bfloat16", requires_grad=True)
    candidates = FakeTensor([7, 8], dtype="int64")
    user_id = FakeTensor(5, dtype="int64")
    decision = log.decide("r", candidates, [99, 0], user_id=user_id, features={"f": vector}, context={"v": vector})
    log.reward("r", FakeTensor(0.5, requires_grad=True))
    record = sink.decisions[0]
    assert (decision.items, record["candidates"], record["user_id"]) == ([7], ["7", "8"], "5")
    assert (record["features"], record["context"]) == ({"f": [0.5, 1.5]}, {"v": [0.5, 1.5]})
    assert (sink.rewards[0]["value"], log.stats().degraded) == (0.5, 0)


def test_a_tensor_that_cannot_be_converted_is_rejected_with_the_fix(log):
    with pytest.raises(ArgumentError, match=r"scores is a tensor.*to_dense"):
        log.decide("r", CANDIDATES, FakeTensor([1, 2, 3], layout="sparse"))


@pytest.mark.parametrize(
    ("candidates", "index"),
    [
        (CANDIDATES, ["c", "a", "b"]),
        ([101, 102, 103], [103, 101, 102]),
        ([101, 102, 103], ["103", "101", "102"]),
        ([0, 1, 2], pd.Index([2, 0, 1], name="item_id")),
    ],
)
def test_labelled_scores_and_features_are_matched_by_label(log, sink, candidates, index):
    series = pd.Series([3.0, 1.0, 2.0], index=index)
    frame = pd.DataFrame([series, series], index=["x", "y"]).rename_axis(columns=series.index.name)
    log.decide("r", candidates, series, features={"bid": series})
    log.decide_batch(["x", "y"], candidates, frame)
    log.decide_batch(["x", "y"], [candidates] * 2, frame)
    log.decide_batch(["x", "y"], candidates, [series, series])
    assert [record["scores"] for record in sink.decisions] == [[1, 2, 3]] * 7
    assert sink.decisions[0]["features"] == {"bid": [1, 2, 3]}
    for members in (frame, [series, series]):
        log.decide("r", candidates, members, policy=Ensemble(Softmax(1, transform="log")))
        log.decide_batch(["r"], candidates, [members], policy=Ensemble(Softmax(1, transform="log")))
    assert np.allclose([record["scores"] for record in sink.decisions[7:]], [1 / 6, 2 / 6, 3 / 6])


def test_the_rows_of_a_batch_are_matched_to_request_ids_by_label(log, sink):
    frame = pd.DataFrame([[1, 2, 3], [4, 5, 6]], index=["y", "x"], columns=CANDIDATES)
    log.decide_batch(["x", "y"], CANDIDATES, frame, user_ids=pd.Series({"y": "user-y", "x": "user-x"}))
    assert [(record["scores"][0], record["user_id"]) for record in sink.decisions] == [(4, "user-x"), (1, "user-y")]


@pytest.mark.parametrize(("candidates", "index"), [([2, 0, 1], None), (CANDIDATES, ["b", "a", "z"])])
def test_ambiguous_labels_are_rejected_with_both_fixes(log, candidates, index):
    with pytest.raises(ArgumentError, match=r"\.loc.*\.to_numpy"):
        log.decide("r", candidates, pd.Series([1, 2, 3], index=index))


def test_two_columns_of_one_dataframe_are_matched_by_position(log, sink):
    frame = pd.DataFrame({"item": [2, 0, 1], "score": [1, 2, 3]})
    log.decide("r", frame["item"], frame["score"])
    assert sink.decisions[0]["scores"] == [1, 2, 3]


@pytest.mark.parametrize("user_id", ["", np.str_(""), None, math.nan, pd.NA], ids=repr)
def test_an_empty_user_id_means_no_user(log, sink, user_id):
    assert log.decide("r", CANDIDATES, [0, 0, 0], user_id=user_id).logged
    log.decide_batch(["x", "y"], CANDIDATES, np.zeros((2, 3)), user_ids=[user_id, "u"])
    assert [record.get("user_id", "absent") for record in sink.decisions] == ["absent", "absent", "u"]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (pd.Timestamp("2027-01-04 17:00:00.5", tz="Europe/Berlin"), "2027-01-04T17:00:00.500000+01:00"),
        (pd.Timestamp("2027-01-04"), "2027-01-04T00:00:00"),
        (pd.NaT, None),
        (np.datetime64("NaT", "ns"), None),
        (np.datetime64("2027-01-04T17:00", "ns"), "2027-01-04T17:00:00"),
        (np.array(["2027-01-04", "NaT"], dtype="datetime64[ns]"), ["2027-01-04T00:00:00", None]),
    ],
    ids=repr,
)
def test_times_in_a_context_are_recorded_and_missing_times_are_null(log, sink, value, expected):
    log.decide("r", CANDIDATES, [0, 0, 0], context={"time": value})
    assert (sink.decisions[0]["context"], log.stats().degraded) == ({"time": expected}, 0)


@pytest.mark.parametrize("container", [np.asarray, pd.Series])
def test_a_feature_of_times_is_recorded_as_times(log, sink, container):
    times = container(np.array(["2027-01-04", "NaT"], dtype="datetime64[ns]"))
    log.decide("r", ["a", "b"], [0, 0], features={"published": times})
    assert sink.decisions[0]["features"] == {"published": ["2027-01-04T00:00:00", None]}


@pytest.mark.parametrize("container", [list, np.array, lambda values: np.array(values, dtype=">f4")[::-1][::-1]])
def test_nan_in_a_feature_is_null_and_counted(log, sink, container):
    log.decide("r", ["a", "b"], [0, 0], features={"finite": container([0.5, 2.0])}, policy=PlackettLuce(1))
    assert log.stats().degraded == 0
    log.decide("r", ["a", "b"], [0, 0], features={"bid": container([0.5, math.nan]), "tag": ["null", None]})
    assert [record["features"] for record in sink.decisions] == [
        {"finite": [0.5, 2]},
        {"bid": [0.5, None], "tag": ["null", None]},
    ]
    assert log.stats().degraded == 1


@pytest.mark.parametrize(
    ("host", "variable", "expected_prefix"),
    [
        (None, None, f"{platform.node()}/"),
        (None, "pod-7", "pod-7/"),
        ("web-1", "pod-7", "web-1/"),
        (None, "", ""),
        ("", "pod-7", ""),
    ],
)
def test_every_record_names_the_host_unless_that_is_turned_off(sink, monkeypatch, host, variable, expected_prefix):
    if variable is not None:
        monkeypatch.setenv("TRUEDRAW_HOST", variable)
    with RewardLogger(sink, host=host) as log:
        log.reward("r", 1)
    (producer,) = {json.loads(line)["producer"] for line in sink.lines}
    assert re.fullmatch(re.escape(expected_prefix) + "[0-9a-f]{16}", producer)


@pytest.mark.parametrize("host", [False, "a\nb"])
def test_an_invalid_host_is_rejected_at_construction(sink, host):
    with pytest.raises(ConfigurationError, match="host"):
        RewardLogger(sink, host=host)
