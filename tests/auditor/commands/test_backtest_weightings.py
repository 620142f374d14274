from dataclasses import replace

import numpy as np
import pytest

from truedraw import EpsilonGreedy, PlackettLuce
from truedraw_audit import PolicyTarget, audit, backtest
from truedraw_audit.aggregates.weightings import WEIGHTINGS
from truedraw_audit.simulation import World

GREEDY = EpsilonGreedy(0)
WORLD = World(1, n=8_000, candidates=10, click_rate=0.2, position_decay=0.85)
CONTROL_ROWS, TREATMENT_ROWS = slice(0, None, 2), slice(1, None, 2)


def run_backtest(control, treatment, scores=WORLD.new_scores, **options):
    return backtest(
        control.take(CONTROL_ROWS).table(),
        treatment_log=treatment.take(TREATMENT_ROWS).table(),
        scores=WORLD.scores_table(scores),
        workers=1,
        **options,
    )


def get_outcomes(result):
    return {row.name: row.outcome for row in result.weightings}


def keep_first_click(log):
    """Return the log of users who scan from the top and stop at their first click."""
    return replace(log, rewards=log.rewards * (np.cumsum(log.rewards, axis=1) <= 1))


@pytest.fixture(scope="module")
def arms():
    return WORLD.serve(PlackettLuce(1.0), slots=4), WORLD.serve(GREEDY, WORLD.new_scores, slots=4)


def test_position_based_users_confirm_position_based_weights_with_the_audits_numbers(arms):
    result = run_backtest(*arms)
    assert get_outcomes(result).keys() == WEIGHTINGS.keys()
    assert result.recommended_weighting == "position-based"
    assert "--weighting position-based" in result.next_step
    assert "position-based *" in result.to_text()
    whole_slate, *_, position_based = result.weightings
    assert (whole_slate.outcome, whole_slate.estimated_lift) == (None, None)
    assert whole_slate.failed_check in ("coverage", "effective-sample-size")

    target = PolicyTarget(GREEDY, WORLD.scores_table())
    report = audit(arms[0].take(CONTROL_ROWS).table(), target, weighting="position-based", workers=1)
    expected = report.targets[0].lift
    actual = position_based.estimated_lift
    assert (actual.value, actual.low, actual.high) == pytest.approx((expected.value, expected.low, expected.high))


def test_cascade_users_refute_position_based_weights():
    control = keep_first_click(WORLD.serve(PlackettLuce(1.0), slots=4))
    result = run_backtest(control, keep_first_click(WORLD.serve(GREEDY, WORLD.new_scores, slots=4)))
    assert get_outcomes(result)["position-based"] == "disagrees"
    assert result.recommended_weighting not in ("position-based", "item-position")


def test_agreement_in_a_test_with_no_lift_recommends_nothing(arms):
    result = run_backtest(arms[0], WORLD.serve(PlackettLuce(1.0), slots=4, seed=1), WORLD.old_scores)
    assert set(get_outcomes(result).values()) == {"agrees"}
    assert result.recommended_weighting is None


def test_a_weighting_that_the_control_cannot_support_is_left_out():
    control = WORLD.serve(PlackettLuce(1.0, explore_slots=2), slots=3)
    result = run_backtest(control, WORLD.serve(GREEDY, WORLD.new_scores, slots=3))
    assert get_outcomes(result) == {"whole-slate": None, "prefix": None, "item-position": None}


def test_one_slot_has_no_weightings():
    assert run_backtest(WORLD.serve(PlackettLuce(1.0)), WORLD.serve(GREEDY, WORLD.new_scores)).weightings == []


@pytest.mark.parametrize(
    ("treatment_limit", "expected_causes"), [(1, []), (2, ["diversity-rule"]), (None, ["diversity-rule"])]
)
def test_arms_with_different_diversity_rules_warn(treatment_limit, expected_causes):
    groups = np.tile(np.arange(10) % 5, (WORLD.n, 1))
    control = WORLD.serve(PlackettLuce(1.0), slots=2, groups=groups, max_per_group=1)
    rule = {"groups": groups, "max_per_group": treatment_limit} if treatment_limit else {}
    result = run_backtest(control, WORLD.serve(GREEDY, WORLD.new_scores, slots=2, **rule))
    assert [finding.cause for finding in result.findings if finding.code == "different-target"] == expected_causes
