"""The reward model's out-of-sample error."""

from dataclasses import dataclass

import numpy as np

from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.weighted_batch import WeightedBatch
from truedraw_audit.core.arrays import Floats
from truedraw_audit.core.metrics import PRIMARY_METRIC_INDEX
from truedraw_audit.reward_models.request_predictions import PREDICTIONS_ROLE, RequestPredictionModel


@dataclass(frozen=True)
class PredictionErrorAggregator(Aggregator[Floats]):
    """The weighted sum of squared errors, and the number of rows that a predictions file lacks."""

    def aggregate_batch(self, weighted_batch: WeightedBatch) -> Floats:
        batch = weighted_batch.batch
        errors = batch.get_rewards(PRIMARY_METRIC_INDEX) - weighted_batch.logged_item_predictions
        missing_count = 0
        if isinstance(weighted_batch.evaluation_plan.reward_model, RequestPredictionModel):
            missing_count = int(batch.get_joined_scores(PREDICTIONS_ROLE).missing_mask.sum())
        return np.array([np.einsum("i,ij,ij->", batch.sample_weights, errors, errors), missing_count])
