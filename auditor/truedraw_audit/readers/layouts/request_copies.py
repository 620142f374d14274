"""The columns of a scores file that copy the logged request, so that the join can be verified."""

from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa

from truedraw_audit.core.errors import LocatedError
from truedraw_audit.readers.column_reader import ColumnReader, ColumnRef
from truedraw_audit.readers.layouts.column_mapping import Role, find_matching_columns

LOGGED_SCORES_KEY = "logged_scores"


def select_request_copies(columns: Sequence[str], *, has_lists: bool) -> dict[str, ColumnRef]:
    """Return the columns that have the names that `truedraw export --requests` gives them."""
    roles = {
        "timestamp": Role("time", ("timestamp",)),
        LOGGED_SCORES_KEY: Role("numbers" if has_lists else "number", ("logged_scores", "logged_score")),
    }
    return {
        key: ColumnRef(matches[0], role.kind)
        for key, role in roles.items()
        if (matches := find_matching_columns(role, columns))
    }


def read_request_copies(reader: ColumnReader) -> dict[str, pa.Array]:
    """Read them, with null for an unreadable value. The target doesn't depend on them, so they never reject a row."""
    has_lists = "candidates" in reader
    # A new reader, whose rejections are discarded.
    reader = reader.with_columns({})
    read_scores = reader.read_number_list if has_lists else reader.read_number
    columns = {LOGGED_SCORES_KEY: read_scores(LOGGED_SCORES_KEY)}
    # An ambiguous date can't contradict the log.
    with suppress(LocatedError):
        columns["timestamp"] = reader.read_time("timestamp")
    return columns
