"""The sums that a target's series keeps, in a layout that is the same on every day."""

from dataclasses import dataclass, replace

from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.estimator_sums import EstimatorSumsAggregator, EstimatorSumsState
from truedraw_audit.aggregates.weighted_batch import LOGGING_POLICY_INDEX, Estimand, WeightedBatch
from truedraw_audit.aggregates.weightings import ITEM_POSITION, PREFIX, WHOLE_SLATE, Weighting
from truedraw_audit.core.merging import merge_all
from truedraw_audit.estimators.inverse_propensity import SNIPS

# Weights that depend on a curve fitted to the log would differ between days.
ACCUMULATED_WEIGHTINGS = (WHOLE_SLATE.name, PREFIX.name, ITEM_POSITION.name)


@dataclass(frozen=True)
class SeriesLayout(Aggregator[EstimatorSumsState]):
    """The SNIPS terms of one target and its baseline for each base metric, on the rows that both can evaluate."""

    # The weighting of the target and, if the user named a baseline, of that. The keys are target indices.
    weightings: tuple[tuple[int, Weighting], ...]
    metric_count: int

    @property
    def policies(self) -> tuple[int, int]:
        """The indices of the target and of its baseline."""
        indices = [*dict(self.weightings), LOGGING_POLICY_INDEX]
        return indices[0], indices[1]

    def get_estimand(self, policy: int, metric: int = 0) -> Estimand:
        weightings = dict(self.weightings)
        estimand = Estimand(policy, excluding=tuple(weightings), metric=metric)
        return replace(estimand, weighting=weightings.get(policy, estimand.weighting))

    @property
    def aggregator(self) -> EstimatorSumsAggregator:
        estimands = [
            self.get_estimand(policy, metric) for metric in range(self.metric_count) for policy in self.policies
        ]
        return EstimatorSumsAggregator(tuple(estimands), SNIPS.terms, clip=float("inf"))

    def aggregate_batch(self, weighted_batch: WeightedBatch) -> EstimatorSumsState | None:
        plan = weighted_batch.evaluation_plan
        if plan.clustering is None:
            # Sums by cluster are also valid for independent rows, and merge with those of a day that has user ids.
            weighted_batch = replace(weighted_batch, evaluation_plan=replace(plan, clustering="request_id"))
        return merge_all(self.aggregator.aggregate_batch(weighted_batch).values())
