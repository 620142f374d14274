"""The report sections about the validity of the log: findings, support and the checklist."""

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from truedraw_audit.core.formatting import format_fractional_count, format_number, format_percent
from truedraw_audit.reports.blocks import Block, BulletList, Cell, FindingBlock, Paragraph, Row, Section, build_table
from truedraw_audit.reports.models import Finding, TargetReport

if TYPE_CHECKING:
    from truedraw_audit.reports.report import Report

_STATUS_ORDER = ("fail", "warn", "pass", "skipped")
_MAX_EXAMPLES = 5
_RULE_OUTCOMES = {True: " met", False: " not met", None: ""}


class ScopedFinding(NamedTuple):
    finding: Finding
    # The targets, or the backtest arm, that the finding applies to; empty for the log.
    scope: str = ""


def build_findings_section(scoped_findings: Iterable[ScopedFinding], *, verbose: bool) -> Section:
    """Show each of `scoped_findings` in full, the most severe first."""
    ordered = sorted(scoped_findings, key=lambda scoped: _STATUS_ORDER.index(scoped.finding.status))
    return Section("findings", "Findings", [_build_finding_block(scoped, verbose) for scoped in ordered])


def build_checks_section(report: Report, targets: list[TargetReport], *, verbose: bool) -> Section:
    """Show warnings and failures in full, or every finding if `verbose` is true."""
    scoped_findings = collect_findings(report, targets)
    detailed = [scoped for scoped in scoped_findings if verbose or scoped.finding.status in ("fail", "warn")]
    section = build_findings_section(_merge_metrics(detailed), verbose=verbose)
    if detailed:
        hint = f"To learn about a check: truedraw explain {detailed[0].finding.code}"
        section.blocks.append(Paragraph(hint, style="skipped"))
    return section


def _merge_metrics(scoped_findings: Iterable[ScopedFinding]) -> list[ScopedFinding]:
    """Merge the findings that have the same text and targets, and differ in their metric."""
    groups: dict[tuple[object, ...], list[ScopedFinding]] = {}
    for scoped in scoped_findings:
        groups.setdefault((scoped.scope, *_get_displayed_fields(scoped.finding)), []).append(scoped)
    merged_findings = []
    for first, *others in groups.values():
        metrics = [scoped.finding.metric for scoped in (first, *others) if scoped.finding.metric]
        if len(metrics) <= 1:
            merged_findings.append(first)
            continue
        finding = first.finding.with_fields(message=_remove_metric_prefix(first.finding), metric=None)
        scope = "; ".join(filter(None, (first.scope, f"metrics {', '.join(metrics)}")))
        merged_findings.append(ScopedFinding(finding, scope))
    return merged_findings


def _get_displayed_fields(finding: Finding) -> tuple[object, ...]:
    """Return what a report shows of `finding`, other than its metric."""
    return finding.code, finding.status, _remove_metric_prefix(finding), finding.next_step, *finding.examples


def _remove_metric_prefix(finding: Finding) -> str:
    """Return the message without the metric's name, which is first or follows a target's name."""
    if finding.metric is None:
        return finding.message
    return re.sub(rf"(^|: ){re.escape(finding.metric)}: ", r"\1", finding.message, count=1)


def build_check_summary_section(report: Report, targets: list[TargetReport]) -> Section:
    """List the passed checks by code, and what would enable each skipped check."""
    findings = [scoped.finding for scoped in collect_findings(report, targets)]
    return Section("checks", "Checks", _summarize_passed_checks(findings) + _summarize_skipped_checks(findings))


def list_passed_check_messages(report: Report, targets: list[TargetReport]) -> list[Block]:
    """List the message of each passed check, for formats that can collapse the list."""
    items = []
    for scoped in collect_findings(report, targets):
        if scoped.finding.status == "pass":
            scope = _format_scope(scoped)
            code = scoped.finding.code
            items.append(Paragraph(scoped.finding.message, label=f"{code} ({scope})" if scope else code))
    return [BulletList(items, title="Measurements")] if items else []


def _format_scope(scoped: ScopedFinding) -> str:
    metric_scope = f"metric {scoped.finding.metric}" if scoped.finding.metric else ""
    return "; ".join(filter(None, (scoped.scope, metric_scope)))


def collect_findings(report: Report, targets: list[TargetReport]) -> list[ScopedFinding]:
    """Return all findings, the most severe first. Those of several targets are merged if they read the same."""
    groups: dict[tuple[object, ...], tuple[Finding, list[str]]] = {}
    for target in targets:
        for finding in target.findings:
            _, target_names = groups.setdefault((finding.metric, *_get_displayed_fields(finding)), (finding, []))
            target_names.append(target.name)
    scoped_findings = [ScopedFinding(finding) for finding in report.findings]
    scoped_findings += [ScopedFinding(finding, ", ".join(names)) for finding, names in groups.values()]
    return sorted(scoped_findings, key=lambda scoped: _STATUS_ORDER.index(scoped.finding.status))


def _build_finding_block(scoped: ScopedFinding, verbose: bool) -> FindingBlock:
    finding = scoped.finding
    examples = finding.examples
    if not verbose:
        examples = [example for example in examples if example not in finding.message]
        if len(examples) > _MAX_EXAMPLES:
            examples = [*examples[:_MAX_EXAMPLES], "..."]
    return FindingBlock(
        status=finding.status,
        code=finding.code,
        scope=_format_scope(scoped),
        # The scope names the metric.
        message=_remove_metric_prefix(finding),
        examples=f"Examples: {', '.join(examples)}" if examples else "",
    )


def list_passed_codes(findings: Sequence[Finding]) -> list[str]:
    """Return the checks that passed for the log, every target and every metric, with no part skipped."""
    other_codes = {finding.code for finding in findings if finding.status != "pass"}
    return list(dict.fromkeys(finding.code for finding in findings if finding.code not in other_codes))


def _summarize_passed_checks(findings: list[Finding]) -> list[Block]:
    codes = list_passed_codes(findings)
    return [Paragraph(", ".join(codes), label=f"Passed ({len(codes)})", style="pass")] if codes else []


def _summarize_skipped_checks(findings: list[Finding]) -> list[Block]:
    skipped_findings = [finding for finding in findings if finding.status == "skipped"]
    metrics_by_code_by_remediation: dict[str, dict[str, dict[str, None]]] = {}
    for finding in skipped_findings:
        metrics_by_code = metrics_by_code_by_remediation.setdefault(finding.next_step or finding.message, {})
        metrics_by_code.setdefault(finding.code, {}).update({finding.metric: None} if finding.metric else {})
    items = []
    for remediation, metrics_by_code in metrics_by_code_by_remediation.items():
        names = [f"{code} ({', '.join(metrics)})" if metrics else code for code, metrics in metrics_by_code.items()]
        items.append(Paragraph(remediation, label=", ".join(names), style="skipped"))
    check_count = len({finding.code for finding in skipped_findings})
    return [BulletList(items, title=f"Skipped ({check_count}), and what would enable them")] if items else []


def build_support_section(report: Report, targets: list[TargetReport]) -> Section:
    rows = [_build_support_row(target, report.log.rows) for target in targets if report.log.rows]
    return Section("support", "Weights and support", [build_table(rows)] if rows else [])


def _build_support_row(target: TargetReport, row_count: int) -> Row:
    weights = target.weights
    effective_sample = format_fractional_count(weights.ess)
    if weights.ess:
        effective_sample += f" ({format_percent(weights.ess / row_count, precise=True)})"
    return {
        "Target": target.name,
        "Effective sample": effective_sample,
        "Effective events": format_fractional_count(weights.events),
        "Mean weight": format_number(weights.mean, precise=True),
        "Max weight": format_number(weights.max, precise=True),
        "Unsupported": format_percent(target.unsupported_mass, precise=True),
    }


def build_checklist_section(targets: list[TargetReport]) -> Section:
    """Show one row per rule of thumb, and with several targets one column per target."""
    checked_targets = [target for target in targets if target.checklist]
    rows: dict[str, Row] = {}
    for target in checked_targets:
        for item in target.checklist:
            row = rows.setdefault(item.name, {"Rule of thumb": item.rule})
            outcome = format_percent(item.value, precise=True) + _RULE_OUTCOMES[item.holds]
            if len(checked_targets) == 1:
                row["Value"] = outcome
                row["Check"] = Cell(f"{item.code}: {item.status}", item.status)
            else:
                row["Check"] = item.code
                # The trailing space keeps a target named "Check" from overwriting that column.
                row[f"{target.name} "] = Cell(f"{outcome}; {item.status}", item.status)
    note = Paragraph(
        "These rules raise false alarms on most valid logs, so the calibrated checks set the verdict.", style="skipped"
    )
    return Section("checklist", "Five-point checklist", [build_table(list(rows.values())), note] if rows else [])
