"""Each base metric's rewards, from columns, named events and files of their own."""

import numpy as np
import pandas as pd
import pytest

from tests.auditor.metrics.metric_logs import START, TARGET, build_events, build_rows, compute_reward_totals
from truedraw_audit import AuditError, Metric, audit

ROWS = build_rows()
DECISIONS = ROWS.drop(columns=["click", "purchase"])
CLICKS = build_events(ROWS, "click", max_delay_hours=2)
PURCHASES = build_events(ROWS, "purchase", max_delay_hours=48)
EVENTS = pd.concat([CLICKS, PURCHASES])
BOTH = ["purchase", "click"]


def sum_columns(rows):
    return len(rows), pytest.approx(rows[BOTH].sum().to_dict())


def test_each_column_equals_a_run_on_it_alone(tmp_path):
    ROWS.to_csv(tmp_path / "log.csv", index=False)
    row_count, totals = compute_reward_totals(tmp_path / "log.csv", metrics=BOTH, chunk_bytes=40_000, buckets=3)
    assert (row_count, totals) == sum_columns(ROWS)
    for name in BOTH:
        assert compute_reward_totals(ROWS, columns={"reward": name})[1] == {"reward": totals[name]}
        assert compute_reward_totals(ROWS, reward_name=name)[1] == {name: totals[name]}


def test_the_longest_window_decides_which_decisions_are_mature():
    options = {"rewards": EVENTS, "as_of": (START + pd.Timedelta("240h")).isoformat()}
    row_count, totals = compute_reward_totals(DECISIONS, metrics=["click:window=1h", "purchase:window=1d"], **options)
    cutoff_time = START + pd.Timedelta("216h")
    assert row_count == (ROWS.timestamp <= cutoff_time).sum()
    for name, events, window in ("click", CLICKS, "1h"), ("purchase", PURCHASES, "24h"):
        decision_times = ROWS.timestamp[events.index]
        is_counted = (decision_times <= cutoff_time) & (events.timestamp - decision_times <= pd.Timedelta(window))
        assert totals[name] == pytest.approx(events.value[is_counted].sum())
        single_options = {"reward_name": name, "reward_window": window, "until": cutoff_time.isoformat()}
        assert compute_reward_totals(DECISIONS, **options, **single_options) == (row_count, {name: totals[name]})


def test_a_file_of_its_own_serves_one_metric_beside_a_column():
    metrics = [Metric("purchase", path=PURCHASES.drop(columns="name")), "click"]
    assert compute_reward_totals(ROWS.assign(purchase=99), metrics=metrics) == sum_columns(ROWS)


def test_events_of_one_name_in_different_files_are_not_added():
    metrics = [Metric("reward", name="purchase", path=PURCHASES.assign(name="reward")), "click=reward"]
    assert compute_reward_totals(DECISIONS, metrics=metrics, rewards=CLICKS.drop(columns="name")) == sum_columns(ROWS)


@pytest.mark.parametrize("file", [EVENTS, ROWS[["request_id", *BOTH]]], ids=["names", "columns"])
def test_one_file_serves_several_metrics(file):
    assert compute_reward_totals(DECISIONS, metrics=[Metric(name, path=file) for name in BOTH]) == sum_columns(ROWS)


def test_unreadable_events_in_a_file_of_its_own_count_as_missing_rewards():
    events = CLICKS.assign(value=np.where(np.arange(len(CLICKS)) % 150, "1", "broken"))
    values = [
        next(
            finding.value
            for finding in audit(DECISIONS, TARGET, **options).targets[0].findings
            if finding.code == "reward-bias"
        )
        for options in ({"rewards": events}, {"metrics": Metric("click", path=events)})
    ]
    assert values[0] == values[1] > 0


def test_count_column_repeats_every_metric():
    rows = ROWS[["item", "propensity", "click"]].assign(purchase=1.0 * (ROWS.purchase > 0))
    aggregated = rows.value_counts().reset_index()
    assert compute_reward_totals(aggregated, metrics=BOTH, columns={"count": "count"}) == sum_columns(rows)


def test_unnamed_events_cannot_be_two_rewards():
    with pytest.raises(AuditError, match="would count as both 'purchase' and 'click'"):
        audit(DECISIONS, metrics=Metric("purchase", denominator="click", path=CLICKS.drop(columns="name")))


def test_empty_cells_are_zero_only_in_a_column_without_zeros():
    rows = ROWS.assign(purchase=ROWS.purchase.replace(0, np.nan), click=ROWS.click.where(ROWS.index >= 10))
    assert compute_reward_totals(rows, metrics=BOTH) == sum_columns(ROWS[10:])
    assert compute_reward_totals(rows, metrics=BOTH, empty_reward="zero") == sum_columns(rows)


def test_an_unreadable_cell_excludes_the_row_for_every_metric():
    rows = ROWS.assign(click=ROWS.click.astype(str).where(ROWS.index >= 10, "broken"))
    assert compute_reward_totals(rows, metrics=BOTH) == sum_columns(ROWS[10:])


def test_copies_are_compared_in_every_column():
    conflicting_rows = ROWS[:10].assign(click=7.0)
    empty_copies = ROWS[10:500].assign(click=np.nan)
    rows = pd.concat([empty_copies, ROWS, conflicting_rows])
    assert compute_reward_totals(rows, metrics=BOTH) == sum_columns(ROWS[10:])


def test_parallel_lists_have_a_list_for_each_metric():
    columns = ["item", "propensity", *BOTH]
    lists = pd.DataFrame({name: ROWS[name].to_numpy().reshape(-1, 2).tolist() for name in columns})
    assert compute_reward_totals(lists, metrics=BOTH) == sum_columns(ROWS)


def test_a_metric_column_is_not_inferred_as_a_sampling_weight():
    rows = ROWS.assign(weight=np.where(ROWS.click, 1.0, 10.0))
    with pytest.raises(AuditError, match="looks like a sampling weight"):
        audit(rows, metrics="click")
    totals = compute_reward_totals(rows, metrics=["click", "weight"])[1]
    assert totals == pytest.approx(rows[["click", "weight"]].sum().to_dict())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": "revenue"}, "no column 'revenue' for the metric; its columns are"),
        ({"metrics": "revenue", "rewards": EVENTS}, "no reward named 'revenue'; it has click and purchase"),
        ({"metrics": Metric("revenue", path=EVENTS)}, "no reward named 'revenue'; it has click and purchase"),
        ({"metrics": "propensity"}, "is the propensity column"),
        ({"metrics": BOTH, "by": "purchase"}, "selecting on the draw or its outcome"),
        ({"metrics": "click", "columns": {"reward": "purchase"}}, "no metric uses --column reward=purchase"),
        ({"metrics": "click:window=1d"}, "need timestamps .* metric 'click'"),
    ],
)
def test_rewards_that_cannot_be_used_are_errors(options, message):
    with pytest.raises(AuditError, match=message):
        audit(ROWS, TARGET, **options)
