"""Stores the tables that one pass produces for the next, in memory or in scratch files."""

import errno
import shutil
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from truedraw_audit.core.arrays import Ints
from truedraw_audit.core.errors import ExecutionError
from truedraw_audit.core.locations import redact
from truedraw_audit.joins.encoding import Tables


class Partition(Protocol):
    def load(self) -> Tables: ...


class TaskOutput(Protocol):
    """The partitions that one task stored, one per bucket."""

    @property
    def byte_count(self) -> int: ...

    def take_partition(self, bucket: int) -> Partition:
        """Return a bucket's partition. Call it at most once per bucket."""


class PartitionStore(Protocol):
    def put(self, partitions: list[Tables]) -> TaskOutput: ...

    def delete(self, outputs: list[TaskOutput]) -> None:
        """Free the outputs that no task will read again."""


@dataclass(frozen=True, eq=False)
class _MemoryPartition:
    tables: Tables

    def load(self) -> Tables:
        return self.tables


@dataclass(frozen=True)
class _MemoryTaskOutput:
    partitions: list[Tables]
    byte_count: int

    def take_partition(self, bucket: int) -> Partition:
        # Drop this reference, so that a chunk's memory is freed when its last bucket is joined.
        tables = self.partitions[bucket]
        self.partitions[bucket] = {}
        return _MemoryPartition(tables)


class MemoryPartitionStore:
    """Keeps partitions in memory up to `memory_budget_bytes`, then spills to the store from `create_spill_store`.

    That store is created on the first spill.
    """

    def __init__(self, memory_budget_bytes: int, create_spill_store: Callable[[], PartitionStore]) -> None:
        self._available_bytes = memory_budget_bytes
        self._get_spill_store = cache(create_spill_store)
        self._lock = threading.Lock()

    def put(self, partitions: list[Tables]) -> TaskOutput:
        byte_count = sum(table.nbytes for tables in partitions for table in tables.values())
        with self._lock:
            self._available_bytes -= byte_count
            spill_store = self._get_spill_store() if self._available_bytes < 0 else None
        return spill_store.put(partitions) if spill_store else _MemoryTaskOutput(partitions, byte_count)

    def delete(self, outputs: list[TaskOutput]) -> None:
        if spilled_outputs := [output for output in outputs if not isinstance(output, _MemoryTaskOutput)]:
            self._get_spill_store().delete(spilled_outputs)


@dataclass(frozen=True)
class FilePartitionStore:
    """Writes each task's output as one file of concatenated Arrow IPC streams."""

    filesystem: Any
    directory: str
    # The parent directory without credentials, for messages.
    display_name: str
    # A file that exists until the directory is removed. None if no task can outlive the directory.
    marker_path: str | None

    def put(self, partitions: list[Tables]) -> TaskOutput:
        # A task that is retried, as after a worker failure, must not overwrite its first attempt.
        path = f"{self.directory}/{uuid.uuid4().hex}.arrows"
        table_names = tuple(dict.fromkeys(name for tables in partitions for name in tables))
        offsets = [0]
        with (
            self.translate_errors(),
            self._guard_write(),
            self.filesystem.open_output_stream(path, compression=None, buffer_size=1 << 20) as file,
        ):
            for tables in partitions:
                for name in table_names:
                    if name in tables:
                        with pa.ipc.new_stream(file, tables[name].schema) as writer:
                            writer.write_table(tables[name])
                    offsets.append(file.tell())
        return _SpillFile(self, path, table_names, np.array(offsets))

    def delete(self, outputs: list[TaskOutput]) -> None:
        for output in outputs:
            assert isinstance(output, _SpillFile)
            with self.translate_errors():
                self.filesystem.delete_file(output.path)

    @contextmanager
    def _guard_write(self) -> Iterator[None]:
        """Keep a task that outlives its run from leaving a file: object storage accepts one in a removed directory.

        The marker is removed before the directory is listed for removal. So if it still exists after a write, that
        removal includes the file.
        """
        if self._is_closed():
            raise FileNotFoundError
        try:
            yield
        finally:
            if self._is_closed():
                with suppress(OSError):
                    self.filesystem.delete_dir(self.directory)

    def _is_closed(self) -> bool:
        return self.marker_path is not None and not self.filesystem.get_file_info(self.marker_path).is_file

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Re-raise an `OSError` as an `ExecutionError` that names the scratch directory."""
        name = self.display_name
        try:
            yield
        except FileNotFoundError:
            raise ExecutionError(
                f"a worker can't find the scratch directory {name}; set --scratch to one that all workers share"
            ) from None
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise ExecutionError(
                    f"the scratch directory {name} is full; free about the size of the uncompressed input, "
                    "or set --scratch to another directory"
                ) from None
            raise ExecutionError(f"can't use the scratch directory {name}: {redact(str(error))}") from None


@dataclass(frozen=True, eq=False)
class _SpillFile:
    store: FilePartitionStore
    path: str
    table_names: tuple[str, ...]
    # The byte offsets of the streams, ordered by bucket and then by table, followed by the end offset.
    offsets: Ints

    @property
    def byte_count(self) -> int:
        return int(self.offsets[-1] - self.offsets[0])

    def take_partition(self, bucket: int) -> _SpillFile:
        start = bucket * len(self.table_names)
        offsets = self.offsets[start : start + len(self.table_names) + 1]
        return _SpillFile(self.store, self.path, self.table_names, offsets)

    def load(self) -> Tables:
        bounds = (self.offsets - self.offsets[0]).tolist()
        if not bounds[-1]:
            return {}
        with self.store.translate_errors(), self.store.filesystem.open_input_file(self.path) as file:
            file.seek(int(self.offsets[0]))
            data = file.read_buffer(bounds[-1])
        ranges = zip(self.table_names, bounds, bounds[1:], strict=False)
        return {name: pa.ipc.open_stream(data[start:end]).read_all() for name, start, end in ranges if end > start}


@contextmanager
def open_scratch_store(parent: str | None, *, has_remote_workers: bool = False) -> Iterator[FilePartitionStore]:
    """Create a scratch directory under `parent`, and remove it on exit. A local one is private to this user."""
    from pyarrow import fs

    display_name = redact(str(parent or tempfile.gettempdir()))
    is_remote = "://" in str(parent)
    try:
        if is_remote:
            filesystem, root = fs.FileSystem.from_uri(parent)
            directory = f"{root.rstrip('/')}/truedraw-{uuid.uuid4().hex}"
            filesystem.create_dir(directory)
        else:
            # Mapping a partition saves one copy of it.
            filesystem = fs.LocalFileSystem(use_mmap=True)
            directory = str(Path(tempfile.mkdtemp(prefix="truedraw-", dir=parent)).resolve())
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or redact(str(error))
        raise ExecutionError(f"can't use the scratch directory {display_name}: {reason}") from None
    marker_path = f"{directory}/open" if has_remote_workers else None
    store = FilePartitionStore(filesystem, directory, display_name, marker_path)
    try:
        if marker_path:
            with store.translate_errors():
                filesystem.open_output_stream(marker_path).close()
        yield store
    finally:
        if marker_path:
            with suppress(OSError):
                filesystem.delete_file(marker_path)
        if is_remote:
            with suppress(OSError):
                filesystem.delete_dir(directory)
        else:
            shutil.rmtree(directory, ignore_errors=True)
