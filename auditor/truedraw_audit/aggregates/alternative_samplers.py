"""The likelihood of the first slot's draws under samplers that differ from the logged policy in more than a setting."""

from dataclasses import dataclass

import numpy as np

from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.strata import StrataSample
from truedraw_audit.aggregates.weighted_batch import LOGGING_POLICY_INDEX, WeightedBatch
from truedraw_audit.core.arrays import Floats
from truedraw_audit.joins.candidates import gather_columns
from truedraw_audit.joins.propensity_validation import get_greedy_epsilons
from truedraw_audit.joins.slot_distributions import PerRowDistribution

# Each is a family of samplers with one parameter, a strength from `STRENGTHS`:
# - "greedy": that fraction of the requests gets the top-scored item.
# - "rescored": epsilon-greedy ran on other scores; each rank is `strength` times as likely as the last to be their top.
# - "inserted": that fraction of the requests that have `item` as a candidate gets it.
# - "tilted": the odds of `item` are multiplied by the square of the strength's odds.
ALTERNATIVE_SAMPLERS = ("greedy", "rescored", "inserted", "tilted")
STRENGTHS = 1 / (1 + np.exp(-np.arange(-20, 21) / 4))
_MIN_PROBABILITY = 1e-12


@dataclass(frozen=True)
class AlternativeSamplerAggregator(Aggregator[Floats]):
    """The log-likelihood ratio against the logged policy, shape (alternative samplers, strengths)."""

    item: int
    sample: StrataSample

    def aggregate_batch(self, weighted_batch: WeightedBatch) -> Floats | None:
        batch = weighted_batch.batch
        distribution = weighted_batch.get_distributions(LOGGING_POLICY_INDEX)[0].distribution
        sample_mask = batch.drawn_mask[:, 0] & self.sample.get_mask(batch)
        if not isinstance(distribution, PerRowDistribution) or not sample_mask.any():
            return None
        scores = distribution.remaining_scores[sample_mask]
        probabilities = distribution.probabilities[sample_mask]
        logged_columns = distribution.logged_item_columns[sample_mask]
        epsilons = get_greedy_epsilons(batch)[sample_mask]
        sample_weights = batch.sample_weights[sample_mask]

        propensities = np.maximum(gather_columns(probabilities, logged_columns, 0.0), _MIN_PROBABILITY)
        logged_scores = gather_columns(scores, logged_columns, 0.0)[:, None]
        ranks = (scores > logged_scores).sum(axis=1)
        tie_counts = (scores == logged_scores).sum(axis=1)
        eligible_counts = (scores > -np.inf).sum(axis=1)
        item_mask = (distribution.candidates.items[sample_mask] == self.item) & (scores > -np.inf)
        has_item = item_mask.any(axis=1)
        item_probabilities = (probabilities * item_mask).sum(axis=1)
        is_item_drawn = gather_columns(item_mask, logged_columns, False)
        # Under epsilon-greedy, the "greedy" sampler is only a smaller epsilon.
        is_epsilon_greedy = ~np.isnan(epsilons)

        def compute_log_likelihood_ratios(strength: float) -> Floats:
            powers = strength ** np.arange(scores.shape[1] + 1)
            odds = (strength / (1 - strength)) ** 2
            top_probabilities = (powers[ranks] - powers[ranks + tie_counts]) / (
                tie_counts * (1 - powers[eligible_counts])
            )
            rescored_propensities = epsilons / eligible_counts + (1 - epsilons) * top_probabilities
            ratios = [
                np.where(is_epsilon_greedy, 1, 1 - strength + strength * (ranks == 0) / (tie_counts * propensities)),
                np.where(is_epsilon_greedy, rescored_propensities / propensities, 1),
                1 - strength * has_item + strength * is_item_drawn / propensities,
                np.where(is_item_drawn, odds, 1) / (1 + (odds - 1) * item_probabilities),
            ]
            return np.asarray(np.einsum("ri,i->r", np.log(np.maximum(ratios, _MIN_PROBABILITY)), sample_weights))

        return np.column_stack([compute_log_likelihood_ratios(strength) for strength in STRENGTHS])
