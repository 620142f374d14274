"""Measure how often heavy-tailed rewards give a wrong conclusion, with and without `heavy-tails`.

python -m benchmarks.heavy_tails [--seed 0] [--logs 200] [--rows 50000]
"""

import argparse

import numpy as np
import pyarrow as pa

from benchmarks.tables import format_header, format_row
from truedraw_audit import audit

# Each draws amounts with mean 1.
DISTRIBUTIONS = {
    "Lognormal, sigma 0.5": lambda rng, size: rng.lognormal(-0.125, 0.5, size),
    "Lognormal, sigma 1": lambda rng, size: rng.lognormal(-0.5, 1, size),
    "Lognormal, sigma 2": lambda rng, size: rng.lognormal(-2, 2, size),
    "Lognormal, sigma 2.5": lambda rng, size: rng.lognormal(-3.125, 2.5, size),
    "Pareto, alpha 1.5": lambda rng, size: rng.random(size) ** (-1 / 1.5) / 3,
    "Pareto, alpha 1.2": lambda rng, size: rng.random(size) ** (-1 / 1.2) / 6,
}
LOGGING_PROBABILITY = 0.1
TARGET_PROBABILITY = 0.9
REWARD_RATE = 0.05


def simulate_log(rng, draw_amounts, mean_amount, row_count):
    """Item a pays about 1. Item b, which the target prefers, pays `mean_amount` times `draw_amounts`."""
    is_b = rng.random(row_count) < LOGGING_PROBABILITY
    amounts = np.where(is_b, mean_amount * draw_amounts(rng, row_count), rng.uniform(0.5, 1.5, row_count))
    columns = {
        "item_id": is_b.astype(int),
        "propensity": np.where(is_b, LOGGING_PROBABILITY, 1 - LOGGING_PROBABILITY),
        "target": np.where(is_b, TARGET_PROBABILITY, 1 - TARGET_PROBABILITY),
        "reward": amounts * (rng.random(row_count) < REWARD_RATE),
    }
    return pa.table(columns)


def compute_worse_rates(logs):
    """Return the fraction of `logs` whose conclusion is "worse", without the check and with it."""
    flags = []
    for log in logs:
        (unchecked,) = audit(log, "column:name=target", ignore="heavy-tails", workers=1).targets
        # The check can only remove a conclusion.
        is_worse = unchecked.conclusion == "worse"
        is_still_worse = is_worse and audit(log, "column:name=target", workers=1).targets[0].conclusion == "worse"
        flags.append((is_worse, is_still_worse))
    return np.mean(flags, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--logs", type=int, default=200, help="number of logs for each cell")
    parser.add_argument("--rows", type=int, default=50_000, help="number of rows in each log")
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)
    mean_amounts = {"True lift +16%": 1.2, "No lift": 1.0, "True lift -42%": 0.5}
    print(format_header(["Amounts", *mean_amounts]))
    for name, draw_amounts in DISTRIBUTIONS.items():
        cells = []
        for mean_amount in mean_amounts.values():
            logs = (simulate_log(rng, draw_amounts, mean_amount, arguments.rows) for _ in range(arguments.logs))
            unchecked_rate, checked_rate = compute_worse_rates(logs)
            cells.append(f"{unchecked_rate:.0%} to {checked_rate:.0%}")
        print(format_row([name, *cells]), flush=True)


if __name__ == "__main__":
    main()
