"""The interface of a reward model."""

from abc import ABC, abstractmethod

import numpy as np

from truedraw_audit.core.arrays import Floats
from truedraw_audit.joins.batch import Batch
from truedraw_audit.joins.candidates import Candidates
from truedraw_audit.joins.slot_distributions import SharedDistribution


class RewardModel(ABC):
    """A prediction depends on the request, the slot and the item, and never on that row's own draw or reward."""

    name: str

    @abstractmethod
    def predict(self, batch: Batch, slot: int, candidates: Candidates) -> Floats:
        """Return the predicted reward of each candidate at `slot`, shape (rows, candidates)."""

    @abstractmethod
    def predict_mean(self, batch: Batch, slot: int, distribution: SharedDistribution) -> Floats:
        """Return each row's mean prediction under `distribution`, shape (rows,)."""

    def predict_logged_item(self, batch: Batch, slot: int) -> Floats:
        """Return the predicted reward of the item logged at `slot`, shape (rows,)."""
        logged_items = Candidates(batch.items[:, slot, None], np.zeros((len(batch), 1)))
        return self.predict(batch, slot, logged_items)[:, 0]
