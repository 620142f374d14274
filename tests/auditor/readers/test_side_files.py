import math

import pandas as pd
import pytest

from truedraw_audit.core.errors import AuditError

EXPECTED_SCORES = [
    {"request_id": "1", "candidates": ["a", "7"], "values": [0.5, None]},
    {"request_id": "2", "candidates": ["a"], "values": [-2.0]},
]


@pytest.mark.parametrize("quantity", ["score", "prediction"])
def test_every_scores_layout_yields_the_same_lists(read, write, quantity):
    rows = [
        {"request_id": 1, "candidates": ["a", 7], f"{quantity}s": [0.5, None]},
        {"request_id": "2", "candidates": ["a"], f"{quantity}s": [-2]},
    ]
    sources = [
        write(rows, "lists.jsonl"),
        pd.DataFrame(rows),
        write(f'request_id,candidates,{quantity}s\n1,"[""a"",7]","[0.5,-Infinity]"\n2,"[""a""]",[-2]\n', "lists.csv"),
        write(f"request_id;item_id;{quantity}\n1;a;0,5\n1;7;-inf\n2;a;-2\n", "long.csv"),
        pd.DataFrame({"request_id": [1, 1, 2], "item_id": ["a", 7, "a"], quantity: [0.5, -math.inf, -2]}),
    ]
    for source in sources:
        assert read(source, f"{quantity}s").tables == {"scores": EXPECTED_SCORES}


def test_only_explicit_null_marks_an_item_ineligible(read, write):
    sources = [
        write("request_id,item_id,score\n1,a,\n", "empty.csv"),
        write([{"request_id": 1, "item_id": "a", "score": "n/a"}]),
        pd.DataFrame({"request_id": [1], "item_id": ["a"], "score": [math.nan]}),
    ]
    for source in sources:
        assert math.isnan(read(source, "scores")["scores"][0]["values"][0])
    text_scores = [{"request_id": 1, "candidates": ["a"], "scores": ["n/a"]}]
    for source in (
        write(text_scores),
        pd.DataFrame(text_scores),
        write("request_id,item_id,score\n1,a,abc\n", "word.csv"),
    ):
        assert list(read(source, "scores").tables) == ["rejected"]


def test_request_on_two_surfaces_yields_two_rows(read, write):
    result = read(write("request_id,surface,item_id,score\n1,x,a,1\n1,y,a,2\n1,y,b,3\n"), "scores")
    assert (result.get_column("values", "scores"), result.get_line_numbers("scores")) == ([[1.0], [2.0, 3.0]], [2, 3])


@pytest.mark.parametrize(
    ("kind", "column"),
    [("table", "probability"), ("table", "Count"), ("table", "frequency"), ("predictions", "prediction")],
)
def test_table_yields_one_value_per_item(read, write, kind, column):
    result = read(write(f"item_id,position,{column}\n007,1.0,0.5\nb,1,\nTotal,,0.5\n"), kind)
    assert result["item_values"] == [{"item": "007", "position": "1", "value": 0.5}]
    assert result.get_line_numbers("rejected") == [3, 4]


def test_probability_column_takes_precedence_over_count(read, write):
    assert read(write("item_id,count,probability\na,30,1\n"), "table").get_column("value", "item_values") == [1.0]


def test_flat_rewards_file_yields_events(read, write):
    result = read(write("request_id,click,item_id,name,event_id\n7,true,a,buy,e\n,5,a,buy,f\n"), "rewards")
    assert result["rewards"] == [{"request_id": "7", "value": 1.0, "item": "a", "name": "buy", "event_id": "e"}]
    assert not result["rejected"]
    assert list(result.skipped.values()) == [1]


def test_flat_reference_yields_every_column_as_context(read, write):
    result = read(write("Traffic sample\n\ncountry;device\nDE;\nNA;tv\n"), "contexts")
    assert result.get_column("context") == [{"country": "DE"}, {"country": "NA", "device": "tv"}]


@pytest.mark.parametrize(
    ("kind", "content", "message"),
    [
        ("scores", "item_id,score\na,1\n", "no request_id column"),
        ("scores", "request_id,item_id,value\n1,a,1\n", "no score column"),
        ("table", "request_id,item_id,probability\n1,a,1\n", "same for every request"),
        ("rewards", "request_id,value,reward\n1,1,1\n", "both 'value' and 'reward'"),
    ],
)
def test_side_file_with_wrong_columns_raises(read, write, kind, content, message):
    with pytest.raises(AuditError, match=message):
        read(write(content), kind)
