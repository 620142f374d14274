"""Terms: the per-row quantities whose sums estimators are formulas over.

These are the terms that most estimators use. An estimator that needs another one defines it in its own module.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from truedraw_audit.aggregates.weighted_batch import Estimand, WeightedBatch
from truedraw_audit.core.arrays import Floats


@dataclass(frozen=True, eq=False)
class TermInputs:
    """One estimand's quantities in one batch. Each has shape (rows, slots), or broadcasts to it."""

    weighted_batch: WeightedBatch
    estimand: Estimand
    # The largest weight that clipped estimators allow.
    clip: float

    @property
    def s(self) -> Floats:
        """The sample weight: 0 for an excluded row."""
        return self.weighted_batch.get_sample_weights(self.estimand)[:, None]

    @property
    def w(self) -> Floats:
        """The importance weight. Where weights are sampled, it is exact only for the rewarded slots."""
        return self.weighted_batch.get_weight_sample(self.estimand).weights

    @property
    def r(self) -> Floats:
        """The reward, of the estimand's metric."""
        return self.weighted_batch.batch.get_rewards(self.estimand.metric)

    @cached_property
    def sw(self) -> Floats:
        return self.s * self.w

    @cached_property
    def swr(self) -> Floats:
        return self.sw * self.r

    @cached_property
    def target_predictions(self) -> Floats | None:
        """The mean predicted reward under the target; None without a model or the target's full distribution."""
        return self.weighted_batch.predict_target_mean(self.estimand) if self.estimand.uses_model else None


@dataclass(frozen=True)
class Term:
    name: str
    # Returns values that broadcast to (rows, slots) and include the factor `s`. It must be a module-level function,
    # because terms are pickled for remote workers.
    compute: Callable[[TermInputs], Floats]
    # Such a term is computed only where `TermInputs.target_predictions` is not None.
    uses_model: bool = False
    # False for a term of the weights alone, which all metrics share.
    reads_rewards: bool = True


def _get_sample_weight(inputs: TermInputs) -> Floats:
    return inputs.s


def _get_weight(inputs: TermInputs) -> Floats:
    sample = inputs.weighted_batch.get_weight_sample(inputs.estimand)
    return inputs.sw if sample.normalized_weights is sample.weights else inputs.s * sample.normalized_weights


def _get_weighted_reward(inputs: TermInputs) -> Floats:
    return inputs.swr


ROWS = Term("rows", _get_sample_weight, reads_rewards=False)
WEIGHT = Term("weight", _get_weight, reads_rewards=False)
WEIGHTED_REWARD = Term("weighted_reward", _get_weighted_reward)
