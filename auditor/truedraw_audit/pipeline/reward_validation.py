"""Stops a run that would add rewards of different kinds."""

from truedraw_audit.aggregates.log_scope import LogScope
from truedraw_audit.aggregates.scan import Scan
from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.formatting import format_list
from truedraw_audit.core.hashing import MISSING
from truedraw_audit.core.source_protocol import Source
from truedraw_audit.diagnostics.column_roles import find_event_type_columns
from truedraw_audit.pipeline.job import Job
from truedraw_audit.pipeline.metric_files import split_reward_name
from truedraw_audit.pipeline.sources import Sources
from truedraw_audit.readers.column_usage import get_column_usage


def describe_reward_names(sources: Sources, file_index: int | None) -> str:
    """Return where the reward names of a metric's file or the log come from, as the subject of an error message."""
    rewards = sources.rewards if file_index is None else sources.metric_files[file_index]
    if rewards is None:
        return sources.log.name
    name_columns = get_column_usage(rewards).columns_by_role.get("name")
    suffix = f" (column {format_list([repr(name) for name in name_columns])})" if name_columns else ""
    return f"{sources.log.name} with {rewards.name}{suffix}" if file_index is None else f"{rewards.name}{suffix}"


def validate_reward_kinds(scan: Scan, scope: LogScope, job: Job, sources: Sources) -> None:
    """Raise `AuditError` if a metric would add events that nothing shows to be of one kind."""
    if not scan.rewards:
        return
    if sources.rewards is not None:
        _validate_unnamed_events(scan, scope, sources.log, sources.rewards)
    _validate_metric_files(scan, scope, job, sources.metric_files)
    if scan.reward_columns and (columns := find_event_type_columns(scan.reward_columns.table)):
        files = [source for kind, source in sources.side_files if kind == "rewards"]
        rewards = next((file for file in files if columns[0] in get_column_usage(file).unused_columns), files[0])
        raise AuditError(
            f"{rewards.name}: events of one request differ in the column {columns[0]!r}, so it may hold several event "
            f"types, which would be added; pass --column rewards.name={columns[0]} and choose with --reward-name, or "
            "--column rewards.name= to add them"
        )


def _validate_metric_files(scan: Scan, scope: LogScope, job: Job, files: list[Source]) -> None:
    """Raise `AuditError` if the unnamed events of a metric's file are of several kinds, or serve as two rewards."""
    reward_names: dict[tuple[object, ...], str | None] = {}
    for metric_scope in scope.metrics:
        metric = metric_scope.metric
        if metric.file_index is None:
            continue
        name_hashes = metric_scope.attribution_rules.name_hashes
        if all(split_reward_name(scan.dictionaries["name"].get_text_by_hash(key) or "")[1] for key in name_hashes):
            continue
        file = files[metric.file_index]
        _validate_value_columns(file, "path=")
        value_columns = get_column_usage(file).columns_by_role.get("value", [])
        other_name = reward_names.setdefault(
            (job.metric_files[metric.file_index].key, *value_columns), metric.reward_name
        )
        if other_name != metric.reward_name:
            raise AuditError(
                f"{file.name}: its events have no name, so they would count as both {other_name!r} and "
                f"{metric.reward_name!r}; give the file a name column, or a value column for each reward"
            )


def _validate_unnamed_events(scan: Scan, scope: LogScope, log: Source, rewards: Source) -> None:
    for metric_scope in scope.metrics:
        name_hashes = metric_scope.attribution_rules.name_hashes
        scans = {key: reward_scan for key, reward_scan in scan.rewards.items() if key[1] in name_hashes}
        log_count = sum(reward_scan.row_count - reward_scan.side_file_count for reward_scan in scans.values())
        unnamed_count = sum(reward_scan.side_file_count for key, reward_scan in scans.items() if key[1] == MISSING)
        if log_count and unnamed_count:
            raise AuditError(
                f"{log.name} has rewards of its own, and those of --rewards {rewards.name} have no name, so the two "
                "would be added; give the file a name column and choose with --reward-name, or name its rows "
                f"{metric_scope.metric.reward_name!r} if both are the same kind of reward"
            )
        if unnamed_count:
            _validate_value_columns(rewards, "--rewards ")


def _validate_value_columns(rewards: Source, option: str) -> None:
    usage = get_column_usage(rewards)
    descriptions = [f"a {name!r} column" for name in usage.columns_by_role.get("value", [])]
    if "value" in usage.partial_roles:
        descriptions.append("no value column")
    if len({description.casefold() for description in descriptions}) > 1:
        raise AuditError(
            f"{option}{rewards.name}: one file has {descriptions[0]} and another has {descriptions[1]}, so unlike "
            "rewards may be added; give each file a name column and choose with --reward-name, or rename the value "
            "columns alike"
        )
