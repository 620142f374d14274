"""The position-based estimator: IPS with weights that are ratios of exposure (Oosterhuis and de Rijke, 2020).

The sums use a reference curve t that is fixed before the pass. With the examination curve theta, the target's reward at
slot k exceeds the logged one by the sum over j of t_j theta_k / theta_j * L_jk, where L_jk is the sum of
s r (Q_k - P_k) / e over the rewarded events at slot j. That is consistent for any t, which affects only the variance.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from truedraw_audit.aggregates.estimator_sums import EstimatorSumsState
from truedraw_audit.aggregates.exposure_sums import CURVE_CONTRAST, LOGGED_REWARD, ExposureSums
from truedraw_audit.aggregates.terms import WEIGHTED_REWARD
from truedraw_audit.aggregates.weighted_batch import CLUSTER_COUNT
from truedraw_audit.core.arrays import Floats, Ints
from truedraw_audit.estimators.base import Estimator, safe_divide
from truedraw_audit.estimators.examination import ExaminationCurve
from truedraw_audit.estimators.inference import CurveDiagnostic, EstimandFit
from truedraw_audit.estimators.intervals import get_critical_value
from truedraw_audit.estimators.inverse_propensity import IPS, MEAN_WEIGHT
from truedraw_audit.estimators.uncovered_mass import UncoveredMass

POSITION_BASED = replace(IPS, name="position_based", interval="score")

# A lift must exceed this fraction of the reward that the target takes away from the baseline's items.
DISPLACEMENT_MARGIN = 0.15
# The minimum margin where the curve test rejects the model, as a fraction of the logging policy's reward.
REJECTED_CURVE_MARGIN = 0.05
_CURVE_TEST_LEVEL = 0.01


@dataclass(frozen=True, eq=False)
class PositionBasedFit(EstimandFit):
    """Replaces the sums of the weighted rewards, so that the jackknife includes the error of the curve."""

    # Both are of the whole log, even in a segment's fit.
    curve: ExaminationCurve
    log_sums: EstimatorSumsState

    @property
    def model_free_estimator(self) -> Estimator:
        return POSITION_BASED

    @property
    def is_self_normalized(self) -> bool:
        return False

    def list_estimators(self) -> list[Estimator]:
        return [POSITION_BASED]

    def can_compute(self, estimator: Estimator) -> bool:
        return estimator is POSITION_BASED

    def _get_slot_sums(self, sums: EstimatorSumsState) -> Floats:
        """Return `ExposureSums.slot_sums` in shape (CLUSTER_COUNT, slots, columns)."""
        dense = _get_exposure_sums(sums).slot_sums[self.estimand].to_dense(CLUSTER_COUNT * self.slot_count)
        return dense.reshape(CLUSTER_COUNT, self.slot_count, -1)

    def _apply_curve(self, slot_sums: Floats, curves: Floats) -> Floats:
        """Map `slot_sums` (..., slots, columns) and `curves` (..., slots) to the target's reward (..., slots)."""
        shifts = np.einsum("...j,...jk->...k", self.curve.reference / curves, slot_sums[..., : self.slot_count])
        rewards: Floats = slot_sums[..., LOGGED_REWARD] + curves * shifts
        return rewards

    @cached_property
    def _reward_sums(self) -> tuple[Floats, Floats]:
        """The target's reward at each slot, shape (slots,), and without each cluster, shape (CLUSTER_COUNT, slots)."""
        slot_sums = self._get_slot_sums(self.sums)
        totals = slot_sums.sum(axis=0)
        remainders = totals - slot_sums
        replicates = self._apply_curve(remainders, self.curve.replicates)
        # Quenouille's estimate of the bias from dividing by an estimated curve.
        bias = (replicates - self._apply_curve(remainders, self.curve.values)).sum(axis=0)
        return self._apply_curve(totals, self.curve.values) - bias, replicates

    @cached_property
    def _column_totals(self) -> Floats:
        totals = self.sums.column_totals.copy()
        totals[self._get_columns(WEIGHTED_REWARD)] = self._reward_sums[0]
        return totals

    def _compute_remainders(self, columns: Ints) -> Floats:
        remainders = super()._compute_remainders(columns)
        if (reward_mask := np.isin(columns, self._get_columns(WEIGHTED_REWARD))).any():
            remainders[:, reward_mask] = self._reward_sums[1][self.sums.occupied_cluster_mask]
        return remainders

    @cached_property
    def slot_ess(self) -> Floats:
        # The weights' sums are estimated from a sample, so their ratio can exceed the row count.
        return np.minimum(safe_divide(self.weights.sw**2, self.weights.sww), self.weights.s)

    @property
    def effective_events(self) -> float:
        return min(super().effective_events, self.curve.crossing_events)

    @property
    def mean_weight(self) -> float:
        return self.compute_value(MEAN_WEIGHT)

    @cached_property
    def is_curve_rejected(self) -> bool:
        """Whether the items that the target promotes and demotes follow different curves, or not the given one."""
        z_scores = [self.curve.compute_z_score(self._get_slot_sums(self.log_sums)[..., CURVE_CONTRAST])]
        if self.curve.weighting.is_curve_given:
            z_scores.append(self.curve.compute_slope_z_score())
        degrees_of_freedom = replace(self, sums=self.log_sums).degrees_of_freedom
        return max(map(abs, z_scores)) > get_critical_value(1 - _CURVE_TEST_LEVEL / len(z_scores), degrees_of_freedom)

    def diagnose_curve(self) -> CurveDiagnostic:
        has_events = bool(self.rewards.pooled.event_rate)
        return CurveDiagnostic(
            is_given=self.curve.weighting.is_curve_given,
            is_rejected=self.is_curve_rejected,
            limits_effective_events=has_events and self.effective_events == self.curve.crossing_events,
        )

    def estimate_uncovered_mass(self, support_sums: Floats | None) -> UncoveredMass:
        """Return the unsupported fraction of the target's exposure, from the `support_sums` of a sample of the rows."""
        sampled_weight, uncovered_weight = np.zeros((2, self.slot_count)) if support_sums is None else support_sums
        fractions = np.clip(safe_divide(uncovered_weight, sampled_weight), 0, 1)
        return UncoveredMass(
            lower_bound=fractions,
            upper_bound=fractions,
            slot_weights=self.weights.s,
            is_exact=True,
            examination=np.where(self.curve.state.draw_counts > 0, self.curve.values, 0.0),
        )

    def compute_margin(self, baseline: EstimandFit) -> float:
        assert isinstance(baseline, PositionBasedFit)
        displaced_reward = _get_exposure_sums(self.sums).displaced_rewards.get(
            (self.estimand, baseline.estimand.target), 0.0
        )
        margin = DISPLACEMENT_MARGIN * float(safe_divide(displaced_reward, self.weights.s[0]))
        if self.is_curve_rejected or baseline.is_curve_rejected:
            return max(margin, REJECTED_CURVE_MARGIN * abs(self.rewards.mean))
        return margin


def _get_exposure_sums(sums: EstimatorSumsState) -> ExposureSums:
    assert sums.exposures is not None
    return sums.exposures
