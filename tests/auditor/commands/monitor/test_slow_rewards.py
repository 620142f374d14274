"""Rewards that arrive after their day's deadline must not give a conclusion."""

from datetime import UTC, datetime, time

import numpy as np
import pandas as pd
import pytest

from tests.auditor.commands.monitor.daily_logs import get_day, write_files
from truedraw import DecisionLogger, EpsilonGreedy
from truedraw.testing import MemorySink
from truedraw_audit import TableTarget, monitor
from truedraw_audit.commands.monitor.day_biases import DayBiases
from truedraw_audit.estimators.bias import UNBOUNDED_BIAS, LiftBias

DAY = 86_400
DAY_COUNT = 7
ROW_COUNT = 4_200
# The true lift is 0.6 / 0.375 - 1 = 60%.
REWARD_RATES = {"fast": 0.3, "slow": 0.6}
TARGET = TableTarget(pd.DataFrame({"item_id": ["slow"], "probability": [1.0]}), "slow")


@pytest.fixture(scope="module")
def log_directory(tmp_path_factory):
    """The target's item is the better one, and its rewards take 2 to 3 days."""
    rng = np.random.default_rng(0)
    start_time = datetime.combine(get_day(0), time(), UTC).timestamp()
    times = (start_time + np.sort(rng.uniform(0, DAY_COUNT * DAY, ROW_COUNT))).tolist()
    sink = MemorySink()
    log = DecisionLogger(EpsilonGreedy(0.5), sink, salt="test")
    decisions = log.decide_batch(list(range(ROW_COUNT)), list(REWARD_RATES), [[1, 0]] * ROW_COUNT, timestamp=times)
    events = [
        (decision_time + (rng.uniform(2, 3) * DAY if decision.item == "slow" else 30), decision.request_id)
        for decision, decision_time in zip(decisions, times, strict=True)
        if rng.random() < REWARD_RATES[decision.item]
    ]
    for event_time, request_id in sorted(events):
        if event_time < start_time + DAY_COUNT * DAY:
            log.reward(request_id, 1.0, timestamp=event_time)
    records = [*sink.decisions, *sink.rewards]
    return write_files(tmp_path_factory.mktemp("log"), records, lambda r: f"day={r['timestamp'][:10]}/log.jsonl")


@pytest.mark.parametrize("thresholds", [None, {"reward-join": {"orphans": 1}}], ids=["default", "orphans accepted"])
def test_days_that_lack_their_slow_rewards_give_no_conclusion(log_directory, tmp_path, thresholds):
    result = monitor(log_directory, TARGET, history=tmp_path, thresholds=thresholds)
    (series,) = result.targets
    assert series.relative_lift.high < 0
    assert (series.recommendation, series.inconclusive_cause) == ("cannot-tell", "slow-rewards")
    orphan_finding = next(finding for finding in result.days[-1].findings if finding.cause == "no-decision")
    assert orphan_finding.next_step.startswith("If these are slow rewards of earlier days, pass --reward-window")
    assert "For a conclusion, pass --reward-window" in " ".join(result.to_text().split())
    assert any("--grace-period" in assumption for assumption in series.assumptions)


def test_the_nights_before_the_first_slow_reward_give_no_conclusion(log_directory, tmp_path):
    result = monitor(log_directory, TARGET, history=tmp_path, as_of=f"{get_day(2)}T02:00Z")
    (series,) = result.targets
    assert (series.days_used, series.excluded_days) == (2, [])
    assert series.relative_lift.high < 0
    assert (series.recommendation, series.inconclusive_cause, series.days_needed) == ("cannot-tell", "slow-rewards", 5)


def test_the_suggested_window_gives_the_true_lift(log_directory, tmp_path):
    result = monitor(log_directory, TARGET, history=tmp_path, reward_window="3d")
    (series,) = result.targets
    assert (result.verdict, series.recommendation) == ("pass", "test")
    assert series.relative_lift.low < 0.6 < series.relative_lift.high
    assert not any("--grace-period" in assumption for assumption in series.assumptions)


def test_a_day_whose_censoring_bias_is_unbounded_on_both_sides_counts_only_while_such_days_are_the_majority():
    unbounded_day = DayBiases.from_day({0: {"reward-censoring": UNBOUNDED_BIAS}})
    assert unbounded_day.get_totals() == {0: {"reward-censoring": UNBOUNDED_BIAS}}
    assert (unbounded_day + DayBiases.from_day({0: {}})).get_totals() == {0: {"reward-censoring": LiftBias()}}
