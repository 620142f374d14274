import re

import pytest

from tests.auditor.assessment.item_targets import audit_targets, build_target
from tests.auditor.estimators.reference import build_item_table, build_three_item_log
from truedraw_audit import TableTarget, audit


@pytest.mark.parametrize(
    ("names", "options", "summary_pattern", "next_step"),
    [
        (
            ["good"],
            {},
            r"good beats the logging policy by [\d.]+% \([\d.]+% to [\d.]+%\)\.",
            "Take good to an A/B test",
        ),
        (["fair", "good"], {}, r"good beats .*\. It beats every other target significantly\.", "Take good"),
        (
            ["near-good", "good"],
            {},
            r".*good beats .* first of 2 targets, but is not shown to beat .*good\.",
            "Take",
        ),
        (["poor"], {}, r"poor is worse than the logging policy by [\d.]+% \([\d.]+% to [\d.]+%\)\.", "Don't"),
        (["poor", "worst"], {}, r"Every target is worse than the logging policy\.", "Don't"),
        (["poor", "worst", "unsupported"], {}, r"Every target that passed is worse .* for unsupported: .*", "Don't"),
        (["same"], {}, r"same has the same value as the logging policy, to within 0\.5%\.", "differs more"),
        (
            ["good"],
            {"baseline": "column:name=propensity"},
            r"good beats column by [\d.]+% \([\d.]+% to [\d.]+%\)\.",
            "Take good",
        ),
        (["good"], {"baseline": build_target("unsupported")}, r".* It is the baseline, so no target has a .*", ""),
        (["unsupported"], {}, r"There is no estimate for unsupported: .* did not explore enough \(coverage\)\.", ""),
        (["good"], {"ignore": ["drift"]}, r"good beats .* The settings ignore drift\.", "Take good"),
        ([], {}, r"The log passed every check that was run\.", "Add --target"),
    ],
)
def test_the_summary_claims_only_what_the_conclusions_support(names, options, summary_pattern, next_step):
    report = audit_targets(*names, **options)
    assert re.fullmatch(summary_pattern, report.summary)
    assert next_step in report.next_step


def test_the_summary_separates_inconclusive_targets_from_worse_ones():
    report = audit_targets("close", "poor", log=build_three_item_log(3_000, rates=(0.1, 0.25, 0.4)))
    lift = report.targets[0].relative_lift
    assert report.summary == (
        "The comparison of close with the logging policy is inconclusive. "
        f"The estimated lift is {lift.value:+.1%} ({lift.low:+.1%} to {lift.high:+.1%}). poor is worse."
    )
    assert "truedraw plan" in report.next_step


@pytest.mark.parametrize("name", ["fair", "poor"])
def test_the_summary_has_the_digits_of_the_scorecard(name):
    report = audit_targets(name)
    lift = report.targets[0].relative_lift
    near_end, far_end = sorted((abs(lift.low), abs(lift.high)))
    assert f"by {abs(lift.value):.1%} ({near_end:.1%} to {far_end:.1%})." in report.summary


def test_a_lift_over_a_baseline_near_zero_is_not_a_percentage():
    log = build_three_item_log(20_000)
    report = audit_targets("good", log=log.assign(reward=log["reward"] - 0.16))
    assert report.summary.startswith(f"good beats the logging policy by {report.targets[0].lift.value:.3g} (")


def test_a_warning_that_fail_on_escalates_is_not_reported_as_an_invalid_log():
    log = build_three_item_log(20_000)
    log.loc[:1, "propensity"] = 7.0
    assert audit_targets("good", log=log).next_step.endswith("Read the warning below first.")
    summary = audit_targets("good", log=log, fail_on="warn").summary
    assert summary == "There is a warning that --fail-on makes a failure (invalid-propensity)."


def test_estimated_propensities_give_no_conclusion_without_assume_random():
    log = build_three_item_log(20_000).drop(columns="propensity")
    unconfirmed = audit_targets("good", log=log, propensities="counts")
    assert unconfirmed.summary == "good has an estimate, but no conclusion can be drawn."
    assert "--assume-random" in unconfirmed.next_step
    assert audit_targets("good", log=log, propensities="counts", assume_random=True).targets[0].conclusion == "better"


def test_the_summary_recommends_a_significant_gain_over_a_higher_but_noisy_estimate():
    log = build_three_item_log(3_000, seed=1, logger=(0.6, 0.38, 0.02), rates=(0.3, 0.5, 0.45))
    targets = [
        TableTarget(build_item_table("probability", probabilities), name)
        for name, probabilities in {"distant": [0, 0, 1], "near": [0.5, 0.48, 0.02]}.items()
    ]
    report = audit(log, targets, thresholds={"effective-sample-size": {"fail": 10.0}}, workers=1)
    assert [(target.rank, target.conclusion) for target in report.targets] == [(1, "cannot-tell"), (2, "better")]
    assert report.summary.endswith("distant has a better estimate, but its lift is inconclusive.")
    assert "Take near" in report.next_step
