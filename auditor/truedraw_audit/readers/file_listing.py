"""Lists the files that one path, directory, glob, URL or pipe refers to."""

import errno
import glob
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePath, PurePosixPath
from typing import IO, Any

from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.locations import redact
from truedraw_audit.readers.files import File
from truedraw_audit.readers.globs import is_hidden, is_hidden_match, matches_glob

_URL_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")


@dataclass(frozen=True)
class Listing:
    """The result of listing one input. Paths are resolved, as in `File.path`."""

    # As the user gave it. A URL may contain credentials.
    source: str
    # The absolute path or glob.
    pattern: str
    files: list[File]
    # The directories that are included in full.
    directories: set[PurePath] = field(default_factory=set)
    filesystem: Any = None
    # Every remote path below the listed prefix, hidden or not. This avoids a request for each existence test.
    remote_paths: frozenset[PurePath] = frozenset()

    def exists(self, path: PurePath) -> bool:
        """Return whether `path` exists. A path that may not be accessed counts as absent."""
        if self.filesystem is None:
            return os.path.exists(path)  # noqa: PTH110
        if path in self.remote_paths or path.parent in self.remote_paths:
            return path in self.remote_paths
        from pyarrow import fs

        with suppress(OSError, ValueError):
            return bool(self.filesystem.get_file_info(str(path)).type != fs.FileType.NotFound)
        return False

    def list_names(self, directory: PurePath) -> list[str]:
        """Return the names in `directory`, or an empty list if it can't be listed."""
        with suppress(OSError):
            if self.filesystem is None:
                return [child.name for child in Path(directory).iterdir()]
            from pyarrow import fs

            return [entry.base_name for entry in self.filesystem.get_file_info(fs.FileSelector(str(directory)))]
        return []

    def format_path(self, path: PurePath) -> str:
        """Return `path` as a local path or a URL without credentials."""
        return str(path) if self.filesystem is None else f"{self.source.partition('://')[0]}://{path}"


def list_files(source: str) -> Listing:
    """List the files of `source`, except hidden ones.

    Raises:
        OSError: `source` matches nothing or can't be listed.
    """
    if source == "-":
        return Listing(source, source, [_spool_pipe("stdin", sys.stdin.buffer)])
    return _list_remote_files(source) if _URL_SCHEME.match(source) else _list_local_files(source)


def _list_local_files(source: str) -> Listing:
    pattern = str(Path(source).expanduser()) if source.startswith("~") else source
    paths = [Path(pattern)]
    if not os.path.lexists(pattern):
        matches = map(Path, sorted(glob.glob(pattern, recursive=True)))  # noqa: PTH207
        paths = [path for path in matches if not is_hidden(path.name) and not is_hidden_match(path, pattern)]
        if not paths:
            raise FileNotFoundError(errno.ENOENT, pattern)
    listing = Listing(source, os.path.abspath(pattern), [])  # noqa: PTH100 - it may be a glob
    for path in paths:
        if path.is_dir() or path.is_file():
            listing.files.extend(_walk_directory(path, path.resolve(), listing.directories))
        else:
            with path.open("rb") as pipe:
                listing.files.append(_spool_pipe(pattern, pipe))
    return listing


def _walk_directory(path: Path, resolved_path: Path, visited: set[PurePath]) -> Iterator[File]:
    """Yield the files at or below `path`. `visited` collects resolved directories, to stop at symlink cycles."""
    if not resolved_path.is_dir():
        status = resolved_path.stat()
        name = os.fsencode(path).decode(errors="replace")
        yield File(name, str(resolved_path), status.st_size, modified_ns=status.st_mtime_ns)
    elif resolved_path not in visited:
        visited.add(resolved_path)
        for child in sorted(resolved_path.iterdir()):
            if not is_hidden(child.name):
                yield from _walk_directory(path / child.name, child.resolve() if child.is_symlink() else child, visited)


def _spool_pipe(name: str, pipe: IO[bytes]) -> File:
    spool = tempfile.NamedTemporaryFile(prefix="truedraw-")  # noqa: SIM115
    shutil.copyfileobj(pipe, spool)
    spool.flush()
    return File(name, spool.name, spool.tell(), spool=spool)


def _list_remote_files(url: str) -> Listing:
    from pyarrow import fs

    scheme = url.partition("://")[0]
    if scheme in ("http", "https"):
        raise AuditError(f"{redact(url)}: HTTP URLs are not supported; download the file, or pipe it in as -")
    filesystem, path = fs.FileSystem.from_uri(url)
    root = path.partition("*")[0].rpartition("/")[0] if "*" in path else path.rstrip("/")
    relative_pattern = path[len(root) :].strip("/")
    entries = [filesystem.get_file_info(root)]
    if entries[0].type == fs.FileType.NotFound:
        raise FileNotFoundError(errno.ENOENT, root)
    if not entries[0].is_file:
        entries += filesystem.get_file_info(fs.FileSelector(root, recursive=True))
    # Some object stores do not list implicit directories.
    relative_paths = [PurePosixPath(entry.path[len(root) :].strip("/")) for entry in entries]
    ancestors = {
        ancestor for parent in {path.parent for path in relative_paths} for ancestor in (parent, *parent.parents)
    }
    remote_paths = frozenset(root / relative_path for relative_path in (*relative_paths, *ancestors))
    listing = Listing(url, path, [], filesystem=filesystem, remote_paths=remote_paths)
    for entry, relative_path in zip(entries, relative_paths, strict=True):
        if relative_pattern and not matches_glob(relative_path, relative_pattern):
            continue
        if is_hidden(relative_path.name) or is_hidden_match(relative_path, relative_pattern):
            continue
        if entry.is_file:
            name = f"{scheme}://{entry.path}"
            listing.files.append(File(name, entry.path, entry.size, filesystem, modified_ns=entry.mtime_ns or 0))
        else:
            listing.directories.add(PurePosixPath(entry.path))
    return listing
