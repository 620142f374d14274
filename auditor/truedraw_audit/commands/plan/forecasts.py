"""Forecasts the importance weights that a comparison would have under each candidate logging policy."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from truedraw.policies import Ensemble, EpsilonGreedy, Explicit, Policy
from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.weighted_batch import LOGGING_POLICY_INDEX, Estimand
from truedraw_audit.aggregates.weightings import PositionBasedWeighting, Weighting
from truedraw_audit.assessment.evaluator import Evaluator
from truedraw_audit.assessment.findings import find_first_failure
from truedraw_audit.assessment.selection import EstimatorSelection
from truedraw_audit.checks import CHECKS
from truedraw_audit.commands.plan.candidate_policies import (
    ExplorationCost,
    bound_exploration_cost,
    can_bound_cost,
    format_policy_name,
    list_default_policies,
)
from truedraw_audit.commands.plan.challengers import (
    CHALLENGER_FRACTIONS,
    MixtureMomentsAggregator,
    compute_split_moments,
)
from truedraw_audit.commands.plan.exposure_moments import ExposureMomentsAggregator
from truedraw_audit.commands.plan.policy_divergence import DivergenceAggregator
from truedraw_audit.commands.plan.sampling import ForecastSample, get_sample_fraction
from truedraw_audit.commands.plan.weight_moments import (
    ExpectedWeightMomentsAggregator,
    ObservedWeightMomentsAggregator,
    WeightMomentsByKey,
    WeightMomentsState,
)
from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.merging import merge_all
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.diagnostics.slates import can_estimate_curve, count_explored_slots, count_policy_explored_slots
from truedraw_audit.estimators.base import safe_divide
from truedraw_audit.estimators.position_based import DISPLACEMENT_MARGIN
from truedraw_audit.reports.models import Finding
from truedraw_audit.targets.logging_policy import LoggingPolicy
from truedraw_audit.targets.score_policy import ScorePolicy
from truedraw_audit.targets.slate_probabilities import has_position_marginals

_MIN_EFFECTIVE_DRAWS = 100
_LOG_SCORES = "log candidates and scores, as DecisionLogger does even with EpsilonGreedy(0), and plan from that"


@dataclass(frozen=True)
class PlannedComparison:
    """The comparison that a later audit will make. Policies are indices into `EvaluationPlan.targets`."""

    target: int
    baseline: int
    weighting: Weighting
    # False where the target is the worst case.
    has_user_target: bool
    # The other weightings that the audit could be told to use.
    alternative_weightings: tuple[Weighting, ...] = ()


@dataclass(frozen=True)
class PolicyForecast:
    # None for the current logging policy, if its records don't all have the same one.
    policy: Policy | None
    is_current: bool
    weight_moments: WeightMomentsState
    # The fraction of the decisions that the audit could use.
    usable_fraction: float
    cost: ExplorationCost
    # The policy's index in `EvaluationPlan.targets`, unless it is the current one or has a challenger.
    index: int | None = None
    # The fraction of the requests that the target itself serves.
    challenger_fraction: float | None = None
    # The weighting's margin for this target, as a fraction of the baseline's value, beyond `Weighting.margin`.
    relative_margin: float = 0.0
    # Whether the audit would refuse the weighting on a log of this policy.
    is_refused: bool = False


@dataclass(frozen=True)
class Forecasts:
    # Has the candidate policies as its last targets.
    evaluator: Evaluator
    # By the weighting's name. The current logging policy comes first, if it is known.
    policies: Mapping[str, list[PolicyForecast]]
    challengers: list[PolicyForecast]


def has_candidate_scores(results: PassResults) -> bool:
    """DSJSON has a ranking's probabilities along the logged slate only, which says nothing about other slates."""
    is_one_slot = results.evaluation_plan.slot_count == 1
    return results.profile.row_counts.full > 0 and (is_one_slot or not _has_only_probabilities(results))


def has_logging_distribution(results: PassResults) -> bool:
    """Whether the logging policy's full distribution is known for every full record."""
    if isinstance(results.evaluation_plan.logging_policy, LoggingPolicy):
        return results.profile.row_counts.recomputed == results.profile.row_counts.full
    return isinstance(results.evaluation_plan.logging_policy, ScorePolicy)


def forecast_candidate_policies(
    evaluator: Evaluator, comparison: PlannedComparison, requested_policies: Sequence[Policy]
) -> Forecasts:
    """Forecast the current logging policy, if it is known, and the requested or default ones on the logged scores.

    It takes one pass, on a sample of the rows. The costs are worst cases.
    """
    results = evaluator.results
    current_policy = _get_current_policy(results)
    policies = requested_policies or list_default_policies(results, _has_only_probabilities(results))
    policies = [policy for policy in dict.fromkeys(policies) if policy != current_policy]
    for policy in policies:
        _validate_candidate_policy(policy, results.evaluation_plan.slot_count, comparison.weighting)
    policies_by_index = dict(enumerate(policies, start=len(results.specs)))
    evaluator = evaluator.with_targets({format_policy_name(policy): ScorePolicy(policy) for policy in policies})
    results = evaluator.results

    current_indices = (LOGGING_POLICY_INDEX,) if has_logging_distribution(results) else ()
    sample = ForecastSample(
        comparison.target, comparison.baseline, (*current_indices, *policies_by_index), get_sample_fraction(results)
    )
    weightings = [comparison.weighting, *comparison.alternative_weightings]
    moments_aggregators = _list_moments_aggregators(sample, weightings)
    divergence_aggregators = {
        (index, weighting.name): _build_divergence_aggregator(results, index, weighting, sample)
        for index in policies_by_index
        for weighting in weightings
    }
    has_challengers = not requested_policies and _can_serve_challenger(results, comparison)
    is_one_slot = results.evaluation_plan.slot_count == 1
    mixture_aggregators = [MixtureMomentsAggregator(sample)] if has_challengers and is_one_slot else []
    results.prefetch([*moments_aggregators, *divergence_aggregators.values(), *mixture_aggregators])
    if not (moments := merge_all(results[aggregator] for aggregator in moments_aggregators)):
        raise AuditError("no decision has scores that the target and every setting can use; see truedraw audit")

    full_fraction = results.profile.row_counts.full / results.evaluation_plan.row_count
    # The current policy is its own baseline, so lean records are usable too if the target has its own scores.
    has_exclusions = any(results.profile.exclusions.get(index) for index in (comparison.target, comparison.baseline))
    current_fraction = full_fraction if has_exclusions or not comparison.has_user_target else 1.0
    forecasts_by_weighting = {}
    for weighting in weightings:
        forecasts = [
            _build_current_forecast(results, moments[index, weighting.name], current_fraction)
            for index in current_indices
        ]
        forecasts += [
            PolicyForecast(
                policy,
                is_current=False,
                weight_moments=moments[index, weighting.name],
                usable_fraction=full_fraction,
                cost=bound_exploration_cost(results, divergence_aggregators[index, weighting.name]),
                index=index,
            )
            for index, policy in policies_by_index.items()
        ]
        if isinstance(weighting, PositionBasedWeighting):
            forecasts = [_apply_position_based_rules(results, weighting, forecast) for forecast in forecasts]
        forecasts_by_weighting[weighting.name] = forecasts
    challengers = []
    if has_challengers:
        reference_moments = forecasts_by_weighting[comparison.weighting.name][0].weight_moments
        challengers = _forecast_challengers(results, sample, reference_moments, full_fraction)
    return Forecasts(evaluator, forecasts_by_weighting, challengers)


def _list_moments_aggregators(
    sample: ForecastSample, weightings: Sequence[Weighting]
) -> list[Aggregator[WeightMomentsByKey]]:
    aggregators: list[Aggregator[WeightMomentsByKey]] = []
    weightings_by_kind = defaultdict(list)
    for weighting in weightings:
        if isinstance(weighting, PositionBasedWeighting):
            aggregators.append(ExposureMomentsAggregator(sample, weighting))
        else:
            weightings_by_kind[weighting.uses_marginals].append(weighting)
    return aggregators + [ExpectedWeightMomentsAggregator(sample, tuple(kind)) for kind in weightings_by_kind.values()]


def _build_divergence_aggregator(
    results: PassResults, index: int, weighting: Weighting, sample: ForecastSample
) -> DivergenceAggregator:
    slot_means = tuple(slot.mean for slot in results.metric_profile.rewards.slots)
    # One slot is cheap enough to use every row, with its own reward.
    fraction = sample.fraction if results.evaluation_plan.slot_count > 1 else 1.0
    return DivergenceAggregator(Estimand(index, weighting, excluding=(index,)), fraction, slot_means)


def _apply_position_based_rules(
    results: PassResults, weighting: PositionBasedWeighting, forecast: PolicyForecast
) -> PolicyForecast:
    """Add the margin, which grows with the displaced reward, and whether the examination curve can be estimated."""
    moments = forecast.weight_moments
    slot_rewards = np.abs([slot.mean for slot in results.metric_profile.rewards.slots])
    displaced_fraction = float(safe_divide(slot_rewards @ moments.total_variation, slot_rewards @ moments.row_counts))
    explored_count = count_policy_explored_slots(forecast.policy, results.evaluation_plan.slot_count)
    if forecast.is_current:
        explored_count = count_explored_slots(results)
    return replace(
        forecast,
        relative_margin=DISPLACEMENT_MARGIN * displaced_fraction,
        is_refused=not weighting.is_curve_given and not can_estimate_curve(results, explored_count),
    )


def _can_serve_challenger(results: PassResults, comparison: PlannedComparison) -> bool:
    """Whether the target is another model, and is compared with the policy that serves the other requests."""
    target = results.evaluation_plan.targets[comparison.target]
    return isinstance(target, ScorePolicy) and target.role is not None and not results.options.baseline


def _forecast_challengers(
    results: PassResults, sample: ForecastSample, reference_moments: WeightMomentsState, full_fraction: float
) -> list[PolicyForecast]:
    """One slot has a mixture's propensity. Slates, which an `Ensemble` can't draw, are split as in an A/B test."""
    target = results.evaluation_plan.targets[sample.target]
    assert isinstance(target, ScorePolicy)
    current_policy = _get_current_policy(results) if has_logging_distribution(results) else EpsilonGreedy(0)
    member_policy = target.policy if target.policy == current_policy else Explicit()
    forecasts = []
    for fraction in CHALLENGER_FRACTIONS:
        forecast = PolicyForecast(
            None,
            is_current=False,
            weight_moments=compute_split_moments(reference_moments, fraction),
            usable_fraction=1.0,
            cost=ExplorationCost(fraction, worst_case_cost=fraction if can_bound_cost(results) else None),
            challenger_fraction=fraction,
        )
        if results.evaluation_plan.slot_count == 1:
            mixtures = results[MixtureMomentsAggregator(sample)]
            assert mixtures is not None
            policy = Ensemble(member_policy, (1 - fraction, fraction))
            forecast = replace(
                forecast, policy=policy, weight_moments=mixtures[fraction], usable_fraction=full_fraction
            )
        forecasts.append(forecast)
    return forecasts


def forecast_from_draws(
    evaluator: Evaluator,
    selection: EstimatorSelection,
    comparison: PlannedComparison,
    requested_policies: Sequence[Policy],
    problems: Sequence[Finding],
) -> PolicyForecast:
    """Forecast the current logging policy from its observed weights, for a log without scores."""
    if requested_policies or not comparison.has_user_target:
        alternative = "" if requested_policies else ", or give --target"
        raise AuditError(f"the log has no scores to try settings on; {_LOG_SCORES}{alternative}")
    # Few rewards don't matter here, but the draws must show the whole distribution of the weights.
    if failure := find_first_failure(finding for finding in problems if CHECKS[finding.code].category == "coverage"):
        raise AuditError(f"the log has no scores, and its draws alone fail on {failure.code}; {_LOG_SCORES}")
    selection = selection.with_weightings({comparison.target: comparison.weighting})
    estimands = selection.get_estimand_pair(comparison.target, selection.target_roles.baseline)
    if min(fit.ess for fit in evaluator.fit_jointly(estimands)) < _MIN_EFFECTIVE_DRAWS:
        raise AuditError(f"the log has no scores, and too few of its draws match the target's; {_LOG_SCORES}")
    results = evaluator.results
    moments = results[ObservedWeightMomentsAggregator(*estimands)]
    assert moments is not None
    usable_fraction = float(moments.row_counts[0] / results.metric_profile.rewards[0].weighted_moments.weight)
    return _build_current_forecast(results, moments, usable_fraction)


def _has_only_probabilities(results: PassResults) -> bool:
    return all(isinstance(policy, Explicit) for policy in results.list_logged_policies())


def _get_current_policy(results: PassResults) -> Policy | None:
    logging_policy = results.evaluation_plan.logging_policy
    if isinstance(logging_policy, ScorePolicy):
        return logging_policy.policy
    return results.get_single_policy() if isinstance(logging_policy, LoggingPolicy) else None


def _build_current_forecast(
    results: PassResults, moments: WeightMomentsState, usable_fraction: float
) -> PolicyForecast:
    return PolicyForecast(
        _get_current_policy(results),
        is_current=True,
        weight_moments=moments,
        usable_fraction=usable_fraction,
        cost=ExplorationCost(),
    )


def _validate_candidate_policy(policy: Policy, slot_count: int, weighting: Weighting) -> None:
    name = format_policy_name(policy)
    if slot_count > 1 and not policy.draws_slates:
        raise AuditError(f"--setting {name} draws one slot; use plackett-luce, or add --slots 1")
    if weighting.uses_marginals and not has_position_marginals(policy):
        raise AuditError(f"--setting {name} has no {weighting.name} weights; omit --weighting")
