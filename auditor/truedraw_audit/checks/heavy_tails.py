"""`heavy-tails`: a few large rewards could reverse the conclusion."""

import math

from truedraw_audit.aggregates.reward_tails import RewardTailAggregator
from truedraw_audit.aggregates.weighted_batch import Estimand
from truedraw_audit.checks.base import Check, CheckedTarget, CheckResult, Thresholds
from truedraw_audit.core.formatting import format_percent
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.diagnostics.reward_tails import TailRisk, TailRisks, compute_tail_risks, get_reward_tail_aggregator
from truedraw_audit.estimators.bias import LiftBias
from truedraw_audit.estimators.inference import EstimandFit

_REMEDIATION = (
    "Evaluate a bounded reward, such as conversions or revenue capped at a limit chosen in advance, or log for longer."
)


def list_target_aggregators(results: PassResults, estimand: Estimand) -> list[RewardTailAggregator]:
    aggregator = get_reward_tail_aggregator(results, estimand)
    return [aggregator] if aggregator else []


def _compute_margin(risk: TailRisk, thresholds: Thresholds) -> float:
    if risk.shape >= thresholds["shape"]:
        return math.inf
    return max(thresholds["margin"] * risk.max_effect, risk.unsampled_effect)


def check_target(results: PassResults, target: CheckedTarget, thresholds: Thresholds) -> CheckResult:
    if (risks := compute_tail_risks(results, target.fit)) is None:
        return CheckResult("pass", "The rewards take at most two values, so they have no tail.")
    return grade_tail_risks(risks, target.fit, thresholds)


def grade_tail_risks(risks: TailRisks, fit: EstimandFit, thresholds: Thresholds) -> CheckResult:
    lift_bias = LiftBias(-_compute_margin(risks.downward, thresholds), _compute_margin(risks.upward, thresholds))
    shape = max(risks.upward.shape, risks.downward.shape)
    if shape < thresholds["shape"]:
        rewards = fit.rewards
        mean_absolute_reward = rewards.pooled.absolute_sum / rewards[0].weighted_moments.weight
        max_effect = max(risks.upward.max_effect, risks.downward.max_effect) / mean_absolute_reward
        text = (
            f"One reward moves the lift by at most {format_percent(max_effect)} of the mean reward. A conclusion must "
            f"hold with {thresholds['margin']:g} more such rewards against it."
        )
        unsampled_effect = max(risks.upward.unsampled_effect, risks.downward.unsampled_effect) / mean_absolute_reward
        if unsampled_effect > thresholds["margin"] * max_effect:
            text += (
                f" The rewards are too few to rule out a heavy tail, so it must also hold if that moves the lift by "
                f"{format_percent(unsampled_effect)}."
            )
        return CheckResult("pass", text, value=shape, threshold=thresholds["shape"], lift_bias=lift_bias)
    if math.isinf(lift_bias.low) and math.isinf(lift_bias.high):
        consequence = "the lift's sign can't be established"
    else:
        consequence = f"a {'positive' if math.isinf(lift_bias.low) else 'negative'} lift can't be established"
    return CheckResult(
        "warn",
        f"The rewards are heavy-tailed, with a Pareto shape of {shape:.2f}. A few large rewards that the log has not "
        f"sampled could outweigh the rest, so {consequence}, and the intervals may be too narrow.",
        value=shape,
        threshold=thresholds["shape"],
        cause="heavy-tail",
        next_step=_REMEDIATION,
        lift_bias=lift_bias,
    )


CHECK = Check(
    "heavy-tails",
    "sample_size",
    purpose=(
        "Tests whether a few large rewards could reverse a conclusion. It takes the rewards that raise the lift and "
        "those that lower it, and estimates the Pareto shape of each group's largest rewards by Hill's method."
    ),
    rule=(
        "It warns at a shape of {shape}, and a conclusion that this group opposes is withheld. Otherwise a conclusion "
        "must hold with {margin:g} times the largest opposing reward's effect as a margin, and under every "
        "generalized Pareto tail of shape 0.7 to 0.85 that a likelihood-ratio test at 1% doesn't reject. Two-valued "
        "rewards pass, and a group whose maximum occurs 5 times counts as bounded."
    ),
    causes="Revenue, bets or durations that a few users dominate.",
    remediation=_REMEDIATION,
    thresholds={"shape": 0.7, "margin": 2},
    check_target=check_target,
    list_target_aggregators=list_target_aggregators,
    reads_rewards=True,
)
