"""Opens a job's sources. The engine scans the large ones; the small ones are read into memory here."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa

from truedraw_audit import readers
from truedraw_audit.aggregates.context_sample import SAMPLE_ROWS
from truedraw_audit.core.arrays import Array, column_to_numpy, combine_chunks
from truedraw_audit.core.context_fields import shorten_context_values
from truedraw_audit.core.errors import AuditError, locate_errors
from truedraw_audit.core.hashing import get_sample_mask, hash_pair
from truedraw_audit.core.item_values import ItemValues
from truedraw_audit.core.locations import Locator
from truedraw_audit.core.options import Options
from truedraw_audit.core.schema import Format
from truedraw_audit.core.source_protocol import Projection, Source
from truedraw_audit.joins.aligned_array import ItemArray
from truedraw_audit.joins.encoding import LOG_ROLE
from truedraw_audit.joins.filters import get_context_key
from truedraw_audit.pipeline.job import Job
from truedraw_audit.pipeline.metric_files import qualify_reward_names
from truedraw_audit.pipeline.side_tables import iter_chunk_tables, read_lookup_table
from truedraw_audit.readers.column_usage import get_column_usage, validate_column_options
from truedraw_audit.readers.layouts.side_columns import SideFileKind
from truedraw_audit.readers.source import get_table_row_count
from truedraw_audit.reward_models.request_predictions import PREDICTIONS_ROLE
from truedraw_audit.targets.scoring_function import Scorer
from truedraw_audit.targets.spec import TargetSpec

_PROBE_CHUNK_BYTES = 250_000
_SIDE_FILE_OPENERS = {
    "rewards": readers.open_rewards,
    "scores": readers.open_scores,
    "predictions": readers.open_predictions,
    "table": readers.open_table,
}


@dataclass(eq=False)
class Sources:
    """The opened inputs of a job."""

    log: Source
    # Every source that the engine scans, with its role.
    scanned: list[tuple[str, Source]]
    # The role of each spec's scores, and the scoring function of each role that has no file.
    roles: dict[TargetSpec, str] = field(default_factory=dict)
    scorers: dict[str, Scorer] = field(default_factory=dict)
    tables: dict[TargetSpec, ItemValues] = field(default_factory=dict)
    # Predictions that are the same for every request.
    predictions: ItemValues | None = None
    # The targets and predictions that are arrays with a row for each row of the log.
    arrays: dict[TargetSpec, ItemArray] = field(default_factory=dict)
    prediction_array: ItemArray | None = None
    reference: pa.Table | None = None
    rewards: Source | None = None
    # One for each of `Job.metric_files`.
    metric_files: list[Source] = field(default_factory=list)
    # Every opened side file, with its kind as a `--column` prefix.
    side_files: list[tuple[SideFileKind, Source]] = field(default_factory=list)
    # The roles of the log that were inferred from its data.
    inferred_roles: set[str] = field(default_factory=set)
    # The readers' notes for the report.
    notes: list[str] = field(default_factory=list)

    @classmethod
    def from_job(cls, job: Job) -> Self:
        """Open every source that `job` names, and raise `AuditError` for one that is missing or unreadable."""
        log = readers.open_log(job.log, build_projection(job), job.dialect)
        sources = cls(log=log, scanned=[(LOG_ROLE, log)], notes=list(log.notes))
        if job.rewards is not None:
            sources.rewards = sources._open_side_file("rewards", job.rewards, job)
            sources._add_scanned_source(LOG_ROLE, sources.rewards)
        for file_index, file in enumerate(job.metric_files):
            source = readers.open_rewards(file.location, job.dialect, job.options.columns, file.reward_name)
            sources.metric_files.append(source)
            sources.side_files.append(("rewards", source))
            sources._add_scanned_source(LOG_ROLE, qualify_reward_names(source, file_index))
        sources._open_policy_sources(job)
        if isinstance(job.predictions, np.ndarray):
            sources.prediction_array = sources._load_array("predictions", job.predictions)
        elif job.predictions is not None:
            sources._add_predictions(sources._open_side_file("predictions", job.predictions, job))
        if job.reference is not None:
            sources.reference = _sample_contexts(readers.open_contexts(job.reference, job.dialect))
        validate_column_options(job.options.columns, log, sources.side_files)
        return sources

    def _open_side_file(self, kind: SideFileKind, location: object, job: Job) -> Source:
        source = _SIDE_FILE_OPENERS[kind](location, job.dialect, job.options.columns)
        self.side_files.append((kind, source))
        return source

    def _add_scanned_source(self, role: str, source: Source) -> None:
        self.scanned.append((role, source))
        self.notes += source.notes

    def _load_item_values(self, source: Source) -> ItemValues:
        self.notes += source.notes
        return _read_item_values(source)

    def _load_array(self, name: str, array: Array) -> ItemArray:
        row_count = get_table_row_count(self.log)
        if row_count is None or self.log.format != "flat" or self.has_conditional_propensities:
            raise AuditError(
                f"{name}: an array is matched to the log by row number, so the log must be one in-memory table of "
                "impressions with marginal propensities; for other logs, pass a table with request_id and item_id"
            )
        return ItemArray.from_array(name, array, row_count)

    @property
    def item_arrays(self) -> list[ItemArray]:
        return [*self.arrays.values(), *filter(None, [self.prediction_array])]

    @property
    def has_conditional_propensities(self) -> bool:
        return get_column_usage(self.log).has_conditional_propensities

    def _open_policy_sources(self, job: Job) -> None:
        """Open the table or the scores of each policy. Policies with the same scores share one role and one scan."""
        role_by_scores: dict[object, str] = {}
        for spec in filter(None, [*job.checked_specs, job.propensity_spec]):
            if spec.table is not None:
                self.tables[spec] = self._load_item_values(self._open_side_file("table", spec.table, job))
            elif spec.array is not None:
                self.arrays[spec] = self._load_array(spec.name, spec.array)
            elif spec.scores is not None:
                scores_key = spec.scores if isinstance(spec.scores, str) else id(spec.scores)
                if scores_key not in role_by_scores:
                    role_by_scores[scores_key] = f"scores{len(role_by_scores)}"
                    self._open_scores(role_by_scores[scores_key], spec, job)
                self.roles[spec] = role_by_scores[scores_key]

    def _open_scores(self, role: str, spec: TargetSpec, job: Job) -> None:
        if callable(spec.scores):
            self.scorers[role] = Scorer(spec.scores, spec.name, get_visible_fields(job.options, self.log.format))
        else:
            self._add_scanned_source(role, self._open_side_file("scores", spec.scores, job))

    def _add_predictions(self, source: Source) -> None:
        """Scan `source` if its first rows are per request, and load it if they are per item."""
        chunks = iter_chunk_tables(source, Locator(), _PROBE_CHUNK_BYTES)
        first_chunk = next((chunk for chunk in chunks if chunk.scores or chunk.item_values), None)
        if first_chunk and first_chunk.scores:
            self._add_scanned_source(PREDICTIONS_ROLE, source)
        else:
            self.predictions = self._load_item_values(source)


def get_visible_fields(options: Options, log_format: Format) -> tuple[str, ...] | None:
    """Return the context keys that a model under evaluation may read, or None for all.

    A flat log's columns may be outcomes, so only those in `options.features` are visible.
    """
    return tuple(filter(None, map(get_context_key, options.features))) if log_format == "flat" else None


def build_projection(job: Job) -> Projection:
    """Return the fields that the readers must parse from `job.log`."""
    has_scoring_function = any(callable(spec.scores) for spec in job.checked_specs)
    # Propensities from counts or a table are tested for dependence on every context field.
    has_group_propensities = job.propensity_spec is not None and job.propensity_spec.policy is None
    specs = filter(None, [*job.checked_specs, job.propensity_spec])
    side_file_locations = [
        job.rewards,
        *job.metric_files,
        job.predictions,
        *(path for spec in specs for path in (spec.table, spec.scores)),
    ]
    return Projection(
        columns=job.options.columns,
        fields=job.context_keys,
        target_columns=tuple(dict.fromkeys(spec.column for spec in job.checked_specs if spec.column)),
        whole_context=job.required_fields.other_columns or job.reference is not None or has_group_propensities,
        features=job.required_fields.features or has_scoring_function or job.regressor is not None,
        context_as_json=job.reference is None and not has_group_propensities and job.regressor is None,
        propensities=job.required_fields.propensities and job.propensity_spec is None,
        rewards=job.required_fields.rewards and job.rewards is None,
        reward_columns=job.reward_columns,
        has_side_files=any(location is not None for location in side_file_locations),
    )


def _read_item_values(source: Source) -> ItemValues:
    locator = Locator()
    with locate_errors(locator):
        return ItemValues.from_table(source.name, read_lookup_table(source, locator))


def _sample_contexts(source: Source) -> pa.Table:
    """Return about `SAMPLE_ROWS` contexts at most, sampled in one pass by the hash of their row index."""
    samples: list[pa.Table] = []
    row_count = 0
    for chunk in iter_chunk_tables(source, Locator()):
        decisions = chunk.decisions
        if not decisions or "context" not in decisions.column_names:
            continue
        row_hashes = hash_pair(row_count + np.arange(len(decisions)))
        context = shorten_context_values(combine_chunks(decisions["context"]))
        samples.append(pa.table({"identity": row_hashes, "context": context}))
        row_count += len(decisions)
        sample_fraction = SAMPLE_ROWS / row_count
        samples = [
            sample.filter(get_sample_mask(column_to_numpy(sample, "identity", 0), sample_fraction))
            for sample in samples
        ]
    if not samples:
        raise AuditError(f"--reference: {source.name} has no context fields")
    return pa.concat_tables(samples).combine_chunks()
