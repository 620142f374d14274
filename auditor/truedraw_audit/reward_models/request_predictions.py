"""A user's predictions for each request's candidates."""

from dataclasses import dataclass

import numpy as np

from truedraw_audit.core.arrays import Floats, get_list_lengths
from truedraw_audit.joins.batch import Batch
from truedraw_audit.joins.candidates import Candidates
from truedraw_audit.joins.slot_distributions import SharedDistribution
from truedraw_audit.reward_models.base import RewardModel

PREDICTIONS_ROLE = "predictions"


@dataclass(frozen=True)
class RequestPredictionModel(RewardModel):
    # For a candidate with no usable prediction. Any constant leaves DR unbiased.
    fallback: float
    name: str = "predictions"

    def predict(self, batch: Batch, slot: int, candidates: Candidates) -> Floats:
        predicted_candidates = batch.get_joined_scores(PREDICTIONS_ROLE).candidates
        return predicted_candidates.align(self._get_predictions(batch), candidates, self.fallback)

    def predict_mean(self, batch: Batch, slot: int, distribution: SharedDistribution) -> Floats:
        items = batch.get_joined_scores(PREDICTIONS_ROLE).candidates.items
        probabilities = distribution.table[distribution.table_indices[:, None], items]
        means: Floats = self.fallback + (probabilities * (self._get_predictions(batch) - self.fallback)).sum(axis=1)
        return means

    def _get_predictions(self, batch: Batch) -> Floats:
        """Return a prediction for each of the file's candidates, shape (rows, candidates)."""
        joined_scores = batch.get_joined_scores(PREDICTIONS_ROLE)
        predictions = joined_scores.candidates.scores
        usable_mask = np.isfinite(predictions) & ~joined_scores.conflict_mask[:, None]
        # Predictions for only the logged items would depend on the draw, and so bias DR. Their count doesn't.
        usable_mask &= (usable_mask.sum(axis=1) > get_list_lengths(batch.table, "items"))[:, None]
        return np.where(usable_mask, predictions, self.fallback)
