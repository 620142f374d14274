"""Measure the coverage of the 95% intervals: python -m benchmarks.intervals [--logs N] [--seed N] [FAMILY]..."""

import zlib
from dataclasses import dataclass, field

import numpy as np

from benchmarks.populations import POPULATION_SIZE, Population
from benchmarks.tables import run_study_command
from truedraw import EpsilonGreedy, PlackettLuce, Softmax
from truedraw_audit.simulation import World

Z_95 = 1.959964
RESAMPLE_COUNT = 400


@dataclass(frozen=True)
class Family:
    # Part of the random seed, so renaming changes the results.
    name: str
    row_count: int
    world_options: dict = field(default_factory=dict)
    logging_policy: object = field(default_factory=lambda: Softmax(1.0))
    target_policy: object = field(default_factory=lambda: Softmax(0.7))
    target_uses_new_scores: bool = True
    slots: int = 1
    unrewarded_keep_probability: float = 1.0
    # The standard deviation of the prediction error, as a fraction of the mean reward. None means no reward model.
    model_noise: float | None = None
    audit_options: dict = field(default_factory=dict)


SLATE_OPTIONS = {"logging_policy": PlackettLuce(1.0), "target_policy": PlackettLuce(1.0), "slots": 3}
HIGH_CLICK_RATE = {"click_rate": 0.15}
FAMILIES = [
    Family("rare clicks, 0.1%", 10_000, {"click_rate": 0.001}),
    Family("rare clicks, 0.5%", 15_000, {"click_rate": 0.005}),
    Family("heavy weights, softmax 0.5", 8_000, HIGH_CLICK_RATE, Softmax(0.5)),
    Family(
        "heavy weights, softmax 0.35", 8_000, HIGH_CLICK_RATE, Softmax(0.35), Softmax(1.0), target_uses_new_scores=False
    ),
    Family("heavy weights, epsilon 0.05", 15_000, {"click_rate": 0.3}, EpsilonGreedy(0.05), EpsilonGreedy(0.0)),
    Family("users, 40", 4_000, {"users": 500}),
    Family("users, 300", 7_500, {"users": 2_000}),
    Family("revenue", 10_000, {"reward": "revenue"}),
    Family("revenue, epsilon 0.2", 12_000, {"reward": "revenue"}, EpsilonGreedy(0.2)),
    Family("dwell time", 5_000, {"reward": "dwell"}),
    Family("signed rewards", 5_000, {"reward": "signed"}),
    Family("one unrewarded row in ten", 20_000, {"click_rate": 0.02}, unrewarded_keep_probability=0.1),
    Family("target near the logger", 3_000, target_policy=Softmax(0.9), target_uses_new_scores=False),
    Family("SNDR, good model", 3_000, model_noise=0.3),
    Family("SNDR, poor model", 3_000, model_noise=2.5),
    Family("slates, prefix", 2_500, HIGH_CLICK_RATE, **SLATE_OPTIONS, audit_options={"weighting": "prefix"}),
    Family("slates, whole", 2_500, HIGH_CLICK_RATE, **SLATE_OPTIONS, audit_options={"weighting": "whole-slate"}),
    Family("slates, headline rule", 2_000, **SLATE_OPTIONS),
    Family("ample: clicks", 20_000, HIGH_CLICK_RATE),
    Family(
        "ample: weight on poor items",
        20_000,
        HIGH_CLICK_RATE | {"old_noise": 0.2},
        EpsilonGreedy(0.5),
        EpsilonGreedy(1.0),
    ),
    Family("ample: near the logger", 20_000, HIGH_CLICK_RATE, target_policy=Softmax(0.9), target_uses_new_scores=False),
    Family("ample: users", 20_000, HIGH_CLICK_RATE | {"users": 10_000}),
    Family("ample: revenue", 40_000, HIGH_CLICK_RATE | {"reward": "revenue"}, Softmax(2.0), Softmax(1.0)),
    Family("ample: SNDR", 7_000, {"click_rate": 0.3}, Softmax(2.0), Softmax(1.0), model_noise=0.1),
    Family("ample: slates", 7_000, {"click_rate": 0.3}, PlackettLuce(2.0), PlackettLuce(1.5), slots=3),
]


def compute_estimate_and_influence(log, weights, policy, scores, predictions):
    """Return SNIPS, or SNDR if there are `predictions`, and each user's influence on it.

    `weights` has shape (decisions, slots). `scores` and `predictions` have shape (population requests, candidates).
    """
    sample_weights = log.sample_weights[:, None]
    residuals = log.rewards
    direct_terms = np.zeros_like(sample_weights)
    if predictions is not None:
        predicted = predictions[log.request_indices]
        residuals = residuals - np.take_along_axis(predicted, log.chosen, axis=1)
        direct_terms = (policy.probabilities(scores[log.request_indices]) * predicted).sum(axis=1, keepdims=True)
    estimate = 0.0
    influence = np.zeros(log.decision_count)
    for term_weights, terms in ((sample_weights * weights, residuals), (sample_weights, direct_terms)):
        weight_sums = np.maximum(term_weights.sum(axis=0), 1e-300)
        slot_means = (term_weights * terms).sum(axis=0) / weight_sums
        estimate += slot_means.sum()
        influence += (term_weights * (terms - slot_means) / weight_sums).sum(axis=1)
    return estimate, np.bincount(log.user_ids, influence)


def compute_normal_intervals(log, weights, predictions):
    """Return delta-method intervals for the value and the lift, clustered by user if the log has users."""
    population = log.population
    value, influence = compute_estimate_and_influence(
        log, weights, population.target_policy, population.target_scores, predictions
    )
    logging_value, logging_influence = compute_estimate_and_influence(
        log, np.ones_like(weights), population.logging_policy, population.world.old_scores, predictions
    )
    quantiles = np.array([-Z_95, Z_95])
    return [
        value + quantiles * np.linalg.norm(influence),
        value - logging_value + quantiles * np.linalg.norm(influence - logging_influence),
    ]


def compute_bootstrap_intervals(log, weights, resample_counts):
    """Return percentile intervals for SNIPS and its lift.

    `resample_counts` holds Poisson counts of shape (resamples, at least the decision count). Rows are in random order,
    so all logs can share them.
    """
    sample_weights = np.broadcast_to(log.sample_weights[:, None], weights.shape)
    target_weights = sample_weights * weights
    terms = np.hstack([target_weights * log.rewards, target_weights, sample_weights * log.rewards, sample_weights])
    # Axes: resample, (target, logging policy), (numerator, denominator), slot.
    sums = (resample_counts[:, : log.decision_count] @ terms.astype(np.float32)).reshape(RESAMPLE_COUNT, 2, 2, -1)
    values, logging_values = (sums[:, :, 0] / np.maximum(sums[:, :, 1], 1e-30)).sum(axis=-1).T
    return [np.quantile(samples, [0.025, 0.975]) for samples in (values, values - logging_values)]


def format_pair(numbers, format_spec):
    return " / ".join(format(number, format_spec) for number in numbers)


def format_coverage(covered_mask):
    return format_pair(100 * covered_mask.mean(axis=0), ".1f")


def run_study(family, log_count, seed):
    """Return the table cells of `family`, by column name."""
    name_hash = zlib.crc32(family.name.encode())
    rng = np.random.default_rng([seed, name_hash])
    world = World(name_hash + seed, n=POPULATION_SIZE, **family.world_options)
    population = Population(
        world,
        family.logging_policy,
        family.target_policy,
        target_uses_new_scores=family.target_uses_new_scores,
        slots=family.slots,
    )
    predictions = None
    if family.model_noise is not None:
        expected_rewards = world.expected_rewards
        noise_scale = family.model_noise * expected_rewards.mean()
        predictions = expected_rewards + noise_scale * rng.normal(size=expected_rewards.shape)
    # A sample of whole users can exceed `row_count`.
    max_row_count = family.row_count * (2 if world.users else 1)
    resample_counts = rng.poisson(1, (RESAMPLE_COUNT, max_row_count)).astype(np.float32)

    intervals = []
    verdicts = []
    effective_events = []
    for log_index in range(log_count):
        log = population.sample_log(family.row_count, [seed, name_hash, log_index], family.unrewarded_keep_probability)
        report = log.audit_target(predictions=predictions, **family.audit_options)
        weights = log.compute_weights(report.weighting)
        intervals.append(
            [
                [(estimate.low, estimate.high) for estimate in (report.estimates[report.headline], report.lift)],
                compute_normal_intervals(log, weights, predictions),
                compute_bootstrap_intervals(log, weights, resample_counts),
            ]
        )
        verdicts.append(report.verdict)
        effective_events.append(report.weights.events)

    # Axes: method, log, (value, lift). A missing interval is NaN, and counts as not covering.
    low, high = np.array(intervals, dtype=float).transpose(3, 1, 0, 2)
    true_values = np.array([population.true_value, population.true_lift])
    audit_covered, normal_covered, bootstrap_covered = (low <= true_values) & (true_values <= high)
    audit_widths, normal_widths, _ = np.nanmean(high - low, axis=1)
    not_failed_mask = np.array(verdicts) != "fail"
    return {
        "Family": family.name,
        "Rows": f"{family.row_count:,}",
        "Events": f"{np.median(effective_events):,.0f}",
        "Not failed": f"{not_failed_mask.mean():.0%}",
        "truedraw": format_coverage(audit_covered),
        "Where not failed": format_coverage(audit_covered[not_failed_mask]) if not_failed_mask.sum() >= 100 else "",
        "Normal": format_coverage(normal_covered),
        "Bootstrap": format_coverage(bootstrap_covered),
        "Width": format_pair(audit_widths / normal_widths, ".2f"),
    }


def main():
    run_study_command(__doc__, FAMILIES, run_study, log_count=1_000, seed=2)


if __name__ == "__main__":
    main()
