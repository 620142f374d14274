"""The history directory: its stored format, and atomic reads and writes under a lock."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from truedraw_audit.commands.monitor.stored_sums import StoredSums
from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.version import VERSION
from truedraw_audit.diagnostics.daily_traffic import DayTraffic
from truedraw_audit.reports.models import Finding

STATE_NAME = "history.json"
_DAYS_DIRECTORY = "days"


def compute_digest(*values: object) -> str:
    """Return a short hash of values that JSON can represent, or whose `str` is stable."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:16]


class _Document(BaseModel):
    # Unknown fields are ignored, so a later release may add optional ones.
    model_config = ConfigDict(defer_build=True)

    v: Literal[1] = 1
    tool_version: str = VERSION


@dataclass(frozen=True)
class DayContent:
    """One day's records in a file that has no date partition."""

    record_count: int
    # Independent of the records' order, and of the file's name.
    checksum: int
    # In microseconds since 1970.
    last_time: int


class HistoryState(_Document):
    """The content of history.json."""

    scope: dict[str, Any] = Field(description="The surface and the filters, which every run must repeat.")
    holidays: list[date] = []
    known_changes: list[date] = []
    unreported_days: list[date] = Field(default=[], description="The days that an interrupted run audited.")
    file_index: dict[str, dict[date, DayContent]] = Field(
        default={},
        description="The days in each file without a date partition, by a digest of its name, size and time.",
    )


class TargetSummary(BaseModel):
    """One day of a target's series."""

    model_config = ConfigDict(defer_build=True)

    name: str
    findings: list[Finding] = Field(description="The warnings and failures of the target and of its baseline.")
    assumptions: list[str] = []
    sums: StoredSums | None = Field(description="Null if the day's audit failed.")


class DaySummary(_Document):
    """The content of days/YYYY-MM-DD.json."""

    traffic: DayTraffic
    findings: list[Finding] = Field(default=[], description="The warnings and failures of the day's own audit.")
    is_readable: bool = True
    input_digests: list[str] = Field(default=[], description="One for each file that holds the day's records.")
    settings_digest: str = Field(default="", description="Identifies the options that the day was audited with.")
    has_later_decisions: bool = Field(
        default=False, description="Whether the day's partition extends into the next UTC day."
    )
    may_lack_slow_rewards: bool = Field(
        default=False, description="Whether a metric has timestamped reward events and no window."
    )
    targets: dict[str, TargetSummary] = Field(default={}, description="By a digest of what defines the series.")

    @property
    def day(self) -> date:
        return self.traffic.day


@dataclass(frozen=True)
class History:
    """An open history. Use `open_history`, which holds its lock."""

    directory: Path
    state: HistoryState
    summaries: dict[date, DaySummary]

    def save_state(self) -> None:
        _write_document(self.directory / STATE_NAME, self.state)

    def save_summary(self, summary: DaySummary) -> None:
        """Store `summary`. Its day is marked as unreported first, so that killing the process loses no alert."""
        self.state.unreported_days = sorted({*self.state.unreported_days, summary.day})
        self.save_state()
        _write_document(self.directory / _DAYS_DIRECTORY / f"{summary.day}.json", summary)
        self.summaries[summary.day] = summary


@contextmanager
def open_history(directory: Path, scope: dict[str, Any]) -> Iterator[History]:
    """Create or load a history, after waiting for any other process that has it open.

    Raises:
        AuditError: `directory` is not writable, is corrupt, has a newer version, or has days of another `scope`.
    """
    # The operating system releases this lock when its process ends.
    lock = FileLock(directory / ".lock")
    try:
        (directory / _DAYS_DIRECTORY).mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except OSError as error:
        raise AuditError(f"--history {directory}: can't write to it: {error.strerror}") from None
    try:
        state_path = directory / STATE_NAME
        state = _read_document(state_path, HistoryState) if state_path.exists() else HistoryState(scope=scope)
        paths = sorted((directory / _DAYS_DIRECTORY).glob("????-??-??.json"))
        summaries = [_read_document(path, DaySummary) for path in paths]
        if summaries and state.scope != scope:
            raise AuditError(
                f"--history {directory} holds days of {json.dumps(state.scope)}, but this run has "
                f"{json.dumps(scope)}; use one directory for each --surface and --where"
            )
        state.scope = scope
        yield History(directory, state, {summary.day: summary for summary in summaries})
    finally:
        lock.release()


def _read_document[D: _Document](path: Path, model: type[D]) -> D:
    try:
        return model.model_validate_json(path.read_bytes())
    except OSError as error:
        raise AuditError(f"can't read {path}: {error.strerror}") from None
    except ValidationError as error:
        if error.errors()[0]["loc"] == ("v",):
            raise AuditError(f"{path}: this release reads version 1 of the history; upgrade truedraw") from None
        raise AuditError(f"{path} is corrupt; restore it from a backup, or delete it to rebuild it") from None


def _write_document(path: Path, document: _Document) -> None:
    # Only the lock's holder writes, so one name suffices, and the next write replaces a killed process's remainder.
    temporary_path = path.with_name(".pending")
    try:
        with temporary_path.open("wb") as file:
            file.write(document.model_dump_json().encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise AuditError(f"can't write {path}: {error.strerror}") from None


def build_history_schema() -> dict[str, Any]:
    """Return one schema that every file of a history satisfies."""
    references, definitions = models_json_schema([(HistoryState, "validation"), (DaySummary, "validation")])
    return {
        "$schema": GenerateJsonSchema.schema_dialect,
        **definitions,
        "anyOf": list(references.values()),
        "title": "truedraw monitor history, version 1",
    }
