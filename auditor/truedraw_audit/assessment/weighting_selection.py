"""Selects each target's slate weighting.

A declared weighting is always used. Otherwise only whole-slate weights can give a conclusion, because no log can verify
a click model. Where they leave too little data, the estimate falls back to the weakest assumption that leaves enough,
and is conditional on it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.weighted_batch import LOGGING_POLICY_INDEX, Estimand
from truedraw_audit.aggregates.weightings import (
    ITEM_POSITION,
    PREFIX,
    WEIGHTINGS,
    WHOLE_SLATE,
    Weighting,
)
from truedraw_audit.assessment.check_runner import get_thresholds, list_check_aggregators
from truedraw_audit.assessment.evaluator import Evaluator
from truedraw_audit.assessment.examination import (
    attach_reference_curve,
    list_curve_aggregators,
    validate_curve_is_estimable,
)
from truedraw_audit.assessment.reward_model_validation import find_rejection_reason
from truedraw_audit.assessment.selection import EstimatorSelection, TargetRoles
from truedraw_audit.checks.base import Check
from truedraw_audit.core.errors import AuditError
from truedraw_audit.diagnostics.coverage import get_support_aggregator
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.diagnostics.slates import (
    get_slate_capabilities,
    has_enough_whole_slates,
    has_flat_slates,
    requires_whole_slates,
)

# With fewer effective events under prefix weights, a conditional estimate falls back to item-position weights.
MIN_PREFIX_EVENTS = 100


def select_estimators(evaluator: Evaluator, target_roles: TargetRoles, checks: Sequence[Check]) -> EstimatorSelection:
    """Select the weightings and the primary estimator.

    The aggregators of `checks` are computed in the same pass as the estimators' sums.

    Raises:
        AuditError: If `--weighting` names a weighting that can't be applied to a target.
    """
    results = evaluator.results
    selection = EstimatorSelection.from_results(results, target_roles)
    if not results.evaluation_plan.row_count:
        return selection
    if results.evaluation_plan.slot_count > 1 or has_flat_slates(results):
        selection = _select_weightings(evaluator, selection, checks)
    _prefetch(evaluator, [selection], checks)
    validate_curve_is_estimable(results, selection.get_weighting(LOGGING_POLICY_INDEX))
    return replace(selection, reward_model_rejection_reason=find_rejection_reason(evaluator, selection))


def select_conclusive_weighting(results: PassResults, index: int) -> Weighting:
    """Return the weighting of the target at `index` in a log of slates that is large enough to need no fallback.

    Raises:
        AuditError: If that weighting can't be applied.
    """
    capabilities = get_slate_capabilities(results, index)
    if results.options.weighting:
        weighting = WEIGHTINGS[results.options.weighting]
    else:
        weighting = WHOLE_SLATE if capabilities.has_conditionals else ITEM_POSITION
    if obstacle := weighting.find_obstacle(capabilities):
        raise AuditError(f"{results.specs[index].name}: {obstacle}")
    return attach_reference_curve(results, weighting)


def _select_weightings(
    evaluator: Evaluator, selection: EstimatorSelection, checks: Sequence[Check]
) -> EstimatorSelection:
    results = evaluator.results
    indices = range(len(results.evaluation_plan.targets))
    selection = selection.with_weightings({index: select_conclusive_weighting(results, index) for index in indices})
    if not (weighting := selection.get_weighting(0)).has_standard_estimators:
        # The logging policy needs the same estimator as the targets that are compared with it.
        return replace(selection.with_weightings({LOGGING_POLICY_INDEX: weighting}), targets_with_model=frozenset())
    max_reordered_fraction = get_thresholds(results.options, "overrides")["whole-slate"]
    if results.options.weighting or requires_whole_slates(results, max_reordered_fraction):
        return selection
    candidates = [index for index in selection.target_roles.checked if selection.get_weighting(index) == WHOLE_SLATE]
    # Both weightings use the same distributions, so the fallback costs far less in this pass than in another.
    _prefetch(evaluator, [selection, selection.with_weightings(dict.fromkeys(candidates, PREFIX))], checks)
    fallbacks = [
        index for index in candidates if not has_enough_whole_slates(evaluator.fit(selection.get_estimand(index)))
    ]
    selection = selection.with_weightings(dict.fromkeys(fallbacks, PREFIX))
    return _fall_back_to_item_position(evaluator, selection, fallbacks, checks)


def _fall_back_to_item_position(
    evaluator: Evaluator, selection: EstimatorSelection, indices: Sequence[int], checks: Sequence[Check]
) -> EstimatorSelection:
    """Switch those of the targets at `indices` that have too few events under prefix weights."""
    prefix_events = {
        index: events
        for index in indices
        if (events := evaluator.fit(selection.get_estimand(index)).effective_events) < MIN_PREFIX_EVENTS
        and not ITEM_POSITION.find_obstacle(get_slate_capabilities(evaluator.results, index))
    }
    if not prefix_events:
        return selection
    trial = selection.with_weightings(dict.fromkeys(prefix_events, ITEM_POSITION))
    _prefetch(evaluator, [trial], checks)
    # Keep item-position weights only for targets whose effective event count exceeds that under prefix weights.
    prefix_events = {
        index: events
        for index, events in prefix_events.items()
        if evaluator.fit(trial.get_estimand(index)).effective_events > events * (1 + 1e-6)
    }
    selection = selection.with_weightings(dict.fromkeys(prefix_events, ITEM_POSITION))
    return replace(selection, prefix_events=prefix_events)


def _prefetch(evaluator: Evaluator, selections: Sequence[EstimatorSelection], checks: Sequence[Check]) -> None:
    """Compute, in one pass, every state that a run without failures reads under any of `selections`."""
    results = evaluator.results
    aggregators: list[Aggregator[Any]] = []
    estimands: list[Estimand] = []
    for selection in selections:
        aggregators += list_check_aggregators(results, selection, checks)
        if (greedy := selection.target_roles.greedy) is not None:
            aggregators.append(get_support_aggregator(selection.get_estimand(greedy)))
        for metric in range(len(results.scope.metrics)):
            estimands += _iter_estimands(selection, metric)
            aggregators += list_curve_aggregators(selection.get_weighting(LOGGING_POLICY_INDEX), metric)
    if estimands:
        aggregators.append(evaluator.get_sums_aggregator(estimands))
    results.prefetch(aggregators)


def _iter_estimands(selection: EstimatorSelection, metric: int) -> Iterator[Estimand]:
    """Yield the estimands of each checked target, and of its comparisons with the baseline and the greedy policy."""
    roles = selection.target_roles
    references = [index for index in (roles.baseline, roles.greedy) if index is not None and roles.checked]
    for index in (*roles.checked, *references):
        yield selection.get_estimand(index, metric=metric)
    for index in range(roles.target_count):
        for reference in references:
            yield from selection.get_estimand_pair(index, reference, metric)
