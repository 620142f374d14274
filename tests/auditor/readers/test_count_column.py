"""`--column count=`: an aggregated log gives the report of the log that it was aggregated from."""

import numpy as np
import pandas as pd
import pytest

from tests.auditor.report_comparison import assert_reports_equal
from truedraw_audit import AuditError, audit

COLUMNS = {"count": "impressions"}
# The fields that name the input, its lines or its columns.
INPUT_PATHS = ["/log/source", "/examples", "/columns", "/log/unused_columns"]
CLICK_RATES = np.array([0.04, 0.05, 0.06, 0.2])


def build_aggregated_log(impression_count=1_500, logged_epsilon=0.4):
    rng = np.random.default_rng(0)
    rows = []
    for day in range(8):
        for country in ("DE", "FR"):
            is_greedy = np.arange(4) == day % 2
            for item, count in enumerate(rng.multinomial(impression_count, 0.1 + 0.6 * is_greedy)):
                click_count = rng.binomial(count, CLICK_RATES[item])
                row = {
                    "timestamp": f"2026-03-{day + 1:02}",
                    "country": country,
                    "item": item,
                    "propensity": logged_epsilon / 4 + (1 - logged_epsilon) * is_greedy[item],
                }
                rows.append(row | {"reward": 1, "impressions": click_count})
                rows.append(row | {"reward": 0, "impressions": count - click_count})
    return pd.DataFrame(rows)


def expand_rows(log):
    return log.loc[log.index.repeat(log["impressions"])].drop(columns="impressions")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"by": "country", "chunk_bytes": 50_000, "buckets": 3},
        {"propensities": "counts:by=day", "assume_random": True},
        {"cluster_by": "day", "where": {"country": "DE"}},
    ],
    ids=str,
)
def test_the_report_equals_that_of_the_expanded_log(tmp_path, options):
    log = build_aggregated_log()
    log.to_csv(tmp_path / "log.csv", index=False)
    report = audit(tmp_path / "log.csv", "uniform:items=4", columns=COLUMNS, **options)
    assert_reports_equal(report, audit(expand_rows(log), "uniform:items=4", **options), INPUT_PATHS)
    assert report.targets[0].estimates["snips"].value == pytest.approx(CLICK_RATES.mean(), abs=0.01)


def test_wrong_propensities_fail_as_in_the_expanded_log():
    log = build_aggregated_log(logged_epsilon=0.2)
    report = audit(log, "uniform:items=4", columns=COLUMNS)
    assert_reports_equal(report, audit(expand_rows(log), "uniform:items=4"), INPUT_PATHS)
    assert "propensity-calibration" in [finding.code for finding in report.findings if finding.status == "fail"]


@pytest.mark.parametrize(("column", "code"), [("propensity", "invalid-propensity"), ("item", "unreadable-rows")])
def test_an_invalid_row_counts_as_all_of_its_impressions(column, code):
    log = build_aggregated_log().astype({column: object})
    log.loc[1, column] = None
    (finding,) = [finding for finding in audit(log, columns=COLUMNS).findings if finding.code == code]
    assert (finding.status, finding.examples) == ("fail", ["DataFrame:2"])
    assert finding.value == pytest.approx(log["impressions"][1] / log["impressions"].sum())


def test_a_row_with_count_0_is_not_judged():
    log = build_aggregated_log()
    empty_rows = pd.DataFrame({"item": [9, None], "propensity": 0.0, "impressions": 0})
    report = audit(pd.concat([log, empty_rows]), "uniform:items=4", columns=COLUMNS)
    assert_reports_equal(report, audit(log, "uniform:items=4", columns=COLUMNS))


@pytest.mark.parametrize("line", ["1,0.5,0,-3", "1,0.5,0,2.5", "1,0.5,0,", "1,0.5"])
def test_an_unknown_count_stops_the_run(tmp_path, line):
    (tmp_path / "log.csv").write_text(f"item,propensity,reward,impressions\n0,0.5,1,10\n{line}\n1,0.5,1,10\n")
    with pytest.raises(AuditError, match=r"log\.csv:3: .* impressions lost is unknown"):
        audit(tmp_path, columns=COLUMNS)


@pytest.mark.parametrize(
    ("columns", "reward_column", "message"),
    [
        ({"reward": [30, 55]}, "reward", "looks like a total"),
        ({"clicks": [3, 5]}, "clicks", "looks like a total"),
        ({"reward": [30 / 700, 55 / 900]}, "reward", "looks like a mean"),
        ({"ctr": [0.04, 0.06]}, "ctr", "looks like a mean"),
        ({"reward": 1, "request_id": ["a", "b"]}, "reward", "--column request_id="),
        ({"reward": 1, "impressions": 10**9}, "reward", "must sum to between 1 and"),
        ({"reward": 1, "impressions": 0}, "reward", "must sum to between 1 and"),
    ],
)
def test_rows_that_are_not_identical_impressions_are_rejected(columns, reward_column, message):
    log = pd.DataFrame({"item": [0, 1], "propensity": 0.5, "impressions": [700, 900]} | columns)
    with pytest.raises(AuditError, match=message):
        audit(log, columns=COLUMNS | {"reward": reward_column})


@pytest.mark.parametrize("rewards", [[1, 5], [0.5, 0.25], [19.99, 0]])
def test_ratings_and_prices_are_rewards_of_single_impressions(rewards):
    log = pd.DataFrame({"item": [0, 1], "propensity": 0.5, "impressions": [700, 900], "reward": rewards})
    assert audit(log, columns=COLUMNS).log.mean_reward == pytest.approx(np.average(rewards, weights=[700, 900]))


def test_an_aggregated_log_is_not_read_as_single_impressions():
    log = build_aggregated_log()
    with pytest.raises(AuditError, match="--column count=impressions"):
        audit(log)
    assert audit(log, columns={"count": ""}).log.rows == len(log)


def test_a_feature_that_is_named_like_a_count_is_not_one():
    log = expand_rows(build_aggregated_log(100))
    assert audit(log.assign(impressions=np.arange(len(log)) % 7 + 20 * log["reward"])).log.rows == len(log)


def test_a_finding_cites_a_repeated_row_once():
    log = {"items": [[0, 1], [1, 0]], "propensities": [[0.5, 0.5]] * 2, "rewards": [[1, 0], [0, 0]], "n": [20, 22]}
    report = audit(log, "uniform:items=2", columns={"count": "n"})
    (finding,) = [finding for finding in report.targets[0].findings if finding.code == "effective-sample-size"]
    assert report.log.rows == 84
    assert [example.split()[0] for example in finding.examples] == ["dict:1"]
