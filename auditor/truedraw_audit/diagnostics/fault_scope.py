"""The part of a log in which flagged rows are concentrated."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from truedraw_audit.aggregates.accumulators import KeyedSums
from truedraw_audit.aggregates.flag_counts import FlagCount
from truedraw_audit.diagnostics.pass_results import PassResults

_MIN_ROW_COUNT = 10
_MAX_LABEL_COUNT = 3
# The fraction of the flagged rows that the reported labels, or the reported item, must cover.
_MIN_LABEL_COVERAGE = 0.95
_MIN_ITEM_COVERAGE = 0.9
# Labels are reported only if they reduce the suspect fraction of the log by this factor.
_MAX_SCOPE_RATIO = 0.75


class FaultScope(NamedTuple):
    """A field is empty or None where the flagged rows are not concentrated in that dimension."""

    model_versions: Sequence[str] = ()
    producers: Sequence[str] = ()
    item: str | None = None
    start_time: float | None = None
    end_time: float | None = None


def find_fault_scope(results: PassResults, flagged: FlagCount) -> FaultScope:
    """Return the model versions, producers, item and time range that contain nearly all the `flagged` rows."""
    if flagged.row_count < _MIN_ROW_COUNT:
        return FaultScope()
    decisions = results.decisions
    model_versions, log_fraction = _find_labels(
        results, "model_version", flagged.model_version, decisions.model_version, current_fraction=1.0
    )
    producers, _ = _find_labels(
        results, "producer", flagged.producer, decisions.producer, current_fraction=log_fraction
    )
    item = None
    if flagged.item is not None and flagged.item.sums.max() >= _MIN_ITEM_COVERAGE * flagged.row_count:
        item = _get_label(results, "item", flagged.item.get_most_frequent(1)[0])
    start_time = end_time = None
    if flagged.time_range and results.surface.selected_times:
        first_time, last_time = results.surface.selected_times.trimmed_range
        # Uniformly scattered rows leave a gap of 7 mean spacings at one end with probability exp(-7).
        tolerance = (last_time - first_time) * max(0.05, 7 / flagged.row_count)
        if flagged.time_range.low > first_time + tolerance:
            start_time = flagged.time_range.low
        if flagged.time_range.high < last_time - tolerance:
            end_time = flagged.time_range.high
    return FaultScope(model_versions, producers, item=item, start_time=start_time, end_time=end_time)


def _find_labels(
    results: PassResults,
    kind: str,
    flagged_counts: KeyedSums | None,
    log_counts: KeyedSums | None,
    current_fraction: float,
) -> tuple[list[str], float]:
    """Return the few labels that cover the flagged rows, and the fraction of the log that has them.

    Returns no labels and `current_fraction` unless that fraction is clearly smaller than `current_fraction`.
    """
    if flagged_counts is None or log_counts is None or kind not in results.dictionaries:
        return [], current_fraction
    coverage = np.cumsum(np.sort(flagged_counts.sums[:, 0])[::-1]) / flagged_counts.sums.sum()
    label_count = int(np.searchsorted(coverage, _MIN_LABEL_COVERAGE)) + 1
    keys = flagged_counts.get_most_frequent(label_count)
    log_fraction = float(log_counts.sums[np.isin(log_counts.keys, keys)].sum() / log_counts.sums.sum())
    # A label that no decision has, such as a reward service's producer, does not narrow the scope.
    if label_count > _MAX_LABEL_COUNT or not 0 < log_fraction < _MAX_SCOPE_RATIO * current_fraction:
        return [], current_fraction
    return [_get_label(results, kind, key) for key in keys], log_fraction


def _get_label(results: PassResults, kind: str, signed_hash: int) -> str:
    return results.dictionaries[kind].get_text_by_hash(signed_hash % 2**64) or "(none)"
