"""Amounts by which a decision's reward may be wrong. They travel with the decision, to be weighted as it is."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from truedraw_audit.core.arrays import Floats, Ints

# A pending reward below this fraction of the observed one is dropped, so that short delays need no column.
_MIN_PENDING_RATIO = 0.005
# Limits the extrapolation from a reward whose delay is nearly as long as the log.
_MIN_OBSERVABLE_FRACTION = 0.1


class Adjustment(StrEnum):
    """A kind of amount that, added to the attributed reward, may give the true one."""

    # The slot of these two is unknown, so they are stored in the first.
    UNCREDITED = "uncredited"
    # A count of events, since their values are unknown.
    UNREADABLE = "unreadable"
    # The expected reward that had not arrived when the log ended.
    PENDING = "pending"
    OUTSIDE_WINDOW = "outside-window"
    # Minus the value of an event that may be a retry, or may belong to an earlier decision.
    REPEATED = "repeated"

    def get_column_name(self, metric: int) -> str:
        return f"{self}_reward.{metric}"


# Each array has shape (drawn items,). A kind whose amounts are all 0 is absent.
type Adjustments = dict[Adjustment, Floats]


@dataclass(frozen=True)
class ObservationPeriod:
    """How long the rewards of the selected decisions were observed."""

    end_time: int
    # The last decision that is evaluated; at most `end_time`.
    last_decision_time: int
    # Equally spaced quantiles of the decisions' times, from the minimum to the maximum.
    decision_time_quantiles: tuple[int, ...]

    def estimate_pending_ratios(self, decision_times: Ints, event_times: Ints) -> Floats:
        """Return, for each event, the expected number of events like it that had not arrived; shape (events,).

        An event with delay d was observable for the fraction F(d) of the decisions that were at least d old at the
        end, so it stands for 1 / F(d) - 1 others. An event after the end is one of those others, and counts as -1.
        """
        probabilities = np.linspace(0, 1, len(self.decision_time_quantiles))
        total = np.interp(self.last_decision_time, self.decision_time_quantiles, probabilities)
        latest_times = self.end_time - (event_times - decision_times)
        observable_fractions = np.interp(latest_times, self.decision_time_quantiles, probabilities) / max(total, 1e-9)
        ratios = 1 / np.clip(observable_fractions, _MIN_OBSERVABLE_FRACTION, 1) - 1
        is_material = (ratios >= _MIN_PENDING_RATIO) & (decision_times <= self.last_decision_time)
        return np.where(event_times > self.end_time, -1, ratios) * is_material
