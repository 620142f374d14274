"""Version 2 records in each file format."""

import json
from pathlib import Path

import duckdb
import pandas as pd
import pytest

LOG_PATH = Path(__file__).parents[2] / "frozen" / "v2" / "log.jsonl"
RULE_FIELDS = ("groups", "max_per_group", "min_group_distance")
RECORD = {
    "v": 2,
    "type": "decision",
    "request_id": "r",
    "items": ["a"],
    "propensities": [0.5],
    "candidates": ["a", "b"],
    "scores": [0, 0],
    "groups": [7, None],
    "max_per_group": 1,
}


def select_rules(records):
    return [{name: record.get(name) for name in RULE_FIELDS} for record in records]


@pytest.mark.parametrize(
    ("file_name", "columns_sql"),
    [
        ("log.json", "*"),
        ("log.parquet", "*"),
        ("log.parquet", "* REPLACE (coalesce(groups, []) AS groups, max_per_group::DOUBLE AS max_per_group)"),
        ("log.parquet", "* RENAME (groups AS GROUPS, min_group_distance AS MIN_GROUP_DISTANCE)"),
        ("log.csv", "to_json(COLUMNS(*)) ->> '$'"),
    ],
)
def test_exports_have_the_rules_of_the_records(read, tmp_path, file_name, columns_sql):
    records = [json.loads(line) for line in LOG_PATH.read_bytes().splitlines()]
    expected = select_rules(record for record in records if record["type"] == "decision")
    with duckdb.connect() as warehouse:
        warehouse.sql(f"COPY (SELECT {columns_sql} FROM read_json('{LOG_PATH}')) TO '{tmp_path / file_name}'")
    for source in tmp_path / file_name, LOG_PATH, pd.DataFrame(records):
        assert select_rules(read(source, size=5000)["decisions"]) == expected


@pytest.mark.parametrize(
    "overrides",
    [{"groups": None}, {"groups": ["x"]}, {"groups": "x"}, {"max_per_group": None}, {"min_group_distance": 0}],
    ids=str,
)
def test_an_incomplete_rule_is_rejected_in_version_2_and_ignored_in_version_1(read, write, overrides):
    result = read(write([RECORD, RECORD | overrides, RECORD | overrides | {"v": 1}]))
    assert result.get_line_numbers("rejected") == [2]
    assert select_rules(result["decisions"]) == select_rules([RECORD | {"groups": ["7", None]}, {}])
