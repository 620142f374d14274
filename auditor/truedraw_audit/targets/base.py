"""The interface of a policy that can be evaluated on a batch, and functions that its implementations share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np

from truedraw_audit.core.arrays import Floats, Ints, Mask
from truedraw_audit.joins.batch import Batch
from truedraw_audit.joins.candidates import Candidates
from truedraw_audit.joins.slate_state import SlotPolicy
from truedraw_audit.joins.slot_distributions import PerRowDistribution, SlotDistribution
from truedraw_audit.targets.slate_probabilities import apply_pinned_slots

# The largest accepted difference between 1 and the sum of a user's probabilities.
SUM_TOLERANCE = 1e-3
# The only exclusion cause that adds no bias: full records are sampled independently of the draw.
LEAN = "lean"


@dataclass(frozen=True, eq=False)
class ObservedCatalog:
    """The items that the profile pass found in the log."""

    # Shape (item codes,).
    item_row_counts: Floats
    # The minimum and maximum number of eligible items in a row, or None if no row has that number.
    eligible_count_range: tuple[float, float] | None


class Target(ABC):
    # Whether `compute_conditionals` applies to slates, and whether `compute_marginals` and `compute_exposures` do.
    has_conditionals = True
    has_marginals = False
    # False if `SlotDistribution.distribution` is always None.
    has_full_distribution = True
    # Whether lean records are excluded, because the log has diversity rules and only full records have their groups.
    # Those without a rule are excluded too, so that the rest remain a random sample.
    requires_full_records = False

    @abstractmethod
    def compute_conditionals(self, batch: Batch) -> list[SlotDistribution]:
        """Return each slot's distribution, conditional on the logged items of the earlier slots."""

    def get_slot_policy(self, batch: Batch) -> SlotPolicy:
        """Return the rule that gives `compute_conditionals` on slates of full records, so that others can be drawn."""
        raise NotImplementedError

    def compute_marginals(self, batch: Batch) -> list[SlotDistribution]:
        """Return each slot's distribution, marginalized over the other slots."""
        raise NotImplementedError

    def compute_exposures(self, batch: Batch, row_indices: Ints, slots: Ints) -> Floats:
        """Return the probability at every slot of each logged item `batch.items[row_indices, slots]`.

        Returns:
            Shape (pairs, slots). A pinned item has probability 1 at its own slot, and an empty slot is all zeros.
        """
        items = batch.items[row_indices, slots]
        exposures = np.empty((len(items), batch.slot_count))
        for slot, slot_distribution in enumerate(self.compute_marginals(batch)):
            marginal = slot_distribution.distribution
            assert isinstance(marginal, PerRowDistribution)
            item_mask = marginal.candidates.items[row_indices] == items[:, None]
            exposures[:, slot] = marginal.probabilities[row_indices].sum(axis=1, where=item_mask)
        return apply_pinned_slots(exposures, batch, row_indices, slots)

    def get_exclusion_masks(self, batch: Batch) -> dict[str, Mask]:
        """Return, by cause, the rows that this policy can't evaluate. Their probabilities are finite but unused."""
        return {}

    def with_catalog(self, catalog: ObservedCatalog) -> Self:
        """Return this policy with anything that it derives from the log's items."""
        return self


def build_marginal_distribution(
    batch: Batch, slot: int, candidates: Candidates, probabilities: Floats
) -> SlotDistribution:
    """Wrap one slot's marginal `probabilities`, shape (rows, candidates)."""
    return batch.build_slot_distribution(slot, candidates, probabilities, candidates.scores)


def build_marginal_distributions(batch: Batch, candidates: Candidates, marginals: Floats) -> list[SlotDistribution]:
    """Wrap `marginals`, shape (slots, rows, candidates)."""
    return [build_marginal_distribution(batch, slot, candidates, marginals[slot]) for slot in range(batch.slot_count)]
