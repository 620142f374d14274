"""The columns of an export. Each is defined once, with its type, its description and the function for its values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from truedraw_audit.aggregates.weighted_batch import Estimand, WeightedBatch
from truedraw_audit.commands.export import column_values
from truedraw_audit.commands.export.column_values import ColumnValues
from truedraw_audit.core.arrays import get_column
from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.schema import IDS, NUMBERS, TIME
from truedraw_audit.diagnostics.pass_results import PassResults

# The canonical columns that the join must keep for an export.
CARRIED_COLUMNS = ("request_id", "user_id", "context_json", "features")

_STRING = pa.string()
_FLOAT = pa.float64()


@dataclass(frozen=True)
class ExportColumn:
    name: str
    type: pa.DataType
    description: str
    get_values: Callable[[WeightedBatch], ColumnValues]


def list_request_columns(results: PassResults, context_fields: tuple[str, ...] | None) -> list[ExportColumn]:
    """Return the ranker's inputs, with no draws or rewards. `context_fields` limits the context, unless it is None."""
    columns = [*_list_identity_columns(results), _build_context_column(context_fields)]
    if not results.profile.row_counts.full:
        return columns
    return [
        *columns,
        ExportColumn(
            "candidates",
            IDS,
            "the candidates, in the logged order; null in a lean record",
            column_values.get_candidates,
        ),
        _copy_column("logged_scores", NUMBERS, "each candidate's logged score; null if ineligible", source="scores"),
        _copy_column("features", _STRING, "the record's features, as JSON"),
    ]


def list_impression_columns(results: PassResults, targets: Sequence[Estimand]) -> list[ExportColumn]:
    """Return the columns for which the log has data, with one column of importance weights for each of `targets`."""
    columns = [*_list_identity_columns(results), *_list_label_columns(results), *_list_draw_columns(results)]
    columns += _list_reward_columns(results)
    columns += [_build_weight_column(results, estimand) for estimand in targets]
    description = "the inverse probability that the decision was kept"
    columns.append(ExportColumn("sample_weight", _FLOAT, description, lambda rows: rows.batch.sample_weights))
    if results.profile.eligible_count_range:
        description = "the number of items eligible for the first draw"
        columns.append(ExportColumn("n_eligible", pa.int64(), description, lambda rows: rows.batch.n_eligible))
    if results.profile.row_counts.full and results.format != "flat":
        columns.append(ExportColumn("score", _FLOAT, "the item's logged score", column_values.get_item_scores))
    resolve_locations = partial(column_values.resolve_locations, results.locator)
    return [
        *columns,
        _build_context_column(),
        ExportColumn("source_file", _STRING, "the decision's file", lambda rows: resolve_locations(rows).files),
        ExportColumn("source_line", pa.int64(), "its line or row there", lambda rows: resolve_locations(rows).lines),
    ]


def validate_column_names(columns: Sequence[ExportColumn]) -> None:
    """Raise `AuditError` if a metric has the name of another column."""
    names = [column.name for column in columns]
    if duplicate_name := next((name for name in names if names.count(name) > 1), None):
        raise AuditError(
            f"the export already has a column {duplicate_name!r}; rename the metric with --metric NAME=REWARD"
        )


def _list_reward_columns(results: PassResults) -> list[ExportColumn]:
    """Return `reward` or, with `--metric`, a column for each base metric. A ratio has only those of its parts."""
    columns = []
    for index, scope in enumerate(results.scope.metrics):
        name = scope.metric.name if results.options.metrics else "reward"
        get_rewards = partial(column_values.get_item_rewards, index)
        columns.append(ExportColumn(name, _FLOAT, "the joined reward, deduplicated", get_rewards))
        if results.profile.metrics[index].unattributed_reward:
            description = "reward that names no drawn item; it is on the slate's last row"
            get_rewards = partial(column_values.get_slate_rewards, index)
            columns.append(ExportColumn(f"slate_{name}", _FLOAT, description, get_rewards))
    return columns


def _copy_column(name: str, data_type: pa.DataType, description: str, source: str | None = None) -> ExportColumn:
    """Return a column with the values of the canonical column `source`, which defaults to `name`."""
    return ExportColumn(name, data_type, description, lambda rows: get_column(rows.batch.table, source or name))


def _list_identity_columns(results: PassResults) -> list[ExportColumn]:
    columns = []
    if results.surface.request_id_count:
        columns.append(_copy_column("request_id", _STRING, "as logged"))
    surfaces = results.dictionaries.get("surface")
    if surfaces and (surface := surfaces.get_text_by_hash(results.scope.surface_key)):
        columns.append(ExportColumn("surface", _STRING, "as logged", lambda rows: pa.repeat(surface, len(rows.batch))))
    if results.surface.time_range:
        columns.append(_copy_column("timestamp", TIME, "the decision's time, in UTC", source="time"))
    if results.surface.user_id_count:
        columns.append(_copy_column("user_id", _STRING, "as logged"))
    return columns


def _list_label_columns(results: PassResults) -> list[ExportColumn]:
    columns = [
        ExportColumn("model_version", _STRING, "as logged", partial(column_values.get_labels, "model_version")),
        ExportColumn("policy", _STRING, "the logging policy, in --target syntax", column_values.format_policies),
        ExportColumn("position", _STRING, "as logged", partial(column_values.get_labels, "position")),
    ]
    return [column for column in columns if len(results.dictionaries.get(column.name, ())) > 1]


def _list_draw_columns(results: PassResults) -> list[ExportColumn]:
    item_column = ExportColumn("item_id", _STRING, "the item that was drawn", column_values.get_item_ids)
    # The prefixes keep other tools from reading these columns as logged propensities of single items.
    prefix = "estimated_" if results.options.propensities else ""
    description = "the logging policy's probability of this item"
    if results.evaluation_plan.slot_count <= 1:
        return [item_column, ExportColumn(f"{prefix}propensity", _FLOAT, description, lambda rows: rows.propensities)]
    return [
        ExportColumn("slot", pa.int32(), "the index in the slate, from 0", column_values.get_slot_indices),
        item_column,
        ExportColumn(
            f"{prefix}conditional_propensity",
            _FLOAT,
            f"{description}, given the earlier slots",
            lambda rows: rows.propensities,
        ),
        ExportColumn(
            "prefix_propensity",
            _FLOAT,
            f"{description} and all earlier ones",
            lambda rows: rows.propensities.cumprod(axis=1),
        ),
        ExportColumn(
            "pinned", pa.bool_(), "whether the item was pinned, not drawn", lambda rows: rows.batch.pinned_mask
        ),
    ]


def _build_weight_column(results: PassResults, estimand: Estimand) -> ExportColumn:
    weighting = f"{estimand.weighting.name} " if results.evaluation_plan.slot_count > 1 else ""
    return ExportColumn(
        f"weight_{results.specs[estimand.target].name}",
        _FLOAT,
        f"the target's {weighting}importance weight; null where it can't be evaluated",
        partial(column_values.get_importance_weights, estimand),
    )


def _build_context_column(fields: tuple[str, ...] | None = None) -> ExportColumn:
    return ExportColumn(
        "context", _STRING, "the context fields, as JSON", partial(column_values.encode_contexts, fields)
    )
