"""Differences between IPS, SNIPS and DR, which all arise from a mean weight other than 1."""

import math
from itertools import combinations
from typing import NamedTuple

import numpy as np

from truedraw_audit.core.arrays import Floats
from truedraw_audit.estimators import Estimator
from truedraw_audit.estimators.doubly_robust import DR
from truedraw_audit.estimators.inference import EstimandFit
from truedraw_audit.estimators.inverse_propensity import IPS, SNIPS


class EstimatorDifference(NamedTuple):
    first: Estimator
    second: Estimator
    # The absolute difference as a fraction of the SNIPS value.
    relative: float
    # The difference, minus the effect of one more maximum-weight row, in paired standard errors.
    z: float


def compute_estimator_differences(fit: EstimandFit, design_moments: Floats | None = None) -> list[EstimatorDifference]:
    """Return the nonzero pairwise differences, largest first.

    Args:
        fit: The target's fit.
        design_moments: The state of `DesignMomentsAggregator`, shape (2, 2). It gives each difference's true variance,
            which is used where it exceeds the sample variance.
    """
    value = fit.compute_value(SNIPS)
    row_weight = float(fit.weights.s[0])
    # A sample that lacks high-weight rows has both a low mean weight and a low variance.
    max_row_effect = abs(value) * float(fit.weights.max_sw.values.max()) / row_weight
    # Each estimator is IPS minus a control variate: these multiples of the weight and of the weighted prediction.
    control_coefficients = {IPS: np.zeros(2), SNIPS: np.array([value, 0.0]), DR: np.array([0.0, 1.0])}
    differences = []
    for first, second in combinations(filter(fit.can_compute, control_coefficients), 2):
        difference = abs(fit.compute_value(first) - fit.compute_value(second))
        if not difference > 1e-12 * max(map(abs, fit.value_range)):
            continue
        variance = fit.compute_variance(fit.compute_influence(first) - fit.compute_influence(second))
        if design_moments is not None:
            coefficients = control_coefficients[first] - control_coefficients[second]
            variance = max(variance, float(coefficients @ design_moments @ coefficients) / row_weight**2)
        variance += max_row_effect**2
        relative = difference / abs(value) if value else math.inf
        z = (difference - max_row_effect) / math.sqrt(variance) if variance else math.inf
        differences.append(EstimatorDifference(first, second, relative=relative, z=z))
    return sorted(differences, key=lambda difference: -difference.relative)
