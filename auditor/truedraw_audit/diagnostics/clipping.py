"""How IPS changes when the importance weights are clipped."""

import math
from dataclasses import replace

from truedraw_audit.aggregates.weight_histogram import WeightHistogramAggregator, WeightHistogramState
from truedraw_audit.aggregates.weighted_batch import Estimand
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.estimators.inference import EstimandFit
from truedraw_audit.reports.models import ClipPoint

STANDARD_CLIPS = (5.0, 10.0, 20.0)


def get_weight_histogram_aggregator(results: PassResults, estimand: Estimand) -> WeightHistogramAggregator:
    clips = sorted({*STANDARD_CLIPS, math.sqrt(results.evaluation_plan.row_count)})
    return WeightHistogramAggregator(replace(estimand, uses_model=False), (*clips, math.inf))


def get_weight_histogram(results: PassResults, estimand: Estimand) -> WeightHistogramState:
    state = results[get_weight_histogram_aggregator(results, estimand)]
    assert state is not None
    return state


def compute_clip_curve(results: PassResults, fit: EstimandFit) -> list[ClipPoint]:
    """Return IPS at each of `STANDARD_CLIPS` and `sqrt(row_count)`, in ascending order, and last with no clip."""
    clips = get_weight_histogram_aggregator(results, fit.estimand).clips
    clipped_sums = get_weight_histogram(results, fit.estimand).clipped_sums.tolist()
    row_weight = float(fit.weights.s[0])
    total_weight, _ = clipped_sums[-1]
    return [
        ClipPoint(clip=clip, value=reward / row_weight, clipped_mass=1 - weight / total_weight if total_weight else 0.0)
        for clip, (weight, reward) in zip(clips, clipped_sums, strict=True)
    ]
