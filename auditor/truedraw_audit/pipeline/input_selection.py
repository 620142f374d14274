"""Decides which parts of the input `--since`, `--until` and `--where` leave unread, and verifies that afterwards."""

from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

import numpy as np

from truedraw_audit.aggregates.reward_delays import ORPHAN_COUNT, RewardArrivalState
from truedraw_audit.core.arrays import SECOND
from truedraw_audit.core.formatting import format_percent
from truedraw_audit.core.options import Options
from truedraw_audit.core.source_protocol import Source
from truedraw_audit.diagnostics.orphan_rewards import count_orphan_rewards
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.diagnostics.record_loss import SurfaceSequences, compute_record_loss
from truedraw_audit.joins.filters import DecisionFilter, get_context_key
from truedraw_audit.pipeline.job import Job
from truedraw_audit.pipeline.sources import Sources
from truedraw_audit.readers.file_selection import FileSelection
from truedraw_audit.readers.layouts.context_columns import CONTEXT_PREFIX
from truedraw_audit.readers.pruning import MARGIN, PruningRule, prune_files
from truedraw_audit.readers.source import FileSet


class InputSelection(NamedTuple):
    # As `Sources.scanned`.
    scanned: list[tuple[str, Source]]
    # The fraction of the bytes that is not read.
    skipped_fraction: float

    @property
    def notes(self) -> list[str]:
        if not self.skipped_fraction:
            return []
        return [
            f"Skipped {format_percent(self.skipped_fraction)} of the input, whose partitions or row groups are outside "
            "the selection. Its rows are not counted as read or filtered out."
        ]


def select_input(job: Job, sources: Sources, *, may_skip: bool) -> InputSelection:
    """Return the sources to scan. Without `may_skip`, every row is read, though not every column.

    Files of rewards are always read in full, because a wrong clock can put a reward in any partition.
    """
    since, until = _get_time_range(job.options)
    # A `FileSelection` is already narrowed.
    if not (since or until or job.options.where) or isinstance(job.log, FileSelection):
        return InputSelection(sources.scanned, skipped_fraction=0.0)
    # Later records hold rewards, other records hold `seq` numbers, and a slate needs all of its rows.
    has_independent_rows = sources.log.format == "flat" and not sources.has_conditional_propensities
    log_rule = PruningRule(
        since,
        until,
        where=_get_column_filters(job.options) if not job.reward_locations or sources.log.format != "flat" else {},
        skips_earlier=may_skip,
        skips_others=may_skip and has_independent_rows,
    )
    scores_rule = replace(log_rule, where={}, skips_others=may_skip, trusts_partition_start=True)
    # Missing scores are noticed only for a target.
    scores_roles = {role for spec, role in sources.roles.items() if spec in job.checked_specs}
    scores_roles -= {role for spec, role in sources.roles.items() if spec == job.propensity_spec}

    def prune_source(role: str, source: Source) -> Source:
        if isinstance(source, FileSet) and (source is sources.log or role in scores_roles):
            return prune_files(source, log_rule if source is sources.log else scores_rule)
        return source

    scanned = [(role, prune_source(role, source)) for role, source in sources.scanned]
    total_size = sum(source.size for _, source in sources.scanned)
    return InputSelection(scanned, 1 - sum(source.size for _, source in scanned) / total_size if total_size else 0.0)


def _get_time_range(options: Options) -> tuple[datetime | None, datetime | None]:
    return DecisionFilter(options.where, options.since, options.until).time_range


def _get_column_filters(options: Options) -> dict[str, tuple[str, ...]]:
    """Return those values of `--where` that are compared with a column's unchanged text, by the layout's key."""
    filters = {}
    for name, values in options.where.items():
        if name == "model_version":
            filters[name] = values
        elif (key := get_context_key(name)) and name not in ("policy", "producer"):
            filters[CONTEXT_PREFIX + key] = values
    return filters


def may_depend_on_skipped_rows(results: PassResults) -> bool:
    """Return whether the rows that were read show a fault that the skipped rows may explain, or may hide a part of."""
    profile = results.profile
    if profile.flag_counts.get_total("duplicates", "other-items", "other-rewards").row_count:
        return True
    if any(exclusions.get_total("target-join", "lacking").row_count for exclusions in profile.exclusions.values()):
        return True
    since, until = _get_time_range(results.options)
    start_time = since.timestamp() * SECOND if since else -np.inf
    end_time = until.timestamp() * SECOND if until else np.inf
    for metric_index, metric_profile in profile.metrics.items():
        # Another row may fill in an empty reward, or show that empty does not mean 0.
        if metric_profile.flag_counts.get_total("reward-join", "empty", "empty-as-zero").row_count:
            return True
        # A slow reward may belong to a skipped later decision with the same request id.
        if until and results.format == "flat" and _has_delay_beyond_margin(metric_profile.arrivals):
            return True
        orphans = count_orphan_rewards(results.with_metric(metric_index))
        if (orphans and orphans.orphan_count) or _has_orphans_within(metric_profile.arrivals, start_time, end_time):
            return True
    losses = compute_record_loss(results) or {}
    return any(loss.lost_counts for loss in losses.values()) or _has_unverified_sequence(results, start_time)


def _has_delay_beyond_margin(arrivals: RewardArrivalState | None) -> bool:
    return bool(arrivals and arrivals.delays and arrivals.delays.get_quantile(1) > MARGIN.total_seconds() * SECOND)


def _has_orphans_within(arrivals: RewardArrivalState | None, start_time: float, end_time: float) -> bool:
    """Return whether a reward with no decision is within the time range, or has no time."""
    if arrivals is None or arrivals.by_time is None:
        return bool(arrivals and arrivals.orphan_count)
    histogram = arrivals.by_time
    outside_mask = (histogram.bin_centers < start_time) | (histogram.bin_centers >= end_time)
    return bool(histogram.sums[outside_mask, ORPHAN_COUNT].sum() < arrivals.orphan_count)


def _has_unverified_sequence(results: PassResults, start_time: float) -> bool:
    """Return whether a sequence lacks its first records, and no record shows that they precede `start_time`."""
    if (sequences := SurfaceSequences.from_results(results)) is None:
        return False
    table = sequences.table
    lacks_start_mask = np.where(table.observed_mask, table.first_numbers > 0, table.closed_totals > 0)
    has_earlier_mask = table.count_observed(table.blocks.min_times < start_time) > 0
    has_earlier_mask |= table.closed_times < start_time
    return bool((lacks_start_mask & ~has_earlier_mask)[sequences.indices].any())
