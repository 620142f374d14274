import csv
import math
import uuid
from datetime import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from truedraw_audit import audit
from truedraw_audit.core.errors import AuditError

ROW = {"item_id": "a", "propensity": 0.5, "reward": 1}
DECISION = {"items": ["a"], "propensities": [0.5], "rewards": [1.0]}


def test_open_bandit_log_matches_csv_module(read, public_logs):
    path = public_logs / "obd" / "bts-women.csv"
    with path.open() as file:
        expected = [
            {
                "items": [row["item_id"]],
                "propensities": [float(row["propensity_score"])],
                "rewards": [float(row["click"])],
                "position": row["position"],
                "timestamp": datetime.fromisoformat(row["timestamp"]),
            }
            for row in csv.DictReader(file)
        ]
    result = read(path, size=2**19)
    assert result["decisions"] == expected
    assert result.get_line_numbers() == list(range(2, 10_002))


def test_column_names_ignore_case_and_separators(read, write):
    path = write("Request ID,ARM, Action_Prob ,Clicked,Surface\n7,a,0.5,TRUE,home\n")
    assert read(path)["decisions"] == [DECISION | {"request_id": "7", "surface": "home"}]


def test_two_columns_for_one_role_require_column_option(read, write):
    path = write("item_id,action,propensity,reward\na,view,0.5,1\n")
    with pytest.raises(AuditError, match=r"'item_id' and 'action'.*--column item=NAME"):
        read(path)
    assert read(path, columns={"item": "item_id"})["decisions"] == [DECISION]


def test_empty_column_option_disables_role(read, write):
    path = write([ROW | {"timestamp": "noon"}])
    assert read(path, columns={"timestamp": ""})["decisions"] == [DECISION]


@pytest.mark.parametrize(
    ("omitted_column", "projection", "message"),
    [
        ("propensity", {}, "--column propensity=NAME.*--propensities"),
        ("reward", {}, "--column reward=NAME.*--rewards"),
        ("item_id", {}, "--column item=NAME"),
        ("", {"columns": {"price": "reward"}}, "no role 'price'"),
        ("", {"columns": {"reward": "spend"}}, "no column 'spend'"),
        ("", {"target_columns": ("new",)}, "no column 'new'"),
        ("", {"fields": ("country",)}, "no column 'country'"),
        ("", {"fields": ("Reward",)}, "is the reward column.*biases"),
        ("", {"fields": ("reward",), "rewards": False}, "is the reward column"),
        ("", {"fields": ("item id",)}, "is the item column"),
    ],
)
def test_missing_or_invalid_column_error_names_remediation(read, write, omitted_column, projection, message):
    with pytest.raises(AuditError, match=f"log: .*{message}"):
        read(write([{key: value for key, value in ROW.items() if key != omitted_column}]), **projection)


def test_error_for_headerless_file_does_not_quote_values(read, write):
    with pytest.raises(AuditError, match="header") as error:
        read(write("ann@example.com,a,0.5,1\nbob@example.com,b,0.5,0\n"))
    assert "example" not in str(error.value)


def test_overridden_column_is_not_read_and_is_noted(read, write):
    result = read(write([ROW | {"reward": "?"}]), rewards=False)
    assert result["decisions"] == [{"items": ["a"], "propensities": [0.5]}]
    assert "'reward'" in result.notes[0]


def test_unmapped_columns_enter_context_only_on_request(read, write):
    path = write("item_id,propensity,reward,User Country,dwell,new\na,0.5,1,NA,3,0.25\n")
    assert read(path).get_column("context") == [None]
    assert read(path, fields=("user_country",)).get_column("context") == [{"user_country": "NA"}]
    result = read(path, whole_context=True, target_columns=("new",))
    assert result["decisions"] == [DECISION | {"column:new": 0.25, "context": {"User Country": "NA", "dwell": "3"}}]


@pytest.mark.parametrize("storage", ["lines", "struct", "text"])
def test_nested_fields_are_resolved_by_path(read, write, storage):
    rows = [{"shown": {"id": 7, "odds": {"p": 0.5}}, "reward": 1}, {"shown": {"id": 8, "odds": None}, "reward": 0}]
    if storage == "text":
        source = write('shown,reward\n"{""id"":7,""odds"":{""p"":0.5}}",1\n"{""id"":8}",0\n')
    else:
        source = write(rows) if storage == "lines" else pa.Table.from_pylist(rows)
    result = read(source, columns={"item": "shown.id", "propensity": "shown.odds.p"})
    assert result.get_column("items") == [["7"], ["8"]]
    assert result.get_column("propensities") == [[0.5], [None]]
    with pytest.raises(AuditError, match=r"no row has 'shown\.odd\.p'"):
        read(source, columns={"item": "shown.id", "propensity": "shown.odd.p"})


@pytest.mark.parametrize("size", [2**16, 2**24])
def test_json_keys_absent_from_first_rows_are_read(read, write, size):
    path = write([{"item_id": "a", "propensity": 0.5}] * 9_000 + [ROW | {"sample_weight": 3, "tier": "x"}])
    result = read(path, size=size, whole_context=True)
    assert result["decisions"][0] == DECISION | {"rewards": [None]}
    assert result["decisions"][-1] == DECISION | {"sample_weight": 3.0, "context": {"tier": "x"}}


def test_column_names_are_escaped_in_sql(read, write):
    names = ["it's", 'say "hi"', "x'); DROP TABLE input; --", "a/b~c", "Tier", "tier", "$1?", "back\\slash"]
    result = read(write([ROW | dict.fromkeys(names, "1.0")]), fields=tuple(names))
    assert result.get_column("context") == [dict.fromkeys(names, "1.0")]


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pd.Series([7.0, math.nan, 7.5]), ["7", None, "7.5"]),
        (pd.Series([7, None, 2**62 + 1], dtype="Int64"), ["7", None, "4611686018427387905"]),
        (pd.Series([7, None, "007"], dtype=object), ["7", None, "007"]),
        (pd.Series(["NA", "", "b"], dtype="category"), ["NA", None, "b"]),
        (pd.Series([Decimal(7), None, Decimal(8)]), ["7", None, "8"]),
        (pd.Series([uuid.UUID(int=7), None, None]), [str(uuid.UUID(int=7)), None, None]),
        (pd.Series([b"a", None, b"\xff"]), ["a", None, "ff"]),
    ],
)
def test_dataframe_ids_are_converted_to_text(read, column, expected):
    assert read(pd.DataFrame(ROW | {"user_id": column})).get_column("user_id") == expected
    assert read(pd.DataFrame(ROW | {"item_id": column})).get_column("items") == [[item] for item in expected if item]


def test_float_ids_above_2_to_the_53_are_rejected(read):
    assert read(pd.DataFrame(ROW | {"request_id": [1.0, 2.0**60]})).get_line_numbers("rejected") == [2]


def test_csv_ids_are_opaque_unless_all_are_float_formatted(read, write):
    result = read(write("item_id,user_id,propensity,reward\n7,7.0,1,1\n7.0,,1,1\n007,8.0,1,1\nNA,9.0,1,1\n"))
    assert result.get_column("items") == [["7"], ["7.0"], ["007"], ["NA"]]
    assert result.get_column("user_id") == ["7", None, "8", "9"]


def test_integer_positions_are_normalized(read, write):
    path = write([ROW | {"position": label} for label in (1, 1.0, "1.0", "01", 10, 0, "top")])
    assert read(path).get_column("position") == ["1", "1", "1", "1", "10", "0", "top"]


def test_named_index_and_polars_types_are_read(read):
    frame = pd.DataFrame([ROW])
    assert read(frame.set_index("item_id"))["decisions"] == [DECISION]
    polars_frame = pl.from_pandas(frame).cast({"item_id": pl.Categorical, "reward": pl.Boolean})
    assert read(polars_frame)["decisions"] == [DECISION]
    assert read([frame, frame.rename(columns={"reward": "click"})])["decisions"] == [DECISION] * 2


@pytest.mark.parametrize(
    "overrides",
    [
        {"reward": "abc"},
        {"reward": "inf"},
        {"reward": [1]},
        {"propensity": True},
        {"item_id": None},
        {"n_eligible": 2.5},
    ],
    ids=str,
)
def test_value_of_wrong_type_rejects_its_row(read, write, overrides):
    result = read(write([ROW, ROW | overrides]))
    assert (result["decisions"], result.get_line_numbers("rejected")) == ([DECISION], [2])
    assert result.get_column("reward", "rejected") == [None if "reward" in overrides else 1.0]


def test_null_propensities_and_rewards_are_retained(read, write):
    result = read(write("item_id,propensity,reward\na,,NaN\na,NULL,\na,-3,0\n"))
    assert result.get_column("propensities") == [[None], [None], [-3.0]]
    assert result.get_column("rewards") == [[None], [None], [0.0]]


@pytest.mark.parametrize("name", ["filtered_candidates", "retrieval.candidates"])
def test_a_numeric_column_whose_name_ends_in_candidates_is_not_a_candidate_list(name):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"item_id": rng.integers(0, 4, 2_000), "propensity": 0.25, "reward": rng.integers(0, 2, 2_000)}
    )
    report = audit(frame.assign(**{name: rng.integers(0, 40, 2_000)}), "uniform:items=4")
    assert report.targets[0].estimates["ips"].value == pytest.approx(frame["reward"].mean())
