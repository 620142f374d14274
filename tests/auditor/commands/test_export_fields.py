"""The typed `context_NAME` and `feature_NAME` columns of the impressions export."""

import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from truedraw import DecisionLogger, EpsilonGreedy, FileSink, PlackettLuce, Softmax
from truedraw_audit import audit, export
from truedraw_audit.commands.export import field_columns
from truedraw_audit.simulation import World


def export_table(source, directory, **options):
    export(source, directory / "export.parquet", force=True, overwrite=True, workers=1, **options)
    return pq.read_table(directory / "export.parquet").sort_by("request_id")


def write_jsonl(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def build_record(index, **fields):
    decision = {"v": 1, "type": "decision", "request_id": f"r{index:04}", "items": ["b"], "propensities": [0.5]}
    return decision | {"candidates": ["a", "b"], "scores": [0, 0]} | fields


@pytest.mark.parametrize("execution_options", [{}, {"buckets": 3, "chunk_bytes": 20_000}])
def test_each_row_has_the_features_of_its_own_item(tmp_path, execution_options):
    with DecisionLogger(PlackettLuce(1), FileSink(tmp_path / "logs"), surface="home", full_fraction=0.7) as log:
        for request in range(300):
            items = [(request + 3 * offset) % 20 for offset in range(2 + request % 4)]
            features = {"bid": [request + item / 100 for item in items], "brand": [f"b{item}" for item in items]}
            scores = [-float("inf"), *range(1, len(items))]
            pinned = {0: "ad"} if request % 5 == 0 else {}
            log.decide(request, items, scores, slots=3, pinned=pinned, features=features, context={"index": request})
            log.reward(request, 1.0)
    rows = export_table(tmp_path / "logs", tmp_path, **execution_options).to_pylist()

    assert {row["context_index"] for row in rows} == set(range(300))
    assert 0.3 < sum(row["score"] is not None for row in rows) / len(rows) < 0.7
    for row in rows:
        assert row["context_index"] == json.loads(row["context"])["index"] == int(row["request_id"])
        # Lean records, empty slots and pinned items that are not candidates have no score and no features.
        expected = (None, None)
        if row["score"] is not None:
            expected = (int(row["request_id"]) + int(row["item_id"]) / 100, f"b{row['item_id']}")
        assert (row["feature_bid"], row["feature_brand"]) == expected


@pytest.mark.parametrize(
    ("values", "expected_type", "expected_values"),
    [
        ([True, None], pa.bool_(), [True, None]),
        ([2**60 + 1, -1], pa.int64(), [2**60 + 1, -1]),
        ([1, 0.5], pa.float64(), [1, 0.5]),
        (["7", "007"], pa.string(), ["7", "007"]),
        ([7, "x"], pa.string(), ["7", "x"]),
        ([True, 1], pa.string(), ["true", "1"]),
        ([2**60 + 1, 0.5], pa.string(), [str(2**60 + 1), "0.5"]),
        ([2**63, 1], pa.string(), [str(2**63), "1"]),
        ([[1, 2], [0.5, None]], pa.list_(pa.float64()), [[1, 2], [0.5, None]]),
        ([[], ["x"]], pa.list_(pa.string()), [[], ["x"]]),
        ([[1, "x"], []], pa.string(), ['[1,"x"]', "[]"]),
        ([{"a": 1}, [1]], pa.string(), ['{"a":1}', "[1]"]),
    ],
)
def test_a_column_has_one_type_that_holds_the_values_of_every_batch(tmp_path, values, expected_type, expected_values):
    # Only the last record has the second value.
    records = [
        build_record(index, context={"x": value}, features={"x": [None, value]})
        for index, value in enumerate([values[0]] * 20 + [values[1]])
    ]
    table = export_table(write_jsonl(tmp_path / "log.jsonl", records), tmp_path, buckets=4)
    for name in ("context_x", "feature_x"):
        assert table[name].type == expected_type
        assert table[name].to_pylist()[-2:] == expected_values


def test_a_feature_that_is_not_aligned_with_the_candidates_is_null(tmp_path):
    bids = [[1, 2], [1, 2, 3], [1], 5]
    records = [build_record(index, features={"bid": bid}) for index, bid in enumerate(bids)]
    table = export_table(write_jsonl(tmp_path / "log.jsonl", records), tmp_path)
    assert table["feature_bid"].to_pylist() == [2, None, None, None]


def test_only_the_most_frequent_fields_get_columns(tmp_path, monkeypatch):
    monkeypatch.setattr(field_columns, "MAX_FIELD_COLUMNS", 1)
    contexts = [{"frequent": 1}] * 3 + [{"a": 1}, {"a": 2}, {"b": 1}]
    log = write_jsonl(tmp_path / "log.jsonl", [build_record(i, context=context) for i, context in enumerate(contexts)])
    result = export(log, tmp_path / "export.parquet", force=True)
    assert [name for name in result.columns if name.startswith("context")] == ["context", "context_frequent"]
    assert "omits 2" in result.summary


def test_a_flat_log_has_typed_columns_only_for_declared_features(tmp_path):
    log = World(1, n=200).serve(EpsilonGreedy(1)).flat().sort_values("request_id")
    log = log.assign(age=range(200), price=1.5, zip=["007", "1.50"] * 100, mobile=True, dwell=log.reward * 30)
    log.to_csv(tmp_path / "log.csv", index=False)
    assert not [name for name in export_table(tmp_path / "log.csv", tmp_path).column_names if "context_" in name]

    names = ["age", "mobile", "price", "zip"]
    frame = export_table(tmp_path / "log.csv", tmp_path, features=names).to_pandas()
    expected = log[names].add_prefix("context_").reset_index(drop=True)
    pd.testing.assert_frame_equal(frame.filter(like="context_"), expected)


def test_an_export_with_field_columns_audits_to_the_same_estimate(tmp_path):
    records = World(1, n=1_000, candidates=3, click_rate=0.3).serve(Softmax(1)).records()
    for record in records:
        if record["type"] == "decision":
            record["features"] = {"reward": [5, 6, 7], "propensity": [0.1, 0.2, 0.7]}
            record["context"] = {"position": 3, "weight": 2.5}
    log = write_jsonl(tmp_path / "log.jsonl", records)
    export_table(log, tmp_path)
    exported, original = (audit(path, "uniform").targets[0] for path in (tmp_path / "export.parquet", log))
    assert exported.estimates["snips"].value == pytest.approx(original.estimates["snips"].value)


def test_the_export_is_the_same_for_any_number_of_workers(tmp_path, monkeypatch):
    contexts = [{"a": 1, "b": "x"}, {"b": "y", "a": None}, {"c": [1.5]}, None]
    records = [build_record(index, context=contexts[index % 4]) for index in range(400)]
    path = write_jsonl(tmp_path / "log.jsonl", records)
    monkeypatch.setattr("truedraw_audit.joins.batching._MAX_BATCH_ROWS", 7)
    tables = []
    for worker_count in (1, 3):
        export(path, tmp_path / "export.parquet", force=True, overwrite=True, workers=worker_count, buckets=2)
        tables.append(pq.read_table(tmp_path / "export.parquet"))
    assert tables[0] == tables[1]
    rows = tables[1].sort_by("request_id").select(["context_a", "context_b", "context_c"]).to_pylist()
    expected = [(1, "x", None), (None, "y", None), (None, None, [1.5]), (None, None, None)] * 100
    assert [tuple(row.values()) for row in rows] == expected
