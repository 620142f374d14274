"""Partitions rows into buckets by request id, in as many rounds as keep the number of partitions linear.

One round stores a partition for each task and bucket, which is quadratic in the input size. So a round splits a bucket
at most MAX_FAN_OUT ways, and the next round splits each of those again.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

from truedraw_audit.engine.partition_store import Partition, PartitionStore, TaskOutput
from truedraw_audit.joins.encoding import Tables, gather_bucket, scatter_to_buckets

MAX_FAN_OUT = 128

type RunTasks = Callable[[Iterable[Callable[[], TaskOutput]]], Iterator[TaskOutput]]


def choose_fan_out(bucket_count: int) -> int:
    """Return the next round's fan-out, so that the fewest rounds, of equal fan-out, give `bucket_count` or more."""
    round_count = 1
    while MAX_FAN_OUT**round_count < bucket_count:
        round_count += 1
    return next(fan_out for fan_out in range(1, MAX_FAN_OUT + 1) if fan_out**round_count >= bucket_count)


def load_bucket(partitions: list[Partition]) -> Tables:
    """Concatenate `partitions`. Empties the list as it loads, so that each one's memory can be freed."""
    return gather_bucket([partitions.pop(0).load() for _ in range(len(partitions))])


@dataclass(frozen=True)
class Buckets:
    """The stored rows after one or more rounds."""

    # For each bucket of the previous round, the outputs of the tasks that split it, in the order of the input.
    groups: list[list[TaskOutput]]
    # The number of partitions in each output.
    fan_out: int

    def __len__(self) -> int:
        return len(self.groups) * self.fan_out

    @property
    def outputs(self) -> list[TaskOutput]:
        return [output for group in self.groups for output in group]

    def take_buckets(self) -> Iterator[list[Partition]]:
        """Yield the partitions of each bucket. Call it at most once."""
        for group in self.groups:
            yield from _take_partitions(group, self.fan_out)

    def split(self, fan_out: int, task_bytes: int, store: PartitionStore, run_tasks: RunTasks) -> Buckets:
        """Run a round that splits each bucket `fan_out` ways, with tasks that load about `task_bytes` each.

        The outputs of the previous round are deleted as they are read, so scratch space is not doubled.
        """
        windows = [
            (group_index, window_index, window)
            for group_index, group in enumerate(self.groups)
            for window_index, window in enumerate(_iter_windows(group, task_bytes * self.fan_out))
        ]
        results = run_tasks(
            partial(_split_partitions, partitions, fan_out, len(self), window_index + index, store)
            for _, window_index, window in windows
            for index, partitions in enumerate(_take_partitions(window, self.fan_out))
        )
        groups: list[list[TaskOutput]] = [[] for _ in range(len(self))]
        for group_index, _, window in windows:
            for index, output in enumerate(islice(results, self.fan_out), group_index * self.fan_out):
                groups[index].append(output)
            store.delete(window)
        return Buckets(groups, fan_out)


def count_missing_splits(buckets: Buckets, min_bucket_count: int, max_bucket_bytes: int | None) -> int:
    """Return the factor by which `buckets` must still be split, which is 1 if the shuffle is complete."""
    bucket_count = min_bucket_count
    if max_bucket_bytes:
        # The size of a compressed input is known only after the scan.
        stored_bytes = sum(output.byte_count for output in buckets.outputs)
        bucket_count = max(bucket_count, math.ceil(stored_bytes / max_bucket_bytes))
    return math.ceil(bucket_count / len(buckets))


def _take_partitions(outputs: Sequence[TaskOutput], fan_out: int) -> Iterator[list[Partition]]:
    for index in range(fan_out):
        yield [output.take_partition(index) for output in outputs]


def _iter_windows(outputs: Sequence[TaskOutput], max_bytes: int) -> Iterator[list[TaskOutput]]:
    """Yield runs of consecutive outputs that have at most `max_bytes` in all, or else a single output."""
    window: list[TaskOutput] = []
    window_bytes = 0
    for output in outputs:
        if window and window_bytes + output.byte_count > max_bytes:
            yield window
            window = []
            window_bytes = 0
        window.append(output)
        window_bytes += output.byte_count
    if window:
        yield window


def _split_partitions(
    partitions: list[Partition], fan_out: int, key_divisor: int, task_index: int, store: PartitionStore
) -> TaskOutput:
    return store.put(scatter_to_buckets(load_bucket(partitions), fan_out, task_index, key_divisor))
