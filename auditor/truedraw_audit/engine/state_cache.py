"""A cache of the third pass's aggregate states."""

from collections import ChainMap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.weighted_batch import Clustering, EvaluationPlan, WeightedBatch
from truedraw_audit.engine.passes import Engine
from truedraw_audit.targets.base import Target


@dataclass(frozen=True, eq=False)
class StateCache:
    """Computes each state at most once. A state depends only on its aggregator, never on what was computed before."""

    engine: Engine
    evaluation_plan: EvaluationPlan
    _states: ChainMap[Aggregator[Any], Any] = field(default_factory=ChainMap)

    def prefetch(self, aggregators: Iterable[Aggregator[Any]]) -> None:
        """Run one pass for those of `aggregators` that are not cached, if there are any."""
        if missing := [aggregator for aggregator in dict.fromkeys(aggregators) if aggregator not in self._states]:
            self._states.update(self.engine.aggregate(self.evaluation_plan, missing))

    def get_state[S](self, aggregator: Aggregator[S]) -> S | None:
        self.prefetch([aggregator])
        state: S | None = self._states[aggregator]
        return state

    def list_aggregators(self) -> list[Aggregator[Any]]:
        """Return the aggregators whose states are cached."""
        return list(self._states)

    def iter_buckets(self) -> Iterator[Iterator[WeightedBatch]]:
        """Yield the batches of each bucket, in this process."""
        return self.engine.iter_buckets(self.evaluation_plan)

    def with_clustering(self, clustering: Clustering) -> Self:
        """Return a cache whose new states use `clustering`. It reads this cache's states, which keep their own."""
        return type(self)(self.engine, replace(self.evaluation_plan, clustering=clustering), self._states.new_child())

    def with_targets(self, targets: Iterable[Target]) -> Self:
        """Return a cache with `targets` appended. It reads this cache's states, and keeps its new ones to itself."""
        evaluation_plan = replace(self.evaluation_plan, targets=(*self.evaluation_plan.targets, *targets))
        return type(self)(self.engine, evaluation_plan, self._states.new_child())
