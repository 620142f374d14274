"""Selects the items and the strata that calibration tests separately."""

import numpy as np

from truedraw_audit.aggregates.strata import TIME_BLOCK_COUNT, Strata
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.joins.candidates import PADDING_ITEM

_MAX_ITEMS = 50
_MAX_LABELS = 16
_FIRST_ITEM_CODE = PADDING_ITEM + 1


def get_most_frequent_items(results: PassResults) -> tuple[int, ...]:
    row_counts = results.evaluation_plan.item_row_counts
    codes = np.flatnonzero(row_counts[_FIRST_ITEM_CODE:]) + _FIRST_ITEM_CODE
    return tuple(codes[np.argsort(-row_counts[codes], kind="stable")[:_MAX_ITEMS]].tolist())


def count_distinct_items(results: PassResults) -> int:
    """The tested items are selected by the counts under test, so every observed item counts as a test."""
    return max(1, int(np.count_nonzero(results.evaluation_plan.item_row_counts[_FIRST_ITEM_CODE:])))


def build_strata(results: PassResults, label: str, *, by_time: bool = False, max_labels: int = _MAX_LABELS) -> Strata:
    most_frequent = results.profile.labels[label].get_most_frequent(max_labels)
    if not by_time or results.surface.selected_times is None:
        return Strata(label, most_frequent)
    start_time, end_time = results.surface.selected_times.trimmed_range
    return Strata(label, most_frequent, start_time, block_duration=(end_time - start_time) // TIME_BLOCK_COUNT)


def format_stratum_name(results: PassResults, strata: Strata, label_index: int) -> str:
    if label_index < len(strata.most_frequent):
        return results.get_label(strata.label, strata.most_frequent[label_index])
    return "(other)"
