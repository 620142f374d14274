"""The direct method: the reward model's mean prediction under the target."""

from truedraw_audit.aggregates.terms import ROWS, Term, TermInputs
from truedraw_audit.core.arrays import Array, Floats
from truedraw_audit.estimators.base import Estimator, TermSums, get_decision_count, safe_divide


def _compute_conditioning_weight(inputs: TermInputs) -> Floats:
    return inputs.s * inputs.weighted_batch.get_conditioning_weights(inputs.estimand)


def _compute_target_prediction(inputs: TermInputs) -> Floats:
    assert inputs.target_predictions is not None
    return _compute_conditioning_weight(inputs) * inputs.target_predictions


# The weight of the earlier slots, on which a slot's distribution is conditional: 1 for the first slot.
CONDITIONING_WEIGHT = Term("conditioning_weight", _compute_conditioning_weight, uses_model=True)
# That weight times the mean prediction under the target.
TARGET_PREDICTION = Term("target_prediction", _compute_target_prediction, uses_model=True)


def _compute_dm(sums: TermSums) -> Array:
    """The mean prediction under the target. Its error is the model's bias, so it has no interval."""
    return safe_divide(sums[TARGET_PREDICTION], get_decision_count(sums))


DM = Estimator("dm", (ROWS, TARGET_PREDICTION), _compute_dm, interval=None)

ESTIMATORS = (DM,)
