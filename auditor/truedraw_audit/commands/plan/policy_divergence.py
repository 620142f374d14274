"""How much a candidate logging policy diverges from the current one, and the scale of the logged scores."""

from dataclasses import dataclass

import numpy as np

from truedraw_audit.aggregates.accumulators import KeyedSums, MinMax
from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.log_bins import get_bin_indices
from truedraw_audit.aggregates.weighted_batch import LOGGING_POLICY_INDEX, Estimand, EvaluationPlan, WeightedBatch
from truedraw_audit.aggregates.weightings import PositionBasedWeighting
from truedraw_audit.commands.plan.exposure_moments import compute_outcome_exposures
from truedraw_audit.commands.plan.weight_moments import MIN_PROBABILITY
from truedraw_audit.core.arrays import Floats
from truedraw_audit.core.merging import Mergeable


@dataclass(frozen=True)
class DivergenceState(Mergeable):
    """Sample-weighted sums over all decisions, and over the part that the candidate policy would change."""

    decision_count: float
    changed_decision_count: float
    reward: float
    changed_reward: float


@dataclass(frozen=True)
class DivergenceAggregator(Aggregator[DivergenceState]):
    """A policy repeats a logged draw of importance weight w with probability min(w, 1), so this needs no support."""

    estimand: Estimand
    sample_fraction: float
    # The mean reward of each slot. It replaces the rewards of a sample, which has too few.
    slot_means: tuple[float, ...]

    def get_sample_fraction(self, plan: EvaluationPlan, /) -> float:
        return self.sample_fraction

    def aggregate_batch(self, rows: WeightedBatch) -> DivergenceState | None:
        if rows.batch.candidates is None:
            return None
        sample_weights = rows.get_sample_weights(self.estimand)
        rewards = rows.batch.get_rewards(self.estimand.metric)
        if self.sample_fraction < 1:
            rewards = np.broadcast_to(self.slot_means[: rows.batch.slot_count], rewards.shape)
        slot_change_probabilities = 1 - np.minimum(self._compute_weights(rows), 1)
        if self.estimand.weighting.uses_marginals:
            change_probabilities = slot_change_probabilities.max(axis=1)
        else:
            change_probabilities = slot_change_probabilities[:, -1]
        return DivergenceState(
            decision_count=float(sample_weights.sum()),
            changed_decision_count=float(sample_weights @ change_probabilities),
            reward=float((sample_weights @ rewards).sum()),
            changed_reward=float((sample_weights @ (slot_change_probabilities * rewards)).sum()),
        )

    def _compute_weights(self, rows: WeightedBatch) -> Floats:
        weighting = self.estimand.weighting
        if not isinstance(weighting, PositionBasedWeighting):
            return rows.get_importance_weights(self.estimand)
        # The forecast has already computed these marginals, so this is far faster than simulating each logged item.
        candidate, current = (
            compute_outcome_exposures(rows, policy, weighting)
            for policy in (self.estimand.target, LOGGING_POLICY_INDEX)
        )
        ratios = candidate / np.maximum(current, MIN_PROBABILITY)
        assert rows.batch.candidates is not None
        columns = [rows.batch.get_item_columns(rows.batch.candidates, slot) for slot in range(rows.batch.slot_count)]
        return np.where(rows.batch.drawn_mask, np.take_along_axis(ratios, np.array(columns).T, axis=1), 1.0)


@dataclass(frozen=True)
class ScoreScaleState(Mergeable):
    value_range: MinMax
    # Request counts, by the logarithmic bin of the standard deviation of a request's scores, or of their logarithms.
    score_deviations: KeyedSums
    log_score_deviations: KeyedSums


@dataclass(frozen=True)
class ScoreScaleAggregator(Aggregator[ScoreScaleState]):
    def aggregate_batch(self, rows: WeightedBatch) -> ScoreScaleState | None:
        if (candidates := rows.batch.candidates) is None:
            return None
        scores = np.ma.masked_invalid(candidates.scores)
        if (value_range := MinMax.from_values(scores.compressed())) is None:
            return None
        with np.errstate(all="ignore"):
            deviations = np.ma.filled(scores.std(axis=1), 0.0)
            log_deviations = np.ma.filled(np.ma.log(scores).std(axis=1), 0.0)
        return ScoreScaleState(value_range, _build_histogram(deviations), _build_histogram(log_deviations))


def _build_histogram(deviations: Floats) -> KeyedSums:
    valid_mask = (deviations > 1e-30) & (deviations < 1e30)
    return KeyedSums.from_columns(get_bin_indices(deviations[valid_mask]), [None])
