"""Time the item-at-position probabilities: python benchmarks/positions.py"""

import time

import numpy as np

from truedraw.policies import EpsilonGreedy, PlackettLuce
from truedraw_audit.targets.position_marginals import compute_position_probabilities

# Candidates, slots, slates timed.
SHAPES = [(10, 3, 20_000), (100, 10, 1_000)]


def measure_microseconds_per_slate(policy, scores, slots):
    start_time = time.process_time()
    compute_position_probabilities(policy, scores, slots)
    return (time.process_time() - start_time) / len(scores) * 1e6


def main():
    print("| Policy | K | Slots | CPU µs per slate |\n|---|---|---|---|")
    for policy in PlackettLuce(1.0), PlackettLuce(0.3), EpsilonGreedy(0.1):
        for candidate_count, slots, slate_count in SHAPES:
            scores = np.random.default_rng(0).normal(size=(slate_count, candidate_count))
            min_microseconds = min(measure_microseconds_per_slate(policy, scores, slots) for _ in range(3))
            name = " ".join(map(str, policy.to_record().values()))
            print(f"| {name} | {candidate_count} | {slots} | {min_microseconds:.1f} |")


if __name__ == "__main__":
    main()
