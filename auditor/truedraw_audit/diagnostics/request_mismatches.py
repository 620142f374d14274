"""Evidence that a scores file was computed for other requests with the same ids."""

from typing import Literal, NamedTuple

from truedraw_audit.aggregates.request_mismatches import RequestMismatchAggregator, RequestMismatchState
from truedraw_audit.diagnostics.pass_results import PassResults

# A batch job takes at most this fraction of the period whose requests it scores.
_MAX_JOB_DURATION_RATIO = 0.1


class RequestMismatch(NamedTuple):
    column: Literal["timestamp", "logged_scores"]
    row_count: int
    locations: list[int]


def find_request_mismatch(results: PassResults, role: str) -> RequestMismatch | None:
    """Return the column of the file `role` that contradicts the most decisions, or None if neither contradicts any."""
    if (state := results[RequestMismatchAggregator(role)]) is None:
        return None
    if state.time_mismatch_count > state.score_mismatch_count and not _has_scoring_times(state):
        return RequestMismatch("timestamp", state.time_mismatch_count, state.time_mismatch_examples.locations)
    if state.score_mismatch_count:
        return RequestMismatch("logged_scores", state.score_mismatch_count, state.score_mismatch_examples.locations)
    return None


def _has_scoring_times(state: RequestMismatchState) -> bool:
    """Whether the file's timestamps are those of a batch job that ran after the requests, and not copies."""
    assert state.file_times
    assert state.log_times
    job_duration = state.file_times.high - state.file_times.low
    log_duration = state.log_times.high - state.log_times.low
    return state.file_times.low >= state.log_times.high and job_duration < _MAX_JOB_DURATION_RATIO * log_duration
