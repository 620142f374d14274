"""Inputs in which a few rows, or one rare field in each, could make arrays far larger than the log."""

import tracemalloc

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from truedraw import PlackettLuce
from truedraw_audit import AuditError, audit
from truedraw_audit.aggregates.slot_moments import SlotMoments
from truedraw_audit.core.context_fields import shorten_context_values
from truedraw_audit.readers.file_formats.parquet import open_parquet
from truedraw_audit.readers.files import File
from truedraw_audit.simulation import World

WORLD = World(2, n=6_000, candidates=3, click_rate=0.3)


class FeatureCounter:
    def fit(self, features, rewards):
        # The item, position, score and country.
        assert features.shape[1] == 4

    def predict(self, features):
        return np.zeros(len(features))


@pytest.fixture(scope="module")
def records():
    return WORLD.serve(PlackettLuce(1.0)).records()


def measure_audit(path, records, **options):
    """Return the report, and the peak bytes of numpy arrays and Python objects."""
    path.write_bytes(b"\n".join(map(orjson.dumps, records)))
    tracemalloc.start()
    try:
        return audit(path, "uniform", workers=1, buckets=1, force=True, **options), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("cluster_by", [None, "day"])
def test_one_long_slate_does_not_widen_the_other_rows(tmp_path, cluster_by):
    records = World(2, n=20_000, candidates=2).serve(PlackettLuce(1.0)).records()
    slate = World(3, n=1, candidates=100).serve(PlackettLuce(1.0), slots=100).records()
    audit(WORLD.serve(PlackettLuce(1.0)).table(), "uniform")
    report, peak_bytes = measure_audit(tmp_path / "log.jsonl", records + slate, cluster_by=cluster_by)
    assert report.log.rows == 20_001
    # Each term of 100 slots for all rows would take 16 MB.
    assert peak_bytes < 80_000_000


def test_a_context_key_that_is_unique_to_each_row_is_not_a_feature(tmp_path, records):
    records = [
        record | {"context": {**record["context"], f"key-{index}": 1}} if "context" in record else record
        for index, record in enumerate(records)
    ]
    report, peak_bytes = measure_audit(tmp_path / "log.jsonl", records, model=FeatureCounter())
    assert report.log.rows == WORLD.n
    # A column for each key would take 288 MB.
    assert peak_bytes < 80_000_000


def test_a_gap_is_found_among_thousands_of_producers(tmp_path, records):
    decisions = [
        record | {"producer": f"host-{index // 3}", "seq": index % 3}
        for index, record in enumerate(records[: WORLD.n])
        if index != 3 * 1_234 + 1
    ]
    (tmp_path / "log.jsonl").write_bytes(b"\n".join(map(orjson.dumps, decisions)))
    (finding,) = [finding for finding in audit(tmp_path, buckets=3).findings if finding.code == "lost-records"]
    assert (finding.value, finding.examples) == (pytest.approx(1 / WORLD.n), ["host-1234"])


@pytest.mark.parametrize("wide_row_count", [1, 400])
def test_moments_of_ragged_batches_equal_those_of_padded_rows(wide_row_count):
    rng = np.random.default_rng(0)
    block_count = 6
    slot_count = 101
    shapes = [(50, 1), (wide_row_count, 100), (30, 3), (wide_row_count, 90), (2, 100)]
    batches = [rng.normal(1, 1, (row_count, block_count, slots)) for row_count, slots in shapes]
    states = [SlotMoments.from_matrix(batch.reshape(len(batch), -1), block_count, slot_count) for batch in batches]
    merged = sum(states[1:], states[0])
    rows = np.concatenate([np.pad(batch, [(0, 0), (0, 0), (0, slot_count - batch.shape[2])]) for batch in batches])
    rows = rows.reshape(len(rows), -1)
    coefficients = rng.normal(size=(3, rows.shape[1]))
    np.testing.assert_allclose(merged.column_totals, rows.sum(axis=0))
    np.testing.assert_allclose(merged.compute_comoments(coefficients), np.cov(coefficients @ rows.T) * (len(rows) - 1))
    assert len(merged.moments.mean) == block_count * (3 if wide_row_count == 1 else 100)


def test_long_context_values_are_shortened_and_stay_distinct():
    texts = ["x" * 999 + "a", "x" * 999 + "b", "x" * 999 + "a", "short"]
    rows = [{"skipped": "y"}, None, *({"text": text} for text in texts)]
    missing, *contexts = shorten_context_values(pa.array(rows, pa.map_(pa.string(), pa.string()))[1:]).to_pylist()
    values = [dict(context)["text"] for context in contexts]
    assert missing is None
    assert values[0] == values[2] != values[1]
    assert values[3] == "short"
    assert max(map(len, values)) < 50


def test_the_size_of_a_parquet_file_includes_its_repeated_strings(tmp_path):
    path = tmp_path / "log.parquet"
    pq.write_table(pa.table({"context": ["x" * 1_000, None] * 500}), path)
    assert open_parquet(File(path.name, str(path), path.stat().st_size)).size == 500_000


def test_a_decision_that_exceeds_half_of_the_budget_is_refused_until_the_error_is_followed(tmp_path, records):
    large_decision = World(3, n=1, candidates=25_000).serve(PlackettLuce(1.0), slots=100).records()[0]
    path = tmp_path / "log.jsonl"
    all_records = [*records[:9], large_decision, *records[9:]]
    with pytest.raises(AuditError) as error:
        measure_audit(path, all_records, memory="300MB")
    assert str(error.value) == (
        f"{path}:10: a decision with 25,000 candidates and 100 slots needs about 180 MB, over half of the memory "
        "budget of 300 MB; pass --memory 360MB, or evaluate fewer slots with --slots"
    )
    for options in ({"memory": "360MB"}, {"memory": "300MB", "slots": 50}):
        report, peak_bytes = measure_audit(path, all_records, **options)
        assert report.log.rows == WORLD.n + 1
        assert peak_bytes < 200_000_000
