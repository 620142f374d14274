"""The sample of a log's rows from which a plan forecasts."""

from dataclasses import dataclass

from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.weighted_batch import LOGGING_POLICY_INDEX, Estimand, EvaluationPlan, WeightedBatch
from truedraw_audit.core.arrays import Floats
from truedraw_audit.diagnostics.pass_results import PassResults

# The means converge long before the end of a large log. Its sample has about this many pairs of a slot and a
# candidate, and at least this many rows.
_SAMPLED_PAIR_COUNT = 2_000_000
_MIN_SAMPLED_ROWS = 200


@dataclass(frozen=True)
class ForecastSample:
    """The policies of a forecast, and the rows that it averages over. A policy is an index, as in `Estimand.target`."""

    target: int
    baseline: int
    logging_policies: tuple[int, ...]
    fraction: float

    def can_evaluate(self, rows: WeightedBatch) -> bool:
        """Return whether all the policies can evaluate at least one of `rows`."""
        return rows.batch.candidates is not None and bool(self.get_sample_weights(rows).any())

    def get_sample_weights(self, rows: WeightedBatch) -> Floats:
        """Return shape (rows,), with 0 for a row that some policy can't evaluate."""
        policies = (self.target, self.baseline, *self.logging_policies)
        excluding = tuple(policy for policy in policies if policy != LOGGING_POLICY_INDEX)
        return rows.get_sample_weights(Estimand(self.target, excluding=excluding))


@dataclass(frozen=True)
class ForecastAggregator[S](Aggregator[S]):
    """An aggregator over the rows of a forecast's sample."""

    sample: ForecastSample

    def get_sample_fraction(self, plan: EvaluationPlan, /) -> float:
        return self.sample.fraction


def count_pairs_per_row(results: PassResults) -> float:
    """Return the largest number of pairs of a slot and a candidate in a row, which sets the time that it takes."""
    candidate_counts = results.profile.eligible_count_range
    return results.evaluation_plan.slot_count * max(candidate_counts.high if candidate_counts else 1, 1)


def get_sample_fraction(results: PassResults) -> float:
    row_count = max(_SAMPLED_PAIR_COUNT / count_pairs_per_row(results), _MIN_SAMPLED_ROWS)
    return min(row_count / results.profile.row_counts.full, 1.0)
