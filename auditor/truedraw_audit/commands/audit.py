"""Validate a log and, if it passes, estimate the value of target policies."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from datetime import datetime, timedelta
from typing import Any, Never

from truedraw_audit.assessment.check_runner import run_checks
from truedraw_audit.assessment.day_segments import compare_day_segments
from truedraw_audit.assessment.report_builder import build_report
from truedraw_audit.assessment.weighting_selection import select_estimators
from truedraw_audit.checks import CHECKS
from truedraw_audit.commands.audit_options import AuditOptions
from truedraw_audit.core.option_model import document_options
from truedraw_audit.core.option_types import ClusterBy, DataSource, DecimalMark, EmptyReward, RewardMerge
from truedraw_audit.pipeline.job import Job
from truedraw_audit.pipeline.metric_spec import MetricLike
from truedraw_audit.pipeline.preparation import prepare_log
from truedraw_audit.reports import Report
from truedraw_audit.reports.log_models import DayReport
from truedraw_audit.reward_models.regression import Regressor
from truedraw_audit.targets.spec import TargetLike


@document_options(AuditOptions)
def audit(
    source: DataSource,
    targets: TargetLike | Iterable[TargetLike] = (),
    *,
    baseline: TargetLike | None = None,
    title: str | None = None,
    by: str | None = None,
    clip: float | None = None,
    reward_cap: float | None = None,
    reference: DataSource = None,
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
) -> Report:
    """Validate a log, and estimate the value of each target policy that the log supports.

    The keywords are the flags of `truedraw audit`, with underscores. A DataFrame or an Arrow table can replace a file.

    Args:
        source: The log: a path, directory, glob, URL, DataFrame, Arrow table or mapping of columns, or a list of those.
        targets: One target policy or several. Each is a string as `--target` takes it, a policy on the logged scores,
            a `PolicyTarget`, a `TableTarget`, or an array of shape (rows, items) or (rows, items, positions). With
            none, only the log is checked.
        baseline: The policy that lifts are relative to, in the form of a target. The default is the logging policy.
        columns: A flat log's column for each role, as in `{"reward": "bought"}`.
        where: The accepted values of each field, as in `{"country": ["DE", "FR"], "new_user": True}`.
        model: The reward model to fit: "gradient-boosting", or a regressor with `fit` and `predict`.
        scheduler: A Dask scheduler's address, or a `distributed.Client`.

    Returns:
        The report. A failed audit raises no exception: its report has the verdict "fail".

    Raises:
        AuditError: The audit could not run, because an option is unknown or invalid, or an input is unreadable.
    """
    options = AuditOptions.from_arguments(locals())
    with prepare_log(Job.from_options(options, options.targets)) as (evaluator, target_roles):
        checks = list(CHECKS.values())
        selection = select_estimators(evaluator, target_roles, checks)
        findings = run_checks(evaluator, selection, checks)
        days: list[DayReport] = []
        if options.by == "day" and not target_roles.target_count:
            days, findings = compare_day_segments(evaluator.results, findings)
        return build_report(evaluator, selection, findings).model_copy(update={"title": options.title, "days": days})
