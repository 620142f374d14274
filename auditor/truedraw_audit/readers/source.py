"""Opens the files or tables of one input, and groups those that share a read plan."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.locations import Locator, redact
from truedraw_audit.core.schema import Format
from truedraw_audit.core.source_protocol import Chunk, Dialect, Source
from truedraw_audit.readers.chunks import InputFile, Partitions, ReadPlan, split_into_chunk_groups, split_into_chunks
from truedraw_audit.readers.dialect_inference import infer_read_plan
from truedraw_audit.readers.file_formats.arrow import is_table, open_table
from truedraw_audit.readers.file_formats.base import OpenedFile
from truedraw_audit.readers.file_formats.column_arrays import open_mapping
from truedraw_audit.readers.file_formats.delimited import CsvDecoder
from truedraw_audit.readers.file_formats.detect import open_file
from truedraw_audit.readers.file_formats.json_column import unwrap_json_column
from truedraw_audit.readers.file_formats.json_lines import JsonLinesDecoder
from truedraw_audit.readers.file_selection import FileSelection, RowFilter
from truedraw_audit.readers.files import File
from truedraw_audit.readers.layouts.base import Layout, MissingColumnError
from truedraw_audit.readers.layouts.column_mapping import normalize_column_name
from truedraw_audit.readers.row_classifier import RowClassifier, RowEvidence
from truedraw_audit.readers.table_formats import find_files

# Takes all of a file's columns, the partition columns among them, and whether the file is delimited text.
type SelectLayout = Callable[[Sequence[str], tuple[str, ...], bool], Layout]

# Arrow's offsets have 32 bits.
_MAX_CHUNK_SIZE = 2**29
MAX_CONCURRENT_REQUESTS = 16
_FORMAT_LABELS = {"records": "truedraw records", "flat": "a flat file", "dsjson": "DSJSON"}


@dataclass(frozen=True)
class FileSet:
    """The `Source` implementation for files and in-memory tables."""

    name: str
    format: Format
    size: int
    notes: tuple[str, ...]
    files: tuple[InputFile, ...]

    def iter_chunks(self, size: int, locator: Locator) -> Iterator[Chunk]:
        return split_into_chunks(self.files, min(size, _MAX_CHUNK_SIZE), locator)

    def iter_chunk_groups(self, size: int, max_file_size: int, locator: Locator) -> Iterator[Iterable[Chunk]]:
        return split_into_chunk_groups(self.files, min(size, _MAX_CHUNK_SIZE), max_file_size, locator)


def get_table_row_count(source: Source) -> int | None:
    """Return the number of rows, valid or not, if `source` is one in-memory table."""
    return source.files[0].opened_file.row_count if isinstance(source, FileSet) and len(source.files) == 1 else None


def open_source(source: Any, dialect: Dialect, select_layout: SelectLayout, known_names: Sequence[str]) -> FileSet:
    """Open `source`, and infer a read plan for each group of its files.

    Args:
        source: A path, directory, glob, URL, "-" or in-memory table, or a list of those.
        dialect: Overrides of the encoding, decimal mark and time format.
        select_layout: Returns the layout for a file's columns.
        known_names: The column names that identify a header, or a row inside a transport.

    Raises:
        AuditError: `source` can't be read, has no rows, lacks a required column, or mixes log formats.
    """
    classifier = RowClassifier(known_names)
    name, opened_files = _open_inputs(source, dialect, classifier)
    files = []
    for opened_file, partitions in opened_files:
        file = _create_input_file(opened_file, partitions, select_layout)
        if _may_have_json_column(file.plan, classifier):
            file = _create_input_file(unwrap_json_column(opened_file, classifier), partitions, select_layout)
        files.append(file)
    files_with_columns = [file for file in files if file.opened_file.columns]
    if not files_with_columns:
        raise _build_no_rows_error(name, "no rows that can be read" if files else "no rows")
    reference_plan = min(files_with_columns, key=lambda file: file.opened_file.has_only_other_output).plan

    groups: dict[object, list[InputFile]] = {}
    for file in files:
        # A writer that was killed during its first line leaves a file with no detectable layout.
        is_among_records = file.opened_file.has_only_other_output and reference_plan.layout.format == "records"
        if not file.opened_file.columns or is_among_records:
            file.plan = _inherit_layout(file.plan, reference_plan)
        if file.plan.layout.format != reference_plan.layout.format:
            raise AuditError(
                f"{reference_plan.name} is {_FORMAT_LABELS[reference_plan.layout.format]} but {file.plan.name} is "
                f"{_FORMAT_LABELS[file.plan.layout.format]}; pass files of one kind"
            )
        groups.setdefault((file.plan.decoder, file.plan.partition_columns), []).append(file)

    notes = [note for file in files for note in file.opened_file.notes]
    has_rows = False
    for group in groups.values():
        try:
            plan, group_has_rows = infer_read_plan(group, dialect)
        except MissingColumnError:
            if message := group[0].opened_file.unknown_format_message:
                raise AuditError(f"{group[0].opened_file.name}: {message}") from None
            raise
        has_rows |= group_has_rows
        notes += plan.layout.list_notes(plan.columns)
        for key in sorted(plan.value_format.float_id_keys):
            notes.append(f"In the {key} column, ids such as 7.0 were read as 7.")
    if not has_rows:
        raise _build_no_rows_error(name, "no rows")
    if isinstance(source, FileSelection):
        _assign_row_filters(files, source.row_filters)
    return FileSet(
        name=name,
        format=reference_plan.layout.format,
        size=sum(file.opened_file.size for file in files),
        notes=tuple(dict.fromkeys(notes)),
        files=tuple(files),
    )


def _assign_row_filters(files: Sequence[InputFile], row_filters: Mapping[str, RowFilter]) -> None:
    # Files share a chunk only if they have the same plan object.
    plans: dict[tuple[int, RowFilter], ReadPlan] = {}
    for file, plan in [(file, file.plan) for file in files]:
        if row_filter := row_filters.get(file.opened_file.name):
            file.plan = plans.setdefault((id(plan), row_filter), replace(plan, row_filter=row_filter))


def _may_have_json_column(plan: ReadPlan, classifier: RowClassifier) -> bool:
    """Return whether the file is a table whose own columns are not usable."""
    if isinstance(plan.decoder, JsonLinesDecoder) or classifier.classify(plan.columns) > RowEvidence.ONE_SPECIFIC_NAME:
        return False
    try:
        plan.select_fields()
    except MissingColumnError:
        return True
    return False


def _inherit_layout(plan: ReadPlan, reference_plan: ReadPlan) -> ReadPlan:
    """Return `plan` with the layout of `reference_plan`, and its transport if `plan` has none."""
    decoder = plan.decoder
    if isinstance(decoder, JsonLinesDecoder) and isinstance(reference := reference_plan.decoder, JsonLinesDecoder):
        decoder = replace(decoder, wrappers=decoder.wrappers or reference.wrappers, has_records=reference.has_records)
    return replace(plan, layout=reference_plan.layout, decoder=decoder)


def _build_no_rows_error(name: str, cause: str) -> AuditError:
    return AuditError(f"{name}: it has {cause}, so there is nothing to audit; check the path and the export")


def _create_input_file(opened_file: OpenedFile, partitions: Partitions, select_layout: SelectLayout) -> InputFile:
    # A stored column takes precedence over a partition directory of the same name.
    stored_names = set(map(normalize_column_name, opened_file.columns)) if partitions else set()
    partition_columns = tuple(key for key in partitions if normalize_column_name(key) not in stored_names)
    columns = (*opened_file.columns, *partition_columns)
    plan = ReadPlan(
        name=opened_file.name,
        decoder=opened_file.decoder,
        layout=select_layout(columns, partition_columns, isinstance(opened_file.decoder, CsvDecoder)),
        columns=columns,
        partition_columns=partition_columns,
        value_format=opened_file.decoder.value_format,
    )
    return InputFile(opened_file, partitions, plan)


def _open_inputs(
    source: Any, dialect: Dialect, classifier: RowClassifier
) -> tuple[str, list[tuple[OpenedFile, Partitions]]]:
    """Return the display name of `source`, and its non-empty files and tables with their partition values."""
    if isinstance(source, FileSelection):
        return source.name, _open_files(source.files, dialect, classifier)
    inputs = list(source) if isinstance(source, list | tuple) else [source]
    paths = [os.fspath(value) for value in inputs if isinstance(value, str | os.PathLike)]
    tables = [value for value in inputs if is_table(value) or isinstance(value, Mapping)]
    if not inputs or "" in paths or len(paths) + len(tables) < len(inputs):
        raise AuditError(
            "input must be a path, a URL, a DataFrame, an Arrow table or a mapping of columns, or a list of those"
        )

    results = _open_files(find_files(paths), dialect, classifier)
    opened_tables = [open_table(table) if is_table(table) else open_mapping(table) for table in tables]
    results += [(opened, {}) for opened in opened_tables if opened]

    name = redact(paths[0]) if paths else type(tables[0]).__name__
    if name == "-":
        name = "stdin"
    if len(inputs) > 1:
        name += f" and {len(inputs) - 1:,} more"
    return name, results


def _open_files(
    files: Sequence[File], dialect: Dialect, classifier: RowClassifier
) -> list[tuple[OpenedFile, Partitions]]:
    """Return those of `files` that are not empty, with their partition values."""
    open_one = partial(open_file, encoding=dialect.encoding, classifier=classifier)
    with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as pool:
        # Object storage has high latency, but serves concurrent requests.
        map_files = pool.map if any(file.filesystem for file in files) else map
        results: list[tuple[OpenedFile, Partitions]] = [
            (opened, file.partitions) for opened, file in zip(map_files(open_one, files), files, strict=True) if opened
        ]
    return _restore_origins(results) if any(opened.origin for opened, _ in results) else results


def _restore_origins(results: Sequence[tuple[OpenedFile, Partitions]]) -> list[tuple[OpenedFile, Partitions]]:
    """Give compacted files the order and the partitions of the files that they were converted from."""
    files = sorted(
        results, key=lambda file: (origin.name, origin.source_id) if (origin := file[0].origin) else (file[0].name, "")
    )
    return [(opened, opened.origin.partitions if opened.origin else partitions) for opened, partitions in files]
