"""The limit on the size of one decision, which is evaluated whole and so can't be split to fit the memory budget."""

import math
from dataclasses import dataclass

from truedraw_audit.core.errors import LocatedError
from truedraw_audit.core.formatting import format_count

_MB = 10**6
# Measured bytes for each pair of a candidate and a slot: shared by all policies, and for each policy.
_SHARED_PAIR_BYTES = 24
_POLICY_PAIR_BYTES = 16
# An ordinary batch may take this much, so a smaller budget doesn't lower the limit.
_MIN_LIMIT_BYTES = 150 * _MB


@dataclass(frozen=True)
class DecisionLimit:
    """One decision may take half of the budget."""

    memory_budget_bytes: int
    policy_count: int

    def validate(self, candidate_count: int, slot_count: int, location: int) -> None:
        """Raise `LocatedError` if the decision at `location` exceeds the limit."""
        byte_count = candidate_count * slot_count * (_SHARED_PAIR_BYTES + _POLICY_PAIR_BYTES * self.policy_count)
        if byte_count > max(self.memory_budget_bytes // 2, _MIN_LIMIT_BYTES):
            size_mb = math.ceil(byte_count / _MB)
            raise LocatedError(
                location,
                f"a decision with {candidate_count:,} candidates and {format_count(slot_count, 'slot')} needs about "
                f"{size_mb:,} MB, "
                f"over half of the memory budget of {self.memory_budget_bytes // _MB:,} MB; "
                f"pass --memory {2 * size_mb}MB, or evaluate fewer slots with --slots",
            )
