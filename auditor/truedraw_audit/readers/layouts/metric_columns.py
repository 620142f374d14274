"""Select and read the reward columns of a flat log: its reward column, or the columns that metrics name."""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.metrics import DEFAULT_REWARD_NAME
from truedraw_audit.core.schema import REWARD_PREFIX, get_slate_reward_column
from truedraw_audit.core.source_protocol import Projection
from truedraw_audit.readers.column_reader import ColumnReader, ColumnRef
from truedraw_audit.readers.layouts.column_mapping import Role, match_roles, resolve_column


def select_metric_columns(
    projection: Projection, columns: Sequence[str], roles: Mapping[str, ColumnRef]
) -> dict[str, ColumnRef]:
    """Return the column of each of `projection.reward_columns`, and for slates any `slate_NAME` column.

    Raises:
        AuditError: A column is missing or has another role, or no metric uses `--column reward=NAME`.
    """
    if projection.reward_columns is None:
        return {}
    reward_column = projection.columns.get("reward")
    if reward_column and DEFAULT_REWARD_NAME not in projection.reward_columns and not projection.has_side_files:
        raise AuditError(
            f"no metric uses --column reward={reward_column}; remove the option, or add --metric {reward_column}"
        )
    selected = {}
    for name in projection.reward_columns:
        if name == DEFAULT_REWARD_NAME and "reward" in roles:
            reference = roles["reward"]
        else:
            reference = resolve_column(name, "number", columns, purpose="for the metric")
        for role, other in roles.items():
            if role not in ("reward", "slate_reward") and (other.column, other.path) == (
                reference.column,
                reference.path,
            ):
                raise AuditError(
                    f"the metric's column {name!r} is the {role} column; rename it, or pass --column {role}=NAME"
                )
        selected[REWARD_PREFIX + name] = reference
        if "conditional_propensity" in roles:
            slate_key = get_slate_reward_column(REWARD_PREFIX + name)
            selected |= match_roles({slate_key: Role("number", (f"slate_{name}",))}, columns)
    return selected


def read_rewards(reader: ColumnReader, projection: Projection) -> dict[str, pa.Array]:
    """Return each row's rewards by canonical column name, in the order of the metrics."""
    if not projection.rewards:
        return {}
    if projection.reward_columns is None:
        return {"rewards": reader.read_finite("reward", allow_booleans=True)}
    keys = [REWARD_PREFIX + name for name in projection.reward_columns]
    return {key: reader.read_finite(key, allow_booleans=True) for key in keys}
