"""One prediction per item and position: the default reward model, or a user's table."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from truedraw_audit.core.arrays import Floats, Ints
from truedraw_audit.core.item_values import ItemValues
from truedraw_audit.core.merging import MergeableDict
from truedraw_audit.core.string_dictionary import StringDictionary
from truedraw_audit.joins.batch import Batch
from truedraw_audit.joins.candidates import Candidates
from truedraw_audit.joins.slot_distributions import SharedDistribution
from truedraw_audit.reward_models.base import RewardModel

# The limit on positions times items. Beyond it, the least frequent positions share one prediction per item.
_MAX_TABLE_SIZE = 8_000_000


@dataclass(frozen=True, eq=False)
class ItemTotals:
    """One entry per item, position and fold that occur in the log. A position is a flat log's code, or else a slot."""

    item: Ints
    position: Ints
    fold: Ints
    row_count: Floats
    weight: Floats
    reward: Floats


@dataclass(frozen=True, eq=False)
class ItemMeanModel(RewardModel):
    name: str
    # Shape (folds, position groups, item codes).
    predictions: Floats
    # For an item that has no code; shape (folds, position groups).
    default_predictions: Floats
    # The group of each position code of a flat log, or of each slot.
    position_groups: Ints
    is_flat: bool

    @classmethod
    def fit(
        cls, totals: ItemTotals, item_count: int, position_count: int, is_flat: bool, prior_row_count: float
    ) -> Self:
        """Fit item means, shrunk toward the position's mean by `prior_row_count` rows. Each fold predicts the other."""
        position_order = np.argsort(-np.bincount(totals.position, totals.row_count, position_count), kind="stable")
        position_groups = np.minimum(np.argsort(position_order), max(1, _MAX_TABLE_SIZE // item_count) - 1)
        shape = (2, int(position_groups.max()) + 1, item_count)
        flat_indices = np.ravel_multi_index((1 - totals.fold, position_groups[totals.position], totals.item), shape)
        weights = np.bincount(flat_indices, totals.weight, np.prod(shape)).reshape(shape)
        rewards = np.bincount(flat_indices, totals.reward, np.prod(shape)).reshape(shape)
        position_means = rewards.sum(axis=2) / np.maximum(weights.sum(axis=2), 1e-300)
        return cls(
            name="item means",
            predictions=(rewards + prior_row_count * position_means[..., None]) / (weights + prior_row_count),
            default_predictions=position_means,
            position_groups=position_groups,
            is_flat=is_flat,
        )

    @classmethod
    def from_item_values(
        cls, item_values: ItemValues, dictionaries: MergeableDict[str, StringDictionary], is_flat: bool, slot_count: int
    ) -> Self:
        """Use a file's predictions, and their mean for any item or position that the file lacks."""
        # Sorted, so that rounding doesn't depend on the order of the file's rows.
        mean = float(np.sort(item_values.values).mean())
        matrix = item_values.to_matrix(dictionaries["item"], mean)
        predictions = np.vstack([matrix, np.full(matrix.shape[1], mean)])[None]
        return cls(
            name="predictions",
            predictions=predictions,
            default_predictions=np.full(predictions.shape[:2], mean),
            position_groups=item_values.get_row_indices(dictionaries, is_flat, slot_count) % predictions.shape[1],
            is_flat=is_flat,
        )

    def predict(self, batch: Batch, slot: int, candidates: Candidates) -> Floats:
        flat_indices = candidates.items + (self._get_table_rows(batch, slot) * self.predictions.shape[2])[:, None]
        predictions: Floats = self.predictions.take(flat_indices.T).T
        return predictions

    def predict_mean(self, batch: Batch, slot: int, distribution: SharedDistribution) -> Floats:
        table_row_count = self.default_predictions.size
        table = self.predictions.reshape(table_row_count, -1)
        keys = distribution.non_negative_indices * table_row_count + self._get_table_rows(batch, slot)
        used_mask = np.zeros(len(distribution.table) * table_row_count, dtype=bool)
        used_mask[keys] = True
        means = np.empty(len(used_mask))
        for key in np.flatnonzero(used_mask).tolist():
            distribution_index, table_row = divmod(key, table_row_count)
            default = self.default_predictions.flat[table_row]
            means[key] = default + (distribution.table[distribution_index] * (table[table_row] - default)).sum()
        return np.asarray(means.take(keys))

    def _get_table_rows(self, batch: Batch, slot: int) -> Ints:
        """Return each row's flat index into the first two axes of `predictions`."""
        if self.is_flat:
            groups: Ints = self.position_groups[batch.get_label_codes("position")]
        else:
            groups = np.full(len(batch), self.position_groups[slot])
        return groups + batch.folds * self.predictions.shape[1] if len(self.predictions) > 1 else groups
