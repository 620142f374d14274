"""Docker `json-file` and Kubernetes CRI logs. Both split a long line into fragments, separately for each stream."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from truedraw_audit.core.arrays import Mask, find_run_starts, get_offsets
from truedraw_audit.core.locations import SPAN_SHIFT
from truedraw_audit.readers.converters import json
from truedraw_audit.readers.converters.arrays import Integers, get_valid_mask, match_regex, to_mask
from truedraw_audit.readers.file_formats.lines import MAX_LINE_SIZE, LineBatch, slice_texts, split_lines

CRI_PREFIX = re.compile(r"^\d\S+ std(?:out|err) [PF][ \n]")
# The end of a block that is searched for unfinished lines. It holds many fragments of 16 KiB.
_TAIL_SIZE = 2**18
# A stream code is 0 for stdout, 1 for stderr, or this for a line that is not a log entry.
_NO_STREAM = 2


@dataclass(frozen=True, eq=False)
class _Fragments:
    """Each field has shape (lines,)."""

    payloads: pa.Array
    # Whether the payload continues in the next entry of its stream.
    is_partial: Mask
    stream_codes: Integers


class ContainerLog(ABC):
    @abstractmethod
    def _parse_entries(self, lines: LineBatch) -> _Fragments: ...

    def unwrap(self, lines: LineBatch) -> None:
        """Join each line's fragments. The line gets the location of its first fragment."""
        fragments = self._parse_entries(lines)
        lines.texts = fragments.payloads
        if not fragments.is_partial.any():
            return
        # A line never continues in another split, which may be of another file.
        group_keys = (lines.locations >> SPAN_SHIFT) * (_NO_STREAM + 1) + fragments.stream_codes
        order = np.argsort(group_keys, kind="stable")
        is_start = find_run_starts(group_keys[order])
        is_start[1:] |= ~fragments.is_partial[order][:-1]
        grouped = _take_if_permuted(fragments.payloads, order)
        offsets = get_offsets(grouped)[np.append(is_start, True)]
        buffers = [None, pa.py_buffer(offsets), grouped.buffers()[2]]
        joined = pa.Array.from_buffers(grouped.type, len(offsets) - 1, buffers)
        locations = lines.locations[order][is_start]
        file_order = np.argsort(locations, kind="stable")
        lines.texts = _take_if_permuted(joined, file_order)
        lines.locations = locations[file_order]

    def align_blocks(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        """Regroup `blocks` of whole lines so that the fragments of one line are in the same block."""
        pending = b""
        for block in blocks:
            data = pending + block
            end = self._find_last_boundary(data)
            if len(data) - end > 2 * MAX_LINE_SIZE:
                end = len(data)
            if end:
                yield data[:end]
            pending = data[end:]
        if pending:
            yield pending

    def _find_last_boundary(self, data: bytes) -> int:
        """Return the last offset at which no stream has an unfinished line, or 0 if the tail of `data` has none."""
        tail_start = data.rfind(b"\n", 0, max(len(data) - _TAIL_SIZE, 0)) + 1
        texts = split_lines(data[tail_start:])
        lines = LineBatch(texts, np.arange(len(texts)))
        fragments = self._parse_entries(lines)
        is_unfinished = np.zeros(len(lines.locations), bool)
        for stream_code in range(_NO_STREAM):
            in_stream = fragments.stream_codes == stream_code
            is_unfinished |= np.append(False, fragments.is_partial[in_stream])[in_stream.cumsum()]
        if is_unfinished.all():
            return 0
        return tail_start + int(get_offsets(texts)[lines.locations[~is_unfinished][-1] + 1])


def _take_if_permuted(texts: pa.Array, order: Integers) -> pa.Array:
    return texts if (np.diff(order) > 0).all() else texts.take(order)


@dataclass(frozen=True)
class DockerLog(ContainerLog):
    """`{"log": TEXT, "stream": ..., "time": ...}`, where only a line's last fragment ends with a newline."""

    description: ClassVar[str] = "a Docker log"

    @staticmethod
    def is_final_entry(entry: Mapping[str, object]) -> bool:
        return "stream" in entry and isinstance(text := entry.get("log"), str) and text.endswith("\n")

    def _parse_entries(self, lines: LineBatch) -> _Fragments:
        lines.decode_text()
        fields = json.parse_objects(lines.texts, {"log": "text", "stream": "text"}).fields
        payloads = fields["log"].values
        is_entry = get_valid_mask(payloads)
        return _Fragments(
            payloads=pc.coalesce(payloads, lines.texts) if payloads.null_count else payloads,
            is_partial=is_entry & ~to_mask(pc.ends_with(payloads, "\n")),
            stream_codes=np.where(is_entry, to_mask(pc.equal(fields["stream"].values, "stderr")), _NO_STREAM),
        )


@dataclass(frozen=True)
class CriLog(ContainerLog):
    """`TIME STREAM TAG TEXT`, where the tag is `F` for a line's last fragment and `P` for the others."""

    description: ClassVar[str] = "a Kubernetes CRI log"

    def _parse_entries(self, lines: LineBatch) -> _Fragments:
        # The lines are still binary, because a fragment may end within a UTF-8 sequence.
        is_entry = match_regex(lines.texts, CRI_PREFIX.pattern)
        if not is_entry.any():
            return _Fragments(lines.texts, is_entry, np.full(len(is_entry), _NO_STREAM))
        offsets = get_offsets(lines.texts)
        octets = np.frombuffer(lines.texts.buffers()[2], np.uint8)
        stream_starts = pc.find_substring(lines.texts, " ").to_numpy() + 1
        tag_starts = stream_starts + len("stdout ")
        is_stderr = octets.take(offsets[:-1] + stream_starts + len("std"), mode="clip") == ord("e")
        is_partial = is_entry & (octets.take(offsets[:-1] + tag_starts, mode="clip") == ord("P"))
        ends = np.diff(offsets) - is_partial
        starts = np.where(is_entry, np.minimum(tag_starts + len("F "), ends), 0)
        return _Fragments(slice_texts(lines.texts, starts, ends), is_partial, np.where(is_entry, is_stderr, _NO_STREAM))
