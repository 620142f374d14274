import pytest

from tests.auditor.assessment.item_targets import is_within
from truedraw import EpsilonGreedy, PlackettLuce
from truedraw_audit import AuditError, PolicyTarget, audit
from truedraw_audit.simulation import World

LOGGING_POLICY = PlackettLuce(1.0)
TARGET_POLICY = PlackettLuce(0.8)


def audit_slates(request_count, slots, **options):
    # The last slots, which dominate the variance of whole-slate weights, have few rewards.
    world = World(6, n=request_count, click_rate=0.15, old_noise=3, position_decay=0.4)
    target = PolicyTarget(TARGET_POLICY, world.scores_table())
    report = audit(world.serve(LOGGING_POLICY, slots=slots).table(), target, workers=1, **options)
    assert is_within(report.targets[0].estimates["snips"], world.value(TARGET_POLICY, world.new_scores, slots=slots))
    return report


def test_whole_slate_weights_give_the_conclusion_where_they_have_enough_data():
    (target,) = audit_slates(8_000, slots=2).targets
    assert (target.weighting, target.condition, target.conclusion) == ("whole-slate", None, "better")


@pytest.mark.parametrize(("request_count", "slots", "weighting"), [(8_000, 5, "prefix"), (2_000, 5, "item-position")])
def test_a_fallback_weighting_gives_a_conclusion_only_once_declared(request_count, slots, weighting):
    report = audit_slates(request_count, slots)
    (target,) = report.targets
    assert target.weighting == weighting
    assert (target.conclusion, target.inconclusive_cause) == ("cannot-tell", "undeclared-weighting")
    assert "%" not in report.summary
    assert target.condition in report.summary
    assert f"--weighting {weighting}" in report.next_step
    assert f"Conditional estimate: it holds only if {target.condition}" in " ".join(str(report).split())

    declared = audit_slates(request_count, slots, weighting=weighting)
    assert declared.targets[0].lift == target.lift
    assert declared.targets[0].conclusion == "better"
    assert f"if {target.condition}" in declared.summary


def test_item_position_weights_need_a_lift_above_their_margin():
    log = World(7, n=5_000, click_rate=0.3).serve(LOGGING_POLICY, slots=2).table()
    prefix, item_position = (
        audit(log, "plackett-luce:temperature=0.9", weighting=weighting, workers=1).targets[0]
        for weighting in ("prefix", "item-position")
    )
    assert 0 < item_position.lift.low < 0.05 * item_position.baseline_value
    assert prefix.conclusion == "better"
    assert (item_position.conclusion, item_position.inconclusive_cause) == ("cannot-tell", "weighting-margin")


@pytest.mark.parametrize(
    ("options", "conclusion"),
    [
        ({}, "cannot-tell"),
        ({"weighting": "item-position"}, "better"),
        ({"where": {"position": 0}}, "better"),
        ({"where": {"position": 1}}, "cannot-tell"),
    ],
)
def test_a_flat_log_with_positions_needs_a_declared_weighting_beyond_the_first(options, conclusion):
    world = World(2, n=5_000, candidates=4, click_rate=0.3)
    log = world.serve(PlackettLuce(1.5), slots=2).flat()
    target = PolicyTarget(PlackettLuce(0.7), world.scores_table())
    assert audit(log, target, workers=1, **options).targets[0].conclusion == conclusion


def test_a_weighting_that_cannot_be_applied_is_an_error():
    world = World(2, n=500, candidates=4, click_rate=0.3)
    with pytest.raises(AuditError, match="prefix weights need each item's probability given the earlier slots"):
        audit(world.serve(LOGGING_POLICY, slots=2).flat(), "uniform", weighting="prefix", workers=1)
    lean_log = world.serve(EpsilonGreedy(0.5), slots=2, full_fraction=0.5).table()
    with pytest.raises(AuditError, match="item-position weights need full records"):
        audit(lean_log, "uniform", weighting="item-position", workers=1)


def test_the_summary_names_another_target_that_needs_a_click_model():
    world = World(6, n=4_000, click_rate=0.2, old_noise=0.5)
    distant_target = PolicyTarget(EpsilonGreedy(0), world.scores_table(-world.old_scores), name="distant")
    report = audit(world.serve(LOGGING_POLICY, slots=3).table(), ["plackett-luce:temperature=0.8", distant_target])
    assert [target.inconclusive_cause for target in report.targets] == [None, "undeclared-weighting"]
    assert "a conclusion for distant needs a click model" in report.summary
