"""The directory of a compacted log, changed only in transactions.

A transaction writes its files to a hidden staging directory, replaces the manifest, and then moves the files to their
paths. The manifest is the commit point: the next run completes the moves of a committed transaction, and deletes the
files of any other.
"""

import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path, PurePosixPath

from filelock import FileLock
from pyarrow import fs

from truedraw_audit.commands.compact.locks import hold_lease
from truedraw_audit.commands.compact.manifest import Manifest, SourceEntry
from truedraw_audit.core.compacted_format import DAY_KEY
from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.locations import redact
from truedraw_audit.readers.files import File
from truedraw_audit.readers.globs import is_hidden

MANIFEST_NAME = "_manifest.json"
_STAGING_DIRECTORY = "_staging"
_LOCK_NAME = "_lock"
# Replaces the slashes of a path in the name of its staged file.
_SEPARATOR = "~"
# Records hold user ids, so the files are not world-readable.
_FILE_MODE = 0o640


class Store:
    """A local or remote output directory. Paths in its methods are relative to `root`."""

    def __init__(self, location: str) -> None:
        self.name = redact(location).rstrip("/")
        try:
            if "://" in location:
                self._filesystem, root = fs.FileSystem.from_uri(location)
            else:
                self._filesystem = fs.LocalFileSystem()
                root = str(Path(location).expanduser().resolve())
        except OSError, ValueError, RuntimeError:
            raise AuditError(f"--out: must be a directory or an object storage URL, got {self.name!r}") from None
        self.root: str = root.rstrip("/")
        self.is_local = isinstance(self._filesystem, fs.LocalFileSystem)
        self.manifest = Manifest(transaction_id="", sources={})
        self._transaction_id = uuid.uuid4().hex
        self._staged_count = 0

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Wait for other runs, recover from an interrupted one, and load `manifest`.

        Raises:
            AuditError: The directory holds other files than a compacted log, or can't be read or written.
        """
        with self._translate_errors():
            # Listed before the manifest is looked for, because a concurrent run writes its manifest first.
            has_files = any(not is_hidden(entry.base_name) for entry in self._list_directory(""))
            if has_files and not self.get_file(MANIFEST_NAME):
                raise AuditError(f"--out {self.name} is not empty and has no {MANIFEST_NAME}; use a new directory")
            with self._acquire_lock():
                self.manifest = self._read_manifest()
                self._publish_staged_files()
                yield

    def get_file(self, path: str) -> File | None:
        entry = self._filesystem.get_file_info(f"{self.root}/{path}")
        return self._build_file(entry) if entry.is_file else None

    def list_data_files(self) -> dict[str, File]:
        """Return the Parquet files of all days, by path."""
        entries = {self._get_relative_path(entry): entry for entry in self._list_directory("", recursive=True)}
        return {
            path: self._build_file(entry)
            for path, entry in sorted(entries.items())
            if entry.is_file and PurePosixPath(path).full_match(f"{DAY_KEY}=*/[!._]*.parquet")
        }

    def stage(self, path: str, content: bytes) -> None:
        """Write a file that the next `commit` adds at `path`, or with which it replaces the one there."""
        staged_name = _SEPARATOR.join([self._transaction_id, *path.split("/"), "tmp"])
        self._write_file(f"{_STAGING_DIRECTORY}/{staged_name}", content)
        self._staged_count += 1

    def commit(self, sources: Mapping[str, SourceEntry]) -> None:
        """Publish the staged files, and add or replace the manifest's entries in `sources`."""
        if not (sources or self._staged_count):
            return
        # A process that was suspended for longer than its lease may have been overtaken by another run.
        staged_count = sum(
            entry.base_name.startswith(self._transaction_id) for entry in self._list_directory(_STAGING_DIRECTORY)
        )
        if staged_count != self._staged_count or self._read_manifest().transaction_id != self.manifest.transaction_id:
            raise AuditError(f"--out {self.name} was changed by another process during this run; run it again")
        self.manifest = Manifest(transaction_id=self._transaction_id, sources={**self.manifest.sources, **sources})
        temporary_path = f"{_STAGING_DIRECTORY}/{MANIFEST_NAME}"
        self._write_file(temporary_path, self.manifest.model_dump_json(indent=1).encode() + b"\n")
        self._sync_directory(_STAGING_DIRECTORY)
        self._move_file(temporary_path, MANIFEST_NAME)
        self._publish_staged_files()
        self._transaction_id = uuid.uuid4().hex
        self._staged_count = 0

    def _publish_staged_files(self) -> None:
        for entry in self._list_directory(_STAGING_DIRECTORY):
            transaction_id, *parts = entry.base_name.split(_SEPARATOR)
            if transaction_id == self.manifest.transaction_id:
                self._move_file(self._get_relative_path(entry), "/".join(parts[:-1]))
            else:
                self._filesystem.delete_file(entry.path)

    def _acquire_lock(self) -> AbstractContextManager[object]:
        if not self.is_local:
            return hold_lease(self._filesystem, f"{self.root}/{_LOCK_NAME}")
        self._filesystem.create_dir(f"{self.root}/{_STAGING_DIRECTORY}")
        return FileLock(f"{self.root}/{_LOCK_NAME}")

    def _read_manifest(self) -> Manifest:
        if not (file := self.get_file(MANIFEST_NAME)):
            return Manifest(transaction_id="", sources={})
        with file.open() as handle:
            return Manifest.from_json(handle.read(), file.name)

    def _list_directory(self, path: str, *, recursive: bool = False) -> list[fs.FileInfo]:
        selector = fs.FileSelector(f"{self.root}/{path}".rstrip("/"), allow_not_found=True, recursive=recursive)
        return list(self._filesystem.get_file_info(selector))

    def _get_relative_path(self, entry: fs.FileInfo) -> str:
        return str(entry.path[len(self.root) + 1 :])

    def _build_file(self, entry: fs.FileInfo) -> File:
        name = f"{self.name}/{self._get_relative_path(entry)}"
        return File(name, entry.path, entry.size, None if self.is_local else self._filesystem)

    def _write_file(self, path: str, content: bytes) -> None:
        if not self.is_local:
            with self._filesystem.open_output_stream(f"{self.root}/{path}") as stream:
                stream.write(content)
            return
        with open(f"{self.root}/{path}", "wb", opener=lambda name, flags: os.open(name, flags, _FILE_MODE)) as file:
            file.write(content)
            file.flush()
            os.fsync(file)

    def _move_file(self, source_path: str, destination_path: str) -> None:
        source = f"{self.root}/{source_path}"
        destination = f"{self.root}/{destination_path}"
        if self.is_local:
            Path(destination).parent.mkdir(exist_ok=True)
            Path(source).replace(destination)
            self._sync_directory(str(PurePosixPath(destination_path).parent))
        else:
            self._filesystem.copy_file(source, destination)
            self._filesystem.delete_file(source)

    def _sync_directory(self, path: str) -> None:
        """Make the directory's entries survive a power failure, after which the user may have deleted the input."""
        if self.is_local and os.name == "posix":
            descriptor = os.open(f"{self.root}/{path}", os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno else redact(str(error))
            raise AuditError(f"can't write to --out {self.name}: {reason}; fix that, and run it again") from None
