"""The examination curve of the position-based click model: each slot's relative probability of being looked at.

The slots' mean rewards overstate its slope, because better items are ranked higher. So it is estimated from the logging
policy's randomisation alone. With M_jk the sum of s P_k / e over the rewarded events at slot j, the expectation of
M_jk / theta_j is symmetric in j and k whatever the items' appeal, and theta solves

    sum_k M_jk theta_k = theta_j sum_k M_kj.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from truedraw_audit.aggregates.exposure_sums import ExaminationState
from truedraw_audit.aggregates.weighted_batch import CLUSTER_COUNT
from truedraw_audit.aggregates.weightings import PositionBasedWeighting
from truedraw_audit.core.arrays import Floats, Mask
from truedraw_audit.estimators.intervals import Interval, get_critical_value

# Slots with a smaller fraction of the rewarded events hardly affect an estimate, however little is known about them.
_MIN_EVENT_FRACTION = 0.05


@dataclass(frozen=True, eq=False)
class ExaminationCurve:
    """A curve that is 1 at the first slot with draws, with its jackknife replicates."""

    weighting: PositionBasedWeighting
    state: ExaminationState
    # The clusters that have rows, shape (CLUSTER_COUNT,).
    occupied_mask: Mask

    @cached_property
    def reference(self) -> Floats:
        return np.array(self.weighting.reference_curve)

    @cached_property
    def _transitions(self) -> Floats:
        """M for each cluster, shape (CLUSTER_COUNT, slots, slots)."""
        slot_count = len(self.reference)
        return self.state.transitions.to_dense(CLUSTER_COUNT * slot_count).reshape(-1, slot_count, slot_count)

    @cached_property
    def values(self) -> Floats:
        """Shape (slots,)."""
        values: Floats = self._solve(self._transitions.sum(axis=0, keepdims=True))[0]
        return values

    @cached_property
    def replicates(self) -> Floats:
        """The curve without each cluster, shape (CLUSTER_COUNT, slots)."""
        return self._solve(np.maximum(self._transitions.sum(axis=0) - self._transitions, 0))

    def _solve(self, transitions: Floats) -> Floats:
        """Return a curve for each matrix M in `transitions`, shape (curves, slots, slots)."""
        first_slot = int((self.state.draw_counts > 0).argmax())
        if self.weighting.is_curve_given:
            return np.asarray(np.tile(self.reference / self.reference[first_slot], (len(transitions), 1)))
        # One pseudo-event that follows the reference curve makes the solution unique and positive.
        mean_sample_weight = (self._transitions.sum(axis=0) @ self.reference).sum() / max(self.event_count, 1e-300)
        system = transitions + (mean_sample_weight or 1.0) * self.reference[:, None] / self.reference.sum() ** 2
        identity = np.eye(len(self.reference))
        system -= identity * system.sum(axis=1, keepdims=True)
        # The equations sum to 0, so the normalisation replaces one of them.
        system[:, first_slot] = identity[first_slot]
        curves: Floats = np.linalg.solve(system, identity[first_slot]).astype(np.float64, copy=False)
        return curves

    @property
    def event_count(self) -> float:
        """The number of rewarded events at drawn slots."""
        return float(self.state.event_counts.sums.sum())

    @cached_property
    def crossing_events(self) -> float:
        """The rewarded events that compare the slots above a boundary with those below it, at the weakest boundary.

        An event counts by the probability that its item was shown on the other side. Infinite for a given curve.
        """
        counts = self.state.event_counts.to_dense(len(self.reference))
        boundaries = np.flatnonzero(self.state.draw_counts)[1:]
        if self.weighting.is_curve_given or not len(boundaries):
            return math.inf
        crossings = np.array([counts[:slot, slot:].sum() + counts[slot:, :slot].sum() for slot in boundaries])
        events_above = counts.sum(axis=1).cumsum()[boundaries - 1]
        is_relevant = (
            np.minimum(events_above, self.event_count - events_above) >= _MIN_EVENT_FRACTION * self.event_count
        )
        return float(crossings[is_relevant].min() if is_relevant.any() else crossings.max())

    def compute_intervals(self, confidence: float, degrees_of_freedom: float | None) -> list[Interval]:
        """Return each slot's value, with a jackknife interval on the logarithmic scale if it is estimated."""
        deviations = np.sqrt(self._compute_jackknife_variance(np.log(self.replicates)))
        factors = np.exp(get_critical_value(confidence, degrees_of_freedom) * deviations)
        return [
            Interval(value, value / factor, value * factor) if factor > 1 + 1e-9 else Interval(value)
            for value, factor in zip(self.values.tolist(), factors.tolist(), strict=True)
        ]

    def compute_z_score(self, promotions: Floats) -> float:
        """Test that items earn as much above their usual slots as the curve predicts.

        Args:
            promotions: For each cluster and slot j, a sum of P_k / e * f(j, k) over k and the rewarded events, shape
                (CLUSTER_COUNT, slots). f is antisymmetric, and may depend on the item. Divided by the true curve,
                the terms of (j, k) and (k, j) cancel in expectation.
        """
        totals = promotions.sum(axis=0)
        variance = float(self._compute_jackknife_variance(((totals - promotions) / self.replicates).sum(axis=1)))
        return float((totals / self.values).sum()) / math.sqrt(variance) if variance > 0 else 0.0

    def compute_slope_z_score(self) -> float:
        """Test a given curve against the log. The score is positive if the log's curve is steeper."""
        # Ranks, because the ratios of a flat curve would all be 1.
        ranks = np.arange(1, len(self.reference) + 1)
        log_ratios = np.log(ranks / ranks[:, None])
        return self.compute_z_score((self._transitions * log_ratios).sum(axis=2))

    def _compute_jackknife_variance(self, replicates: Floats) -> Floats:
        replicates = replicates[self.occupied_mask]
        return np.asarray(replicates.var(axis=0) * (len(replicates) - 1))
