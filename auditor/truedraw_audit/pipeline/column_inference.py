"""Keeps a flat log's unrecognized columns from changing an estimate silently.

A column gets a role, with a note in the report, where the data leave no doubt. Otherwise the run stops and names it.
"""

from collections.abc import Collection
from typing import NamedTuple

from truedraw_audit.aggregates.hash_sample import HashSample
from truedraw_audit.aggregates.profile import Profile
from truedraw_audit.aggregates.unmapped_columns import RewardGroupSamples
from truedraw_audit.core.column_hints import POSITION_NAMES, SAMPLING_NAMES, match_name
from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.metrics import PRIMARY_METRIC_INDEX
from truedraw_audit.diagnostics.column_roles import find_position_columns, find_weight_columns
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.diagnostics.repeated_draws import find_randomization_unit
from truedraw_audit.pipeline.count_expansion import reject_unmapped_counts
from truedraw_audit.pipeline.job import Job
from truedraw_audit.pipeline.sources import Sources
from truedraw_audit.readers.column_usage import assign_roles, get_column_usage
from truedraw_audit.readers.layouts.column_mapping import normalize_column_name

# Up to this fraction of rows may share a request id by accident, as when a retry draws again.
_MAX_SHARED_FRACTION = 0.01


class _InferredRole(NamedTuple):
    role: str
    column: str
    # Completes "The column ... was read as ..., because".
    evidence: str


def assign_table_position(job: Job, sources: Sources) -> None:
    """If a table has positions and the log has none, use the log's only column that is named like a position."""
    tables = [*sources.tables.values(), *filter(None, [sources.predictions])]
    usage = get_column_usage(sources.log)
    names = [name for name in usage.unused_columns if match_name(POSITION_NAMES, name)]
    is_position_open = "position" not in usage.columns_by_role and not _is_configured(job, "position")
    if is_position_open and len(names) == 1 and any(len(table.positions) > 1 for table in tables):
        _assign(sources, [_InferredRole("position", names[0], "a table has positions")])


def assign_inferred_roles(job: Job, sources: Sources, results: PassResults, retained_columns: Collection[str]) -> bool:
    """Give `sources.log` the roles that `results` establish, and return whether the log must be read again.

    Raises:
        AuditError: A column may have a role that would change the estimate, or a target needs missing positions.
    """
    if sources.log.format != "flat":
        return False
    known_roles = get_column_usage(sources.log).columns_by_role.keys()
    profile = results.profile
    samples = results.surface.unmapped_columns
    requests = samples.requests if samples else None
    reward_groups = samples.reward_groups if samples and samples.reward_groups else profile.reward_groups
    inferred = []
    if "position" not in known_roles and not _is_configured(job, "position"):
        inferred.append(_infer_position(job, sources.log.name, profile, requests))
    weight_roles = ("sample_weight", "sample_rate")
    if reward_groups and not any(role in known_roles or _is_configured(job, role) for role in weight_roles):
        inferred.append(_infer_weight(sources.log.name, reward_groups))
    if reward_groups and "count" not in known_roles and not _is_configured(job, "count"):
        reject_unmapped_counts(sources.log.name, reward_groups, profile.metrics[PRIMARY_METRIC_INDEX].rewards.pooled)
    is_user_id_open = "user_id" not in sources.inferred_roles and not _is_configured(job, "user_id")
    if requests and is_user_id_open and not job.options.propensities:
        is_user_id_read = bool(sources.scorers) or "user_id" in (*job.fields, *retained_columns)
        inferred.append(_infer_user(sources.log.name, requests, is_fixed="user_id" in known_roles and is_user_id_read))
    new_roles = [role for role in inferred if role and role.role not in sources.inferred_roles]
    if new_roles:
        _assign(sources, new_roles)
    return bool(new_roles)


def _is_configured(job: Job, role: str) -> bool:
    return normalize_column_name(role) in map(normalize_column_name, job.options.columns)


def _assign(sources: Sources, roles: list[_InferredRole]) -> None:
    sources.log = assign_roles(sources.log, {role.role: role.column for role in roles})
    sources.scanned[0] = (sources.scanned[0][0], sources.log)
    for role, column, evidence in roles:
        sources.inferred_roles.add(role)
        sources.notes.append(
            f"The column {column!r} was read as {role}, because {evidence}; --column {role}=NAME overrides that."
        )


def _infer_position(job: Job, source_name: str, profile: Profile, requests: HashSample | None) -> _InferredRole | None:
    columns = find_position_columns(requests.table) if requests else []
    certain = [column for column in columns if column.numbers_each_request and match_name(POSITION_NAMES, column.name)]
    if len(certain) == 1:
        return _InferredRole("position", certain[0].name, "it numbers the rows of each request")
    ranking_spec = next((spec for spec in (*job.checked_specs, job.propensity_spec) if spec and spec.policy), None)
    has_slates = profile.row_counts.shared_request > _MAX_SHARED_FRACTION * profile.row_counts.used
    if ranking_spec is None or not (has_slates or columns):
        return None
    problem = "requests have several rows but no position" if has_slates else "there is no position column"
    if columns:
        problem += f", though {' or '.join(repr(column.name) for column in columns)} could be one"
    raise AuditError(
        f"{source_name}: {problem}, so {ranking_spec.name} would score every row as the top slot; pass --column "
        f"position={columns[0].name if columns else 'NAME'}, or --column position= if each row is a draw of one item"
    )


def _infer_weight(source_name: str, reward_groups: RewardGroupSamples) -> _InferredRole | None:
    columns = find_weight_columns(reward_groups)
    if not columns:
        return None
    column = max(columns, key=lambda column: (match_name(SAMPLING_NAMES, column.name), column.depends_on_reward))
    role = "sample_rate" if column.is_rate else "sample_weight"
    if column.depends_on_reward and match_name(SAMPLING_NAMES, column.name):
        return _InferredRole(role, column.name, "it shows that rows with no reward were downsampled")
    raise AuditError(
        f"{source_name}: the column {column.name!r} looks like a sampling {'rate' if column.is_rate else 'weight'}, "
        f"and ignoring one biases every estimate; pass --column {role}={column.name} to use it, or --column "
        "sample_weight= if the rows were not sampled"
    )


def _infer_user(source_name: str, requests: HashSample, *, is_fixed: bool) -> _InferredRole | None:
    """With `is_fixed`, the run reads the values of the log's own user_id, so another column can't replace it."""
    unit = find_randomization_unit(requests.table)
    if unit is None:
        return None
    if is_fixed:
        raise AuditError(
            f"{source_name}: draws repeat within each value of {unit.column!r}, also between users; pass --column "
            f"user_id={unit.column} to cluster by it, or --column user_id=user_id if it depends on the item"
        )
    return _InferredRole("user_id", unit.column, "draws repeat within its values, so intervals are clustered by it")
