"""Measure the error rates of ratios, guardrails and tuning: python -m benchmarks.metrics_study [--logs N] [NAME]..."""

import zlib
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from benchmarks.tables import parse_study_arguments, print_study_table
from truedraw_audit import audit

# The target prefers the later items, which have fewer clicks and more revenue per click.
RELATIVE_CLICK_RATES = np.array([1.1, 1.0, 1.0, 0.9, 0.8])
PRICES = np.array([1.0, 1.5, 2.0, 2.5, 4.0])
ITEM_INDICES = np.arange(len(PRICES))
GRID_SIZE = 25


@dataclass(frozen=True)
class Family:
    # Part of the random seed, so renaming changes the results.
    name: str
    row_count: int
    click_rate: float = 0.1
    # Each policy's probability of an item is proportional to exp(tilt * its index).
    logging_tilt: float = -0.3
    target_tilt: float = 0.3
    # The sigma of the lognormal revenue of a click, and the fraction of that revenue's mean that a click costs.
    revenue_sigma: float = 0.5
    cost: float = 0.0
    rows_per_user: int = 1


FAMILIES = [
    Family("Few events", 7_000),
    Family("Many events", 30_000, click_rate=0.2),
    Family("Skewed revenue", 20_000, revenue_sigma=1.0),
    Family("Heavy weights", 30_000, click_rate=0.3, logging_tilt=-0.9, target_tilt=0.5),
    Family("Near the logging policy", 4_000, target_tilt=-0.25),
    Family("Returning users", 20_000, rows_per_user=20),
    Family("Signed numerator", 20_000, cost=1.0),
]
GRIDS = [
    Family("Grid, independent rows", 4_000),
    Family("Grid, returning users", 4_000, rows_per_user=10),
]


def compute_probabilities(tilt):
    masses = np.exp(tilt * ITEM_INDICES)
    return masses / masses.sum()


def simulate_columns(family, rng, click_rates):
    probabilities = compute_probabilities(family.logging_tilt)
    items = rng.choice(ITEM_INDICES, family.row_count, p=probabilities)
    rates = click_rates[items]
    columns = {"item": items, "propensity": probabilities[items]}
    if family.rows_per_user > 1:
        user_count = family.row_count // family.rows_per_user
        users = columns["user_id"] = rng.integers(user_count, size=family.row_count)
        # Users differ in their click rate and in their preferences, by factors with mean 1.
        rates = (
            rates * rng.uniform(0, 2, user_count)[users] * rng.uniform(0, 2, (user_count, len(PRICES)))[users, items]
        )
    clicks = (rng.random(family.row_count) < rates) * 1.0
    amounts = PRICES[items] * rng.lognormal(-(family.revenue_sigma**2) / 2, family.revenue_sigma, family.row_count)
    return columns | {"click": clicks, "revenue": clicks * (amounts - family.cost)}


def compute_true_values(family, tilt):
    """Return the mean revenue, the click rate and their ratio."""
    clicks = compute_probabilities(tilt) * family.click_rate * RELATIVE_CLICK_RATES
    revenue = clicks @ (PRICES - family.cost)
    return np.array([revenue, clicks.sum(), revenue / clicks.sum()])


def run_coverage_study(family, log_count, seed):
    """Return the table cells of `family`, by column name."""
    rng = np.random.default_rng([seed, zlib.crc32(family.name.encode())])
    values = compute_true_values(family, family.target_tilt)
    baseline_values = compute_true_values(family, family.logging_tilt)
    relative_lifts = values / baseline_values - 1
    metrics = ["revenue", f"click:guardrail={-100 * relative_lifts[1]:.6f}%", "price=revenue/click"]
    covered = []
    outcomes = []
    for _ in range(log_count):
        columns = simulate_columns(family, rng, family.click_rate * RELATIVE_CLICK_RATES)
        columns["target"] = compute_probabilities(family.target_tilt)[columns["item"]]
        (target,) = audit(pa.table(columns), "column:name=target", metrics=metrics, force=True, workers=1).targets
        revenue, click, price = target.metrics
        pairs = [
            (revenue.relative_lift, relative_lifts[0]),
            (click.relative_lift, relative_lifts[1]),
            (price.value, values[2]),
            (price.lift, values[2] - baseline_values[2]),
            (price.relative_lift, relative_lifts[2]),
        ]
        covered.append(
            [np.nan if estimate.low is None else estimate.low <= truth <= estimate.high for estimate, truth in pairs]
        )
        outcomes.append(click.guardrail)
    names = ["Relative lift: revenue", "Relative lift: clicks", "Ratio", "Ratio's lift", "Ratio's relative lift"]
    return (
        {"Family": family.name, "Ratio has an interval": f"{1 - np.isnan(covered)[:, 2].mean():.0%}"}
        | {name: f"{rate:.1%}" for name, rate in zip(names, np.nanmean(covered, axis=0), strict=True)}
        | {f"Guardrail: {outcome}": f"{outcomes.count(outcome) / log_count:.1%}" for outcome in ("pass", "fail")}
    )


def run_grid_study(family, log_count, seed):
    """All items have one click rate, so no target of the grid has a lift."""
    rng = np.random.default_rng([seed, zlib.crc32(family.name.encode())])
    # The peak of the distribution moves across the items.
    masses = np.exp(-((ITEM_INDICES - np.linspace(0, ITEM_INDICES[-1], GRID_SIZE)[:, None]) ** 2) / 3)
    grid = {f"t{index}": row / row.sum() for index, row in enumerate(masses)}
    specs = [f"{name}=column:name={name}" for name in grid]
    winner_count = 0
    for _ in range(log_count):
        columns = simulate_columns(family, rng, np.full(len(PRICES), family.click_rate))
        del columns["revenue"]
        columns |= {name: probabilities[columns["item"]] for name, probabilities in grid.items()}
        targets = audit(pa.table(columns), specs, workers=1).targets
        winner_count += any(target.recommendation == "test" for target in targets)
    return {"Family": family.name, "Logs with a false winner": f"{winner_count / log_count:.1%}"}


def main():
    arguments = parse_study_arguments(
        __doc__, log_count=1_200, seed=0, logs_help="for each family; a grid gets a third as many"
    )
    print_study_table(
        FAMILIES, arguments.names, partial(run_coverage_study, log_count=arguments.logs, seed=arguments.seed)
    )
    print_study_table(
        GRIDS, arguments.names, partial(run_grid_study, log_count=arguments.logs // 3, seed=arguments.seed)
    )


if __name__ == "__main__":
    main()
