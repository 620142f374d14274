"""A target whose probability of each logged item is a column of a flat log."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from truedraw_audit.core.arrays import Floats, Mask, RaggedArray, column_to_numpy, reduce_any
from truedraw_audit.core.schema import COLUMN_PREFIX
from truedraw_audit.joins.batch import Batch
from truedraw_audit.joins.propensity_validation import MAX_PROPENSITY
from truedraw_audit.joins.slot_distributions import SlotDistribution
from truedraw_audit.targets.base import Target


@dataclass(frozen=True)
class ColumnPolicy(Target):
    column_name: str

    has_full_distribution = False

    def compute_conditionals(self, batch: Batch) -> list[SlotDistribution]:
        invalid_mask = self.get_exclusion_masks(batch)["invalid"]
        return [SlotDistribution(np.where(invalid_mask, 0.0, slot)) for slot in self._get_probabilities(batch).T]

    def get_exclusion_masks(self, batch: Batch) -> dict[str, Mask]:
        probabilities = self._get_probabilities(batch)
        return {"invalid": reduce_any(~((probabilities >= 0) & (probabilities <= MAX_PROPENSITY)))}

    def _get_probabilities(self, batch: Batch) -> Floats:
        """Return shape (rows, slots). The column holds lists if the rows were assembled into slates."""
        name = COLUMN_PREFIX + self.column_name
        if pa.types.is_list(batch.table[name].type):
            return RaggedArray.from_table(batch.table, name, np.nan).to_padded_matrix(batch.slot_count, np.nan)
        return column_to_numpy(batch.table, name, np.nan)[:, None]
