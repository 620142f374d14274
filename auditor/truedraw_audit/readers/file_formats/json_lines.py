"""JSON Lines, bare or inside a transport."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Self

import pyarrow.compute as pc

from truedraw_audit.core.arrays import Mask
from truedraw_audit.core.locations import Locator
from truedraw_audit.readers.column_reader import ValueFormat
from truedraw_audit.readers.converters import json
from truedraw_audit.readers.converters.arrays import ConvertedColumn, match_regex, set_null, to_mask
from truedraw_audit.readers.file_formats.base import (
    DecodedColumns,
    FileSplit,
    Kinds,
    OpenedFile,
    RejectedLines,
    RejectionReason,
)
from truedraw_audit.readers.file_formats.lines import LineBatch, TextFile, get_first_bytes
from truedraw_audit.readers.file_formats.transports.base import Wrapper
from truedraw_audit.readers.file_formats.transports.container_logs import ContainerLog
from truedraw_audit.readers.file_formats.transports.detect import RECORD_TYPE_PATTERN, JsonSample, sample_json_lines
from truedraw_audit.readers.row_classifier import RowClassifier, RowEvidence
from truedraw_audit.readers.text_decoding import UTF_8, transcode_head

_SAMPLE_BLOCK_SIZE = 2**20
# How the SDK starts every record.
_RECORD_PREFIX = '{"v":'
# Matches a record of any type, or a part of one.
_RECORD_FRAGMENT = rf'{RECORD_TYPE_PATTERN}|(?i)"propensities\\*"|"v"\s*:.*"type"\s*:|"type"\s*:.*"v"\s*:'


@dataclass(frozen=True)
class JsonLinesDecoder:
    # Outermost first.
    wrappers: tuple[Wrapper, ...] = ()
    # Whether the rows are truedraw records. Only those can be told from a program's other output.
    has_records: bool = False
    load_lines: Callable[[Sequence[FileSplit]], LineBatch] = LineBatch.load_binary
    value_format: ValueFormat = ValueFormat()

    @classmethod
    def from_sample(cls, sample: JsonSample) -> Self:
        return cls(sample.wrappers, has_records=sample.evidence is RowEvidence.RECORD)

    def decode(self, splits: Sequence[FileSplit], kinds: Kinds) -> DecodedColumns:
        return self.decode_payloads(self.load_payloads(splits), kinds)

    def decode_payloads(self, lines: LineBatch, kinds: Kinds) -> DecodedColumns:
        """Decode the result of `load_payloads`, and drop the rejected lines from it."""
        if (get_first_bytes(lines.texts) != ord("{")).any():
            lines.drop(match_regex(lines.texts, r"^[\s\x1a]*$"))
        if self.has_records:
            lines.reject(_find_other_output(lines), RejectionReason.OTHER_OUTPUT)
        else:
            lines.reject(get_first_bytes(lines.texts) == ord("["), RejectionReason.JSON_ARRAY)
        objects = json.parse_objects(lines.texts, kinds)
        columns = objects.fields
        if objects.invalid_mask.any():
            _reject_invalid_json(lines, objects.invalid_mask)
            valid_mask = ~objects.invalid_mask
            columns = {
                key: ConvertedColumn(column.values.filter(valid_mask), column.invalid_mask[valid_mask])
                for key, column in columns.items()
            }
        return lines.build_result(columns)

    def list_keys(self, splits: Sequence[FileSplit]) -> list[str]:
        return json.list_keys(self.load_payloads(splits).texts)

    def load_payloads(self, splits: Sequence[FileSplit]) -> LineBatch:
        """Return the lines of `splits` as text, without their transports."""
        lines = self.load_lines(splits)
        for wrapper in self.wrappers:
            wrapper.unwrap(lines)
            lines.drop_empty()
        lines.decode_text()
        return lines


def _find_other_output(lines: LineBatch) -> Mask:
    mask = ~to_mask(pc.starts_with(lines.texts, _RECORD_PREFIX))
    if mask.any():
        mask[mask] = ~match_regex(lines.texts if mask.all() else lines.texts.filter(mask), _RECORD_FRAGMENT)
    return mask


def _reject_invalid_json(lines: LineBatch, invalid_mask: Mask) -> None:
    """Reject the lines in `invalid_mask`, with the record type of those that still contain one."""
    record_types = pc.struct_field(pc.extract_regex(lines.texts.filter(invalid_mask), RECORD_TYPE_PATTERN), "type")
    record_types = set_null(record_types, to_mask(pc.equal(record_types, "close")))
    rejected = RejectedLines(lines.locations[invalid_mask], RejectionReason.INVALID_JSON, record_types)
    lines.rejected_lines.append(rejected)
    lines.drop(invalid_mask)


def build_json_file(
    name: str, size: int, sample: JsonSample, iter_splits: Callable[[int, Locator, Kinds], Iterator[FileSplit]]
) -> OpenedFile:
    """Describe a file whose splits are JSON Lines."""
    notes = []
    if sample.wrappers:
        notes.append(f"Rows were unwrapped from {', then '.join(layer.description for layer in sample.wrappers)}.")
    return OpenedFile(
        name=name,
        size=size,
        columns=sample.keys,
        decoder=JsonLinesDecoder.from_sample(sample),
        iter_splits=iter_splits,
        notes=tuple(notes),
        has_only_other_output=bool(sample.wrappers) and sample.evidence <= RowEvidence.GENERIC_NAMES,
    )


def sample_text(text: TextFile, head: bytes, classifier: RowClassifier) -> JsonSample:
    """Sample the JSON rows of `text`, whose first bytes after decompression are `head`."""
    blocks = chain([transcode_head(head, text.encoding)], text.iter_line_blocks(_SAMPLE_BLOCK_SIZE))
    return sample_json_lines(blocks, classifier)


def open_json_lines(text: TextFile, head: bytes, sample: JsonSample) -> OpenedFile:
    """Open a JSON Lines file whose first bytes after decompression are `head`."""
    has_cr_line_endings = b"\r" in head and b"\n" not in head
    is_seekable = not (text.compression or text.file.spool or has_cr_line_endings) and text.encoding == UTF_8
    container_log = next((wrapper for wrapper in sample.wrappers[:1] if isinstance(wrapper, ContainerLog)), None)
    if is_seekable and container_log is None:
        return build_json_file(text.file.name, text.size, sample, partial(_iter_range_splits, text))
    opened_file = build_json_file(text.file.name, text.size, sample, partial(_iter_block_splits, text, container_log))
    return replace(opened_file, is_streamable=not text.file.spool)


def _iter_range_splits(text: TextFile, split_size: int, locator: Locator, kinds: Kinds) -> Iterator[FileSplit]:
    return text.iter_range_splits(split_size, locator)


def _iter_block_splits(
    text: TextFile, container_log: ContainerLog | None, split_size: int, locator: Locator, kinds: Kinds
) -> Iterator[FileSplit]:
    blocks = text.iter_line_blocks(split_size)
    return text.iter_block_splits(container_log.align_blocks(blocks) if container_log else blocks, locator)
