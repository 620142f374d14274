"""Checks that a path still leads to an open file, at a cost that is acceptable for every record."""

import ctypes
import os
import sys
from functools import partial
from io import FileIO
from pathlib import Path

from truedraw.signal_errors import reraise_signal_error

# `os.stat` reads timestamps, after which Linux 6.13 and later update the inode on the next write. That adds a fifth to
# the time of a decision. statx(2) can skip them, and Python 3.14 has no wrapper for it.
_statx = getattr(ctypes.CDLL(None), "statx", None) if sys.platform == "linux" else None
_AT_FDCWD = -100
_STATX_INO_AND_SIZE = 0x100 | 0x200
# `struct statx` as 64-bit words. Its layout is the same on every architecture.
_STATX_WORD_COUNT = 32
_INODE_WORD = 4
_SIZE_WORD = 5


class FileIdentity:
    """The inode of `file`, which was opened at `path`. It is not thread-safe."""

    def __init__(self, path: Path, file: FileIO) -> None:
        self.path = path
        self._inode = os.fstat(file.fileno()).st_ino
        buffer = (ctypes.c_uint64 * _STATX_WORD_COUNT)()
        self._words = memoryview(buffer).cast("B").cast("Q")
        self._call_statx = None
        if _statx is not None:
            # The arguments are converted once: directory, path, flags, mask and result.
            self._call_statx = partial(
                _statx,
                ctypes.c_int.from_param(_AT_FDCWD),
                ctypes.c_char_p.from_param(bytes(path)),
                ctypes.c_int.from_param(0),
                ctypes.c_uint.from_param(_STATX_INO_AND_SIZE),
                ctypes.byref(buffer),
            )

    def read_size(self) -> int | None:
        """Return the file's size, or None if the path now leads to no file or to another file."""
        if self._call_statx is not None and self._call_statx() == 0 and self._words[_INODE_WORD] == self._inode:
            return self._words[_SIZE_WORD]
        try:
            status = self.path.stat()
        except OSError as error:
            reraise_signal_error(error)
            return None
        return status.st_size if status.st_ino == self._inode else None
