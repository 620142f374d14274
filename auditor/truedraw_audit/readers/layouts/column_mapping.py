"""Map a flat file's column names to roles."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from truedraw_audit.core.errors import AuditError
from truedraw_audit.readers.column_reader import ColumnRef
from truedraw_audit.readers.converters.json import Kind
from truedraw_audit.readers.layouts.base import MissingColumnError

MAX_COLUMNS = 2_000
_MAX_LISTED_COLUMNS = 12


@dataclass(frozen=True)
class Role:
    """The value type of a column's role, and the column names that are recognized for it."""

    kind: Kind
    names: tuple[str, ...]


ITEM = Role("id", ("item_id", "item", "action", "action_id", "arm"))
REQUEST = Role("id", ("request_id",))
SURFACE = Role("id", ("surface",))
POSITION = Role("id", ("position",))
TIMESTAMP = Role("time", ("timestamp",))


@lru_cache(4096)
def normalize_column_name(name: str) -> str:
    """Return `name` case-folded, without whitespace, underscores, hyphens and zero-width characters."""
    return re.sub(r"[\s_\ufeff\u200b-]", "", name).casefold()


def find_matching_columns(role: Role, columns: Sequence[str]) -> list[str]:
    normalized_names = set(map(normalize_column_name, role.names))
    return [column for column in columns if normalize_column_name(column) in normalized_names]


def match_roles(
    roles: Mapping[str, Role], columns: Sequence[str], remediation: str = "rename one"
) -> dict[str, ColumnRef]:
    """Return the column of each role that has one.

    Raises:
        AuditError: Two columns match one role. The message ends with `remediation`, formatted with `role`.
    """
    references = {}
    for key, role in roles.items():
        matches = find_matching_columns(role, columns)
        if len(matches) > 1:
            raise AuditError(
                f"both {matches[0]!r} and {matches[1]!r} could be the {key} column; {remediation.format(role=key)}"
            )
        if matches:
            references[key] = ColumnRef(matches[0], role.kind)
    return references


def resolve_column(name: str, kind: Kind, columns: Sequence[str], purpose: str) -> ColumnRef:
    """Return the column called `name` or, for `a.b`, the field `b` of the column `a`.

    Raises:
        MissingColumnError: No column matches. `purpose` follows the name in the message.
        AuditError: No column matches exactly, and several match after normalization.
    """
    parts = name.split(".")
    for part_count in range(len(parts), 0, -1):
        root = ".".join(parts[:part_count])
        exact_matches = [column for column in columns if column == root]
        matches = exact_matches or find_matching_columns(Role(kind, (root,)), columns)
        if len(matches) > 1:
            raise AuditError(
                f"both {matches[0]!r} and {matches[1]!r} could be {name!r}; give its exact name, or rename one"
            )
        if matches:
            return ColumnRef(matches[0], kind, path=tuple(parts[part_count:]))
    raise MissingColumnError(f"no column {name!r} {purpose}; {describe_columns(columns)}")


def describe_columns(columns: Sequence[str]) -> str:
    """List `columns` for an error message. In a file with no header they are data values, which are never quoted."""
    listed_columns = columns[:_MAX_LISTED_COLUMNS]
    if not columns or not all(re.fullmatch(r"[^\W\d][^@\n]{0,60}", column) for column in listed_columns):
        return "it does not appear to have a header that names its columns"
    suffix = ", ..." if len(columns) > _MAX_LISTED_COLUMNS else ""
    return f"its columns are {', '.join(map(repr, listed_columns))}{suffix}"


def list_remaining_columns(columns: Sequence[str], used_columns: Collection[str]) -> list[str]:
    """Return the columns that are not in `used_columns` and whose name is unique."""
    if len(columns) > MAX_COLUMNS:
        raise AuditError(f"{len(columns):,} columns exceed the limit of {MAX_COLUMNS:,} columns; export fewer")
    return [column for column in columns if column not in used_columns and columns.count(column) == 1]
