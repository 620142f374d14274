"""Compare the CPU time of a plan with that of an audit, on a feed of 500 candidates and 20 slots.

python -m benchmarks.feed_planning [--requests N]
"""

import argparse
import tempfile
import time
from pathlib import Path

from benchmarks.processes import validate_result
from truedraw import EpsilonGreedy, PlackettLuce
from truedraw_audit import PolicyTarget, audit, plan
from truedraw_audit.simulation import World

EXPLORED_SLOT_COUNT = 6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=20_000)
    request_count = parser.parse_args().requests

    world = World(1, n=request_count, candidates=500, position_decay=0.8)
    policy = PlackettLuce(0.3, 0.02, explore_slots=EXPLORED_SLOT_COUNT)
    log = world.serve(policy, slots=20, pinned={2: 0}, groups=world.assign_groups(40), min_group_distance=2)
    scores = dict(zip(world.request_ids, (world.old_scores + world.new_scores) / 2, strict=True))
    target = PolicyTarget(EpsilonGreedy(0), lambda requests: [scores[key] for key in requests.request_ids], "new")
    weighting = "position-based"
    with tempfile.TemporaryDirectory() as directory:
        path = log.write(Path(directory) / "log.jsonl")
        commands = {
            "audit, declared": lambda: audit(path, target, slots=EXPLORED_SLOT_COUNT, weighting=weighting, workers=1),
            "plan, declared": lambda: plan(
                path, target, lift="25%", slots=EXPLORED_SLOT_COUNT, weighting=weighting, workers=1
            ),
            "plan, all weightings": lambda: plan(path, target, lift="25%", workers=1),
        }
        for name, run_command in commands.items():
            start_time = time.process_time()
            result = run_command()
            seconds = time.process_time() - start_time
            validate_result(result.to_json())
            print(f"{name}: {seconds:.1f} s. {result.summary} {result.next_step}", flush=True)


if __name__ == "__main__":
    main()
