"""Draws that the requests of one period share, as when a result is cached or a posterior is sampled once an hour.

Independent draws give every period the same mean importance weight, whatever the traffic and the logging policy.
"""

import math

import numpy as np

from truedraw_audit.aggregates.weighted_batch import Estimand
from truedraw_audit.aggregates.weights_by_time import WeightByTimeAggregator
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.estimators.inference import EstimandFit

# A design effect must exceed this, and exceed 1 by this many of its standard errors.
_MIN_DESIGN_EFFECT = 2.0
_MIN_Z_SCORE = 6.0
_MIN_BIN_COUNT = 4
# The log's time range, without outliers, has at least half as many bins as this.
_MAX_BIN_COUNT = 384


def list_time_weight_aggregators(results: PassResults, estimand: Estimand) -> list[WeightByTimeAggregator]:
    """There is none without times, or where the intervals are already clustered by time."""
    times = results.surface.selected_times
    is_clustered = results.evaluation_plan.clustering in ("hour", "day")
    if times is None or is_clustered or not estimand.weighting.has_standard_estimators:
        return []
    first_time, last_time = times.trimmed_range
    return [WeightByTimeAggregator(estimand.weights_key, ((last_time - first_time) // _MAX_BIN_COUNT).bit_length())]


def find_time_design_effect(results: PassResults, fit: EstimandFit) -> float | None:
    """Return the weights' variance between periods over that which the intervals assume, if it is clearly above 1."""
    aggregators = list_time_weight_aggregators(results, fit.estimand)
    if not aggregators or (state := results[aggregators[0]]) is None:
        return None
    row_weights, weights = state.sums[state.sums[:, 0] > 0].T
    mean_weight = weights.sum() / row_weights.sum()
    weight_sums = fit.weights
    variance = weight_sums.ssww[0] - 2 * mean_weight * weight_sums.ssw[0] + mean_weight**2 * weight_sums.ss[0]
    if (cluster_excess := fit.cluster_excess) is not None:
        variance = max(variance, (cluster_excess[:, 0] ** 2).sum())
    # Weights that differ only by rounding have no variance to compare with.
    if len(weights) < _MIN_BIN_COUNT or variance <= 1e-6 * weight_sums.ss[0]:
        return None
    # Differences between neighbors ignore a gradual change in the supported mass.
    pair_weights = row_weights[1:] * row_weights[:-1] / (row_weights[1:] + row_weights[:-1])
    squares = pair_weights * np.diff(weights / row_weights) ** 2
    design_effect = float(np.average(squares, weights=pair_weights) * row_weights.sum() / variance)
    # Neighboring differences share a bin, which raises the variance of their mean square by half.
    standard_error = math.sqrt(3 * (pair_weights**2).sum()) / pair_weights.sum()
    return design_effect if design_effect > max(_MIN_DESIGN_EFFECT, 1 + _MIN_Z_SCORE * standard_error) else None
