"""A Python function as the source of a target's scores."""

import threading
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from truedraw_audit.core.arrays import Array, Floats, Ints, RaggedArray, get_column, get_list_lengths, get_non_null_mask
from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.json_text import parse_json_text
from truedraw_audit.core.schema import IDS, TIME

_VISIBLE_COLUMNS = ("request_id", "timestamp", "context", "context_json", "candidates", "scores", "features")
# A user's model needn't be thread-safe.
_CALL_LOCK = threading.Lock()


class Requests:
    """A batch of logged requests: the ranker's inputs, without the drawn items or their rewards.

    Each attribute has one entry per request, and is computed on first access.
    """

    def __init__(self, decisions: pa.Table, fields: Collection[str] | None = None) -> None:
        self._fields = fields
        self._table = decisions.select([name for name in _VISIBLE_COLUMNS if name in decisions.column_names])
        self._row_count = int(decisions.num_rows)

    def __len__(self) -> int:
        return self._row_count

    def _column_to_list(self, name: str) -> list[Any]:
        array = get_column(self._table, name)
        return [None] * len(self) if array is None else array.to_pylist()

    @cached_property
    def request_ids(self) -> list[str | None]:
        return self._column_to_list("request_id")

    @cached_property
    def timestamps(self) -> Array:
        """numpy datetimes in UTC."""
        if (timestamps := get_column(self._table, "timestamp")) is None:
            timestamps = pa.nulls(len(self), TIME)
        result: Array = timestamps.to_numpy(zero_copy_only=False)
        return result

    @cached_property
    def contexts(self) -> list[dict[str, Any]]:
        """The logged contexts. For a flat log, the columns named in `features`, as text."""
        entry_lists = self._column_to_list("context")
        if self._fields is not None:
            return [{name: text for name, text in entries or () if name in self._fields} for entries in entry_lists]
        rows = zip(self._column_to_list("context_json"), entry_lists, strict=True)
        return [parse_json_text(text) if text else dict(entries or ()) for text, entries in rows]

    @cached_property
    def candidates(self) -> list[list[str]]:
        """The logged candidates; empty for a lean record."""
        return [candidates or [] for candidates in self._column_to_list("candidates")]

    @cached_property
    def scores(self) -> list[Floats]:
        """The logged scores, with -inf for an item that was not eligible."""
        if get_column(self._table, "scores") is None:
            return [np.empty(0)] * len(self)
        scores = RaggedArray.from_table(self._table, "scores", -np.inf)
        return np.split(scores.values.copy(), scores.starts[1:])

    @cached_property
    def features(self) -> list[dict[str, list[Any]]]:
        """For each feature, one value per candidate."""
        return [parse_json_text(text or "{}") for text in self._column_to_list("features")]


type ScoringFunction = Callable[[Requests], Iterable[Any]]


@dataclass(frozen=True)
class Scorer:
    """Calls a scoring function, and converts its results to the `candidates` and `values` columns of a scores file."""

    function: ScoringFunction
    # The target's name, for messages.
    name: str
    # The columns of a flat log that the function may read, since others may be outcomes. None for the full context.
    fields: tuple[str, ...] | None = None

    def __call__(self, decisions: pa.Table) -> pa.Table:
        results = self._call_function(decisions)
        scored_mask = np.array([result is not None for result in results])
        if any(isinstance(result, Mapping) for result in results):
            if not all(result is None or isinstance(result, Mapping) for result in results):
                raise self._build_error("must return mappings for all requests or for none")
            candidates = pa.array([None if result is None else list(map(str, result)) for result in results], IDS)
            results = [list((result or {}).values()) for result in results]
            lengths: Ints = np.array([len(result) for result in results])
        else:
            candidates = get_column(decisions, "candidates")
            scored_mask &= get_non_null_mask(decisions, "candidates")
            lengths = get_list_lengths(decisions, "candidates") * scored_mask
        try:
            scores = [
                np.asarray(result if is_scored else (), np.float64)
                for result, is_scored in zip(results, scored_mask, strict=True)
            ]
        except TypeError, ValueError:
            raise self._build_error("returned scores that are not numbers") from None
        if any(row.shape != (length,) for row, length in zip(scores, lengths, strict=True)):
            raise self._build_error("must return one score for each candidate, or a mapping of item to score")
        if candidates is None:
            candidates = pa.nulls(len(scores), IDS)
        candidates = candidates.take(pa.array(np.arange(len(scores)), mask=~scored_mask))
        return pa.table({"candidates": candidates, "values": RaggedArray(lengths, np.concatenate(scores)).to_arrow()})

    def _call_function(self, decisions: pa.Table) -> list[Any]:
        with _CALL_LOCK:
            returned: object = self.function(Requests(decisions, self.fields))
            if not isinstance(returned, Iterable) or isinstance(returned, Mapping) or hasattr(returned, "columns"):
                raise self._build_error(f"returned {type(returned).__name__}; expected a list, one result per request")
            results = list(returned)
        if len(results) != decisions.num_rows:
            raise self._build_error(f"returned {len(results)} results for {decisions.num_rows} requests")
        return results

    def _build_error(self, reason: str) -> AuditError:
        return AuditError(f"{self.name}: its scoring function {reason}")
