"""Merges the biases that the checks of each day allow for."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Self

from truedraw_audit.core.merging import Mergeable, MergeableDict
from truedraw_audit.estimators.bias import LiftBias

type BiasesByMetric = MergeableDict[int, MergeableDict[str, LiftBias]]

# This check is unbounded on weak evidence, which some day of any long series has by chance. Slow rewards affect every
# day, so an unbounded end counts only while over this fraction of the days have it.
_WEAK_EVIDENCE_CODE = "reward-censoring"
_MAX_CHANCE_FRACTION = 0.5


@dataclass(frozen=True)
class DayBiases(Mergeable):
    day_count: int
    # Each is multiplied by its day's sample weight. They omit the ends that `unbounded_counts` has.
    biases: BiasesByMetric
    # The number of days on which `_WEAK_EVIDENCE_CODE` is unbounded, by base metric and infinite end.
    unbounded_counts: Counter[tuple[int, float]] = field(default_factory=Counter)

    @classmethod
    def from_day(cls, day_biases: BiasesByMetric) -> Self:
        biases = MergeableDict({metric: MergeableDict(by_cause) for metric, by_cause in day_biases.items()})
        unbounded_counts = Counter[tuple[int, float]]()
        for metric, by_cause in biases.items():
            if bias := by_cause.get(_WEAK_EVIDENCE_CODE):
                ends = (bias.low, bias.high)
                unbounded_counts.update((metric, end) for end in ends if math.isinf(end))
                by_cause[_WEAK_EVIDENCE_CODE] = LiftBias.from_shifts(*filter(math.isfinite, ends))
        return cls(1, biases, unbounded_counts)

    def get_totals(self) -> BiasesByMetric:
        totals = self.biases
        for (metric, end), count in self.unbounded_counts.items():
            if count > _MAX_CHANCE_FRACTION * self.day_count:
                totals += MergeableDict({metric: MergeableDict({_WEAK_EVIDENCE_CODE: LiftBias.from_shifts(end)})})
        return totals
