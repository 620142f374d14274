"""Finds the sampler with the maximum likelihood, for draws that contradict the logged policy."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from truedraw.policies import Policy
from truedraw_audit.aggregates.accumulators import KeyedSums
from truedraw_audit.aggregates.alternative_samplers import ALTERNATIVE_SAMPLERS, STRENGTHS, AlternativeSamplerAggregator
from truedraw_audit.aggregates.likelihood_grid import FirstSlotSample, LikelihoodGridAggregator
from truedraw_audit.aggregates.score_residuals import USER_GROUP_COUNT, ScoreResidualAggregator
from truedraw_audit.aggregates.strata import TIME_BLOCK_COUNT, StrataSample
from truedraw_audit.core.arrays import Floats
from truedraw_audit.core.policy_records import parse_logged_policy
from truedraw_audit.diagnostics.frequency_deviation import FrequencyDeviation
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.targets.score_policy import ScorePolicy

_SAMPLE_ROWS = 100_000
_MAX_POLICIES = 4
_GRID_STEPS = np.arange(-20, 21) / 4
# Equivalent to four standard errors.
_MIN_LOG_LIKELIHOOD_RATIO = 8
_MIN_RESIDUAL_Z_SCORE = 3

type _LikelihoodAggregator = LikelihoodGridAggregator | AlternativeSamplerAggregator


@dataclass(frozen=True)
class SamplerFit:
    # "epsilon", "temperature", or one of ALTERNATIVE_SAMPLERS.
    sampler: str
    # The maximum-likelihood value of the setting, or of the alternative sampler's strength.
    value: float
    # Against the logged policy.
    log_likelihood_ratio: float
    # For a setting: its logged value.
    logged_value: float = 0.0
    # For an alternative sampler: the code of the item that it may favor.
    item: int = 0
    # For a temperature: the residuals that distinguish it from recomputed scores.
    residual_aggregator: ScoreResidualAggregator | None = None


def fit_sampler(results: PassResults, deviation: FrequencyDeviation) -> SamplerFit | None:
    """Return the best fit in the strata of `deviation`, or None if none is significant. It runs one or two passes."""
    aggregators = list(_iter_likelihood_aggregators(results, deviation))
    results.prefetch(aggregators)
    # Each sampler has one free parameter, so their likelihoods are comparable.
    fits = [fit for aggregator in aggregators for fit in _iter_fits(results, aggregator)]
    best_fit = max(fits, key=lambda fit: fit.log_likelihood_ratio, default=None)
    if best_fit is None or best_fit.log_likelihood_ratio <= _MIN_LOG_LIKELIHOOD_RATIO:
        return None
    # Recomputed scores resemble another temperature, but only they make draws depend on an item's mean score.
    residuals = best_fit.residual_aggregator and results[best_fit.residual_aggregator]
    if residuals and abs(_compute_residual_z_score(residuals)) > _MIN_RESIDUAL_Z_SCORE:
        return replace(best_fit, sampler="rescored")
    return best_fit


def _list_frequent_policies(results: PassResults) -> list[Policy]:
    if isinstance(results.evaluation_plan.logging_policy, ScorePolicy):
        return [results.evaluation_plan.logging_policy.policy]
    codes = results.profile.labels["policy"].get_most_frequent(_MAX_POLICIES)
    policies = (parse_logged_policy(results.dictionaries["policy"].get_text(code)) for code in codes)
    return list(dict.fromkeys(filter(None, policies)))


def _iter_likelihood_aggregators(
    results: PassResults, deviation: FrequencyDeviation
) -> Iterator[_LikelihoodAggregator]:
    """Each grid starts with the logged value."""
    strata = deviation.aggregator.strata
    stratum_indices = deviation.list_stratum_indices()
    stratum_fraction = len(stratum_indices) / (strata.label_count * TIME_BLOCK_COUNT)
    sample_fraction = min(1.0, _SAMPLE_ROWS / (results.evaluation_plan.row_count * stratum_fraction))
    sample = StrataSample(strata, stratum_indices, sample_fraction)
    yield AlternativeSamplerAggregator(deviation.find_most_deviant_item(), sample)
    for policy in _list_frequent_policies(results):
        draws = FirstSlotSample(policy, sample)
        if (temperature := getattr(policy, "temperature", None)) is not None:
            temperatures = (temperature * 2.0**_GRID_STEPS).tolist()
            yield LikelihoodGridAggregator(draws, "temperature", (temperature, *temperatures))
        if (epsilon := getattr(policy, "epsilon", None)) is not None:
            epsilons = (1 / (1 + np.exp(-1.5 * _GRID_STEPS))).tolist()
            yield LikelihoodGridAggregator(draws, "epsilon", (epsilon, 0.0, *epsilons, 1.0))


def _iter_fits(results: PassResults, aggregator: _LikelihoodAggregator) -> Iterator[SamplerFit]:
    if (log_likelihoods := results[aggregator]) is None:
        return
    if isinstance(aggregator, AlternativeSamplerAggregator):
        for sampler, curve in zip(ALTERNATIVE_SAMPLERS, log_likelihoods, strict=True):
            yield SamplerFit(sampler, *_interpolate_maximum(STRENGTHS, curve), item=aggregator.item)
        return
    value, ratio = _interpolate_maximum(np.array(aggregator.grid[1:]), log_likelihoods[1:] - log_likelihoods[0])
    residual_aggregator = None
    if aggregator.setting == "temperature":
        residual_aggregator = ScoreResidualAggregator(aggregator.draws, aggregator.build_policy(value))
    yield SamplerFit(
        aggregator.setting, value, ratio, logged_value=aggregator.grid[0], residual_aggregator=residual_aggregator
    )


def _interpolate_maximum(grid: Floats, curve: Floats) -> tuple[float, float]:
    """Return the argmax and the maximum of the parabola through the highest point of `curve` and its neighbors."""
    index = int(curve.argmax())
    if not 0 < index < len(grid) - 1:
        return float(grid[index]), float(curve[index])
    curvature = curve[index - 1] - 2 * curve[index] + curve[index + 1]
    slope = (curve[index + 1] - curve[index - 1]) / 2
    argmax = np.interp(index - slope / curvature, np.arange(len(grid)), grid)
    return float(argmax), float(curve[index] - slope**2 / (2 * curvature))


def _compute_residual_z_score(state: KeyedSums) -> float:
    """Return a z-score whose mean is 0 if the fitted policy drew from the logged scores."""
    items, user_groups = np.divmod(state.keys, USER_GROUP_COUNT)
    _, item_indices = np.unique(items, return_inverse=True)
    candidate_counts, log_probabilities, residuals = state.sums.T
    item_means = np.bincount(item_indices, log_probabilities) / np.bincount(item_indices, candidate_counts)
    group_sums = np.bincount(user_groups, item_means[item_indices] * residuals, USER_GROUP_COUNT)
    standard_error = float(group_sums.std(ddof=1)) * USER_GROUP_COUNT**0.5
    # If all items have the same mean score, only rounding error remains.
    return float(group_sums.sum()) / standard_error if standard_error > 1e-6 else 0.0
