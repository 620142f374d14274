"""Base classes and functions for states that merge with `+`."""

from collections.abc import Iterable
from dataclasses import fields
from typing import Any, Self


def merge_pair(first: Any, second: Any) -> Any:
    """Return `first + second`, with None as the identity element."""
    if first is None:
        return second
    return first if second is None else first + second


class Mergeable:
    """A dataclass that merges field by field."""

    def __add__(self, other: Self) -> Self:
        names = [field.name for field in fields(self)]  # type: ignore[arg-type]
        return type(self)(**{name: merge_pair(getattr(self, name), getattr(other, name)) for name in names})


class MergeableDict[K, S](dict[K, S]):
    """A dictionary of states that merges key by key."""

    def __add__(self, other: Self) -> Self:
        merged = type(self)(self)
        for key, state in other.items():
            merged[key] = merge_pair(merged.get(key), state)
        return merged


def merge_all[S](states: Iterable[S | None]) -> S | None:
    """Merge `states` in order as a balanced tree, so that a growing state is copied log(n) times and not n times."""
    # Each entry is the number of input states that it covers, and their sum.
    stack: list[tuple[int, S | None]] = []
    for state in states:
        state_count = 1
        while stack and stack[-1][0] == state_count:
            state = merge_pair(stack.pop()[1], state)
            state_count *= 2
        stack.append((state_count, state))
    merged: S | None = None
    for _, state in stack:
        merged = merge_pair(merged, state)
    return merged
