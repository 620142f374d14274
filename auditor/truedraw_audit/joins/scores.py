"""Joins a scores or predictions file to the decisions, by request id."""

import numpy as np
import pyarrow as pa

from truedraw_audit.core.arrays import (
    Floats,
    Ints,
    Mask,
    RaggedArray,
    build_offsets,
    column_to_numpy,
    find_duplicate_indices,
    find_indices,
    find_run_starts,
    gather_rows,
    get_column,
    get_list_lengths,
    with_column,
)
from truedraw_audit.core.hashing import MISSING, hash_pair

# These allow float32, and rounding to two or more decimals.
_RELATIVE_TOLERANCE = 1e-3
_ROUNDING_DIGITS = range(2, 11)


def attach_scores(decisions: pa.Table, role: str, scores: pa.Table, surface_key: int) -> pa.Table:
    """Add `<role>.candidates` and `<role>.values`, which are null for a decision that the file lacks.

    If the file has copies of the logged request, also add its `<role>.time`, and `<role>.has_other_scores`, which is
    whether its `logged_scores` contradict the decision's.
    """
    surfaces = column_to_numpy(scores, "surface", MISSING)
    if surface_key != MISSING and (other_surface_mask := (surfaces != MISSING) & (surfaces != surface_key)).any():
        scores = scores.filter(~other_surface_mask)
    if len(find_duplicate_indices(column_to_numpy(scores, "key", MISSING))):
        scores = _merge_rows_by_request(scores)
    names = [name for name in ("candidates", "values", "time", "logged_scores") if name in scores.column_names]
    joined = scores.select(names)
    decision_keys = column_to_numpy(decisions, "key", MISSING)
    score_keys = column_to_numpy(scores, "key", MISSING)
    # A scoring job often keeps the order of the log.
    if not np.array_equal(decision_keys, score_keys):
        indices = find_indices(decision_keys, score_keys)
        joined = gather_rows(joined, pa.array(indices, mask=indices < 0))
    for name in names:
        if name != "logged_scores":
            decisions = with_column(decisions, f"{role}.{name}", get_column(joined, name))
        elif "scores" in decisions.column_names:
            decisions = with_column(decisions, f"{role}.has_other_scores", _find_other_scores(decisions, joined))
    return decisions


def _merge_rows_by_request(scores: pa.Table) -> pa.Table:
    """Return one row for each request, with its lists concatenated and its first row's time."""
    scores = gather_rows(scores, np.argsort(column_to_numpy(scores, "key", MISSING), kind="stable"))
    start_indices = np.flatnonzero(find_run_starts(column_to_numpy(scores, "key", MISSING)))
    merged = scores.select([name for name in ("key", "time") if name in scores.column_names]).take(start_indices)
    for name in ("candidates", "values", "logged_scores"):
        if (lists := get_column(scores, name)) is not None:
            offsets = build_offsets(np.add.reduceat(get_list_lengths(scores, name), start_indices))
            merged = merged.append_column(name, pa.ListArray.from_arrays(offsets, lists.flatten()))
    return merged


def _find_other_scores(decisions: pa.Table, joined: pa.Table) -> Mask:
    """Return the rows whose `logged_scores` in `joined` match the decision's scores neither by index nor by item.

    Both are valid: a scoring job may replace `candidates` and keep `logged_scores`, or filter and reorder the two.
    """
    logged = RaggedArray.from_table(decisions, "scores", np.nan)
    copied = RaggedArray.from_table(joined, "logged_scores", np.nan)
    has_equal_length = logged.lengths == copied.lengths
    if has_equal_length.all() and np.array_equal(logged.values, copied.values):
        return ~has_equal_length
    differences = _find_differences(
        copied.values[np.repeat(has_equal_length, copied.lengths)],
        logged.values[np.repeat(has_equal_length, logged.lengths)],
    )
    has_difference = RaggedArray(logged.lengths * has_equal_length, differences).sum_by_row(differences) > 0
    is_comparable = (logged.lengths > 0) & (copied.sum_by_row(np.isfinite(copied.values)) > 0)
    mismatch_mask: Mask = is_comparable & (has_difference | ~has_equal_length)
    row_indices = np.flatnonzero(mismatch_mask & (copied.lengths == get_list_lengths(joined, "candidates")))
    if len(row_indices):
        mismatch_mask[row_indices] = _find_item_mismatches(decisions, joined, row_indices)
    return mismatch_mask


def _find_item_mismatches(decisions: pa.Table, joined: pa.Table, row_indices: Ints) -> Mask:
    """Return, for each of `row_indices`, whether the two tables share no item or differ in a shared item's score."""
    decisions = decisions.select(["candidates", "scores"]).take(row_indices)
    joined = joined.select(["candidates", "logged_scores"]).take(row_indices)
    logged_items = RaggedArray.from_table(decisions, "candidates", MISSING)
    copied_items = RaggedArray.from_table(joined, "candidates", MISSING)
    indices = find_indices(
        hash_pair(copied_items.values, copied_items.row_indices),
        hash_pair(logged_items.values, logged_items.row_indices),
    )
    logged_scores = np.where(indices >= 0, RaggedArray.from_table(decisions, "scores", np.nan).values[indices], np.nan)
    differences = _find_differences(RaggedArray.from_table(joined, "logged_scores", np.nan).values, logged_scores)
    return np.asarray((copied_items.sum_by_row(differences) > 0) | (copied_items.sum_by_row(indices >= 0) == 0))


def _find_differences(copied: Floats, logged: Floats) -> Mask:
    """Return where two finite scores differ by more than rounding explains."""
    errors = np.abs(copied - logged)
    difference_mask: Mask = np.isfinite(errors) & (errors > _RELATIVE_TOLERANCE * np.abs(logged))
    for digits in _ROUNDING_DIGITS:
        indices = np.flatnonzero(difference_mask & (errors <= 0.501 * 10.0**-digits))
        difference_mask[indices] = ~np.isclose(copied[indices], copied[indices].round(digits), rtol=1e-6, atol=0)
    return difference_mask
