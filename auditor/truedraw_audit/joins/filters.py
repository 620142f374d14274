"""The fields by which decisions are filtered and grouped."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from truedraw_audit.core.arrays import SECOND, Mask, fill_nulls, get_column
from truedraw_audit.core.policy_records import format_policy_spec, parse_logged_policy

# These derive from canonical columns, so readers don't put them in `context`.
BUILT_IN_FIELDS = ("day", "model_version", "position", "user_id")
CONTEXT_PREFIX = "context."


def get_context_key(name: str) -> str | None:
    """Return the key in `context` of the field `name`, or None for a built-in field."""
    return None if name in BUILT_IN_FIELDS else name.removeprefix(CONTEXT_PREFIX)


def get_field_values(decisions: pa.Table, name: str) -> pa.Array:
    """Return the field `name` of each decision as text, or null."""
    if name == "day" and (timestamps := get_column(decisions, "timestamp")) is not None:
        return timestamps.cast(pa.timestamp("us")).cast(pa.date32()).cast(pa.string())
    if name == "policy" and (policy_texts := get_column(decisions, name)) is not None:
        encoded = policy_texts.cast(pa.string()).dictionary_encode()
        policies = map(parse_logged_policy, encoded.dictionary.to_pylist())
        specs = [format_policy_spec(policy) if policy else "unknown" for policy in policies]
        return pa.array(specs, pa.string()).take(encoded.indices)
    if name in (*BUILT_IN_FIELDS, "producer") and (column := get_column(decisions, name)) is not None:
        return column.cast(pa.string())
    if (key := get_context_key(name)) is not None and (context := get_column(decisions, "context")) is not None:
        return pc.map_lookup(context, pa.scalar(key), "first")
    return pa.nulls(decisions.num_rows, pa.string())


@dataclass(frozen=True)
class DecisionFilter:
    """Selects the decisions in [since, until) that have one of the listed values for every field in `where`."""

    where: Mapping[str, tuple[str, ...]]
    since: datetime | None
    until: datetime | None

    @cached_property
    def time_range(self) -> tuple[datetime | None, datetime | None]:
        """A range that contains the selected decisions, from `since`, `until` and `--where day=`."""
        starts = [self.since]
        ends = [self.until]
        with suppress(KeyError, ValueError, OverflowError):
            days = [datetime.combine(date.fromisoformat(text), time(), UTC) for text in self.where["day"]]
            ends.append(max(days) + timedelta(days=1))
            starts.append(min(days))
        return max(filter(None, starts), default=None), min(filter(None, ends), default=None)

    @property
    def start_time(self) -> int | None:
        """The start of `time_range`, in microseconds."""
        start, _ = self.time_range
        return None if start is None else round(start.timestamp() * SECOND)

    def get_mask(self, decisions: pa.Table) -> Mask:
        selected_mask = np.ones(decisions.num_rows, dtype=bool)
        for name, values in self.where.items():
            field_values = get_field_values(decisions, name)
            allowed_values = pa.array(values, pa.string())
            matches = pc.is_in(pc.fill_null(field_values, ""), allowed_values)
            if name == "policy":
                policy_kinds = pc.replace_substring_regex(field_values, ":.*", "")
                matches = pc.or_(matches, pc.is_in(policy_kinds, allowed_values))
            selected_mask &= fill_nulls(matches, False)
        timestamps = get_column(decisions, "timestamp")
        for bound, compare in ((self.since, pc.greater_equal), (self.until, pc.less)):
            if bound is None:
                continue
            if timestamps is None:
                return np.zeros(decisions.num_rows, dtype=bool)
            selected_mask &= fill_nulls(compare(timestamps, pa.scalar(bound, timestamps.type)), False)
        return selected_mask
