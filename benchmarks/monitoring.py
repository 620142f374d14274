"""Measure the error rates of `truedraw monitor`, on simulated daily counts and sums.

python -m benchmarks.monitoring [--seed 0] [--histories 200] [--series 400]
"""

import argparse
from dataclasses import replace
from datetime import date, timedelta

import numpy as np

from benchmarks.tables import format_header, format_row
from truedraw_audit.aggregates.cluster_sums import ClusterSums
from truedraw_audit.aggregates.estimator_sums import EstimatorSumsState
from truedraw_audit.aggregates.lift_moments import RewardShape, WeightProducts
from truedraw_audit.aggregates.reward_moments import compute_reward_moments
from truedraw_audit.aggregates.weight_sums import WeightSums
from truedraw_audit.aggregates.weighted_batch import CLUSTER_COUNT, WeightSample
from truedraw_audit.aggregates.weightings import PREFIX
from truedraw_audit.assessment.check_runner import run_day_check
from truedraw_audit.assessment.day_comparison import AuditedDay, compare_days
from truedraw_audit.checks import CHECKS
from truedraw_audit.commands.monitor.series_layout import SeriesLayout
from truedraw_audit.core.merging import MergeableDict, merge_pair
from truedraw_audit.core.options import Options
from truedraw_audit.diagnostics.daily_traffic import DayTraffic, TrafficTotals
from truedraw_audit.estimators.inference import EstimandFit
from truedraw_audit.estimators.inverse_propensity import SNIPS
from truedraw_audit.estimators.lift import compute_lift_interval
from truedraw_audit.estimators.sequential import SequentialDesign

MONDAY = date(2027, 3, 1)
CLICK_RATE = 0.05
HISTORY_DAYS = 37
LOOK_COUNT = 30
ROWS_PER_DAY = 2_000
USER_COUNT = 2_000
LAYOUT = SeriesLayout(((0, PREFIX),), metric_count=1)
CONFIDENCE_BY_DESIGN = {
    "Fixed-sample interval": lambda _: 0.95,
    "`--planned-days 30`": SequentialDesign(0.95, LOOK_COUNT).compute_look_confidence,
    "No planned end": SequentialDesign(0.95).compute_look_confidence,
}


def simulate_day(rng, index, daily_rewards, noise, volume_factor=1.0, rate_factor=1.0):
    """Weekends have 20% fewer decisions and a 15% higher click rate."""
    is_weekend = index % 7 >= 5
    volume_noise, rate_noise = np.exp(rng.normal(0, noise, 2))
    row_count = rng.poisson(daily_rewards / CLICK_RATE * (0.8 if is_weekend else 1) * volume_noise * volume_factor)
    clicks = rng.binomial(row_count, CLICK_RATE * (1.15 if is_weekend else 1) * rate_noise * rate_factor)
    return DayTraffic(MONDAY + timedelta(days=index), TrafficTotals(row_count, row_count, clicks, clicks, clicks))


def measure_alerts(rng, daily_rewards, noise, history_count):
    """Return the rates of false alerts, and of detecting each fault, on the nights that have a baseline."""
    options = Options()
    faults = [("reward-drop", {"rate_factor": 0.73}), ("volume-drop", {"volume_factor": 0.75})]
    outcomes = []
    for _ in range(history_count):
        days = [simulate_day(rng, index, daily_rewards, noise) for index in range(HISTORY_DAYS)]
        has_failed = [report.verdict == "fail" for report in compare_days(map(AuditedDay, days), options)]
        for index in range(7, HISTORY_DAYS):
            baseline = [days[earlier] for earlier in range(index) if not has_failed[earlier]][-28:]
            findings = [
                run_day_check(options, CHECKS[code], simulate_day(rng, index, daily_rewards, noise, **fault), baseline)
                for code, fault in faults
            ]
            outcomes.append([has_failed[index], *(finding.status == "fail" for finding in findings)])
    return np.mean(outcomes, axis=0)


def simulate_sums(rng, user_rates, user_effects, lift):
    """One day of two equally likely items, where the target shows the first with probability 0.9."""
    users = rng.integers(USER_COUNT, size=ROWS_PER_DAY)
    signs = rng.choice([1, -1], ROWS_PER_DAY)
    rates = user_rates[users] * (1 + signs * (user_effects[users] + lift / 0.8))
    rewards = (rng.random(ROWS_PER_DAY) < rates).astype(float)
    weights = 1 + 0.8 * signs
    ones = np.ones(ROWS_PER_DAY)
    columns = [ones, weights, weights * rewards, ones, ones, rewards]
    target, baseline = map(LAYOUT.get_estimand, LAYOUT.policies)
    state = EstimatorSumsState(
        moments=None,
        cluster_sums=ClusterSums.from_rows(users % CLUSTER_COUNT, np.array(columns)),
        weights=MergeableDict(
            {
                target: WeightSums.from_weights(ones, WeightSample.from_all_weights(weights[:, None]), 1),
                baseline: WeightSums.from_weights(ones, WeightSample.from_all_weights(ones[:, None]), 1),
            }
        ),
        weight_without_model=MergeableDict(),
        weight_products=MergeableDict({target.excluding: WeightProducts.from_weights(ones, weights[None, :, None], 1)}),
        reward_shapes=MergeableDict({0: RewardShape.from_rewards(rewards[:, None], ones, 1)}),
        exposures=None,
    )
    return state, compute_reward_moments(rewards[:, None], ones)


def run_series(rng, user_effect, lift):
    """Return, for each design, whether the lift's interval excluded 0 at some look."""
    user_rates = rng.uniform(0.02, 0.18, USER_COUNT)
    user_effects = rng.uniform(-user_effect, user_effect, USER_COUNT)
    aggregator = LAYOUT.aggregator
    sums = rewards = None
    has_concluded = dict.fromkeys(CONFIDENCE_BY_DESIGN, False)
    for day_count in range(1, LOOK_COUNT + 1):
        day_sums, day_rewards = simulate_sums(rng, user_rates, user_effects, lift)
        sums, rewards = merge_pair(sums, day_sums), merge_pair(rewards, day_rewards)
        target = EstimandFit(aggregator.estimands[0], aggregator, sums, rewards, rewards.pooled.value_range)
        baseline = replace(target, estimand=aggregator.estimands[1])
        for name, get_confidence in CONFIDENCE_BY_DESIGN.items():
            interval = compute_lift_interval(target, baseline, SNIPS, get_confidence(day_count))
            if interval.low <= 0 <= interval.high:
                # The first design has the narrowest interval at every look.
                if name == "Fixed-sample interval":
                    break
            else:
                has_concluded[name] = True
    return list(has_concluded.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--histories", type=int, default=200, help="number of 30-night histories for each row")
    parser.add_argument("--series", type=int, default=400, help="number of 30-day series for each row")
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)
    print(format_header(["Rewards a day", "Daily noise", "False alerts per 100 nights", "Reward -27%", "Volume -25%"]))
    for daily_rewards, noise in ((1_200, 0.03), (1_200, 0.05), (1_200, 0.1), (12_000, 0.03), (150, 0.03)):
        false_rate, *detection_rates = measure_alerts(rng, daily_rewards, noise, arguments.histories)
        cells = [f"{daily_rewards:,}", f"{noise:.0%}", f"{100 * false_rate:.1f}"]
        print(format_row([*cells, *(f"{rate:.1%}" for rate in detection_rates)]), flush=True)
    print(f"\n{format_header(['Truth', *CONFIDENCE_BY_DESIGN])}")
    cases = {"No lift": (0, 0), "No mean lift, but lasting user preferences": (0.9, 0), "Lift +3%": (0, 0.03)}
    for name, (user_effect, lift) in cases.items():
        rates = np.mean([run_series(rng, user_effect, lift) for _ in range(arguments.series)], axis=0)
        print(format_row([name, *(f"{rate:.1%}" for rate in rates)]), flush=True)


if __name__ == "__main__":
    main()
