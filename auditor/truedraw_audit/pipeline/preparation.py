"""The scan and profile passes, with which every command starts."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from truedraw_audit.aggregates.log_scope import LogScope
from truedraw_audit.aggregates.profile import ProfilePlan
from truedraw_audit.aggregates.scan import Scan
from truedraw_audit.aggregates.weighted_batch import LOGGING_POLICY_INDEX
from truedraw_audit.assessment.evaluator import Evaluator
from truedraw_audit.assessment.selection import TargetRoles
from truedraw_audit.core.errors import AuditError, ExecutionError
from truedraw_audit.core.hashing import MISSING
from truedraw_audit.core.locations import Locator
from truedraw_audit.core.merging import MergeableDict
from truedraw_audit.core.string_dictionary import StringDictionary
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.engine import Engine
from truedraw_audit.engine.sizing import get_decision_limit
from truedraw_audit.engine.state_cache import StateCache
from truedraw_audit.joins.bucket_join import InlineRewardColumn, JoinPlan
from truedraw_audit.joins.encoding import LOG_ROLE, EncodingPlan
from truedraw_audit.joins.filters import DecisionFilter
from truedraw_audit.joins.flat_slates import SlotMap
from truedraw_audit.pipeline.column_inference import assign_inferred_roles, assign_table_position
from truedraw_audit.pipeline.count_expansion import expand_counts
from truedraw_audit.pipeline.evaluation_plan import build_evaluation_plan, build_feature_extractor
from truedraw_audit.pipeline.input_selection import InputSelection, may_depend_on_skipped_rows, select_input
from truedraw_audit.pipeline.job import Job
from truedraw_audit.pipeline.reward_validation import validate_reward_kinds
from truedraw_audit.pipeline.scope import resolve_scope
from truedraw_audit.pipeline.slate_layout import list_slate_notes, resolve_slot_map
from truedraw_audit.pipeline.sources import Sources
from truedraw_audit.pipeline.target_resolution import TargetResolver
from truedraw_audit.pipeline.unnamed_surface import merge_unnamed_surface
from truedraw_audit.readers.column_usage import get_column_usage
from truedraw_audit.reward_models.regression import SAMPLE_SLOTS
from truedraw_audit.targets.base import Target
from truedraw_audit.targets.spec import TargetSpec, parse_target
from truedraw_audit.targets.unit_propensity import UnitPropensityPolicy

MAX_SEGMENTS = 200


class PreparedLog(NamedTuple):
    evaluator: Evaluator
    target_roles: TargetRoles


@contextmanager
def prepare_log(job: Job, retained_columns: tuple[str, ...] = ()) -> Iterator[PreparedLog]:
    """Scan, join and profile the job's log. Leaving the block stops the workers and removes the scratch files.

    Args:
        job: The sources, targets and options.
        retained_columns: Canonical columns that the batches must keep unchanged.

    Raises:
        AuditError: If an input can't be read, or a target or an option doesn't apply to this log.
    """
    if not job.required_fields.rewards:
        job = job.without_metrics()
    sources = Sources.from_job(job)
    assign_table_position(job, sources)
    may_skip = True
    # Both passes run again if a role that is inferred from a flat log's data changes the join, and if a fault must be
    # confirmed on the skipped rows.
    while True:
        selection = select_input(job, sources, may_skip=may_skip)
        with ExitStack() as exit_stack:
            try:
                prepared_log = exit_stack.enter_context(_run_passes(job, sources, selection, retained_columns))
            except AuditError as error:
                if not selection.skipped_fraction or isinstance(error, ExecutionError):
                    raise
                may_skip = False
                continue
            results = prepared_log.evaluator.results
            if selection.skipped_fraction and may_depend_on_skipped_rows(results):
                may_skip = False
            elif not assign_inferred_roles(job, sources, results, retained_columns):
                yield prepared_log
                return


@contextmanager
def _run_passes(
    job: Job, sources: Sources, selection: InputSelection, retained_columns: tuple[str, ...]
) -> Iterator[PreparedLog]:
    locator = Locator()
    notes = [*sources.notes, *selection.notes]
    (_, log), *side_sources = selection.scanned
    log = expand_counts(log, DecisionFilter(job.options.where, job.options.since, job.options.until))
    with Engine([(LOG_ROLE, log), *side_sources], job.resources, locator) as engine:
        scan = _scan_log(engine, job, sources, retained_columns)
        if job.options.surface is None:
            scan = merge_unnamed_surface(scan, notes)
        scope = resolve_scope(scan, job, sources)
        validate_reward_kinds(scan, scope, job, sources)
        slot_map = resolve_slot_map(sources.log, scan)
        resolver = TargetResolver(
            sources=sources,
            dictionaries=_merge_dictionaries(scan, sources),
            surface=scope.surface,
            max_slots=job.options.slots,
            slot_map=slot_map,
            span_offsets=np.array(locator.list_line_offsets()),
        )
        specs, target_roles = _assign_target_roles(job, resolver)
        profile_plan = _build_profile_plan(job, resolver, scope, specs)
        profile = engine.profile(_build_join_plan(engine, job, resolver, scope, len(specs)), profile_plan)
        notes += list_slate_notes(slot_map, profile)
        results = PassResults(
            options=job.options,
            propensity_spec=job.propensity_spec,
            source=sources.log.name,
            notes=list(dict.fromkeys(notes)),
            column_usage=get_column_usage(sources.log),
            format=sources.log.format,
            locator=locator,
            dictionaries=resolver.dictionaries,
            scan=scan,
            scope=scope,
            profile=profile,
            state_cache=StateCache(engine, build_evaluation_plan(job, resolver, profile_plan, profile)),
            specs=specs,
            roles=[sources.roles.get(spec) for spec in specs],
            metric_definitions=job.metric_definitions,
            reference=sources.reference,
            has_skipped_rows=selection.skipped_fraction > 0,
        )
        yield PreparedLog(Evaluator(results), target_roles)


def _scan_log(engine: Engine, job: Job, sources: Sources, retained_columns: tuple[str, ...]) -> Scan:
    options = job.options
    fields = job.fields
    segment_field = options.by
    if segment_field == "position" and (sources.log.format != "flat" or sources.has_conditional_propensities):
        # The report of a slate log always has the value of each slot.
        segment_field = None
        fields = tuple(name for name in fields if name != "position")
    if job.regressor is not None:
        retained_columns = (*retained_columns, "features")
    encoding_plan = EncodingPlan(
        decision_filter=DecisionFilter(options.where, options.since, options.until),
        segment_field=segment_field,
        count_fields=job.count_fields,
        retained_columns=("context", "context_json", *retained_columns),
        scorers=sources.scorers,
    )
    scan = engine.scan(encoding_plan, fields)
    for name in fields:
        if scan.surfaces and not scan.field_counts[name]:
            raise AuditError(f"{sources.log.name}: no decision has {'timestamp' if name == 'day' else name!r}")
    if job.selector and scan.surfaces and not any(surface.selected_count for surface in scan.surfaces.values()):
        raise AuditError(f"{sources.log.name}: no decision matches {job.selector}, within any other filters")
    # A dictionary always has one entry for the missing value.
    if (segment_count := len(scan.dictionaries.get("segment", ())) - 1) > MAX_SEGMENTS:
        raise AuditError(
            f"--by {segment_field} has {segment_count:,} values, and the limit is {MAX_SEGMENTS}; narrow it with "
            f"--where"
        )
    return scan if job.required_fields.rewards else replace(scan, rewards=MergeableDict())


def _merge_dictionaries(scan: Scan, sources: Sources) -> MergeableDict[str, StringDictionary]:
    """Return the log's dictionaries, with the items that appear only in a table or an array."""
    tables = [*sources.tables.values(), *filter(None, [sources.predictions])]
    item_dictionaries = [table.item_dictionary for table in tables]
    item_dictionaries += [array.item_dictionary for array in sources.item_arrays]
    table_items = sum(item_dictionaries, StringDictionary.create_empty())
    dictionaries = scan.dictionaries + MergeableDict(item=table_items)
    if sources.has_conditional_propensities:
        # The positions become slots.
        dictionaries.pop("position", None)
    return dictionaries


def _assign_target_roles(job: Job, resolver: TargetResolver) -> tuple[list[TargetSpec], TargetRoles]:
    """Return the job's targets and baseline, followed by the greedy policy if the log has scores and they lack it."""
    specs = job.checked_specs
    roles = TargetRoles(len(job.targets), baseline=len(job.targets) if job.baseline else LOGGING_POLICY_INDEX)
    greedy = parse_target("greedy")
    has_greedy = any(spec.policy == greedy.policy and spec.scores is None for spec in specs)
    if job.targets and resolver.has_scores and not has_greedy:
        return [*specs, greedy], replace(roles, greedy=len(specs))
    return specs, roles


def _build_profile_plan(job: Job, resolver: TargetResolver, scope: LogScope, specs: list[TargetSpec]) -> ProfilePlan:
    targets = tuple(map(resolver.resolve_target, specs))
    logging_policy: Target | None = UnitPropensityPolicy()
    if job.required_fields.propensities:
        logging_policy = resolver.resolve_logging_policy(job.propensity_spec)
    return ProfilePlan(
        targets=targets,
        time_quantiles=tuple(map(scope.get_time_quantiles, scope.metrics)),
        logging_policy=logging_policy,
        slot_map=SlotMap.from_dictionary(resolver.dictionaries.get("position")),
        feature_extractor=build_feature_extractor(job, resolver) if job.regressor and job.targets else None,
        sample_fraction=SAMPLE_SLOTS / max(scope.surface.selected_count * resolver.slot_count, 1),
    )


def _get_inline_column(job: Job, scope: LogScope, name: str | None) -> InlineRewardColumn | None:
    if name is None:
        return None
    # By default an empty reward means 0 only in a column that has no explicit 0.
    empty_reward = job.options.empty_reward or ("unknown" if scope.surface.zero_reward_counts[name] else "zero")
    return InlineRewardColumn(name, empty_is_zero=empty_reward == "zero")


def _build_join_plan(
    engine: Engine, job: Job, resolver: TargetResolver, scope: LogScope, target_count: int
) -> JoinPlan:
    return JoinPlan(
        is_flat=resolver.is_flat,
        slot_map=resolver.slot_map,
        dictionaries=resolver.dictionaries,
        surface_key=scope.surface_key,
        includes_unnamed_surface=int(MISSING) not in scope.metrics[0].attribution_rules.surfaces,
        attribution_rules=tuple(metric_scope.attribution_rules for metric_scope in scope.metrics),
        inline_columns=tuple(_get_inline_column(job, scope, metric.inline_column) for metric in scope.metrics),
        cutoff_time=scope.cutoff_time,
        max_slots=resolver.slot_count,
        chunk_row_offsets=engine.chunk_row_offsets,
        roles=tuple(role for role, _ in resolver.sources.scanned if role != LOG_ROLE),
        min_batch_width=_get_min_batch_width(resolver),
        decision_limit=get_decision_limit(job.resources, policy_count=target_count + 1),
    )


def _get_min_batch_width(resolver: TargetResolver) -> int:
    sources = resolver.sources
    if resolver.is_flat:
        # Flat rows share a table's distribution. An array needs about a quarter of the matrices that scores do.
        return max((len(array.item_hashes) // 4 for array in sources.item_arrays), default=0)
    return max((len(table.item_dictionary) for table in sources.tables.values()), default=0)
