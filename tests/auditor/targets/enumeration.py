"""Every slate of a request, with pins and a diversity rule, in plain Python."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Request:
    scores: dict
    slots: int
    pinned: dict = field(default_factory=dict)
    groups: dict = field(default_factory=dict)
    limits: dict = field(default_factory=dict)

    def list_eligible(self, prefix):
        placed_items = {*prefix, *self.pinned.values()}
        items = [item for item, score in self.scores.items() if item not in placed_items and score > -math.inf]
        placed_groups = [self.groups[item] for item in placed_items if self.groups.get(item)]
        max_count = self.limits.get("max_per_group", math.inf)
        items = [item for item in items if placed_groups.count(self.groups.get(item)) < max_count]
        recent_items = prefix[::-1][: self.limits.get("min_group_distance", 1) - 1]
        recent_groups = {self.groups[item] for item in recent_items if self.groups.get(item)}
        return [item for item in items if self.groups.get(item) not in recent_groups] or items

    def iter_slates(self, policy, prefix=(), propensities=()):
        """Yield every slate that `policy` can draw, with each slot's conditional probability."""
        slot = len(prefix)
        items = self.list_eligible(prefix)
        if slot in self.pinned:
            distribution = {self.pinned[slot]: 1.0}
        elif slot < self.slots and items:
            probabilities = policy.probabilities([self.scores[item] for item in items], slot)
            distribution = dict(zip(items, probabilities.tolist(), strict=True))
        else:
            later_items = [self.pinned[later_slot] for later_slot in sorted(self.pinned) if later_slot > slot]
            yield (*prefix, *later_items), (*propensities, *[1.0] * len(later_items))
            return
        for item, probability in distribution.items():
            if probability:
                yield from self.iter_slates(policy, (*prefix, item), (*propensities, probability))

    def enumerate_exposures(self, policy):
        exposures = defaultdict(lambda: np.zeros(self.slots))
        for slate, propensities in self.iter_slates(policy):
            for slot, item in enumerate(slate):
                exposures[item][slot] += math.prod(propensities)
        return exposures

    def build_record(self, policy, slate, propensities):
        record = {
            "v": 1,
            "type": "decision",
            "policy": policy.to_record(),
            "candidates": list(self.scores),
            "scores": [score if score > -math.inf else None for score in self.scores.values()],
            "slots": self.slots,
            "items": list(slate),
            "propensities": list(propensities),
            "pinned": sorted(map(slate.index, self.pinned.values())),
        }
        if self.limits:
            record |= {"v": 2, "groups": [self.groups[item] for item in self.scores], **self.limits}
        return record

    def sample_records(self, policy, count):
        slates = list(self.iter_slates(policy))
        probabilities = [math.prod(propensities) for _, propensities in slates]
        indices = np.random.default_rng(0).choice(len(slates), count, p=probabilities)
        return [
            self.build_record(policy, *slates[index]) | {"request_id": f"r{row}"} for row, index in enumerate(indices)
        ]
