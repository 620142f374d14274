"""Join a JSON Lines log with a scores file and print IPS for a softmax target, with no checks.

With --rewarded-only, the weight of a decision with zero reward is not computed, since IPS doesn't need it.
"""

import math
import sys
from pathlib import Path

import orjson


def estimate_ips(log_path, scores_path, temperature, rewarded_only):
    decisions = {}
    rewards = {}
    weighted_reward_sum = 0.0
    with log_path.open("rb") as lines:
        for record in map(orjson.loads, lines):
            if record["type"] == "decision":
                decisions[record["request_id"]] = record["items"][0], record["propensities"][0]
            elif record["type"] == "reward":
                rewards[record["request_id"]] = record["value"]
    with scores_path.open("rb") as lines:
        for record in map(orjson.loads, lines):
            if (reward := rewards.get(record["request_id"], 0.0)) or not rewarded_only:
                item, propensity = decisions[record["request_id"]]
                exp_scores = [math.exp(score / temperature) for score in record["scores"]]
                weighted_reward_sum += (
                    reward * exp_scores[record["candidates"].index(item)] / sum(exp_scores) / propensity
                )
    return weighted_reward_sum / len(decisions)


print(estimate_ips(Path(sys.argv[1]), Path(sys.argv[2]), float(sys.argv[3]), "--rewarded-only" in sys.argv))
