"""The models that describe a log and its days in results, format version 1."""

from datetime import date, datetime
from typing import Literal

from truedraw_audit.reports.models import Finding, FrozenModel, Number, Verdict


class LogReport(FrozenModel):
    source: str = ""
    rows: int
    # Rows excluded as invalid.
    set_aside: int
    # Rows filtered out by an option or the reward window.
    left_out: int = 0
    mean_reward: Number
    unit: Literal["decision", "row"]
    clustered_by: str | None = None
    surface: str | None = None
    reward_name: str | None = None
    first: datetime | None = None
    last: datetime | None = None
    # The time up to which rewards are assumed to have arrived.
    end: datetime | None = None
    slots: int = 1
    # The most slots in a logged decision. `slots` is lower if `--slots` limits the evaluation.
    logged_slots: int | None = None
    # Settings that were inferred from the log.
    notes: list[str] = []
    # A flat log's column for each role, and the columns that have no role and that no option names.
    columns: dict[str, str] = {}
    unused_columns: list[str] = []


class TimePoint(FrozenModel):
    start: datetime
    rows: int
    mean_reward: Number


class Frequency(FrozenModel):
    """An item group's observed draw count, and that count's mean and standard deviation under the propensities."""

    group: str
    observed: float
    expected: float
    deviation: float


class LogEvidence(FrozenModel):
    timeline: list[TimePoint] = []
    frequencies: list[Frequency] = []


class DayReport(FrozenModel):
    """One UTC day, compared with the earlier days that did not fail."""

    day: date
    verdict: Verdict
    rows: int
    mean_reward: Number
    # As fractions of the comparable days' values; None where the comparison was skipped.
    volume_change: Number = None
    reward_change: Number = None
    accepted: Literal["holiday", "known-change"] | None = None
    # Its failures, then its warnings.
    findings: list[Finding]
    # By check code, why a comparison was skipped.
    skipped: dict[str, str] = {}
