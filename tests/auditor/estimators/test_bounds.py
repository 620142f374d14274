import numpy as np
import pytest

from tests.auditor.estimators.reference import build_item_table, build_three_item_log
from truedraw import EpsilonGreedy, PlackettLuce
from truedraw_audit import TableTarget, audit
from truedraw_audit.simulation import World

# Item 3 has 20% of the target's mass and is outside the logging policy's support.
TARGET = TableTarget(build_item_table("probability", [0.2, 0.3, 0.3, 0.2]))
SUPPORTED_VALUE = 0.2 * 0.1 + 0.3 * 0.2 + 0.3 * 0.4


def test_bounds_hold_for_any_reward_of_the_unsupported_item():
    target = audit(build_three_item_log(50_000), TARGET, workers=1).targets[0]
    assert (target.verdict, target.estimates) == ("fail", None)
    assert SUPPORTED_VALUE - 0.02 < target.bounds.low < SUPPORTED_VALUE
    assert SUPPORTED_VALUE + 0.2 < target.bounds.high < SUPPORTED_VALUE + 0.23
    # The supported part alone exceeds the logging policy's value of 0.16, so no click rate makes the two equal.
    assert target.bounds.break_even is None
    assert not any("uncovered" in assumption for assumption in target.assumptions)


def test_break_even_is_the_unsupported_reward_that_matches_the_logging_policy():
    target = audit(build_three_item_log(50_000, rates=(0.4, 0.2, 0.1)), TARGET, workers=1).targets[0]
    assert target.bounds.break_even == pytest.approx((0.31 - 0.17) / 0.2, abs=0.05)


@pytest.mark.parametrize("cap", [0.0, 0.3])
def test_reward_cap_lowers_the_upper_bound(cap):
    upper_bounds = [
        audit(build_three_item_log(3_000, seed), TARGET, reward_cap=cap).targets[0].bounds.high for seed in range(20)
    ]
    assert sum(high > SUPPORTED_VALUE + 0.2 * cap for high in upper_bounds) >= 19
    assert np.mean(upper_bounds) < SUPPORTED_VALUE + 0.2 * cap + 0.05


@pytest.mark.parametrize("slots", [1, 3])
def test_full_records_give_the_exact_unsupported_mass(slots):
    world = World(1, n=4_000, candidates=8, click_rate=0.2)
    log = world.serve(EpsilonGreedy(1.0, explore_top=6), slots=slots).table()
    target = audit(log, "uniform", weighting="prefix", workers=1).targets[0]
    supported_mass_by_slot = np.cumprod([6 / 8, 6 / 7, 1][:slots])
    assert target.unsupported_mass == pytest.approx(1 - supported_mass_by_slot.mean())
    assert target.bounds.low < world.value(EpsilonGreedy(1.0), slots=slots) < target.bounds.high


def test_draws_correlated_within_users_do_not_count_as_unsupported_mass():
    for seed in range(10):
        log = build_three_item_log(40, seed).rename_axis("user_id").reset_index()
        assert audit(log.loc[log.index.repeat(100)], "uniform:items=3", workers=1).targets[0].unsupported_mass < 0.05


def test_an_invalid_log_gets_no_bounds():
    log = build_three_item_log(20_000)
    log.loc[::10, "propensity"] = 0.0
    target = audit(log, TARGET, workers=1).targets[0]
    assert target.unsupported_mass > 0.1
    assert target.bounds is None


def test_slots_option_evaluates_a_log_that_explored_only_the_first_slot():
    world = World(2, n=4_000, candidates=5, click_rate=0.2)
    log = world.serve(PlackettLuce(1.0, explore_slots=1), slots=3).table()
    assert "--slots 1" in audit(log, "uniform", workers=1).next_step
    estimate = audit(log, "uniform", slots=1, workers=1).targets[0].estimates["snips"]
    assert estimate.low < world.value(EpsilonGreedy(1.0)) < estimate.high
