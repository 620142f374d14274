"""Converts JSON Lines to the rows of a compacted log, and those to Parquet."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from truedraw_audit.core.arrays import Mask
from truedraw_audit.core.compacted_format import LINE_FIELDS, METADATA_KEY, FileMetadata
from truedraw_audit.core.errors import AuditError, LocatedError
from truedraw_audit.core.schema import GROUP_LIMITS
from truedraw_audit.readers.column_reader import ColumnReader, ValueFormat
from truedraw_audit.readers.converters.arrays import get_valid_mask, match_regex, set_null, to_mask
from truedraw_audit.readers.converters.duckdb_functions import evaluate_expression, quote_literal
from truedraw_audit.readers.converters.ids import convert_seeds
from truedraw_audit.readers.file_formats.base import DecodedColumns, FileSplit, InMemoryLoader
from truedraw_audit.readers.file_formats.json_lines import JsonLinesDecoder
from truedraw_audit.readers.file_formats.lines import LineBatch, split_lines
from truedraw_audit.readers.layouts.records import FIELD_KINDS, validate_versions

# Hive's name for a null partition value.
UNDATED = "__HIVE_DEFAULT_PARTITION__"

# The fields that the decoder returns as text, and that are stored with a type. Any other is stored as decoded.
_TYPED_READERS: dict[str, Callable[[ColumnReader, str], pa.Array]] = {
    **dict.fromkeys(("v", "seq", "n_eligible", "slots", "draw", *GROUP_LIMITS), ColumnReader.read_count),
    "timestamp": ColumnReader.read_time,
    "sample_weight": ColumnReader.read_number,
    "value": lambda reader, name: reader.read_number(name, allow_booleans=True),
    "seed": lambda reader, name: reader.read_converted(name, convert_seeds, "hexadecimal", pa.uint64()),
}
_CANONICAL_TIME_PATTERN = r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,6})?Z$"
# A JSON merge patch that removes every field that has a column.
_KNOWN_FIELDS_PATCH = quote_literal(orjson.dumps(dict.fromkeys(FIELD_KINDS)).decode())
# By leaf column. The others are dictionary-encoded.
_ENCODINGS = {
    **dict.fromkeys(("source_line", "timestamp", "seq"), "DELTA_BINARY_PACKED"),
    **dict.fromkeys(("request_id", "event_id"), "DELTA_BYTE_ARRAY"),
    "scores.list.element": "BYTE_STREAM_SPLIT",
    "seed": "PLAIN",
}


@dataclass(frozen=True)
class Segment:
    """Consecutive whole lines of one input file."""

    metadata: FileMetadata
    decoder: JsonLinesDecoder
    content: bytes
    # The number of lines before it in the file.
    line_offset: int


def build_rows(segment: Segment, time_format: str | None) -> pa.Table:
    """Return a row for each line of `segment` that is not blank, in order.

    Raises:
        AuditError: A record has a newer version or an ambiguous timestamp, or a line is too long.
    """
    # With this base, a location is a line number.
    split = FileSplit(segment.line_offset, len(segment.content), InMemoryLoader(segment.content))
    try:
        payloads = segment.decoder.load_payloads([split])
        decoded = segment.decoder.decode_payloads(replace(payloads), FIELD_KINDS)
        texts = payloads.texts
        if len(decoded.locations) < len(texts):
            texts = texts.take(np.searchsorted(payloads.locations, decoded.locations))
        records = _build_record_rows(decoded, texts, ValueFormat(time_format=time_format))
    except LocatedError as error:
        raise AuditError(f"{segment.metadata.source_name}:{error.location}: {error.reason}") from None
    if not decoded.rejected_lines:
        return records
    tables = [records, *_iter_rejected_rows(segment, decoded, payloads)]
    return pa.concat_tables(tables, promote_options="default").sort_by("source_line")


def _build_record_rows(decoded: DecodedColumns, texts: pa.Array, value_format: ValueFormat) -> pa.Table:
    # The fields of a newer version may have another meaning, so their conversion could lose data.
    validate_versions(ColumnReader(decoded.columns, decoded.locations, value_format))
    columns = {}
    invalid_mask: Mask = np.zeros(len(texts), bool)
    for name in FIELD_KINDS:
        reader = ColumnReader(decoded.columns, decoded.locations, value_format)
        values = _TYPED_READERS.get(name, ColumnReader.read_raw)(reader, name)
        columns[name] = set_null(values, ~reader.valid_mask)
        invalid_mask |= ~reader.valid_mask
    extra_fields = evaluate_expression(f"try(json_merge_patch(x, {_KNOWN_FIELDS_PATCH}))::VARCHAR", texts)
    invalid_mask |= ~get_valid_mask(extra_fields)
    timestamp_texts = decoded.columns["timestamp"].values
    line_columns = [
        decoded.locations,
        set_null(extra_fields, to_mask(pc.equal(extra_fields, "{}"))),
        set_null(timestamp_texts, match_regex(timestamp_texts, _CANONICAL_TIME_PATTERN)),
        set_null(texts.cast(pa.binary()), ~invalid_mask),
        pa.nulls(len(texts), pa.string()),
    ]
    return pa.table(columns | dict(zip(LINE_FIELDS.names, line_columns, strict=True)))


def _iter_rejected_rows(segment: Segment, decoded: DecodedColumns, payloads: LineBatch) -> Iterator[pa.Table]:
    source_lines = split_lines(segment.content)
    for rejected in decoded.rejected_lines:
        # A transport may join several lines to one payload. A line that was rejected before that step has none.
        if np.isin(rejected.locations, payloads.locations).all():
            raw_lines = payloads.texts.take(np.searchsorted(payloads.locations, rejected.locations))
        else:
            raw_lines = source_lines.take(rejected.locations - segment.line_offset - 1)
        columns = {
            "source_line": rejected.locations,
            "raw": raw_lines.cast(pa.binary()),
            "rejection": pa.repeat(rejected.reason.name.lower(), len(raw_lines)),
        }
        if rejected.record_types is not None:
            columns["type"] = rejected.record_types
        yield pa.table(columns)


def split_by_day(rows: pa.Table) -> dict[str, pa.Table]:
    """Group `rows` by UTC day. A row with no timestamp joins the nearest dated row before it, or else after it.

    A `close` record is no later than the last day of the other rows. In a backfill it has the time of the job, and a
    partition of its own would extend the log to that day.
    """
    dates = rows["timestamp"].cast(pa.timestamp("us")).cast(pa.date32())
    close_mask = pc.equal(rows["type"], "close").fill_null(False)
    last_date = pc.max(dates.filter(pc.invert(close_mask)))
    dates = pc.if_else(close_mask, pc.min_element_wise(dates, last_date), dates)
    days = pc.fill_null_backward(pc.fill_null_forward(dates)).cast(pa.string()).fill_null(UNDATED)
    distinct_days = days.unique().to_pylist()
    if len(distinct_days) == 1:
        return {distinct_days[0]: rows}
    return {day: rows.filter(pc.equal(days, day)) for day in distinct_days}


def serialize_rows(rows: pa.Table, metadata: bytes) -> bytes:
    """Return a Parquet file of `rows`, with the JSON of a `FileMetadata` in its footer."""
    leaf_paths = [f"{field.name}.list.element" if pa.types.is_list(field.type) else field.name for field in rows.schema]
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(
        sink,
        rows.schema,
        compression="zstd",
        use_dictionary=[path for path in leaf_paths if path not in _ENCODINGS],
        column_encoding=_ENCODINGS,
        write_statistics=["timestamp"],
        write_page_checksum=True,
        store_schema=False,
    ) as writer:
        writer.write_table(rows)
        writer.add_key_value_metadata({METADATA_KEY: metadata})
    return bytes(sink.getvalue())
