"""The biases that a lift must exceed, and the conclusion that follows from its interval."""

import math
from collections.abc import Mapping

from truedraw_audit.assessment.findings import Findings
from truedraw_audit.assessment.selection import EstimatorSelection
from truedraw_audit.diagnostics.mean_weight import bound_excess_weight_bias
from truedraw_audit.diagnostics.slates import has_enough_whole_slates
from truedraw_audit.estimators.bias import UNBOUNDED_BIAS, LiftBias
from truedraw_audit.estimators.inference import EstimandFit
from truedraw_audit.estimators.intervals import Interval
from truedraw_audit.reports.models import Conclusion

# The minimum margin, as a fraction of the mean reward. Propensities stored in float32 make a policy differ from itself.
_ROUNDING_MARGIN = 1e-4

# Causes of an inconclusive lift, besides the codes of checks.
UNDECLARED_WEIGHTING = "undeclared-weighting"
WEIGHTING_MARGIN = "weighting-margin"
UNSUPPORTED_MASS = "unsupported-mass"
UNSAMPLED_MASS = "unsampled-mass"
EXCESS_WEIGHT = "excess-weight"
TOO_FEW_EVENTS = "too-few-events"


def list_model_biases(
    selection: EstimatorSelection,
    findings: Findings,
    target: EstimandFit,
    baseline: EstimandFit,
    concentration: float = 1.0,
) -> dict[str, LiftBias]:
    """Return the possible biases of a base metric's lift, by cause, other than that from unsupported mass.

    Those of the checks are multiplied by `concentration`.
    """
    check_biases = findings.get_lift_biases(target.estimand.target, baseline.estimand.target, target.estimand.metric)
    biases = {code: bias * concentration for code, bias in check_biases.items()}
    return biases | list_weighting_biases(selection, target, baseline)


def list_weighting_biases(
    selection: EstimatorSelection, target: EstimandFit, baseline: EstimandFit
) -> dict[str, LiftBias]:
    """Return the possible biases that follow from the two policies' weights, by cause."""
    biases = {}
    margin = max(target.compute_margin(baseline), abs(target.rewards.mean) * _ROUNDING_MARGIN)
    biases[WEIGHTING_MARGIN] = LiftBias(-margin, margin)
    biases[EXCESS_WEIGHT] = bound_excess_weight_bias(target) + -bound_excess_weight_bias(baseline)
    for fit in (target, baseline):
        if selection.is_conditional(fit.estimand.target):
            biases[UNDECLARED_WEIGHTING] = UNBOUNDED_BIAS
        elif fit.weights_whole_slates and not has_enough_whole_slates(fit):
            biases["effective-sample-size"] = UNBOUNDED_BIAS
    return biases


def draw_conclusion(lift: Interval, biases: Mapping[str, LiftBias], lower_is_better: bool) -> Conclusion:
    """Return the direction of `lift` if its interval excludes 0 for every combination of `biases`."""
    bias = sum(biases.values(), LiftBias())
    if lift.low + bias.low > 0:
        return "worse" if lower_is_better else "better"
    if lift.high + bias.high < 0:
        return "better" if lower_is_better else "worse"
    return "cannot-tell"


def find_inconclusive_cause(lift: Interval, biases: Mapping[str, LiftBias]) -> str | None:
    if UNDECLARED_WEIGHTING in biases:
        return UNDECLARED_WEIGHTING
    if TOO_FEW_EVENTS in biases and math.isnan(lift.low):
        return TOO_FEW_EVENTS
    if lift.low > 0:
        return min(biases, key=lambda cause: biases[cause].low)
    if lift.high < 0:
        return max(biases, key=lambda cause: biases[cause].high)
    return None
