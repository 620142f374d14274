"""Recognizes a fault that the days which passed probably have too, because one day is too small to show it reliably."""

from collections.abc import Sequence
from itertools import groupby

from truedraw_audit.commands.monitor.history import DaySummary

RECURRING_FAILURE = "recurring-failure"

# The checks that are statistical tests. The others count faulty rows, and so miss no day.
_TEST_CODES = ("propensity-calibration", "estimated-propensities", "reward-censoring", "reward-outage", "reward-bias")
# A fault recurs if it fails two days and over this fraction of the days.
_MAX_INCIDENT_FRACTION = 0.25
# It also recurs if it fails this many separate runs of days, and over this fraction of the days.
_MIN_RUN_COUNT = 3
_MAX_FALSE_ALARM_FRACTION = 0.1


def has_recurring_failure(summaries: Sequence[DaySummary], series_digest: str) -> bool:
    """Whether one statistical check fails too many of `summaries` to be an incident or a false alarm."""
    failed_codes = [
        {
            finding.code
            for finding in (*summary.findings, *summary.targets[series_digest].findings)
            if finding.status == "fail"
        }
        for summary in summaries
    ]
    return any(_is_recurring([code in codes for codes in failed_codes]) for code in _TEST_CODES)


def _is_recurring(failures: Sequence[bool]) -> bool:
    """`failures` has one entry for each day, in ascending order."""
    failure_count = sum(failures)
    run_count = sum(has_failed for has_failed, _ in groupby(failures))
    max_fraction = _MAX_FALSE_ALARM_FRACTION if run_count >= _MIN_RUN_COUNT else _MAX_INCIDENT_FRACTION
    return failure_count > max(max_fraction * len(failures), 1)
