"""Time the shuffle alone through scratch files, in one round and in several, with four chunks for each bucket.

python benchmarks/shuffle.py
"""

import time

import numpy as np
import pyarrow as pa

from truedraw_audit.engine.partition_store import open_scratch_store
from truedraw_audit.engine.shuffle import Buckets, choose_fan_out, load_bucket
from truedraw_audit.joins.encoding import scatter_to_buckets

CHUNKS_PER_BUCKET = 4
ROWS_PER_CHUNK = 4_000
MAX_ONE_ROUND_BUCKETS = 256


def time_shuffle(bucket_count: int, fan_out: int) -> float:
    """Return the CPU microseconds per row."""
    rng = np.random.default_rng(0)
    chunk_count = CHUNKS_PER_BUCKET * bucket_count
    values = pa.FixedSizeListArray.from_arrays(rng.random(20 * ROWS_PER_CHUNK), 20)
    start_time = time.process_time()
    with open_scratch_store(None) as store:
        outputs = []
        for index in range(chunk_count):
            table = pa.table({"key": rng.integers(1, 2**64, ROWS_PER_CHUNK, np.uint64), "values": values})
            outputs.append(store.put(scatter_to_buckets({"rows": table}, fan_out, index)))
        buckets = Buckets([outputs], fan_out)
        while len(buckets) < bucket_count:
            buckets = buckets.split(fan_out, table.nbytes, store, lambda calls: (call() for call in calls))
        row_count = sum(len(load_bucket(partitions)["rows"]) for partitions in buckets.take_buckets())
    assert row_count == chunk_count * ROWS_PER_CHUNK
    return 1e6 * (time.process_time() - start_time) / row_count


if __name__ == "__main__":
    print("| Buckets | Rounds as chosen | One round |\n|---|---|---|")
    for count in (64, 256, 1_024):
        one_round = f"{time_shuffle(count, count):.1f} µs" if count <= MAX_ONE_ROUND_BUCKETS else ""
        print(f"| {count:,} | {time_shuffle(count, choose_fan_out(count)):.1f} µs | {one_round} |", flush=True)
