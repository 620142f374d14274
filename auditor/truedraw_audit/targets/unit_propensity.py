"""A placeholder logging policy with propensity 1, for a run that uses no importance weights."""

import numpy as np

from truedraw_audit.joins.batch import Batch
from truedraw_audit.joins.slot_distributions import SlotDistribution
from truedraw_audit.targets.base import Target


class UnitPropensityPolicy(Target):
    has_full_distribution = False

    def compute_conditionals(self, batch: Batch) -> list[SlotDistribution]:
        return [SlotDistribution(np.ones(len(batch)))] * batch.slot_count
