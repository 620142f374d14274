"""Logs with known policy values, and plain-Python reference policies that compute those values."""

import math
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from truedraw_audit import audit


def build_softmax(temperature, epsilon=0.0):
    def compute_probabilities(scores):
        masses = {item: math.exp(score / temperature) for item, score in scores.items()}
        total_mass = sum(masses.values())
        return {item: (1 - epsilon) * mass / total_mass + epsilon / len(scores) for item, mass in masses.items()}

    return compute_probabilities


def build_epsilon_greedy(epsilon):
    def compute_probabilities(scores):
        top_items = [item for item, score in scores.items() if score == max(scores.values())]
        return {item: epsilon / len(scores) + (1 - epsilon) * (item in top_items) / len(top_items) for item in scores}

    return compute_probabilities


@dataclass(frozen=True)
class Request:
    scores: dict
    new_scores: dict
    slots: int = 1
    pinned: dict = field(default_factory=dict)

    def iter_slates(self, policy, scores, prefix=(), propensities=()):
        """Yield every slate in the support of `policy`, with each slot's probability given the earlier slots."""
        excluded_items = {*prefix, *self.pinned.values()}
        remaining_scores = {item: score for item, score in scores.items() if item not in excluded_items}
        if len(prefix) in self.pinned:
            distribution = {self.pinned[len(prefix)]: 1.0}
        elif len(prefix) < self.slots and remaining_scores:
            distribution = policy(remaining_scores)
        else:
            yield list(prefix), list(propensities)
            return
        for item, probability in distribution.items():
            if probability:
                yield from self.iter_slates(policy, scores, (*prefix, item), (*propensities, probability))


def compute_true_value(requests, policy, reward_function, use_new_scores=False):
    """`reward_function` maps a slate to its expected rewards by item. The key None is an unattributed reward."""
    values = []
    for request in requests:
        slates = request.iter_slates(policy, request.new_scores if use_new_scores else request.scores)
        values.append(
            sum(math.prod(propensities) * sum(reward_function(slate).values()) for slate, propensities in slates)
        )
    return np.mean(values)


@dataclass(frozen=True)
class EnumeratedLog:
    """A log of every slate, weighted by its probability, with its expected reward. Unbiased estimates are exact."""

    records: list
    requests_by_id: dict

    @classmethod
    def from_requests(cls, requests, policy, policy_record, reward_function, lean=False):
        records = []
        requests_by_id = {}
        for request in requests:
            for slate, propensities in request.iter_slates(policy, request.scores):
                request_id = f"r{len(requests_by_id)}"
                requests_by_id[request_id] = request
                decision = {
                    "items": slate,
                    "propensities": propensities,
                    "slots": request.slots,
                    "policy": policy_record,
                    "sample_weight": 1e9 * math.prod(propensities),
                    "pinned": sorted(request.pinned),
                    "n_eligible": len(set(request.scores) - set(request.pinned.values())),
                }
                if not lean:
                    decision |= {"candidates": list(request.scores), "scores": list(request.scores.values())}
                records.append({"v": 1, "type": "decision", "request_id": request_id, **decision})
                records += [
                    {"v": 1, "type": "reward", "request_id": request_id, "item": item, "value": value}
                    for item, value in reward_function(slate).items()
                ]
        return cls(records, requests_by_id)

    def build_new_scores(self):
        rows = [
            (request_id, item, score)
            for request_id, request in self.requests_by_id.items()
            for item, score in request.new_scores.items()
        ]
        return pd.DataFrame(rows, columns=["request_id", "item_id", "score"])

    def audit_target(self, target, **options):
        return audit(pd.DataFrame(self.records), target, force=True, workers=1, **options).targets[0]


def build_three_item_log(row_count=10_000, seed=0, logger=(0.6, 0.3, 0.1), rates=(0.1, 0.2, 0.4)):
    """Return a flat log of the items 0, 1 and 2, with the propensities `logger` and the click rates `rates`."""
    rng = np.random.default_rng(seed)
    items = rng.choice(3, row_count, p=logger)
    clicks = rng.random(row_count) < np.take(rates, items)
    return pd.DataFrame({"item": items, "propensity": np.take(logger, items), "reward": clicks * 1.0})


def build_item_table(column, values):
    return pd.DataFrame({"item_id": range(len(values)), column: values})
