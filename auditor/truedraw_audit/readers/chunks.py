"""Units of work: splits of files that share a read plan."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, groupby

import numpy as np
import pyarrow as pa

from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.locations import Locator
from truedraw_audit.core.schema import OTHER_OUTPUT_TYPE, ChunkTables
from truedraw_audit.readers.column_reader import (
    ColumnReader,
    ColumnRef,
    ValueFormat,
    build_rejections,
    concat_by_location,
)
from truedraw_audit.readers.converters.arrays import ConvertedColumn, wrap_valid_column
from truedraw_audit.readers.converters.json import Kind
from truedraw_audit.readers.converters.objects import extract_member
from truedraw_audit.readers.file_formats.base import (
    DecodedColumns,
    Decoder,
    FileSplit,
    InMemoryLoader,
    OpenedFile,
    RejectionReason,
)
from truedraw_audit.readers.file_formats.json_lines import JsonLinesDecoder
from truedraw_audit.readers.file_selection import RowFilter
from truedraw_audit.readers.layouts.base import Layout
from truedraw_audit.readers.layouts.record_fields import has_renamed_fields
from truedraw_audit.readers.layouts.records import FIELD_NAMES

type Partitions = Mapping[str, str | None]

# A chunk is closed once it holds this fraction of the requested size.
_MIN_FILL_FRACTION = 0.75


@dataclass(frozen=True)
class ReadPlan:
    """How to read a group of files that have equal decoders and partition columns."""

    name: str
    decoder: Decoder
    layout: Layout
    # All columns, including `partition_columns`.
    columns: tuple[str, ...]
    partition_columns: tuple[str, ...]
    value_format: ValueFormat
    row_filter: RowFilter | None = None

    def select_fields(self) -> dict[str, ColumnRef]:
        """Return the columns to read, under the layout's keys."""
        with prefix_errors(self.name):
            fields = self.layout.select_columns(self.columns)
            for name, count in Counter(self.columns).items():
                if count > 1 and any(field.column == name for field in fields.values()):
                    raise AuditError(f"two columns are named {name!r}; rename one")
        # Any JSON line may have a key that the sampled lines lack.
        if isinstance(self.decoder, JsonLinesDecoder):
            return fields
        return {key: field for key, field in fields.items() if field.column in self.columns}

    def get_column_kinds(self) -> dict[str, Kind]:
        """Return the columns that the decoder must produce."""
        kinds: dict[str, Kind] = {}
        for field in self.select_fields().values():
            if field.column not in self.partition_columns:
                kinds.setdefault(field.column, "text" if field.path else field.kind)
        return kinds

    def get_split_kinds(self) -> dict[str, Kind]:
        """Return the columns that splits must load. JSON is split before all of its keys are known."""
        return {} if isinstance(self.decoder, JsonLinesDecoder) else self.get_column_kinds()

    def with_keys_from(self, splits: Sequence[FileSplit]) -> ReadPlan:
        """Return a plan whose `columns` include every key in `splits`."""
        return replace(self, columns=tuple(dict.fromkeys([*self.columns, *self.decoder.list_keys(splits)])))

    @property
    def needs_key_scan(self) -> bool:
        """Whether an unsampled line may add a key that the layout uses. The scan costs a second parse."""
        if isinstance(self.decoder, JsonLinesDecoder) and self.layout.format == "records":
            return has_renamed_fields(FIELD_NAMES, self.columns)
        is_request_scores = self.layout.row_type == "scores" and "request_id" in self.select_fields()
        return isinstance(self.decoder, JsonLinesDecoder) and self.layout.format == "flat" and not is_request_scores


@dataclass(frozen=True)
class PackedChunk:
    plan: ReadPlan
    splits: tuple[FileSplit, ...]
    # The partition values of each split.
    partitions: tuple[Partitions, ...]

    @property
    def size(self) -> int:
        return sum(split.size for split in self.splits)

    def decode(self) -> DecodedColumns:
        """Return the raw columns, under the layout's keys."""
        plan = self.plan
        splits = self.splits
        if plan.needs_key_scan:
            splits = tuple(replace(split, load=InMemoryLoader(split.load())) for split in splits)
            plan = plan.with_keys_from(splits)
        decoded = plan.decoder.decode(splits, plan.get_column_kinds())
        columns = dict(decoded.columns)
        for name in plan.partition_columns:
            split_indices = np.searchsorted([split.base_location for split in splits], decoded.locations) - 1
            values = pa.array([partitions[name] for partitions in self.partitions], pa.string())
            columns[name] = wrap_valid_column(values.take(split_indices))
        fields = plan.select_fields()
        return replace(decoded, columns={key: _extract_path(columns[ref.column], ref) for key, ref in fields.items()})

    def read(self) -> ChunkTables:
        decoded = self.decode()
        layout = self.plan.layout
        tables = layout.convert(ColumnReader(decoded.columns, decoded.locations, self.plan.value_format))
        rejected = [tables.rejected]
        skipped = dict(tables.skipped)
        for lines in decoded.rejected_lines:
            line_count = len(lines.locations)
            if layout.format == "dsjson" and lines.reason is RejectionReason.JSON_ARRAY:
                skipped["checkpoint lines"] = line_count
            elif lines.reason is RejectionReason.OTHER_OUTPUT and layout.format == "records":
                record_types = pa.repeat(OTHER_OUTPUT_TYPE, line_count)
                rejected.append(build_rejections(lines.locations, lines.reason.value, record_types))
            else:
                record_types = pa.repeat(layout.row_type, line_count) if layout.row_type else lines.record_types
                rejected.append(build_rejections(lines.locations, lines.reason.value, record_types))
        tables = replace(
            tables, rejected=concat_by_location(rejected), skipped=skipped, line_counts=decoded.line_counts
        )
        return self.plan.row_filter(tables) if self.plan.row_filter else tables


def _extract_path(column: ConvertedColumn, field: ColumnRef) -> ConvertedColumn:
    """Return the member of `column` at `field.path`."""
    for depth, key in enumerate(field.path, 1):
        values, invalid_mask = extract_member(column.values, key, field.kind if depth == len(field.path) else "text")
        column = ConvertedColumn(values, invalid_mask | column.invalid_mask)
    return column


@dataclass
class InputFile:
    opened_file: OpenedFile
    partitions: Partitions
    plan: ReadPlan


def split_into_chunks(files: Sequence[InputFile], chunk_size: int, locator: Locator) -> Iterator[PackedChunk]:
    """Yield chunks of about `chunk_size` bytes. Consecutive small files with the same plan share a chunk."""
    for _, group in groupby(files, key=lambda file: id(file.plan)):
        group_files = list(group)
        yield from _pack_splits(group_files, chunk_size, [locator] * len(group_files))


@dataclass(frozen=True)
class _StreamedFiles:
    """Files with the same plan, which one worker reads and splits into chunks."""

    files: Sequence[InputFile]
    chunk_size: int
    # One for each file.
    locators: Sequence[Locator]

    def __iter__(self) -> Iterator[PackedChunk]:
        return _pack_splits(self.files, self.chunk_size, self.locators)


def _split_row_groups(file: InputFile) -> list[InputFile]:
    """Return each row group of a streamable `file` as a file of its own, or else only `file`."""
    opened_file = file.opened_file
    if not opened_file.is_streamable or opened_file.row_groups is None:
        return [file]
    return [
        replace(file, opened_file=opened_file.select_row_groups([index])) for index in opened_file.row_groups.indices
    ]


def split_into_chunk_groups(
    files: Sequence[InputFile], chunk_size: int, max_file_size: int, locator: Locator
) -> Iterator[Iterable[PackedChunk]]:
    """Implement `StreamingSource.iter_chunk_groups`."""

    def get_group_key(file: InputFile) -> tuple[int, bool]:
        return id(file.plan), file.opened_file.is_streamable and file.opened_file.size <= max_file_size

    def build_group(group: list[InputFile]) -> _StreamedFiles:
        return _StreamedFiles(group, chunk_size, [locator.reserve_file(file.opened_file.name) for file in group])

    for (_, is_streamed), group in groupby(chain.from_iterable(map(_split_row_groups, files)), key=get_group_key):
        if not is_streamed:
            yield from ((chunk,) for chunk in split_into_chunks(list(group), chunk_size, locator))
            continue
        pending_files = []
        pending_size = 0
        for file in group:
            pending_files.append(file)
            pending_size += file.opened_file.size
            if pending_size >= chunk_size:
                yield build_group(pending_files)
                pending_files = []
                pending_size = 0
        if pending_files:
            yield build_group(pending_files)


def _pack_splits(files: Sequence[InputFile], chunk_size: int, locators: Sequence[Locator]) -> Iterator[PackedChunk]:
    plan = files[0].plan
    kinds = plan.get_split_kinds()
    min_size = _MIN_FILL_FRACTION * chunk_size
    pending: list[tuple[FileSplit, Partitions]] = []
    pending_size = 0

    def take_chunk() -> PackedChunk:
        nonlocal pending_size
        splits, partitions = zip(*pending, strict=True)
        pending.clear()
        pending_size = 0
        return PackedChunk(plan, splits, partitions)

    for file, locator in zip(files, locators, strict=True):
        for split in file.opened_file.iter_splits(chunk_size, locator, kinds):
            # A large split stays alone, because concatenating splits copies them.
            is_large = split.size >= min_size / 2
            if pending and is_large:
                yield take_chunk()
            pending.append((split, file.partitions))
            pending_size += split.size
            if is_large or pending_size >= min_size:
                yield take_chunk()
    if pending:
        yield take_chunk()


@contextmanager
def prefix_errors(name: str) -> Iterator[None]:
    try:
        yield
    except AuditError as error:
        raise type(error)(f"{name}: {error}") from None
