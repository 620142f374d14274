"""Writes a Parquet file atomically, and rejects a path that would overwrite an input or become part of one."""

import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.locations import redact
from truedraw_audit.readers.input_paths import is_read_by_source

# The buffered size at which rows are written, which bounds the memory used.
_ROW_GROUP_BYTES = 32_000_000


def resolve_output_path(out: object, inputs: Iterable[object], overwrite: bool) -> Path:
    """Validate `out` before the log is read, and return it with links resolved.

    Raises:
        AuditError: If `out` is not a writable local file, is read as part of `inputs`, or exists without `overwrite`.
    """
    name = os.fspath(out) if isinstance(out, str | os.PathLike) else ""
    if name in ("", "-") or "://" in name:
        raise AuditError(f"--out: must be a local file, such as export.parquet, got {redact(name)!r}")
    try:
        absolute_path = Path(os.path.abspath(Path(name).expanduser()))  # noqa: PTH100 - links are resolved below
        path = absolute_path.resolve()
        for source in (os.fspath(source) for source in inputs if isinstance(source, str | os.PathLike)):
            if "://" not in source and any(is_read_by_source(source, alias) for alias in {absolute_path, path}):
                raise AuditError(f"--out {name} would overwrite or become part of the input {source}; use another path")
        if name.endswith(("/", os.sep)) or (path.exists() and not path.is_file()):
            raise AuditError(f"--out {name} is not a regular file; pass a file name, such as export.parquet")
        if path.suffix.lower() in (".csv", ".tsv", ".json", ".jsonl", ".gz", ".zst"):
            raise AuditError(f"--out {name} has the extension {path.suffix}, but an export is Parquet; use .parquet")
        if path.exists() and not overwrite:
            raise AuditError(f"--out {name} exists; add --overwrite to replace it")
        if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
            raise AuditError(f"can't write {name}: its directory doesn't exist, or is read-only")
    except (OSError, RuntimeError, ValueError) as error:
        raise AuditError(f"can't write {name}: {getattr(error, 'strerror', None) or error}") from None
    return path


def write_parquet(path: Path, schema: pa.Schema, tables: Iterable[pa.Table], metadata: Mapping[str, str]) -> int:
    """Write `tables` to a temporary file, sync it, rename it to `path`, and return the row count."""
    # A hidden name, so that readers of the directory skip the file if this process is killed.
    temporary_path = path.with_name(f".truedraw-{uuid.uuid4().hex}.tmp")
    row_count = 0
    try:
        with temporary_path.open("xb") as file:
            if path.exists():
                temporary_path.chmod(path.stat().st_mode & 0o777)
            with pq.ParquetWriter(file, schema.with_metadata(metadata), compression="zstd") as writer:
                for row_group in _iter_row_groups(tables):
                    writer.write_table(row_group)
                    row_count += row_group.num_rows
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise AuditError(f"can't write {path}: {error.strerror or error}; nothing was changed") from None
    finally:
        with suppress(OSError):
            temporary_path.unlink()
    return row_count


def _iter_row_groups(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    buffered_tables = []
    buffered_bytes = 0
    for table in tables:
        buffered_tables.append(table)
        buffered_bytes += table.nbytes
        if buffered_bytes >= _ROW_GROUP_BYTES:
            yield pa.concat_tables(buffered_tables)
            buffered_tables = []
            buffered_bytes = 0
    if buffered_tables:
        yield pa.concat_tables(buffered_tables)
