"""Bounds on the systematic error of a lift."""

import math
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class LiftBias:
    """The true lift lies between the estimated lift plus `low` and plus `high`, apart from sampling error.

    Both are in the reward's units, with `low <= 0 <= high`. An infinite end rules out the conclusion that it opposes:
    `low=-math.inf` means that the lift can't be shown to be positive.
    """

    low: float = 0.0
    high: float = 0.0

    @classmethod
    def from_shifts(cls, *shifts: float) -> Self:
        """Return the smallest bias that covers 0 and each of `shifts`."""
        return cls(min([0.0, *shifts]), max([0.0, *shifts]))

    def __add__(self, other: Self) -> Self:
        return type(self)(self.low + other.low, self.high + other.high)

    def __mul__(self, factor: float) -> Self:
        """Scale both ends by a positive `factor`."""
        return type(self)(self.low * factor, self.high * factor)

    def __neg__(self) -> Self:
        return type(self)(-self.high, -self.low)


UNBOUNDED_BIAS = LiftBias(-math.inf, math.inf)
