"""Position-based weights, against enumeration and simulated truth."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tests.auditor.estimators.reference import EnumeratedLog, build_softmax, compute_true_value
from tests.auditor.estimators.test_slates import (
    LOGGING_POLICIES,
    SHAPES,
    build_new_target,
    compute_independent_rewards,
    compute_slate_reward,
)
from truedraw import EpsilonGreedy, PlackettLuce
from truedraw_audit import AuditError, PolicyTarget, Report, audit, export
from truedraw_audit.aggregates import weighted_batch
from truedraw_audit.estimators.examination import ExaminationCurve
from truedraw_audit.simulation import World

GREEDY = EpsilonGreedy(0.0)
LOGGING_POLICY = PlackettLuce(1.0)
SLOT_COUNT = 4
TRUE_CURVE = [0.7**slot for slot in range(SLOT_COUNT)]
WORLD = World(seed=3, n=6_000, candidates=8, click_rate=0.2)
SMALL_WORLD = replace(WORLD, n=400)


def audit_log(log, world=WORLD, targets=None, **options):
    targets = targets or PolicyTarget(GREEDY, world.scores_table())
    return audit(log.table(), targets, weighting="position-based", workers=1, **options)


def get_finding(target, code):
    return next(finding for finding in target.findings if finding.code == code)


def is_close(estimate, expected):
    """Whether `expected` is within about three standard errors."""
    return abs(estimate.value - expected) < 0.8 * (estimate.high - estimate.low)


@pytest.fixture(scope="module")
def log():
    return WORLD.serve(LOGGING_POLICY, slots=SLOT_COUNT, seed=1)


@pytest.fixture(scope="module")
def report(log):
    return audit_log(log, by="country")


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("logging_policy", LOGGING_POLICIES)
def test_the_estimate_is_exact_with_the_true_curve(shape, logging_policy):
    requests = SHAPES[shape]
    enumerated = EnumeratedLog.from_requests(requests, *LOGGING_POLICIES[logging_policy], compute_independent_rewards)
    target = enumerated.audit_target(build_new_target(enumerated), weighting="position-based", examination=TRUE_CURVE)
    expected = compute_true_value(requests, build_softmax(0.6), compute_independent_rewards, use_new_scores=True)
    logged = compute_true_value(requests, LOGGING_POLICIES[logging_policy][0], compute_independent_rewards)
    assert target.estimates["position_based"].value == pytest.approx(expected)
    assert target.lift.value == pytest.approx(expected - logged)
    assert sum(slot.value for slot in target.slots) == pytest.approx(expected)
    assert target.weights.mean == pytest.approx(1)


def test_the_estimated_curve_is_that_of_the_users_and_not_of_the_mean_rewards(log, report):
    assert report.examination.source == "estimated"
    first, *others = (point.examination for point in report.examination.slots)
    assert first.value == pytest.approx(1)
    assert all(map(is_close, others, TRUE_CURVE[1:], strict=True))
    assert log.rewards[:, -1].mean() / log.rewards[:, 0].mean() < others[-1].low


def test_a_greedy_target_gets_its_true_value_and_a_conclusion(report):
    (target,) = report.targets
    expected = WORLD.value(GREEDY, WORLD.new_scores, slots=SLOT_COUNT)
    assert list(target.estimates) == [target.headline] == ["position_based"]
    assert is_close(target.estimates[target.headline], expected)
    assert is_close(target.lift, expected - WORLD.value(LOGGING_POLICY, slots=SLOT_COUNT))
    assert (target.conclusion, target.unsupported_mass) == ("better", 0)
    assert get_finding(target, "effective-sample-size").cause == "position-based"


def test_segments_get_their_true_values(report):
    slot_rewards = np.take_along_axis(WORLD.expected_rewards, np.argsort(-WORLD.new_scores)[:, :SLOT_COUNT], axis=1)
    segments = report.targets[0].segments
    assert len(segments) > 1
    for segment in segments:
        assert is_close(segment.estimate, (slot_rewards @ TRUE_CURVE)[WORLD.countries == segment.name].mean())


def test_the_report_shows_the_curve_and_the_limits_of_the_model(report):
    assert Report.model_validate_json(report.to_json()).examination == report.examination
    html = report.to_html()
    assert "Examination by slot" in html
    assert "direction is more reliable" in html


def test_the_result_does_not_depend_on_the_batches(log, report):
    expected = report.targets[0]
    (target,) = audit_log(log, buckets=3).targets
    assert (target.lift.value, target.lift.low) == pytest.approx((expected.lift.value, expected.lift.low))
    assert dict(target.weights) == pytest.approx(dict(expected.weights))


@pytest.mark.parametrize("policy", [LOGGING_POLICY, PlackettLuce(1.0, explore_slots=2)])
def test_sampling_the_unrewarded_slots_hardly_changes_the_result(policy, monkeypatch):
    log = WORLD.serve(policy, slots=SLOT_COUNT)
    monkeypatch.setattr(weighted_batch, "_SAMPLED_SLOT_COUNT", 24_000)
    (expected,) = audit_log(log, examination=TRUE_CURVE).targets
    monkeypatch.setattr(weighted_batch, "_SAMPLED_SLOT_COUNT", 4_000)
    (target,) = audit_log(log, examination=TRUE_CURVE).targets
    assert target.lift.value == pytest.approx(expected.lift.value)
    assert target.lift.low == pytest.approx(expected.lift.low, rel=0.05)
    assert target.weights.ess != expected.weights.ess
    assert target.weights.ess == pytest.approx(expected.weights.ess, rel=0.3)
    assert sum(weight_bin.rows for weight_bin in target.evidence.weight_histogram) == pytest.approx(24_000, rel=0.1)


def test_targets_are_compared_with_a_baseline_and_with_each_other(log):
    scores = {"new": WORLD.new_scores, "reversed": -WORLD.new_scores, "same": WORLD.old_scores}
    targets = [PolicyTarget(GREEDY, WORLD.scores_table(values), name) for name, values in scores.items()]
    report = audit_log(log, targets=targets, baseline="greedy")
    baseline_value = WORLD.value(GREEDY, slots=SLOT_COUNT)
    for target in report.targets[:2]:
        assert is_close(target.lift, WORLD.value(GREEDY, scores[target.name], slots=SLOT_COUNT) - baseline_value)
    assert report.targets[2].lift.value == pytest.approx(0, abs=1e-12)
    assert [target.conclusion for target in report.targets] == ["better", "worse", "cannot-tell"]
    assert [target.rank for target in report.targets] == [1, 3, 2]


def test_a_ratio_and_a_guardrail_get_their_true_values(log):
    world = replace(WORLD, reward="revenue")
    records = []
    for name, rewards in (("click", log.rewards), ("revenue", world.draw_rewards(log.chosen))):
        events = [record for record in replace(log, rewards=rewards).records() if record["type"] == "reward"]
        records += [{key: event[key] for key in ("request_id", "item", "value")} | {"name": name} for event in events]
    report = audit_log(
        replace(log, rewards=0 * log.rewards),
        rewards=pd.DataFrame(records),
        metrics=["revenue/click", "click:guardrail=1%"],
    )
    ratio, guardrail = report.targets[0].metrics
    clicks, revenue = (source.value(GREEDY, WORLD.new_scores, slots=SLOT_COUNT) for source in (WORLD, world))
    assert is_close(ratio.value, revenue / clicks)
    assert is_close(guardrail.value, clicks)
    assert guardrail.guardrail == "pass"


@pytest.mark.parametrize(("gain", "conclusion"), [(0.1, "cannot-tell"), (0.3, "better")])
def test_a_lift_must_exceed_a_fraction_of_the_displaced_reward(gain, conclusion):
    """The target's 4 items of 8 earn `gain` more than the others, whose reward it displaces."""
    log = WORLD.serve(EpsilonGreedy(1.0), slots=SLOT_COUNT)
    is_promoted = np.take_along_axis(
        WORLD.new_scores > np.median(WORLD.new_scores, axis=1)[:, None], log.chosen, axis=1
    )
    (target,) = audit_log(replace(log, rewards=1 + gain * is_promoted), examination=[1] * SLOT_COUNT).targets
    assert target.lift.low > 0
    assert target.conclusion == conclusion
    assert target.inconclusive_cause == (None if conclusion == "better" else "weighting-margin")


def test_unsupported_exposure_is_weighted_by_the_curve():
    log = SMALL_WORLD.serve(PlackettLuce(1.0, explore_top=2), slots=SLOT_COUNT)
    # The logging policy reaches only its best 5 items. This target puts the worst first, and the best 3 after it.
    scores = np.where(SMALL_WORLD.old_scores == SMALL_WORLD.old_scores.min(axis=1)[:, None], 99, SMALL_WORLD.old_scores)
    targets = PolicyTarget(GREEDY, SMALL_WORLD.scores_table(scores))
    (target,) = audit_log(log, targets=targets, examination=TRUE_CURVE).targets
    assert target.unsupported_mass == pytest.approx(1 / sum(TRUE_CURVE))
    assert (get_finding(target, "coverage").status, target.estimates) == ("fail", None)
    assert target.bounds.low < SMALL_WORLD.value(GREEDY, scores, slots=SLOT_COUNT) < target.bounds.high


def test_the_curve_test_rejects_a_wrong_given_curve(log):
    causes = [
        get_finding(audit_log(log, examination=curve).targets[0], "effective-sample-size").cause
        for curve in (TRUE_CURVE, [1, 1, 1, 1])
    ]
    assert causes == ["position-based", "curve-test"]


def test_the_curve_test_rejects_items_with_different_curves(log):
    is_promoted = np.take_along_axis(WORLD.new_scores > np.median(WORLD.new_scores), log.chosen, axis=1)
    click_rates = np.where(is_promoted, 0.3, 0.5 * 0.4 ** np.arange(SLOT_COUNT))
    clicks = np.random.default_rng(0).random(log.chosen.shape) < click_rates
    (target,) = audit_log(replace(log, rewards=clicks * 1.0)).targets
    assert get_finding(target, "effective-sample-size").cause == "curve-test"


def test_a_nearly_deterministic_log_gives_no_estimate_for_a_reordering():
    world = replace(WORLD, n=2_000, candidates=SLOT_COUNT)
    (target,) = audit_log(world.serve(PlackettLuce(0.003), slots=SLOT_COUNT), world).targets
    finding = get_finding(target, "effective-sample-size")
    assert (finding.status, finding.cause, target.estimates) == ("fail", "examination-curve", None)


def test_unexplored_slots_need_a_given_curve(tmp_path):
    options = {"slots": SLOT_COUNT, "pinned": {0: 0}}
    log = WORLD.serve(PlackettLuce(1.0, 0.1, explore_slots=3), **options)
    with pytest.raises(AuditError, match=r"randomise slot 3 .* --slots 3"):
        audit_log(log.take(slice(200)))
    path = tmp_path / "curve.csv"
    # As a spreadsheet saves it in a locale with decimal commas.
    path.write_text("Position;Examination\r\n4;0,343\r\n1;1\r\n2;0,7\r\n3;0,49\r\n;\r\n", encoding="utf-8-sig")
    report = audit_log(log, examination=path)
    assert report.examination.source == "given"
    assert {point.slot: point.examination.value for point in report.examination.slots} == pytest.approx(
        {1: 1, 2: 0.7, 3: 0.49}
    )
    assert is_close(report.targets[0].estimates["position_based"], WORLD.value(GREEDY, WORLD.new_scores, **options))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("slot,value\n0,1\n", "columns position and examination"),
        ("position,examination\n0,1\n2,0.5\n", "no gap"),
        ("position,examination\n0,1\n1,\n", "curve.csv:3.*no examination"),
        ("position,examination\n0,1\n1,0\n", "got 0 for slot 1"),
        ("position,examination\n0,1\n1,0.5\n", "has 2 positions and the log has 4 slots"),
    ],
)
def test_an_invalid_curve_is_an_error(tmp_path, text, message):
    (path := tmp_path / "curve.csv").write_text(text)
    with pytest.raises(AuditError, match=message):
        audit_log(SMALL_WORLD.serve(LOGGING_POLICY, slots=SLOT_COUNT), SMALL_WORLD, examination=path)


def test_inputs_that_the_weights_cannot_use_are_errors(tmp_path):
    log = SMALL_WORLD.serve(LOGGING_POLICY, slots=SLOT_COUNT)
    with pytest.raises(AuditError, match="requires --weighting position-based"):
        audit(log.table(), "greedy", examination=TRUE_CURVE)
    with pytest.raises(AuditError, match="reward of 0"):
        audit_log(replace(log, rewards=log.rewards + 1), SMALL_WORLD)
    with pytest.raises(AuditError, match="no reward model"):
        audit_log(log, SMALL_WORLD, predictions=SMALL_WORLD.scores_table(column="predictions"))
    with pytest.raises(AuditError, match="full records"):
        audit_log(replace(log, full=np.arange(len(log)) % 2 == 0), SMALL_WORLD)
    with pytest.raises(AuditError, match="flat log"):
        audit(log.flat(), "uniform", weighting="position-based")
    with pytest.raises(AuditError, match="can't write position-based"):
        export(log.table(), out=tmp_path / "out.parquet", targets="greedy", weighting="position-based")
    enumerated = EnumeratedLog.from_requests(
        SHAPES["three slots"], *LOGGING_POLICIES["plackett-luce"], compute_slate_reward
    )
    with pytest.raises(AuditError, match="name no drawn item"):
        enumerated.audit_target("greedy", weighting="position-based")


def test_the_curve_and_its_test_statistic_are_exact_on_a_log_of_every_click(monkeypatch):
    """Each slate occurs with a click at each slot, weighted by the probability of that event."""
    copy_count = 20
    enumerated = EnumeratedLog.from_requests(
        SHAPES["three slots"] * copy_count, *LOGGING_POLICIES["plackett-luce"], lambda slate: {}
    )
    records = []
    for decision in enumerated.records:
        for item, click_rate in compute_independent_rewards(decision["items"]).items():
            envelope = {"v": 1, "request_id": f"{decision['request_id']} {item}"}
            records.append(decision | envelope | {"sample_weight": decision["sample_weight"] * click_rate})
            records.append(envelope | {"type": "reward", "item": item, "value": 1.0})
    z_scores = []
    compute_z_score = ExaminationCurve.compute_z_score

    def record_z_score(curve, promotions):
        z_scores.append(compute_z_score(curve, promotions))
        return z_scores[-1]

    monkeypatch.setattr(ExaminationCurve, "compute_z_score", record_z_score)
    report = audit(pd.DataFrame(records), "uniform", weighting="position-based", force=True, workers=1)
    assert [point.examination.value for point in report.examination.slots] == pytest.approx(TRUE_CURVE[:3], rel=0.005)
    assert z_scores[0] == pytest.approx(0, abs=0.02)
