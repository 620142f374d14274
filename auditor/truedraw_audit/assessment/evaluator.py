"""Fits estimands on a joined log, running a pass only for sums that are not cached."""

import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from truedraw_audit.aggregates.estimator_sums import EstimatorSumsAggregator, EstimatorSumsState
from truedraw_audit.aggregates.exposure_sums import ExaminationAggregator
from truedraw_audit.aggregates.weighted_batch import Estimand
from truedraw_audit.aggregates.weightings import PositionBasedWeighting
from truedraw_audit.core.merging import merge_all
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.estimators import TERMS
from truedraw_audit.estimators.examination import ExaminationCurve
from truedraw_audit.estimators.inference import EstimandFit
from truedraw_audit.estimators.position_based import PositionBasedFit
from truedraw_audit.targets.base import Target
from truedraw_audit.targets.spec import TargetSpec

_MAX_CACHED_FITS = 4_096


@dataclass(frozen=True, eq=False)
class Evaluator:
    """Holds no decisions, only caches: every method's result depends on its arguments alone."""

    results: PassResults
    # Merging all segments again for each fit would take time quadratic in their number.
    _merged_sums: dict[EstimatorSumsAggregator, EstimatorSumsState | None] = field(default_factory=dict)
    # Simultaneous confidence levels, each of which takes time linear in the number of targets and serves them all.
    confidence_cache: dict[Hashable, float] = field(default_factory=dict)
    _curves: dict[ExaminationAggregator, ExaminationCurve] = field(default_factory=dict)
    # The cached aggregator that includes each tuple of estimands.
    _aggregators: dict[tuple[Estimand, ...], EstimatorSumsAggregator] = field(default_factory=dict)
    # Recent fits, which keep the values and influences that they have computed.
    _fits: dict[tuple[EstimatorSumsAggregator, Estimand, int | None], EstimandFit] = field(default_factory=dict)

    def with_targets(self, targets_by_name: Mapping[str, Target]) -> Self:
        """Return an evaluator with more targets after the present ones. It reuses this one's cached states."""
        results = replace(
            self.results,
            state_cache=self.results.state_cache.with_targets(targets_by_name.values()),
            specs=[*self.results.specs, *(TargetSpec(kind=name, text=name, name=name) for name in targets_by_name)],
            roles=[*self.results.roles, *(None for _ in targets_by_name)],
        )
        return type(self)(results)

    def with_weighting(self, name: str) -> Self:
        """Return an evaluator as if `--weighting` were `name`. It reuses this one's cached states."""
        state_cache = self.results.state_cache
        if name == PositionBasedWeighting.name and state_cache.evaluation_plan.clustering is None:
            # The error of the examination curve comes from a jackknife over clusters.
            state_cache = state_cache.with_clustering("request_id")
        options = self.results.options.model_copy(update={"weighting": name})
        return type(self)(replace(self.results, options=options, state_cache=state_cache))

    def get_sums_aggregator(self, estimands: Iterable[Estimand]) -> EstimatorSumsAggregator:
        """Return an aggregator for all of `estimands` and their covariances: a cached one, if one includes them."""
        required = tuple(dict.fromkeys(estimands))
        if required in self._aggregators:
            return self._aggregators[required]
        for aggregator in self.results.state_cache.list_aggregators():
            if isinstance(aggregator, EstimatorSumsAggregator) and aggregator.estimand_set.issuperset(required):
                self._aggregators[required] = aggregator
                return aggregator
        clip = self.results.options.clip or math.sqrt(self.results.evaluation_plan.row_count)
        return EstimatorSumsAggregator(required, TERMS, clip)

    def fit(self, estimand: Estimand, segment: int | None = None) -> EstimandFit:
        """Return the fit of one estimand, on one segment or on the whole log."""
        return self.fit_jointly([estimand], segment)[0]

    def fit_jointly(self, estimands: Iterable[Estimand], segment: int | None = None) -> list[EstimandFit]:
        """Return a fit for each estimand. The fits share their sums, so they can be compared with each other."""
        estimands = list(estimands)
        aggregator = self.get_sums_aggregator(estimands)
        if len(self._fits) > _MAX_CACHED_FITS:
            self._fits.clear()
        fits = []
        for estimand in estimands:
            key = (aggregator, estimand, segment)
            if (fit := self._fits.get(key)) is None:
                fit = self._fits[key] = self._build_fit(aggregator, estimand, segment)
            fits.append(fit)
        return fits

    def _build_fit(self, aggregator: EstimatorSumsAggregator, estimand: Estimand, segment: int | None) -> EstimandFit:
        sums = self._get_sums(aggregator, segment)
        profile = self.results.profile.metrics[estimand.metric]
        rewards = profile.rewards if segment is None else profile.segments[segment]
        reward_range = profile.rewards.pooled.value_range
        if not isinstance(weighting := estimand.weighting, PositionBasedWeighting):
            return EstimandFit(estimand, aggregator, sums, rewards, reward_range)
        log_sums = self._get_sums(aggregator, None)
        curve = self._get_curve(ExaminationAggregator(weighting, estimand.metric), log_sums)
        return PositionBasedFit(estimand, aggregator, sums, rewards, reward_range, curve, log_sums)

    def _get_curve(self, aggregator: ExaminationAggregator, log_sums: EstimatorSumsState) -> ExaminationCurve:
        if aggregator not in self._curves:
            state = self.results[aggregator]
            assert state is not None
            self._curves[aggregator] = ExaminationCurve(aggregator.weighting, state, log_sums.occupied_cluster_mask)
        return self._curves[aggregator]

    def _get_sums(self, aggregator: EstimatorSumsAggregator, segment: int | None) -> EstimatorSumsState:
        sums_by_segment = self.results[aggregator]
        assert sums_by_segment is not None
        if segment is not None:
            return sums_by_segment[segment]
        if aggregator not in self._merged_sums:
            self._merged_sums[aggregator] = merge_all(sums_by_segment[code] for code in sorted(sums_by_segment))
        sums = self._merged_sums[aggregator]
        assert sums is not None
        return sums
