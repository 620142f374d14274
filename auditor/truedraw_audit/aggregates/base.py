"""The interface of the third pass's aggregators."""

from abc import ABC, abstractmethod
from typing import ClassVar

from truedraw_audit.aggregates.weighted_batch import EvaluationPlan, WeightedBatch


class Aggregator[S](ABC):
    """Maps each batch to a state of type `S` that merges with `+`.

    Subclasses are frozen dataclasses, so equal aggregators share one cached state.
    """

    # Whether it gets the decisions that were excluded because their reward is unknown, instead of the valid ones.
    reads_excluded_rows: ClassVar[bool] = False

    def get_sample_fraction(self, plan: EvaluationPlan, /) -> float:
        """Return the fraction of the rows that it reads. Their hashes select them, as in `get_sample_mask`."""
        return 1.0

    @abstractmethod
    def aggregate_batch(self, weighted_batch: WeightedBatch, /) -> S | None:
        """Return the state of one batch, or None if the batch adds nothing."""
