import gzip
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import orjson
import pyarrow as pa
import pytest

from tests.auditor.report_comparison import assert_reports_equal
from truedraw import EpsilonGreedy
from truedraw_audit import audit
from truedraw_audit.engine import shuffle, tasks
from truedraw_audit.engine.partition_store import MemoryPartitionStore, open_scratch_store
from truedraw_audit.joins.encoding import scatter_to_buckets
from truedraw_audit.simulation import World


class CountingStore(MemoryPartitionStore):
    def __init__(self):
        super().__init__(10**12, create_spill_store=pytest.fail)
        self.partition_count = 0

    def put(self, partitions):
        self.partition_count += len(partitions)
        return super().put(partitions)


def run_shuffle(keys, rows_per_chunk, bucket_count, store):
    """Shuffle a table of `keys` and their row numbers."""
    table = pa.table({"key": keys, "row": np.arange(len(keys))})
    fan_out = shuffle.choose_fan_out(bucket_count)
    outputs = [
        store.put(scatter_to_buckets({"rows": table.slice(start, rows_per_chunk)}, fan_out, index))
        for index, start in enumerate(range(0, len(keys), rows_per_chunk))
    ]
    buckets = shuffle.Buckets([outputs], fan_out)
    while len(buckets) < bucket_count:
        buckets = buckets.split(fan_out, outputs[0].byte_count, store, lambda calls: (call() for call in calls))
    return buckets


@pytest.mark.parametrize("bucket_count", [1, 4, 5, 16, 17, 70])
def test_each_key_is_in_one_bucket_with_its_rows_in_order(monkeypatch, tmp_path, bucket_count):
    monkeypatch.setattr(shuffle, "MAX_FAN_OUT", 4)
    rng = np.random.default_rng(0)
    keys = rng.choice(rng.integers(1, 2**64, 2_000, np.uint64), 5_000)
    with open_scratch_store(tmp_path) as store:
        buckets = run_shuffle(keys, 250, bucket_count, store)
        # The files of the earlier rounds are deleted.
        assert len(list(tmp_path.glob("*/*"))) == len(buckets.outputs)
        tables = [shuffle.load_bucket(partitions)["rows"] for partitions in buckets.take_buckets()]
    assert bucket_count <= len(tables) < 2 * bucket_count
    rows_by_bucket = sorted(table["row"].to_pylist() for table in tables)
    remainders = keys % np.uint64(len(tables))
    assert rows_by_bucket == sorted(np.flatnonzero(remainders == index).tolist() for index in range(len(tables)))


def test_the_number_of_partitions_is_bounded_by_the_fan_out_for_each_chunk(monkeypatch):
    monkeypatch.setattr(shuffle, "MAX_FAN_OUT", 16)
    chunk_count = bucket_count = 256
    store = CountingStore()
    run_shuffle(np.random.default_rng(0).integers(1, 2**64, chunk_count * 20, np.uint64), 20, bucket_count, store)
    # One round would store 256 for each chunk.
    assert store.partition_count <= 2.2 * 16 * chunk_count


@pytest.mark.parametrize("resources", [{"buckets": 4, "memory": "1MB"}, {"buckets": 3}], ids=str)
def test_several_rounds_give_the_same_report(monkeypatch, log_with_faults, resources):
    monkeypatch.setattr(shuffle, "MAX_FAN_OUT", 2)
    report = audit(log_with_faults.path, **log_with_faults.options, **resources, chunk_bytes=300_000)
    assert_reports_equal(report, log_with_faults.report)


@pytest.mark.parametrize("is_remote", [False, True])
def test_rows_without_ids_give_the_same_report_from_gzip_files(monkeypatch, tmp_path, is_remote):
    monkeypatch.setattr(shuffle, "MAX_FAN_OUT", 2)
    frame = World(4, n=4_000, click_rate=0.3).serve(EpsilonGreedy(0.5)).flat().drop(columns=["request_id", "timestamp"])
    frame.loc[[900, 3_900], "propensity"] = 7
    for index in range(4):
        frame[index * 1_000 : (index + 1) * 1_000].to_json(tmp_path / f"{index}.jsonl.gz", orient="records", lines=True)
    with ThreadPoolExecutor(1) as pool:
        executor = pool if is_remote else None
        report = audit(tmp_path, "uniform", buckets=4, chunk_bytes=40_000, workers=1, executor=executor)
    assert_reports_equal(report, audit(tmp_path, "uniform", buckets=1))
    assert any(f"{tmp_path}/3.jsonl.gz:901" in finding.examples for finding in report.findings)


def test_workers_split_large_row_groups_and_keep_their_row_numbers(tmp_path):
    frame = World(4, n=4_000, click_rate=0.3).serve(EpsilonGreedy(0.5)).flat().drop(columns="request_id")
    frame.loc[3_900, "propensity"] = 7
    frame.to_parquet(tmp_path / "log.parquet", row_group_size=1_000)
    with ThreadPoolExecutor(1) as pool:
        report = audit(tmp_path, "uniform", chunk_bytes=30_000, workers=1, executor=pool)
    assert_reports_equal(report, audit(tmp_path, "uniform"))
    assert any(f"{tmp_path}/log.parquet:3901" in finding.examples for finding in report.findings)


def test_buckets_stay_small_when_the_input_is_far_larger_than_estimated(monkeypatch, tmp_path):
    records = World(1, n=2_000, candidates=3).serve(EpsilonGreedy(0.5)).records()
    with gzip.open(tmp_path / "log.jsonl.gz", "wb") as file:
        file.writelines(orjson.dumps(record | {"context": {"text": "x" * 4_000}}) + b"\n" for record in records)
    bucket_sizes = []

    def load_bucket(partitions):
        tables = shuffle.load_bucket(partitions)
        bucket_sizes.append(sum(table.nbytes for table in tables.values()))
        return tables

    monkeypatch.setattr(tasks, "load_bucket", load_bucket)
    assert audit(tmp_path, memory="32MB").log.rows == 2_000
    assert sum(bucket_sizes) > 8_000_000
    assert max(bucket_sizes) < 1_600_000
