from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from tests.auditor.assessment.item_targets import audit_targets, build_target, compute_true_lift, is_within
from tests.auditor.estimators.reference import build_item_table, build_three_item_log
from truedraw import EpsilonGreedy, Explicit, Softmax
from truedraw_audit import PolicyTarget, TableTarget, audit
from truedraw_audit.simulation import World


def get_width(estimate):
    return estimate.high - estimate.low


def test_targets_are_ranked_and_each_is_compared_with_the_best():
    report = audit_targets("poor", "good", "unsupported", "fair")
    poor, good, unsupported, fair = report.targets
    assert [target.rank for target in report.targets] == [3, 1, None, 2]
    assert [target.conclusion for target in report.targets] == ["worse", "better", None, "better"]
    assert good.against_best is unsupported.against_best is None
    for target in (poor, fair):
        assert (target.against_best.baseline, target.against_best.conclusion) == ("good", "worse")
        assert is_within(target.against_best.lift, compute_true_lift(target.name, "good"))
    assert report.verdict == "fail"


def test_lift_intervals_hold_together_and_value_intervals_are_not_corrected():
    single = audit_targets("good").targets[0]
    # On three items, the lifts of all targets lie in a plane, so Scheffé's bound limits the correction.
    one_of_five = audit_targets("good", "poor", "fair", "close", "near-good").targets[0]
    assert 1.03 < get_width(one_of_five.lift) / get_width(single.lift) < stats.chi(2).ppf(0.95) / 1.96
    assert one_of_five.estimates["snips"].low == pytest.approx(single.estimates["snips"].low)
    duplicate = audit_targets("good", "near-good").targets[0]
    assert get_width(duplicate.lift) == pytest.approx(get_width(single.lift), rel=0.02)


def test_the_lift_interval_matches_the_standard_error_of_user_totals():
    """Near the logging policy, the two values share nearly all of their error, which must cancel."""
    world = World(1, n=20_000, users=1_500, candidates=4, click_rate=0.2)
    log = world.serve(Softmax(1.0))
    target_probabilities = np.take_along_axis(Softmax(0.95).probabilities(world.old_scores), log.chosen, axis=1)
    weights = (target_probabilities / log.propensities)[:, 0]
    rewards = log.rewards[:, 0]
    value = np.average(rewards, weights=weights)
    influence = weights * (rewards - value) / weights.sum() - (rewards - rewards.mean()) / world.n
    user_totals = np.bincount(np.unique(world.user_ids.astype(str), return_inverse=True)[1], influence)

    (target,) = audit(log.table(), "softmax:temperature=0.95", workers=1).targets
    assert target.lift.value == pytest.approx(value - rewards.mean())
    assert get_width(target.lift) == pytest.approx(2 * 1.96 * np.linalg.norm(user_totals), rel=0.15)
    assert get_width(target.lift) < get_width(target.estimates["snips"]) / 10


def test_a_few_rewards_on_high_weight_rows_keep_the_lift_interval_wide():
    """The sample variance alone misses the truth in about a quarter of these logs."""
    logging_probabilities = (0.6, 0.39, 0.01)
    click_rates = np.array([0.05, 0.05, 0.1])
    probabilities = np.array([0.3, 0.3, 0.4])
    target = TableTarget(build_item_table("probability", probabilities))
    truth = click_rates @ (probabilities - logging_probabilities)
    covered_count = 0
    for seed in range(30):
        log = build_three_item_log(1_500, seed, logger=logging_probabilities, rates=click_rates)
        covered_count += is_within(audit(log, target, force=True, workers=1).targets[0].lift, truth)
    assert covered_count >= 27


def test_lower_is_better_reverses_conclusions_and_ranks_and_keeps_the_numbers():
    default = audit_targets("poor", "good")
    reversed_report = audit_targets("poor", "good", lower_is_better=True)
    assert [(target.rank, target.conclusion) for target in reversed_report.targets] == [(1, "better"), (2, "worse")]
    assert [target.lift for target in reversed_report.targets] == [target.lift for target in default.targets]
    assert reversed_report.targets[1].against_best.conclusion == "worse"


def test_a_baseline_replaces_the_logging_policy():
    report = audit_targets("fair", baseline=build_target("good"))
    (fair,) = report.targets
    assert (fair.baseline, fair.conclusion) == ("good", "worse")
    assert fair.baseline_value == pytest.approx(report.baseline.estimates["snips"].value)
    assert is_within(fair.lift, compute_true_lift("fair", "good"))


@pytest.mark.parametrize("force", [False, True])
def test_a_failed_baseline_leaves_values_and_no_conclusion(force):
    log = build_three_item_log(20_000).assign(shop="a")
    report = audit_targets("good", baseline=build_target("unsupported"), force=force, log=log, by="shop")
    (good,) = report.targets
    assert (report.verdict, good.conclusion, good.segments[0].conclusion) == ("fail", None, None)
    assert good.estimates
    assert (good.lift is not None) == force


@pytest.mark.parametrize("force", [False, True])
def test_a_failed_log_withholds_every_estimate_unless_forced(force):
    log = build_three_item_log(20_000).assign(shop="a")
    log.loc[::10, "propensity"] = 7.0
    for target in audit_targets("good", "poor", log=log, by="shop", force=force).targets:
        (segment,) = target.segments
        estimates = [target.estimates, target.lift, target.baseline_value, segment.estimate, segment.lift]
        assert [bool(estimate) for estimate in (*estimates, target.evidence.clip_curve)] == [force] * 6
        assert (target.verdict, segment.verdict) == ("fail", "fail")
        assert {target.conclusion, target.rank, target.against_best, segment.conclusion} == {None}


@pytest.mark.parametrize(
    ("new_item_probability", "conclusion", "cause"),
    [(0.0, "better", None), (0.009, "cannot-tell", "unsupported-mass"), (0.045, "cannot-tell", "unsupported-mass")],
)
def test_a_gain_that_the_unsupported_mass_could_reverse_is_inconclusive(new_item_probability, conclusion, cause):
    def compute_probabilities(requests):
        return [
            dict(zip(items, (1 - new_item_probability) * Softmax(0.97).probabilities(scores), strict=True))
            | {"new": new_item_probability}
            for items, scores in zip(requests.candidates, requests.scores, strict=True)
        ]

    log = World(3, n=5_000, candidates=4, click_rate=0.3).serve(Softmax(1.0)).table()
    (target,) = audit(log, PolicyTarget(Explicit(), compute_probabilities), workers=1).targets
    assert target.lift.low > 0
    assert (target.conclusion, target.inconclusive_cause) == (conclusion, cause)


@pytest.mark.parametrize(
    ("probabilities", "conclusion"),
    [([0, 0, 0.85, 0.15], "better"), ([0.2, 0.2, 0.1, 0.5], None)],
)
def test_bounds_that_exclude_the_baseline_give_a_conclusion_although_coverage_fails(probabilities, conclusion):
    report = audit(build_three_item_log(20_000), TableTarget(build_item_table("probability", probabilities)), workers=1)
    (target,) = report.targets
    assert (target.verdict, target.conclusion, target.bounds.conclusion) == ("fail", None, conclusion)
    assert ("is better than the logging policy" in report.summary) == (conclusion == "better")


@pytest.mark.parametrize("other_targets", [[], ["greedy"]])
def test_a_target_that_only_explores_less_is_compared_with_greedy(other_targets):
    world = World(4, n=6_000, candidates=4, click_rate=0.2, old_noise=0.3)
    log = world.serve(EpsilonGreedy(0.8)).table()
    report = audit(log, ["less=epsilon-greedy:epsilon=0.4", *other_targets], workers=1)
    less = report.targets[0]
    assert (less.conclusion, less.against_greedy.conclusion) == ("better", "worse")
    assert is_within(less.against_greedy.lift, world.value(EpsilonGreedy(0.4)) - world.value(EpsilonGreedy(0)))
    assert ("production without exploration" in str(report)) == (not other_targets)
    assert ("is worse than the logged scores served with no exploration" in report.summary) == (not other_targets)


def test_targets_on_different_rows_are_compared_on_the_rows_that_they_share():
    world = World(5, n=8_000, candidates=4, click_rate=0.2, old_noise=0.3)
    log = world.serve(Softmax(2.0))
    # Only the later half has full records, and its clicks are worth ten times as much.
    late_mask = np.arange(world.n) >= world.n // 2
    log = replace(log, full=late_mask, rewards=log.rewards * np.where(late_mask, 10, 1)[:, None])
    targets = ["flatter=softmax:temperature=3", PolicyTarget(Softmax(0.7), world.scores_table(), "new")]
    flatter, new = audit(log.table(), targets, workers=1).targets
    assert flatter.estimates["snips"].value > new.estimates["snips"].value
    assert flatter.baseline_value == pytest.approx(log.rewards[late_mask].mean())
    assert (flatter.rank, flatter.lift.high < 0, flatter.against_best.lift.high < 0) == (2, True, True)
    # Those rows don't represent the log.
    assert (flatter.conclusion, flatter.inconclusive_cause) == ("cannot-tell", "target-join")
