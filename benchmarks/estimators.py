"""Compare each estimator's RMSE with that of IPS: python -m benchmarks.estimators [--worlds N] [--logs N]"""

import argparse
import math
from collections import defaultdict

import numpy as np

from benchmarks.populations import Population
from truedraw import EpsilonGreedy, PlackettLuce, Softmax
from truedraw_audit.simulation import World

POPULATION_SIZE = 10_000


def sample_world(rng, **overrides):
    settings = {
        "candidates": int(rng.choice([3, 5, 10, 20])),
        "click_rate": float(np.exp(rng.uniform(np.log(0.02), np.log(0.4)))),
        "reward": str(rng.choice(["click", "click", "revenue", "dwell"])),
        "old_noise": rng.uniform(0.3, 2),
    }
    return World(int(rng.integers(2**31)), n=POPULATION_SIZE, **settings | overrides)


def compute_one_slot_errors(rng, log_count):
    """Return, by estimator name, the error on each of `log_count` logs of one random world."""
    world = sample_world(rng)
    errors = defaultdict(list)
    logging_policy = Softmax(rng.uniform(0.5, 2)) if rng.random() < 0.5 else EpsilonGreedy(rng.uniform(0.1, 0.6))
    target_policy = [EpsilonGreedy(1.0), EpsilonGreedy(0.1), Softmax(0.7)][rng.integers(3)]
    population = Population(world, logging_policy, target_policy)
    for _ in range(log_count):
        log = population.sample_log(2_000, rng)
        for name, estimate in log.audit_target(full_records=True).estimates.items():
            errors[name].append(estimate.value - population.true_value)
        true_model_estimates = log.audit_target(predictions=world.expected_rewards).estimates
        for name in ("dm", "dr", "sndr"):
            errors[f"{name}, true model"].append(true_model_estimates[name].value - population.true_value)
    return errors


def compute_slate_errors(rng, log_count):
    world = sample_world(rng, candidates=int(rng.choice([5, 10])))
    errors = defaultdict(list)
    population = Population(world, PlackettLuce(rng.uniform(0.8, 2)), PlackettLuce(rng.uniform(0.5, 1)), slots=3)
    for _ in range(log_count):
        log = population.sample_log(1_000, rng)
        for weighting in ("whole-slate", "prefix", "item-position"):
            estimates = log.audit_target(weighting=weighting).estimates
            for name in ("ips", "snips"):
                errors[f"{name}, {weighting}"].append(estimates[name].value - population.true_value)
    return errors


def print_table(errors_by_world, reference):
    print(f"| Estimator | Median RMSE relative to {reference} | 10th to 90th percentile | Worlds with lower RMSE |")
    print("|---|---|---|---|")
    for name in errors_by_world[0]:
        ratios = np.array(
            [np.linalg.norm(errors[name]) / np.linalg.norm(errors[reference]) for errors in errors_by_world]
        )
        if name != reference:
            low, median, high = np.quantile(ratios, [0.1, 0.5, 0.9])
            print(
                f"| {name} | {median:.2f} | {low:.2f} to {high:.2f} | {(ratios < 1).sum()} of {len(errors_by_world)} |"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", type=int, default=40, help="one-slot worlds; a quarter as many have slates")
    parser.add_argument("--logs", type=int, default=40)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)
    print_table([compute_one_slot_errors(rng, arguments.logs) for _ in range(arguments.worlds)], "ips")
    print()
    print_table(
        [compute_slate_errors(rng, arguments.logs) for _ in range(math.ceil(arguments.worlds / 4))], "ips, prefix"
    )


if __name__ == "__main__":
    main()
