"""Slate weightings: how the per-slot probability ratios of a slate become importance weights.

To add one, subclass `Weighting` and list an instance in `WEIGHTINGS`. The options, the JSON schemas and the reports
take their choices from there.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from truedraw_audit.core.arrays import Floats, Ints

# Far above any usable weight, and small enough that its cube is finite.
MAX_WEIGHT = 1e100


@dataclass(frozen=True)
class SlateCapabilities:
    """What a log and a target provide for weighting slates."""

    # The target's probability of each item, given the items in the earlier slots.
    has_conditionals: bool
    # Both policies' probabilities of each item at each slot, whatever the other slots hold.
    has_marginals: bool
    # Whether some reward belongs to a slate and to none of its slots.
    has_unattributed_rewards: bool
    # Whether a row is a whole slate, and not one position of it.
    has_whole_slates: bool = True


@dataclass(frozen=True)
class Weighting(ABC):
    """A weight formula with the click model that makes it unbiased."""

    name: ClassVar[str]
    # The click model, as a clause that can follow "if". None where the weights hold for any reward.
    assumption: ClassVar[str | None] = None
    # The fraction of the logging policy's reward that a lift must exceed, to allow for an inexact assumption.
    margin: ClassVar[float] = 0.0
    # Whether the ratios are of marginal (item-at-position) probabilities, and not of conditional ones.
    uses_marginals: ClassVar[bool] = False
    # Whether a ratio depends on an item's probabilities at all evaluated slots, so that no slot has its own estimate.
    pools_slots: ClassVar[bool] = False
    # Whether support is measured on a sample of the rows, which may miss a segment.
    samples_support: ClassVar[bool] = False
    # Whether `ESTIMATORS` apply. If not, there is no reward model, and both sides of a lift need this weighting.
    has_standard_estimators: ClassVar[bool] = True

    @abstractmethod
    def compute_weights(self, ratios: Floats) -> Floats:
        """Return the importance weight of each slot's reward.

        Args:
            ratios: The target's probability (or exposure) of each logged item over the logging policy's, shape
                (rows, slots).

        Returns:
            Weights of shape (rows, slots), possibly a read-only view.
        """

    def get_last_weighted_slots(self, slot_count: int) -> Ints:
        """Return, for each slot, the last slot whose ratio enters its weight, shape (slots,)."""
        return np.arange(slot_count)

    def find_obstacle(self, capabilities: SlateCapabilities) -> str | None:
        """Return why these weights can't be computed, or None if they can."""
        if self.uses_marginals and not capabilities.has_marginals:
            return (
                f"{self.name} weights need full records, and both the logging policy and the target must be "
                "greedy, epsilon-greedy, softmax or Plackett-Luce"
            )
        if not self.uses_marginals and not capabilities.has_conditionals:
            return (
                f"{self.name} weights need each item's probability given the earlier slots, which a flat log with "
                "positions and a table by position lack; omit --weighting, or pass --weighting item-position"
            )
        return None


class PrefixWeighting(Weighting):
    """The product of the ratios up to each slot: the cascade estimator (McInerney et al., 2020)."""

    name = "prefix"
    assumption = "a slot's reward does not depend on the slots below it"

    def compute_weights(self, ratios: Floats) -> Floats:
        return compute_prefix_products(ratios)


class WholeSlateWeighting(Weighting):
    """The product of all the ratios of a slate: inverse propensity scoring with the slate as the action."""

    name = "whole-slate"

    def compute_weights(self, ratios: Floats) -> Floats:
        return np.broadcast_to(compute_prefix_products(ratios)[:, -1:], ratios.shape)

    def get_last_weighted_slots(self, slot_count: int) -> Ints:
        return np.full(slot_count, slot_count - 1)


class ItemPositionWeighting(Weighting):
    """Each slot's ratio of marginal probabilities: the item-position estimator (Li et al., 2018)."""

    name = "item-position"
    assumption = "a slot's reward depends on its own item alone"
    margin = 0.05
    uses_marginals = True

    def compute_weights(self, ratios: Floats) -> Floats:
        return ratios

    def find_obstacle(self, capabilities: SlateCapabilities) -> str | None:
        if capabilities.has_marginals and capabilities.has_unattributed_rewards:
            return f"{self.name} weights can't attribute rewards that name no drawn item"
        return super().find_obstacle(capabilities)


@dataclass(frozen=True)
class PositionBasedWeighting(ItemPositionWeighting):
    """Each item's ratio of exposures: its probabilities at all slots, weighted by the slots' examination."""

    name = "position-based"
    assumption = "a slot's reward is its item's appeal times a factor that depends on the slot alone"
    # `PositionBasedFit.compute_margin` grows with the change instead.
    margin = 0.0
    pools_slots = True
    samples_support = True
    has_standard_estimators = False

    # One positive value for each slot: the user's examination curve, or else a first approximation of it.
    reference_curve: tuple[float, ...] = ()
    is_curve_given: bool = False

    def compute_exposures(self, slot_probabilities: Floats) -> Floats:
        """Return the exposure of each item, given its probability at each slot, shape (items, slots)."""
        exposures: Floats = np.einsum(
            "ik,k->i", slot_probabilities, self.reference_curve[: slot_probabilities.shape[1]]
        )
        return exposures

    def compute_exposure_ratios(self, slot_probabilities: Floats, logging_slot_probabilities: Floats) -> Floats:
        """Return each item's exposure over that under the logging policy, with 1 for an empty slot."""
        logging_exposures = self.compute_exposures(logging_slot_probabilities)
        ratios = self.compute_exposures(slot_probabilities) / np.maximum(logging_exposures, 1 / MAX_WEIGHT)
        return np.where(logging_exposures > 0, ratios, 1.0)

    def find_obstacle(self, capabilities: SlateCapabilities) -> str | None:
        if not capabilities.has_whole_slates:
            return (
                f"{self.name} weights need full records of whole slates, which a flat log with positions lacks; pass "
                "--weighting item-position"
            )
        return super().find_obstacle(capabilities)


def compute_prefix_products(ratios: Floats) -> Floats:
    """Return the cumulative product of `ratios` (rows, slots) along the slots, capped at `MAX_WEIGHT`."""
    products = ratios.copy("F")
    for slot in range(1, ratios.shape[1]):
        products[:, slot] = np.minimum(products[:, slot - 1] * products[:, slot], MAX_WEIGHT)
    return products


PREFIX = PrefixWeighting()
WHOLE_SLATE = WholeSlateWeighting()
ITEM_POSITION = ItemPositionWeighting()
# It has no curve: `attach_reference_curve` returns the instance for a log.
POSITION_BASED_WEIGHTING = PositionBasedWeighting()

WEIGHTINGS: dict[str, Weighting] = {
    weighting.name: weighting for weighting in (PREFIX, WHOLE_SLATE, ITEM_POSITION, POSITION_BASED_WEIGHTING)
}


def list_weightings_by_assumption() -> list[Weighting]:
    """Return the weightings from the weakest assumption to the strongest, which needs the least data."""
    return sorted(
        WEIGHTINGS.values(), key=lambda weighting: (weighting.assumption is not None, weighting.uses_marginals)
    )
