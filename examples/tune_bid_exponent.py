"""Tune the exponent in the ranking score pCTR * bid ** exponent for revenue, under a guardrail on clicks.

python examples/tune_bid_exponent.py DIRECTORY [--seed N] writes a simulated ad log and an HTML report to DIRECTORY, and
prints the audit's estimates beside the simulated truth. A click pays its bid, and bids don't react to the ranking.
"""

import argparse
from datetime import UTC
from pathlib import Path

import numpy as np

from truedraw import DecisionLogger, EpsilonGreedy, FileSink, Softmax
from truedraw_audit import PolicyTarget, audit
from truedraw_audit.simulation import World

GREEDY = EpsilonGreedy(0)
PRODUCTION_EXPONENT = 0.2
EXPONENTS = [0.0, 0.4, 0.6, 0.8, 1.0, 1.5, 2.0]
CLICK_TOLERANCE = 0.15


def compute_scores(pctr, bids, exponent):
    return pctr * bids**exponent


def write_log(world, bids, log_directory):
    """Log production's draws through the SDK, with the rewards `click` and `revenue`."""
    scores = compute_scores(world.click_rates, bids, PRODUCTION_EXPONENT)
    click_mask = np.random.default_rng([world.seed, 1]).random(bids.shape) < world.click_rates
    policy = Softmax(1.0, transform="log")
    with DecisionLogger(policy, FileSink(log_directory), surface="ads", salt=f"example-{world.seed}") as log:
        for index, (request_id, ads) in enumerate(zip(world.request_ids, world.candidate_ids.tolist(), strict=True)):
            features = {"pctr": world.click_rates[index], "bid": bids[index]}
            timestamp = world.times[index].item().replace(tzinfo=UTC)
            ad = log.decide(request_id, ads, scores[index], features=features, timestamp=timestamp).item
            if click_mask[index, ads.index(ad)]:
                log.reward(request_id, 1, item=ad, name="click", timestamp=timestamp)
                log.reward(request_id, bids[index, ads.index(ad)], item=ad, name="revenue", timestamp=timestamp)


def create_target(exponent):
    """Return the policy that ranks by the logged features with `exponent`, without exploration."""

    def score_requests(requests):
        return [
            compute_scores(np.array(features["pctr"]), np.array(features["bid"]), exponent)
            for features in requests.features
        ]

    return PolicyTarget(GREEDY, score_requests, name=f"exponent-{exponent:g}")


def compute_true_values(world, bids, exponent):
    """Return the expected revenue and clicks per request of ranking with `exponent`."""
    probabilities = GREEDY.probabilities(compute_scores(world.click_rates, bids, exponent))
    expected_clicks = probabilities * world.click_rates
    return np.array([(expected_clicks * bids).sum(), expected_clicks.sum()]) / world.n


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    log_directory = arguments.directory / "logs"
    if log_directory.exists():
        parser.error(f"{log_directory} already exists; choose another directory")

    world = World(arguments.seed, n=20_000, candidates=4, catalogue=24, click_rate=0.15)
    bids = np.random.default_rng([arguments.seed, 0]).lognormal(0, 0.7, world.click_rates.shape).round(3)
    write_log(world, bids, log_directory)

    # The intervals hold for the whole grid together, so the winner's lower bound allows for its selection.
    report = audit(
        log_directory,
        [create_target(exponent) for exponent in EXPONENTS],
        baseline="production=greedy",
        metrics=["revenue", f"click:guardrail={CLICK_TOLERANCE:.0%}"],
        title="The exponent on the bid",
    ).raise_on_failure()
    report.to_html(arguments.directory / "report.html")

    baseline_values = compute_true_values(world, bids, PRODUCTION_EXPONENT)
    columns = "".join(f"{column:>9}" for column in ("revenue", "low", "high", "truth", "click", "low", "high", "truth"))
    print(f"exponent{columns}  recommendation")
    for exponent, target in zip(EXPONENTS, report.targets, strict=True):
        true_lifts = compute_true_values(world, bids, exponent) / baseline_values - 1
        lifts = []
        for metric, true_lift in zip(target.metrics, true_lifts, strict=True):
            lifts += [metric.relative_lift.value, metric.relative_lift.low, metric.relative_lift.high, true_lift]
        print(f"{exponent:<8g}{''.join(f'{lift:>+9.1%}' for lift in lifts)}  {target.recommendation}")
    print(report.summary)


if __name__ == "__main__":
    main()
