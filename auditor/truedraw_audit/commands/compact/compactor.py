"""Runs the tasks of a compaction, and commits their files."""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from truedraw_audit.commands.compact import tasks
from truedraw_audit.commands.compact.erasure import Erasure
from truedraw_audit.commands.compact.inputs import CompletedSource, InputScanner
from truedraw_audit.commands.compact.manifest import SourceEntry
from truedraw_audit.commands.compact.rows import Segment
from truedraw_audit.commands.compact.store import Store
from truedraw_audit.core.arrays import Hashes
from truedraw_audit.core.compacted_format import DAY_KEY
from truedraw_audit.engine.executors import map_in_order

_REQUEST_KEYS_NAME = "_erased_requests.parquet"
# A transaction is committed once it has staged this much. That bounds the work that an interruption loses.
_TRANSACTION_BYTES = 256 * 2**20


@dataclass
class Totals:
    line_count: int = 0
    input_bytes: int = 0
    output_bytes: int = 0
    days: set[str] = field(default_factory=set)
    erased_counts: Counter[str] = field(default_factory=Counter)


class Compactor:
    """Changes a locked `store`. Each step can be interrupted, and is completed by a run with the same options."""

    def __init__(self, store: Store, user_ids: frozenset[str], executor: Executor, worker_count: int) -> None:
        self.totals = Totals()
        self._store = store
        self._executor = executor
        self._worker_count = worker_count
        self._erasure = Erasure(user_ids, self._load_request_keys())
        self._new_request_keys: list[Hashes] = []
        self._completed_sources: dict[str, SourceEntry] = {}
        self._staged_bytes = 0

    def find_erased_requests(self) -> None:
        """Record the requests of the erased users in the days already written."""
        files = self._store.list_data_files().values()
        with self._run_tasks(partial(tasks.find_request_keys, file, self._erasure) for file in files) as results:
            self._new_request_keys += results
        self._commit()

    def add_input(
        self, scanner: InputScanner, time_format: str | None, progress: Callable[[float], None] | None
    ) -> None:
        """Compact the new lines of the input. A transaction ends only at the end of an input file."""
        with self._run_tasks(self._iter_segment_tasks(scanner, time_format)) as results:
            for result in results:
                if isinstance(result, tasks.CompactedSegment):
                    self._stage_segment(result)
                elif isinstance(result, CompletedSource):
                    self._completed_sources[result.source_id] = result.entry
                    if self._staged_bytes >= _TRANSACTION_BYTES:
                        self._commit()
                    if progress:
                        progress(result.completed_fraction)
        self._commit()

    def erase_from_all_days(self) -> None:
        """Rewrite each file that has a record of an erased user or request."""
        files = self._store.list_data_files()
        with self._run_tasks(partial(tasks.rewrite_file, file, self._erasure) for file in files.values()) as results:
            for path, rewritten in zip(files, results, strict=True):
                if rewritten:
                    self._stage_file(path, rewritten.content)
                    self.totals.erased_counts += rewritten.erased_counts
                if self._staged_bytes >= _TRANSACTION_BYTES:
                    self._commit()
        self._commit()

    def _iter_segment_tasks(self, scanner: InputScanner, time_format: str | None) -> Iterator[Callable[[], object]]:
        for item in scanner.iter_segments():
            if isinstance(item, Segment):
                yield partial(tasks.compact_segment, item, time_format, self._erasure)
            else:
                # Passing through the queue keeps it after the results of its file's segments.
                yield partial(_return_value, item)

    def _run_tasks[T](self, calls: Iterable[Callable[[], T]]) -> closing[Generator[T]]:
        return closing(map_in_order(self._executor, calls, max_pending=2 * self._worker_count))

    def _stage_segment(self, segment: tasks.CompactedSegment) -> None:
        for day, content in segment.content_by_day.items():
            self._stage_file(f"{DAY_KEY}={day}/{segment.file_name}", content)
            self.totals.output_bytes += len(content)
            self.totals.days.add(day)
        self.totals.line_count += segment.line_count
        self.totals.input_bytes += segment.input_bytes
        self.totals.erased_counts += segment.erased_counts
        self._new_request_keys.append(segment.request_keys)

    def _stage_file(self, path: str, content: bytes) -> None:
        self._store.stage(path, content)
        self._staged_bytes += len(content)

    def _commit(self) -> None:
        erasure = self._erasure.with_request_keys(self._new_request_keys)
        # Committed no later than the erased decisions, because their rewards can't be found without the keys.
        if len(erasure.request_keys) > len(self._erasure.request_keys):
            sink = pa.BufferOutputStream()
            pq.write_table(pa.table({"key": erasure.request_keys}), sink, use_dictionary=False)
            self._store.stage(_REQUEST_KEYS_NAME, bytes(sink.getvalue()))
        self._store.commit(self._completed_sources)
        self._erasure = erasure
        self._new_request_keys = []
        self._completed_sources = {}
        self._staged_bytes = 0

    def _load_request_keys(self) -> Hashes:
        if not (file := self._store.get_file(_REQUEST_KEYS_NAME)):
            return np.empty(0, np.uint64)
        with file.open() as handle:
            return np.asarray(pq.ParquetFile(handle).read()["key"].to_numpy())


def _return_value[T](value: T) -> T:
    return value
