"""Plans for slates under each weighting, and plans with a challenger."""

import itertools
from statistics import NormalDist

import numpy as np
import pytest

from tests.auditor.commands.test_plan import compute_slate_probability
from truedraw import DecisionLogger, Ensemble, EpsilonGreedy, Explicit, FileSink, PlackettLuce
from truedraw_audit import PolicyTarget, audit, backtest, plan
from truedraw_audit.aggregates.weightings import WEIGHTINGS
from truedraw_audit.commands.plan import sampling
from truedraw_audit.simulation import World

GREEDY = EpsilonGreedy(0)
WORLD = World(1, n=2_000, candidates=12, click_rate=0.15, position_decay=0.8)
TARGET = PolicyTarget(GREEDY, WORLD.scores_table(), "new")
SETTING = PlackettLuce(1.0, 0.02)
Z = NormalDist().inv_cdf(0.975) + NormalDist().inv_cdf(0.8)


@pytest.fixture(scope="module")
def greedy_slates():
    return WORLD.serve(GREEDY, slots=5, pinned={0: 0})


def run_plan(log, **options):
    return plan(log.table(), TARGET, **{"lift": "30%", "per_day": 1_000, "workers": 1} | options)


def test_a_position_based_forecast_matches_enumeration(tmp_path):
    old_scores = np.array([1.0, 0.5, 0.0, -0.4])
    new_scores = np.array([0.2, 0.0, 0.9, 0.6])
    curve = np.array([1.0, 0.5, 0.2])
    with DecisionLogger(GREEDY, FileSink(tmp_path)) as log:
        for request in range(600):
            shown = log.decide(request, list("abcd"), old_scores, slots=3).items
            if request % 5 < 3:
                log.reward(request, 1.0, item=shown[request % 5])
    setting = PlackettLuce(1.5)
    target = PolicyTarget(GREEDY, lambda requests: [new_scores] * len(requests))

    result = plan(
        tmp_path, target, settings=setting, weighting="position-based", examination=curve.tolist(), lift="20%"
    )

    marginals = np.zeros((3, 3, 4))
    for index, (policy, scores) in enumerate([(GREEDY, new_scores), (GREEDY, old_scores), (setting, old_scores)]):
        for slate in itertools.permutations(range(4), 3):
            marginals[index, range(3), slate] += compute_slate_probability(policy, scores, slate, {})
    target_exposures, baseline_exposures, exposures = curve @ marginals
    squared_differences = (marginals[2] * ((target_exposures - baseline_exposures) / exposures) ** 2).sum()
    displaced_fraction = np.maximum(1 - target_exposures[:3] / baseline_exposures[:3], 0).mean()
    distance = 0.6 * (0.2 - 0.15 * displaced_fraction)
    forecast = result.settings[-1]
    assert forecast.decisions == pytest.approx(Z**2 * squared_differences * 0.24 * 0.76 / distance**2, rel=0.002)
    assert forecast.worst_cost == pytest.approx(np.maximum(1 - exposures[:3] / baseline_exposures[:3], 0).mean())


def test_a_position_based_forecast_predicts_the_audits_interval(greedy_slates):
    result = run_plan(greedy_slates, settings=SETTING, weighting="position-based", per_day=WORLD.n, days=1)
    margin = run_plan(greedy_slates, settings=SETTING).weightings[-1].margin * result.baseline_value
    standard_error = (result.settings[-1].detectable_lift - margin) / Z

    log = WORLD.serve(SETTING, slots=5, pinned={0: 0}).table()
    lift = audit(log, TARGET, baseline=GREEDY, weighting="position-based", workers=1).targets[0].lift
    assert (lift.high - lift.low) / 2 / 1.96 == pytest.approx(standard_error, rel=0.3)


def test_each_weighting_in_the_comparison_equals_the_plan_that_declares_it(greedy_slates):
    result = run_plan(greedy_slates, settings=SETTING, max_cost="90%")
    assert {row.name for row in result.weightings} == WEIGHTINGS.keys()
    decision_counts = [row.setting.decisions for row in result.weightings]
    assert decision_counts == sorted(decision_counts, reverse=True)
    assert (result.verdict, result.recommended) == ("warn", None)
    for row in result.weightings:
        declared = run_plan(greedy_slates, settings=SETTING, max_cost="90%", weighting=row.name)
        assert (declared.settings[-1], declared.weightings) == (row.setting, [])
        if f"--weighting {row.name}" in result.next_step:
            assert declared.recommended == row.setting
    assert "--weighting" in result.next_step


def test_a_sample_of_the_rows_gives_nearly_the_same_plan(greedy_slates, monkeypatch):
    options = {"settings": SETTING, "weighting": "position-based"}
    expected = run_plan(greedy_slates, **options).settings[-1]
    monkeypatch.setattr(sampling, "_SAMPLED_PAIR_COUNT", 1)
    actual = run_plan(greedy_slates, **options).settings[-1]
    assert actual.decisions != expected.decisions
    assert (actual.decisions, actual.worst_cost) == pytest.approx((expected.decisions, expected.worst_cost), rel=0.15)


def test_an_exploring_log_estimates_the_cost_under_position_based_weights():
    setting = PlackettLuce(0.5)
    log = WORLD.serve(PlackettLuce(1.0), slots=3)
    cost = run_plan(log, settings=setting, weighting="position-based", confidence=0.99).settings[-1].cost
    assert cost.low < 1 - WORLD.value(setting, slots=3) / WORLD.value(PlackettLuce(1.0), slots=3) < cost.high < 0


def test_a_setting_that_cannot_identify_the_curve_is_infeasible_unless_the_curve_is_given(greedy_slates):
    options = {"settings": PlackettLuce(1.0, explore_slots=4), "weighting": "position-based"}
    assert run_plan(greedy_slates, **options).settings[-1].decisions is None
    assert run_plan(greedy_slates, examination=[1, 0.8, 0.6, 0.5, 0.4], **options).settings[-1].decisions


def test_a_lift_within_the_position_based_margin_warns_and_gives_the_detectable_lift(greedy_slates):
    result = run_plan(greedy_slates, settings=SETTING, weighting="position-based", lift="2%")
    assert (result.verdict, result.settings[-1].decisions) == ("warn", None)
    assert 0.02 < result.margin < result.settings[-1].detectable_lift / result.baseline_value
    assert "Raise --lift" in result.next_step


@pytest.mark.parametrize("slots", [1, 3])
def test_default_settings_explore_only_the_evaluated_slots(slots):
    result = run_plan(WORLD.serve(GREEDY, slots=5).take(slice(500)), slots=slots)
    assert all(setting.code.endswith(f"explore_slots={slots})") for setting in result.settings[1:])
    assert any(
        setting.code.startswith("PlackettLuce") and "epsilon=0.01" in setting.code for setting in result.settings
    )


def test_the_next_step_skips_a_pinned_first_slot(greedy_slates):
    assert "--slots 2 " in run_plan(greedy_slates, settings=SETTING, days=0.01).next_step


def test_a_challenger_for_one_slot_matches_the_closed_form_and_the_audit():
    log = WORLD.serve(GREEDY)
    result = run_plan(log)
    challenger = result.recommended
    assert (challenger, challenger.challenger_fraction, challenger.worst_cost) == (result.challengers[0], 0.05, 0.05)
    differing_fraction = (WORLD.old_scores.argmax(1) != WORLD.new_scores.argmax(1)).mean()
    rate = 1.3 * log.mean_reward
    expected = Z**2 * differing_fraction * (1 / 0.05 + 1 / 0.95) * rate * (1 - rate) / (0.3 * log.mean_reward) ** 2
    assert challenger.decisions == pytest.approx(max(expected, 100 / log.mean_reward / challenger.ess_share), abs=1)

    policy = eval(challenger.code, {"Ensemble": Ensemble, "EpsilonGreedy": EpsilonGreedy})
    mixture = policy.probabilities(np.stack([WORLD.old_scores, WORLD.new_scores], axis=1))
    (target,) = audit(WORLD.serve(Explicit(), mixture).table(), TARGET, baseline="greedy", force=True).targets
    assert target.weights.ess / WORLD.n == pytest.approx(challenger.ess_share, rel=0.25)
    assert target.lift.low < WORLD.value(GREEDY, WORLD.new_scores) - WORLD.value(GREEDY) < target.lift.high


def test_a_challenger_for_slates_is_an_ab_test_whose_lift_the_backtest_shows(greedy_slates):
    result = run_plan(greedy_slates.take(slice(500)), per_day=WORLD.n, days=1)
    challenger = result.recommended
    assert (challenger.challenger_fraction, challenger.code) == (0.2, None)
    assert "A/B test" in result.next_step

    treatment_mask = np.arange(WORLD.n) % 5 == 0
    treatment = WORLD.serve(GREEDY, WORLD.new_scores, slots=5, pinned={0: 0}, model_version="m-2")
    lift = backtest(
        greedy_slates.take(~treatment_mask).table(),
        treatment_log=treatment.take(treatment_mask).table(),
        scores=WORLD.scores_table(),
        force=True,
        workers=1,
    ).observed_lift
    assert (lift.high - lift.low) / 2 / 1.96 == pytest.approx(challenger.detectable_lift / Z, rel=0.25)


def test_a_challenger_is_not_recommended_over_a_setting_within_the_limits():
    result = run_plan(WORLD.serve(GREEDY), per_day=100_000)
    assert len(result.challengers) == 2
    assert result.recommended in result.settings


def test_a_guardrail_within_the_margin_is_named_as_the_obstacle(greedy_slates):
    options = {"weighting": "position-based", "settings": SETTING}
    result = run_plan(greedy_slates, metrics=["reward", "guarded=reward:guardrail=1%"], **options)
    assert (result.verdict, result.recommended) == ("warn", None)
    assert "no amount of data shows an unchanged guarded" in result.summary
    assert result.next_step.startswith(f"Raise the guardrail above {100 * result.margin:.2g}%")
    wider_metrics = ["reward", f"guarded=reward:guardrail={result.margin + 0.02}"]
    assert run_plan(greedy_slates, metrics=wider_metrics, **options).settings[-1].decisions > 0
