"""A filtered audit skips what it can, and gives the report of the same rows in one unpartitioned file."""

from collections import defaultdict
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.auditor.report_comparison import assert_reports_equal
from truedraw import Softmax
from truedraw_audit import audit, compact
from truedraw_audit.simulation import World

WORLD = World(8, n=3_000, candidates=4, days=10, click_rate=0.3, users=400)
LOG = WORLD.serve(Softmax(1.0))
RANGE = {"since": "2025-03-08", "until": "2025-03-10"}
# Those that name files, or count the rows that were read.
IGNORED_PATHS = ("/log/source", "/log/left_out", "/notes", "/examples", "/spec", "/options/rewards")
COUNTING_CHECKS = ("unreadable-rows", "reward-join")


def get_day(record):
    return record["timestamp"][:10]


def shift_time(record, days):
    timestamp = datetime.fromisoformat(record["timestamp"]) + timedelta(days=days)
    return record | {"timestamp": f"{timestamp:%Y-%m-%dT%H:%M:%S.%fZ}"}


def write_lines(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(orjson.dumps(record) + b"\n" for record in records))
    return path


def write_partitions(directory, records, get_partition=get_day):
    groups = defaultdict(list)
    for record in records:
        groups[get_partition(record)].append(record)
    for day, group in groups.items():
        write_lines(directory / f"dt={day}" / "0.jsonl", group)
    return directory


def is_pruned(report):
    return any(note.startswith("Skipped") for note in report.log.notes)


def assert_same_results(actual, expected):
    counting_paths = [
        f"/findings/{index}/message"
        for index, finding in enumerate(expected.findings)
        if finding.code in COUNTING_CHECKS and finding.status == "pass"
    ]
    assert_reports_equal(actual, expected, ignored_paths=[*IGNORED_PATHS, *counting_paths])


def audit_both(tmp_path, records, layout="partitions", get_partition=get_day, **options):
    """Audit `records` in `layout`, compare the report with that of one JSON Lines file, and return it."""
    whole_path = write_lines(tmp_path / "whole.jsonl", records)
    if layout == "compacted":
        compact(whole_path, tmp_path / "log")
    else:
        write_partitions(tmp_path / "log", records, get_partition)
    report = audit(tmp_path / "log", "greedy", **RANGE | options)
    assert_same_results(report, audit(whole_path, "greedy", **RANGE | options))
    return report


def get_finding(report, code):
    return next(finding for finding in report.findings if finding.code == code)


@pytest.mark.parametrize("layout", ["partitions", "compacted"])
def test_late_rewards_and_copies_in_other_days_count(tmp_path, layout):
    late_mask = (LOG.times > np.datetime64("2025-03-08")) & (np.arange(WORLD.n) % 20 == 0)
    delays = late_mask[:, None] * np.timedelta64(3, "D")
    records = replace(LOG, reward_times=LOG.reward_times + delays).records()
    decisions = [record for record in records if record["type"] == "decision"]
    copies = [shift_time(record, 1) for record in decisions if get_day(record) == "2025-03-07"][:5]
    copies += [shift_time(record, 3) for record in decisions if get_day(record) == "2025-03-09"][:7]
    report = audit_both(tmp_path, records + [record | {"seq": None} for record in copies], layout)
    assert is_pruned(report)
    selected_mask = (LOG.times >= np.datetime64("2025-03-08")) & (LOG.times < np.datetime64("2025-03-10"))
    assert report.log.rows == selected_mask.sum()
    assert report.log.mean_reward == pytest.approx(LOG.rewards[selected_mask].mean())


def test_a_producer_that_closed_before_the_range_lost_nothing_in_it(tmp_path):
    *earlier_records, close = replace(LOG.take(LOG.times < np.datetime64("2025-03-06")), producer="old").records()
    later_records = LOG.take(LOG.times >= np.datetime64("2025-03-07")).records()
    report = audit_both(tmp_path, [*earlier_records, close | {"timestamp": "2025-03-07T12:00:00Z"}, *later_records])
    assert is_pruned(report)
    assert get_finding(report, "lost-records").status == "pass"


def test_the_reward_window_ends_at_the_same_decision(tmp_path):
    assert is_pruned(audit_both(tmp_path, LOG.records(), until=None, reward_window="1h"))


@pytest.mark.parametrize(
    ("start", "end", "status"),
    [("03-08T06", "03-08T12", "fail"), ("03-07T00", "03-08T12", "fail"), ("03-04T00", "03-05T00", "pass")],
)
def test_lost_records_count_only_within_the_range(tmp_path, start, end, status):
    records = [record for record in LOG.records() if not f"2025-{start}" <= record["timestamp"] < f"2025-{end}"]
    assert get_finding(audit_both(tmp_path, records, "compacted"), "lost-records").status == status


def test_rewards_of_skipped_decisions_are_not_orphans(tmp_path):
    records = replace(LOG, reward_times=LOG.reward_times + np.timedelta64(3, "D")).records()
    report = audit_both(tmp_path, records)
    assert not is_pruned(report)
    assert get_finding(report, "reward-join").status == "pass"


def test_a_partition_may_cover_several_days(tmp_path):
    def get_partition(record):
        return max(day for day in ("2025-03-03", "2025-03-05", "2025-03-11") if day <= get_day(record))

    assert is_pruned(audit_both(tmp_path, LOG.records(), get_partition=get_partition))


def test_partitions_named_after_the_start_of_their_writers_are_all_read(tmp_path):
    records = [record | {"seq": None} for record in LOG.records()[:-1]]

    def get_partition(record):
        return min(get_day(record), f"2025-03-0{3 + int(record['request_id'][3:]) % 3}")

    assert not is_pruned(audit_both(tmp_path, records, get_partition=get_partition))


@pytest.mark.parametrize("is_by_decision_day", [True, False])
def test_scores_are_skipped_only_if_none_is_then_missing(tmp_path, is_by_decision_day):
    log_path = LOG.write(tmp_path / "log.jsonl")
    days = dict(zip(WORLD.request_ids, np.datetime_as_string(WORLD.times, "D"), strict=True))
    if not is_by_decision_day:
        days = dict(zip(days, np.roll(list(days.values()), 1_200), strict=True))
    rows = WORLD.scores_table().to_pylist()
    directory = write_partitions(tmp_path / "scores", rows, lambda row: days[row["request_id"]])
    report = audit(log_path, f"new=greedy:scores={directory}", **RANGE)
    assert is_pruned(report) == is_by_decision_day
    whole_path = write_lines(tmp_path / "scores.jsonl", rows)
    assert_same_results(report, audit(log_path, f"new=greedy:scores={whole_path}", **RANGE))


@pytest.mark.parametrize("has_ids", [True, False])
@pytest.mark.parametrize(
    ("sort_column", "options"), [("timestamp", RANGE), ("country", {"where": {"country": ["DE", "JP"]}})]
)
def test_excluded_row_groups_of_a_flat_log_are_not_decoded(tmp_path, sort_column, options, has_ids):
    table = pa.table(LOG.flat().drop(columns=[] if has_ids else ["request_id", "user_id"])).sort_by(sort_column)
    path = tmp_path / "log.parquet"
    pq.write_table(table, path, row_group_size=200)
    # The last row group is damaged. The first ones are sampled when the file is opened.
    metadata = pq.read_metadata(path)
    with path.open("r+b") as file:
        file.seek(metadata.row_group(metadata.num_row_groups - 1).column(0).data_page_offset)
        file.write(b"\xff" * 50)
    assert_same_results(audit(path, "uniform", **options), audit(table, "uniform", **options))


def test_where_skips_the_partitions_of_a_flat_log(tmp_path):
    table = pa.table(LOG.flat())
    pq.write_to_dataset(table, tmp_path, partition_cols=["country"])
    report = audit(tmp_path, "uniform", where={"country": "DE"})
    assert is_pruned(report)
    assert_same_results(report, audit(table, "uniform", where={"country": "DE"}))


def test_a_file_of_rewards_joins_to_the_rows_that_are_read(tmp_path):
    frame = LOG.flat()
    events = frame.loc[frame.reward > 0, ["request_id", "timestamp"]].assign(value=1.0)
    table = pa.table(frame.drop(columns="reward"))
    pq.write_table(table, tmp_path / "log.parquet", row_group_size=200)
    report = audit(tmp_path, "uniform", rewards=events, **RANGE)
    assert is_pruned(report)
    assert_same_results(report, audit(table, "uniform", rewards=events, **RANGE))


def test_a_request_id_that_is_reused_after_the_range_is_found(tmp_path):
    frame = LOG.flat().sort_values("timestamp")
    frame["request_id"] = [index % (len(frame) // 2) for index in range(len(frame))]
    events = frame.loc[frame.reward > 0, ["request_id", "timestamp"]].assign(value=1.0)
    pq.write_table(pa.table(frame.drop(columns="reward")), tmp_path / "log.parquet", row_group_size=200)
    report = audit(tmp_path, "uniform", rewards=events, until=frame.timestamp.iloc[len(frame) // 8])
    assert [finding.code for finding in report.findings if finding.status == "fail"] == ["reward-join"]
