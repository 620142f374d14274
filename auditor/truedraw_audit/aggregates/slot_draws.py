"""Which slots the logging policy drew, as opposed to pinned or empty ones."""

from dataclasses import dataclass

import numpy as np

from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.weighted_batch import WeightedBatch
from truedraw_audit.core.arrays import Floats
from truedraw_audit.core.merging import Mergeable


@dataclass(frozen=True, eq=False)
class SlotDrawState(Mergeable):
    # Shape (slots,).
    draw_counts: Floats
    # The draws with a nonzero reward, shape (base metrics, slots).
    rewarded_counts: Floats


@dataclass(frozen=True)
class SlotDrawAggregator(Aggregator[SlotDrawState]):
    def aggregate_batch(self, weighted_batch: WeightedBatch) -> SlotDrawState:
        batch = weighted_batch.batch
        plan = weighted_batch.evaluation_plan
        masks = [batch.drawn_mask & (batch.get_rewards(metric) != 0) for metric in range(plan.metric_count)]
        counts = np.zeros((1 + plan.metric_count, plan.slot_count))
        counts[:, : batch.slot_count] = np.sum([batch.drawn_mask, *masks], axis=1)
        return SlotDrawState(draw_counts=counts[0], rewarded_counts=counts[1:])
