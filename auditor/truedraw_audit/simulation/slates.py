"""A vectorized equivalent of the SDK's draw."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from truedraw import draw
from truedraw.argument_validation import validate_pinned
from truedraw.diversity import NO_GROUP, NO_LIMIT, DiversityRule, GroupTracker
from truedraw.group_validation import validate_limits
from truedraw.policies import Policy
from truedraw.policies.reductions import Floats

type Indices = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class SlateRules:
    """The pinned slots and the diversity rule of n requests, as in `DecisionLogger.decide`."""

    # Maps a slot to the index of the candidate that is pinned there in every request.
    pinned: Mapping[int, int] = field(default_factory=dict)
    # (n, K) codes from 0, or -1 for a candidate with no group.
    groups: Indices | None = None
    max_per_group: int | None = None
    min_group_distance: int | None = None

    @property
    def limits(self) -> dict[str, int]:
        """The limits that are set, by name."""
        return validate_limits(self.groups, self.max_per_group, self.min_group_distance)

    def build_diversity_rule(self, slots: int) -> DiversityRule | None:
        limits = self.limits
        if self.groups is None:
            return None
        pinned_groups = np.full((len(self.groups), slots), NO_GROUP)
        pinned_groups[:, list(self.pinned)] = self.groups[:, list(self.pinned.values())]
        return DiversityRule(
            groups=self.groups,
            pinned_groups=pinned_groups,
            max_per_group=limits.get("max_per_group", NO_LIMIT),
            min_group_distance=limits.get("min_group_distance", 1),
        )


def draw_slates(
    policy: Policy, scores: Floats, slots: int, seeds: NDArray[np.uint64], rules: SlateRules | None = None
) -> tuple[Indices, Floats]:
    """Draw the slates that `DecisionLogger` would draw from `seeds` (n,) for `scores` (n, K).

    Returns:
        The candidate indices (n, slots), with -1 where no candidate remains, and their propensities (n, slots).

    Raises:
        ValueError: `policy` can't draw that many slots, or `rules` are invalid.
    """
    rules = rules or SlateRules()
    pinned_indices = list(rules.pinned.values())
    validate_pinned(rules.pinned, slots, policy)
    if not all(0 <= index < scores.shape[1] and (scores[:, index] > -np.inf).all() for index in pinned_indices):
        raise ValueError(f"pinned must hold indices of candidates that every request has, got {rules.pinned!r}")
    rule = rules.build_diversity_rule(slots)
    tracker = rule and GroupTracker(rule)
    row_indices = np.arange(len(scores))
    remaining_scores = scores.copy()
    remaining_scores[:, pinned_indices] = -np.inf
    chosen = np.empty((len(scores), slots), dtype=np.intp)
    propensities = np.ones((len(scores), slots))
    for slot in range(slots):
        if slot in rules.pinned:
            chosen[:, slot] = rules.pinned[slot]
            continue
        eligible_scores = tracker.mask_scores(remaining_scores, slot) if tracker else remaining_scores
        probabilities = policy.probabilities(eligible_scores, slot)
        cumulative = probabilities.cumsum(axis=1)
        # Rounding can leave the total below the uniform variate; the last item with positive probability is then drawn.
        uniforms = np.minimum(draw.compute_uniform(seeds, slot), np.nextafter(cumulative[:, -1], 0))
        item_indices = (cumulative > uniforms[:, None]).argmax(axis=1)
        chosen[:, slot] = np.where(cumulative[:, -1] > 0, item_indices, -1)
        propensities[:, slot] = probabilities[row_indices, item_indices]
        remaining_scores[row_indices, item_indices] = -np.inf
        if rule and tracker:
            # A row that drew nothing has no later draw, so the group that it adds has no effect.
            tracker.add_draw(slot, rule.groups[row_indices, item_indices, None])
    if not rules.pinned:
        return chosen, propensities
    # If the candidates ran out before its slot, a pinned item takes the next position.
    order = np.argsort(chosen < 0, axis=1, kind="stable")
    return np.take_along_axis(chosen, order, axis=1), np.take_along_axis(propensities, order, axis=1)
