"""Compares one day's decision count and mean reward with those of earlier days."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import NamedTuple

import numpy as np

from truedraw_audit.core.merging import Mergeable

_SATURDAY = 5
# The following are standard deviations between days, on a log scale.
_WINSORIZING_NOISE = 0.05
_MIN_NOISE = 0.03
_PRIOR_NOISE = 0.045
_PRIOR_DEGREES_OF_FREEDOM = 10
_WINSORIZING_Z = 2.5
_MIN_LABEL_Z = 3.0


@dataclass(frozen=True)
class TrafficTotals(Mergeable):
    """Sums over decisions. A decision's reward is its total over the slots, times its sample weight."""

    row_count: int = 0
    weight: float = 0.0
    reward: float = 0.0
    absolute_reward: float = 0.0
    squared_reward: float = 0.0

    @property
    def mean_reward(self) -> float | None:
        return self.reward / self.weight if self.weight else None

    @property
    def effective_events(self) -> float:
        """For clicks, their count."""
        return self.reward**2 / self.squared_reward if self.squared_reward else 0.0


@dataclass(frozen=True)
class DayTraffic:
    day: date
    totals: TrafficTotals = TrafficTotals()
    # Mean rewards are comparable only between days with the same key.
    reward_key: str = ""
    lower_is_better: bool = False
    # By label kind ("model_version" or "host"), then by label.
    labels: dict[str, dict[str, TrafficTotals]] = field(default_factory=dict)

    @property
    def is_weekend(self) -> bool:
        return self.day.weekday() >= _SATURDAY


class Deviation(NamedTuple):
    """A day's value against the geometric mean of its comparable days."""

    observed: float
    expected: float
    z_score: float
    comparable_day_count: int

    @property
    def relative_change(self) -> float:
        return self.observed / self.expected - 1


class LabelChange(NamedTuple):
    """The model versions or hosts to which a deviation is confined."""

    kind: str
    # The relative change of each, largest absolute effect first.
    changes: dict[str, float]
    # The relative change of the other labels together; None if the day has no other.
    other_change: float | None


def compare_volume(day: DayTraffic, baseline: Sequence[DayTraffic]) -> Deviation | None:
    """Compare the weighted decision count. All days must have rows. Returns None if no day is comparable."""
    days = [*baseline, day]
    values = [traffic.totals.weight for traffic in days]
    return _compare(days, values, [1 / traffic.totals.row_count for traffic in days], day.totals.weight)


def compare_mean_reward(day: DayTraffic, baseline: Sequence[DayTraffic]) -> Deviation | None:
    """Compare the mean reward. All days must have rows, and `baseline` a positive total reward."""
    days = [*baseline, day]
    pooled = sum((traffic.totals for traffic in baseline), TrafficTotals())
    # Half an event keeps the logarithm finite. For clicks with rate p, the squared variation is (1 - p) / p.
    half_event = pooled.squared_reward / pooled.reward / 2
    squared_variation = max(pooled.row_count / pooled.effective_events - 1, 0.0)
    values = [(max(traffic.totals.reward, 0) + half_event) / traffic.totals.weight for traffic in days]
    variances = [squared_variation / traffic.totals.row_count for traffic in days]
    return _compare(days, values, variances, day.totals.reward / day.totals.weight)


def _compare(
    days: Sequence[DayTraffic], values: Sequence[float], sampling_variances: Sequence[float], observed: float
) -> Deviation | None:
    """Test the logarithm of the last of `values` against the earlier ones of its group: weekdays or weekends."""
    log_values = np.log(values[:-1])
    variances = np.array(sampling_variances[:-1])
    comparable_mask = np.array([traffic.is_weekend == days[-1].is_weekend for traffic in days[:-1]])
    if not comparable_mask.any():
        return None
    groups = []
    for mask in filter(np.any, (comparable_mask, ~comparable_mask)):
        median = statistics.median_low(log_values[mask].tolist())
        max_distances = _WINSORIZING_Z * np.sqrt(_WINSORIZING_NOISE**2 + variances[mask])
        groups.append(np.clip(log_values[mask], median - max_distances, median + max_distances))
    residual_sum = sum(float(((group - group.mean()) ** 2).sum()) for group in groups)
    degrees_of_freedom = len(log_values) - len(groups)
    mean_variance = float(variances.mean())
    noise_sum = residual_sum - degrees_of_freedom * mean_variance + _PRIOR_DEGREES_OF_FREEDOM * _PRIOR_NOISE**2
    noise_variance = max(_MIN_NOISE**2, noise_sum / (degrees_of_freedom + _PRIOR_DEGREES_OF_FREEDOM))
    mean = float(groups[0].mean())
    variance = noise_variance + sampling_variances[-1] + (noise_variance + mean_variance) / len(groups[0])
    z_score = (math.log(values[-1]) - mean) / math.sqrt(variance)
    return Deviation(observed, math.exp(mean), z_score, comparable_day_count=len(groups[0]))


@dataclass(frozen=True, eq=False)
class _Expectation(Mergeable):
    observed: float = 0.0
    expected: float = 0.0
    variance: float = 0.0


def explain_volume(day: DayTraffic, baseline: Sequence[DayTraffic], deviation: Deviation) -> list[LabelChange]:
    """Find the labels that lost decisions, by their fractions of the traffic on the last day of `baseline`."""
    previous = baseline[-1]
    scale = deviation.expected / previous.totals.weight
    changes = []
    for kind, totals_by_label in day.labels.items():
        expectations = {label: _Expectation(observed=totals.weight) for label, totals in totals_by_label.items()}
        for label, totals in previous.labels.get(kind, {}).items():
            expected = totals.weight * scale
            expectation = _Expectation(expected=expected, variance=2 * expected**2 / totals.row_count)
            expectations[label] = expectations.get(label, _Expectation()) + expectation
        changes.append(_find_changed_labels(kind, expectations, deviation.relative_change, are_all_new=False))
    return list(filter(None, changes))


def explain_mean_reward(day: DayTraffic, baseline: Sequence[DayTraffic], deviation: Deviation) -> list[LabelChange]:
    """Find the labels whose mean reward changed, or the model versions that are all new since `baseline`."""
    previous = baseline[-1]
    event_size = sum(traffic.totals.squared_reward for traffic in baseline)
    event_size /= sum(traffic.totals.reward for traffic in baseline)
    changes = []
    for kind, totals_by_label in day.labels.items():
        expectations = {}
        for label, totals in totals_by_label.items():
            expected = totals.weight * deviation.expected
            expectations[label] = _Expectation(totals.reward, expected, expected * event_size)
        are_all_new = kind == "model_version" and totals_by_label.keys().isdisjoint(previous.labels.get(kind, {}))
        changes.append(_find_changed_labels(kind, expectations, deviation.relative_change, are_all_new=are_all_new))
    return list(filter(None, changes))


def _find_changed_labels(
    kind: str, expectations: Mapping[str, _Expectation], day_change: float, *, are_all_new: bool
) -> LabelChange | None:
    """Return the labels that changed significantly, if the others changed by under half of `day_change`."""
    tolerance = abs(day_change) / 2
    effects = {}
    for label, expectation in expectations.items():
        effect = math.copysign(1, day_change) * (expectation.observed - expectation.expected)
        min_effect = max(tolerance * expectation.expected, _MIN_LABEL_Z * math.sqrt(expectation.variance))
        if expectation.expected and effect > min_effect:
            effects[label] = effect
    others = sum((value for label, value in expectations.items() if label not in effects), _Expectation())
    other_change = others.observed / others.expected - 1 if others.expected else None
    is_confined = other_change is not None and abs(other_change) < tolerance
    if not effects or not (is_confined or are_all_new):
        return None
    labels = sorted(effects, key=lambda label: -effects[label])
    changes = {label: expectations[label].observed / expectations[label].expected - 1 for label in labels}
    return LabelChange(kind, changes, other_change)
