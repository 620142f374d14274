"""Flagged rows: their number, their reward, and their distribution over time and labels."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from truedraw_audit.aggregates.accumulators import KeyedSums, MinMax, TopRows
from truedraw_audit.core.arrays import NULL_TIMESTAMP, Hashes
from truedraw_audit.core.merging import Mergeable, MergeableDict, merge_all
from truedraw_audit.joins.row_flags import FlaggedRows


@dataclass(frozen=True, eq=False)
class FlagCount(Mergeable):
    row_count: int = 0
    absolute_reward: float = 0.0
    examples: TopRows = field(default_factory=TopRows)
    time_range: MinMax | None = None
    # Row counts, keyed by the label's hash as a signed integer.
    model_version: KeyedSums | None = None
    producer: KeyedSums | None = None
    item: KeyedSums | None = None


class FlagCountsByCause(MergeableDict[tuple[str, str], FlagCount]):
    """Keyed by check code and cause."""

    def get_causes(self, code: str) -> dict[str, FlagCount]:
        """Return the counts of `code` by cause, the most frequent first."""
        counts = {cause: count for (flagged_code, cause), count in self.items() if flagged_code == code}
        return dict(sorted(counts.items(), key=lambda entry: (-entry[1].row_count, entry[0])))

    def get_total(self, code: str, *causes: str) -> FlagCount:
        """Return the sum over `causes`, or over all the causes of `code` if none is given."""
        counts = [count for cause, count in self.get_causes(code).items() if not causes or cause in causes]
        return merge_all(counts) or FlagCount()


def count_flags(flagged: Iterable[FlaggedRows]) -> FlagCountsByCause:
    counts = (FlagCountsByCause({(rows.code, rows.cause): _count_rows(rows)}) for rows in flagged)
    return merge_all(counts) or FlagCountsByCause()


def _count_rows(rows: FlaggedRows) -> FlagCount:
    return FlagCount(
        row_count=len(rows.location),
        absolute_reward=float(rows.absolute_reward.sum()),
        examples=TopRows.from_locations(rows.location),
        time_range=MinMax.from_values(rows.time[rows.time != NULL_TIMESTAMP]),
        model_version=_count_hashes(rows.model_version),
        producer=_count_hashes(rows.producer),
        item=None if rows.item is None else _count_hashes(rows.item),
    )


def _count_hashes(hashes: Hashes) -> KeyedSums:
    distinct_hashes, counts = np.unique(hashes.view(np.int64), return_counts=True)
    return KeyedSums(distinct_hashes, counts[:, None].astype(np.float64))
