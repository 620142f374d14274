"""Compare DM, IPS, clipped IPS and SNIPS on ten items, by log size.

python examples/ten_items.py DIRECTORY [--runs N] prints each estimator's RMSE and saves a plot in DIRECTORY.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from truedraw import Softmax
from truedraw_audit import TableTarget, audit

CLICK_RATES = np.linspace(0.05, 0.5, 10)
# The model underestimates the best items, so the logging policy rarely draws the target's most probable items.
PREDICTIONS = np.minimum(CLICK_RATES, 0.3) - 0.02 * np.maximum(np.arange(10) - 5, 0)
LOGGING_POLICY = Softmax(0.04).probabilities(PREDICTIONS)
TARGET_POLICY = Softmax(0.1).probabilities(CLICK_RATES)
TRUE_VALUE = TARGET_POLICY @ CLICK_RATES
CLIP = 3.0
ROW_COUNTS = [100, 300, 1_000, 3_000, 10_000, 30_000]
LABELS = {"dm": "DM", "ips": "IPS", "clipped_ips": f"IPS clipped at {CLIP:g}", "snips": "SNIPS"}


def compute_estimates(rng, row_count):
    items = rng.choice(10, row_count, p=LOGGING_POLICY)
    log = pd.DataFrame(
        {"item": items, "propensity": LOGGING_POLICY[items], "reward": rng.binomial(1, CLICK_RATES[items])}
    )
    item_table = pd.DataFrame({"item_id": range(10), "probability": TARGET_POLICY, "prediction": PREDICTIONS})
    target = TableTarget(item_table[["item_id", "probability"]])
    predictions = item_table[["item_id", "prediction"]]
    # `force=True`, since the smallest logs fail effective-sample-size.
    report = audit(log, target, predictions=predictions, clip=CLIP, force=True, workers=1)
    return [report.targets[0].estimates[name].value for name in LABELS]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--runs", type=int, default=100, help="logs of each size")
    arguments = parser.parse_args()

    rng = np.random.default_rng(0)
    # Shape (sizes, runs, estimators).
    values = np.array([[compute_estimates(rng, row_count) for _ in range(arguments.runs)] for row_count in ROW_COUNTS])
    rmse = pd.DataFrame(
        np.sqrt(((values - TRUE_VALUE) ** 2).mean(axis=1)), pd.Index(ROW_COUNTS, name="rows"), LABELS.values()
    )
    print(f"RMSE about the true value, {TRUE_VALUE:.4f}\n{rmse.round(4).reset_index().to_string(index=False)}")

    figure = Figure(figsize=(10, 4), layout="constrained")
    mean_axes, rmse_axes = figure.subplots(1, 2)
    for name, estimates in zip(LABELS.values(), np.moveaxis(values, -1, 0), strict=True):
        mean_axes.semilogx(ROW_COUNTS, estimates.mean(axis=1), "o-", label=name)
        mean_axes.fill_between(ROW_COUNTS, *np.quantile(estimates, [0.1, 0.9], axis=1), alpha=0.15)
        rmse_axes.loglog(ROW_COUNTS, rmse[name], "o-", label=name)
    mean_axes.axhline(TRUE_VALUE, color="black", linestyle=":", label="truth")
    mean_axes.set(xlabel="rows", ylabel="estimate", title="Mean, with the 10th to 90th percentile")
    rmse_axes.set(xlabel="rows", ylabel="RMSE", title="Variance shrinks, and bias does not")
    figure.legend(*mean_axes.get_legend_handles_labels(), loc="outside lower center", ncols=5)
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    figure.savefig(arguments.output_directory / "ten-items.png")


if __name__ == "__main__":
    main()
