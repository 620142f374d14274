"""The epsilon-greedy policy."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

from truedraw.config_validation import validate_fraction
from truedraw.policies.base import Policy, apply_explore_slots
from truedraw.policies.reductions import Floats, compute_max, distribute_mass, get_eligible_mask, select_top


@dataclass(frozen=True)
class EpsilonGreedy(Policy):
    """epsilon / K for each of the K eligible items, plus 1 - epsilon split evenly over those with the top score.

    A slate repeats this over the remaining items.

    Attributes:
        epsilon: The exploration probability, from 0 to 1.
        explore_top: If set, only this many top remaining items can be drawn, and K counts those.
        explore_slots: If set, slots from this position on take the top remaining item.
    """

    kind: ClassVar[str] = "epsilon-greedy"
    draws_slates: ClassVar[bool] = True

    epsilon: float
    _: KW_ONLY
    explore_top: int | None = None
    explore_slots: int | None = None

    def __post_init__(self) -> None:
        self._validate_setting("epsilon", validate_fraction)
        self._validate_limits("explore_top", "explore_slots")

    def compute_masses(self, scores: Floats, slot: int) -> Floats:
        scores = select_top(apply_explore_slots(scores, slot, self.explore_slots), self.explore_top)
        masses = distribute_mass(1 - self.epsilon, scores == compute_max(scores))
        if self.epsilon:
            masses += distribute_mass(self.epsilon, get_eligible_mask(scores))
        return masses
