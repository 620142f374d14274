"""Apply `--column` to a side file: rewards, scores, predictions or a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Self, get_args

from truedraw_audit.core.errors import AuditError
from truedraw_audit.readers.column_reader import ColumnRef
from truedraw_audit.readers.layouts.base import MissingColumnError
from truedraw_audit.readers.layouts.column_mapping import (
    Role,
    describe_columns,
    match_roles,
    normalize_column_name,
    resolve_column,
)

type SideFileKind = Literal["rewards", "scores", "predictions", "table"]

SIDE_FILE_KINDS: tuple[str, ...] = get_args(SideFileKind.__value__)


def get_side_file_kind(option_key: str) -> str | None:
    """Return "rewards" for the `--column` key "rewards.value", and None for a key that names a role of the log."""
    prefix, separator, _ = option_key.partition(".")
    return prefix.lower() if separator and prefix.lower() in SIDE_FILE_KINDS else None


@dataclass(frozen=True)
class SideColumns:
    """The `--column` options that apply to one kind of side file. Both mappings are from role to column name."""

    kind: SideFileKind
    # From `--column KIND.ROLE=NAME`. An empty name disables the role.
    explicit_names: Mapping[str, str] = field(default_factory=dict)
    # From `--column ROLE=NAME`. It applies only if the file has no column of a standard name for the role.
    fallback_names: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def from_options(cls, kind: SideFileKind, roles: Mapping[str, Role], options: Mapping[str, str]) -> Self:
        """Select from `options`, all of `--column`. A role is named by its key or by any of its standard names."""
        keys_by_name = {normalize_column_name(name): key for key, role in roles.items() for name in (*role.names, key)}
        explicit_names = {}
        fallback_names = {}
        for option_key, name in options.items():
            if get_side_file_kind(option_key) == kind:
                role_name = option_key.partition(".")[2]
                if (key := keys_by_name.get(normalize_column_name(role_name))) is None:
                    raise AuditError(f"--column has no role {option_key!r}; the {kind} roles are {', '.join(roles)}")
                explicit_names[key] = name
            elif name and (key := keys_by_name.get(normalize_column_name(option_key))):
                fallback_names[key] = name
        return cls(kind, explicit_names, fallback_names)

    @property
    def header_names(self) -> list[str]:
        return [name for name in (*self.explicit_names.values(), *self.fallback_names.values()) if name]

    def match_roles(self, roles: Mapping[str, Role], columns: Sequence[str]) -> dict[str, ColumnRef]:
        """Return the column of each of `roles` that has one."""
        references = {
            key: resolve_column(name, role.kind, columns, purpose=f"for --column {self.kind}.{key}")
            for key, role in roles.items()
            if (name := self.explicit_names.get(key))
        }
        remaining_columns = [column for column in columns if column not in self.explicit_names.values()]
        remaining_roles = {key: role for key, role in roles.items() if key not in self.explicit_names}
        references |= match_roles(remaining_roles, remaining_columns, f"choose with --column {self.kind}.{{role}}=NAME")
        for key, role in remaining_roles.items():
            if key not in references and key in self.fallback_names:
                try:
                    references[key] = resolve_column(self.fallback_names[key], role.kind, remaining_columns, purpose="")
                except MissingColumnError:
                    continue
        return references

    def require_roles(
        self, roles: Mapping[str, Role], references: Mapping[str, ColumnRef], columns: Sequence[str]
    ) -> None:
        """Raise `MissingColumnError` for the first of `roles` that is not in `references`."""
        for key, role in roles.items():
            if key not in references:
                raise MissingColumnError(
                    f"no {key} column; name one {' or '.join(role.names)}, or pass --column {self.kind}.{key}=NAME; "
                    f"{describe_columns(columns)}"
                )
