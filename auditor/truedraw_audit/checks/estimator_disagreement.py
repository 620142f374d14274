"""`estimator-disagreement`: IPS, SNIPS and DR differ by more than sampling error."""

from truedraw_audit.aggregates.support import DesignMomentsAggregator
from truedraw_audit.checks.base import Check, CheckedTarget, CheckResult, Thresholds
from truedraw_audit.core.formatting import format_number, format_percent
from truedraw_audit.diagnostics.disagreement import EstimatorDifference, compute_estimator_differences
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.estimators.doubly_robust import DR
from truedraw_audit.estimators.inverse_propensity import IPS

_REMEDIATION = "Explain the mean weight before using any estimate: see coverage and propensity-calibration."


def _find_significant(differences: list[EstimatorDifference], thresholds: Thresholds) -> EstimatorDifference | None:
    for difference in differences:
        if difference.relative > thresholds["warn"] and difference.z > thresholds["z"]:
            return difference
    return None


def check_target(results: PassResults, target: CheckedTarget, thresholds: Thresholds) -> CheckResult:
    if not target.fit.can_compute(IPS):
        return CheckResult("skipped", f"There is no IPS estimate under {target.estimand.weighting.name} weights.")
    differences = compute_estimator_differences(target.fit)
    # The design variance can only make a difference insignificant, so its pass runs only if there is one.
    has_design_variance = results.evaluation_plan.slot_count == 1 and results.profile.row_counts.recomputed
    if has_design_variance and _find_significant(differences, thresholds):
        differences = compute_estimator_differences(target.fit, results[DesignMomentsAggregator(target.estimand)])
    if difference := _find_significant(differences, thresholds):
        return CheckResult(
            "warn",
            f"{difference.first.name.upper()} and {difference.second.name.upper()} differ by "
            f"{format_percent(difference.relative)}, more than sampling error. The mean weight is "
            f"{format_number(target.fit.mean_weight)}: propensities may be wrong, or support missing.",
            value=difference.relative,
            threshold=thresholds["warn"],
            cause="mean-weight",
            next_step=_REMEDIATION,
        )
    max_difference = differences[0].relative if differences else 0.0
    names = "IPS, SNIPS and DR" if target.fit.can_compute(DR) else "IPS and SNIPS"
    text = f"{names} differ by at most {format_percent(max_difference)}, which is small or within sampling error."
    return CheckResult("pass", text, value=max_difference, threshold=thresholds["warn"])


CHECK = Check(
    "estimator-disagreement",
    "informational",
    purpose=(
        "Compares IPS, SNIPS and DR. They differ when the mean weight is not 1, so this tests the propensities. "
        "Agreement is weak evidence, and a difference between DM and DR tests the reward model, not the log."
    ),
    rule="It warns where a difference exceeds {warn:.0%} of the value and {z} paired standard errors.",
    causes="Wrong propensities, missing support, or large weights that the log has not yet sampled.",
    remediation=_REMEDIATION,
    thresholds={"warn": 0.05, "z": 2.58},
    check_target=check_target,
)
