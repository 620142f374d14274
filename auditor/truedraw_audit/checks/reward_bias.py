"""`reward-bias`: rewards that were excluded, lost or repeated, weighted as the target weights them."""

import math

from truedraw_audit.checks.base import Check, CheckedTarget, CheckResult, Thresholds
from truedraw_audit.core.formatting import format_count, format_list, format_percent
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.diagnostics.reward_bias import RewardBias, compute_reward_biases, list_reward_bias_aggregators
from truedraw_audit.estimators.bias import LiftBias
from truedraw_audit.reports.models import Status

_REMEDIATION = "Fix the faults that the log's warnings name, even where they affect few rows."
# A bias warns above this fraction of the half-width of the estimate's interval.
_MIN_RELATIVE_BIAS = 0.5


def _describe_fault(results: PassResults, bias: RewardBias) -> str:
    if bias.kind == "unknown":
        return f"{format_count(bias.count, results.unit)} with an unknown reward"
    if bias.kind == "malformed":
        return format_count(bias.count, "unreadable row")
    if bias.kind == "unvalued":
        return "almost no reward in the target's highest-weight rows"
    adjectives = {"uncredited": "unattributed", "lost": "lost or unmatched"}
    return format_count(max(bias.count, 1), f"{adjectives.get(bias.kind, bias.kind)} reward")


def check_target(results: PassResults, target: CheckedTarget, thresholds: Thresholds) -> CheckResult:
    biases = compute_reward_biases(results, target.fit)
    if not biases:
        return CheckResult("pass", "No reward was excluded, lost or repeated.", value=0.0, threshold=thresholds["warn"])
    biases.sort(key=lambda bias: (-bias.missing_value, bias.lift_bias.low - bias.lift_bias.high))
    missing_value = sum(bias.missing_value for bias in biases)
    lift_bias = sum((bias.lift_bias for bias in biases), LiftBias())
    interval = target.fit.compute_interval(target.fit.model_free_estimator, results.options.confidence)
    fraction = missing_value / (abs(interval.value) + missing_value) if missing_value else 0.0
    # A log with constant rewards has no interval.
    half_width = (interval.high - interval.low) / 2 if interval.high > interval.low else 0.0
    max_shift = max(-lift_bias.low, lift_bias.high)
    min_warned_bias = max(_MIN_RELATIVE_BIAS * half_width, thresholds["warn"] * abs(interval.value))

    status: Status = "pass"
    if fraction > thresholds["fail"] and missing_value > half_width:
        status = "fail"
    elif fraction > thresholds["fail"] or max(missing_value, max_shift) > min_warned_bias:
        status = "warn"
    text = f"The log has {format_list([_describe_fault(results, bias) for bias in biases])}."
    if missing_value:
        text += f" With the target's weights, about {format_percent(fraction)} of its value may be missing."
    if status != "fail" and math.isinf(max_shift):
        text += " The absent rewards are specific to some items, so they may be larger than any in the log."
    elif status != "fail" and (mean_reward := abs(target.fit.rewards.mean)):
        text += (
            f" The lift could be wrong by up to {format_percent(max_shift / mean_reward)} of the mean reward, which "
            "the conclusion allows for."
        )
    is_problem = status != "pass"
    return CheckResult(
        status,
        text,
        value=fraction,
        threshold=thresholds["fail" if status == "fail" else "warn"],
        cause=biases[0].kind if is_problem else None,
        next_step=_REMEDIATION if is_problem else None,
        lift_bias=lift_bias,
    )


CHECK = Check(
    "reward-bias",
    "validity",
    purpose=(
        "Weights the rewards that were unattributed, unreadable, empty, lost or repeated as the target weights their "
        "decisions. Under 1% of a log's rewards can be half of a target's value."
    ),
    rule=(
        "It fails where the missing value exceeds both {fail:.0%} of the target's value and the half-width of its "
        "interval. It warns where it exceeds only the first, or where the possible bias exceeds both {warn:.0%} and "
        "half of that half-width. Whatever "
        "the status, a conclusion must hold with and without those rewards. An unreadable value is taken as the mean "
        "nonzero reward; but unless every reward is 1, values that are concentrated on some items may have any size, "
        "and rule out the conclusion that they oppose. The rewards of excluded or erased decisions, beyond those of "
        "a random "
        "sample, count as lost. Rewards whose decision is unknown are assumed to fill the highest-weight rows, at "
        "twice the "
        "log's rate; they count as missing value only if those rows have almost no reward."
    ),
    causes=(
        "A fault that is specific to the items that the target favors, such as a new widget that formats ids "
        "differently."
    ),
    remediation=_REMEDIATION,
    thresholds={"warn": 0.01, "fail": 0.05},
    check_target=check_target,
    list_target_aggregators=list_reward_bias_aggregators,
    reads_rewards=True,
)
