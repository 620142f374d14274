"""Evidence that propensities are too low, from the logged item's propensity alone."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.extreme_item_weights import ExtremeItemWeightAggregator
from truedraw_audit.aggregates.inverse_propensity_histograms import (
    BIN_COUNT,
    FIRST_ITEM_QUANTITY,
    MAJORITY_QUANTITY,
    SOFTMAX_QUANTITY,
    EValueHistogramState,
    ImportanceRatioAggregator,
    InversePropensityAggregator,
    get_softmax_epsilon,
)
from truedraw_audit.aggregates.weighted_batch import Estimand
from truedraw_audit.core.arrays import Floats
from truedraw_audit.diagnostics.e_values import EValues, compute_e_values, compute_log_mean_exp
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.diagnostics.stratification import build_strata, count_distinct_items, get_most_frequent_items
from truedraw_audit.targets.score_policy import ScorePolicy

# `math.exp` overflows a little above this.
_MAX_LOG_E_VALUE = 700
_MIN_PART_E_VALUE = 100
# At the default tolerance of 2%, this allows for propensities that are rounded to three decimals.
_ROUNDING_TOLERANCE_FACTOR = 0.05


class LogEvidence(NamedTuple):
    """The combined e-value of the log's tests, and the test that contributes most."""

    e_value: float
    aggregator: InversePropensityAggregator
    quantity: int
    mean: float
    # The label indices to which the excess is confined; empty if it is not.
    versions: list[int]
    positions: list[int]
    producers: list[int]


class WeightEvidence(NamedTuple):
    """One family's largest contribution to a target's e-value, and the mean of its quantity in that test."""

    e_value: float
    mean: float


class TargetEvidence(NamedTuple):
    """The combined e-value of a target's tests."""

    e_value: float
    weights: WeightEvidence
    # The one of the target's top and bottom items that has the larger e-value.
    item_weights: WeightEvidence | None
    is_top_item: bool


def get_inverse_propensity_aggregator(results: PassResults) -> InversePropensityAggregator | None:
    """Return None if every row has the logging policy's full distribution, which allows a more powerful test."""
    plan = results.evaluation_plan
    is_fully_recomputed = not results.options.propensities and results.profile.row_counts.recomputed == plan.row_count
    if is_fully_recomputed or isinstance(plan.logging_policy, ScorePolicy):
        return None
    return InversePropensityAggregator(
        items=get_most_frequent_items(results),
        positions=build_strata(results, "position"),
        labels=build_strata(results, "model_version"),
        tests_softmax=bool(_list_softmax_epsilons(results)),
    )


def _list_softmax_epsilons(results: PassResults) -> list[float]:
    """Return the positive epsilons of the logged softmax policies, unless `--propensities` replaces those."""
    policies = [] if results.options.propensities else results.list_logged_policies()
    return list(filter(None, map(get_softmax_epsilon, policies)))


def list_weight_aggregators(results: PassResults, estimand: Estimand) -> list[Aggregator[EValueHistogramState]]:
    """Return the aggregators that `compute_target_evidence` reads."""
    positions = build_strata(results, "position")
    aggregators = [ImportanceRatioAggregator(estimand), ExtremeItemWeightAggregator(estimand, positions, is_top=False)]
    if get_inverse_propensity_aggregator(results):
        aggregators.append(ExtremeItemWeightAggregator(estimand, positions, is_top=True))
    return aggregators


def get_producer_aggregator(results: PassResults) -> InversePropensityAggregator | None:
    """Return an aggregator of the quantities that name no item, by producer."""
    producers = build_strata(results, "producer")
    if len(producers.most_frequent) < 2 or not (aggregator := get_inverse_propensity_aggregator(results)):
        return None
    return replace(aggregator, items=(), positions=None, labels=producers)


def compute_log_evidence(results: PassResults, tolerance: float) -> LogEvidence | None:
    """Test the log's quantities overall, by position, by model version and by producer."""
    aggregator = get_inverse_propensity_aggregator(results)
    if aggregator is None or (state := results[aggregator]) is None:
        return None
    positions, versions = np.divmod(np.arange(state.stratum_count), aggregator.labels.label_count)
    tolerances = np.full(aggregator.quantity_count, tolerance)
    tolerances[MAJORITY_QUANTITY] *= _get_tolerance_factor(_estimate_exploration(state, aggregator.quantity_count))
    tolerances[SOFTMAX_QUANTITY] *= _get_tolerance_factor(max(_list_softmax_epsilons(results), default=0.0))
    splits = {
        split: compute_e_values(state, part_by_stratum=parts, tolerances=tolerances)
        for split, parts in {"all": np.zeros_like(positions), "position": positions, "version": versions}.items()
    }
    if (by_producer := get_producer_aggregator(results)) and (producer_state := results[by_producer]):
        splits["producer"] = compute_e_values(
            producer_state,
            part_by_stratum=np.arange(producer_state.stratum_count),
            tolerances=tolerances[:FIRST_ITEM_QUANTITY],
            has_user_strata=True,
        )
    tests = {split: e_values for split, e_values in splits.items() if split == "all" or e_values.part_count > 1}
    contributions: dict[str, Floats] = {}
    for split, e_values in tests.items():
        # Families of tests have equal weights in the mean, and so have the tests within a family.
        item_counts = np.where(e_values.quantities >= FIRST_ITEM_QUANTITY, count_distinct_items(results), 1)
        contributions[split] = e_values.log_e_values - np.log(e_values.part_count * item_counts)
    has_uniform_quantity = bool(state.stratum_weights.sums[:, 0].any())
    family_count = len(tests) * (2 + has_uniform_quantity + aggregator.tests_softmax) - ("producer" in tests)
    e_value = _to_e_value(compute_log_mean_exp(np.concatenate(list(contributions.values())), family_count))

    split = max(contributions, key=lambda split: contributions[split].max(initial=-np.inf))
    if not len(contributions[split]):
        return LogEvidence(e_value, aggregator, quantity=0, mean=0.0, versions=[], positions=[], producers=[])
    index = contributions[split].argmax()
    quantity = int(tests[split].quantities[index])
    return LogEvidence(
        e_value=e_value,
        aggregator=aggregator,
        quantity=quantity,
        mean=float(tests[split].means[index]),
        versions=_find_affected_parts(tests.get("version"), quantity),
        positions=_find_affected_parts(tests.get("position"), quantity),
        producers=_find_affected_parts(tests.get("producer"), quantity),
    )


def _estimate_exploration(state: EValueHistogramState, quantity_count: int) -> float:
    """Return the probability of drawing another item, where one has a propensity above 0.5."""
    counts, sums = state.bins.sums[state.bins.keys // BIN_COUNT % quantity_count == MAJORITY_QUANTITY].sum(axis=0)
    return float(max(sums - counts, 0) / max(sums, 1))


def _get_tolerance_factor(exploration_probability: float) -> float:
    """Return the factor that makes a tolerance relative to the exploring draws, as it is with full records.

    With an epsilon of 0.04, a sampler that explores half as often shows its other draws only 2% too often.
    """
    return min(_ROUNDING_TOLERANCE_FACTOR + exploration_probability, 1.0)


def _find_affected_parts(e_values: EValues | None, quantity: int) -> list[int]:
    """Return the parts where the mean of `quantity` is significantly above 1, if most other parts have no excess."""
    if e_values is None:
        return []
    quantity_mask = e_values.quantities == quantity
    affected_mask = quantity_mask & (e_values.log_e_values > math.log(_MIN_PART_E_VALUE))
    max_excess = e_values.means[affected_mask].max(initial=1) - 1
    unaffected_mask = quantity_mask & ~affected_mask & (e_values.means - 1 < max_excess / 3)
    parts: list[int] = e_values.parts[affected_mask].tolist()
    return parts if 2 * unaffected_mask.sum() >= e_values.part_count - len(parts) > 0 else []


def compute_target_evidence(results: PassResults, estimand: Estimand, tolerance: float) -> TargetEvidence:
    """Test a target's importance weights, and those of its bottom and top items."""
    states = [results[aggregator] for aggregator in list_weight_aggregators(results, estimand)]
    families = [_test_each_stratum(state, tolerance) for state in states if state is not None]
    contributions = [family.log_e_values - math.log(len(families) * family.part_count) for family in families]
    evidence = [
        WeightEvidence(_to_e_value(terms.max()), float(family.means[terms.argmax()]))
        if len(terms)
        else WeightEvidence(0.0, 0.0)
        for family, terms in zip(families, contributions, strict=True)
    ]
    item_index = max(range(1, len(evidence)), key=lambda index: evidence[index].e_value, default=None)
    return TargetEvidence(
        e_value=_to_e_value(compute_log_mean_exp(np.concatenate(contributions), 1)),
        weights=evidence[0],
        item_weights=None if item_index is None else evidence[item_index],
        is_top_item=item_index == 2,
    )


def _test_each_stratum(state: EValueHistogramState, tolerance: float) -> EValues:
    return compute_e_values(state, part_by_stratum=np.arange(state.stratum_count), tolerances=np.array([tolerance]))


def _to_e_value(log_e_value: Floats | float) -> float:
    return math.exp(min(float(log_e_value), _MAX_LOG_E_VALUE))
