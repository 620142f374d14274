"""Native records after a round trip through a warehouse or pandas must read like the SDK's own JSON Lines."""

import csv
import json
import subprocess
import sys
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import jsonschema
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.source_protocol import Dialect

SCHEMA_DIRECTORY = Path(__file__).parents[3] / "schemas"
ROW = {"item_id": "a", "propensity": 0.5, "reward": 1}
DECISION = {
    "v": 1,
    "type": "decision",
    "request_id": "r1",
    "user_id": "u",
    "policy": {"kind": "softmax", "temperature": 0.5},
    "candidates": ["a", "b"],
    "scores": [0.25, None],
    "items": ["a"],
    "propensities": [1.0],
    "context": {"country": "DE", "visits": 3},
}
RECORDS = [
    *[DECISION | {"request_id": f"r{index}"} for index in range(10)],
    DECISION | {"request_id": "r10", "policy": {"kind": "epsilon-greedy", "epsilon": 0.1}, "context": {"visits": "x"}},
    {"v": 1, "type": "reward", "request_id": "r1", "value": 2.0},
    {"v": 1, "type": "close", "producer": "p", "counts": {"decision": 11, "reward": 1}},
]


@pytest.fixture
def assert_reads_like_records(read, write):
    expected = read(write(RECORDS, "expected.jsonl"), whole_context=True).tables

    def assert_equal(source):
        assert read(source, whole_context=True).tables == expected

    return assert_equal


def build_table(records):
    names = dict.fromkeys(name for record in records for name in record)
    return pa.table({name: [record.get(name) for record in records] for name in names})


def dump_values(record, names):
    return {key: json.dumps(value) if key in names else value for key, value in record.items()}


@pytest.mark.parametrize("is_shredded", [True, False])
def test_variant_columns_are_decoded(assert_reads_like_records, tmp_path, is_shredded):
    names = ("request_id", "policy", "context", "counts", "items", "scores")
    text_table = build_table([dump_values(record, names) for record in RECORDS])
    replacements = ", ".join(f"{name}::JSON::VARIANT AS {name}" for name in names)
    path = tmp_path / "export.parquet"
    with duckdb.connect() as connection:
        relation = connection.from_arrow(text_table).select(f"* REPLACE ({replacements})")
        if is_shredded:
            relation.to_parquet(str(path))
        else:
            pq.write_table(relation.to_arrow_table(), path)
    assert ("typed_value" in str(pq.read_schema(path).field("policy").type)) == is_shredded
    assert_reads_like_records(path)


def test_partly_shredded_variant_keeps_both_parts(read):
    with duckdb.connect() as connection:
        (variant,) = connection.sql("""SELECT '{"temperature":0.5}'::JSON::VARIANT""").to_arrow_table()[0].to_pylist()
    policy = variant | {"typed_value": {"kind": {"typed_value": "softmax"}}}
    assert read(build_table([DECISION | {"policy": policy}])).get_column("policy") == [DECISION["policy"]]


def test_corrupt_variant_raises(read):
    with pytest.raises(AuditError, match="VARIANT"):
        read(build_table([DECISION | {"policy": {"metadata": b"\x01\x00\x00", "value": b"\x0c"}}]))


@pytest.mark.parametrize("rename", [str.upper, str.title, lambda name: name.replace("_id", "Id")])
def test_field_names_may_have_any_case(assert_reads_like_records, write, rename):
    renamed = [{rename(key): value for key, value in record.items()} for record in RECORDS]
    assert_reads_like_records(write(renamed))
    assert_reads_like_records(build_table([dump_values(record, [rename("context")]) for record in renamed]))


@pytest.mark.parametrize("policy", [{"KIND": "softmax", "TEMPERATURE": 0.5}, {"kind": "softmax", "temperature": "0.5"}])
def test_policy_keys_and_numbers_are_normalized(read, write, policy):
    assert read(write([DECISION | {"policy": policy}])).get_column("policy") == [DECISION["policy"]]


def test_policy_with_no_kind_is_rejected_unless_empty(read, write):
    result = read(write([DECISION | {"policy": {"name": "softmax"}}, DECISION | {"policy": {}}]))
    assert result.get_line_numbers("rejected") == [1]
    assert result.get_column("policy") == [None]


@pytest.mark.parametrize("separator", [".", "__"])
def test_flattened_objects_are_assembled(assert_reads_like_records, separator):
    assert_reads_like_records(pd.json_normalize(RECORDS, sep=separator))


def test_list_element_wrappers_are_removed(assert_reads_like_records, write):
    def wrap_value(value):
        if not isinstance(value, list):
            return value
        return {"list": [{} if element is None else {"element": element} for element in value]}

    wrapped = [{key: wrap_value(value) for key, value in record.items()} for record in RECORDS]
    assert_reads_like_records(write(wrapped))
    assert_reads_like_records(build_table([dump_values(record, ["context"]) for record in wrapped]))


def test_key_value_wrappers_are_read_as_objects(assert_reads_like_records):
    def wrap_value(value):
        if not isinstance(value, dict):
            return value
        return {"key_value": [{"key": key, "value": str(member)} for key, member in value.items()]}

    assert_reads_like_records(build_table([{key: wrap_value(value) for key, value in r.items()} for r in RECORDS]))


def test_json_lines_may_quote_their_lists(assert_reads_like_records, write):
    assert_reads_like_records(write([dump_values(record, ["items", "scores", "policy"]) for record in RECORDS]))


@pytest.mark.parametrize(("name", "text"), [("items", "[a]"), ("items", "['a']"), ("policy", "{kind=softmax}")])
def test_column_that_is_not_json_raises(read, tmp_path, name, text):
    row = dump_values(DECISION, ["policy", "candidates", "scores", "items", "propensities", "context"]) | {name: text}
    with (tmp_path / "export.csv").open("w", newline="") as file:
        csv.writer(file).writerows([row.keys(), row.values()])
    with pytest.raises(AuditError, match=f"'{name}' is not JSON"):
        read(tmp_path / "export.csv")


@pytest.mark.parametrize(
    ("scale", "texts"), [(10, ["0", "100", "1.5", "0.0000000001"]), (0, ["0", "100"]), (-2, ["0", "100"])]
)
def test_decimal_ids_are_positional(read, scale, texts):
    items = pa.array(map(Decimal, texts), pa.decimal128(38, scale))
    table = pa.table({"item_id": items, "propensity": [0.5] * len(texts), "reward": [1] * len(texts)})
    assert read(table).get_column("items") == [[text] for text in texts]


@pytest.mark.parametrize(("frequency", "hour"), [("D", 0), ("h", 13)])
def test_pandas_period_is_its_start_time(read, tmp_path, frequency, hour):
    frame = pd.DataFrame(ROW | {"timestamp": pd.PeriodIndex(["2026-03-14 13:00", None], freq=frequency)})
    expected = datetime(2026, 3, 14, hour, tzinfo=UTC)
    assert read(frame).get_column("timestamp") == [expected, None]
    # A new process has not registered pandas' extension types.
    frame.to_parquet(tmp_path / "log.parquet")
    command = [sys.executable, "-m", "truedraw_audit", "audit", tmp_path / "log.parquet", "--format", "json"]
    report = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)
    assert datetime.fromisoformat(report["log"]["first"]) == expected


@pytest.mark.parametrize(
    ("text", "time_format", "hour"),
    [
        ("2026-07-01 12:00:00 PST", None, 20),
        ("2026-07-01 12:00:00 PDT", None, 19),
        ("2026-07-01 12:00 CEST", None, 10),
        ("2026-07-01 12:00:00 Europe/London", None, 11),
        ("2026-07-01 12:00:00 +0100 BST", None, 11),
        ("Jul 1 2026 1:00 PM EDT", None, 17),
        ("Wed Jul 01 12:00:00 JST 2026", "%a %b %d %H:%M:%S %Z %Y", 3),
        ("01/07/2026 12:00 EST", "%d/%m/%Y %H:%M EST", 17),
    ],
)
def test_zone_abbreviation_has_its_fixed_offset(read, write, text, time_format, hour):
    result = read(write([ROW | {"timestamp": text}]), dialect=Dialect(time_format=time_format))
    assert result.get_column("timestamp") == [datetime(2026, 7, 1, hour, tzinfo=UTC)]


@pytest.mark.parametrize("zone", ["BST", "IST", "CST"])
def test_ambiguous_zone_abbreviation_raises(read, write, zone):
    with pytest.raises(AuditError, match=f"log:1: timestamp .*'{zone}'"):
        read(write([ROW | {"timestamp": f"2026-07-01 12:00:00 {zone}"}]))


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"timestamp": "2026-03-14t12:30:00z"}, {"timestamp": datetime(2026, 3, 14, 12, 30, tzinfo=UTC)}),
        ({"timestamp": "2016-12-31T23:59:60Z"}, {"timestamp": datetime(2016, 12, 31, 23, 59, 59, tzinfo=UTC)}),
        (
            {"timestamp": "2026-03-14T12:30:00.0000000001-00:00"},
            {"timestamp": datetime(2026, 3, 14, 12, 30, tzinfo=UTC)},
        ),
        ({"v": 1.0, "seq": 3.0, "slots": 1.0, "pinned": [0.0]}, {"seq": 3, "slots": 1, "pinned": [0]}),
        (
            {"request_id": 10**30 + 1, "items": [10**30 + 1]},
            {"request_id": str(10**30 + 1), "items": [str(10**30 + 1)]},
        ),
        ({"request_id": -7, "model_version": 3}, {"request_id": "-7", "model_version": "3"}),
        ({"candidates": ["a", 7.0]}, {"candidates": ["a", "7"]}),
        ({"candidates": [7.0, "7.0"]}, {"candidates": ["7", "7.0"]}),
        ({"items": ["[a]"], "user_id": " "}, {"items": ["[a]"], "user_id": " "}),
        ({"propensities": [1]}, {"propensities": [1.0]}),
        ({"policy": {"kind": "softmax", "epsilon": None}}, {"request_id": "r1"}),
        ({"policy": {"note": [1], "kind": "custom"}}, {"policy": {"kind": "custom", "note": [1]}}),
        ({"context": {"": 1, "a": None, "b": {"c": []}}}, {"context": {"": "1", "b": '{"c":[]}'}}),
        ({"_label_cost": 1, "value": [], "item": {}, "Items": 3}, {"items": ["a"]}),
        ({"extra": {"scores": "x", "pinned": 1}, "scores": None, "candidates": None}, {"items": ["a"]}),
        (dict.fromkeys(["policy", "context", "features", "surface", "seed", "pinned"]), {"items": ["a"]}),
    ],
    ids=str,
)
def test_record_that_the_schema_allows_is_read(read, write, overrides, expected):
    record = DECISION | overrides
    jsonschema.validate(record, json.loads((SCHEMA_DIRECTORY / "decision.schema.json").read_text()))
    (decision,) = read(write([json.dumps(record)]), whole_context=True)["decisions"]
    assert {key: decision.get(key) for key in expected} == expected
