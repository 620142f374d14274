import pytest

from truedraw_audit.reports.withholding import withhold_estimates


@pytest.mark.parametrize("force", [False, True])
def test_failed_target_has_no_conclusion_and_keeps_estimates_only_if_forced(build_report, force):
    failed_target = build_report().targets[1]
    result = withhold_estimates(failed_target, force)
    assert (result.conclusion, result.against_best, result.against_greedy) == (None, None, None)
    assert {(segment.verdict, segment.conclusion) for segment in result.segments} == {("fail", None)}
    estimate_fields = [result.estimates, result.lift, result.slots, result.evidence.clip_curve]
    estimate_fields += [result.segments[0].estimate, result.segments[0].lift]
    assert {bool(field) for field in estimate_fields} == {force}
    assert result.bounds == failed_target.bounds
    assert withhold_estimates(result, force) == result


def test_failed_segment_does_not_affect_the_rest_of_its_target(build_report):
    target = build_report().targets[0]
    failed_segment = target.segments[0].model_copy(update={"verdict": "fail"})
    result = withhold_estimates(target.model_copy(update={"segments": [failed_segment, target.segments[1]]}), False)
    assert (result.segments[0].estimate, result.segments[0].conclusion) == (None, None)
    assert result.segments[1] == target.segments[1]
    assert result.estimates == target.estimates
