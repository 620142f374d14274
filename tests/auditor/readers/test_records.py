import json
from datetime import UTC, datetime
from functools import partial

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from truedraw import DecisionLogger, FileSink, PlackettLuce
from truedraw_audit.core.errors import AuditError

LEAN_RECORD = {"v": 1, "type": "decision", "request_id": "r", "items": ["a"], "propensities": [0.5]}
FULL_RECORD = LEAN_RECORD | {"candidates": ["a", "b"], "scores": [0.25, None]}
REWARD_RECORD = {"v": 1, "type": "reward", "request_id": "r", "value": 2.0}


@pytest.fixture
def sdk_log(tmp_path):
    """Return the path of a log that DecisionLogger wrote, and its records as parsed by the json module."""
    sink = FileSink(tmp_path / "logs")
    with DecisionLogger(PlackettLuce(0.5), sink, surface="home", model_version="m", full_fraction=0.6, salt="s") as log:
        for index in range(40):
            scores = [index / 7, 0.0, float("-inf"), 1.0]
            context = {"country": "DE", "visits": index % 3} if index % 4 else None
            decision = log.decide(index, ["a", 7, "007", "é"], scores, slots=2, user_id=f"u{index}", context=context)
            if index % 3 == 0:
                log.reward(index, index / 2, item=decision.item)
                log.served(index, decision.items[1:])
    (path,) = (tmp_path / "logs").rglob("*.jsonl")
    return path, [json.loads(line) for line in path.read_bytes().splitlines()]


def test_sdk_records_round_trip(read, sdk_log):
    path, records = sdk_log
    result = read(path.parent, size=900, pickled=True, whole_context=True)

    def to_canonical_row(record):
        row = {key: value for key, value in record.items() if key not in ("v", "type") and value not in (None, {})}
        row["timestamp"] = datetime.fromisoformat(row["timestamp"])
        if "seed" in row:
            row["seed"] = int(row["seed"], 16)
        if "context" in row:
            row["context"] = {key: str(value) for key, value in row["context"].items()}
        return row

    for table, record_type in (("decisions", "decision"), ("rewards", "reward"), ("served", "served")):
        assert result[table] == [to_canonical_row(record) for record in records if record["type"] == record_type]
        assert result.get_line_numbers(table) == [
            line for line, record in enumerate(records, 1) if record["type"] == record_type
        ]
    assert {row["type"]: row["total"] for row in result["closes"]} == {"decision": 40, "reward": 14, "served": 14}
    assert not result["rejected"]


@pytest.mark.parametrize(
    "replacements_sql",
    [
        "v AS v",
        "to_json(policy) AS policy, to_json(context) AS context, to_json(counts) AS counts",
        "to_json(policy)::MAP(VARCHAR, VARCHAR) AS policy, to_json(context)::MAP(VARCHAR, VARCHAR) AS context",
        "coalesce(candidates, []) AS candidates, coalesce(scores, []) AS scores, request_id::INT AS request_id",
        "to_json(items) AS items, to_json(scores) AS scores, ('0x' || seed)::UBIGINT AS seed",
    ],
)
def test_warehouse_parquet_export_equals_json_lines(read, sdk_log, tmp_path, replacements_sql):
    path, _ = sdk_log
    export_path = tmp_path / "export.parquet"
    with duckdb.connect() as warehouse:
        warehouse.sql(f"SELECT * REPLACE ({replacements_sql}) FROM read_json('{path}')").to_parquet(str(export_path))
    read = partial(read, whole_context=True)
    assert read(export_path).tables == read(export_path, size=3_000, pickled=True).tables == read(path).tables


@pytest.mark.parametrize(
    "create_frame", [pd.DataFrame, lambda records: pl.DataFrame(records, infer_schema_length=None)]
)
def test_dataframe_of_records_equals_json_lines(read, sdk_log, create_frame):
    path, records = sdk_log
    assert read(create_frame(records), whole_context=True).tables == read(path, whole_context=True).tables


def test_partition_directories_restore_columns_and_become_context(read, tmp_path):
    directory = tmp_path / "type=decision" / "day=2027-01-04" / "country=FR"
    directory.mkdir(parents=True)
    record = {key: value for key, value in LEAN_RECORD.items() if key != "type"}
    pq.write_table(pa.Table.from_pylist([record | {"context": {"country": "DE"}}, record]), directory / "0.parquet")
    assert read(tmp_path, whole_context=True).get_column("context") == [
        {"country": "DE", "day": "2027-01-04"},
        {"country": "FR", "day": "2027-01-04"},
    ]


@pytest.mark.parametrize(
    "overrides",
    [
        {"scores": [0.25, "abc"]},
        {"scores": [0.25, True]},
        {"scores": [0.25, [1]]},
        {"scores": [0.25]},
        {"candidates": None},
        {"scores": "none", "candidates": "none"},
        {"candidates": ["a", None]},
        {"candidates": ["a", ""]},
        {"items": "a"},
        {"items": [{"id": "a"}]},
        {"items": None},
        {"propensities": 0.5},
        {"propensities": ["high"]},
        {"propensities": [0.5, 0.5]},
        {"request_id": ""},
        {"request_id": {"id": 1}},
        {"timestamp": "yesterday"},
        {"sample_weight": 0},
        {"sample_weight": "ten"},
        {"seq": 1.5},
        {"seq": -1},
        {"seed": "xyz"},
        {"policy": "softmax"},
        {"context": [1]},
        {"pinned": 0},
        {"v": None},
    ],
    ids=str,
)
def test_field_of_wrong_type_rejects_its_row(read, write, overrides):
    result = read(write([FULL_RECORD, FULL_RECORD | overrides, FULL_RECORD]))
    assert (result.get_line_numbers(), result.get_line_numbers("rejected")) == ([1, 3], [2])
    assert result.get_column("type", "rejected") == ["decision"]
    assert any(key in result["rejected"][0]["reason"] for key in overrides)


def test_missing_propensity_is_retained_as_null(read, write):
    result = read(write([LEAN_RECORD | {"propensities": [None]}, LEAN_RECORD | {"propensities": None}, LEAN_RECORD]))
    assert result.get_column("propensities") == [[None], [None], [0.5]]


def test_negative_infinity_is_ineligible_and_nan_is_rejected(read, write):
    lines = [json.dumps(FULL_RECORD | {"scores": [1.0, float(score)]}) for score in ("-inf", "nan", "inf")]
    result = read(write(lines))
    assert (result.get_column("scores"), result.get_line_numbers("rejected")) == ([[1.0, None]], [2, 3])


def test_ids_are_opaque(read, write):
    ids = [7, "7", 7.0, "7.0", "007", "{7}", 2**63 + 1]
    result = read(write([LEAN_RECORD | {"request_id": raw_id, "items": [raw_id]} for raw_id in ids]))
    expected = ["7", "7", "7", "7.0", "007", "{7}", "9223372036854775809"]
    assert result.get_column("request_id") == expected
    assert result.get_column("items") == [[raw_id] for raw_id in expected]


@pytest.mark.parametrize("scores", [None, []])
def test_record_with_candidates_and_no_scores_is_lean(read, write, scores):
    assert read(write([FULL_RECORD | {"scores": scores}])).tables == read(write([LEAN_RECORD], "lean")).tables


def test_close_totals_of_unknown_types_are_ignored(read, write):
    close = {"v": 1, "type": "close", "producer": "p", "counts": {"decision": 1, "heartbeat": 3}}
    assert read(write([LEAN_RECORD, close])).get_column("type", "closes") == ["decision"]


def test_empty_slate_is_a_decision(read, write):
    empty_lists = {"items": [], "propensities": [], "candidates": [], "scores": []}
    assert read(write([LEAN_RECORD | empty_lists]))["decisions"] == [{"request_id": "r", **empty_lists}]


def test_unknown_types_are_counted_and_unknown_fields_ignored(read, write):
    result = read(write([{"v": 1, "type": "heartbeat", "items": 3}, LEAN_RECORD | {"extra": [1], "value": {}}]))
    assert (result.get_line_numbers(), result["rejected"]) == ([2], [])
    assert result.skipped == {"records of an unknown type": 1}


def test_newer_version_raises_with_its_line_number(read, write):
    with pytest.raises(AuditError, match=r"log:31: .*newer version.*upgrade"):
        read(write([LEAN_RECORD] * 30 + [LEAN_RECORD | {"v": 3}]), size=500)


def test_rejected_row_has_its_type_and_reward(read, write):
    result = read(
        write([REWARD_RECORD | {"timestamp": "?"}, REWARD_RECORD | {"value": None}, '{"v":1,"type":"reward","req', "x"])
    )
    assert result.get_column("type", "rejected") == ["reward", "reward", "reward", "other"]
    assert result.get_column("reward", "rejected") == [2.0, None, None, None]


def test_features_are_read_only_on_request(read, write):
    path = write([FULL_RECORD | {"features": {"bid": [1, 2]}}])
    assert read(path).get_column("features") == [None]
    assert read(path, features=True).get_column("features") == ['{"bid":[1,2]}']


def test_open_rewards_reads_only_rewards_and_their_totals(read, sdk_log):
    result = read(sdk_log[0], "rewards")
    assert set(result.tables) == {"rewards", "closes"}
    assert [(row["type"], row["total"]) for row in result["closes"]] == [("reward", len(result["rewards"]))]


def test_open_contexts_reads_only_contexts(read, write):
    path = write(
        [
            LEAN_RECORD | {"context": {"a": "x", "b": [1, True], "c": None}, "timestamp": datetime.now(UTC)},
            REWARD_RECORD,
        ]
    )
    assert read(path, "contexts").tables == {"decisions": [{"context": {"a": "x", "b": "[1,true]"}}]}


@pytest.mark.parametrize("projection", [{"columns": {"item": "x"}}, {"target_columns": ("x",)}])
def test_flat_log_options_raise_for_records(read, write, projection):
    with pytest.raises(AuditError, match="flat log"):
        read(write([LEAN_RECORD]), **projection)


def test_only_requested_context_fields_are_parsed(read, write):
    contexts = [{"a": "x", "B": 2, "c": [1]}, {"b": True}, None]
    path = write([LEAN_RECORD | {"context": context} for context in contexts])
    result = read(path, fields=("a", "b", "B"))
    assert [dict(context or {}) for context in result.get_column("context")] == [
        {"a": "x", "B": "2"},
        {"b": "true"},
        {},
    ]
    assert [json.loads(context or "null") for context in result.get_column("context_json")] == contexts
