"""A user's predictions as an array, with one value per item for each row of a flat log."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from truedraw_audit.core.arrays import Floats
from truedraw_audit.core.errors import AuditError
from truedraw_audit.joins.aligned_array import AlignedArray
from truedraw_audit.joins.batch import Batch
from truedraw_audit.joins.candidates import Candidates
from truedraw_audit.joins.slot_distributions import SharedDistribution
from truedraw_audit.reward_models.base import RewardModel

# The readers' limit on a reward. Sums of the powers of a larger number overflow.
_MAX_MAGNITUDE = 1e30


@dataclass(frozen=True, eq=False)
class ArrayPredictionModel(RewardModel):
    predictions: AlignedArray
    # For an item that is not in the array. Any constant leaves DR unbiased.
    fallback: float
    name: str = "predictions"

    @classmethod
    def from_aligned_array(cls, predictions: AlignedArray, fallback: float) -> Self:
        """Raises `AuditError` if a prediction is not finite."""
        values = predictions.values
        if not -_MAX_MAGNITUDE <= float(values.min()) <= float(values.max()) <= _MAX_MAGNITUDE:
            row, item, position = np.argwhere(~(np.abs(values, dtype=np.float64) <= _MAX_MAGNITUDE))[0]
            raise AuditError(
                f"predictions: every value must be finite and at most {_MAX_MAGNITUDE:g} in size, but row {row}, item "
                f"{item} has {values[row, item, position]}"
            )
        return cls(predictions, fallback)

    def predict(self, batch: Batch, slot: int, candidates: Candidates) -> Floats:
        predictions = self.predictions.take_rows(batch)
        # An array target has the same items in every row, and usually in this array's order.
        if candidates.items.strides[0] == 0 and np.array_equal(candidates.items[0], self.predictions.item_codes):
            return predictions
        item_indices = self.predictions.item_index_by_code[candidates.items]
        return np.where(item_indices < 0, self.fallback, np.take_along_axis(predictions, item_indices, axis=1))

    def predict_logged_item(self, batch: Batch, slot: int) -> Floats:
        array = self.predictions
        item_indices = array.item_index_by_code[batch.items[:, slot]]
        values = array.values[array.get_row_indices(batch), item_indices, array.get_position_indices(batch)]
        return np.asarray(values, np.float64)

    def predict_mean(self, batch: Batch, slot: int, distribution: SharedDistribution) -> Floats:
        probabilities = distribution.table[:, self.predictions.item_codes][distribution.table_indices]
        deviations = self.predictions.take_rows(batch) - self.fallback
        means: Floats = self.fallback + np.einsum("ik,ik->i", probabilities, deviations)
        return means
