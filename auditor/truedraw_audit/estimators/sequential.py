"""Critical values for intervals that hold at every daily look, and the days that a conclusion needs."""

import math
from dataclasses import dataclass

from truedraw_audit.estimators.intervals import get_critical_value

# Without a planned end, the interval is narrowest for its sample size after this many days.
_TUNING_DAYS = 14
MAX_FORECAST_DAYS = 365


@dataclass(frozen=True)
class SequentialDesign:
    """Two-sided intervals that all hold with probability `confidence`, asymptotically and for days of similar size."""

    confidence: float
    # The last look. None allows any number.
    planned_days: int | None = None

    def compute_critical_value(self, day_count: int) -> float:
        error_rate = 1 - self.confidence
        if self.planned_days is not None:
            # A constant boundary on the cumulative sum, from the reflection principle.
            return get_critical_value(1 - error_rate / 2, None) * math.sqrt(self.planned_days / day_count)
        # Robbins's normal-mixture boundary.
        information = 8 * day_count / _TUNING_DAYS
        return math.sqrt((1 + 1 / information) * math.log((1 + information) / error_rate**2))

    def compute_look_confidence(self, day_count: int) -> float:
        """Return the level at which a fixed-sample interval on `day_count` days has this design's critical value."""
        return math.erf(self.compute_critical_value(day_count) / math.sqrt(2))

    def forecast_extra_days(self, day_count: int, z_score: float) -> int | None:
        """Return the days until an effect with `z_score` today is significant, or None if the design ends before."""
        for total_days in range(day_count + 1, (self.planned_days or day_count + MAX_FORECAST_DAYS) + 1):
            if z_score * math.sqrt(total_days / day_count) > self.compute_critical_value(total_days):
                return total_days - day_count
        return None
