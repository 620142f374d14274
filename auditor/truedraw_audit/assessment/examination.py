"""Sets up position-based weights for a log, and reports their examination curve."""

import math

import numpy as np

from truedraw_audit.aggregates.exposure_sums import ExaminationAggregator
from truedraw_audit.aggregates.weighted_batch import LOGGING_POLICY_INDEX
from truedraw_audit.aggregates.weightings import PositionBasedWeighting, Weighting
from truedraw_audit.assessment.comparisons import to_estimate
from truedraw_audit.assessment.evaluator import Evaluator
from truedraw_audit.assessment.selection import EstimatorSelection
from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.formatting import format_count, format_percent
from truedraw_audit.core.metrics import PRIMARY_METRIC_INDEX
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.diagnostics.slates import MAX_REWARDED_FRACTION, count_explored_slots
from truedraw_audit.estimators.position_based import PositionBasedFit
from truedraw_audit.reports.models import Examination, SlotExamination


def attach_reference_curve(results: PassResults, weighting: Weighting) -> Weighting:
    """Return `weighting` with the curve that it needs, if any: `--examination`, or the slots' rates of rewarded events.

    Raises:
        AuditError: `--examination` has too few positions, or a reward model is given.
    """
    if not isinstance(weighting, PositionBasedWeighting):
        return weighting
    options = results.options
    slot_count = results.evaluation_plan.slot_count
    if options.predictions or options.model:
        raise AuditError("position-based weights use no reward model; omit --predictions and --model")
    if options.examination:
        if len(options.examination) < slot_count:
            raise AuditError(
                f"--examination has {format_count(len(options.examination), 'position')} and the log has {slot_count} "
                f"slots; add the others, or pass --slots {len(options.examination)}"
            )
        return PositionBasedWeighting(options.examination[:slot_count], is_curve_given=True)
    slots = results.profile.metrics[PRIMARY_METRIC_INDEX].rewards.slots
    event_counts = np.array(
        [slot.absolute_sum**2 / (slot.squared_weight_moments.sum_squares_about(0.0) or math.inf) for slot in slots]
    )
    row_counts = np.array([slot.row_count for slot in slots])
    # One pseudo-event at the overall rate, so that a slot that few slates have gets a plausible rate too.
    rates = (event_counts + 1) / (row_counts + row_counts.sum() / (event_counts.sum() + 1))
    return PositionBasedWeighting(tuple((rates / rates.max()).tolist()))


def list_curve_aggregators(weighting: Weighting, metric: int) -> list[ExaminationAggregator]:
    return [ExaminationAggregator(weighting, metric)] if isinstance(weighting, PositionBasedWeighting) else []


def validate_curve_is_estimable(results: PassResults, weighting: Weighting) -> None:
    """Raise `AuditError` if `weighting` estimates a curve that the logging policy or the rewards can't identify."""
    if not isinstance(weighting, PositionBasedWeighting) or weighting.is_curve_given:
        return
    explored_count = count_explored_slots(results)
    for metric in range(len(results.scope.metrics)):
        state = results[ExaminationAggregator(weighting, metric)]
        assert state is not None
        if len(unexplored_slots := np.flatnonzero(state.draw_counts[explored_count:]) + explored_count):
            remediation = "explore these slots"
            if state.draw_counts[:explored_count].any():
                remediation = f"evaluate the explored slots with --slots {explored_count}"
            raise AuditError(
                f"the logging policy doesn't randomise slot {unexplored_slots[0]} (counted from 0) or later ones, so "
                f"position-based weights can't estimate their examination; {remediation}, or pass the curve as "
                f"--examination"
            )
        rewarded_fraction = state.event_counts.sums.sum() / max(state.draw_counts.sum(), 1)
        if rewarded_fraction > MAX_REWARDED_FRACTION:
            raise AuditError(
                f"{results.with_metric(metric).metric.name!r} is nonzero in {format_percent(rewarded_fraction)} of the "
                "slots, and position-based weights need a reward of 0 where a slot is not examined; pass --weighting "
                "item-position, or the curve as --examination"
            )


def build_examination(evaluator: Evaluator, selection: EstimatorSelection) -> Examination | None:
    """Return the curve of the primary metric, or None unless a target has position-based weights."""
    if not isinstance(selection.get_weighting(LOGGING_POLICY_INDEX), PositionBasedWeighting):
        return None
    roles = selection.target_roles
    fit = evaluator.fit(selection.get_estimand(roles.checked[0]))
    assert isinstance(fit, PositionBasedFit)
    intervals = fit.curve.compute_intervals(evaluator.results.options.confidence, fit.degrees_of_freedom)
    return Examination(
        source="given" if fit.curve.weighting.is_curve_given else "estimated",
        slots=[
            SlotExamination(slot=slot, examination=to_estimate(intervals[slot]))
            for slot in np.flatnonzero(fit.curve.state.draw_counts).tolist()
        ],
    )
