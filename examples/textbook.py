"""The textbook example: three items, a logging policy that prefers the first, and a uniform target policy.

python examples/textbook.py DIRECTORY [--runs N] prints the estimates and saves four plots in DIRECTORY.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from matplotlib.figure import Figure

from truedraw_audit import audit

CLICK_RATES = np.array([0.2, 0.6, 0.1])
# Multiplies the true click rates, for a model that underestimates the best item.
BIASED_MODEL = np.array([1, 0.6, 1])


@dataclass(frozen=True)
class Log:
    # Shape (3,): the probability of each item.
    logging_policy: np.ndarray
    # Shape (rows, 3): each request's true click rate for each item.
    click_rates: np.ndarray
    # Shape (rows,).
    items: np.ndarray
    clicks: np.ndarray

    @classmethod
    def sample(cls, rng, row_count, first_item_probability=0.8):
        other_probability = (1 - first_item_probability) / 2
        logging_policy = np.array([first_item_probability, other_probability, other_probability])
        # The textbook draws contexts first. They are unused, but its digits depend on the generator's state.
        rng.standard_normal((row_count, 8))
        click_rates = np.clip(CLICK_RATES + 0.05 * rng.standard_normal((row_count, 3)), 0, 1).astype(np.float32)
        items = rng.choice(3, row_count, p=logging_policy)
        clicks = rng.binomial(1, click_rates[np.arange(row_count), items])
        return cls(logging_policy=logging_policy, click_rates=click_rates, items=items, clicks=clicks)

    def audit_target(self, model=None, logged_probabilities=None, **options):
        """Return the uniform target's report, forced, since many of these logs fail a check.

        Args:
            model: Shape (3,). Multiplies `click_rates` to give the predictions.
            logged_probabilities: Shape (3,). Logged as propensities in place of `logging_policy`.
            **options: Passed to `audit`.
        """
        request_ids = np.arange(len(self.items))
        if logged_probabilities is None:
            logged_probabilities = self.logging_policy
        propensities = logged_probabilities[self.items]
        log = pa.table(
            {"request_id": request_ids, "item": self.items, "propensity": propensities, "reward": self.clicks}
        )
        if model is not None:
            keys = {"request_id": request_ids.repeat(3), "item_id": np.tile(range(3), len(request_ids))}
            options["predictions"] = pa.table(keys | {"prediction": (self.click_rates * model).ravel()})
        return audit(log, "uniform:items=3", force=True, workers=1, **options).targets[0]


def compute_errors(reports, estimator):
    return np.array([report.estimates[estimator].value for report in reports]) - CLICK_RATES.mean()


def compute_rmse(errors):
    return np.sqrt(np.mean(errors**2))


def plot_variance_explosion(figure, rng, run_count):
    probabilities = [0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99]
    results = [
        [Log.sample(rng, 500, probability).audit_target() for _ in range(run_count)] for probability in probabilities
    ]
    weight_axes, deviation_axes = figure.subplots(1, 2)
    max_weights = [max(report.weights.max for report in reports) for reports in results]
    weight_axes.plot(probabilities, max_weights, "o-", color="black")
    weight_axes.set(xlabel="propensity of item 0", ylabel="maximum weight", title="Importance weights")
    for estimator in ("ips", "snips"):
        deviations = [compute_errors(reports, estimator).std() for reports in results]
        deviation_axes.plot(probabilities, deviations, "o-", label=estimator.upper())
    deviation_axes.set(xlabel="propensity of item 0", ylabel="standard deviation", title="Estimates (n = 500)")
    deviation_axes.set_ylim(bottom=0)
    deviation_axes.legend()


def plot_double_robustness(figure, rng, run_count):
    logs = [Log.sample(rng, 2_000) for _ in range(run_count)]
    estimators = ["dm", "ips", "dr"]
    panels = iter(figure.subplots(1, 4, sharey=True))
    for propensity_label, logged_probabilities in {"correct": None, "wrong": np.array([0.6, 0.2, 0.2])}.items():
        for model_label, model in {"correct": np.ones(3), "wrong": BIASED_MODEL}.items():
            reports = [log.audit_target(model, logged_probabilities) for log in logs]
            errors = [compute_errors(reports, estimator) for estimator in estimators]
            failure_rate = np.mean([report.verdict == "fail" for report in reports])
            axes = next(panels)
            axes.boxplot(errors, tick_labels=[estimator.upper() for estimator in estimators])
            axes.axhline(0, color="grey", linewidth=0.8)
            axes.set_title(f"{model_label} model,\n{propensity_label} propensities")
            axes.set_xlabel(f"the audit fails {failure_rate:.0%}")
    figure.supylabel("estimate − truth (n = 2,000)", fontsize="medium")


def plot_sample_size(figure, rng, run_count):
    row_counts = np.array([100, 300, 1_000, 3_000, 10_000])
    results = [
        [Log.sample(rng, row_count).audit_target(BIASED_MODEL) for _ in range(run_count)] for row_count in row_counts
    ]
    axes = figure.subplots()
    for estimator in ("ips", "snips", "dr", "dm"):
        rmse_values = [compute_rmse(compute_errors(reports, estimator)) for reports in results]
        axes.loglog(row_counts, rmse_values, "o-", label=estimator.upper())
    axes.loglog(row_counts, 0.5 / np.sqrt(row_counts), ":", color="grey", label="slope of 1/√n")
    axes.set(
        xlabel="rows", ylabel="RMSE", title="More rows reduce every error except that of DM, whose model is biased"
    )
    axes.legend()


def plot_clipping(figure, rng, run_count):
    clips = [1, 2, 5, 8, 10, 12, 14, 20]
    logs = [Log.sample(rng, 500, 0.95) for _ in range(run_count)]
    errors_by_clip = [
        compute_errors([log.audit_target(clip=float(clip)) for log in logs], "clipped_ips") for clip in clips
    ]
    statistics = {"|bias|": lambda errors: abs(errors.mean()), "standard deviation": np.std, "RMSE": compute_rmse}
    axes = figure.subplots()
    for label, statistic in statistics.items():
        axes.plot(clips, list(map(statistic, errors_by_clip)), "o-", label=label)
    axes.set(xlabel="clip", ylabel="error", xticks=clips)
    axes.set_title("Clipping trades variance for bias (n = 500, maximum weight 13.3)")
    axes.legend()


PLOTS = {
    "variance-explosion": plot_variance_explosion,
    "double-robustness": plot_double_robustness,
    "sample-size": plot_sample_size,
    "clipping": plot_clipping,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--runs", type=int, default=200, help="number of logs for each point")
    arguments = parser.parse_args()

    log = Log.sample(np.random.default_rng(42), 10_000)
    report = log.audit_target(BIASED_MODEL)
    print(f"truth {log.click_rates.mean():.4f}\nESS   {report.weights.ess:.1f}")
    for estimator in ("ips", "snips", "dm", "dr"):
        print(f"{estimator.upper():5} {report.estimates[estimator].value:.6f}")

    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    for name, plot in PLOTS.items():
        figure = Figure(figsize=(9, 4), layout="constrained")
        plot(figure, np.random.default_rng(0), arguments.runs)
        figure.savefig(arguments.output_directory / f"{name}.png")


if __name__ == "__main__":
    main()
