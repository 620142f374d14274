"""Next steps that name the `--slots` and `--weighting` under which a log of slates can evaluate a target."""

from truedraw_audit.aggregates.weightings import Weighting, list_weightings_by_assumption
from truedraw_audit.checks import overrides
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.diagnostics.slates import (
    can_apply_weighting,
    count_explored_slots,
    list_drawn_slots,
    requires_whole_slates,
)
from truedraw_audit.estimators.inference import EstimandFit


def suggest_weighting(results: PassResults, current: Weighting, slot_count: int | None = None) -> str | None:
    """Return a sentence with the options of the most efficient weighting that the audit would accept.

    Args:
        results: The results on a log, of slates or not.
        current: The weighting in use. Only those with a stronger assumption are considered.
        slot_count: The number of leading slots that support the target, if not all do.

    Returns:
        None if there is no such weighting, or if the log contradicts every click model.
    """
    total_slot_count = results.evaluation_plan.slot_count
    if total_slot_count == 1 or requires_whole_slates(results, overrides.CHECK.thresholds["whole-slate"]):
        return None
    for weighting in reversed(list_weightings_by_assumption()):
        if weighting.name == current.name:
            break
        scope = slot_count or total_slot_count
        if weighting.pools_slots:
            scope = count_explored_slots(results)
        # With one drawn slot, all weightings are equal.
        if len(list_drawn_slots(results, scope)) > 1 and can_apply_weighting(results, weighting, scope):
            if scope == total_slot_count:
                return f"If {weighting.assumption}, --weighting {weighting.name} needs less data."
            return (
                f"If {weighting.assumption}, --slots {scope} --weighting {weighting.name} evaluates the first {scope} "
                "slots, and needs less data."
            )
    return None


def suggest_first_drawn_slot(results: PassResults, fit: EstimandFit, min_event_count: float) -> str | None:
    """Return a sentence with the `--slots` that ends at the first drawn slot, if that has enough effective events."""
    if fit.slot_count == 1 or fit.weights_whole_slates or fit.estimand.weighting.pools_slots:
        return None
    drawn_slots = list_drawn_slots(results)
    if len(drawn_slots) < 2:
        return None
    slot = drawn_slots[0]
    if not fit.slot_ess[slot] * fit.rewards.slots[slot].event_rate >= min_event_count:
        return None
    scope = "the first slot that is not pinned" if slot else "the first slot"
    return f"With no click model, --slots {slot + 1} evaluates {scope}."
