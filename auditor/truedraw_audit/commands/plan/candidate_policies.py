"""The logging policies that a plan compares, and the reward that each would cost."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from truedraw.policies import Ensemble, EpsilonGreedy, PlackettLuce, Policy, Softmax
from truedraw_audit.aggregates.log_bins import get_bin_edges
from truedraw_audit.aggregates.weighted_batch import LOGGING_POLICY_INDEX, Estimand
from truedraw_audit.aggregates.weightings import PREFIX, PositionBasedWeighting, Weighting
from truedraw_audit.assessment.check_runner import get_thresholds
from truedraw_audit.assessment.evaluator import Evaluator
from truedraw_audit.commands.plan.policy_divergence import DivergenceAggregator, ScoreScaleAggregator
from truedraw_audit.core.policy_records import format_policy_spec
from truedraw_audit.diagnostics.coverage import compute_uncovered_mass, get_support_aggregator
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.estimators.lift import compute_lift_interval
from truedraw_audit.reports.models import Estimate

_EPSILONS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5)
# As multiples of the median standard deviation of one request's scores.
_RELATIVE_TEMPERATURES = (0.25, 0.5, 1, 2)
# Mixed into a softmax, so that no item has a negligible probability.
_EPSILON_FLOOR = 0.01


@dataclass(frozen=True)
class ExplorationCost:
    """Relative to the current logging policy. Costs are fractions of its reward."""

    # The fraction of the decisions that would differ.
    changed_fraction: float = 0.0
    # None where the log can't estimate it.
    estimated_cost: Estimate | None = None
    # The cost if every changed choice has no reward; None where rewards can be negative or are costs.
    worst_case_cost: float | None = 0.0


def list_default_policies(results: PassResults, has_only_probabilities: bool) -> list[Policy]:
    """Return several epsilons and temperatures; or, for logged probabilities, mixtures of them with uniform."""
    if has_only_probabilities:
        return [Softmax(1, epsilon, transform="log") for epsilon in _EPSILONS]
    slot_count = results.evaluation_plan.slot_count
    slot_count_range = results.surface.slot_count_range
    # Exploring the slots beyond `--slots` would cost reward and add no information.
    explore_slots = slot_count if slot_count_range and slot_count_range.high > slot_count else None
    policies: list[Policy] = [EpsilonGreedy(epsilon, explore_slots=explore_slots) for epsilon in _EPSILONS]
    if (scale := results[ScoreScaleAggregator()]) is None:
        return policies
    # Scores from 0 to 1 are treated as rates, whose ratios matter more than their differences.
    are_rates = scale.value_range.low >= 0 and scale.value_range.high <= 1
    histogram = scale.log_score_deviations if are_rates else scale.score_deviations
    if not len(histogram.keys):
        return policies
    cumulative_counts = histogram.sums[:, 0].cumsum()
    median_bin = histogram.keys[np.searchsorted(cumulative_counts, cumulative_counts[-1] / 2)]
    standard_deviation = float(get_bin_edges(np.array([median_bin, median_bin + 1])).mean())
    build_softmax: Callable[..., Policy] = Softmax
    if slot_count > 1 or explore_slots:
        build_softmax = partial(PlackettLuce, explore_slots=explore_slots)
    temperatures = dict.fromkeys(float(f"{standard_deviation * multiple:.1g}") for multiple in _RELATIVE_TEMPERATURES)
    return policies + [
        build_softmax(temperature, _EPSILON_FLOOR, transform="log" if are_rates else None)
        for temperature in temperatures
    ]


def format_policy_name(policy: Policy) -> str:
    """Return the policy as a `--target` value."""
    return "greedy" if policy == EpsilonGreedy(0) else format_policy_spec(policy)


def format_policy_code(policy: Policy) -> str:
    """Return the Python expression that constructs the policy."""
    if isinstance(policy, Ensemble):
        return f"Ensemble({format_policy_code(policy.policy)}, weights={policy.weights})"
    arguments = (
        f'{name}="{value}"' if isinstance(value, str) else f"{name}={str(value).removesuffix('.0')}"
        for name, value in policy.to_record().items()
        if name != "kind"
    )
    return f"{type(policy).__name__}({', '.join(arguments)})"


def can_bound_cost(results: PassResults) -> bool:
    """Whether zero is the worst reward of a changed choice."""
    return results.metric_profile.rewards.pooled.value_range.low >= 0 and not results.metric.lower_is_better


def bound_exploration_cost(results: PassResults, aggregator: DivergenceAggregator) -> ExplorationCost:
    """Return the worst-case cost of logging with the policy of `aggregator`."""
    divergence = results[aggregator]
    if not divergence or not divergence.decision_count:
        return ExplorationCost(changed_fraction=math.nan, worst_case_cost=None)
    has_worst_case = can_bound_cost(results) and divergence.reward > 0
    return ExplorationCost(
        changed_fraction=divergence.changed_decision_count / divergence.decision_count,
        worst_case_cost=divergence.changed_reward / divergence.reward if has_worst_case else None,
    )


def estimate_exploration_costs(
    evaluator: Evaluator, bounds: Mapping[int, ExplorationCost], weighting: Weighting
) -> dict[int, ExplorationCost]:
    """Return `bounds`, which are keyed by target index, with an estimated cost where the log supports one."""
    if not bounds or evaluator.results.has_unconfirmed_propensities:
        return dict(bounds)
    current_weighting = weighting if isinstance(weighting, PositionBasedWeighting) else PREFIX
    candidates = [Estimand(index, weighting, excluding=(index,)) for index in bounds]
    current = [Estimand(LOGGING_POLICY_INDEX, current_weighting, excluding=(index,)) for index in bounds]
    evaluator.results.prefetch(
        [evaluator.get_sums_aggregator([*candidates, *current]), *map(get_support_aggregator, candidates)]
    )
    return {
        index: _estimate_cost(evaluator, estimands, cost)
        for (index, cost), *estimands in zip(bounds.items(), candidates, current, strict=True)
    }


def _estimate_cost(evaluator: Evaluator, estimands: Sequence[Estimand], cost: ExplorationCost) -> ExplorationCost:
    """`estimands` are those of the candidate and of the current logging policy."""
    results = evaluator.results
    if math.isnan(cost.changed_fraction):
        return cost
    candidate_fit, current_fit = evaluator.fit_jointly(estimands)
    estimator = candidate_fit.model_free_estimator
    current_value = current_fit.compute_value(estimator)
    max_uncovered = min(get_thresholds(results.options, "coverage")["warn"], cost.changed_fraction / 10)
    is_supported = compute_uncovered_mass(results, candidate_fit).mass <= max_uncovered
    has_enough_events = (
        candidate_fit.effective_events >= get_thresholds(results.options, "effective-sample-size")["warn"]
    )
    if not (is_supported and has_enough_events and current_value):
        return cost
    lift = compute_lift_interval(candidate_fit, current_fit, estimator, results.options.confidence)
    scale = (1 if results.metric.lower_is_better else -1) / abs(current_value)
    low, high = sorted((lift.low * scale, lift.high * scale))
    return replace(cost, estimated_cost=Estimate(value=lift.value * scale, low=low, high=high))
