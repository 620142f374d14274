"""Whether a local path is part of an input, so that a command must not write to it."""

import glob
import os
from collections.abc import Iterator
from pathlib import Path

from truedraw_audit.readers.globs import matches_glob


def is_read_by_source(source: str, path: Path) -> bool:
    """Return whether reading `source` would read `path`, now or after it is created."""
    source = "/dev/stdin" if source == "-" else os.path.expanduser(source)  # noqa: PTH111 - it may be a pattern
    names = [source]
    if not os.path.lexists(source):
        if matches_glob(path, os.path.abspath(source)):  # noqa: PTH100
            return True
        names = glob.glob(source, recursive=True)  # noqa: PTH207
    ancestors = [ancestor for ancestor in (path, *path.parents) if ancestor.exists()]
    roots = (root for name in names for root in _iter_link_roots(Path(name), set()))
    return any(root.samefile(ancestor) for root in roots if root.exists() for ancestor in ancestors)


def _iter_link_roots(path: Path, visited: set[Path]) -> Iterator[Path]:
    """Yield `path` and, recursively, every symbolic link below it."""
    yield path
    if path.is_dir() and path.resolve() not in visited:
        visited.add(path.resolve())
        for link in filter(Path.is_symlink, path.rglob("*")):
            yield from _iter_link_roots(link, visited)
