"""Reward producers whose records start late or stop early, which leaves no gap in their `seq`."""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from truedraw_audit.aggregates.reward_delays import ProducerActivity
from truedraw_audit.aggregates.sequence_numbers import SequenceState
from truedraw_audit.core.arrays import DAY, HOUR
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.diagnostics.record_loss import SurfaceSequences
from truedraw_audit.diagnostics.reward_rates import RewardRates

# For a producer to be tested, and for its missing rewards to count.
_MIN_EVENT_COUNT = 30
# The z-score of the fall in the whole log's rate: where the records also show a truncation, and where they don't.
_MIN_CONFIRMING_Z = 2.0
_MIN_Z = 3.0
_MIN_STALLED_FRACTION = 0.15
# Above this fraction of the rewards, the other producers are too small to show the log's rate.
_MAX_MINOR_FRACTION = 0.75
# For producers that are tested together: their missing rewards, Fisher's z-score, and each one's -log(p).
_MIN_JOINT_COUNT = 20
_MIN_JOINT_Z = 3.5
_MIN_STOPPED_SCORE = 2.0

type TruncationKind = Literal["late-start", "early-stop", "possible-stall"]


class Truncation(NamedTuple):
    """Producers' missing first or last rewards. A "possible-stall" may instead be a retired host."""

    producer_hashes: list[int]
    # The latest start or the earliest stop among them, as a decision's time.
    time: int
    # Of the rewarded decisions that the whole log should have.
    missing_fraction: float


class _Candidate(NamedTuple):
    kind: TruncationKind
    time: int
    missing_count: float


class _Stream(NamedTuple):
    """One producer's rewards. Times are those of decisions."""

    activity: ProducerActivity
    # The time bins that contain its rewards, as [start, stop).
    start: int
    stop: int
    # The time range of its own decisions, in which it is expected to log rewards; both -inf if it has none.
    own_start: float
    own_stop: float
    first_seq: float
    is_closed: bool
    # Its fraction of the rewards in [start, stop), and its rewarded decisions per unit of exposure.
    fraction: float
    rate: float


def find_truncations(results: PassResults, rates: RewardRates) -> dict[TruncationKind, Truncation]:
    """Return the truncated reward streams, by kind."""
    arrivals = results.metric_profile.arrivals
    if arrivals is None or not arrivals.by_producer or not rates.by_time.rewarded_counts.any():
        return {}
    tester = _TruncationTester(rates, list(arrivals.by_producer.values()))
    sequences = SurfaceSequences.from_results(results)
    streams = {
        producer: tester.describe_stream(activity, sequences.get_states(producer) if sequences else {})
        for producer, activity in sorted(arrivals.by_producer.items())
    }
    # Producers with too few rewards for a test of their own may be significant together.
    candidates: dict[TruncationKind, dict[int, _Candidate]] = {
        "late-start": tester.test_joint_start(streams),
        "early-stop": tester.test_joint_stop(streams),
    }
    for producer, stream in streams.items():
        for candidate in tester.iter_candidates(stream):
            candidates.setdefault(candidate.kind, {})[producer] = candidate
    truncations = {}
    for kind, by_producer in candidates.items():
        if not by_producer:
            continue
        missing_count = sum(candidate.missing_count for candidate in by_producer.values())
        times = [candidate.time for candidate in by_producer.values()]
        truncations[kind] = Truncation(
            producer_hashes=list(by_producer),
            time=max(times) if kind == "late-start" else min(times),
            missing_fraction=missing_count / (rates.by_time.rewarded_counts.sum() + missing_count),
        )
    return truncations


class _TruncationTester:
    """Compares a producer's active time range with the log's. Counts are in rewarded decisions."""

    def __init__(self, rates: RewardRates, activities: list[ProducerActivity]) -> None:
        bins = rates.by_time
        self._bin_width = rates.bin_width
        self._bin_starts = bins.keys * rates.bin_width
        self._cumulative_exposures = np.append(0, np.cumsum(bins.exposures))
        self._cumulative_counts = np.append(0, np.cumsum(bins.rewarded_counts))
        self._count_per_event = bins.rewarded_counts.sum() / sum(activity.event_count for activity in activities)
        self._latest_start = max(activity.decision_times.low for activity in activities)

    def describe_stream(self, activity: ProducerActivity, sequences: dict[str, SequenceState]) -> _Stream:
        """Combine a producer's `activity` with its `sequences`, which are keyed by record type."""
        rewards = sequences.get("reward", SequenceState())
        decisions = sequences.get("decision", SequenceState())
        start = int(activity.decision_times.low) // self._bin_width * self._bin_width
        stop = (int(activity.decision_times.high) // self._bin_width + 1) * self._bin_width
        active_exposure, active_count = self._sum_range(start, stop)
        own_count = min(activity.event_count * self._count_per_event, active_count)
        return _Stream(
            activity,
            start=start,
            stop=stop,
            own_start=-math.inf if decisions.observed is None else float(decisions.observed.min_times.min()),
            own_stop=-math.inf if decisions.observed is None else float(decisions.observed.max_times.max()),
            first_seq=0 if rewards.observed is None else int(rewards.observed.first_numbers[0]),
            is_closed=rewards.closed_total is not None,
            fraction=own_count / active_count if own_count else 0.0,
            rate=own_count / active_exposure if own_count else 0.0,
        )

    def iter_candidates(self, stream: _Stream) -> Iterator[_Candidate]:
        if stream.activity.event_count < _MIN_EVENT_COUNT:
            return
        times = stream.activity.decision_times
        active_range = (stream.start, stream.stop)
        earlier_range = (stream.own_start, stream.start)
        later_range = (stream.stop, stream.own_stop)
        missing_count = min(stream.first_seq, self._estimate_missing(stream, earlier_range))
        if missing_count >= _MIN_EVENT_COUNT and self._is_confirmed(missing_count, earlier_range, active_range):
            yield _Candidate("late-start", int(times.low), missing_count)
        if stream.is_closed:
            return
        missing_count = self._estimate_missing(stream, later_range)
        if missing_count >= _MIN_EVENT_COUNT and self._is_confirmed(missing_count, later_range, active_range):
            yield _Candidate("early-stop", int(times.high), missing_count)
        elif missing_count >= _MIN_EVENT_COUNT and not self._has_successor(stream.stop):
            # Either other producers took its rewards over, or a rise in the log's rate hides their loss.
            yield _Candidate("possible-stall", int(times.high), missing_count)
        elif self._may_have_stalled(stream.stop, stream.fraction):
            yield _Candidate("possible-stall", int(times.high), self._estimate_missing(stream, (stream.stop, math.inf)))

    def test_joint_start(self, streams: dict[int, _Stream]) -> dict[int, _Candidate]:
        """Return the producers with a first `seq` above 0, if the log starts with too long a period of no rewards."""
        start = min(stream.start for stream in streams.values())
        time = int(min(stream.activity.decision_times.low for stream in streams.values()))
        expected_count, _, _ = self._compute_deficit((-math.inf, start), (start, math.inf))
        first_seq_total = sum(stream.first_seq for stream in streams.values())
        missing_count = min(first_seq_total, expected_count)
        if missing_count < _MIN_JOINT_COUNT or self._sum_range(-math.inf, start)[1]:
            return {}
        return {
            producer: _Candidate("late-start", time, missing_count * stream.first_seq / first_seq_total)
            for producer, stream in streams.items()
            if stream.first_seq
        }

    def test_joint_stop(self, streams: dict[int, _Stream]) -> dict[int, _Candidate]:
        """Return the producers whose rewards end well before their decisions, if Fisher's method finds too many.

        Where a producer has a constant fraction of the rewards, the last of its n is within the first u of the log's
        with probability u ** n.
        """
        scores = {}
        for producer, stream in streams.items():
            earlier_count = self._sum_range(stream.own_start - self._bin_width, stream.stop)[1]
            if not stream.is_closed and stream.own_stop > -math.inf and earlier_count:
                later_count = self._sum_range(stream.stop, stream.own_stop - self._bin_width)[1]
                own_count = stream.activity.event_count * self._count_per_event
                scores[producer] = own_count * math.log1p(later_count / earlier_count)
        stopped_streams = {
            producer: streams[producer] for producer, score in scores.items() if score > _MIN_STOPPED_SCORE
        }
        if len(stopped_streams) < 2 or sum(scores.values()) < len(scores) + _MIN_JOINT_Z * math.sqrt(len(scores)):
            return {}
        stop = float(np.median([stream.stop for stream in stopped_streams.values()]))
        _, deficit, z_score = self._compute_deficit((stop, math.inf), (-math.inf, stop))
        expected_count = sum(
            stream.rate * self._sum_range(stream.stop, stream.own_stop)[0] for stream in stopped_streams.values()
        )
        missing_count = min(deficit, expected_count)
        if missing_count < _MIN_JOINT_COUNT or z_score <= _MIN_CONFIRMING_Z:
            return {}
        return {
            producer: _Candidate(
                "early-stop", int(stream.activity.decision_times.high), missing_count / len(stopped_streams)
            )
            for producer, stream in stopped_streams.items()
        }

    def _estimate_missing(self, stream: _Stream, time_range: tuple[float, float]) -> float:
        """Return the rewards expected of `stream` in `time_range`: at its own rate, or less if the others' is lower."""
        exposure, count = self._sum_range(*time_range)
        expected_count = stream.rate * exposure
        if not count or stream.fraction > _MAX_MINOR_FRACTION:
            return expected_count
        return min(expected_count, count * stream.fraction / (1 - stream.fraction))

    def _sum_range(self, start: float, end: float) -> tuple[float, float]:
        """Return the exposure and the rewarded count of the bins that start in [start, end)."""
        first, last = np.searchsorted(self._bin_starts, [start, max(start, end)])
        exposure = self._cumulative_exposures[last] - self._cumulative_exposures[first]
        return float(exposure), float(self._cumulative_counts[last] - self._cumulative_counts[first])

    def _compute_deficit(
        self, tested: tuple[float, float], reference: tuple[float, float]
    ) -> tuple[float, float, float]:
        """Return the `tested` range's expected count at the `reference` range's rate, its deficit and the z-score."""
        exposure, count = self._sum_range(*tested)
        reference_exposure, reference_count = self._sum_range(*reference)
        if not exposure or not reference_count:
            return 0.0, 0.0, 0.0
        exposure_ratio = exposure / reference_exposure
        expected_count = reference_count * exposure_ratio
        deficit = expected_count - count
        return expected_count, deficit, deficit / math.sqrt((count + reference_count) * exposure_ratio)

    def _is_confirmed(self, missing_count: float, tested: tuple[float, float], active: tuple[float, float]) -> bool:
        """Whether the whole log lacks those rewards, so that no other producer logged them instead."""
        _, deficit, z_score = self._compute_deficit(tested, active)
        return deficit > missing_count / 2 and z_score > _MIN_CONFIRMING_Z

    def _has_successor(self, stop: int) -> bool:
        return self._latest_start >= stop - self._bin_width - HOUR

    def _may_have_stalled(self, stop: int, reward_fraction: float) -> bool:
        """Whether a large producer has no successor, and the log's rate falls accordingly when it stops."""
        is_interior = self._bin_starts[0] + DAY // 2 <= stop <= self._bin_starts[-1] - DAY
        if not is_interior or self._has_successor(stop) or reward_fraction < _MIN_STALLED_FRACTION:
            return False
        for duration in (DAY, math.inf):
            expected_count, deficit, z_score = self._compute_deficit((stop, stop + duration), (stop - duration, stop))
            if deficit <= expected_count * reward_fraction / 2 or z_score <= _MIN_Z:
                return False
        return True
