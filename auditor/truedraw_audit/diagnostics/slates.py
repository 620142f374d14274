"""What a log provides for weighting slates."""

import numpy as np

from truedraw.policies import Policy
from truedraw_audit.aggregates.slot_draws import SlotDrawAggregator
from truedraw_audit.aggregates.weightings import PositionBasedWeighting, SlateCapabilities, Weighting
from truedraw_audit.diagnostics.overrides import compute_reordered_fraction
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.estimators.inference import EstimandFit
from truedraw_audit.targets.logging_policy import LoggingPolicy
from truedraw_audit.targets.score_policy import ScorePolicy
from truedraw_audit.targets.slate_probabilities import has_position_marginals
from truedraw_audit.targets.slate_simulation import is_greedy

# Below either limit, whole-slate weights support no conclusion.
MIN_WHOLE_SLATE_EVENTS = 30
MIN_WHOLE_SLATE_MEAN_WEIGHT = 0.5
# A smaller fraction of rows that share a request is taken for id collisions, and not for slates.
_MIN_SHARED_REQUEST_FRACTION = 0.01
# Above this fraction of the absolute reward, rewards that name no slot require whole-slate weights.
_MAX_UNATTRIBUTED_FRACTION = 0.01
# An examination curve is estimated from which slots have a reward, which says nothing if nearly all do.
MAX_REWARDED_FRACTION = 0.9


def has_enough_whole_slates(fit: EstimandFit) -> bool:
    """Whether a fit with whole-slate weights has the data for a conclusion."""
    return fit.effective_events >= MIN_WHOLE_SLATE_EVENTS and fit.mean_weight >= MIN_WHOLE_SLATE_MEAN_WEIGHT


def has_flat_slates(results: PassResults) -> bool:
    """Whether the rows of a flat log are slots of slates, whose marginal propensities say nothing of whole slates.

    The first position alone is like a log of one slot: its marginal distribution is also its conditional one.
    """
    if results.format != "flat" or results.evaluation_plan.slot_count > 1:
        return False
    row_counts = results.profile.row_counts
    if row_counts.shared_request > _MIN_SHARED_REQUEST_FRACTION * row_counts.used:
        return True
    used_positions = [position for position in results.list_labels("position") if position is not None]
    if not used_positions:
        return False
    positions = [position for position in results.dictionaries["position"].texts.to_pylist() if position is not None]
    return used_positions != [min(positions, key=lambda position: (len(position), position))]


def get_slate_capabilities(results: PassResults, index: int) -> SlateCapabilities:
    """Return what the log and the target at `index` provide. The log must have slates, flat or not."""
    plan = results.evaluation_plan
    row_counts = results.profile.row_counts
    if plan.slot_count == 1:
        return SlateCapabilities(
            has_conditionals=False, has_marginals=True, has_unattributed_rewards=False, has_whole_slates=False
        )
    if isinstance(plan.logging_policy, LoggingPolicy):
        has_logging_marginals = row_counts.recomputed == plan.row_count and all(
            map(has_position_marginals, results.list_logged_policies())
        )
    else:
        has_logging_marginals = plan.logging_policy.has_marginals and row_counts.full == plan.row_count
    return SlateCapabilities(
        has_conditionals=plan.targets[index].has_conditionals,
        has_marginals=has_logging_marginals and plan.targets[index].has_marginals,
        has_unattributed_rewards=any(profile.unattributed_reward for profile in results.profile.metrics.values()),
    )


def requires_whole_slates(results: PassResults, max_reordered_fraction: float) -> bool:
    """Whether the log shows that a reward can depend on the slots below the one where its item was drawn."""
    if compute_reordered_fraction(results) > max_reordered_fraction:
        return True
    return any(
        profile.unattributed_reward > _MAX_UNATTRIBUTED_FRACTION * profile.rewards.pooled.absolute_sum
        for profile in results.profile.metrics.values()
    )


def list_drawn_slots(results: PassResults, slot_count: int | None = None) -> list[int]:
    """Return those of the first `slot_count` slots that are not pinned or empty in every decision."""
    state = results[SlotDrawAggregator()]
    return np.flatnonzero(state.draw_counts[:slot_count]).tolist() if state else []


def count_explored_slots(results: PassResults) -> int:
    """Return the number of leading slots, including pinned ones, in which some logged policy explores."""
    logging_policy = results.evaluation_plan.logging_policy
    policies = [logging_policy.policy] if isinstance(logging_policy, ScorePolicy) else results.list_logged_policies()
    return max(count_policy_explored_slots(policy, results.evaluation_plan.slot_count) for policy in policies)


def count_policy_explored_slots(policy: Policy | None, slot_count: int) -> int:
    if policy is None or is_greedy(policy) or getattr(policy, "explore_top", None) == 1:
        return 0
    return min(getattr(policy, "explore_slots", None) or slot_count, slot_count)


def has_probabilities_for(results: PassResults, weighting: Weighting) -> bool:
    """Whether the log of slates and all its targets provide what `weighting` needs."""
    indices = range(len(results.evaluation_plan.targets))
    return not any(weighting.find_obstacle(get_slate_capabilities(results, index)) for index in indices)


def can_apply_weighting(results: PassResults, weighting: Weighting, slot_count: int | None = None) -> bool:
    """Whether an audit of the first `slot_count` slots, by default all, would accept `weighting` for every target."""
    if not has_probabilities_for(results, weighting):
        return False
    if not isinstance(weighting, PositionBasedWeighting):
        return True
    if results.options.predictions or results.options.model:
        return False
    return bool(results.options.examination) or can_estimate_curve(results, count_explored_slots(results), slot_count)


def can_estimate_curve(results: PassResults, explored_count: int, slot_count: int | None = None) -> bool:
    """Whether exploring the first `explored_count` slots identifies the examination of the first `slot_count`."""
    state = results[SlotDrawAggregator()]
    assert state is not None
    draw_counts = state.draw_counts[:slot_count]
    rewarded_count = state.rewarded_counts[:, :slot_count].sum(axis=1).max()
    return not draw_counts[explored_count:].any() and bool(rewarded_count <= MAX_REWARDED_FRACTION * draw_counts.sum())
