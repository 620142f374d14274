"""The functions that workers run. They return files as bytes, so only the process that holds the lock writes."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from truedraw_audit.commands.compact.erasure import IDENTITY_COLUMNS, Erasure, erase_rows
from truedraw_audit.commands.compact.rows import Segment, build_rows, serialize_rows, split_by_day
from truedraw_audit.core.arrays import Hashes
from truedraw_audit.core.compacted_format import METADATA_KEY, FileMetadata
from truedraw_audit.core.errors import AuditError
from truedraw_audit.readers.file_formats.compacted import is_compacted
from truedraw_audit.readers.files import File


@dataclass(frozen=True)
class CompactedSegment:
    # The same in every day's directory.
    file_name: str
    content_by_day: dict[str, bytes]
    line_count: int
    input_bytes: int
    erased_counts: Counter[str]
    request_keys: Hashes


@dataclass(frozen=True)
class RewrittenFile:
    content: bytes
    erased_counts: Counter[str]


def compact_segment(segment: Segment, time_format: str | None, erasure: Erasure) -> CompactedSegment:
    """Convert `segment` to one Parquet file for each day. Erased users' decisions are never written."""
    rows = build_rows(segment, time_format)
    request_keys: Hashes = np.empty(0, np.uint64)
    erased_counts = Counter[str]()
    if erasure:
        request_keys = erasure.find_request_keys(rows)
        rows, erased_counts = erase_rows(rows, erasure.with_request_keys([request_keys]).get_erased_mask(rows))
    metadata = segment.metadata.model_dump_json().encode()
    return CompactedSegment(
        file_name=f"{segment.metadata.source_id}-{segment.line_offset + 1:010}.parquet",
        content_by_day={day: serialize_rows(day_rows, metadata) for day, day_rows in split_by_day(rows).items()},
        line_count=len(rows),
        input_bytes=len(segment.content),
        erased_counts=erased_counts,
        request_keys=request_keys,
    )


def find_request_keys(file: File, erasure: Erasure) -> Hashes:
    rows, _ = _read_rows(file, IDENTITY_COLUMNS)
    return erasure.find_request_keys(rows)


def rewrite_file(file: File, erasure: Erasure) -> RewrittenFile | None:
    """Return `file` without the records of `erasure`, or None if it has none."""
    identities, metadata = _read_rows(file, IDENTITY_COLUMNS)
    erased_mask = erasure.get_erased_mask(identities)
    if not erased_mask.any():
        return None
    rows, _ = _read_rows(file, columns=None)
    rows, erased_counts = erase_rows(rows, erased_mask)
    return RewrittenFile(serialize_rows(rows, metadata), erased_counts)


def _read_rows(file: File, columns: list[str] | None) -> tuple[pa.Table, bytes]:
    """Return the rows of a compacted file, and the JSON of its `FileMetadata`."""
    with file.open() as handle:
        reader = pq.ParquetFile(handle, page_checksum_verification=True)
        if not is_compacted(reader.metadata, reader.schema_arrow):
            raise AuditError(f"{file.name}: not written by compact, so users can't be erased from it; move it away")
        metadata = reader.metadata.metadata[METADATA_KEY]
        FileMetadata.from_json(metadata, file.name)
        return reader.read(columns, use_threads=False), metadata
