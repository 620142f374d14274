"""The Parquet files of `truedraw compact`, decoded to the columns and locations of the JSON Lines they came from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from truedraw_audit.core.compacted_format import DAY_KEY, LINE_FIELDS, METADATA_KEY, FileMetadata
from truedraw_audit.core.locations import Locator
from truedraw_audit.readers.column_reader import ValueFormat
from truedraw_audit.readers.converters.arrays import (
    ConvertedColumn,
    Integers,
    get_valid_mask,
    normalize_layout,
    to_mask,
    wrap_valid_column,
)
from truedraw_audit.readers.converters.duckdb_functions import evaluate_expression
from truedraw_audit.readers.converters.ids import convert_to_text
from truedraw_audit.readers.converters.json import parse_objects
from truedraw_audit.readers.file_formats.base import (
    DecodedColumns,
    FileSplit,
    Kinds,
    OpenedFile,
    Origin,
    RejectedLines,
    RejectionReason,
    RowGroups,
)
from truedraw_audit.readers.file_formats.parquet_statistics import read_value_ranges
from truedraw_audit.readers.files import File
from truedraw_audit.readers.layouts.column_mapping import normalize_column_name
from truedraw_audit.readers.layouts.records import FIELD_NAMES

# The columns that stay dictionary-encoded, like the lists of ids.
_LABEL_COLUMNS = ("surface", "producer", "model_version", "policy")


@dataclass(frozen=True)
class _RowGroupLoader:
    file: File
    index: int
    columns: list[str]
    dictionary_paths: list[str]

    def __call__(self) -> pa.Table:
        with self.file.open() as handle:
            reader = pq.ParquetFile(handle, read_dictionary=self.dictionary_paths, page_checksum_verification=True)
            table = reader.read_row_group(self.index, self.columns, use_threads=False)
            # The Parquet reader does not check that strings are valid UTF-8.
            table.validate(full=True)
        return table


@dataclass(frozen=True)
class CompactedDecoder:
    # Only files with the same schema can be read together.
    schema_key: str
    value_format: ValueFormat = ValueFormat()

    def decode(self, splits: Sequence[FileSplit], kinds: Kinds) -> DecodedColumns:
        tables = [split.load() for split in splits]
        table = pa.concat_tables(tables)
        base_locations = np.repeat([split.base_location for split in splits], list(map(len, tables)))
        locations = base_locations + table["source_line"].to_numpy()
        # The days of one source file are in separate files, and their lines may interleave.
        if (np.diff(locations) < 0).any():
            order = locations.argsort(kind="stable")
            table = table.take(order)
            locations = locations[order]
        rejected_lines = list(_iter_rejected_lines(table, locations))
        if rejected_lines:
            record_mask = to_mask(normalize_layout(table["rejection"]).is_null())
            table = table.filter(record_mask)
            locations = locations[record_mask]

        stored_kinds = {name: kind for name, kind in kinds.items() if name in table.column_names}
        columns = {name: wrap_valid_column(normalize_layout(table[name])) for name in stored_kinds}
        if table["raw"].null_count < len(table):
            columns = _restore_raw_values(columns, normalize_layout(table["raw"]), stored_kinds)
        # A field that was unknown to the release that wrote the file is in `extra`.
        new_kinds = {name: kind for name, kind in kinds.items() if name not in stored_kinds}
        if new_kinds and table["extra"].null_count < len(table):
            columns |= parse_objects(normalize_layout(table["extra"]), new_kinds).fields
        else:
            columns |= dict.fromkeys(new_kinds, wrap_valid_column(pa.nulls(len(table))))
        return DecodedColumns(columns, locations, rejected_lines)

    def list_keys(self, splits: Sequence[FileSplit]) -> list[str]:
        return []


def _iter_rejected_lines(table: pa.Table, locations: Integers) -> Iterator[RejectedLines]:
    reasons = normalize_layout(table["rejection"])
    for reason in reasons.drop_null().unique().to_pylist():
        mask = to_mask(pc.equal(reasons, reason))
        record_types = normalize_layout(table["type"]).filter(mask)
        yield RejectedLines(locations[mask], RejectionReason[reason.upper()], record_types)


def _restore_raw_values(
    columns: dict[str, ConvertedColumn], raw_lines: pa.Array, kinds: Kinds
) -> dict[str, ConvertedColumn]:
    """Fill the cells whose values didn't fit their columns, by parsing the non-null `raw_lines` again."""
    row_indices = np.flatnonzero(get_valid_mask(raw_lines))
    restored = dict(columns)
    for name, parsed in parse_objects(raw_lines.drop_null().cast(pa.string()), kinds).fields.items():
        values, invalid_mask = columns[name]
        missing_mask = ~get_valid_mask(values)[row_indices] & (get_valid_mask(parsed.values) | parsed.invalid_mask)
        if not missing_mask.any():
            continue
        if name == "seed":
            values = evaluate_expression("hex(x)", values)
        values = values.cast(parsed.values.type) if pa.types.is_list(values.type) else convert_to_text(values).values
        source_indices = np.arange(len(values))
        source_indices[row_indices[missing_mask]] = len(values) + np.flatnonzero(missing_mask)
        invalid_mask = invalid_mask.copy()
        invalid_mask[row_indices] = parsed.invalid_mask
        restored[name] = ConvertedColumn(pa.concat_arrays([values, parsed.values]).take(source_indices), invalid_mask)
    return restored


def is_compacted(metadata: pq.FileMetaData, schema: pa.Schema) -> bool:
    # Other programs copy the footer's metadata to files that they derive from a compacted one.
    return METADATA_KEY in (metadata.metadata or {}) and set(LINE_FIELDS.names) <= set(schema.names)


def open_compacted(file: File, metadata: pq.FileMetaData, schema: pa.Schema, group_sizes: list[int]) -> OpenedFile:
    """Open a compacted file whose row groups have `group_sizes` bytes as text."""
    file_metadata = FileMetadata.from_json(metadata.metadata[METADATA_KEY], file.name)
    # The `day` directories are not in the original log, so they must not become a context field.
    partitions = {key: value for key, value in file.partitions.items() if key != DAY_KEY} | file_metadata.partitions
    origin = Origin(file_metadata.source_name, file_metadata.source_id, partitions)

    def iter_splits(indices: Sequence[int], split_size: int, locator: Locator, kinds: Kinds) -> Iterator[FileSplit]:
        columns = [name for name in kinds if name in schema.names]
        dictionary_paths = [f"{name}.list.element" for name in columns if kinds[name] == "ids"]
        dictionary_paths += [name for name in columns if name in _LABEL_COLUMNS]
        if len(columns) < len(kinds):
            columns.append("extra")
        columns += ["source_line", "raw", "rejection"]
        base_location = locator.open_shared_span(origin.name, origin.source_id)
        for index in indices:
            yield FileSplit(base_location, group_sizes[index], _RowGroupLoader(file, index, columns, dictionary_paths))

    partition_names = set(map(normalize_column_name, file_metadata.partitions))
    return OpenedFile(
        name=file.name,
        size=sum(group_sizes),
        columns=tuple(name for name in FIELD_NAMES if normalize_column_name(name) not in partition_names),
        decoder=CompactedDecoder(str(schema.remove_metadata())),
        iter_splits=partial(iter_splits, range(len(group_sizes))),
        notes=file_metadata.notes,
        origin=origin,
        row_groups=RowGroups(range(len(group_sizes)), group_sizes, partial(read_value_ranges, file), iter_splits),
    )
