"""Estimate the treatment of an A/B test from the control's log, and compare that with its observed reward."""

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Never

from truedraw_audit.assessment.findings import find_first_failure
from truedraw_audit.commands.backtest.arms import build_arm_jobs, format_arm_name
from truedraw_audit.commands.backtest.comparison import ObservedArm, compare_arms, observe_treatment
from truedraw_audit.commands.backtest.options import BacktestOptions
from truedraw_audit.commands.backtest.result import Backtest
from truedraw_audit.commands.backtest.weighting_comparison import compare_weightings
from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.formatting import format_list
from truedraw_audit.core.option_model import document_options
from truedraw_audit.core.option_types import ClusterBy, DataSource, DecimalMark, EmptyReward, RewardMerge
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.pipeline.job import RequiredFields
from truedraw_audit.pipeline.metric_spec import MetricLike
from truedraw_audit.pipeline.preparation import prepare_log
from truedraw_audit.reward_models.regression import Regressor
from truedraw_audit.targets.spec import PolicyTarget, TargetLike, parse_targets


@document_options(BacktestOptions)
def backtest(
    source: DataSource,
    target: TargetLike | None = None,
    *,
    control: Mapping[str, Any] | None = None,
    treatment: Mapping[str, Any] | None = None,
    treatment_log: DataSource = None,
    treatment_rewards: DataSource = None,
    scores: DataSource = None,
    tolerance: str | float | None = None,
    columns: dict[str, str] | None = None,
    encoding: str | None = None,
    decimal: DecimalMark | None = None,
    time_format: str | None = None,
    surface: str | None = None,
    where: Mapping[str, Any] | None = None,
    since: str | datetime | None = None,
    until: str | datetime | None = None,
    sampled: bool = False,
    slots: int | None = None,
    rewards: DataSource = None,
    metrics: MetricLike | Sequence[MetricLike] = (),
    reward_name: str | None = None,
    reward_window: str | timedelta | None = None,
    as_of: str | datetime | None = None,
    reward_merge: RewardMerge = "sum",
    empty_reward: EmptyReward | None = None,
    lower_is_better: bool = False,
    propensities: str | None = None,
    assume_random: bool = False,
    predictions: DataSource = None,
    model: str | Regressor | None = None,
    features: str | Sequence[str] = (),
    weighting: str | None = None,
    examination: str | os.PathLike[str] | Sequence[float] | None = None,
    cluster_by: ClusterBy = "auto",
    confidence: float = 0.95,
    force: bool = False,
    fail_on: str | Sequence[str] = (),
    ignore: str | Sequence[str] = (),
    thresholds: dict[str, dict[str, float]] | None = None,
    config: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    memory: str | int | None = None,
    scratch: str | os.PathLike[str] | None = None,
    scheduler: Any = None,
    executor: Executor | None = None,
    chunk_bytes: int | None = None,
    buckets: int | None = None,
    progress: Callable[[float], None] | None = None,
    **unknown_options: Never,
) -> Backtest:
    """Estimate the treatment's value from the control's decisions, and compare it with its observed mean reward.

    The keywords are the flags of `truedraw backtest`, with underscores; those shared with `audit` accept the same
    values. The options for propensities, weighting and reward models apply only to the control.

    Args:
        source: The log of the control, and of the treatment unless `treatment_log` is set.
        target: The policy that the treatment served, in a form that `audit` accepts. The default is the policy in the
            treatment's records, applied to `scores` or else to the control's logged scores.
        control: Selects the control's decisions as `where` does, as in `{"model_version": "m-1"}`.
        treatment: Selects the treatment's decisions in the same way.
        treatment_log: The treatment's decisions, if they are not in `source`.
        treatment_rewards: Reward events stored outside `treatment_log`.
        scores: The treatment model's scores for the control's requests, if the arms ran different models.
        tolerance: The difference below which the backtest never fails, as a fraction or a percentage of the observed
            value. The default is a quarter of the observed lift, up to 5% of the observed value.

    Returns:
        The result. Its verdict is "fail" if a log fails its checks, or if the difference is significant and exceeds
        `tolerance`. Lifts of opposite signs never agree.

    Raises:
        AuditError: An option is unknown or invalid, an input is unreadable, or the arms overlap or aren't comparable.
    """
    options = BacktestOptions.from_arguments(locals())
    control_job, treatment_job = build_arm_jobs(options)
    with prepare_log(replace(treatment_job, required_fields=RequiredFields(propensities=False))) as (
        evaluator,
        target_roles,
    ):
        observed = observe_treatment(format_arm_name(treatment_job, options.treatment), evaluator, target_roles)
    if options.target is None:
        control_job = replace(control_job, targets=parse_targets([_build_logged_target(observed, options.scores)]))
    with prepare_log(control_job) as (evaluator, target_roles):
        if observed.fits and evaluator.results.evaluation_plan.row_count:
            uses_logged_scores = options.target is None and options.scores is None
            _validate_comparable(evaluator.results, observed.results, uses_logged_scores=uses_logged_scores)
        run_backtest = partial(
            compare_arms,
            target_roles=target_roles,
            control_name=format_arm_name(control_job, options.control),
            treatment=observed,
            tolerance=options.tolerance,
        )
        return compare_weightings(run_backtest(evaluator), evaluator, run_backtest)


def _build_logged_target(observed: ObservedArm, scores: DataSource) -> PolicyTarget:
    """Return the policy in the treatment's records, applied to `scores`."""
    if not observed.fits:
        failure = find_first_failure(observed.findings)
        raise AuditError(f"the treatment has no valid decision. {failure.message if failure else ''}".strip())
    policy = observed.results.get_single_policy()
    if policy is None:
        raise AuditError("the treatment's decisions don't all record one policy; narrow --treatment, or pass --target")
    if policy.kind == "explicit" and scores is None:
        raise AuditError(
            "the treatment logged explicit probabilities; pass those for the control's requests as --scores"
        )
    return PolicyTarget(policy, scores, "treatment")


def _validate_comparable(control: PassResults, treatment: PassResults, *, uses_logged_scores: bool) -> None:
    """Raise `AuditError` unless the control's estimate and the treatment's mean measure the same quantity."""
    if uses_logged_scores and treatment.has_model_version_outside(control):
        raise AuditError(
            "the treatment ran another model version, so pass --scores: that model's scores for the control's "
            "requests, which truedraw export --requests writes"
        )
    slot_counts = sorted({control.evaluation_plan.slot_count, treatment.evaluation_plan.slot_count})
    if len(slot_counts) > 1:
        raise AuditError(
            f"the arms have up to {slot_counts[0]} and {slot_counts[1]} slots; add --slots {slot_counts[0]}"
        )
    if control.unit != treatment.unit:
        raise AuditError(
            f"the control's values are per {control.unit} and the treatment's per {treatment.unit}; both logs must be "
            "flat, or neither"
        )
    reward_names = sorted({name for results in (control, treatment) if (name := results.metric.reward_name)})
    if len(reward_names) > 1:
        raise AuditError(f"the arms log different rewards, {format_list(reward_names)}; both must use the same reward")
