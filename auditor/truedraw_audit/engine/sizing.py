"""Chooses the worker count, chunk size and bucket count that keep the workers busy within the memory budget."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass

from truedraw_audit.core.options import Resources, WorkerResources
from truedraw_audit.core.source_protocol import Source
from truedraw_audit.engine.shuffle import MAX_FAN_OUT
from truedraw_audit.joins.decision_limit import DecisionLimit

_MB = 10**6
_DEFAULT_LOCAL_BUDGET_BYTES = 2_000 * _MB
_DEFAULT_REMOTE_WORKER_BYTES = 1_000 * _MB
_MIN_WORKER_BYTES = 300 * _MB
# The interpreter and the libraries.
_PROCESS_OVERHEAD_BYTES = 200 * _MB


@dataclass(frozen=True)
class ExecutionPlan:
    worker_count: int
    chunk_bytes: int
    # From the sources' estimated sizes.
    bucket_count: int
    # Buckets are split further if their mean size after the scan exceeds this. None if their count is fixed.
    max_bucket_bytes: int | None
    # The bytes that may stay in memory between passes. The rest spills to scratch files.
    memory_budget_bytes: int


def get_cpu_count() -> int:
    return os.process_cpu_count() or 1


def _get_memory_budget(resources: WorkerResources, *, is_remote: bool) -> int:
    """Return the bytes for each remote worker thread, or else for the whole run."""
    return resources.memory or (_DEFAULT_REMOTE_WORKER_BYTES if is_remote else _DEFAULT_LOCAL_BUDGET_BYTES)


def get_decision_limit(resources: Resources, policy_count: int) -> DecisionLimit:
    """Return the limit on the size of one decision, on which `policy_count` policies are evaluated."""
    return DecisionLimit(_get_memory_budget(resources, is_remote=resources.has_remote_workers), policy_count)


def plan_workers(resources: WorkerResources, remote_worker_count: int | None) -> tuple[int, int]:
    """Return the number of concurrent tasks, and the bytes of memory for the data of each."""
    budget_bytes = _get_memory_budget(resources, is_remote=remote_worker_count is not None)
    if remote_worker_count is not None:
        return resources.workers or remote_worker_count, budget_bytes
    worker_count = resources.workers or max(1, min(get_cpu_count(), budget_bytes // _MIN_WORKER_BYTES))
    return worker_count, max(budget_bytes - _PROCESS_OVERHEAD_BYTES, budget_bytes // 4) // worker_count


def plan_execution(sources: Sequence[Source], resources: Resources, remote_worker_count: int | None) -> ExecutionPlan:
    """Size a run.

    Args:
        sources: The inputs, with the log first.
        resources: The user's limits. `memory` applies to each remote worker thread, or else to the whole run.
        remote_worker_count: The number of threads of an external executor, or None for the local thread pool.
    """
    input_bytes = sum(source.size for source in sources)
    stored_bytes = input_bytes
    if sources[0].format == "flat":
        # An encoded flat row takes about three times its size as text.
        stored_bytes += 2 * sources[0].size
    worker_count, worker_bytes = plan_workers(resources, remote_worker_count)
    store_bytes = worker_count * worker_bytes // 2 if remote_worker_count is None else 0
    # Parsing takes several times a chunk's size, and joining several times a bucket's. Within those limits both grow
    # with the input, because each partition of the shuffle has a fixed cost and may be one read from a disk.
    data_bytes = worker_bytes - _MIN_WORKER_BYTES
    chunk_bytes = min(
        max(worker_bytes // 32, data_bytes // 10),
        max(32 * _MB, input_bytes // 256),
        max(2 * _MB, input_bytes // (2 * worker_count) + 1),
    )
    max_bucket_bytes = max(worker_bytes // 8, data_bytes // 3, _MB)
    bucket_bytes = min(
        max_bucket_bytes,
        max(200 * _MB, 2 * stored_bytes // MAX_FAN_OUT + 1),
        max(8 * _MB, stored_bytes // (2 * worker_count) + 1),
    )
    bucket_count = math.ceil(stored_bytes / bucket_bytes)
    # Rows are usually smaller than estimated, so near the limit of one round their stored size decides on a second.
    if 1 < bucket_count <= 2 * MAX_FAN_OUT:
        bucket_count = min(math.ceil(bucket_count / worker_count) * worker_count, MAX_FAN_OUT)
    return ExecutionPlan(
        worker_count=worker_count,
        chunk_bytes=resources.chunk_bytes or max(chunk_bytes, _MB // 4),
        bucket_count=resources.buckets or bucket_count,
        # The margin avoids another round of the shuffle for a small error in the estimate.
        max_bucket_bytes=None if resources.buckets else max_bucket_bytes * 5 // 4,
        # Keeping a small fraction of a large input in memory saves little time.
        memory_budget_bytes=store_bytes if stored_bytes < store_bytes else 0,
    )
