"""The canonical Arrow schema: the output of every reader, for every input format.

A table has `location` and the columns marked as required, and omits any other column that its input lacks.
Ids are never empty strings: an empty cell is null. Timestamps are in UTC.
"""

from dataclasses import dataclass, field
from typing import Literal

import pyarrow as pa

TIME = pa.timestamp("us", "UTC")
IDS = pa.list_(pa.string())
NUMBERS = pa.list_(pa.float64())

# A flat log's column of target probabilities becomes a float64 column of this prefix and its name.
COLUMN_PREFIX = "column:"
# A flat log's column that a metric names becomes a column like `rewards`, of this prefix and its name.
REWARD_PREFIX = "reward:"
# A flat file's column that has no role, but is tested for one, becomes a column of one of these prefixes and its name:
# float64 numbers, uint64 hashes of text, or a log's unconverted strings or integers, which only the scan reads.
UNMAPPED_NUMBER_PREFIX = "unmapped-number:"
UNMAPPED_TEXT_PREFIX = "unmapped-text:"
UNMAPPED_ID_PREFIX = "unmapped-id:"
UNMAPPED_PREFIXES = (UNMAPPED_NUMBER_PREFIX, UNMAPPED_TEXT_PREFIX, UNMAPPED_ID_PREFIX)

GROUP_LIMITS = ("max_per_group", "min_group_distance")

_EVENT_FIELDS = [
    ("location", pa.int64()),
    ("request_id", pa.string()),
    ("surface", pa.string()),
    ("timestamp", TIME),
    ("producer", pa.string()),
    ("seq", pa.int64()),
]

DECISIONS = pa.schema(
    [
        *_EVENT_FIELDS,
        ("user_id", pa.string()),
        ("model_version", pa.string()),
        # Required, with no null element. A flat row is a decision of one item.
        ("items", IDS),
        # Same length as `items`. As logged: null or NaN where missing, and never corrected.
        ("propensities", NUMBERS),
        # The record's `policy` object as JSON text.
        ("policy", pa.string()),
        # Both null, or of equal length. A null score is an ineligible item; no score is NaN or infinite.
        ("candidates", IDS),
        ("scores", NUMBERS),
        # For formats that log a distribution for each slot: one list like `scores` per slot, concatenated.
        ("slot_scores", NUMBERS),
        ("n_eligible", pa.int64()),
        ("slots", pa.int64()),
        ("pinned", pa.list_(pa.int64())),
        # A diversity rule: at least one limit, each from 1. A full record then has one group, or null, per candidate.
        ("groups", IDS),
        *((name, pa.int64()) for name in GROUP_LIMITS),
        ("draw", pa.int64()),
        ("seed", pa.uint64()),
        # A flat row's label, with integers normalized: "1", never "1.0".
        ("position", pa.string()),
        # For formats that hold the reward in the row: same length as `items`, finite, or null for an empty cell.
        ("rewards", NUMBERS),
        # For the rows of a flat slate: a reward that belongs to the request and to none of its items.
        ("slate_reward", pa.float64()),
        # Finite and above 0; null means 1.
        ("sample_weight", pa.float64()),
        # Values as text: strings unquoted, other types as JSON.
        ("context", pa.map_(pa.string(), pa.string())),
        # The record's `context` and `features` objects as JSON text; see `Projection` for when they are present.
        ("context_json", pa.string()),
        ("features", pa.string()),
    ]
)

# Required: `request_id` and a finite `value`.
REWARDS = pa.schema(
    [*_EVENT_FIELDS, ("name", pa.string()), ("value", pa.float64()), ("item", pa.string()), ("event_id", pa.string())]
)

# Required: `request_id` and `items`.
SERVED = pa.schema([*_EVENT_FIELDS, ("items", IDS)])

# One row for each record type that a `close` record counts. Required: all but `surface` and `closed_at`.
CLOSES = pa.schema(
    [
        ("location", pa.int64()),
        ("surface", pa.string()),
        ("producer", pa.string()),
        ("type", pa.string()),
        ("total", pa.int64()),
        ("closed_at", TIME),
    ]
)

# The records that `truedraw compact` erased. `type` is their record type, and `timestamp` is approximate.
ERASED = pa.schema([*(field for field in _EVENT_FIELDS if field[0] != "request_id"), ("type", pa.string())])

# A target's scores or a model's predictions. One request may span several rows. Required: all but `surface`, and
# the lists have equal length. A null value is an ineligible item; NaN and infinities are kept, to be reported.
SCORES = pa.schema(
    [
        ("location", pa.int64()),
        ("request_id", pa.string()),
        ("surface", pa.string()),
        ("candidates", IDS),
        ("values", NUMBERS),
        # Optional copies of the logged request's `timestamp` and `scores`, which verify the join.
        ("timestamp", TIME),
        ("logged_scores", NUMBERS),
    ]
)

# A number for each item, the same for every request. Required: `item` and a finite `value`.
ITEM_VALUES = pa.schema(
    [("location", pa.int64()), ("item", pa.string()), ("position", pa.string()), ("value", pa.float64())]
)

# Rows that can't be read. `type` is "decision", "reward", "served" or "scores"; null if it is unknown.
# `reason` is one of a few fixed phrases that quote no data. `reward` is the row's reward, where that could be read.
REJECTED = pa.schema(
    [("location", pa.int64()), ("type", pa.string()), ("reason", pa.string()), ("reward", pa.float64())]
)

# The `type` of a rejected line among truedraw records that is no part of a record, such as an access log line.
OTHER_OUTPUT_TYPE = "other"

type Format = Literal["records", "flat", "dsjson"]


def list_inline_reward_columns(decisions: pa.Table) -> list[str]:
    """Return the columns of `decisions` that hold a reward for each item, in the order of the metrics."""
    return [name for name in decisions.column_names if name == "rewards" or name.startswith(REWARD_PREFIX)]


def get_slate_reward_column(inline_reward_column: str) -> str:
    """Return the column like `slate_reward` that belongs to a column like `rewards`."""
    return "slate_reward" if inline_reward_column == "rewards" else f"slate_{inline_reward_column}"


@dataclass(frozen=True)
class ChunkTables:
    """The tables read from one chunk of input, in file order. A table that would be empty may be None."""

    decisions: pa.Table | None = None
    rewards: pa.Table | None = None
    served: pa.Table | None = None
    closes: pa.Table | None = None
    erased: pa.Table | None = None
    scores: pa.Table | None = None
    item_values: pa.Table | None = None
    rejected: pa.Table | None = None
    # For rejected decisions whose filterable fields are valid: `location` and those fields, as in `DECISIONS`.
    rejected_fields: pa.Table | None = None
    # With `--column count=`: the `location` and `count` of valid and rejected rows. An invalid count is null.
    counts: pa.Table | None = None
    # The rejected rows in which only the reward can't be read, as in `DECISIONS` without `rewards`.
    unreadable_decisions: pa.Table | None = None
    # The rejected reward events whose request is known: `location`, `request_id`, `surface`, `name` and `item`.
    unreadable_rewards: pa.Table | None = None
    # Whether `rewards` is from `--rewards`, not from the log.
    is_side_file: bool = False
    # Counts of the rows that were skipped without error, keyed by a plural phrase such as "records of an unknown type".
    skipped: dict[str, int] = field(default_factory=dict)
    # For `Locator.record_line_counts`.
    line_counts: dict[int, int] = field(default_factory=dict)
