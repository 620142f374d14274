"""Convert JSON Lines to day-partitioned Parquet, incrementally, and erase users from it."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from typing import Any, Never

from truedraw_audit.commands.compact.compactor import Compactor, Totals
from truedraw_audit.commands.compact.erasure import load_user_ids
from truedraw_audit.commands.compact.inputs import InputScanner, InputSummary
from truedraw_audit.commands.compact.options import CompactOptions
from truedraw_audit.commands.compact.result import Compaction
from truedraw_audit.commands.compact.rows import UNDATED
from truedraw_audit.commands.compact.store import MANIFEST_NAME, Store
from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.formatting import format_count, format_percent
from truedraw_audit.core.locations import redact
from truedraw_audit.core.option_model import document_options
from truedraw_audit.core.option_types import DataSource
from truedraw_audit.core.options import Options
from truedraw_audit.engine.dask_executor import create_dask_executor
from truedraw_audit.engine.executors import create_thread_pool
from truedraw_audit.engine.sizing import plan_workers
from truedraw_audit.pipeline.job import as_list
from truedraw_audit.readers.globs import matches_glob
from truedraw_audit.readers.input_paths import is_read_by_source
from truedraw_audit.readers.table_formats import find_files

# A segment is the unit of work of compact and of every later audit. This is about 30,000 decisions of 20 candidates.
_MAX_SEGMENT_BYTES = 32 * 10**6
_MIN_SEGMENT_BYTES = 2**20
# A worker needs about this many times the size of its segment.
_SEGMENT_MEMORY_FACTOR = 28
_ERASED_NOUNS = {"decision": "decision", "reward": "reward", "served": "served record", "other": "other line"}


@document_options(CompactOptions)
def compact(
    source: DataSource,
    out: str | os.PathLike[str],
    *,
    erase_users: str | os.PathLike[str] | Iterable[str | int] | None = None,
    encoding: str | None = None,
    time_format: str | None = None,
    workers: int | None = None,
    memory: str | int | None = None,
    scheduler: Any = None,
    executor: Executor | None = None,
    chunk_bytes: int | None = None,
    progress: Callable[[float], None] | None = None,
    **unknown_options: Never,
) -> Compaction:
    """Add a log's new lines to a directory of day-partitioned Parquet, which every command reads like the original.

    It never changes `source`. It waits for any other run that writes to `out`.

    Args:
        source: truedraw records as JSON Lines: a path, directory, glob or URL, or a list of those.
        out: The directory or URL of the compacted log. It must be outside the input.
        erase_users: A file with one user id a line, or a collection of ids. These users' decisions, rewards and served
            records are removed from `out`, including the days already written.

    Returns:
        The result. Its verdict is "warn" if an input file was edited after it was compacted.

    Raises:
        AuditError: An option is unknown or invalid, an input is not such a log, or `out` can't be written.
    """
    return _run_compaction(CompactOptions.from_arguments(locals()))


def _run_compaction(options: CompactOptions) -> Compaction:
    user_ids = frozenset[str]() if options.erase_users is None else load_user_ids(options.erase_users)
    if options.out in ("", "-"):
        raise AuditError(f"--out: must be a directory or an object storage URL, got {options.out!r}")
    store = Store(options.out)
    paths = _list_input_paths(options.source)
    _reject_overlap(store, paths)

    with ExitStack() as exit_stack:
        executor = options.executor
        remote_worker_count = None
        if options.scheduler is not None:
            executor, remote_worker_count = create_dask_executor(options.scheduler, exit_stack)
        worker_count, worker_bytes = plan_workers(options, remote_worker_count)
        segment_bytes = min(max(worker_bytes // _SEGMENT_MEMORY_FACTOR, _MIN_SEGMENT_BYTES), _MAX_SEGMENT_BYTES)
        executor = executor or create_thread_pool(worker_count, exit_stack)
        exit_stack.enter_context(store.lock())
        # Listed under the lock, so that a run that waited doesn't see older file sizes than the manifest has.
        files = find_files(paths)
        if not files and not store.get_file(MANIFEST_NAME):
            raise AuditError(f"{redact(paths[0])}: it has no files, so there is nothing to compact; check the path")
        scanner = InputScanner(files, store.manifest, options.encoding, options.chunk_bytes or segment_bytes)
        compactor = Compactor(store, user_ids, executor, worker_count)
        if user_ids:
            compactor.find_erased_requests()
        compactor.add_input(scanner, options.time_format, options.progress)
        if user_ids:
            # A reward may be in another file than its decision, so the new files are included.
            compactor.erase_from_all_days()
    return _build_result(options, store.name, scanner.summary, compactor.totals)


def _list_input_paths(source: DataSource) -> list[str]:
    inputs = as_list(source)
    if not inputs or not all(isinstance(path, str | os.PathLike) and os.fspath(path) for path in inputs):
        raise AuditError("source must be a path, directory, glob or URL of JSON Lines, or a list of those")
    return [os.fspath(path) for path in inputs]


def _reject_overlap(store: Store, paths: list[str]) -> None:
    """Raise `AuditError` if an input is inside the output, or if reading it would read the output."""
    data_path = f"{store.root}/day=1970-01-01/0.parquet"
    for path in paths:
        if "://" in path:
            # Parsed as text, because opening a URL makes a request.
            pattern = redact(path).partition("://")[2].rstrip("/")
            is_overlapping = matches_glob(PurePosixPath(data_path), pattern) or pattern.startswith(f"{store.root}/")
        else:
            is_inside = Path(path).expanduser().resolve().is_relative_to(store.root)
            is_overlapping = store.is_local and (is_inside or is_read_by_source(path, Path(data_path)))
        if is_overlapping:
            raise AuditError(f"--out {store.name} overlaps the input {redact(path)}; use a directory outside the input")


def _build_result(options: CompactOptions, path: str, inputs: InputSummary, totals: Totals) -> Compaction:
    days = sorted(totals.days - {UNDATED})
    sentences = [f"{path} has no new lines to add."]
    if totals.line_count:
        sentences = [
            f"Added {format_count(totals.line_count, 'line')} from {format_count(inputs.compacted_count, 'file')} to "
            f"{format_count(len(days), 'day')} of {path}, in "
            f"{format_percent(totals.output_bytes / totals.input_bytes)} "
            "of their size as JSON."
        ]
    next_steps = []
    if inputs.open_names:
        sentences.append(f"Left out {format_count(len(inputs.open_names), 'file')} still being written.")
    if inputs.edited_names:
        sentences.append(f"Left out {format_count(len(inputs.edited_names), 'file')} edited after compaction.")
        next_steps.append(
            "The output keeps an edited file's earlier content. Move the file out of the input, or rename it to add "
            "all of its lines again."
        )
    erased_texts = [
        format_count(totals.erased_counts[record_type], noun)
        for record_type, noun in _ERASED_NOUNS.items()
        if totals.erased_counts[record_type]
    ]
    if erased_texts or options.erase_users is not None:
        sentences.append(f"Erased {', '.join(erased_texts) or 'no record'} from the output.")
        sentences.append("The raw input still holds the erased users' records.")
        next_steps.append(
            "Delete the raw files that are compacted. Keep passing --erase-users while new files may hold these users."
        )
    return Compaction(
        verdict="warn" if inputs.edited_names else "pass",
        summary=" ".join(sentences),
        next_step=" ".join(next_steps),
        options=options.convert_to(Options),
        findings=[],
        path=path,
        compacted_files=inputs.compacted_count,
        unchanged_files=inputs.unchanged_count,
        open_files=inputs.open_names,
        edited_files=inputs.edited_names,
        lines=totals.line_count,
        input_bytes=totals.input_bytes,
        output_bytes=totals.output_bytes,
        days=days,
        erased=dict(totals.erased_counts),
    )
