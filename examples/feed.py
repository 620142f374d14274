"""Choose the best of three new rankers for a feed, from the plan through the SDK to the report.

python examples/feed.py DIRECTORY [--requests N] [--candidates K] [--seed N] writes two simulated logs and report.html
to DIRECTORY, and prints the audit's lifts beside the simulated truth. At the default size the logs take about 400 MB.
"""

import argparse
from pathlib import Path

import numpy as np

from truedraw import DecisionLogger, EpsilonGreedy, FileSink, PlackettLuce
from truedraw_audit import PolicyTarget, audit, plan
from truedraw_audit.simulation import World

GREEDY = EpsilonGreedy(0)
SLOT_COUNT = 20
EXPLORED_SLOT_COUNT = 6
# Each request's first candidate is a promotion, which is pinned to this slot.
PINNED_SLOT = 2
SELLER_COUNT = 40
PILOT_REQUEST_COUNT = 1_000
BATCH_SIZE = 500
# Each new model is a blend of the production scores and more accurate ones, which have this weight.
BLEND_WEIGHTS = {"model-a": 0.1, "model-b": 0.5, "model-c": -0.2}
CANDIDATE_POLICIES = [
    PlackettLuce(temperature, 0.02, explore_slots=EXPLORED_SLOT_COUNT) for temperature in (0.1, 0.2, 0.3, 0.5)
]
# The log says nothing about the slots that are not explored. `weighting` declares the position-based click model.
SCOPE = {"slots": EXPLORED_SLOT_COUNT, "weighting": "position-based"}


def write_log(world, sellers, policy, request_indices, log_directory):
    """Serve the requests with `policy` on the production scores, and log the simulated clicks."""
    with DecisionLogger(policy, FileSink(log_directory), surface="feed", salt="example") as log:
        for start in range(0, len(request_indices), BATCH_SIZE):
            indices = request_indices[start : start + BATCH_SIZE]
            candidates = world.candidate_ids[indices].tolist()
            decisions = log.decide_batch(
                world.request_ids[indices].tolist(),
                candidates,
                world.old_scores[indices],
                slots=SLOT_COUNT,
                pinned=[{PINNED_SLOT: items[0]} for items in candidates],
                groups=sellers[indices].tolist(),
                min_group_distance=2,
            )
            shown = [
                [items.index(item) for item in decision.items]
                for items, decision in zip(candidates, decisions, strict=True)
            ]
            clicks = world.draw_rewards(np.array(shown), seed=int(indices[0]), requests=indices)
            for row, slot in zip(*np.nonzero(clicks), strict=True):
                log.reward(decisions[row].request_id, 1.0, item=decisions[row].items[slot])


def build_target(world, name, scores):
    """Return the model served greedily. A real scoring function would call it on the requests' contexts."""
    scores_by_request = dict(zip(world.request_ids, scores, strict=True))
    return PolicyTarget(GREEDY, lambda requests: [scores_by_request[key] for key in requests.request_ids], name)


def compute_true_value(world, sellers, scores, slot_count):
    return world.value(GREEDY, scores, slots=slot_count, pinned={PINNED_SLOT: 0}, groups=sellers, min_group_distance=2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--requests", type=int, default=20_000, help="exploring requests")
    parser.add_argument("--candidates", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    pilot_directory = arguments.output_directory / "pilot"
    log_directory = arguments.output_directory / "logs"
    if pilot_directory.exists() or log_directory.exists():
        parser.error(f"{arguments.output_directory} already has logs; use an empty directory")

    world = World(
        arguments.seed,
        n=PILOT_REQUEST_COUNT + arguments.requests,
        candidates=arguments.candidates,
        position_decay=0.8,
    )
    sellers = world.assign_groups(SELLER_COUNT)
    model_scores = {
        name: (1 - weight) * world.old_scores + weight * world.new_scores for name, weight in BLEND_WEIGHTS.items()
    }
    targets = {name: build_target(world, name, scores) for name, scores in model_scores.items()}

    # 1. Log the greedy production ranker, and plan for the model that differs most from it.
    write_log(world, sellers, GREEDY, np.arange(PILOT_REQUEST_COUNT), pilot_directory)
    logging_plan = plan(
        pilot_directory,
        targets["model-b"],
        settings=CANDIDATE_POLICIES,
        lift="25%",
        per_day=arguments.requests,
        days=1,
        max_cost="80%",
        **SCOPE,
    )
    print(logging_plan, end="\n\n")
    if logging_plan.recommended is None:
        raise SystemExit("no candidate policy is within the plan's limits; raise --requests")

    # 2. Explore as planned. The plan's first setting is the current policy.
    policy = CANDIDATE_POLICIES[logging_plan.settings.index(logging_plan.recommended) - 1]
    write_log(world, sellers, policy, np.arange(PILOT_REQUEST_COUNT, world.n), log_directory)

    # 3. Compare the models with the greedy production ranker.
    report = audit(log_directory, list(targets.values()), baseline="greedy", **SCOPE)
    report.raise_on_failure()
    (arguments.output_directory / "report.html").write_text(report.to_html(), encoding="utf-8")
    print(report.summary, end="\n\n")

    slot_counts = (EXPLORED_SLOT_COUNT, SLOT_COUNT)
    baseline_values = np.array([compute_true_value(world, sellers, world.old_scores, count) for count in slot_counts])
    print("model    rank  estimated      low     high     true  true on all slots")
    for target in report.targets:
        values = np.array([compute_true_value(world, sellers, model_scores[target.name], n) for n in slot_counts])
        lift = target.relative_lift
        lifts = (lift.value, lift.low, lift.high, *(values / baseline_values - 1))
        print(f"{target.name}  {target.rank:4}  ", "  ".join(f"{value:+7.1%}" for value in lifts))


if __name__ == "__main__":
    main()
