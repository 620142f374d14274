"""A scores file's copies of the logged request verify that it scores this log."""

import json

import numpy as np
import pandas as pd
import pytest

from tests.auditor.checks.logs import build_world, get_finding, get_status_and_cause, run_audit, simulate_log
from truedraw import Softmax
from truedraw_audit import PolicyTarget

CODE = "target-join"
LISTS = ["candidates", "scores", "logged_scores"]


def build_scores(seed=1):
    """Return the requests of the world `seed` with new scores. All worlds get the same request ids."""
    world = build_world(seed)
    columns = {
        "request_id": build_world().request_ids,
        "timestamp": pd.to_datetime(world.times, utc=True),
        "candidates": world.candidate_ids.tolist(),
        "logged_scores": world.old_scores.tolist(),
        "scores": world.new_scores.tolist(),
    }
    return pd.DataFrame(columns)


def to_item_rows(scores, columns=LISTS):
    return scores.explode(columns).rename(columns={"candidates": "item_id", "scores": "score"}).infer_objects()


def map_lists(scores, function, columns=LISTS):
    return scores.assign(**{name: scores[name].map(function) for name in columns})


def shift_times(scores, offset):
    return scores.assign(timestamp=scores.timestamp + pd.Timedelta(offset))


def audit_scores(scores, log=None, **options):
    return run_audit(simulate_log().table() if log is None else log, PolicyTarget(Softmax(1.0), scores), **options)


OTHER_REQUESTS = {
    "both columns": lambda: build_scores(2),
    "logged_scores": lambda: build_scores(2).drop(columns="timestamp"),
    "item rows": lambda: to_item_rows(build_scores(2).drop(columns="timestamp")),
    "shuffled item rows": lambda: to_item_rows(build_scores(2).drop(columns="timestamp")).sort_values("item_id"),
    "other candidates": lambda: map_lists(build_scores(2), lambda values: values[:3]).drop(columns="timestamp"),
    "previous day": lambda: shift_times(build_scores(), "-1D").drop(columns="logged_scores"),
    "next month": lambda: shift_times(build_scores(2), "30D").drop(columns="logged_scores"),
    "same period": lambda: build_scores(2).drop(columns="logged_scores"),
    "last tenth": lambda: pd.concat([build_scores()[:1_800], build_scores(2)[1_800:]]),
}

SAME_REQUESTS = {
    "unchanged": lambda scores: scores,
    "float32": lambda scores: map_lists(scores, np.float32, ["logged_scores"]),
    "two decimals": lambda scores: map_lists(scores, lambda values: np.round(values, 2), ["logged_scores"]),
    "reordered": lambda scores: map_lists(scores, lambda values: values[::-1]),
    "candidates replaced": lambda scores: map_lists(scores, lambda values: values[::-1], ["candidates", "scores"]),
    "repeated": lambda scores: pd.concat([scores, scores]),
    "item rows": to_item_rows,
    "shuffled item rows": lambda scores: to_item_rows(scores).sort_values("item_id"),
    "item rows with a list": lambda scores: to_item_rows(scores, ["candidates", "scores"]),
    "minutes": lambda scores: scores.assign(timestamp=scores.timestamp.dt.floor("min")),
    "dates": lambda scores: scores.assign(timestamp=scores.timestamp.dt.date),
    "local time": lambda scores: shift_times(scores, "5h30min"),
    "scoring time": lambda scores: scores.assign(timestamp=pd.date_range("2025-06-01", periods=2_000, freq="s")),
    "ambiguous dates": lambda scores: scores.assign(timestamp="03/04/2025"),
    "unreadable": lambda scores: scores.assign(timestamp="unknown", logged_scores="unknown"),
}


@pytest.mark.parametrize("name", OTHER_REQUESTS)
def test_scores_of_other_requests_with_the_same_ids_fail(name):
    report = audit_scores(OTHER_REQUESTS[name]())
    assert get_status_and_cause(report, CODE) == ("fail", "other-requests")
    assert report.targets[0].estimates is None


@pytest.mark.parametrize("name", SAME_REQUESTS)
def test_copies_that_a_scoring_job_reformatted_pass(name):
    assert get_status_and_cause(audit_scores(SAME_REQUESTS[name](build_scores())), CODE) == ("pass", None)


@pytest.mark.parametrize(("seed", "status"), [(1, "pass"), (2, "fail")])
@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_text_files_are_verified_in_any_chunking(seed, status, suffix):
    scores = build_scores(seed).drop(columns="timestamp")
    if suffix == "csv":
        map_lists(scores, json.dumps).to_csv("scores.csv", index=False)
    else:
        to_item_rows(scores).to_json("scores.jsonl", orient="records", lines=True)
    assert get_finding(audit_scores(f"scores.{suffix}", chunk_bytes=50_000, buckets=3), CODE).status == status


@pytest.mark.parametrize(("seed", "status"), [(1, "pass"), (2, "fail")])
def test_a_flat_log_is_verified_by_its_timestamps(seed, status):
    assert get_finding(audit_scores(build_scores(seed), simulate_log().flat()), CODE).status == status


def test_a_few_mismatches_warn():
    finding = get_finding(audit_scores(pd.concat([build_scores()[:1_990], build_scores(2)[1_990:]])), CODE)
    assert (finding.status, finding.value) == ("warn", pytest.approx(0.005))
    assert finding.message.startswith("The logged_scores column of the target's file contradicts the log for 10 deci")
