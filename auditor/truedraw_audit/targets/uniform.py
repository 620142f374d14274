"""The uniform distribution over the eligible items."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from truedraw.policies import EpsilonGreedy
from truedraw_audit.core.arrays import Floats, Ints, Mask
from truedraw_audit.joins.batch import Batch
from truedraw_audit.joins.candidates import PADDING_ITEM
from truedraw_audit.joins.slate_state import SlotPolicy
from truedraw_audit.joins.slot_distributions import SharedDistribution, SlotDistribution
from truedraw_audit.targets.base import LEAN, ObservedCatalog, Target
from truedraw_audit.targets.score_policy import ScorePolicy

_UNIFORM_OVER_CANDIDATES = ScorePolicy(EpsilonGreedy(1.0))


@dataclass(frozen=True, eq=False)
class UniformPolicy(Target):
    # The number of eligible items in a row that doesn't log it.
    item_count: int | None = None
    # Shape (1, item codes). Set only if the log is consistent with one set of eligible items for all rows.
    shared_probabilities: Floats | None = None
    requires_full_records: bool = False

    has_marginals = True

    def with_catalog(self, catalog: ObservedCatalog) -> Self:
        min_count, max_count = catalog.eligible_count_range or (self.item_count or 0, self.item_count or 0)
        logged_mask = catalog.item_row_counts > 0
        logged_mask[PADDING_ITEM] = False
        has_constant_count = min_count == max_count == (self.item_count or max_count)
        if has_constant_count and 0 < logged_mask.sum() <= max_count:
            return replace(self, shared_probabilities=logged_mask[None, :] / max_count)
        return self

    def compute_conditionals(self, batch: Batch) -> list[SlotDistribution]:
        if batch.candidates is not None:
            return _UNIFORM_OVER_CANDIDATES.compute_conditionals(batch)
        remaining_counts = self._get_eligible_counts(batch)[:, None] - batch.prior_draw_counts
        probabilities = np.where(
            remaining_counts > 0, batch.drawn_mask / np.maximum(remaining_counts, 1), batch.items == PADDING_ITEM
        )
        deterministic_mask = batch.pinned_mask | (np.isnan(batch.n_eligible)[:, None] & ~batch.drawn_mask)
        probabilities = np.where(deterministic_mask, 1.0, probabilities)
        if self.shared_probabilities is not None and batch.slot_count == 1 and batch.drawn_mask.all():
            distribution = SharedDistribution(self.shared_probabilities, np.zeros(len(batch), dtype=np.intp))
            return [SlotDistribution(probabilities[:, 0], distribution)]
        return [SlotDistribution(probabilities[:, slot]) for slot in range(batch.slot_count)]

    def get_slot_policy(self, batch: Batch) -> SlotPolicy:
        return _UNIFORM_OVER_CANDIDATES.get_slot_policy(batch)

    def compute_marginals(self, batch: Batch) -> list[SlotDistribution]:
        return _UNIFORM_OVER_CANDIDATES.compute_marginals(batch)

    def compute_exposures(self, batch: Batch, row_indices: Ints, slots: Ints) -> Floats:
        return _UNIFORM_OVER_CANDIDATES.compute_exposures(batch, row_indices, slots)

    def get_exclusion_masks(self, batch: Batch) -> dict[str, Mask]:
        if self.requires_full_records and batch.candidates is None:
            return {LEAN: np.ones(len(batch), dtype=bool)}
        return {"no-count": ~(self._get_eligible_counts(batch) >= batch.drawn_mask.sum(axis=1))}

    def _get_eligible_counts(self, batch: Batch) -> Floats:
        return np.where(np.isnan(batch.n_eligible), self.item_count or np.nan, batch.n_eligible)
