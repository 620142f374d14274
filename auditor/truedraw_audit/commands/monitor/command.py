"""Audit each complete day of a log once, compare it with earlier days, and accumulate the targets' lifts."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any, Never

from truedraw_audit.commands.monitor.digests import compute_series_digest
from truedraw_audit.commands.monitor.history import open_history
from truedraw_audit.commands.monitor.inputs import Inputs
from truedraw_audit.commands.monitor.options import MonitorOptions
from truedraw_audit.commands.monitor.result import Monitoring
from truedraw_audit.commands.monitor.result_builder import build_result
from truedraw_audit.commands.monitor.scheduler import Scheduler
from truedraw_audit.commands.monitor.series_layout import ACCUMULATED_WEIGHTINGS
from truedraw_audit.core.errors import AuditError, OptionError
from truedraw_audit.core.option_model import document_options
from truedraw_audit.core.option_types import ClusterBy, DataSource, DecimalMark, EmptyReward, RewardMerge
from truedraw_audit.pipeline.job import Job, as_list
from truedraw_audit.pipeline.metric_spec import MetricLike
from truedraw_audit.readers.globs import is_hidden
from truedraw_audit.readers.input_paths import is_read_by_source
from truedraw_audit.targets.spec import TargetLike


@document_options(MonitorOptions)
def monitor(
    source: DataSource,
    targets: TargetLike | Iterable[TargetLike] = (),
    *,
    history: str | os.PathLike[str],
    planned_days: int | None = None,
    grace_period: str | timedelta | None = None,
    holidays: str | date | Sequence[str | date] = (),
    known_changes: str | date | Sequence[str | date] = (),
    baseline: TargetLike | None = None,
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
    features: str | Sequence[str] = (),
    weighting: str | None = None,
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
) -> Monitoring:
    """Audit each complete UTC day that `history` lacks, and accumulate each target's lift over the days that passed.

    The keywords are the flags of `truedraw monitor`, with underscores. It waits for any other run on `history`.

    Args:
        source: The log: a path, directory, glob or URL, or a list of those.
        targets: One target policy or several, as for `audit`. Give a scoring function or an in-memory table a new
            `name` when it changes, so that a new series starts.
        since: The first day to audit and to accumulate. Stored days from then on are audited again for a new series.
        until: The day before which to stop.
        as_of: The time up to which the log is complete, so that a missing day fails. The default is the log's end.
        force: Not supported: a day that failed is never used.

    Returns:
        Every stored day, and each target's series. The verdict is "fail" if a day that this call audited failed.

    Raises:
        AuditError: An option is invalid, the log has no timestamps, or the history is unusable.
    """
    options = MonitorOptions.from_arguments(locals())
    job = Job.from_options(options, options.targets)
    job = replace(job, resources=job.resources.model_copy(update={"progress": None}))
    if job.targets and job.options.weighting not in (None, *ACCUMULATED_WEIGHTINGS):
        reason = f"monitor accumulates {', '.join(ACCUMULATED_WEIGHTINGS)} weights, got {job.options.weighting!r}"
        raise OptionError("weighting", reason, "--weighting")
    directory = Path(options.history).expanduser()
    _validate_history_location(directory, job.log)
    scope = job.options.model_dump(mode="json", include={"surface", "where"})
    with open_history(directory, scope) as stored:
        inputs = Inputs.from_job(job, options.grace_period.value if options.grace_period else None)
        state = stored.state
        state.holidays = sorted({*state.holidays, *options.holidays})
        state.known_changes = sorted({*state.known_changes, *options.known_changes})
        state.file_index = inputs.index_files(state.file_index)
        series_digests = [compute_series_digest(job, target) for target in job.targets]
        day_scheduler = Scheduler(inputs, stored, series_digests)
        day_scheduler.audit_days(day_scheduler.list_complete_days(), options.progress)
        result = build_result(inputs, stored, series_digests, options.planned_days)
        state.unreported_days = []
        stored.save_state()
    return result


def _validate_history_location(directory: Path, log: DataSource) -> None:
    paths = [os.fspath(path) for path in as_list(log) if isinstance(path, str | os.PathLike)]
    if not is_hidden(directory.name) and any(is_read_by_source(path, directory.resolve()) for path in paths):
        raise AuditError(f"--history {directory} is inside the log, so it would be read as records; choose another")
