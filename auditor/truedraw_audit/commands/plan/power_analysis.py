"""The sample size that an audit needs to detect a lift, and the minimum detectable lift for a sample size."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from truedraw_audit.aggregates.reward_moments import RewardMomentsBySlot
from truedraw_audit.commands.plan.weight_moments import WeightMomentsState
from truedraw_audit.core.arrays import Floats
from truedraw_audit.estimators.base import safe_divide
from truedraw_audit.estimators.intervals import get_critical_value

_BISECTION_STEPS = 40


def _bisect(is_sufficient: Callable[[float], bool], low: float, high: float) -> float:
    """Return the smallest value from `low` to `high` that is sufficient, given that `high` is."""
    for _ in range(_BISECTION_STEPS):
        midpoint = (low + high) / 2
        if is_sufficient(midpoint):
            high = midpoint
        else:
            low = midpoint
    return high


@dataclass(frozen=True)
class _OneSidedTest:
    name: str
    # The variance of the lift from one decision, divided by the square of the distance that it must resolve.
    relative_variance: float
    critical_value: float
    min_sample_size: float

    def compute_sample_size(self, power: float) -> float:
        z = self.critical_value + NormalDist().inv_cdf(power)
        return max(z**2 * self.relative_variance, self.min_sample_size)

    def compute_power(self, sample_size: float) -> float:
        if not self.relative_variance:
            return 1.0
        return NormalDist().cdf(math.sqrt(sample_size / self.relative_variance) - self.critical_value)


class Guardrail(NamedTuple):
    analysis: PowerAnalysis
    # The tolerated harm, in the metric's units. The metric's true lift is assumed to be 0.
    tolerance: float


@dataclass(frozen=True)
class PowerAnalysis:
    """The power of a comparison on a future log whose rewards are distributed like `rewards`.

    With w and b the importance weights of the target and the baseline, and H_j the mean of (w - b)² at slot j, it needs
    (z_level + z_power)² Σ H_j var_j / lift² decisions, and `min_effective_events` rewarded events for both policies.
    """

    name: str
    rewards: RewardMomentsBySlot
    # The effective fraction of slots with a reward event; for a ratio, that of its rarer part.
    event_rate: float
    baseline_value: float
    # 1, or -1 if the lift to detect is a decrease.
    direction: int
    # The size that the lift's interval must exceed for a conclusion, in the reward's units.
    margin: float
    confidence: float
    power: float
    min_effective_events: float
    # `power` is the probability of detecting the lift and also passing all of these.
    guardrails: tuple[Guardrail, ...] = ()

    @property
    def max_lift(self) -> float:
        """The size of the lift that takes every slot's reward to the end of its range."""
        reward_range = self.rewards.pooled.value_range
        best_reward = reward_range.high if self.direction > 0 else reward_range.low
        return abs(self._mean_slot_count * best_reward - self.baseline_value)

    @property
    def _mean_slot_count(self) -> float:
        return float(self.rewards.slot_fractions.sum())

    def compute_ess_fraction(self, squared_weights: Floats, moments: WeightMomentsState) -> float:
        """Return a policy's effective sample size per decision, with the slots weighted by their reward variance.

        Args:
            squared_weights: The sum of the policy's squared importance weights, shape (slots,).
            moments: The state that `squared_weights` is from.
        """
        variances = self._compute_reward_variances(self.rewards.mean)
        if not variances.any():
            variances = np.ones(len(variances))
        return float(safe_divide(variances @ moments.row_counts, variances @ squared_weights))

    def with_relative_margin(self, fraction: float) -> PowerAnalysis:
        """Return the analysis with every metric's margin raised by `fraction` of its baseline value."""
        guardrails = [
            Guardrail(analysis.with_relative_margin(fraction), tolerance) for analysis, tolerance in self.guardrails
        ]
        return replace(self, margin=self.margin + fraction * abs(self.baseline_value), guardrails=tuple(guardrails))

    def compute_sample_size(self, moments: WeightMomentsState, lift: float) -> float:
        """Return the decisions needed to detect `lift`, a positive size, and pass the guardrails; may be infinite."""
        tests = self._list_tests(moments, lift)
        # If the tests are independent, the joint power is the product of theirs. No test may then be below the joint
        # power, and it suffices that each has its geometric share.
        low = max(test.compute_sample_size(self.power) for test in tests)
        high = max(test.compute_sample_size(self.power ** (1 / len(tests))) for test in tests)
        if low == high:
            return high
        return _bisect(lambda size: math.prod(test.compute_power(size) for test in tests) >= self.power, low, high)

    def find_limiting_metric(self, moments: WeightMomentsState, lift: float) -> str:
        """Return the name of the metric that needs the most decisions."""
        return max(self._list_tests(moments, lift), key=lambda test: test.compute_sample_size(self.power)).name

    def _list_tests(self, moments: WeightMomentsState, lift: float) -> list[_OneSidedTest]:
        # The whole lift comes from the slots where the policies differ: assume that half of it is the target's gain
        # there, and half the baseline's loss.
        gain = lift * max(1.0, 0.5 / moments.difference)
        return [
            self._build_test(moments, distance=lift, gain=gain),
            *(analysis._build_test(moments, distance=tolerance, gain=0.0) for analysis, tolerance in self.guardrails),
        ]

    def _build_test(self, moments: WeightMomentsState, distance: float, gain: float) -> _OneSidedTest:
        """`distance` is from the true lift to the value that its interval must exclude."""
        values = (self.rewards.mean, self.baseline_value, self.baseline_value + self.direction * gain)
        reward_variances = np.maximum.reduce([self._compute_reward_variances(value) for value in values])
        lift_variance = float(reward_variances @ moments.squared_differences / moments.row_counts[0])
        ess_fraction = min(
            self.compute_ess_fraction(moments.squared_target_weights, moments),
            self.compute_ess_fraction(moments.squared_baseline_weights, moments),
        )
        events_per_decision = ess_fraction * self._mean_slot_count * self.event_rate
        return _OneSidedTest(
            name=self.name,
            relative_variance=lift_variance / (distance - self.margin) ** 2 if distance > self.margin else math.inf,
            critical_value=get_critical_value(self.confidence, None),
            min_sample_size=self.min_effective_events / events_per_decision if events_per_decision else math.inf,
        )

    def compute_detectable_lift(self, moments: WeightMomentsState, decision_count: float) -> float:
        """Return the size of the smallest lift that `decision_count` decisions detect, or NaN if they detect none."""
        if not self.compute_sample_size(moments, self.max_lift) <= decision_count:
            return math.nan
        return _bisect(
            lambda lift: self.compute_sample_size(moments, lift) <= decision_count, self.margin, self.max_lift
        )

    def _compute_reward_variances(self, value: float) -> Floats:
        """Return each slot's reward variance under a policy whose value is `value`, shape (slots,).

        The logged variance is rescaled as a Bernoulli variance changes with its mean.
        """
        reward_range = self.rewards.pooled.value_range
        width = reward_range.high - reward_range.low
        # Both are measured from the low end of the range.
        logged_means = np.array([slot.mean - reward_range.low for slot in self.rewards.slots])
        logged_value = float(self.rewards.slot_fractions @ logged_means)
        means = np.clip(logged_means * (1 + (value - self.rewards.mean) / logged_value), 0, width)
        scale: Floats = safe_divide(means * (width - means), logged_means * (width - logged_means))
        return scale * [slot.variance for slot in self.rewards.slots]
