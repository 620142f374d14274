"""Detects the input files that are still being written."""

import re
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import PurePath

import pyarrow as pa

from truedraw_audit.readers.file_formats.signatures import detect_compression
from truedraw_audit.readers.files import File

# `FileSink`'s default `max_age`, after which it never appends to a file.
_MAX_IDLE_NANOSECONDS = 3_600 * 10**9
_SINK_FILE_NAME = re.compile(r"\d{8}T\d{6}\.\d{6}Z-(?P<pid>\d+)-[0-9a-f]{8}\.jsonl")
_CLOSE_RECORD = re.compile(rb'"type"\s*:\s*"close"[^\n]*\n\Z')
_BLOCK_SIZE = 2**16


def find_open_files(
    files: Sequence[File], changed_files: Sequence[File], modification_times: Mapping[str, int], current_time: int
) -> set[str]:
    """Return the paths of those `changed_files` that a writer probably still has open.

    A mistake loses nothing: a later run adds the lines that are appended to a compacted file.

    Args:
        files: All input files.
        changed_files: The files to test.
        modification_times: Nanoseconds since the epoch, by path.
        current_time: Nanoseconds since the epoch.
    """
    last_path_by_process = {}
    for path in sorted(PurePath(file.path) for file in files):
        if match := _SINK_FILE_NAME.fullmatch(path.name):
            last_path_by_process[path.parent, match["pid"]] = str(path)
    last_sink_paths = set(last_path_by_process.values())
    return {
        file.path
        for file in changed_files
        # An object is listed only once it is complete, and a pipe has been read to its end.
        if not (file.filesystem or file.spool)
        and current_time - modification_times[file.path] < _MAX_IDLE_NANOSECONDS
        and _is_incomplete(file, requires_close_record=file.path in last_sink_paths)
    }


def _is_incomplete(file: File, *, requires_close_record: bool) -> bool:
    with file.open() as handle:
        if compression := detect_compression(handle, handle.read(_BLOCK_SIZE)):
            handle.seek(0)
            stream = pa.input_stream(handle, compression)
            try:
                deque(iter(lambda: stream.read(_BLOCK_SIZE), b""), maxlen=0)
            except OSError:
                return True
            return False
        tail: bytes = handle.read_at(min(file.size, _BLOCK_SIZE), max(file.size - _BLOCK_SIZE, 0))
    if requires_close_record:
        return not _CLOSE_RECORD.search(tail)
    # In UTF-16 and UTF-32, null bytes follow the newline.
    return bool(tail) and not tail.rstrip(b"\0").endswith(b"\n")
