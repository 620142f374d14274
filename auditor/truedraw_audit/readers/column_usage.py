"""Report which columns an opened source reads, and assign roles that were inferred from its data."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.schema import COLUMN_PREFIX, UNMAPPED_PREFIXES
from truedraw_audit.core.source_protocol import ColumnUsage, Source
from truedraw_audit.readers.chunks import ReadPlan
from truedraw_audit.readers.layouts.column_mapping import normalize_column_name
from truedraw_audit.readers.layouts.context_columns import CONTEXT_PREFIX
from truedraw_audit.readers.layouts.flat import FlatLog
from truedraw_audit.readers.layouts.side_columns import SideFileKind, get_side_file_kind
from truedraw_audit.readers.source import FileSet


def get_column_usage(source: Source) -> ColumnUsage:
    """Return the usage of a flat source's columns. It is empty for records and DSJSON."""
    columns_by_role: dict[str, dict[str, None]] = {}
    role_sets = []
    unused_columns: dict[str, None] = {}
    for plan in _list_flat_plans(source):
        layout = plan.layout
        if isinstance(layout, FlatLog):
            layout = replace(layout, projection=replace(layout.projection, whole_context=False))
        references = replace(plan, layout=layout).select_fields()
        references = {key: value for key, value in references.items() if not key.startswith(UNMAPPED_PREFIXES)}
        roles = [key for key in references if not key.startswith((COLUMN_PREFIX, CONTEXT_PREFIX))]
        role_sets.append(set(roles))
        for role in roles:
            columns_by_role.setdefault(role, {})[".".join([references[role].column, *references[role].path])] = None
        used_columns = {reference.column for reference in references.values()}
        unused_columns |= dict.fromkeys(column for column in plan.columns if column not in used_columns)
    return ColumnUsage(
        columns_by_role={role: list(columns) for role, columns in columns_by_role.items()},
        partial_roles=frozenset(role for role in columns_by_role if not all(role in roles for roles in role_sets)),
        unused_columns=list(unused_columns),
    )


def assign_roles(source: Source, columns: Mapping[str, str]) -> Source:
    """Return the flat log `source` with `columns`, from role to column name, in each file that has that column.

    The input is not opened again, because a pipe or an Arrow stream can be read only once.
    """
    assert isinstance(source, FileSet)
    plans = {}
    for plan in _list_flat_plans(source):
        assert isinstance(plan.layout, FlatLog)
        layout = replace(plan.layout, inferred_columns={**plan.layout.inferred_columns, **columns})
        plans[id(plan)] = replace(plan, layout=layout)
    return replace(source, files=tuple(replace(file, plan=plans[id(file.plan)]) for file in source.files))


def validate_column_options(
    columns: Mapping[str, str], log: Source, side_files: Sequence[tuple[SideFileKind, Source]]
) -> None:
    """Raise `AuditError` for an entry of `columns`, the value of `--column`, that applies to no input."""
    flat_side_files = [(kind, source) for kind, source in side_files if source.format == "flat"]
    side_columns = {
        normalize_column_name(column)
        for _, source in flat_side_files
        for role_columns in get_column_usage(source).columns_by_role.values()
        for column in role_columns
    }
    log_columns = {normalize_column_name(column) for plan in _list_flat_plans(log) for column in plan.columns}
    for key, name in columns.items():
        if kind := get_side_file_kind(key):
            if kind not in dict(flat_side_files):
                raise AuditError(f"--column {key}={name}: this run has no flat {kind} file; remove the option")
        elif normalize_column_name(name) in side_columns:
            continue
        elif log.format != "flat":
            raise AuditError(f"--column {key}={name} applies to a flat log or a side file, and none has that column")
        elif key == "reward" and name and not log_columns & set(map(normalize_column_name, (name, name.split(".")[0]))):
            raise AuditError(f"--column {key}={name}: neither the log nor the rewards file has that column")


def _list_flat_plans(source: Source) -> list[ReadPlan]:
    if not isinstance(source, FileSet) or source.format != "flat":
        return []
    return list({id(file.plan): file.plan for file in source.files}.values())
