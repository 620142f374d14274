"""Draw residuals by item, which show whether draws depend on an item's mean score beyond their record's score."""

from dataclasses import dataclass

import numpy as np

from truedraw.policies import Policy
from truedraw_audit.aggregates.accumulators import KeyedSums
from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.likelihood_grid import FirstSlotSample
from truedraw_audit.aggregates.weighted_batch import WeightedBatch

# The variance between this many groups of users is valid even if draws are correlated within a user.
USER_GROUP_COUNT = 32
# A larger catalog is subsampled, which bounds the state.
_MAX_ITEMS = 30_000


@dataclass(frozen=True)
class ScoreResidualAggregator(Aggregator[KeyedSums]):
    """Three sums for each (item, user group), under `fitted_policy`.

    They are the candidate count, the sum of centered log-probabilities, and observed minus expected draws.
    """

    draws: FirstSlotSample
    fitted_policy: Policy

    def aggregate_batch(self, weighted_batch: WeightedBatch) -> KeyedSums | None:
        if (selection := self.draws.select_rows(weighted_batch)) is None:
            return None
        distribution, sample_mask = selection
        batch = weighted_batch.batch
        items = distribution.candidates.items[sample_mask]
        probabilities = self.fitted_policy.probabilities(distribution.remaining_scores[sample_mask])
        support_mask = probabilities > 0
        log_probabilities = np.log(np.where(support_mask, probabilities, 1))
        log_probabilities -= log_probabilities.sum(axis=1, keepdims=True) / support_mask.sum(axis=1, keepdims=True)
        drawn_mask = np.arange(probabilities.shape[1]) == distribution.logged_item_columns[sample_mask, None]
        residuals = (drawn_mask - probabilities) * batch.sample_weights[sample_mask, None]
        user_groups = weighted_batch.user_buckets[sample_mask, None] % USER_GROUP_COUNT
        keys = items.astype(np.int64) * USER_GROUP_COUNT + user_groups
        item_stride = len(batch.dictionaries["item"]) // _MAX_ITEMS + 1
        keep_mask = support_mask & (items % item_stride == 0)
        return KeyedSums.from_columns(keys[keep_mask], [None, log_probabilities[keep_mask], residuals[keep_mask]])
