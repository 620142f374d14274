"""A series must equal one audit of its days, at the confidence level of its look."""

from dataclasses import replace

import numpy as np
import pytest

from tests.auditor.commands.monitor.daily_logs import (
    TARGET,
    build_records,
    get_day,
    get_day_indices,
    serve_days,
    write_files,
)
from truedraw_audit import AuditError, audit, monitor
from truedraw_audit.estimators.sequential import SequentialDesign

# Without a window, a series needs a week for a conclusion.
WINDOW = "1h"


def run_monitor(directory, targets=TARGET, **options):
    return monitor(directory / "log", targets, history=directory / "history", **options)


def get_numbers(metric):
    return [*dict(metric.lift).values()][:3] + [*dict(metric.value).values()][:3]


@pytest.mark.parametrize(
    ("world_options", "options"),
    [
        ({"reward": "revenue"}, {}),
        ({"slots": 2}, {"weighting": "prefix", "baseline": "plackett-luce:temperature=2"}),
        ({"slots": 2}, {}),
        ({}, {"metrics": ["reward", "purchase:guardrail=2%", "purchase/reward"]}),
    ],
)
def test_a_series_equals_one_audit_clustered_by_user(tmp_path, world_options, options):
    records = build_records(serve_days(4, 700, users=150, **world_options))
    if "metrics" in options:
        clicks = [record for record in records if record["type"] == "reward"]
        records += [{**click, "name": "purchase", "value": 5.0, "seq": None} for click in clicks[::2]]
    write_files(tmp_path / "log", records)
    result = run_monitor(tmp_path, planned_days=3, reward_window=WINDOW, **options)
    (series,) = result.targets
    assert ("Worth an A/B test" in result.summary) == (series.recommendation == "test")
    # On its last day, a planned series has the critical value of a fixed sample at half the error rate.
    (expected,) = audit(
        tmp_path / "log", TARGET, until=str(get_day(3)), confidence=0.975, reward_window=WINDOW, **options
    ).targets
    assert (series.days_used, series.is_finished, series.recommendation) == (3, True, expected.recommendation)
    for actual_metric, expected_metric in zip(series.metrics, expected.metrics, strict=True):
        assert get_numbers(actual_metric) == pytest.approx(get_numbers(expected_metric))
        assert (actual_metric.conclusion, actual_metric.guardrail) == (
            expected_metric.conclusion,
            expected_metric.guardrail,
        )


def test_a_series_starts_anew_when_its_target_changes_and_ends_as_planned(tmp_path):
    write_files(tmp_path / "log", build_records(serve_days(5, 300)))
    (series,) = run_monitor(tmp_path, until=str(get_day(2))).targets
    assert (series.days_used, series.conclusion) == (2, "cannot-tell")
    assert 1 <= series.days_needed <= 10
    other_target = "other=softmax:temperature=0.4"
    result = run_monitor(tmp_path, [other_target, TARGET], until=str(get_day(3)))
    assert [series.days_used for series in result.targets] == [1, 3]
    assert run_monitor(tmp_path, reward_merge="max", until=str(get_day(3))).targets[0].days_used == 0
    (series,) = run_monitor(tmp_path, other_target, since=str(get_day(1)), planned_days=2).targets
    assert (series.first_day, series.last_day, series.excluded_days) == (get_day(1), get_day(2), [])


@pytest.mark.parametrize(
    ("slots", "target", "options", "expected"),
    [
        (1, "greedy", {}, ("better", None)),
        (1, "greedy", {"propensities": "plackett-luce:temperature=1"}, (None, None)),
        (4, "greedy", {}, ("cannot-tell", "undeclared-weighting")),
    ],
)
def test_an_unverifiable_assumption_withholds_the_conclusion(tmp_path, slots, target, options, expected):
    world_options = {"candidates": 5} if slots > 1 else {}
    write_files(tmp_path / "log", build_records(serve_days(4, 600 if slots == 1 else 150, slots, **world_options)))
    (series,) = run_monitor(tmp_path, target, planned_days=3, reward_window=WINDOW, **options).targets
    assert series.days_used == 3
    assert series.inconclusive_cause == expected[1]
    assert series.conclusion in (expected[0], None if slots > 1 else expected[0])


def write_scores(directory, log, scores):
    rows = [
        {"request_id": request_id, "candidates": candidates.tolist(), "scores": row.tolist(), "day": index}
        for request_id, candidates, row, index in zip(
            log.request_ids, log.candidates, scores, get_day_indices(log).tolist(), strict=True
        )
    ]
    return write_files(directory, rows, lambda row: f"day={get_day(row.pop('day'))}/scores.jsonl")


def test_unsupported_mass_withholds_the_estimate(tmp_path):
    log = serve_days(4, 500)
    write_files(tmp_path / "log", build_records(log))
    candidates = log.candidates.copy()
    candidates[:, 0] = "new-item"
    scores = write_scores(tmp_path / "scores", replace(log, candidates=candidates), log.scores)
    (series,) = run_monitor(tmp_path, f"greedy:scores={scores}").targets
    assert (series.days_used, series.verdict, series.lift, series.findings[0].code) == (3, "fail", None, "coverage")


def test_missing_scores_exclude_a_day_until_they_arrive(tmp_path):
    log = serve_days(4, 500)
    write_files(tmp_path / "log", build_records(log))
    target = f"greedy:scores={write_scores(tmp_path / 'scores', log, log.scores)}"
    path = tmp_path / f"scores/day={get_day(1)}/scores.jsonl"
    content = path.read_text()
    path.write_text("".join(content.splitlines(keepends=True)[:100]))
    result = run_monitor(tmp_path, target)
    assert (result.verdict, result.targets[0].excluded_days) == ("fail", [get_day(1)])
    path.write_text(content)
    result = run_monitor(tmp_path, target)
    assert (result.audited_days, result.targets[0].days_used) == ([get_day(1)], 3)


def test_a_checks_bias_carries_over_to_the_series(tmp_path):
    """Retries triple the clicks on the items that the target avoids, so that it appears worse."""
    log = serve_days(4, 600)
    avoided_ids = set(log.request_ids[log.chosen[:, 0] != log.scores.argmax(axis=1)])
    records = build_records(log)
    for click in [record for record in records if record["type"] == "reward" and record["request_id"] in avoided_ids]:
        for seconds in (1, 2):
            timestamp = np.datetime64(click["timestamp"][:-1]) + np.timedelta64(seconds, "s")
            records.append({**click, "seq": None, "timestamp": f"{timestamp}Z"})
    write_files(tmp_path / "log", records)
    (series,) = run_monitor(tmp_path, "greedy", planned_days=3, reward_window=WINDOW).targets
    assert (series.lift.high < 0, series.conclusion, series.inconclusive_cause) == (True, "cannot-tell", "reward-bias")

    result = run_monitor(tmp_path, [TARGET, "uniform"], baseline="old=greedy", since=str(get_day(0)))
    names = [finding.message.partition(":")[0] for finding in result.days[0].findings if finding.code == "reward-bias"]
    assert sorted(names) == ["new", "old", "uniform"]


def test_a_weighting_that_cannot_be_accumulated_is_an_error(tmp_path):
    with pytest.raises(AuditError, match="--weighting"):
        run_monitor(tmp_path, weighting="position-based")


@pytest.mark.parametrize("planned_days", [None, 30])
def test_a_random_walk_crosses_the_boundary_in_at_most_5_percent_of_runs(planned_days):
    day_counts = np.arange(1, 31)
    z_scores = np.random.default_rng(0).standard_normal((20_000, 30)).cumsum(axis=1) / np.sqrt(day_counts)
    critical_values = list(map(SequentialDesign(0.95, planned_days).compute_critical_value, day_counts))
    assert 0.005 < (np.abs(z_scores) > critical_values).any(axis=1).mean() < 0.05
