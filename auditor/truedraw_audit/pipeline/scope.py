"""Resolves the surface, the metrics' rewards and the cutoff time from the scan. An ambiguous choice is an error."""

from dataclasses import replace
from datetime import timedelta

from truedraw_audit.aggregates.log_scope import LogScope, MetricScope
from truedraw_audit.aggregates.scan import RewardScan, Scan, SurfaceScan
from truedraw_audit.core.arrays import SECOND
from truedraw_audit.core.errors import AuditError, NoDecisionsError
from truedraw_audit.core.formatting import format_duration, format_list, format_timestamp
from truedraw_audit.core.hashing import MISSING
from truedraw_audit.core.merging import merge_all
from truedraw_audit.core.metrics import DEFAULT_REWARD_NAME, BaseMetric
from truedraw_audit.core.schema import REWARD_PREFIX, Format
from truedraw_audit.joins.encoding import LOG_ROLE
from truedraw_audit.joins.reward_adjustments import ObservationPeriod
from truedraw_audit.joins.rewards import AttributionRules
from truedraw_audit.pipeline.job import Job
from truedraw_audit.pipeline.metric_files import split_reward_name
from truedraw_audit.pipeline.reward_validation import describe_reward_names
from truedraw_audit.pipeline.sources import Sources

# Without --as-of, the log ends at this quantile of the reward times, so that a few wrong clocks don't move its end.
_END_QUANTILE = 0.999
_DECISION_QUANTILE_COUNT = 129

# Keyed by the hashes of the events' surface and name.
type _RewardScans = dict[tuple[int, int], RewardScan]


def resolve_scope(scan: Scan, job: Job, sources: Sources) -> LogScope:
    """Resolve which decisions and rewards of a scanned log are evaluated.

    Raises:
        AuditError: If the surface or a reward is missing or ambiguous, or the cutoff time leaves no decision.
    """
    options = job.options
    source_name = sources.log.name
    surface_key = _resolve_surface(scan, options.surface, source_name)
    surface = scan.surfaces.get(surface_key, SurfaceScan())
    as_of = round(options.as_of.timestamp() * SECOND) if options.as_of else None
    metric_scopes = tuple(_resolve_metric(scan, surface_key, metric, as_of, job, sources) for metric in job.metrics)
    cutoff_times = [_compute_cutoff_time(surface, metric_scope, source_name) for metric_scope in metric_scopes]
    cutoff_time = min((time for time in cutoff_times if time is not None), default=None)
    metric_scopes = tuple(_add_observation_period(surface, scope, cutoff_time) for scope in metric_scopes)
    return LogScope(surface_key=surface_key, surface=surface, metrics=metric_scopes, cutoff_time=cutoff_time)


def _add_observation_period(surface: SurfaceScan, metric_scope: MetricScope, cutoff_time: int | None) -> MetricScope:
    rules = metric_scope.attribution_rules
    end_time = metric_scope.end_time
    if rules.window is not None or end_time is None or surface.selected_times is None:
        return metric_scope
    period = ObservationPeriod(
        end_time=end_time,
        last_decision_time=end_time if cutoff_time is None else min(end_time, cutoff_time),
        decision_time_quantiles=surface.selected_times.get_quantiles(_DECISION_QUANTILE_COUNT),
    )
    return replace(metric_scope, attribution_rules=replace(rules, observation_period=period))


def _get_name(scan: Scan, kind: str, name_hash: int) -> str | None:
    return None if name_hash == MISSING else scan.dictionaries[kind].get_text_by_hash(name_hash)


def _resolve_surface(scan: Scan, requested_name: str | None, source_name: str) -> int:
    if not scan.surfaces:
        if any(role == LOG_ROLE and record_type in ("decision", "") for role, record_type, _ in scan.rejected):
            return int(MISSING)
        raise NoDecisionsError(f"{source_name} holds no decisions")
    keys_by_name = {_get_name(scan, "surface", key) or "": key for key in scan.surfaces}
    names = format_list([name or '""' for name in sorted(keys_by_name)])
    if requested_name is not None and requested_name not in keys_by_name:
        raise NoDecisionsError(f"{source_name} has no surface {requested_name!r}; it has {names}")
    matching_keys = [
        key
        for name, key in keys_by_name.items()
        if requested_name in (None, name) and scan.surfaces[key].selected_count
    ]
    if len(matching_keys) > 1:
        raise AuditError(f"{source_name} holds several surfaces, {names}; choose one with --surface")
    if not matching_keys:
        raise NoDecisionsError(f"{source_name}: no decision matches --where, --since and --until")
    return matching_keys[0]


def _resolve_metric(
    scan: Scan, surface_key: int, metric: BaseMetric, as_of: int | None, job: Job, sources: Sources
) -> MetricScope:
    scans_by_name = _group_rewards_by_name(scan, surface_key, metric)
    inline_column = _get_inline_column(metric, job, sources.log.format)
    reward_name = metric.reward_name
    if not (inline_column and reward_name):
        reward_name = _resolve_reward_name(sorted(scans_by_name), metric, sources)
    reward_scans = scans_by_name.get(reward_name or "", {})
    times = merge_all(reward_scan.recent_times for reward_scan in reward_scans.values())
    times = times or merge_all(reward_scan.times for reward_scan in reward_scans.values())
    rules = AttributionRules(
        surface=surface_key,
        surfaces=tuple(scan.surfaces),
        name_hashes=tuple(sorted({name_hash for _, name_hash in reward_scans})),
        merge=metric.merge,
        window=None if metric.window is None else metric.window.value // timedelta(microseconds=1),
        as_of=as_of,
    )
    return MetricScope(
        metric=replace(metric, reward_name=reward_name),
        attribution_rules=rules,
        end_time=times.get_quantile(_END_QUANTILE) if times and as_of is None else as_of,
        inline_column=inline_column,
    )


def _get_inline_column(metric: BaseMetric, job: Job, log_format: Format) -> str | None:
    """Return the column of the decisions that holds the metric's rewards, or None if only events do."""
    if metric.file_index is not None or job.rewards is not None or log_format == "records":
        return None
    if log_format == "flat" and metric.reward_name is not None:
        return REWARD_PREFIX + metric.reward_name
    return "rewards" if metric.reward_name in (None, DEFAULT_REWARD_NAME) else None


def _group_rewards_by_name(scan: Scan, surface_key: int, metric: BaseMetric) -> dict[str, _RewardScans]:
    """Return the events of the metric's source, except those of another surface with decisions."""
    scans_by_name: dict[str, _RewardScans] = {}
    # The unnamed events of a metric's own file are that metric's.
    default_name = (metric.file_index is not None and metric.reward_name) or DEFAULT_REWARD_NAME
    for (event_surface, name_hash), reward_scan in scan.rewards.items():
        file_index, name = split_reward_name(_get_name(scan, "name", name_hash) or "")
        is_on_surface = event_surface in (surface_key, MISSING) or event_surface not in scan.surfaces
        if is_on_surface and file_index == metric.file_index:
            scans_by_name.setdefault(name or default_name, {})[event_surface, name_hash] = reward_scan
    return scans_by_name


def _resolve_reward_name(names: list[str], metric: BaseMetric, sources: Sources) -> str | None:
    source_name = describe_reward_names(sources, metric.file_index)
    if metric.reward_name is None:
        if len(names) > 1:
            raise AuditError(
                f"{source_name} holds several rewards, {format_list(names)}; choose one with --reward-name, or "
                "several with --metric"
            )
        return next(iter(names), None)
    if metric.reward_name not in names:
        message = f"{source_name} has no reward named {metric.reward_name!r}; it has "
        message += format_list(names) or "no reward events"
        if metric.file_index is None and sources.log.format == "flat":
            message += "; --rewards replaces the log's reward columns, so to use both, give the file as a metric's path"
        raise AuditError(message)
    return metric.reward_name


def _compute_cutoff_time(surface: SurfaceScan, metric_scope: MetricScope, source_name: str) -> int | None:
    """Return the time of the last decision whose rewards have had their whole window to arrive."""
    rules = metric_scope.attribution_rules
    end_time = metric_scope.end_time
    if not surface.row_count or (rules.window is None and rules.as_of is None):
        return None
    metric = metric_scope.metric
    suffix = (
        f" (for the metric {metric.name!r}, whose window= overrides it)" if metric.name != DEFAULT_REWARD_NAME else ""
    )
    if surface.time_range is None or end_time is None:
        raise AuditError(
            f"{source_name}: --reward-window and --as-of need timestamps on the decisions and the rewards{suffix}"
        )
    cutoff_time = end_time - (rules.window or 0)
    if surface.time_range.low > cutoff_time:
        age = f"older than {format_duration(rules.window)}" if rules.window else "made"
        raise AuditError(
            f"{source_name}: no decision was {age} at {format_timestamp(end_time)}; change --reward-window or "
            f"--as-of{suffix}"
        )
    return cutoff_time
