"""Glob matching for input paths."""

from pathlib import PurePath


def matches_glob(path: PurePath, pattern: str) -> bool:
    """Return whether `pattern` matches `path` or a directory above it. A directory stands for all its files."""
    return any(candidate.full_match(pattern) for candidate in (path, *path.parents))


def is_hidden(name: str) -> bool:
    """Return whether `name` is a dotfile, an Office lock file, or a marker such as `_SUCCESS` or `_temporary`."""
    return name.startswith((".", "~$")) or (name.startswith("_") and "=" not in name)


def is_hidden_match(path: PurePath, pattern: str) -> bool:
    """Return whether a wildcard in `pattern` matched a hidden component of `path`.

    A component of `pattern` that itself starts with a hidden prefix, such as `_logs`, selects that name explicitly.
    """
    explicit_parts = list(filter(is_hidden, PurePath(pattern).parts))
    return any(is_hidden(part) and not any(map(PurePath(part).full_match, explicit_parts)) for part in path.parts)
