"""Mutual exclusion of the runs that write to one directory in object storage, which has no file locks."""

import random
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pyarrow import fs

_RENEWAL_SECONDS = 10
# The lease of a killed process expires after this time.
LEASE_SECONDS = 60


@contextmanager
def hold_lease(filesystem: fs.FileSystem, directory: str) -> Iterator[None]:
    """Wait until no other process has a lease in `directory`, and hold one until the block ends.

    A process writes its lease before it lists the others. Listings are strongly consistent, so of two concurrent
    processes at least one sees the other.
    """
    path = f"{directory}/{uuid.uuid4().hex}"
    is_released = threading.Event()

    def write_lease() -> None:
        with filesystem.open_output_stream(path) as stream:
            stream.write(b"\n")

    def renew_lease() -> None:
        while not is_released.wait(_RENEWAL_SECONDS):
            with suppress(OSError):
                write_lease()

    renewal_thread = threading.Thread(target=renew_lease, daemon=True)
    try:
        write_lease()
        while _has_other_lease(filesystem, directory, path):
            filesystem.delete_file(path)
            time.sleep(random.uniform(0.5, 3))
            write_lease()
        renewal_thread.start()
        yield
    finally:
        is_released.set()
        if renewal_thread.is_alive():
            renewal_thread.join()
        with suppress(OSError):
            filesystem.delete_file(path)


def _has_other_lease(filesystem: fs.FileSystem, directory: str, own_path: str) -> bool:
    """Return whether `directory` has another unexpired lease, by the server's clock, and delete the expired ones."""
    write_times = {entry.path: entry.mtime for entry in filesystem.get_file_info(fs.FileSelector(directory))}
    current_time = write_times.pop(own_path)
    for path, write_time in write_times.items():
        if (current_time - write_time).total_seconds() <= LEASE_SECONDS:
            return True
        with suppress(FileNotFoundError):
            filesystem.delete_file(path)
    return False
