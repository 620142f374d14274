"""Write a log's joined impressions, or its requests alone, as Parquet."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from itertools import chain
from typing import Any, Never

from truedraw_audit.aggregates.weightings import PositionBasedWeighting
from truedraw_audit.assessment.check_runner import run_checks
from truedraw_audit.assessment.findings import find_first_failure, get_next_step
from truedraw_audit.assessment.selection import EstimatorSelection
from truedraw_audit.assessment.weighting_selection import select_estimators
from truedraw_audit.commands.export.columns import (
    CARRIED_COLUMNS,
    ExportColumn,
    list_impression_columns,
    list_request_columns,
    validate_column_names,
)
from truedraw_audit.commands.export.field_columns import MAX_FIELD_COLUMNS, build_field_columns
from truedraw_audit.commands.export.gating import list_impression_checks, list_request_checks
from truedraw_audit.commands.export.options import ExportOptions
from truedraw_audit.commands.export.parquet_writer import resolve_output_path, write_parquet
from truedraw_audit.commands.export.result import Export
from truedraw_audit.commands.export.tables import build_schema, build_tables, select_impressions, select_requests
from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.formatting import format_count
from truedraw_audit.core.option_model import document_options
from truedraw_audit.core.option_types import DataSource, DecimalMark, EmptyReward, RewardMerge
from truedraw_audit.core.version import VERSION
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.engine.sizing import plan_workers
from truedraw_audit.pipeline.job import Job, RequiredFields, as_list
from truedraw_audit.pipeline.metric_spec import MetricLike
from truedraw_audit.pipeline.preparation import prepare_log
from truedraw_audit.pipeline.sources import get_visible_fields
from truedraw_audit.reports.models import Finding, get_worst_status
from truedraw_audit.targets.spec import TargetLike


@document_options(ExportOptions)
def export(
    source: DataSource,
    out: str | os.PathLike[str],
    targets: TargetLike | Iterable[TargetLike] = (),
    *,
    requests: bool = False,
    overwrite: bool = False,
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
) -> Export:
    """Write a log's deduplicated impressions, joined with their rewards, or only its requests, to a Parquet file.

    The keywords are the flags of `truedraw export`, with underscores; those shared with `audit` accept the same values.

    Args:
        source: The log: a path, directory, glob, URL, DataFrame or Arrow table, or a list of those.
        out: The Parquet file to write. It must be outside the input.
        targets: Target policies, in a form that `audit` accepts. Each adds a column of importance weights.
        requests: Write one row per request, with no rewards or sampled items. With a `scores` column added, the file
            can be a target's `scores=PATH`. Options for targets, rewards, propensities and slots are then rejected.
        overwrite: Replace `out` if it exists.

    Returns:
        The result. If the log fails a validity check, the verdict is "fail" and nothing is written unless `force=True`.

    Raises:
        AuditError: An option is unknown or invalid, an input is unreadable, or `out` can't be written.
    """
    return _run_export(ExportOptions.from_arguments(locals()))


def _run_export(options: ExportOptions) -> Export:
    requests = options.requests
    required_fields = RequiredFields(
        propensities=not requests, rewards=not requests, features=True, other_columns=not requests
    )
    job = replace(Job.from_options(options, options.targets), required_fields=required_fields)
    specs = filter(None, [*job.targets, job.propensity_spec])
    policy_sources = [source for spec in specs for source in (spec.scores, spec.table)]
    inputs = [*as_list(job.log), *job.reward_locations, *policy_sources, options.config]
    path = resolve_output_path(options.out, inputs, options.overwrite)

    with prepare_log(job, CARRIED_COLUMNS) as (evaluator, target_roles):
        results = evaluator.results
        decision_count = results.evaluation_plan.row_count
        is_position_based = results.options.weighting == PositionBasedWeighting.name
        if is_position_based and target_roles.target_count and results.evaluation_plan.slot_count > 1:
            raise AuditError("export can't write position-based weights; pass --weighting item-position or prefix")
        if requests and decision_count and not results.surface.request_id_count:
            raise AuditError("scores are matched by request id, and the log has none; add --column request_id=NAME")
        checks = list_request_checks(has_rows=decision_count > 0) if requests else list_impression_checks()
        selection = select_estimators(evaluator, target_roles, checks)
        findings = run_checks(evaluator, selection, checks).list_problems(results)
        columns = []
        omitted_field_count = 0
        written_row_count = None
        if decision_count and (options.force or not find_first_failure(findings)):
            columns = _list_columns(results, selection, requests)
            if not requests:
                field_columns = build_field_columns(results)
                columns += field_columns.columns
                omitted_field_count = field_columns.omitted_count
            validate_column_names(columns)
            metric_count = len(results.scope.metrics)
            select_rows = select_requests if requests else partial(select_impressions, metric_count=metric_count)
            selections = chain.from_iterable(map(select_rows, results.state_cache.iter_buckets()))
            worker_count, _ = plan_workers(job.resources, remote_worker_count=None)
            with build_tables(selections, columns, worker_count) as tables:
                written_row_count = write_parquet(
                    path, build_schema(columns), tables, _build_metadata(results, findings)
                )
    summary, next_step = _format_summary(results, findings, options, written_row_count)
    if omitted_field_count:
        summary += (
            f" Only the {MAX_FIELD_COLUMNS} most frequent context fields and features have columns, which omits "
            f"{omitted_field_count:,}; export --requests has them all as JSON."
        )
    return Export(
        verdict=get_worst_status(finding.status for finding in findings),
        summary=summary,
        next_step=next_step,
        options=results.options,
        findings=findings,
        kind="requests" if requests else "impressions",
        path=options.out,
        written=written_row_count is not None,
        rows=written_row_count or 0,
        decisions=decision_count,
        set_aside=results.decisions.row_count - decision_count,
        columns={column.name: column.description for column in columns},
    )


def _list_columns(results: PassResults, selection: EstimatorSelection, requests: bool) -> list[ExportColumn]:
    if requests:
        return list_request_columns(results, get_visible_fields(results.options, results.format))
    estimands = [selection.get_estimand(index) for index in range(selection.target_roles.target_count)]
    return list_impression_columns(results, estimands)


def _build_metadata(results: PassResults, findings: list[Finding]) -> dict[str, str]:
    """Return the Parquet metadata. It includes the verdict, because the file is read without the command's output."""
    return {
        "truedraw.version": VERSION,
        "truedraw.verdict": get_worst_status(finding.status for finding in findings),
        "truedraw.findings": ",".join(dict.fromkeys(finding.code for finding in findings)),
        "truedraw.options": results.options.model_dump_json(exclude_defaults=True),
    }


def _format_summary(
    results: PassResults, findings: list[Finding], options: ExportOptions, written_row_count: int | None
) -> tuple[str, str]:
    """Return the result's `summary` and `next_step`. `written_row_count` is None if no file was written."""
    failure = find_first_failure(findings)
    decision_count = results.evaluation_plan.row_count
    if written_row_count is None:
        assert failure is not None
        next_step = get_next_step(failure)
        if decision_count:
            next_step += " To write the file anyway, add --force."
        return f"Nothing was written: the log fails on {failure.code}.", next_step
    row_noun = "request" if options.requests else "impression"
    summary = f"Wrote {format_count(written_row_count, row_noun)} to {options.out}"
    if failure:
        return f"{summary}, but the log fails on {failure.code}, so the file is unreliable.", get_next_step(failure)
    if not options.requests:
        if written_row_count != decision_count:
            summary += f", from {format_count(decision_count, results.unit)}"
        return f"{summary}.", "" if results.specs else "For a column of a policy's importance weights, add --target."
    lean_record_count = decision_count - results.profile.row_counts.full
    columns_to_add = "a list column scores, with your model's score for each candidate,"
    if lean_record_count == decision_count:
        summary += ". The log has no candidates, so you must supply them"
        columns_to_add = "list columns candidates and scores"
    elif lean_record_count:
        summary += f". {lean_record_count:,} are lean records, so you must supply their candidates"
    next_step = f"Add {columns_to_add} and save it. Then audit the log with --target greedy:scores=THAT_FILE."
    return f"{summary}.", next_step
