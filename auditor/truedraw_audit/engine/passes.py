"""The three passes: scan, profile and aggregate. Each maps a task over chunks or buckets and merges the results."""

import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.profile import Profile, ProfilePlan
from truedraw_audit.aggregates.scan import Scan
from truedraw_audit.aggregates.weighted_batch import EvaluationPlan, WeightedBatch
from truedraw_audit.core.arrays import Ints
from truedraw_audit.core.errors import locate_errors
from truedraw_audit.core.locations import Locator
from truedraw_audit.core.merging import MergeableDict, merge_all
from truedraw_audit.core.options import Resources
from truedraw_audit.core.source_protocol import Chunk, Source, StreamingSource
from truedraw_audit.core.string_dictionary import StringDictionary
from truedraw_audit.engine import tasks
from truedraw_audit.engine.executors import create_thread_pool, map_in_order
from truedraw_audit.engine.partition_store import (
    MemoryPartitionStore,
    Partition,
    PartitionStore,
    TaskOutput,
    open_scratch_store,
)
from truedraw_audit.engine.shuffle import Buckets, choose_fan_out, count_missing_splits
from truedraw_audit.engine.sizing import get_cpu_count, plan_execution
from truedraw_audit.joins.bucket_join import JoinPlan
from truedraw_audit.joins.encoding import EncodingPlan
from truedraw_audit.joins.item_registry import ItemRegistry

# The approximate fraction of a run that is complete at the end of each pass.
_PROGRESS_AFTER_SCAN = 0.55
_PROGRESS_AFTER_PROFILE = 0.75


class Engine:
    """Runs the passes over `sources`, which are (role, source) pairs with the log first.

    It is a context manager: on exit it stops its workers and removes its scratch files.
    """

    def __init__(self, sources: Iterable[tuple[str, Source]], resources: Resources, locator: Locator) -> None:
        self._sources = list(sources)
        self._resources = resources
        self._locator = locator
        self._total_bytes = sum(source.size for _, source in self._sources)
        self._item_registry = None if resources.has_remote_workers else ItemRegistry()
        self._exit_stack = ExitStack()
        self._chunk_outputs: list[TaskOutput] = []
        self._chunk_decision_counts: list[int] = []
        self._bucket_count = 0
        self._joined_buckets: list[Partition] = []
        self._dictionaries: MergeableDict[str, StringDictionary] = MergeableDict()

    def __enter__(self) -> Self:
        resources = self._resources
        # After glibc has freed one block this large, it reuses smaller blocks instead of mapping new pages for each
        # array. That saves about 10% of the run time.
        np.empty(30_000_000, np.uint8)
        with ExitStack() as exit_stack:
            executor = resources.executor
            remote_worker_count = None
            if resources.scheduler is not None:
                # Imported here because it imports asyncio, which takes 3% of a small run.
                from truedraw_audit.engine.dask_executor import create_dask_executor

                executor, remote_worker_count = create_dask_executor(resources.scheduler, exit_stack)
            elif executor is not None:
                remote_worker_count = get_cpu_count()
            self._plan = plan_execution([source for _, source in self._sources], resources, remote_worker_count)
            self._fan_out = choose_fan_out(self._plan.bucket_count)
            # Entered before the thread pool so that it exits after it: a worker may open the scratch store at any time.
            scratch_stack = exit_stack.enter_context(ExitStack())

            def create_scratch_store() -> PartitionStore:
                return scratch_stack.enter_context(
                    open_scratch_store(resources.scratch, has_remote_workers=resources.has_remote_workers)
                )

            if self._plan.memory_budget_bytes:
                self._store: PartitionStore = MemoryPartitionStore(self._plan.memory_budget_bytes, create_scratch_store)
            else:
                self._store = create_scratch_store()
            self._executor = executor or create_thread_pool(self._plan.worker_count, exit_stack)
            self._exit_stack = exit_stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def scan(self, encoding_plan: EncodingPlan, fields: tuple[str, ...]) -> Scan:
        """Run the first pass: read and encode every chunk, and partition its rows into buckets."""
        encoding_plan = replace(encoding_plan, item_registry=self._item_registry)
        groups = ((role, chunks) for role, source in self._sources for chunks in self._iter_chunk_groups(source))
        calls = (
            partial(tasks.scan_chunks, chunks, index, role, encoding_plan, fields, self._fan_out, self._store)
            for index, (role, chunks) in enumerate(groups)
        )

        def iter_scans() -> Iterator[Scan]:
            scanned_bytes = 0
            for result in self._run_tasks(calls):
                self._locator.record_line_counts(result.line_counts)
                self._chunk_outputs += result.outputs
                self._chunk_decision_counts.append(result.scan.selected_count)
                scanned_bytes += result.size
                self._report_progress(_PROGRESS_AFTER_SCAN * min(1, scanned_bytes / max(self._total_bytes, 1)))
                yield result.scan

        with locate_errors(self._locator):
            return merge_all(iter_scans()) or Scan()

    def _iter_chunk_groups(self, source: Source) -> Iterator[Iterable[Chunk]]:
        """Yield the chunks of each scan task."""
        plan = self._plan
        if self._resources.has_remote_workers and isinstance(source, StreamingSource):
            # A file that is a large fraction of the input would leave the other workers idle.
            max_file_size = max(plan.chunk_bytes, self._total_bytes // (2 * plan.worker_count))
            return source.iter_chunk_groups(plan.chunk_bytes, max_file_size, self._locator)
        return ((chunk,) for chunk in source.iter_chunks(plan.chunk_bytes, self._locator))

    @property
    def chunk_row_offsets(self) -> Ints:
        """For each scan task, the number of selected decisions in the tasks before it."""
        return np.cumsum([0, *self._chunk_decision_counts])

    def profile(self, join_plan: JoinPlan, profile_plan: ProfilePlan) -> Profile:
        """Run the second pass: join each bucket, validate its rows, and store them as batches."""
        self._dictionaries = join_plan.dictionaries
        if self._item_registry:
            candidate_codes = self._item_registry.build_code_table(join_plan.dictionaries["item"])
            join_plan = replace(join_plan, candidate_codes=candidate_codes)
        buckets = self._finish_shuffle()
        self._bucket_count = len(buckets)
        calls = (
            partial(tasks.profile_bucket, partitions, join_plan, profile_plan, self._store)
            for partitions in buckets.take_buckets()
        )

        def iter_profiles() -> Iterator[Profile]:
            for profile, output in self._run_bucket_tasks(calls, _PROGRESS_AFTER_SCAN, _PROGRESS_AFTER_PROFILE):
                self._joined_buckets.append(output.take_partition(0))
                yield profile

        with locate_errors(self._locator):
            profile = merge_all(iter_profiles())
        self._delete_in_background(buckets.outputs)
        return profile or Profile()

    def _delete_in_background(self, outputs: list[TaskOutput]) -> None:
        """Deleting a file that has reached the disk is slow. What is left at exit goes with the scratch directory."""
        executor = ThreadPoolExecutor(1, thread_name_prefix="truedraw-delete")
        self._exit_stack.callback(executor.shutdown, cancel_futures=True)
        for output in outputs:
            executor.submit(self._store.delete, [output])

    def _finish_shuffle(self) -> Buckets:
        """Run the rounds of the shuffle that follow the scan's."""
        plan = self._plan
        buckets = Buckets([self._chunk_outputs], self._fan_out)
        split_count = count_missing_splits(buckets, plan.bucket_count, plan.max_bucket_bytes)
        while split_count > 1:
            fan_out = choose_fan_out(split_count)
            buckets = buckets.split(fan_out, plan.chunk_bytes, self._store, self._run_tasks)
            split_count = math.ceil(split_count / fan_out)
        return buckets

    def aggregate(
        self, evaluation_plan: EvaluationPlan, aggregators: Iterable[Aggregator[Any]]
    ) -> tasks.AggregateStates:
        """Run the third pass, which may be repeated: return each aggregator's state over all stored batches."""
        aggregators = tuple(aggregators)
        calls = (
            partial(tasks.aggregate_bucket, partition, self._dictionaries, evaluation_plan, aggregators)
            for partition in self._joined_buckets
        )
        states = merge_all(self._run_bucket_tasks(calls, _PROGRESS_AFTER_PROFILE, 1.0))
        return states or tasks.AggregateStates(dict.fromkeys(aggregators))

    def iter_buckets(self, evaluation_plan: EvaluationPlan) -> Iterator[Iterator[WeightedBatch]]:
        """Yield each bucket's batches, in this process. All the rows of a request are in one bucket."""
        for partition in self._joined_buckets:
            yield tasks.iter_weighted_batches(partition, self._dictionaries, evaluation_plan)

    def _run_tasks[T](self, calls: Iterable[Callable[[], T]]) -> Iterator[T]:
        results = map_in_order(self._executor, calls, max_pending=2 * self._plan.worker_count)
        # Closed before the store, so that no task writes to a scratch directory that is being removed.
        self._exit_stack.enter_context(closing(results))
        return results

    def _run_bucket_tasks[T](
        self, calls: Iterable[Callable[[], T]], start_progress: float, end_progress: float
    ) -> Iterator[T]:
        progress_range = end_progress - start_progress
        for completed_count, result in enumerate(self._run_tasks(calls), 1):
            self._report_progress(start_progress + progress_range * completed_count / self._bucket_count)
            yield result

    def _report_progress(self, fraction: float) -> None:
        if self._resources.progress:
            self._resources.progress(fraction)
