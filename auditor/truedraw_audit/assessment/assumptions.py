"""The assumptions behind a target's estimate that no check can verify."""

from collections.abc import Iterator

from truedraw_audit.aggregates.weightings import WHOLE_SLATE, Weighting
from truedraw_audit.assessment.comparisons import Lift
from truedraw_audit.assessment.selection import EstimatorSelection
from truedraw_audit.core.formatting import format_count, format_list, format_percent
from truedraw_audit.diagnostics.coverage import compute_uncovered_mass
from truedraw_audit.diagnostics.mean_weight import list_unverified_filter_fields
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.estimators.doubly_robust import SNDR
from truedraw_audit.estimators.inference import EstimandFit
from truedraw_audit.estimators.position_based import DISPLACEMENT_MARGIN
from truedraw_audit.targets.base import LEAN
from truedraw_audit.targets.score_policy import ScorePolicy

_MIN_REPORTED_MASS = 0.001


def list_assumptions(
    results: PassResults, selection: EstimatorSelection, fit: EstimandFit, lift: Lift | None, *, has_failed: bool
) -> list[str]:
    """Return one sentence for each assumption. `lift` is None where the report shows none."""
    index = fit.estimand.target
    spec = results.specs[index]
    uncovered_mass = compute_uncovered_mass(results, fit).mass
    assumptions = []
    if results.profile.row_counts.full and spec.table is None and (spec.scores is None or not uncovered_mass):
        assumptions.append("The target chooses among the logged candidates, so the estimate covers re-ranking only.")
    if results.surface.diversity_count:
        assumptions.append("The target obeys each request's logged diversity rule.")
    assumptions += _iter_slot_assumptions(results, selection, fit)
    if lift and not has_failed and uncovered_mass >= _MIN_REPORTED_MASS:
        assumptions.append(
            f"The unsupported {format_percent(uncovered_mass)} of the target has a mean reward within the logged "
            "range, or up to --reward-cap. A conclusion must hold across that range."
        )
    if selection.reward_model_rejection_reason:
        assumptions.append(selection.reward_model_rejection_reason)
    elif results.options.predictions and fit.can_compute(SNDR):
        assumptions.append("The predictions come from a model that was not fitted on this log's rewards.")
    if "segment" in results.dictionaries:
        assumptions.append(f"A decision's {results.options.by} was determined before its draw (--by).")
    if filter_fields := list_unverified_filter_fields(results):
        assumptions.append(f"A decision's {format_list(filter_fields)} was determined before its draw (--where).")
    if lean_count := results.profile.exclusions[index].get_total("target-join", LEAN).row_count:
        assumptions.append(
            f"The full records are a random sample: {format_count(lean_count, 'lean record')} can't evaluate the "
            f"target."
        )
    if results.options.propensities:
        assumptions.append("The logging policy drew at random, with the reconstructed propensities.")
    if lift and lift.estimator is not selection.select_primary_estimator(fit):
        assumptions.append("The lift is estimated with SNIPS, because SNDR needs the baseline's full distribution.")
    if lift and (target_count := selection.target_roles.target_count) > 1:
        assumptions.append(f"The lifts' intervals are widened to hold for the {target_count} targets together.")
    return assumptions


def _iter_slot_assumptions(results: PassResults, selection: EstimatorSelection, fit: EstimandFit) -> Iterator[str]:
    weighting = fit.estimand.weighting
    target = results.evaluation_plan.targets[fit.estimand.target]
    if fit.estimand.target in selection.weightings and weighting.assumption:
        yield _describe_weighting(weighting, weighting.assumption)
    if curve := fit.diagnose_curve():
        yield (
            "Where users scan until their first click, or items compete, the size of the lift can be far off: its "
            f"direction is more reliable. A lift must exceed {DISPLACEMENT_MARGIN:.0%} of the reward that the target "
            f"moves to other items."
        )
        if curve.is_given:
            yield "The examination curve is the given one (--examination)."
    if isinstance(target, ScorePolicy) and target.slot_by_position is not None:
        yield "The first position is 0 if the log has that position, and 1 otherwise."
    slot_count_range = results.surface.slot_count_range
    if results.options.slots and slot_count_range and slot_count_range.high > results.options.slots:
        yield "The effect of the first slots on the rewards of the later ones is ignored (--slots)."
        if weighting == WHOLE_SLATE or results.metric_profile.unattributed_reward:
            yield "A reward with no item counts in full, with the later slots filled by the logging policy."


def _describe_weighting(weighting: Weighting, assumption: str) -> str:
    sentence = f"{assumption[0].upper()}{assumption[1:]} ({weighting.name} weights)."
    if weighting.margin:
        sentence += f" To allow for that, a lift must exceed {weighting.margin:.0%} of the logging policy's reward."
    return sentence
