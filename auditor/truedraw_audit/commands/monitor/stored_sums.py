"""The JSON form of one day's sums for one target, and its conversion from and to the mergeable states."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from truedraw_audit.aggregates.accumulators import ElementwiseMax, KeyedSums, MinMax, Moments
from truedraw_audit.aggregates.cluster_sums import ClusterSums
from truedraw_audit.aggregates.estimator_sums import EstimatorSumsState
from truedraw_audit.aggregates.lift_moments import CentralMoments, RewardShape, WeightProducts
from truedraw_audit.aggregates.log_bins import get_bin_edges, get_bin_indices
from truedraw_audit.aggregates.reward_moments import RewardMoments, RewardMomentsBySlot
from truedraw_audit.aggregates.reward_tails import RewardTail, RewardTailState
from truedraw_audit.aggregates.weight_sums import WeightSums
from truedraw_audit.aggregates.weightings import WEIGHTINGS
from truedraw_audit.commands.monitor.series_layout import SeriesLayout
from truedraw_audit.core.arrays import Floats
from truedraw_audit.core.merging import Mergeable, MergeableDict
from truedraw_audit.estimators.bias import LiftBias

type Matrix = list[list[float]]


@dataclass(frozen=True)
class SeriesState(Mergeable):
    """Everything that a target's conclusion is computed from. Integer keys are base metrics or policy indices."""

    sums: EstimatorSumsState
    rewards: MergeableDict[int, RewardMomentsBySlot]
    # By policy index and base metric, for the policies other than the logging policy.
    tails: MergeableDict[tuple[int, int], RewardTailState]
    # By policy index: an entry of `SupportState.segments`, where both distributions are known.
    support_sums: MergeableDict[int, Floats]
    # By policy index: the state of `HighWeightMassAggregator`, where it has one.
    high_weight_sums: MergeableDict[int, KeyedSums]
    # The next two are multiplied by the day's sample weight, so that they merge into weighted means.
    unobserved_masses: MergeableDict[int, float]
    biases: MergeableDict[int, MergeableDict[str, LiftBias]]


class _StoredModel(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class StoredTail(_StoredModel):
    reward_count: int
    largest_rewards: list[float]
    max_absolute_term: float


class StoredPolicy(_StoredModel):
    """With s the sample weight and w the importance weight."""

    weighting: str | None = Field(description="Null for the logging policy.")
    weight_sums: dict[str, list[float]] = Field(description="s, sw, sww, ss, ssw, ssww, max_w and max_sw, by slot.")
    support_sums: Matrix | None = Field(description="By slot: s of the full records, and their unsupported mass.")
    unobserved_mass: float = Field(description="The policy's mass on items that the day lacks, times the sum of s.")
    high_weight_sums: Matrix = Field(
        default=[],
        description=(
            "By bin of w: its lower edge, the unsupported mass, the supported mass, and that times each base "
            "metric's reward."
        ),
    )
    tails: list[tuple[StoredTail, StoredTail]] = Field(
        description="By base metric: the rewards that raise the lift, and those that lower it."
    )


class StoredMetric(_StoredModel):
    """Moments come in pairs: weighted by the sample weight, and by its square."""

    slots: Matrix = Field(
        description="By slot: row count, absolute sum, minimum, maximum, then twice weight, mean and centered squares."
    )
    shapes: tuple[Matrix, Matrix] = Field(
        description="Weight, mean, and second and third central sums, of the total reward and then of each slot's."
    )
    biases: dict[str, tuple[float | None, float | None]] = Field(
        description="By cause: the range of the lift's bias, times the sum of sample weights. Null is unbounded."
    )


class StoredSums(_StoredModel):
    """Sums over one day's rows. They hold no id: a cluster is one of 256 hash buckets of users, or else of requests."""

    clusters: list[Matrix] = Field(
        description=(
            "By cluster, term and slot. The terms are s, sw and swr for the target, then for the baseline, and then "
            "swr for both on each further base metric."
        )
    )
    policies: tuple[StoredPolicy, StoredPolicy] = Field(description="The target, then the baseline.")
    metrics: list[StoredMetric]
    second_products: list[Matrix] = Field(description="By slot: the sums of s a b, for a and b among 1 and each w - 1.")
    third_products: list[Matrix] = Field(description="By slot: the sums of s a a b.")
    max_deviations: Matrix = Field(description="By slot: the maximum of s |a|.")

    @property
    def slot_count(self) -> int:
        return len(self.max_deviations)

    @property
    def layout(self) -> SeriesLayout:
        """The layout in which the target has index 0, and a named baseline index 1."""
        names = [policy.weighting for policy in self.policies if policy.weighting]
        return SeriesLayout(tuple(enumerate(WEIGHTINGS[name] for name in names)), len(self.metrics))

    @classmethod
    def from_state(cls, state: SeriesState, layout: SeriesLayout) -> Self:
        assert state.sums.clusters is not None
        (products,) = state.sums.weight_products.values()
        target, baseline = (_store_policy(state, layout, policy) for policy in layout.policies)
        return cls(
            clusters=state.sums.clusters.reshape(len(state.sums.clusters), -1, len(products.second)).tolist(),
            policies=(target, baseline),
            metrics=[_store_metric(state, metric) for metric in range(layout.metric_count)],
            second_products=products.second.tolist(),
            third_products=products.third.tolist(),
            max_deviations=products.max_deviation.values.tolist(),
        )

    def to_state(self, slot_count: int) -> SeriesState:
        """Return the state in `self.layout`, padded with zeros to `slot_count` slots."""

        def pad(values: Sequence[Any], axis: int = -1) -> Floats:
            array = np.array(values, dtype=np.float64)
            widths = [(0, 0)] * array.ndim
            widths[axis] = (0, slot_count - self.slot_count)
            return np.pad(array, widths)

        layout = self.layout
        policies = dict(zip(layout.policies, self.policies, strict=True))
        weights = MergeableDict[Any, WeightSums]()
        for index, policy in policies.items():
            arrays: dict[str, Any] = {name: pad(values) for name, values in policy.weight_sums.items()}
            arrays |= {name: ElementwiseMax(arrays[name]) for name in ("max_w", "max_sw")}
            weights[layout.get_estimand(index)] = WeightSums(**arrays)
        products = WeightProducts(
            second=pad(self.second_products, axis=0),
            third=pad(self.third_products, axis=0),
            max_deviation=ElementwiseMax(pad(self.max_deviations, axis=0)),
        )
        metrics = dict(enumerate(self.metrics))
        shapes = {
            index: RewardShape(*(CentralMoments(*pad(shape)) for shape in metric.shapes))
            for index, metric in metrics.items()
        }
        tails = {
            (index, metric): RewardTailState(*map(_load_tail, pair))
            for index, policy in policies.items()
            for metric, pair in enumerate(policy.tails)
        }
        return SeriesState(
            sums=EstimatorSumsState(
                moments=None,
                cluster_sums=ClusterSums(pad(self.clusters).reshape(len(self.clusters), -1)),
                weights=weights,
                weight_without_model=MergeableDict(),
                weight_products=MergeableDict({layout.get_estimand(0).excluding: products}),
                reward_shapes=MergeableDict(shapes),
                exposures=None,
            ),
            rewards=MergeableDict({index: _load_rewards(metric) for index, metric in metrics.items()}),
            tails=MergeableDict(tails),
            support_sums=MergeableDict(
                {index: pad(policy.support_sums) for index, policy in policies.items() if policy.support_sums}
            ),
            high_weight_sums=MergeableDict(
                {
                    index: _load_high_weight_sums(policy.high_weight_sums)
                    for index, policy in policies.items()
                    if policy.high_weight_sums
                }
            ),
            unobserved_masses=MergeableDict({index: policy.unobserved_mass for index, policy in policies.items()}),
            biases=MergeableDict({index: _load_biases(metric) for index, metric in metrics.items()}),
        )


def _to_lists(state: Any) -> dict[str, Any]:
    """Return the fields of the dataclass `state`, with lists for arrays."""
    values = {field.name: getattr(state, field.name) for field in fields(state)}
    return {name: np.asarray(getattr(value, "values", value)).tolist() for name, value in values.items()}


def _store_policy(state: SeriesState, layout: SeriesLayout, index: int) -> StoredPolicy:
    weighting = dict(layout.weightings).get(index)
    support_sums = state.support_sums.get(index)
    tails = [tail for (policy, _), tail in sorted(state.tails.items()) if policy == index]
    return StoredPolicy(
        weighting=weighting.name if weighting else None,
        weight_sums=_to_lists(state.sums.weights[layout.get_estimand(index)]),
        support_sums=None if support_sums is None else support_sums.tolist(),
        unobserved_mass=state.unobserved_masses.get(index, 0.0),
        high_weight_sums=_store_high_weight_sums(state.high_weight_sums.get(index)),
        tails=[(StoredTail(**_to_lists(tail.positive)), StoredTail(**_to_lists(tail.negative))) for tail in tails],
    )


def _store_metric(state: SeriesState, index: int) -> StoredMetric:
    slots = []
    for slot in state.rewards[index].slots:
        row = [slot.row_count, slot.absolute_sum, slot.value_range.low, slot.value_range.high]
        for moments in (slot.weighted_moments, slot.squared_weight_moments):
            row += [moments.weight, moments.mean[0], moments.comoments[0, 0]]
        slots.append(row)
    shape = state.sums.reward_shapes[index]
    return StoredMetric(
        slots=slots,
        shapes=(list(_to_lists(shape.weighted).values()), list(_to_lists(shape.square_weighted).values())),
        biases={
            cause: (bias.low if math.isfinite(bias.low) else None, bias.high if math.isfinite(bias.high) else None)
            for cause, bias in state.biases[index].items()
            if bias != LiftBias()
        },
    )


def _store_high_weight_sums(sums: KeyedSums | None) -> Matrix:
    return [] if sums is None else np.column_stack([get_bin_edges(sums.keys), sums.sums]).tolist()


def _load_high_weight_sums(rows: Matrix) -> KeyedSums:
    matrix = np.array(rows)
    return KeyedSums(get_bin_indices(matrix[:, 0].copy()), matrix[:, 1:])


def _load_tail(tail: StoredTail) -> RewardTail:
    return RewardTail(tail.reward_count, np.array(tail.largest_rewards), tail.max_absolute_term)


def _load_rewards(metric: StoredMetric) -> RewardMomentsBySlot:
    rewards = RewardMomentsBySlot()
    for slot, (row_count, absolute_sum, low, high, *moment_values) in enumerate(metric.slots):
        weighted, square_weighted = (
            Moments(weight, np.array([mean]), np.array([[squares]]))
            for weight, mean, squares in (moment_values[:3], moment_values[3:])
        )
        rewards[slot] = RewardMoments(int(row_count), weighted, square_weighted, absolute_sum, MinMax(low, high))
    return rewards


def _load_biases(metric: StoredMetric) -> MergeableDict[str, LiftBias]:
    return MergeableDict(
        {
            cause: LiftBias(-math.inf if low is None else low, math.inf if high is None else high)
            for cause, (low, high) in metric.biases.items()
        }
    )
