"""Finds the column of each role in a flat log."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.source_protocol import Projection
from truedraw_audit.readers.column_reader import ColumnRef
from truedraw_audit.readers.layouts.base import MissingColumnError
from truedraw_audit.readers.layouts.column_mapping import (
    ITEM,
    POSITION,
    REQUEST,
    SURFACE,
    TIMESTAMP,
    Role,
    find_matching_columns,
    match_roles,
    normalize_column_name,
    resolve_column,
)
from truedraw_audit.readers.layouts.parallel_lists import LIST_ROLES, has_list_names

LOG_ROLES = {
    "item": ITEM,
    "propensity": Role("number", ("propensity", "propensity_score", "pscore", "action_prob", "action_probability")),
    # As an alternative to `propensity`: conditional on the earlier slots, so that a request's rows form one slate.
    "conditional_propensity": Role("number", ("conditional_propensity",)),
    "reward": Role("number", ("reward", "click", "clicked")),
    "request_id": REQUEST,
    "user_id": Role("id", ("user_id",)),
    "position": POSITION,
    "timestamp": TIMESTAMP,
    "model_version": Role("id", ("model_version",)),
    "n_eligible": Role("number", ("n_eligible",)),
    "sample_weight": Role("number", ("sample_weight",)),
    # The probability that the row was kept, as an alternative to `sample_weight`. Its name alone doesn't identify it.
    "sample_rate": Role("number", ()),
    # The number of identical impressions that the row stands for. Its name alone doesn't identify it.
    "count": Role("number", ()),
    "surface": SURFACE,
}
# Names that identify a role if no column has one of its standard names.
FALLBACK_ROLES = {"user_id": Role("id", ("visitor_id",)), "sample_weight": Role("number", ("sampling_weight",))}
# The other columns of an exported slate.
_SLATE_ROLES = {
    "position": Role("id", ("slot",)),
    "pinned": Role("number", ("pinned",)),
    "slate_reward": Role("number", ("slate_reward",)),
}
_AMBIGUITY_REMEDIATION = "choose with --column {role}=NAME"


def get_overridden_roles(projection: Projection) -> dict[str, str]:
    """Return the roles that are not read from the log, each with the option that replaces it."""
    options = {}
    if not projection.propensities:
        options["propensity"] = "--propensities"
    if not projection.rewards:
        options["reward"] = "--rewards"
    elif projection.reward_columns is not None:
        options["reward"] = "--metric"
    return options


def resolve_roles(
    columns: Sequence[str], projection: Projection, inferred_columns: Mapping[str, str]
) -> dict[str, ColumnRef]:
    """Return the column of each role: from `--column` if it is given there, and otherwise by name."""
    overridden_roles = get_overridden_roles(projection)
    roles_by_normalized_name = {normalize_column_name(role): role for role in LOG_ROLES}
    explicit_names = {}
    for role, name in projection.columns.items():
        if normalize_column_name(role) not in roles_by_normalized_name:
            raise AuditError(f"--column has no role {role!r}; the roles are {', '.join(LOG_ROLES)}")
        explicit_names[roles_by_normalized_name[normalize_column_name(role)]] = name
    references = {}
    for role, name in explicit_names.items():
        try:
            if name:
                references[role] = resolve_column(name, LOG_ROLES[role].kind, columns, f"for --column {role}")
        except MissingColumnError:
            # With --rewards, `--column reward=NAME` may name a column of that file.
            if role != "reward" or role not in overridden_roles or not projection.has_side_files:
                raise
    used_columns = {reference.column for reference in references.values()}
    remaining_columns = [column for column in columns if column not in used_columns]
    remaining_roles = {key: role for key, role in LOG_ROLES.items() if key not in explicit_names}
    # An overridden role is not read, so several matching columns are not an error.
    for key in overridden_roles:
        if key in remaining_roles and (matches := find_matching_columns(remaining_roles.pop(key), remaining_columns)):
            references[key] = ColumnRef(key if key in matches else matches[0], "number")
    references |= match_roles(remaining_roles, remaining_columns, _AMBIGUITY_REMEDIATION)
    if explicit_names.get("sample_rate") and explicit_names.get("sample_weight"):
        raise AuditError("--column has both sample_rate and sample_weight; pass one of them")
    fallback_roles = dict(FALLBACK_ROLES)
    if "item" not in references and has_list_names(columns):
        fallback_roles |= LIST_ROLES
    absent_roles = {key: role for key, role in fallback_roles.items() if key not in {*references, *explicit_names}}
    # Whether a column holds lists is known only from the sample, which decodes it like the role's scalars.
    for key, reference in match_roles(absent_roles, remaining_columns, _AMBIGUITY_REMEDIATION).items():
        references[key] = replace(reference, kind=LOG_ROLES[key].kind)
    for role, name in inferred_columns.items():
        if name in columns:
            references[role] = ColumnRef(name, LOG_ROLES[role].kind)
    if "propensity" in references and not explicit_names.get("conditional_propensity"):
        references.pop("conditional_propensity", None)
    if "conditional_propensity" in references:
        if explicit_names.get("propensity") and references["propensity"] != references["conditional_propensity"]:
            raise AuditError("--column has both propensity and conditional_propensity; pass one of them")
        # The same key as a marginal propensity, and before the other, so that a list in that column is decoded.
        references = {"propensity": references["conditional_propensity"]} | {
            role: reference for role, reference in references.items() if role != "propensity"
        }
        slate_roles = {key: role for key, role in _SLATE_ROLES.items() if key not in {*references, *explicit_names}}
        references |= match_roles(slate_roles, remaining_columns)
    if "sample_rate" in references:
        references.pop("sample_weight", None)
    return references
