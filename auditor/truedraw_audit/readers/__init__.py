"""Read files and in-memory tables into Arrow tables in the canonical schema.

A file format (JSON Lines, CSV, Parquet, ...) decodes bytes into columns, and a layout (native records, a flat log,
DSJSON, ...) converts columns to the canonical tables, so any layout can be stored in any file format.

In every `open_*` function, `source` is a path, a directory, a glob, a URL, "-" or an in-memory table, or a list of
those, and `columns` is the value of `--column`. Each raises `AuditError` if `source` is missing, is
empty or lacks a required column.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from truedraw_audit.core.source_protocol import Dialect, Projection, Source
from truedraw_audit.readers.layouts.base import Layout
from truedraw_audit.readers.layouts.column_mapping import Role, find_matching_columns
from truedraw_audit.readers.layouts.context_columns import FlatContexts
from truedraw_audit.readers.layouts.dsjson import Dsjson, has_labels, is_dsjson
from truedraw_audit.readers.layouts.examination import COLUMN_NAMES as EXAMINATION_COLUMN_NAMES
from truedraw_audit.readers.layouts.examination import ExaminationLayout
from truedraw_audit.readers.layouts.flat import FlatLog
from truedraw_audit.readers.layouts.flat_roles import LOG_ROLES
from truedraw_audit.readers.layouts.parallel_lists import LIST_ROLES
from truedraw_audit.readers.layouts.records import FIELD_NAMES, NativeLayout, is_native_layout
from truedraw_audit.readers.layouts.reward_events import REWARD_ROLES, FlatRewards
from truedraw_audit.readers.layouts.scores import Quantity, ScoresLayout, build_roles
from truedraw_audit.readers.layouts.side_columns import SideColumns, SideFileKind, get_side_file_kind
from truedraw_audit.readers.source import open_source

__all__ = [
    "open_contexts",
    "open_examination",
    "open_log",
    "open_predictions",
    "open_rewards",
    "open_scores",
    "open_table",
]


def open_log(source: object, projection: Projection, dialect: Dialect) -> Source:
    """Open a log. Its chunks have `decisions`, `rewards`, `served`, `closes` and `rejected`."""
    log_columns = {role: name for role, name in projection.columns.items() if not get_side_file_kind(role)}
    projection = replace(projection, columns=log_columns)

    def select_layout(columns: Sequence[str], partition_columns: tuple[str, ...], is_delimited: bool) -> Layout:
        if is_native_layout(columns):
            return NativeLayout(projection, partition_columns=partition_columns)
        if is_dsjson(columns) and not is_delimited and (has_labels(columns) or not projection.columns):
            return Dsjson(projection, partition_columns)
        return FlatLog(projection)

    requested_names = [*projection.columns.values(), *projection.fields, *projection.target_columns]
    requested_names += projection.reward_columns or ()
    header_names = [
        *_list_column_names([*LOG_ROLES.values(), *LIST_ROLES.values()]),
        *FIELD_NAMES,
        *filter(None, requested_names),
    ]
    return open_source(source, dialect, select_layout, header_names)


def open_rewards(
    source: object, dialect: Dialect, columns: Mapping[str, str] | None = None, reward_name: str | None = None
) -> Source:
    """Open a file of reward events. Its chunks have `rewards`, `closes` (with reward totals only) and `rejected`.

    If a flat file has a column called `reward_name`, that column holds the values.
    """
    side_columns = SideColumns.from_options("rewards", REWARD_ROLES, columns or {})

    def select_layout(columns: Sequence[str], partition_columns: tuple[str, ...], is_delimited: bool) -> Layout:
        if is_native_layout(columns):
            return NativeLayout(Projection(), subset="rewards")
        if reward_name and find_matching_columns(Role("number", (reward_name,)), columns):
            return FlatRewards(
                replace(side_columns, explicit_names={**side_columns.explicit_names, "value": reward_name})
            )
        return FlatRewards(side_columns)

    return open_source(
        source, dialect, select_layout, [*_list_column_names(REWARD_ROLES.values()), *side_columns.header_names]
    )


def open_contexts(source: object, dialect: Dialect) -> Source:
    """Open a `--reference` input. Its chunks have `decisions` with only `location` and `context`."""

    def select_layout(columns: Sequence[str], partition_columns: tuple[str, ...], is_delimited: bool) -> Layout:
        if is_native_layout(columns):
            return NativeLayout(Projection(), subset="contexts", partition_columns=partition_columns)
        return FlatContexts()

    return open_source(source, dialect, select_layout, _list_column_names(LOG_ROLES.values()))


def open_scores(source: object, dialect: Dialect, columns: Mapping[str, str] | None = None) -> Source:
    """Open a target's scores. Its chunks have `scores` and `rejected`."""
    return _open_item_values(source, dialect, columns, kind="scores", quantity="score")


def open_predictions(source: object, dialect: Dialect, columns: Mapping[str, str] | None = None) -> Source:
    """Open `--predictions`. Its chunks have `rejected`, and `scores` or, without a request id, `item_values`."""
    return _open_item_values(source, dialect, columns, kind="predictions", quantity="prediction")


def open_table(source: object, dialect: Dialect, columns: Mapping[str, str] | None = None) -> Source:
    """Open a table target. Its chunks have `item_values`, which are not normalized, and `rejected`."""
    return _open_item_values(source, dialect, columns, kind="table", quantity="probability")


def open_examination(source: object, dialect: Dialect) -> Source:
    """Open `--examination`. Its chunks have `rejected`, and `item_values` with `position` and `examination`."""
    return open_source(source, dialect, lambda *_: ExaminationLayout(), EXAMINATION_COLUMN_NAMES)


def _open_item_values(
    source: object, dialect: Dialect, columns: Mapping[str, str] | None, *, kind: SideFileKind, quantity: Quantity
) -> Source:
    roles = build_roles(quantity)
    layout = ScoresLayout(quantity, SideColumns.from_options(kind, roles, columns or {}))
    header_names = [*_list_column_names([*LOG_ROLES.values(), *roles.values()]), *layout.side_columns.header_names]
    return open_source(source, dialect, lambda *_: layout, header_names)


def _list_column_names(roles: Iterable[Role]) -> list[str]:
    return [name for role in roles for name in role.names]
