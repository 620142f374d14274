"""The `--slots` and `--weighting` in a next step must be accepted on that log, and must evaluate a drawn slot."""

import re
from dataclasses import replace

import numpy as np
import pytest

from tests.auditor.checks.logs import build_world, get_finding, run_audit
from truedraw import EpsilonGreedy, PlackettLuce
from truedraw_audit import AuditError, PolicyTarget, audit

GREEDY = EpsilonGreedy(0)
WORLD = build_world(n=2_000, candidates=20, click_rate=0.1, position_decay=0.85)
TARGET = PolicyTarget(GREEDY, WORLD.scores_table(), "new")


def parse_options(next_step):
    """Return the keywords of each run of adjacent options."""
    return [
        {name: int(value) if value.isdigit() else value for name, value in re.findall(r"--(\w+) (\S+) ", options)}
        for options in re.findall(r"(?:--(?:slots|weighting) \S+ )+", next_step)
    ]


def test_a_partly_explored_feed_gets_the_options_that_conclude():
    rules = {"pinned": {1: 0}, "groups": WORLD.assign_groups(6), "min_group_distance": 2}
    log = WORLD.serve(PlackettLuce(0.7, 0.02, explore_slots=4), slots=7, **rules).table()
    next_step = run_audit(log, TARGET).next_step
    assert parse_options(next_step) == [{"slots": 4}, {"slots": 4, "weighting": "position-based"}]

    (target,) = run_audit(log, TARGET, **parse_options(next_step)[1]).targets
    assert target.conclusion == "better"
    assert target.condition in next_step


def test_a_pinned_first_slot_is_not_suggested_where_no_drawn_slot_is_supported():
    report = run_audit(WORLD.serve(GREEDY, slots=3, pinned={0: 0}).table(), TARGET)
    finding = get_finding(report, "coverage")
    assert (finding.status, finding.cause, parse_options(finding.next_step)) == ("fail", "unsupported", [])


def test_too_few_events_lead_to_the_first_slot_after_the_pinned_ones():
    log = WORLD.serve(PlackettLuce(1.0), slots=6, pinned={0: 0}).table()
    target = PolicyTarget(PlackettLuce(0.5), WORLD.scores_table())
    thresholds = {"effective-sample-size": {"warn": 50, "fail": 50}}
    report = run_audit(log, target, weighting="prefix", thresholds=thresholds)
    finding = get_finding(report, "effective-sample-size")
    assert (finding.status, parse_options(finding.next_step)) == (
        "fail",
        [{"weighting": "position-based"}, {"slots": 2}],
    )
    for options in parse_options(finding.next_step):
        assert get_finding(run_audit(log, target, thresholds=thresholds, **options), finding.code).status != "fail"


@pytest.mark.parametrize("obstacle", ["lean records", "reward model", "dense rewards"])
def test_a_weighting_that_the_audit_refuses_is_not_suggested(obstacle):
    log = WORLD.serve(PlackettLuce(1.0), slots=4, full_fraction=0.5 if obstacle == "lean records" else 1)
    options = {}
    if obstacle == "reward model":
        options["predictions"] = WORLD.scores_table(WORLD.expected_rewards, column="predictions")
    elif obstacle == "dense rewards":
        log = replace(log, rewards=np.random.default_rng(0).uniform(1, 2, log.rewards.shape))
    table = log.take(slice(500)).table()

    finding = get_finding(run_audit(table, TARGET, weighting="whole-slate", **options), "effective-sample-size")

    expected = "prefix" if obstacle == "lean records" else "item-position"
    assert parse_options(finding.next_step) == [{"weighting": expected}]
    assert run_audit(table, TARGET, weighting=expected, **options).targets[0].weighting == expected
    with pytest.raises(AuditError):
        run_audit(table, TARGET, weighting="position-based", **options)


def test_a_conditional_estimate_that_declaring_would_not_make_conclusive_leads_to_a_stronger_weighting():
    log = WORLD.serve(PlackettLuce(0.7), slots=6).table()
    # Noise in place of the logging policy's exploration gives other slates with about the same value.
    scores = WORLD.old_scores + 0.7 * np.random.default_rng(0).gumbel(size=WORLD.old_scores.shape)
    report = run_audit(log, PolicyTarget(GREEDY, WORLD.scores_table(scores)))
    assert report.targets[0].inconclusive_cause == "undeclared-weighting"
    assert parse_options(report.next_step) == [{"weighting": "position-based"}]


def test_a_dominant_slate_is_not_attributed_to_a_missing_epsilon():
    world = build_world(n=1_000, candidates=10, click_rate=0.2)
    log = world.serve(EpsilonGreedy(0.5), slots=3).table()
    (target,) = audit(log, PolicyTarget(GREEDY, world.scores_table()), weighting="whole-slate").targets
    finding = next(finding for finding in target.findings if finding.code == "effective-sample-size")
    assert finding.cause == "heavy-rows"
    assert "epsilon" not in finding.next_step
