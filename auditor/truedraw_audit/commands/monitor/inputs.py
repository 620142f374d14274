"""Narrows a job over a whole log to the files and the records of one day."""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from functools import partial
from typing import Self

from truedraw_audit import readers
from truedraw_audit.commands.monitor.dated_input import ONE_DAY, DatedInput, FileIndex, get_start, is_path_source
from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.option_types import DataSource
from truedraw_audit.core.source_protocol import Projection
from truedraw_audit.pipeline.job import Job, as_list
from truedraw_audit.readers.file_selection import FileSelection
from truedraw_audit.targets.spec import TargetSpec

_DEFAULT_GRACE_PERIOD = timedelta(hours=1)


def _get_key(source: DataSource) -> tuple[str, ...] | None:
    return tuple(map(os.fspath, as_list(source))) if is_path_source(source) else None


@dataclass(frozen=True)
class Inputs:
    """The listed files of a job. A side input that is an in-memory table is passed to each day in full."""

    job: Job
    log: DatedInput
    # By their paths.
    rewards: dict[tuple[str, ...] | None, DatedInput]
    scores: dict[tuple[str, ...] | None, DatedInput]
    # How long after a day's end its rewards count.
    reward_delay: timedelta

    @classmethod
    def from_job(cls, job: Job, grace_period: timedelta | None) -> Self:
        """List the files, and raise `AuditError` for an input that does not exist."""
        if not is_path_source(job.log):
            raise AuditError("monitor reads each day's files separately, so the log must be paths, globs or URLs")

        columns = job.options.columns
        projection = Projection(
            columns=columns,
            propensities=job.propensity_spec is None,
            rewards=job.rewards is None,
            reward_columns=job.reward_columns,
            has_side_files=True,
        )
        open_rewards = partial(readers.open_rewards, dialect=job.dialect, columns=columns)
        open_scores = partial(readers.open_scores, dialect=job.dialect, columns=columns)
        reward_sources = [(job.rewards, None), *job.metric_files]
        default_delay = grace_period or _DEFAULT_GRACE_PERIOD
        return cls(
            job=job,
            log=DatedInput.from_source(job.log, partial(readers.open_log, projection=projection, dialect=job.dialect)),
            rewards={
                _get_key(source): DatedInput.from_source(source, partial(open_rewards, reward_name=reward_name))
                for source, reward_name in reward_sources
                if is_path_source(source)
            },
            scores={
                _get_key(spec.scores): DatedInput.from_source(spec.scores, open_scores)
                for spec in job.checked_specs
                if is_path_source(spec.scores)
            },
            reward_delay=max(metric.window.value if metric.window else default_delay for metric in job.metrics),
        )

    def index_files(self, stored_index: FileIndex) -> FileIndex:
        """Return the index of the log's and the rewards' unpartitioned files."""
        index: FileIndex = {}
        for dated_input in (self.log, *self.rewards.values()):
            index |= dated_input.index_files(stored_index)
        return index

    def find_unreadable_files(self, days: list[date]) -> list[str]:
        dated_inputs = (self.log, *self.rewards.values())
        return [name for dated_input in dated_inputs for name in dated_input.find_unreadable_files(days)]

    def get_deadline(self, day: date) -> datetime:
        """Return the time at which `day` is complete."""
        return get_start(day + ONE_DAY) + self.reward_delay

    def list_digests(self, day: date) -> list[str]:
        """Return digests of the files of `day`; none if the log has no such file."""
        if not any(self.log.list_digests(day)):
            return []
        dated_inputs = (self.log, *self.rewards.values(), *self.scores.values())
        return sorted(digest for dated_input in dated_inputs for digest in dated_input.list_digests(day))

    def iter_later_days(self, day: date) -> Iterator[date]:
        """Yield the days after `day` on which its rewards may arrive."""
        later_day = day + ONE_DAY
        while get_start(later_day) < self.get_deadline(day):
            yield later_day
            later_day += ONE_DAY

    def build_day_job(self, day: date, other_days: list[date], skipped_names: Collection[str] = ()) -> Job:
        """Return the job of `day`, which also reads that day's records in the files of `other_days`.

        It omits the files in `skipped_names`.

        Raises:
            AuditError: A side input has no file for `day`.
        """
        job = self.job
        deadline = self.get_deadline(day)

        def select_files(dated_input: DatedInput, days: list[date]) -> FileSelection:
            selection = dated_input.select_files(day, deadline, days, includes_undated=dated_input is not self.log)
            files = [file for file in selection.files if file.name not in skipped_names]
            if not files:
                raise AuditError(f"{dated_input.name} has no file for {day}")
            return replace(selection, files=files)

        rewards = {key: select_files(dated_input, other_days) for key, dated_input in self.rewards.items()}
        earlier_days = [other_day for other_day in other_days if other_day < day]
        scores = {key: select_files(dated_input, earlier_days) for key, dated_input in self.scores.items()}

        def select_scores(spec: TargetSpec) -> TargetSpec:
            return replace(spec, scores=scores.get(_get_key(spec.scores), spec.scores))

        times = {"since": get_start(day), "until": get_start(day + ONE_DAY), "as_of": deadline}
        return replace(
            job,
            log=select_files(self.log, other_days),
            rewards=rewards.get(_get_key(job.rewards), job.rewards),
            metric_files=tuple(
                file._replace(location=rewards.get(_get_key(file.location), file.location)) for file in job.metric_files
            ),
            targets=list(map(select_scores, job.targets)),
            baseline=job.baseline and select_scores(job.baseline),
            options=job.options.model_copy(update=times),
        )
