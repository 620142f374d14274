"""Softmax for one slot, and Plackett-Luce, which repeats it over the remaining items."""

from dataclasses import KW_ONLY, dataclass, field
from typing import ClassVar, Literal

import numpy as np
from numpy import exp
from numpy.typing import ArrayLike

from truedraw.config_validation import validate_fraction, validate_positive
from truedraw.errors import ConfigurationError
from truedraw.policies.base import Policy, apply_explore_slots, reject_negative_scores
from truedraw.policies.reductions import (
    Floats,
    compute_max,
    compute_normalizer,
    distribute_mass,
    get_eligible_mask,
    select_top,
)

# If the largest logit is within this of 0, no shift is needed: nothing overflows, and the masses keep 14 digits.
_MAX_UNSHIFTED_LOGIT = 30.0


@dataclass(frozen=True)
class _SoftmaxBase(Policy):
    temperature: float
    epsilon: float = 0.0
    _: KW_ONLY
    transform: Literal["log"] | None = None
    explore_top: int | None = None

    # Set for each instance. `ClassVar` only excludes it from the dataclass fields.
    _temperature_array: ClassVar[Floats]

    def __post_init__(self) -> None:
        self._validate_setting("temperature", validate_positive)
        self._validate_setting("epsilon", validate_fraction)
        self._validate_limits("explore_top")
        if self.transform not in (None, "log"):
            raise ConfigurationError(f'transform must be "log" or None, got {self.transform!r}')
        # numpy would otherwise convert the temperature to an array for every request.
        object.__setattr__(self, "_temperature_array", np.array(self.temperature))

    def compute_logits(self, scores: ArrayLike) -> Floats:
        """Return the transformed scores divided by the temperature, shifted so that each row's maximum is 0."""
        with np.errstate(all="ignore"):
            return self._compute_logits(np.asarray(scores, dtype=np.float64))

    def _compute_logits(self, scores: Floats, max_unshifted_logit: float = 0.0) -> Floats:
        if self.transform == "log":
            # Where every remaining score is 0 they tie, so treat each as 1.
            scores = np.log(np.maximum(scores + (compute_max(scores) == 0), 0.0))
        max_score = compute_max(scores)
        if type(max_score) is float and -max_unshifted_logit < max_score / self.temperature < max_unshifted_logit:
            return scores / self._temperature_array
        logits = scores - max_score
        logits /= self._temperature_array
        return logits

    def compute_masses(self, scores: Floats, slot: int) -> Floats:
        if self.explore_top is not None:
            scores = select_top(scores, self.explore_top)
        masses = self._compute_logits(scores, _MAX_UNSHIFTED_LOGIT)
        exp(masses, masses)
        return self.mix_uniform(masses, scores) if self.epsilon else masses

    def mix_uniform(self, weights: Floats, scores: Floats) -> Floats:
        """Return (1 - epsilon) of the normalised softmax `weights`, plus epsilon over the eligible `scores`."""
        masses = weights * ((1 - self.epsilon) / compute_normalizer(weights))
        masses += distribute_mass(self.epsilon, get_eligible_mask(scores))
        return masses

    def validate_scores(self, scores: Floats) -> None:
        if self.transform == "log":
            reject_negative_scores(scores, 'transform="log"')


@dataclass(frozen=True)
class Softmax(_SoftmaxBase):
    """(1 - epsilon) softmax(score / temperature) + epsilon / K over the K eligible items. One slot.

    Attributes:
        temperature: Greater than 0. Lower values are closer to greedy.
        epsilon: The probability that is distributed uniformly, from 0 to 1.
        transform: "log" uses log(score), for click probabilities and bids. A score of 0 then gets only epsilon / K.
        explore_top: If set, only this many top items can be drawn, and K counts those.
    """

    kind: ClassVar[str] = "softmax"


@dataclass(frozen=True)
class PlackettLuce(_SoftmaxBase):
    """`Softmax` over the remaining items, slot by slot.

    Attributes:
        explore_slots: If set, slots from this position on take the top remaining item.
    """

    kind: ClassVar[str] = "plackett-luce"
    draws_slates: ClassVar[bool] = True

    explore_slots: int | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._validate_limits("explore_slots")

    def compute_masses(self, scores: Floats, slot: int) -> Floats:
        return super().compute_masses(apply_explore_slots(scores, slot, self.explore_slots), slot)

    def compute_weights(self, scores: Floats) -> Floats:
        """Return the unnormalised softmax of `scores`, before epsilon and the limits apply."""
        return exp(self._compute_logits(scores, _MAX_UNSHIFTED_LOGIT))

    def can_reuse_weights(self, slot: int) -> bool:
        """Return whether no limit applies at `slot`, so that the remaining items keep their earlier weights."""
        return self.explore_top is None and (self.explore_slots is None or slot < self.explore_slots)
