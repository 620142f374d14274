"""Stochastic ensembles and Thompson sampling."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, final

import numpy as np

from truedraw.config_validation import validate_non_negative, validate_positive
from truedraw.errors import ArgumentError, ConfigurationError
from truedraw.policies.base import Policy
from truedraw.policies.explicit import Explicit
from truedraw.policies.reductions import Floats, get_eligible_mask


@final
@dataclass(frozen=True)
class Ensemble(Policy):
    """The weighted mean of the distributions that `policy` gives for each member's scores. One slot.

    Scores have shape (members, K), or (n, members, K) for a batch. The propensity is the marginal probability over
    all members, and the record is that of `Explicit`. With `EpsilonGreedy(0)` and posterior samples as the members,
    this is Thompson sampling with an exact propensity.
    """

    kind: ClassVar[str] = Explicit.kind

    policy: Policy
    weights: Sequence[float] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.policy, Policy) or isinstance(self.policy, Ensemble):
            raise ConfigurationError(f"policy must be the members' policy, such as Softmax(1), got {self.policy!r}")
        if self.weights is not None:
            self._validate_setting("weights", _validate_weights)

    def compute_masses(self, scores: Floats, slot: int) -> Floats:
        member_probabilities = self.policy.compute_probabilities(scores, slot)
        masses: Floats
        if self.weights is None:
            masses = np.add.reduce(member_probabilities, -2)
        else:
            masses = np.asarray(self.weights) @ member_probabilities
        return masses

    def validate_scores(self, scores: Floats) -> None:
        member_count = scores.shape[-2]
        if not member_count:
            raise ArgumentError("an Ensemble needs the scores of at least one member")
        if self.weights is not None and member_count != len(self.weights):
            raise ArgumentError(
                f"the Ensemble has {len(self.weights)} weights, but the scores have {member_count} rows"
            )
        self.policy.validate_scores(scores)

    def compute_marginal(self, scores: Floats, slot: int) -> Floats:
        """Return the equivalent scores for `Explicit`: -inf where every member's score is -inf, else the marginal."""
        eligible_mask = np.logical_or.reduce(get_eligible_mask(scores), -2)
        return np.where(eligible_mask, self.compute_probabilities(scores, slot), -np.inf)

    def to_record(self) -> dict[str, Any]:
        return Explicit().to_record()


def _validate_weights(name: str, values: object) -> tuple[float, ...]:
    if not isinstance(values, Iterable):
        raise ConfigurationError(f"{name} must hold one number for each member, got {values!r}")
    weights = tuple(validate_non_negative(f"each of the {name}", value) for value in values)
    validate_positive(f"the sum of the {name}", sum(weights))
    return weights
