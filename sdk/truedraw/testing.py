"""Test doubles for code that uses a logger."""

from typing import Any

import orjson

__all__ = ["MemorySink"]


class MemorySink:
    """Keeps records in memory. Set `error` to an exception, and `write` raises it, as a failing sink would."""

    def __init__(self) -> None:
        self.lines: list[bytes] = []
        self.error: Exception | None = None

    def write(self, line: bytes, key: str) -> None:
        if self.error is not None:
            raise self.error.with_traceback(None)
        self.lines.append(line)

    @property
    def records(self) -> list[dict[str, Any]]:
        """Every record so far, parsed."""
        return [orjson.loads(line) for line in self.lines]

    @property
    def decisions(self) -> list[dict[str, Any]]:
        return self._filter_by_type("decision")

    @property
    def served(self) -> list[dict[str, Any]]:
        return self._filter_by_type("served")

    @property
    def rewards(self) -> list[dict[str, Any]]:
        return self._filter_by_type("reward")

    def _filter_by_type(self, record_type: str) -> list[dict[str, Any]]:
        return [record for record in self.records if record["type"] == record_type]
