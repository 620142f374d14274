"""The logging policy, from the propensities, policy and scores in its records."""

import numpy as np

from truedraw_audit.core.arrays import Floats, Ints
from truedraw_audit.joins.batch import Batch
from truedraw_audit.joins.slate_state import SlotPolicy
from truedraw_audit.joins.slot_distributions import SlotDistribution
from truedraw_audit.targets.base import Target, build_marginal_distributions
from truedraw_audit.targets.slate_probabilities import (
    compute_logging_marginals,
    compute_slate_exposures,
    refine_dominant_items,
)


class LoggingPolicy(Target):
    has_marginals = True

    def compute_conditionals(self, batch: Batch) -> list[SlotDistribution]:
        recomputed = batch.recomputed_distributions
        return [
            SlotDistribution(batch.propensities[:, slot], recomputed[slot].distribution if recomputed else None)
            for slot in range(batch.slot_count)
        ]

    def get_slot_policy(self, batch: Batch) -> SlotPolicy:
        policy = batch.logged_slot_policy
        assert policy is not None
        return policy

    def compute_marginals(self, batch: Batch) -> list[SlotDistribution]:
        assert batch.candidates is not None
        marginals = np.empty((batch.slot_count, *batch.candidates.scores.shape))
        for policy, row_indices in batch.policies:
            assert policy is not None
            marginals[:, row_indices] = compute_logging_marginals(policy, batch, row_indices)
        distributions = build_marginal_distributions(batch, batch.candidates, marginals)
        return refine_dominant_items(batch, distributions, self.compute_exposures)

    def compute_exposures(self, batch: Batch, row_indices: Ints, slots: Ints) -> Floats:
        assert batch.candidates is not None
        exposures = np.empty((len(row_indices), batch.slot_count))
        for policy, policy_rows in batch.policies:
            assert policy is not None
            pair_mask = np.isin(row_indices, np.arange(len(batch))[policy_rows])
            exposures[pair_mask] = compute_slate_exposures(
                policy, batch, batch.candidates, row_indices[pair_mask], slots[pair_mask]
            )
        return exposures
