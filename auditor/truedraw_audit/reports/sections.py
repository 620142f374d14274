"""The sections of an audit report, which the text, Markdown and HTML renderers share."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

from truedraw_audit.core.formatting import format_count, format_datetime, format_list, format_number
from truedraw_audit.reports import estimates, findings, labels
from truedraw_audit.reports.blocks import Block, BulletList, Paragraph, Section
from truedraw_audit.reports.days import build_days_section
from truedraw_audit.reports.log_models import LogReport
from truedraw_audit.reports.models import TargetReport
from truedraw_audit.reports.scorecard import build_scorecard_section
from truedraw_audit.reports.withholding import is_baseline, list_displayed_targets

if TYPE_CHECKING:
    from truedraw_audit.reports.report import Report


def build_sections(report: Report, *, verbose: bool = False) -> list[Section]:
    """Return the sections that follow the overview, in order. Some may have no blocks."""
    targets = list_displayed_targets(report)
    leading_sections = [
        build_scorecard_section(report, targets),
        findings.build_checks_section(report, targets, verbose=verbose),
    ]
    if not any(target.estimates for target in targets):
        # The findings explain why the scorecard has no table.
        leading_sections.reverse()
    return [
        *leading_sections,
        build_days_section(report.days, verbose=verbose),
        estimates.build_segments_section(report, targets, verbose=verbose),
        _build_target_assumptions_section(report, targets),
        estimates.build_estimates_section(report, targets),
        estimates.build_comparisons_section(report, targets),
        estimates.build_slots_section(report, targets),
        estimates.build_estimators_section(report, targets, verbose=verbose),
        *([] if verbose else [findings.build_check_summary_section(report, targets)]),
        findings.build_support_section(report, targets),
        findings.build_checklist_section(targets),
        _build_log_section(report),
    ]


def build_assumptions_section(assumptions: Sequence[Paragraph], title: str = labels.ASSUMPTIONS_TITLE) -> Section:
    return Section("assumptions", title, [BulletList(list(assumptions))] if assumptions else [])


def describe_log_size(log: LogReport) -> str:
    size = format_count(log.rows, log.unit)
    return f"{size} of up to {log.slots} slots" if log.slots > 1 else size


def _build_target_assumptions_section(report: Report, targets: list[TargetReport]) -> Section:
    """List each assumption once, labelled with its targets unless it applies to all but the baseline."""
    estimated_targets = [target for target in targets if target.estimates or target.bounds]
    names_by_assumption: dict[str, list[str]] = {}
    for target in estimated_targets:
        for assumption in target.assumptions:
            names_by_assumption.setdefault(assumption, []).append(target.name)
    compared_names = {target.name for target in estimated_targets if not is_baseline(report, target)}
    paragraphs = [
        Paragraph(assumption, label="" if compared_names and compared_names <= set(names) else ", ".join(names))
        for assumption, names in names_by_assumption.items()
    ]
    return build_assumptions_section(paragraphs)


def _build_log_section(report: Report) -> Section:
    blocks: list[Block] = [Paragraph(_describe_log(report.log), label=report.log.source)]
    if report.log.columns:
        pairs = (role if role == name else f"{role}={name}" for role, name in report.log.columns.items())
        blocks.append(Paragraph(", ".join(pairs), label="Columns"))
    if report.log.unused_columns:
        blocks.append(Paragraph(format_list(report.log.unused_columns), label="Unused columns"))
    blocks += map(Paragraph, report.log.notes)
    if non_default_options := report.options.model_dump(mode="json", exclude_defaults=True):
        assignments = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in non_default_options.items())
        blocks.append(Paragraph(", ".join(assignments), label="Options"))
    return Section("log", "Log", blocks)


def _describe_log(log: LogReport) -> str:
    parts = [describe_log_size(log)]
    if log.set_aside:
        parts.append(f"{log.set_aside:,} excluded as invalid")
    if log.left_out:
        parts.append(f"{log.left_out:,} filtered out by options or the reward window")
    if log.surface:
        parts.append(f"surface {log.surface}")
    if log.first and log.last:
        parts.append(f"{format_datetime(log.first)} to {format_datetime(log.last)} UTC")
    if log.reward_name not in (None, "reward"):
        parts.append(f"reward {log.reward_name}")
    parts.append(f"mean reward {format_number(log.mean_reward, precise=True)}")
    if log.end:
        parts.append(f"rewards up to {format_datetime(log.end)} UTC")
    if log.clustered_by:
        parts.append(f"intervals clustered by {log.clustered_by}")
    return "; ".join(parts) + "."
