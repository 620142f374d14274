"""The part of a log that a run evaluates, as resolved from the scan: one surface, the metrics and a cutoff time."""

from dataclasses import dataclass

from truedraw_audit.aggregates.reward_delays import TimeQuantiles
from truedraw_audit.aggregates.scan import SurfaceScan
from truedraw_audit.core.arrays import NULL_TIMESTAMP
from truedraw_audit.core.metrics import BaseMetric
from truedraw_audit.joins.rewards import AttributionRules


@dataclass(frozen=True)
class MetricScope:
    # Its `reward_name` is resolved: None only where the log has no reward events and none was named.
    metric: BaseMetric
    attribution_rules: AttributionRules
    # The time up to which its rewards are taken to have arrived; None where they have no timestamps.
    end_time: int | None
    # The column of the decisions that holds its rewards, if any.
    inline_column: str | None


@dataclass(frozen=True)
class LogScope:
    # The hash of the surface's name.
    surface_key: int
    surface: SurfaceScan
    # The primary metric comes first.
    metrics: tuple[MetricScope, ...]
    # Later decisions are filtered out for every metric, because some metric's rewards have not all arrived.
    cutoff_time: int | None

    def get_time_quantiles(self, metric_scope: MetricScope) -> TimeQuantiles:
        if not (selected_times := self.surface.selected_times) or not self.surface.times:
            return TimeQuantiles()
        return TimeQuantiles(
            first_quartile=selected_times.get_quantile(0.25),
            median=selected_times.get_quantile(0.5),
            last=self.surface.times.trimmed_range[1],
            end=NULL_TIMESTAMP if metric_scope.end_time is None else metric_scope.end_time,
        )
