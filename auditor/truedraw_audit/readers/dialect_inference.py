"""Infer the read plan of a group of files from a sample of their first rows, independently of the chunk size."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import pyarrow as pa

from truedraw_audit.core.errors import AuditError, LocatedError
from truedraw_audit.core.locations import Locator
from truedraw_audit.core.source_protocol import Dialect
from truedraw_audit.readers.chunks import InputFile, PackedChunk, ReadPlan, prefix_errors, split_into_chunks
from truedraw_audit.readers.column_reader import ColumnRef, ValueFormat
from truedraw_audit.readers.converters.arrays import decode_dictionary, get_valid_mask, match_regex, to_mask
from truedraw_audit.readers.converters.duckdb_functions import evaluate_expression
from truedraw_audit.readers.converters.ids import is_float_formatted
from truedraw_audit.readers.converters.numbers import MISSING_PATTERN, infer_decimal_mark
from truedraw_audit.readers.converters.times import infer_date_format
from truedraw_audit.readers.file_formats.base import DecodedColumns
from truedraw_audit.readers.file_formats.json_lines import JsonLinesDecoder
from truedraw_audit.readers.layouts.base import MissingColumnError, SampledLayout
from truedraw_audit.readers.layouts.record_fields import OBJECT_FIELDS
from truedraw_audit.readers.layouts.request_copies import LOGGED_SCORES_KEY

SAMPLE_BYTES = 2**18
# The chunk size when searching for a key or a nested field, which may require reading the whole input.
_SEARCH_CHUNK_BYTES = 16 * SAMPLE_BYTES
_JOIN_KEYS = ("item", "request_id", "user_id", "event_id")


def infer_read_plan(group: list[InputFile], dialect: Dialect) -> tuple[ReadPlan, bool]:
    """Assign one plan to every file of `group`.

    Returns:
        The plan, and whether the files have any rows.

    Raises:
        AuditError: A required column or nested field is missing, or the sample cannot be decoded.
    """

    def assign_plan(plan: ReadPlan) -> ReadPlan:
        for input_file in group:
            input_file.plan = plan
        return plan

    plan = group[0].plan
    is_json = isinstance(plan.decoder, JsonLinesDecoder)
    is_compacted = group[0].opened_file.origin is not None
    if is_json:
        all_columns = dict.fromkeys(name for input_file in group for name in input_file.plan.columns)
        plan = replace(plan, columns=tuple(all_columns))
    assign_plan(plan)
    locator = Locator()
    try:
        if is_json:
            plan = assign_plan(_discover_required_keys(plan, split_into_chunks(group, _SEARCH_CHUNK_BYTES, locator)))
        _validate_nested_paths(plan, split_into_chunks(group, _SEARCH_CHUNK_BYTES, locator))
        plan = replace(plan, value_format=replace(plan.value_format, time_format=dialect.time_format))
        if plan.layout.format == "dsjson" or (plan.layout.format == "records" and (is_json or is_compacted)):
            return assign_plan(plan), True
        layout = plan.layout
        if is_json and (first_chunk := next(split_into_chunks(group, SAMPLE_BYTES, locator), None)):
            plan = assign_plan(plan.with_keys_from(first_chunk.splits))
        if is_json and layout.row_type == "reward":
            plan = _discover_value_key(plan, split_into_chunks(group, _SEARCH_CHUNK_BYTES, locator))
        sampling_plan = replace(plan, layout=layout.prepare_sampling()) if isinstance(layout, SampledLayout) else plan
        assign_plan(sampling_plan)
        sample = _decode_sample(split_into_chunks(group, SAMPLE_BYTES, locator))
    except LocatedError as error:
        raise AuditError(f"{plan.name}: {error.reason}") from None
    if sample is None:
        return assign_plan(plan), layout.format != "flat"
    if layout.format == "flat":
        value_format = _infer_value_format(sample, plan.select_fields(), plan.value_format, dialect)
        plan = replace(plan, value_format=value_format)
    if isinstance(layout, SampledLayout):
        sampled_values = {key: column.values for key, column in sample.columns.items()}
        with prefix_errors(plan.name):
            plan = replace(plan, layout=layout.refine(sampled_values, plan.columns, plan.value_format.decimal))
    _validate_json_columns(plan, sample)
    return assign_plan(plan), True


def _decode_sample(chunks: Iterator[PackedChunk]) -> DecodedColumns | None:
    """Return the first chunk that has a row, valid or malformed."""
    for chunk in chunks:
        decoded = chunk.decode()
        if len(decoded.locations) or decoded.rejected_lines:
            return decoded
    return None


def _validate_json_columns(plan: ReadPlan, sample: DecodedColumns) -> None:
    """Raise `AuditError` if most sampled values of a list or object column are text in another syntax than JSON."""
    for key, reference in plan.select_fields().items():
        if key not in sample.columns or (reference.kind not in ("ids", "numbers") and key not in OBJECT_FIELDS):
            continue
        if key == LOGGED_SCORES_KEY:
            continue
        column = decode_dictionary(sample.columns[key].values)
        if not pa.types.is_string(column.type):
            continue
        texts = column.filter(get_valid_mask(column) & ~match_regex(column, MISSING_PATTERN))
        if len(texts) and to_mask(evaluate_expression("json_valid(x)", texts)).mean() < 0.5:
            raise AuditError(
                f"{plan.name}: the column {reference.column!r} is not JSON, and forms such as [a, b], ['a'] and "
                "{key=value} cannot be parsed reliably; export Parquet, or convert the column to JSON "
                "(CAST(... AS JSON) in Athena and Trino, json.dumps in Python)"
            )


def _infer_value_format(
    sample: DecodedColumns, references: Mapping[str, ColumnRef], default: ValueFormat, dialect: Dialect
) -> ValueFormat:
    columns = {key: decode_dictionary(column.values) for key, column in sample.columns.items() if key in references}
    number_columns = [
        column
        for key, column in columns.items()
        if references[key].kind == "number" and pa.types.is_string(column.type)
    ]
    decimal = infer_decimal_mark(number_columns, default.decimal)
    # `--decimal` applies to every file of a run, so it does not override the inferred mark of a typed format (JSON).
    if dialect.decimal and not (default.has_null and decimal):
        decimal = dialect.decimal
    time_columns = [column for key, column in columns.items() if references[key].kind == "time"]
    float_id_keys = [
        key for key in _JOIN_KEYS if not default.has_null and key in columns and is_float_formatted(columns[key])
    ]
    return replace(
        default,
        decimal=decimal,
        date_format_hint=infer_date_format(time_columns),
        float_id_keys=frozenset(float_id_keys),
    )


def _discover_required_keys(plan: ReadPlan, chunks: Iterator[PackedChunk]) -> ReadPlan:
    """Add keys from `chunks` until every required one is known: a log may write `reward` only in rewarded rows."""
    while True:
        try:
            plan.select_fields()
        except MissingColumnError:
            if not (chunk := next(chunks, None)):
                raise
            plan = plan.with_keys_from(chunk.splits)
        else:
            return plan


def _discover_value_key(plan: ReadPlan, chunks: Iterator[PackedChunk]) -> ReadPlan:
    """Add keys from `chunks` until a rewards file has a value. Rows count as 1 only if no row of the input has one."""
    while "value" not in plan.select_fields() and (chunk := next(chunks, None)):
        plan = plan.with_keys_from(chunk.splits)
    return plan


def _validate_nested_paths(plan: ReadPlan, chunks: Iterator[PackedChunk]) -> None:
    """Raise `AuditError` if no row has a requested nested field. A misspelled one would otherwise read as all null."""
    unobserved = {key: reference for key, reference in plan.select_fields().items() if reference.path}
    while unobserved:
        if not (chunk := next(chunks, None)):
            reference = next(iter(unobserved.values()))
            name = ".".join([reference.column, *reference.path])
            raise AuditError(f"{plan.name}: no row has {name!r}; check its spelling")
        columns = chunk.decode().columns
        unobserved = {
            key: reference for key, reference in unobserved.items() if not get_valid_mask(columns[key].values).any()
        }
