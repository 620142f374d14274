import json

import pytest

from truedraw_audit.core.errors import AuditError

EVENT = {
    "_label_cost": -1,
    "_labelIndex": 2,
    "EventId": "e",
    "a": [3, 1],
    "p": [0.75, 0.25],
    "c": {"User": [{"city": "Oslo"}, {"age": 3}], "_multi": [{"_tag": "x"}, {"_tag": "y"}, {}]},
}


def test_an_event_becomes_a_full_record(read, write):
    assert read(write([EVENT | {"pdrop": 0.75, "VWState": {"m": "m1"}}]))["decisions"] == [
        {
            "request_id": "e",
            "model_version": "m1",
            "policy": {"kind": "explicit"},
            "candidates": ["x", "y", "2"],
            "scores": [0.25, None, 0.75],
            "n_eligible": 2,
            "slots": 1,
            "items": ["2"],
            "propensities": [0.75],
            "rewards": [1.0],
            "sample_weight": 4.0,
            "context": {"User.city": "Oslo", "User.age": "3"},
        }
    ]


@pytest.mark.parametrize(
    ("change", "item", "propensity"),
    [({"_labelIndex": 0}, "x", 0.25), ({"_labelIndex": None}, "2", 0.75), ({"a": [2, 0]}, "2", 0.75)],
)
def test_label_index_takes_precedence_over_action_order(read, write, change, item, propensity):
    (decision,) = read(write([EVENT | change]))["decisions"]
    assert (decision["items"], decision["propensities"]) == ([item], [propensity])


def test_checkpoints_unshown_events_and_late_rewards_are_not_decisions(read, write):
    ranking = {"c": EVENT["c"], "_outcomes": [{"_label_cost": 0, "_a": [1], "_p": [1]}]}
    lines = ['[{"offset":1}]', ranking, EVENT | {"_skipLearn": True}, {"RewardValue": 2, "EventId": "e"}, EVENT]
    result = read(write(lines))
    assert (result.get_line_numbers(), result["rejected"]) == ([2, 5], [])
    assert result["rewards"] == [{"request_id": "e", "value": 2.0}]
    assert result.skipped == {"checkpoint lines": 1, "events that were never shown": 1}


@pytest.mark.parametrize(
    "change",
    [
        {"a": [9, 1]},
        {"a": []},
        {"a": [3, None]},
        {"p": [0.75]},
        {"p": [0.75, "x"]},
        {"_labelIndex": 3},
        {"_label_cost": None},
        {"pdrop": 1},
        {"c": [3]},
        {"a": 1, "p": 0.5},
        {"a": None, "p": None, "_label_probability": 0.5, "pdrop": 0.5},
        {"_outcomes": []},
        {"_outcomes": 3, "_label_cost": None},
        {"_outcomes": [{"_label_cost": 0, "_a": [7], "_p": [1]}]},
    ],
    ids=str,
)
def test_invalid_event_rejects_only_its_line(read, write, change):
    result = read(write([EVENT, EVENT | change, EVENT]))
    assert (result.get_line_numbers(), result.get_line_numbers("rejected")) == ([1, 3], [2])
    assert result["decisions"][0] == result["decisions"][1]


def test_repeated_tags_are_separate_actions(read, write):
    event = EVENT | {"c": {"_multi": [{"_tag": "x"}] * 3}}
    first, second = read(write([event, EVENT]))["decisions"]
    assert (first["candidates"], first["items"], first["propensities"]) == (["x", "x#2", "x#3"], ["x#3"], [0.75])
    assert second["candidates"] == ["x", "y", "2"]


def test_repeated_keys_keep_their_first_value(read, write):
    context = '{"U":{"a":1,"a":2},"U":{"b":3},"n":"x","n":"y","_multi":[{"_tag":"p","_tag":"q"},{"f":1,"f":2}]}'
    (decision,) = read(write(['{"_label_cost":0,"a":[1,2],"p":[0.5,0.5],"c":' + context + "}"]))["decisions"]
    assert decision["context"] == {"U.a": "1", "U.b": "3", "n": "x"}
    assert decision["candidates"] == ["p", "1"]


@pytest.mark.parametrize(
    "renames",
    [{"_label_cost": "_label_Cost"}, {"_label_cost": "_label_COST", "_labelIndex": "_labelindex"}, {"p": "_p"}],
)
def test_alternative_key_spellings_give_the_same_decision(read, write, renames):
    event = EVENT | {"_labelIndex": 0}
    renamed = {renames.get(key, key): value for key, value in event.items()}
    expected = read(write([event]))["decisions"]
    assert read(write([renamed]))["decisions"] == expected
    assert read(write([event, renamed]))["decisions"] == expected * 2


ACTIONS = [{"_tag": "x"}, {"_tag": "y"}, {"f": 1}]


@pytest.mark.parametrize(
    "event",
    [
        {"_multi": ACTIONS, "_labelIndex": 1, "_label_Action": 7, "_label_Cost": -2, "_label_Probability": 0.25},
        {"_multi": ACTIONS, "_labelIndex": 1, "_label": {"Action": 0, "Cost": -2, "Probability": 0.25}},
        {"_multi": [ACTIONS[0], ACTIONS[1] | {"_label": "0:-2:0.25"}, ACTIONS[2]]},
        {"_multi": [ACTIONS[0], ACTIONS[1] | {"_label_Cost": -2, "_label_Probability": 0.25}, ACTIONS[2]]},
        {"_multi": ACTIONS, "_slots": [{"_label_cost": -2, "_a": 1, "_p": 0.25}]},
        {"c": {"_multi": ACTIONS}, "_labelIndex": 1, "_label_cost": -2, "_label_probability": 0.25},
        {"c": {"_multi": ACTIONS}, "_label_cost": -2, "a": 2, "p": 0.25},
        {"c": {"_multi": ACTIONS}, "_labelIndex": 1, "_label_cost": -2, "a": [2], "_p": [0.25]},
        {"c": {"_multi": ACTIONS}, "_outcomes": [{"_label_Cost": -2, "_a": 1, "_p": 0.25}]},
    ],
    ids=range(9),
)
def test_event_with_only_the_chosen_probability_is_a_lean_record(read, write, event):
    expected = {"items": ["y"], "propensities": [0.25], "rewards": [2.0], "n_eligible": 3, "slots": 1}
    assert read(write([event] * 2))["decisions"] == [expected] * 2


@pytest.mark.parametrize(
    "label", [{"_label": "1 3:-2:0.25"}, {"_label_Action": 3, "_label_Cost": -2, "_label_Probability": 0.25}]
)
def test_json_event_without_actions_has_its_action_index_and_features(read, write, label):
    result = read(write([label | {"User": {"city": "Oslo"}}]), fields=("User.city",))
    assert result["decisions"] == [
        {"items": ["2"], "propensities": [0.25], "rewards": [2.0], "slots": 1, "context": {"User.city": "Oslo"}}
    ]


@pytest.mark.parametrize(
    ("content", "propensity_column", "reward_column"),
    [
        ("a,c,p\n3,1,0.5\n", "p", "c"),
        ("a,_label_cost,p\n3,1,0.5\n", "p", "_label_cost"),
        ([{"a": 3, "c": 1, "ps": 0.5}], "ps", "c"),
        ([{"a": 3, "c": 1, "p": 0.5}], "p", "c"),
    ],
)
def test_flat_log_with_dsjson_column_names_is_flat(read, write, content, propensity_column, reward_column):
    result = read(write(content), columns={"item": "a", "propensity": propensity_column, "reward": reward_column})
    assert result["decisions"] == [{"items": ["3"], "propensities": [0.5], "rewards": [1.0]}]


def test_unlabeled_events_are_rejected(read, write):
    with pytest.raises(AuditError, match="no labels"):
        read(write([{key: value for key, value in EVENT.items() if not key.startswith("_")}]))


@pytest.mark.parametrize(
    "name", ["dsjson_cb.json", "cb_1000_0.json", "average_reward_100_interactions.json", "cb_simple_pdrop.json"]
)
def test_public_single_slot_logs_match_their_labels(read, public_logs, name):
    path = public_logs / "vw" / name
    events = [json.loads(line) for line in path.read_text().splitlines()]
    for event, row in zip(events, read(path, size=20_000)["decisions"], strict=True):
        assert row["items"] == [row["candidates"][event["_label_Action"] - 1]]
        assert row["propensities"] == pytest.approx([event["_label_probability"]])
        assert row["rewards"] == [-event["_label_cost"]]


def test_public_rankings_keep_each_slots_distribution(read, public_logs):
    path = public_logs / "vw" / "ccb_data.json"
    events = [json.loads(line) for line in path.read_text().splitlines()]
    for event, row in zip(events, read(path)["decisions"], strict=True):
        tags = [action["_tag"] for action in event["c"]["_multi"]]
        slots = event["_outcomes"]
        distributions = [dict(zip(slot["_a"], slot["_p"], strict=True)) for slot in slots]
        assert row["items"] == [tags[slot["_a"][0]] for slot in slots]
        assert row["propensities"] == [slot["_p"][0] for slot in slots]
        assert row["rewards"] == [-slot["_label_cost"] for slot in slots]
        assert row["slot_scores"] == [slot.get(index) for slot in distributions for index in range(len(tags))]


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("cats_room_temp.json", "continuous"),
        ("slates_average_reward_100_interactions.json", "slates"),
        ("cb_deferred_actions_w_activations_and_apprentice_10.json", "apprentice"),
        ("cb_features_w_zero_vals.dsjson", "apprentice"),
    ],
)
def test_unsupported_public_logs_are_rejected_with_the_reason(read, public_logs, name, reason):
    with pytest.raises(AuditError, match=f"{name}:1: .*{reason}"):
        read(public_logs / "vw" / name)
