"""`--erase-users` removes a user's records, and `lost-records` tells that from a loss."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

from tests.auditor.checks.logs import build_decision, build_reward
from tests.auditor.commands.compact.logs import (
    build_records,
    get_finding,
    list_record_keys,
    read_all_files,
    read_rows,
    to_lines,
    write_lines,
)
from truedraw_audit import AuditError, TableTarget, audit, compact
from truedraw_audit.commands.compact.erasure import load_user_ids

RECORDS = build_records()
USER_IDS = ["u-11", "u-12", "u-23"]
REQUEST_IDS = {record["request_id"] for record in RECORDS if record.get("user_id") in USER_IDS}
ERASED_RECORDS = [record for record in RECORDS if record.get("request_id") in REQUEST_IDS]
KEPT_RECORDS = [record for record in RECORDS if record.get("request_id") not in REQUEST_IDS]
DECISION_LINES = to_lines(record for record in RECORDS if record["type"] == "decision")
EVENT_LINES = to_lines(record for record in RECORDS if record["type"] != "decision")


def assert_users_are_erased(directory):
    rows = read_rows(directory)
    assert list_record_keys(row for row in rows if row["type"] != "erased") == list_record_keys(KEPT_RECORDS)
    erased_rows = [row for row in rows if row["type"] == "erased"]
    filled_columns = {name for row in erased_rows for name, value in row.items() if value is not None}
    assert filled_columns == {"v", "type", "name", "surface", "producer", "seq", "timestamp", "source_line"}
    assert {(row["timestamp"].second, row["timestamp"].microsecond) for row in erased_rows} == {(0, 0)}
    content = b"".join(read_all_files(directory).values())
    assert not any(user_id.encode() in content for user_id in USER_IDS)


@pytest.mark.parametrize("is_already_written", [False, True])
def test_erasure_is_complete_and_is_not_a_loss(tmp_path, is_already_written):
    # The events are read before their decisions.
    write_lines(tmp_path / "logs/a", EVENT_LINES)
    write_lines(tmp_path / "logs/b", DECISION_LINES)
    (tmp_path / "users.txt").write_bytes("\ufeffu-11\r\n\r\n u-12 \r\nu-23".encode())
    if is_already_written:
        compact(tmp_path / "logs", tmp_path / "out")
        for path in (tmp_path / "logs").iterdir():
            path.unlink()
    result = compact(tmp_path / "logs", tmp_path / "out", erase_users=tmp_path / "users.txt")
    assert result.erased == Counter(record["type"] for record in ERASED_RECORDS)
    assert result.erased.keys() == {"decision", "reward", "served"}
    assert "The raw input still holds" in result.summary
    assert_users_are_erased(tmp_path / "out")

    report = audit(tmp_path / "out")
    finding = get_finding(report, "lost-records")
    assert finding.status == "pass"
    assert f"{len(ERASED_RECORDS)} erased records" in finding.message
    assert report.log.rows == 300 - len(REQUEST_IDS)
    assert report.log.mean_reward == pytest.approx(sum(r.get("value", 0) for r in KEPT_RECORDS) / report.log.rows)

    files = read_all_files(tmp_path / "out")
    assert compact(tmp_path / "logs", tmp_path / "out", erase_users=USER_IDS).erased == {}
    assert read_all_files(tmp_path / "out") == files


def test_late_rewards_are_erased_without_the_option(tmp_path):
    write_lines(tmp_path / "logs/a", DECISION_LINES)
    compact(tmp_path / "logs", tmp_path / "out", erase_users=USER_IDS)
    write_lines(tmp_path / "logs/b", EVENT_LINES)
    compact(tmp_path / "logs", tmp_path / "out")
    assert_users_are_erased(tmp_path / "out")


def test_real_loss_is_still_found_after_an_erasure(tmp_path):
    lost_records = [record for record in KEPT_RECORDS if record["type"] == "decision"][100:112]
    path = write_lines(tmp_path / "log", to_lines(record for record in RECORDS if record not in lost_records))
    compact(path, tmp_path / "out", erase_users=USER_IDS)
    finding = get_finding(audit(tmp_path / "out"), "lost-records")
    assert (finding.status, finding.cause, finding.value) == ("fail", "lost-decision", 12 / 300)


def test_compacted_rewards_file_contributes_only_its_erased_rewards(tmp_path):
    compact(write_lines(tmp_path / "log", to_lines(RECORDS)), tmp_path / "out", erase_users=USER_IDS)
    decisions = [record | {"producer": "other"} for record in RECORDS if record["type"] == "decision"]
    report = audit(write_lines(tmp_path / "decisions", to_lines(decisions)), rewards=tmp_path / "out")
    assert get_finding(report, "lost-records").status == "pass"


def test_irregular_lines_are_erased_and_other_users_are_not(tmp_path):
    decision = {"v": 1, "type": "decision", "surface": "home", "items": ["a"], "propensities": [1]}
    reward = {"v": 1, "type": "reward", "value": 1}
    erased_lines = [
        *to_lines(
            [
                decision | {"request_id": "r1", "user_id": "zoë@example.org", "note": "private"},
                decision | {"request_id": 2, "user_id": 70, "seq": "invalid"},
                reward | {"request_id": "r1"},
                reward | {"request_id": "2", "surface": "home"},
                reward | {"request_id": "torn", "surface": "home"},
                {"v": 1, "type": "heartbeat", "user_id": "70"},
            ]
        ),
        b'{"v":1,"type":"decision","request_id":"torn","user_id":"zo\\u00eb@example.org","ite\n',
        b'{"v":1,"type":"reward","request_id":"r1","val\n',
        "GET /feed?user=zoë@example.org&page=2\n".encode(),
    ]
    kept_lines = [
        *to_lines(
            [
                decision | {"request_id": "r1", "user_id": "other", "surface": "search"},
                reward | {"request_id": "r1", "surface": "search"},
                decision | {"request_id": "r3", "user_id": "700", "seq": 70},
            ]
        ),
        b"GET /feed?user=700\n",
    ]
    path = write_lines(tmp_path / "log", erased_lines + kept_lines)
    compact(path, tmp_path / "out")
    result = compact(path, tmp_path / "out", erase_users=["zoë@example.org", 70])
    rows = read_rows(tmp_path / "out")
    assert [row["type"] == "erased" for row in rows] == [True] * len(erased_lines) + [False] * len(kept_lines)
    assert result.erased == {"decision": 2, "reward": 3, "other": 4}
    assert not any(row["raw"] or row["extra"] for row in rows[: len(erased_lines)])


@pytest.mark.parametrize("erase_users", ["u-secret", [1.5], 7])
def test_invalid_user_list_is_rejected_without_quoting_it(tmp_path, erase_users):
    with pytest.raises(AuditError, match=r"erase.users: ") as error:
        compact(write_lines(tmp_path / "log", DECISION_LINES), tmp_path / "out", erase_users=erase_users)
    assert "secret" not in str(error.value)
    assert not (tmp_path / "out").exists()


def test_a_file_of_users_may_have_the_quotes_and_line_endings_of_a_csv_export(tmp_path):
    (tmp_path / "users.csv").write_bytes(b'\xef\xbb\xbf"u-1"\r\n u-2 \r\n\r\n')
    assert {"u-1", "u-2"} <= load_user_ids(tmp_path / "users.csv")


@pytest.mark.parametrize(("erases_by_outcome", "expected"), [(True, None), (False, "better")])
def test_erasing_the_users_who_had_a_reward_gives_no_wrong_conclusion(tmp_path, erases_by_outcome, expected):
    """The target always shows the rare item, which has twice the click rate."""
    rng = np.random.default_rng(0)
    is_rare = rng.random(8_000) < 0.05
    has_reward = rng.random(8_000) < np.where(is_rare, 0.4, 0.2)
    records = []
    for index, item in enumerate(np.where(is_rare, "rare", "common").tolist()):
        propensity = 0.05 if item == "rare" else 0.95
        records.append(build_decision(str(index), [item], propensities=[propensity], user_id=f"u-{index}"))
        if has_reward[index]:
            records.append(build_reward(str(index)))
    erased_mask = is_rare & has_reward if erases_by_outcome else rng.random(8_000) < 0.05
    write_lines(tmp_path / "log/records.jsonl", to_lines(records))
    compact(tmp_path / "log", tmp_path / "out", erase_users=[f"u-{index}" for index in np.flatnonzero(erased_mask)])
    target = TableTarget(pd.DataFrame({"item_id": ["rare"], "probability": [1.0]}))
    (result,) = audit(tmp_path / "out", target).targets
    assert result.conclusion == expected
    reward_bias = next(finding for finding in result.findings if finding.code == "reward-bias")
    assert reward_bias.status == ("fail" if erases_by_outcome else "pass")
