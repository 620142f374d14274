"""Doubly robust estimators: the direct method, corrected by the importance-weighted errors of its predictions."""

from truedraw_audit.aggregates.terms import ROWS, WEIGHT, Term, TermInputs
from truedraw_audit.core.arrays import Array, Floats
from truedraw_audit.estimators.base import Estimator, TermSums, compute_slot_fractions, get_decision_count, safe_divide
from truedraw_audit.estimators.direct import CONDITIONING_WEIGHT, TARGET_PREDICTION


def _compute_weighted_residual(inputs: TermInputs) -> Floats:
    return inputs.sw * (inputs.r - inputs.weighted_batch.logged_item_predictions)


WEIGHTED_RESIDUAL = Term("weighted_residual", _compute_weighted_residual, uses_model=True)


def _compute_dr(sums: TermSums) -> Array:
    """Unbiased if either the propensities or the reward model is correct (Dudík, Langford and Li, 2011)."""
    return safe_divide(sums[TARGET_PREDICTION] + sums[WEIGHTED_RESIDUAL], get_decision_count(sums))


def _compute_sndr(sums: TermSums) -> Array:
    """DR with the prediction and the residual each divided by the sum of its own weights."""
    mean_prediction = safe_divide(sums[TARGET_PREDICTION], sums[CONDITIONING_WEIGHT])
    mean_residual = safe_divide(sums[WEIGHTED_RESIDUAL], sums[WEIGHT])
    slot_values: Array = compute_slot_fractions(sums) * (mean_prediction + mean_residual)
    return slot_values


DR = Estimator("dr", (ROWS, TARGET_PREDICTION, WEIGHTED_RESIDUAL), _compute_dr, interval="score")
SNDR = Estimator(
    "sndr", (ROWS, WEIGHT, CONDITIONING_WEIGHT, TARGET_PREDICTION, WEIGHTED_RESIDUAL), _compute_sndr, interval="score"
)

ESTIMATORS = (DR, SNDR)
