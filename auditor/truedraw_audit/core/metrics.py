"""Metrics: the outcomes whose means are estimated."""

from dataclasses import dataclass

from truedraw_audit.core.option_types import Duration, RewardMerge

# The base metric of the primary metric's numerator. Reward models predict it.
PRIMARY_METRIC_INDEX = 0
# The name of reward events that have none, and of the reward that a row holds.
DEFAULT_REWARD_NAME = "reward"


@dataclass(frozen=True)
class BaseMetric:
    """A reward, with the rules for attributing its events to decisions.

    Attributes:
        name: The name in reports.
        reward_name: The `name` of its reward events or of a flat log's column, or None for the log's only reward.
        merge: How several events for one slot combine.
        window: How long after its decision an event counts, or None for no limit.
        lower_is_better: Whether the reward is a cost.
        file_index: The index in `Job.metric_files` of its own events; None for those of the log and `--rewards`.
    """

    name: str
    reward_name: str | None = None
    merge: RewardMerge = "sum"
    window: Duration | None = None
    lower_is_better: bool = False
    file_index: int | None = None


@dataclass(frozen=True)
class MetricDefinition:
    """A metric as reports show it: the mean of one base metric, or the ratio of two means.

    Attributes:
        name: The name in reports.
        numerator: The index of a base metric.
        denominator: The index of another, for a ratio.
        lower_is_better: Whether the metric is a cost.
        guardrail: The relative harm that is tolerated, as a fraction; None if the metric is not a guardrail.
    """

    name: str
    numerator: int = PRIMARY_METRIC_INDEX
    denominator: int | None = None
    lower_is_better: bool = False
    guardrail: float | None = None

    @property
    def base_metrics(self) -> tuple[int, ...]:
        return (self.numerator,) if self.denominator is None else (self.numerator, self.denominator)
