"""Finds the lines of the input that are not yet compacted.

A file is identified by its content, so that it is not compacted again after it was renamed, compressed or appended to.
"""

import hashlib
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from truedraw_audit.commands.compact.manifest import Manifest, SourceEntry
from truedraw_audit.commands.compact.open_files import find_open_files
from truedraw_audit.commands.compact.rows import Segment
from truedraw_audit.core.compacted_format import FileMetadata
from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.locations import Locator
from truedraw_audit.readers.file_formats.base import OpenedFile
from truedraw_audit.readers.file_formats.detect import open_file
from truedraw_audit.readers.file_formats.json_lines import JsonLinesDecoder
from truedraw_audit.readers.file_formats.transports.detect import RECORD_TYPE_PATTERN
from truedraw_audit.readers.files import File, build_read_error
from truedraw_audit.readers.layouts.column_mapping import normalize_column_name
from truedraw_audit.readers.layouts.record_fields import match_fields
from truedraw_audit.readers.layouts.records import FIELD_KINDS, FIELD_NAMES, is_native_layout
from truedraw_audit.readers.row_classifier import RowClassifier

_RECORD_TYPE = re.compile(RECORD_TYPE_PATTERN.encode())
_SOURCE_ID_LENGTH = 16


@dataclass(frozen=True)
class CompletedSource:
    """Follows the last segment of a file, with the manifest entry that covers all of its segments."""

    source_id: str
    entry: SourceEntry
    # The fraction of the changed files' bytes that has been read.
    completed_fraction: float


@dataclass
class InputSummary:
    compacted_count: int = 0
    unchanged_count: int = 0
    open_names: list[str] = field(default_factory=list)
    edited_names: list[str] = field(default_factory=list)


class InputScanner:
    """Compares `files` with `manifest`, and reads their new lines in segments of about `segment_bytes`."""

    def __init__(self, files: Sequence[File], manifest: Manifest, encoding: str | None, segment_bytes: int) -> None:
        self.summary = InputSummary()
        self._encoding = encoding
        self._segment_bytes = segment_bytes
        self._entry_count = len(manifest.sources)
        modification_times = {file.path: _get_modification_time(file) for file in files}
        self._status_digests = {
            file.path: _hash_text(f"{file.path}\n{file.size}\n{modification_times[file.path]}") for file in files
        }
        compacted_digests = {entry.status_digest for entry in manifest.sources.values()}
        changed_files = [file for file in files if self._status_digests[file.path] not in compacted_digests]
        open_paths = find_open_files(files, changed_files, modification_times, time.time_ns())
        self._files = [file for file in changed_files if file.path not in open_paths]
        self.summary.unchanged_count = len(files) - len(changed_files)
        self.summary.open_names = [file.name for file in changed_files if file.path in open_paths]
        # The entries that a changed file may continue, by head digest and source id.
        self._unclaimed_entries: dict[str, dict[str, SourceEntry]] = {}
        current_digests = set(self._status_digests.values())
        for source_id, entry in manifest.sources.items():
            if entry.status_digest not in current_digests:
                self._unclaimed_entries.setdefault(entry.head_digest, {})[source_id] = entry

    def iter_segments(self) -> Iterator[Segment | CompletedSource]:
        """Yield each changed file's new segments, followed by its `CompletedSource`."""
        classifier = RowClassifier(FIELD_NAMES)
        total_bytes = sum(file.size for file in self._files)
        read_bytes = 0
        for file in self._files:
            read_bytes += file.size
            if opened_file := open_file(file, self._encoding, classifier):
                yield from self._iter_file_segments(file, opened_file, read_bytes / total_bytes)
            else:
                self.summary.unchanged_count += 1

    def _iter_file_segments(
        self, file: File, opened_file: OpenedFile, completed_fraction: float
    ) -> Iterator[Segment | CompletedSource]:
        decoder = _get_record_decoder(opened_file)
        blocks = self._iter_blocks(opened_file)
        first_block = next(blocks, b"")
        head_digest = _hash_first_record(first_block)
        path_digest = _hash_text(file.path)
        candidates = self._unclaimed_entries.get(head_digest, {})
        if source_id := self._find_compacted_prefix(opened_file, candidates):
            previous_entry = candidates.pop(source_id)
            line_count = previous_entry.line_count
            prefix_bytes = previous_entry.byte_count
        elif any(entry.path_digest == path_digest for entry in candidates.values()):
            self.summary.edited_names.append(file.name)
            return
        else:
            source_id = _hash_text(f"{head_digest}\n{self._entry_count}")[:_SOURCE_ID_LENGTH]
            self._entry_count += 1
            line_count = prefix_bytes = 0

        # A stored field takes precedence over a partition directory of the same name.
        stored_names = set(map(normalize_column_name, opened_file.columns))
        metadata = FileMetadata(
            source_id=source_id,
            source_name=file.name,
            partitions={
                key: value for key, value in file.partitions.items() if normalize_column_name(key) not in stored_names
            },
            notes=opened_file.notes,
        )
        content_hash = hashlib.sha256()
        byte_count = 0
        for block in chain([first_block], blocks):
            content_hash.update(block)
            start = max(prefix_bytes - byte_count, 0)
            if 0 < start <= len(block) and block[start - 1] != ord("\n"):
                # The prefix ended within a line, which its writer has since completed.
                start = block.rfind(b"\n", 0, start) + 1
                line_count -= 1
            if new_lines := block[start:]:
                yield Segment(metadata, decoder, new_lines, line_offset=line_count)
                line_count += new_lines.count(b"\n")
            byte_count += len(block)
        if byte_count > prefix_bytes:
            self.summary.compacted_count += 1
        else:
            self.summary.unchanged_count += 1
        entry = SourceEntry(
            name=file.name,
            path_digest=path_digest,
            status_digest=self._status_digests[file.path],
            head_digest=head_digest,
            content_digest=content_hash.hexdigest(),
            byte_count=byte_count,
            line_count=line_count,
        )
        yield CompletedSource(source_id, entry, completed_fraction)

    def _iter_blocks(self, opened_file: OpenedFile) -> Iterator[bytes]:
        """Yield the uncompressed content as UTF-8, in blocks of whole lines."""
        splits = opened_file.iter_splits(self._segment_bytes, Locator(), {})
        return filter(None, (bytes(split.load()) for split in splits))

    def _find_compacted_prefix(self, opened_file: OpenedFile, entries: dict[str, SourceEntry]) -> str | None:
        """Return the id of the longest of `entries` whose content starts `opened_file`."""
        for source_id, entry in sorted(entries.items(), key=lambda item: -item[1].byte_count):
            if _hash_prefix(self._iter_blocks(opened_file), entry.byte_count) == entry.content_digest:
                return source_id
        return None


def _get_record_decoder(opened_file: OpenedFile) -> JsonLinesDecoder:
    """Return the decoder of a file of truedraw records, and raise `AuditError` for any other file."""
    columns = opened_file.columns
    # A writer that was killed during its first line leaves a file with no columns.
    has_no_rows = not columns or opened_file.has_only_other_output
    if not isinstance(opened_file.decoder, JsonLinesDecoder) or not (has_no_rows or is_native_layout(columns)):
        raise AuditError(f"{opened_file.name}: not truedraw records as JSON Lines; compact takes no other format")
    for name, reference in match_fields(FIELD_KINDS, () if has_no_rows else columns).items():
        if reference.column != name:
            raise AuditError(
                f"{opened_file.name}: the field {name!r} is named {reference.column!r}, and compact requires the names "
                "and nesting of the log format; compact the original log"
            )
    return JsonLinesDecoder(opened_file.decoder.wrappers, has_records=True)


def _get_modification_time(file: File) -> int:
    """Return the time in nanoseconds since the epoch."""
    try:
        if file.filesystem:
            return int(file.filesystem.get_file_info(file.path).mtime_ns or 0)
        return Path(file.path).stat().st_mtime_ns
    except OSError as error:
        raise build_read_error(file.name, error) from None


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()


def _hash_first_record(block: bytes) -> str:
    """Hash the first line that has a record, or else the first line. Other output may start several files alike."""
    offset = match.start() if (match := _RECORD_TYPE.search(block)) else 0
    return hashlib.sha256(block[block.rfind(b"\n", 0, offset) + 1 : block.find(b"\n", offset)]).hexdigest()


def _hash_prefix(blocks: Iterable[bytes], byte_count: int) -> str:
    """Hash `byte_count` bytes, with a newline as the last. The readers add one to a file that ends within a line."""
    content_hash = hashlib.sha256()
    remaining_count = byte_count - 1
    for block in blocks:
        content_hash.update(block[:remaining_count])
        remaining_count -= len(block)
        if remaining_count <= 0:
            break
    content_hash.update(b"\n")
    return content_hash.hexdigest()
