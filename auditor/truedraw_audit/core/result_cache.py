"""A base class for objects that compute results on demand and keep them."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any


class ResultCache:
    @cached_property
    def _results(self) -> dict[Hashable, Any]:
        return {}

    def get_cached[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return `compute()`, which runs once for each `key`. Callers share the result, so they must not modify it."""
        if key not in self._results:
            self._results[key] = compute()
        result: T = self._results[key]
        return result
