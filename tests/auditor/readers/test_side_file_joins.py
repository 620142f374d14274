"""Side files, lists of slots and filters, through `audit()`. Expected values are computed from the inputs."""

import json

import numpy as np
import pandas as pd
import pytest

from truedraw_audit import AuditError, audit

ROW_COUNT = 2_000
RNG = np.random.default_rng(0)
LOG = pd.DataFrame(
    {"request_id": np.arange(ROW_COUNT), "item_id": RNG.choice(["a b", "c"], ROW_COUNT), "propensity": 0.5}
)
CLICK_MASK = RNG.random(ROW_COUNT) < 0.2
CLICKS = LOG.loc[CLICK_MASK, ["request_id"]]
VIEWS = LOG.loc[RNG.random(ROW_COUNT) < 0.6, ["request_id"]]
CLICK_RATE = pytest.approx(CLICK_MASK.mean())


def build_records(reward_name="reward"):
    header = {"v": 1, "surface": "home", "producer": "p"}
    decisions = [
        header | {"type": "decision", "request_id": index, "seq": index, "items": [item], "propensities": [0.5]}
        for index, item in enumerate(LOG.item_id)
    ]
    rewards = [
        header | {"type": "reward", "request_id": int(index), "value": 1, "name": reward_name}
        for index in CLICKS.request_id
    ]
    return decisions, rewards


def get_finding(findings, code):
    return next(finding for finding in findings if finding.code == code)


def test_click_table_needs_no_value_column():
    clicks = CLICKS.assign(user_id=7, sessionId=3, position=1, ts=1_800_000_000, device="tv")
    assert audit(LOG, rewards=clicks).log.mean_reward == CLICK_RATE


@pytest.mark.parametrize("values", [2.5, False])
def test_click_table_with_an_unrecognized_number_stops_the_run(values):
    clicks = CLICKS.assign(amount=values)
    with pytest.raises(AuditError, match=r"--column rewards\.value=amount"):
        audit(LOG, rewards=clicks)
    assert audit(LOG, rewards=clicks, columns={"rewards.value": ""}).log.mean_reward == CLICK_RATE
    for key in ("rewards.value", "reward"):
        mean_reward = audit(LOG, rewards=clicks, columns={key: "amount"}).log.mean_reward
        assert mean_reward == pytest.approx(values * CLICK_MASK.mean())


def test_value_key_in_a_late_json_row_makes_every_row_need_one(read, write):
    path = write([{"request_id": index} for index in range(30_000)] + [{"request_id": 0, "value": 5}])
    assert read(path, "rewards", size=2**16).get_column("value", "rewards") == [5.0]


def test_unprefixed_column_serves_files_that_lack_the_standard_name(write):
    names = {"request_id": "query_id"}
    assert audit(LOG.rename(columns=names), rewards=CLICKS.rename(columns=names), columns=names).verdict == "pass"
    assert audit(LOG.rename(columns=names), rewards=CLICKS, columns=names).log.mean_reward == CLICK_RATE
    records = write(build_records()[0])
    assert audit(records, rewards=CLICKS.rename(columns=names), columns=names).log.mean_reward == CLICK_RATE


@pytest.mark.parametrize(
    ("target", "content", "columns"),
    [
        ("table:path=", "sku,share\nc,1\n", {"table.item": "sku", "table.probability": "share"}),
        (
            "greedy:scores=",
            "query,item_id,score,new\n" + "".join(f"{i},c,0,1\n{i},a b,1,0\n" for i in range(ROW_COUNT)),
            {"scores.request_id": "query", "scores.score": "new"},
        ),
    ],
    ids=["table", "scores"],
)
def test_prefixed_column_applies_to_a_target_file(write, target, content, columns):
    report = audit(LOG, f"{target}{write(content)}", rewards=CLICKS, columns=columns)
    assert report.targets[0].estimates["snips"].value == pytest.approx(CLICK_MASK[LOG.item_id == "c"].mean())


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"scores.item": "sku"}, "no flat scores file"),
        ({"rewards.price": "x"}, "no role 'rewards.price'"),
        ({"rewards.item": "sku"}, "no column 'sku'"),
        ({"reward": "amount"}, "neither the log nor the rewards file"),
    ],
)
def test_column_option_that_applies_to_nothing_raises(columns, message):
    with pytest.raises(AuditError, match=message):
        audit(LOG, rewards=CLICKS, columns=columns)


def test_organic_events_are_counted_and_not_unreadable():
    clicks = pd.concat([CLICKS.astype("Int64"), pd.DataFrame({"request_id": [None] * 300}, dtype="Int64")])
    report = audit(LOG, rewards=clicks)
    assert report.verdict == "pass"
    assert report.log.mean_reward == CLICK_RATE
    assert "300 organic" in get_finding(report.findings, "unreadable-rows").message


@pytest.mark.parametrize(("name", "labels"), [("event_type", ["tap", "seen"]), ("what", ["ItemClick", "item_view"])])
def test_event_types_become_reward_names(name, labels):
    events = pd.concat([CLICKS.assign(**{name: labels[0]}), VIEWS.assign(**{name: labels[1]})]).assign(value=1)
    with pytest.raises(AuditError, match=f"'{name}'.*several rewards") as error:
        audit(LOG, rewards=events)
    assert all(label in str(error.value) for label in labels)
    assert audit(LOG, rewards=events, reward_name=labels[0]).log.mean_reward == CLICK_RATE


def test_coded_event_types_stop_the_run_but_request_attributes_do_not():
    events = pd.concat([CLICKS.assign(code=1), VIEWS.assign(code=2)]).assign(value=1)
    with pytest.raises(AuditError, match=r"--column rewards\.name=code"):
        audit(LOG, rewards=events)
    assert audit(LOG, rewards=events, columns={"rewards.name": "code"}, reward_name="1").log.mean_reward == CLICK_RATE
    total = pytest.approx(len(events) / ROW_COUNT)
    assert audit(LOG, rewards=events, columns={"rewards.name": ""}).log.mean_reward == total
    assert audit(LOG, rewards=events.assign(code=events.request_id % 3)).log.mean_reward == total


@pytest.mark.parametrize("reward_name", ["reward", None])
def test_log_rewards_are_not_added_to_an_unnamed_file(write, reward_name):
    decisions, rewards = build_records(reward_name)
    log = write(decisions + rewards, "log.jsonl")
    purchases = write("request_id,value\n1,50\n", "purchases.csv")
    with pytest.raises(AuditError, match=r"log\.jsonl has rewards of its own.*purchases\.csv"):
        audit(log, rewards=purchases)
    named = pd.read_csv(purchases).assign(name="purchase")
    assert audit(log, rewards=named, reward_name="purchase").log.mean_reward == pytest.approx(50 / ROW_COUNT)


def test_unnamed_files_with_different_value_columns_are_not_added():
    with pytest.raises(AuditError, match="'value' column and another has no value column"):
        audit(LOG, rewards=[VIEWS.assign(value=9.5), CLICKS])


def test_invalid_rows_that_a_filter_excludes_are_not_judged(write):
    log = LOG.assign(reward=CLICK_MASK, origin="bandit")
    organic = pd.DataFrame({"origin": ["organic", None] * 200})
    report = audit(pd.concat([log, organic]), where={"origin": "bandit"})
    assert (report.verdict, report.log.set_aside) == ("pass", 0)
    report = audit(pd.concat([log, organic.assign(origin="bandit")]), where={"origin": "bandit"})
    assert get_finding(report.findings, "unreadable-rows").status == "fail"

    decisions, rewards = build_records()
    valid = [record | {"context": {"origin": "bandit"}} for record in decisions]
    for context, status in (({"origin": "organic"}, "pass"), ("organic", "fail")):
        invalid = [{"v": 1, "type": "decision", "context": context}] * 100
        report = audit(write(valid + invalid + rewards), where={"origin": "bandit"})
        assert get_finding(report.findings, "unreadable-rows").status == status


def test_record_with_no_surface_belongs_to_the_only_surface(write):
    decisions, rewards = build_records()
    del decisions[int(CLICK_MASK.argmax())]["surface"]
    report = audit(write(decisions + rewards))
    assert (report.verdict, report.log.surface, report.log.rows) == ("pass", "home", ROW_COUNT)
    assert report.log.mean_reward == CLICK_RATE


@pytest.mark.parametrize(("row_count", "status"), [(3, "warn"), (300, "fail")])
@pytest.mark.parametrize("logged_id", ["a\u00a0b", "a b\u00a0", "\u200ba b"])
def test_id_that_differs_by_an_invisible_character_is_reported(write, logged_id, row_count, status):
    log = LOG.assign(reward=CLICK_MASK)
    log.loc[: row_count - 1, "item_id"] = logged_id
    report = audit(log, f"table:path={write('item_id,probability\na b,0.5\nc,0.5\n')}")
    finding = get_finding(report.targets[0].findings, "target-join")
    assert (finding.status, finding.cause, finding.value) == (status, "lookalike-ids", row_count / ROW_COUNT)
    assert ascii(logged_id) in finding.message


def test_target_id_in_another_unicode_form_is_reported(write):
    log = LOG.replace("c", "caf\u00e9").assign(reward=CLICK_MASK)
    report = audit(log, f"table:path={write('item_id,probability\na b,0.5\ncafe\u0301,0.5\n')}")
    assert get_finding(report.targets[0].findings, "target-join").cause == "lookalike-ids"
    assert report.targets[0].conclusion is None


SLATES = [
    {"request_id": 1, "items": ["a", 7], "propensities": [0.5, 0.25], "rewards": [True, 1.125], "tier": "x"},
    {"request_id": 2, "items": ["b"], "propensities": [0.5, 0.5], "rewards": [0], "tier": "x"},
    {"request_id": 3, "items": ["b"], "propensities": [1.0], "rewards": None, "tier": "y"},
]


@pytest.mark.parametrize("names", [{}, {"items": "item_id", "propensities": "pscore", "rewards": "click"}])
@pytest.mark.parametrize("storage", ["json", "csv", "frame"])
def test_parallel_lists_become_one_row_per_slot(read, write, storage, names):
    rows = [{names.get(key, key): value for key, value in row.items()} for row in SLATES]
    if storage == "csv":
        cells = pd.DataFrame(rows).map(lambda value: json.dumps(value) if isinstance(value, list) else value)
        source = write(cells.to_csv(index=False, sep=";"))
    else:
        source = write(rows) if storage == "json" else pd.DataFrame(rows)
    result = read(source, fields=("tier",))
    assert result.format == "flat"
    assert result.get_column("request_id") == ["1", "1", "3"]
    assert result.get_column("position") == ["0", "1", "0"]
    assert result.get_column("items") == [["a"], ["7"], ["b"]]
    assert result.get_column("propensities") == [[0.5], [0.25], [1.0]]
    assert result.get_column("rewards") == [[1.0], [1.125], [None]]
    assert result.get_column("context") == [{"tier": "x"}, {"tier": "x"}, {"tier": "y"}]
    assert result.get_column("reason", "rejected") == ["item and propensity differ in length"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [({"rewards": 1}, "one value per request"), ({"items": 3}, "not lists"), ({"items": "['a', 7]"}, "not JSON")],
)
def test_parallel_lists_of_the_wrong_shape_raise(read, overrides, message):
    with pytest.raises(AuditError, match=message):
        read(pd.DataFrame([SLATES[0] | overrides]))
