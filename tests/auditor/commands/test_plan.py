import itertools
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from statistics import NormalDist

import numpy as np
import pyarrow as pa
import pytest

from truedraw import DecisionLogger, EpsilonGreedy, Explicit, FileSink, PlackettLuce, Softmax
from truedraw_audit import AuditError, AuditFailed, PolicyTarget, audit, plan
from truedraw_audit.aggregates.weightings import WEIGHTINGS
from truedraw_audit.simulation import World

GREEDY = EpsilonGreedy(0)
WORLD = World(1, n=4_000, candidates=5, click_rate=0.2)
NEW_TARGET = PolicyTarget(GREEDY, WORLD.scores_table(), "new")


@pytest.fixture(scope="module")
def greedy_log():
    return WORLD.serve(GREEDY).table()


@pytest.fixture(scope="module")
def exploring_log():
    return WORLD.serve(EpsilonGreedy(0.6))


def get_settings_by_spec(result):
    return {setting.spec: setting for setting in result.settings}


def test_a_log_without_exploration_matches_the_closed_form_and_has_no_cost_estimate(greedy_log):
    result = plan(greedy_log, NEW_TARGET, lift="30%", per_day=2_000)

    setting = get_settings_by_spec(result)["epsilon-greedy:epsilon=0.1"]
    differs_mask = WORLD.old_scores.argmax(1) != WORLD.new_scores.argmax(1)
    explore_propensity = 0.1 / 5
    greedy_propensity = 0.9 + 0.1 / 5
    rate = WORLD.serve(GREEDY).mean_reward
    assert setting.ess_share == pytest.approx(
        1 / np.where(differs_mask, 1 / explore_propensity, 1 / greedy_propensity).mean()
    )
    z = NormalDist().inv_cdf(0.975) + NormalDist().inv_cdf(0.8)
    expected_decisions = (
        z**2
        * differs_mask.mean()
        * (1 / explore_propensity + 1 / greedy_propensity)
        * 1.3
        * rate
        * (1 - 1.3 * rate)
        / (0.3 * rate) ** 2
    )
    assert setting.decisions == pytest.approx(max(expected_decisions, 100 / rate / setting.ess_share), abs=1)
    assert setting.days == pytest.approx(setting.decisions / 2_000, rel=1e-3)
    assert (setting.cost, setting.worst_cost) == (None, pytest.approx(1 - greedy_propensity))
    current = result.settings[0]
    assert (current.today, current.decisions, current.uncovered) == (True, None, pytest.approx(differs_mask.mean()))
    assert result.verdict == "pass"
    assert "--baseline greedy" in result.next_step


def test_the_recommendation_is_the_cheapest_that_meets_the_limits(greedy_log):
    def build_plan(**limits):
        return plan(greedy_log, NEW_TARGET, lift="30%", per_day=2_000, **limits)

    plan_30_days = build_plan(days=30)
    plan_7_days = build_plan(days=7)
    infeasible = build_plan(days=7, max_cost="1%")
    for result in plan_30_days, plan_7_days:
        assert result.recommended.days <= result.days
        assert all(
            setting.days > result.days
            for setting in result.settings[1:]
            if setting.worst_cost < result.recommended.worst_cost
        )
    assert plan_30_days.recommended.worst_cost < plan_7_days.recommended.worst_cost
    assert (infeasible.verdict, infeasible.recommended) == ("warn", None)


def test_the_detectable_lift_needs_exactly_the_days_allowed(greedy_log):
    options = {"settings": "epsilon-greedy:epsilon=0.3", "days": 10, "per_day": 5_000}
    lift = plan(greedy_log, NEW_TARGET, **options).settings[-1].detectable_lift
    assert plan(greedy_log, NEW_TARGET, lift=lift, **options).settings[-1].days == pytest.approx(10)


def test_logging_as_planned_detects_the_true_lift():
    world = World(2, n=30_000, candidates=5, click_rate=0.2)
    target = PolicyTarget(GREEDY, world.scores_table())
    setting = Softmax(1.0, 0.01)
    lift = world.value(GREEDY, world.new_scores) - world.value(GREEDY)
    planned = plan(world.serve(GREEDY).take(slice(4_000)).table(), target, lift=lift, settings=setting).settings[-1]
    future_log = world.serve(setting, seed=1)
    size = planned.decisions

    reports = [
        audit(future_log.take(slice(i * size, (i + 1) * size)).table(), target, baseline=GREEDY) for i in range(6)
    ]

    assert sum(report.targets[0].conclusion == "better" for report in reports) >= 4
    assert np.mean([report.targets[0].weights.ess for report in reports]) / size == pytest.approx(
        planned.ess_share, rel=0.15
    )


def test_a_log_that_explored_estimates_each_cost(exploring_log):
    result = plan(exploring_log.table(), "uniform", confidence=0.999)
    current_value = WORLD.value(EpsilonGreedy(0.6))
    for epsilon in 0.01, 0.2, 0.5:
        setting = get_settings_by_spec(result)[f"epsilon-greedy:epsilon={epsilon}"]
        cost = 1 - WORLD.value(EpsilonGreedy(epsilon)) / current_value
        assert setting.cost.low < cost < setting.cost.high < 0


def test_a_conclusive_log_passes_with_no_recommendation(exploring_log):
    result = plan(exploring_log.table(), "uniform")
    assert audit(exploring_log.table(), "uniform").targets[0].conclusion == "worse"
    assert (result.verdict, result.recommended) == ("pass", None)
    assert "worse" in result.summary


def compute_slate_probability(policy, scores, slate, pinned):
    remaining_scores = np.where(np.isin(np.arange(len(scores)), list(pinned.values())), -np.inf, scores)
    product = 1.0
    for slot, item in enumerate(slate):
        product *= item == pinned[slot] if slot in pinned else policy.probabilities(remaining_scores, slot)[item]
        remaining_scores[item] = -np.inf
    return product


@pytest.mark.parametrize(
    ("target", "pinned", "weighting", "tolerance"),
    [
        (GREEDY, {}, "prefix", 1e-9),
        (GREEDY, {1: 2}, "prefix", 1e-9),
        (PlackettLuce(1.0), {}, "prefix", 0.06),
        (PlackettLuce(1.0), {}, "whole-slate", 0.06),
        (PlackettLuce(1.0), {}, "item-position", 1e-6),
    ],
)
def test_forecasts_for_slates_match_enumeration(tmp_path, target, pinned, weighting, tolerance):
    old_scores = np.array([1.0, 0.5, 0.0, -0.4])
    new_scores = np.array([0.2, 0.0, 0.9, 0.6])
    items = list("abcd")
    pinned_items = {slot: items[index] for slot, index in pinned.items()}
    with DecisionLogger(GREEDY, FileSink(tmp_path), surface="home") as log:
        for request in range(3_000):
            shown = log.decide(request, items, old_scores, slots=3, pinned=pinned_items).items
            for slot in range(3):
                # Every slot has the same rate, so the slots have equal weight.
                if request % 5 == slot:
                    log.reward(request, 1.0, item=shown[slot])
    setting = PlackettLuce(1.5)
    scored = PolicyTarget(target, lambda requests: [new_scores] * len(requests))

    forecast = plan(tmp_path, scored, settings=setting, weighting=weighting, lift="10%").settings[-1]

    slates = list(itertools.permutations(range(4), 3))
    policies = [(target, new_scores), (GREEDY, old_scores), (setting, old_scores)]
    probabilities = np.array(
        [[compute_slate_probability(policy, scores, slate, pinned) for slate in slates] for policy, scores in policies]
    )
    squared_weights = squared_differences = 0
    for slot in range(3):
        weighted_slots = {"prefix": slice(slot + 1), "whole-slate": slice(3), "item-position": slice(slot, slot + 1)}[
            weighting
        ]
        for part in {slate[weighted_slots] for slate in slates}:
            match_mask = [slate[weighted_slots] == part for slate in slates]
            target_mass, baseline_mass, propensity = probabilities[:, match_mask].sum(axis=1)
            if propensity:
                squared_weights += target_mass**2 / propensity
                squared_differences += (target_mass - baseline_mass) ** 2 / propensity
    assert forecast.ess_share == pytest.approx(3 / squared_weights, rel=tolerance)
    lift = 0.6 * (0.05 if weighting == "item-position" else 0.1)
    assert forecast.decisions == pytest.approx(
        7.849 * squared_differences * 0.22 * 0.78 / lift**2, rel=max(tolerance, 0.002)
    )


@pytest.mark.parametrize("name", WEIGHTINGS)
def test_a_plan_for_slates_states_the_registered_assumption_of_its_weighting(monkeypatch, name):
    monkeypatch.setattr(type(WEIGHTINGS[name]), "assumption", "the registered click model holds")
    result = plan(WORLD.serve(GREEDY, slots=2).table(), "uniform", settings=PlackettLuce(1), weighting=name, lift="30%")
    assert sum("the registered click model holds" in assumption for assumption in result.assumptions) == 1


def test_an_invalid_log_gets_no_plan_and_force_recommends_nothing(exploring_log):
    invalid_log = replace(exploring_log, propensities=exploring_log.propensities / 2).table()
    result = plan(invalid_log, NEW_TARGET)
    assert (result.verdict, result.settings, result.recommended) == ("fail", [], None)
    assert ("propensity-mismatch", "fail") in [(finding.code, finding.status) for finding in result.findings]
    with pytest.raises(AuditFailed):
        result.raise_on_failure()
    records = [record for record in exploring_log.records() if record["type"] != "reward" or record["seq"] % 4]
    forced = plan(pa.Table.from_struct_array(pa.array(records)), NEW_TARGET, force=True)
    assert (forced.verdict, forced.recommended, len(forced.settings)) == ("fail", None, 11)


def test_too_few_rewards_get_no_plan():
    result = plan(WORLD.serve(GREEDY).take(slice(60)).table(), NEW_TARGET)
    assert (result.verdict, result.settings, result.findings[0].code) == ("fail", [], "effective-sample-size")


def test_no_setting_supports_items_outside_the_logged_candidates(greedy_log):
    result = plan(greedy_log, PolicyTarget(GREEDY, lambda requests: [{"brand-new": 1.0}] * len(requests)))
    assert result.verdict == "fail"
    assert {(setting.decisions, setting.uncovered) for setting in result.settings} == {(None, 1.0)}


def test_a_small_unsupported_mass_is_infeasible_if_the_policies_differ_only_there(greedy_log):
    scores = np.where(np.arange(WORLD.n)[:, None] % 100 == 0, WORLD.new_scores, WORLD.old_scores)
    result = plan(greedy_log, PolicyTarget(GREEDY, WORLD.scores_table(scores)), lift="50%")
    assert result.settings[0].uncovered < 0.01
    assert result.settings[0].decisions is None


def test_with_no_target_the_plan_is_for_the_worst_case_target(greedy_log):
    result = plan(greedy_log)
    assert (result.target, result.difference) == (None, pytest.approx(1))
    assert get_settings_by_spec(result)["epsilon-greedy:epsilon=0.2"].ess_share == pytest.approx(0.2 / 5)


def test_the_worst_case_target_selects_one_item_even_where_all_scores_tie():
    assert plan(WORLD.serve(GREEDY, np.zeros((WORLD.n, 5))).table()).settings[0].ess_share == pytest.approx(1 / 5)


def test_lean_records_raise_the_decisions_needed(greedy_log):
    full, half = (
        plan(log, settings=EpsilonGreedy(0.2)) for log in (greedy_log, WORLD.serve(GREEDY, full_fraction=0.5).table())
    )
    assert half.settings[-1].decisions == pytest.approx(2 * full.settings[-1].decisions, rel=0.05)


def test_records_with_no_policy_are_planned_as_greedy(greedy_log):
    without_policy = plan(greedy_log.drop_columns("policy"), NEW_TARGET)
    with_policy = plan(greedy_log, NEW_TARGET)
    assert without_policy.baseline == "greedy"
    assert [setting.decisions for setting in without_policy.settings] == [
        setting.decisions for setting in with_policy.settings[1:]
    ]


def test_temperatures_follow_the_scale_of_the_scores():
    def list_softmax_specs(scores):
        return [
            setting.spec
            for setting in plan(WORLD.serve(GREEDY, scores).table()).settings
            if "temperature" in setting.spec
        ]

    assert "softmax:temperature=800,epsilon=0.01" in list_softmax_specs(WORLD.old_scores * 1_000)
    assert all("transform=log" in spec for spec in list_softmax_specs(np.exp(WORLD.old_scores) / 1_000))


def test_logged_probabilities_are_mixed_with_a_uniform_distribution():
    probabilities = Softmax(0.5).probabilities(WORLD.old_scores)
    result = plan(WORLD.serve(Explicit(), probabilities).table(), "uniform")
    expected = 1 / (0.2**2 / (0.8 * probabilities + 0.2 / 5)).sum(axis=1).mean()
    assert get_settings_by_spec(result)["softmax:temperature=1,epsilon=0.2,transform=log"].ess_share == pytest.approx(
        expected
    )


def test_a_log_with_no_scores_gets_only_the_current_policy_or_an_error(exploring_log):
    (flat,) = plan(exploring_log.flat(), "uniform").settings
    full = plan(exploring_log.table(), "uniform").settings[0]
    assert flat.today
    assert flat.decisions == pytest.approx(full.decisions, rel=0.05)
    for log, arguments in (WORLD.serve(GREEDY).flat(), {"target": "uniform"}), (exploring_log.flat(), {}):
        with pytest.raises(AuditError, match=r"no scores.*log candidates and scores"):
            plan(log, **arguments)


def test_a_flat_log_too_small_to_audit_gets_its_required_size():
    flat = World(1, n=4_000, candidates=5, click_rate=0.02).serve(EpsilonGreedy(0.2)).flat()
    report = audit(flat, "uniform")
    result = plan(flat, "uniform", lift="200%")
    assert report.verdict == "fail"
    assert result.settings[0].decisions == pytest.approx(4_000 * 100 / report.targets[0].weights.events, rel=0.15)


def test_decisions_excluded_by_the_reward_window_do_not_lower_the_traffic(greedy_log):
    assert plan(greedy_log, reward_window="3d").per_day == pytest.approx(WORLD.n / 7, rel=0.05)


def test_lower_is_better_gives_no_worst_case_cost(greedy_log):
    result = plan(greedy_log, NEW_TARGET, lower_is_better=True, lift="30%")
    setting = get_settings_by_spec(result)["epsilon-greedy:epsilon=0.1"]
    assert (result.lift < 0, setting.worst_cost, setting.changed) == (True, None, pytest.approx(0.08))


def test_the_plan_is_the_same_out_of_core_and_in_other_processes(tmp_path):
    world = World(3, n=1_500, candidates=(2, 6), click_rate=0.2)
    log = world.serve(PlackettLuce(1), slots=3).write(tmp_path / "log.jsonl")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        partitioned = plan(log, "uniform", executor=executor, buckets=3, chunk_bytes=200_000)
    for actual, expected in zip(partitioned.settings, plan(log, "uniform").settings, strict=True):
        assert (actual.ess_share, actual.days, actual.worst_cost) == pytest.approx(
            (expected.ess_share, expected.days, expected.worst_cost)
        )


def test_ignore_is_reported_and_fail_on_fails_the_plan(greedy_log):
    assert "ignored: duplicates" in str(plan(greedy_log, NEW_TARGET, ignore="duplicates"))
    assert plan(greedy_log, NEW_TARGET, fail_on="exploration").verdict == "fail"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"lift": 5}, "write the % sign"),
        ({"lift": "nan"}, "--lift: must be a number"),
        ({"lift": "-5%"}, "--lower-is-better"),
        ({"power": 1}, "--power"),
        ({"days": 0}, "--days"),
        ({"max_cost": 20}, "--max-cost: must be a fraction"),
        ({"settings": "table:path=x.csv"}, "a policy on the logged scores"),
        ({"target": "greedy"}, "same choices"),
        ({"target": ["greedy", "uniform"]}, "one target"),
        ({"by": "country"}, "by: unknown option"),
    ],
)
def test_invalid_arguments_raise_specific_errors(greedy_log, arguments, message):
    with pytest.raises(AuditError, match=message):
        plan(greedy_log, **arguments)


def test_a_target_name_is_escaped_in_every_format(greedy_log):
    result = plan(greedy_log, replace(NEW_TARGET, name="\x1b[31m<b>@all"))
    assert "\x1b" not in result.to_text() + result.to_json() + repr(result)
    assert "<b>" not in result.to_markdown()
    assert json.loads(result.to_json())["target"] == "\x1b[31m<b>@all"


def test_the_command_prints_the_table_and_exits_as_the_audit_does(
    tmp_path, run_command, exploring_log, run_json_command
):
    valid_path = WORLD.serve(GREEDY).write(tmp_path / "valid.parquet")
    invalid_path = tmp_path / "invalid.parquet"
    replace(exploring_log, propensities=exploring_log.propensities / 2).write(invalid_path)
    process = run_command("plan", valid_path, "--lift", "30%", "--per-day", "5000")
    assert (process.returncode, process.stderr) == (0, "")
    assert process.stdout.startswith("PASS  EpsilonGreedy(epsilon=")
    assert "epsilon-greedy:epsilon=0.1" in process.stdout
    status, data = run_json_command("plan", valid_path, "--lift", "30%", "--per-day", "5000")
    assert (status, data["recommended"] in data["settings"]) == (0, True)
    status, data = run_json_command("plan", invalid_path)
    assert (status, data["settings"]) == (1, [])
