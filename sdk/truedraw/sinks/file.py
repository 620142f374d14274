"""JSON Lines files in a directory."""

import logging
import os
import time
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from io import FileIO
from itertools import accumulate
from pathlib import Path
from time import monotonic

from truedraw import lifecycle
from truedraw.config_validation import validate_count, validate_positive
from truedraw.errors import ConfigurationError
from truedraw.locks import create_lock
from truedraw.signal_errors import reraise_signal_error
from truedraw.sinks.base import BatchSink
from truedraw.sinks.file_identity import FileIdentity

_MAX_WRITE_ATTEMPTS = 3
# The limit of `writev`, which Windows lacks.
_MAX_BATCH_LINES = 1024 if hasattr(os, "writev") else 1


class FileSink(BatchSink, lifecycle.ProcessResource):
    """Appends records with unbuffered writes, so that a record survives the process once `write` has returned.

    Each process writes its own files. If the current file is renamed, replaced or removed, the sink starts a new one.

    Args:
        directory: A local directory, which is created if it is missing.
        max_bytes: The file size at which a new file is started.
        max_age: The file age, in seconds, at which a new file is started.

    Raises:
        ConfigurationError: A limit is invalid, or `directory` is not writable.
    """

    _process_attributes = ("_lock", "_file", "_identity", "_size", "_expiry_time", "_truncation_message")
    _file: FileIO | None = None
    _identity: FileIdentity

    def __init__(
        self, directory: str | os.PathLike[str], *, max_bytes: int = 256 * 2**20, max_age: float = 3600.0
    ) -> None:
        self._max_bytes = validate_count("max_bytes", max_bytes)
        self._max_age = validate_positive("max_age", max_age)
        # The value is not quoted, because a URL may hold credentials.
        if not isinstance(directory, str | os.PathLike) or not directory or "://" in str(directory):
            raise ConfigurationError("directory must be the path of a local directory")
        self.directory = Path(directory).absolute()
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigurationError(f"can't create the log directory {self.directory}: {error.strerror}") from error
        if not os.access(self.directory, os.W_OK | os.X_OK):
            raise ConfigurationError(f"can't write to the log directory {self.directory}")
        lifecycle.track(self)

    def _reset(self) -> None:
        self._lock = create_lock()
        with suppress(OSError):
            self.close()
        self._size = 0
        self._expiry_time = 0.0
        self._truncation_message: str | None = None

    def _append(self, line: bytes, key: str, extra_lines: Sequence[bytes] = (), attempt: int = 1) -> None:
        """Append `line` and `extra_lines` in one system call, to a file that is still at its path afterwards."""
        length = len(line) + sum(map(len, extra_lines)) if extra_lines else len(line)
        with self._lock:
            file = self._file
            expected_size = self._size + length
            if file is None or (self._size and (expected_size > self._max_bytes or monotonic() > self._expiry_time)):
                file = self._open_file()
                expected_size = length
            try:
                byte_count = os.writev(file.fileno(), [line, *extra_lines]) if extra_lines else file.write(line)
            except OSError as error:
                reraise_signal_error(error)
                if self._identity.read_size() is not None:
                    raise
                byte_count = 0  # NFS fails a write to a removed file
            # A write to a rotated file succeeds, and is lost when the file is compressed or removed. A check before the
            # write would leave a race, whereas data in a file that is still at its path precedes any rotation.
            size = self._identity.read_size()
            if size is not None and byte_count == length:
                if size < expected_size:
                    self._report_truncation()
                self._size = size
                return
            self._undo_write(file, byte_count)
            if size is not None:
                raise OSError(f"only part of a record fitted in {self.directory}; is the disk full?")
            if attempt == _MAX_WRITE_ATTEMPTS:
                raise OSError(f"{_MAX_WRITE_ATTEMPTS} files in {self.directory} were moved or removed during one write")
            self._open_file()
            self._append(line, key, extra_lines, attempt + 1)

    # An alias, because one more call would add 3% to the time of a decision.
    write = _append

    def write_batch(self, lines: list[bytes], keys: list[str]) -> int:
        with self._lock:
            end_offsets = list(accumulate(map(len, lines[:_MAX_BATCH_LINES])))
            # If not even one line fits in the current file, `_append` starts a new one.
            line_count = max(1, bisect_right(end_offsets, self._max_bytes - self._size))
            self._append(lines[0], keys[0], lines[1:line_count])
        return line_count

    def flush(self) -> None:
        """Sync the current file to disk, so that it also survives a power failure.

        Raises:
            OSError: The sync failed, or another process has truncated a file since the last `flush`.
        """
        with self._lock:
            if self._file is not None:
                os.fsync(self._file)
            message, self._truncation_message = self._truncation_message, None
        if message is not None:
            raise OSError(message)

    def close(self) -> None:
        """Close the current file. A later write starts a new one, so loggers can share a sink."""
        with self._lock:
            file, self._file = self._file, None
            self._size = 0
            if file is not None:
                file.close()

    def __del__(self) -> None:
        if self._file is not None:
            self.close()

    def _open_file(self) -> FileIO:
        self.close()
        self.directory.mkdir(parents=True, exist_ok=True)
        seconds, microseconds = divmod(time.time_ns() // 1000, 10**6)
        start_time = f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime(seconds))}.{microseconds:06d}Z"
        path = self.directory / f"{start_time}-{os.getpid()}-{os.urandom(4).hex()}.jsonl"
        # Records hold user ids, so the file is not world-readable.
        file = FileIO(path, "a", opener=lambda name, flags: os.open(name, flags | os.O_EXCL, 0o640))
        self._identity = FileIdentity(path, file)
        self._size = 0
        self._expiry_time = monotonic() + self._max_age
        self._file = file
        return file

    def _undo_write(self, file: FileIO, byte_count: int) -> None:
        """Remove the last `byte_count` bytes. If that fails, close the file, so that no record follows them."""
        try:
            file.truncate(file.tell() - byte_count)
        except OSError as error:
            self.close()
            reraise_signal_error(error)

    def _report_truncation(self) -> None:
        self._truncation_message = (
            f"another process truncated {self._identity.path}, and records that it had not copied are lost; "
            "rotate by renaming, not with copytruncate"
        )
        logging.getLogger("truedraw").warning("truedraw: %s", self._truncation_message)
