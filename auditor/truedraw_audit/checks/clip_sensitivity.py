"""`clip-sensitivity`: how much clipping the weights would change IPS."""

from truedraw_audit.checks.base import Check, CheckedTarget, CheckResult, Thresholds
from truedraw_audit.core.formatting import format_number, format_percent
from truedraw_audit.diagnostics.clipping import compute_clip_curve, get_weight_histogram_aggregator
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.estimators.inverse_propensity import IPS


def check_target(results: PassResults, target: CheckedTarget, thresholds: Thresholds) -> CheckResult:
    if not target.fit.can_compute(IPS):
        return CheckResult("skipped", f"There is no IPS estimate under {target.estimand.weighting.name} weights.")
    *curve, unclipped = compute_clip_curve(results, target.fit)
    if not any((point.clipped_mass or 0) > 1e-12 for point in curve):
        text = f"No weight exceeds {format_number(curve[0].clip or 0)}, so clipping changes nothing."
        return CheckResult("pass", text, value=0.0)
    # Only relative changes are stated, because findings are shown even when the estimates are withheld.
    changes = [(point.value or 0) / unclipped.value - 1 if unclipped.value else 0.0 for point in curve]
    descriptions = [
        f"{format_percent(point.clipped_mass or 0)} at {format_number(point.clip or 0)} (IPS {change:+.0%})"
        for point, change in zip(curve, changes, strict=True)
    ]
    text = f"Clipping would remove this fraction of the weight: {', '.join(descriptions)}."
    return CheckResult("pass", text, value=max(map(abs, changes)))


CHECK = Check(
    "clip-sensitivity",
    "informational",
    purpose="Shows the change in IPS, and the weight removed, with clips of 5, 10, 20 and sqrt(row count).",
    rule=(
        "It never warns. In a valid epsilon-greedy log most of a new policy's weight is above 20, so clipping changes "
        "IPS substantially."
    ),
    causes="Large weights, wherever the target favours items that the logging policy rarely shows.",
    remediation="Use the unclipped estimate. If its variance is too high, log more: clipping trades variance for bias.",
    check_target=check_target,
    list_target_aggregators=lambda results, estimand: [get_weight_histogram_aggregator(results, estimand)],
)
