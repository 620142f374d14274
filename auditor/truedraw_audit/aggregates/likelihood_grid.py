"""The likelihood of the first slot's draws under other values of one setting of the logged policy."""

from dataclasses import dataclass, replace

import numpy as np

from truedraw.policies import Policy
from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.strata import StrataSample
from truedraw_audit.aggregates.weighted_batch import LOGGING_POLICY_INDEX, WeightedBatch
from truedraw_audit.core.arrays import Floats, Mask
from truedraw_audit.joins.candidates import gather_columns
from truedraw_audit.joins.slot_distributions import PerRowDistribution


@dataclass(frozen=True)
class FirstSlotSample:
    """The rows of `sample` whose first slot `policy` drew."""

    policy: Policy
    sample: StrataSample

    def select_rows(self, weighted_batch: WeightedBatch) -> tuple[PerRowDistribution, Mask] | None:
        """Return the first slot's distribution and the mask of the sampled rows, or None if there are none."""
        batch = weighted_batch.batch
        distribution = weighted_batch.get_distributions(LOGGING_POLICY_INDEX)[0].distribution
        sample_mask = np.zeros(len(batch), dtype=bool)
        for policy, row_indices in batch.policies:
            sample_mask[row_indices] = policy == self.policy
        sample_mask &= batch.drawn_mask[:, 0] & self.sample.get_mask(batch)
        if isinstance(distribution, PerRowDistribution) and sample_mask.any():
            return distribution, sample_mask
        return None


@dataclass(frozen=True)
class LikelihoodGridAggregator(Aggregator[Floats]):
    """The log-likelihood of `draws` with `setting` at each value of `grid`, shape (len(grid),)."""

    draws: FirstSlotSample
    setting: str
    grid: tuple[float, ...]

    def aggregate_batch(self, weighted_batch: WeightedBatch) -> Floats | None:
        if (selection := self.draws.select_rows(weighted_batch)) is None:
            return None
        distribution, sample_mask = selection
        scores = np.asfortranarray(distribution.remaining_scores[sample_mask])
        logged_columns = distribution.logged_item_columns[sample_mask]
        propensities = [
            gather_columns(self.build_policy(value).probabilities(scores), logged_columns, 0.0) for value in self.grid
        ]
        sample_weights = weighted_batch.batch.sample_weights[sample_mask]
        return np.asarray((sample_weights * np.log(np.maximum(propensities, 1e-12))).sum(axis=1))

    def build_policy(self, value: float) -> Policy:
        return replace(self.draws.policy, **{self.setting: value})
