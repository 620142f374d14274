"""The base class of the policies."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from truedraw.config_validation import validate_count
from truedraw.errors import ArgumentError
from truedraw.policies.reductions import Floats, compute_normalizer, select_top


@dataclass(frozen=True)
class Policy(ABC):
    """A mapping from scores to the probability of each item. Policies are immutable, hashable and picklable."""

    kind: ClassVar[str]
    """The policy's name in a record."""

    draws_slates: ClassVar[bool] = False
    """Whether the policy can draw more than one slot."""

    def probabilities(self, scores: ArrayLike, slot: int = 0) -> Floats:
        """Return the distribution over the remaining items at `slot`.

        Args:
            scores: Shape (K,) for one request, or (n, K) for a batch. -inf marks an item that is ineligible, already
                drawn, or padding. The scores are not validated.
            slot: The position from 0, counting pinned slots.

        Returns:
            Probabilities with the shape of `scores`. A row with no eligible item is all zeros.
        """
        with np.errstate(all="ignore"):
            return self.compute_probabilities(np.asarray(scores, dtype=np.float64), slot)

    def compute_probabilities(self, scores: Floats, slot: int) -> Floats:
        """Return `probabilities(scores, slot)`, for a caller that has already disabled numpy's warnings."""
        explore_slots: int | None = getattr(self, "explore_slots", None)
        if scores.ndim == 2 and scores.shape[1] > 1 and explore_slots is not None and slot >= explore_slots:
            # Only the top item is eligible, so the formula needn't be evaluated for the others.
            top_cells = np.arange(len(scores))[:, None], scores.argmax(axis=1, keepdims=True)
            probabilities = np.zeros_like(scores)
            probabilities[top_cells] = self.compute_probabilities(scores[top_cells], slot)
            return probabilities
        masses = self.compute_masses(scores, slot)
        masses /= compute_normalizer(masses)
        return masses

    @abstractmethod
    def compute_masses(self, scores: Floats, slot: int) -> Floats:
        """Return a new array of unnormalised probabilities along the last axis of `scores`."""

    def count_reachable(self, draw_count: int) -> int | None:
        """Return how many of the top items `draw_count` successive draws can reach, or None if they can reach any."""
        explore_top: int | None = getattr(self, "explore_top", None)
        return None if explore_top is None else explore_top + draw_count - 1

    def validate_scores(self, scores: Floats) -> None:  # noqa: B027 - most policies accept any score
        """Raise `ArgumentError` if `scores`, of one request or a batch, are outside the policy's domain."""

    def to_record(self) -> dict[str, Any]:
        """Return the `policy` object of a decision record: the kind, and each setting that differs from its default."""
        settings = {
            field.name: value for field in fields(self) if (value := getattr(self, field.name)) != field.default
        }
        return {"kind": self.kind, **settings}

    def _validate_setting(self, name: str, validate: Callable[[str, Any], object]) -> None:
        """Replace the field `name` with the built-in value that `validate` returns for it."""
        object.__setattr__(self, name, validate(name, getattr(self, name)))

    def _validate_limits(self, *names: str) -> None:
        for name in names:
            if getattr(self, name) is not None:
                self._validate_setting(name, validate_count)


def apply_explore_slots(scores: Floats, slot: int, explore_slots: int | None) -> Floats:
    """Return `scores`, with only the highest left eligible if `slot >= explore_slots`."""
    return scores if explore_slots is None or slot < explore_slots else select_top(scores, 1)


def reject_negative_scores(scores: Floats, policy_description: str) -> None:
    if scores.size and scores.item(scores.argmin()) < 0:
        negative_scores = scores[(scores < 0) & (scores > -np.inf)]
        if negative_scores.size:
            raise ArgumentError(
                f"scores must not be negative with {policy_description}, got {negative_scores[0]}; "
                "-inf marks an ineligible item"
            )
