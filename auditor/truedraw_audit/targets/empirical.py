"""An estimate of the logging policy: each item's fraction of the impressions in its group."""

from dataclasses import dataclass

import numpy as np

from truedraw_audit.core.arrays import Floats, Hashes, Ints, column_to_numpy
from truedraw_audit.core.hashing import MISSING, hash_pair
from truedraw_audit.joins.batch import Batch
from truedraw_audit.joins.slot_distributions import SlotDistribution
from truedraw_audit.targets.base import Target


def hash_count_groups(batch: Batch) -> Hashes:
    """Hash each row's group: its position, and the fields of `--propensities counts:by=`."""
    return hash_pair(column_to_numpy(batch.table, "group", MISSING), column_to_numpy(batch.table, "position", MISSING))


def hash_count_cells(batch: Batch) -> Hashes:
    """Hash each row's cell: its group and its item."""
    return hash_pair(hash_count_groups(batch), batch.items[:, 0])


@dataclass(frozen=True, eq=False)
class EmpiricalPolicy(Target):
    """The impression counts of each group and each cell. Keys are their hashes as int64, in ascending order."""

    group_keys: Ints
    group_counts: Floats
    cell_keys: Ints
    cell_counts: Floats

    has_full_distribution = False

    def compute_conditionals(self, batch: Batch) -> list[SlotDistribution]:
        cell_indices = np.searchsorted(self.cell_keys, hash_count_cells(batch).view(np.int64))
        group_indices = np.searchsorted(self.group_keys, hash_count_groups(batch).view(np.int64))
        return [SlotDistribution(self.cell_counts[cell_indices] / self.group_counts[group_indices])]
