"""Standard output, or any open stream."""

import io
import os
import sys
import threading
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import IO, Any
from weakref import WeakValueDictionary

from truedraw.errors import ConfigurationError
from truedraw.locks import create_lock
from truedraw.signal_errors import reraise_signal_error
from truedraw.sinks.base import BatchSink

if sys.platform != "win32":
    import fcntl


@dataclass
class _Destination:
    """The state that all of a process's sinks share for one pipe, file or in-memory stream."""

    lock: threading.RLock = field(default_factory=create_lock)
    has_partial_line: bool = False


_destinations: WeakValueDictionary[tuple[int, Hashable], _Destination] = WeakValueDictionary()
_registry_locks: dict[int, threading.RLock] = {}


class StreamSink(BatchSink):
    """Writes and flushes each record, as UTF-8 regardless of the stream's encoding. It never closes the stream.

    Args:
        stream: An open text or binary stream. The default is `sys.stdout`.
    """

    def __init__(self, stream: IO[Any] | None = None) -> None:
        self._stream = sys.stdout if stream is None else stream
        if not hasattr(self._stream, "write") or not hasattr(self._stream, "flush"):
            raise ConfigurationError(f"stream must be an open stream, got {type(stream).__name__}")
        self._destination: _Destination | None = None

    def __getstate__(self) -> dict[str, Any]:
        for name in ("stdout", "stderr"):
            if self._stream is getattr(sys, name):
                return vars(self) | {"_stream": name, "_destination": None}
        raise TypeError("only a StreamSink on sys.stdout or sys.stderr can be pickled; use a FileSink")

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _stream=getattr(sys, state["_stream"]))

    def write(self, line: bytes, key: str) -> None:
        self._write_data(line, [])

    def write_batch(self, lines: list[bytes], keys: list[str]) -> int:
        data = b"".join(lines)
        write_sizes: list[int | None] = []
        try:
            self._write_data(data, write_sizes)
        except Exception as error:
            reraise_signal_error(error)
            if line_count := data.count(b"\n", 0, sum(filter(None, write_sizes))):
                return line_count
            raise
        return len(lines)

    def close(self) -> None:
        """Do nothing: no record is buffered, and the caller owns the stream."""

    def _write_data(self, data: bytes, write_sizes: list[int | None]) -> None:
        """Write `data`, and append the result of each underlying write to `write_sizes`."""
        # The attribute keeps the shared state alive.
        self._destination = destination = _get_destination(self._stream)
        with destination.lock:
            try:
                _set_record_lock(self._stream, is_locked=True)
                target: Any = getattr(self._stream, "buffer", self._stream)
                if isinstance(target, io.TextIOBase):
                    self._stream.write(data.decode())
                else:
                    # Printed text goes first. The buffer is then bypassed, because it would retain a rejected record.
                    self._stream.flush()
                    target = getattr(target, "raw", target)
                    if destination.has_partial_line:
                        _write_all(target, b"\n", destination, [])
                    _write_all(target, data, destination, write_sizes)
                self._stream.flush()
            finally:
                _set_record_lock(self._stream, is_locked=False)


def _write_all(target: IO[bytes], data: bytes, destination: _Destination, write_sizes: list[int | None]) -> None:
    offset = 0
    try:
        while offset < len(data):
            # `extend` stores the size of a partial write before the signal handler that interrupted it can raise.
            write_sizes.extend(map(target.write, [data[offset:]]))
            if not (size := write_sizes[-1]):
                raise BlockingIOError("the stream is full")
            offset += size
    finally:
        if byte_count := sum(filter(None, write_sizes)):
            destination.has_partial_line = not data.endswith(b"\n", 0, byte_count)


def _get_destination(stream: IO[Any]) -> _Destination:
    """Look up by inode, since separate stream objects can lead to one pipe, as with `2>&1`."""
    key: Hashable
    try:
        status = os.fstat(stream.fileno())
        key = (status.st_dev, status.st_ino)
    except (AttributeError, OSError, TypeError) as error:  # the stream has no file descriptor
        reraise_signal_error(error)
        key = id(stream)
    # A forked child must not use its parent's locks, which another thread may have held.
    pid = os.getpid()
    if (destination := _destinations.get((pid, key))) is not None:
        return destination
    with _registry_locks.setdefault(pid, create_lock()):
        return _destinations.setdefault((pid, key), _Destination())


def _set_record_lock(stream: IO[Any], *, is_locked: bool) -> None:
    """Set a POSIX record lock, without which processes would interleave records longer than a pipe's atomic write.

    The lock belongs to the process, so it does not exclude other threads.
    """
    if sys.platform != "win32":
        try:
            fcntl.lockf(stream, fcntl.LOCK_EX if is_locked else fcntl.LOCK_UN)
        except (OSError, TypeError) as error:  # not every stream is a file that can be locked
            reraise_signal_error(error)
