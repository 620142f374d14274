"""The top of an audit report: the recommendation, what it applies to, and separately the health of the log."""

from typing import TYPE_CHECKING

from truedraw_audit.core.formatting import format_count, format_datetime, format_list, truncate_text
from truedraw_audit.reports import labels
from truedraw_audit.reports.blocks import Heading, Paragraph
from truedraw_audit.reports.findings import collect_findings, list_passed_codes
from truedraw_audit.reports.log_models import LogReport
from truedraw_audit.reports.metric_results import get_recommendation
from truedraw_audit.reports.models import Status, TargetReport
from truedraw_audit.reports.withholding import is_baseline, list_displayed_targets

if TYPE_CHECKING:
    from truedraw_audit.reports.report import Report

_MAX_NAMES = 3
_STATUS_VERBS: dict[Status, str] = {"fail": "failed", "warn": "warned"}


def build_heading(report: Report) -> Heading:
    """Return the recommendation over all targets, or the verdict if no target was compared with a valid baseline."""
    targets = _list_compared_targets(report)
    if not targets:
        return Heading(report.verdict.upper(), labels.VERDICT_TITLES[report.verdict], report.verdict)
    if winner := next((target for target in targets if get_recommendation(target) == "test"), None):
        text = f"{truncate_text(winner.name)} is worth an A/B test"
        if winner.condition:
            return Heading("CONDITIONAL", f"If the click model holds, {text}", "warn")
        return Heading("TEST", text, "pass")
    if undecided := [target for target in targets if get_recommendation(target) != "reject"]:
        return Heading("INCONCLUSIVE", f"The log can't show whether to test {_format_names(undecided)}", "plain")
    prefix = "If the click model holds, don't" if any(target.condition for target in targets) else "Don't"
    return Heading("REJECT", f"{prefix} test {_format_names(targets)}", "fail")


def list_metadata(report: Report) -> list[Paragraph]:
    """Return the lines below the summary. There are none if the heading is the verdict."""
    targets = _list_compared_targets(report)
    if not targets:
        return []
    metadata = [
        Paragraph(_describe_baseline(report), label="Baseline"),
        Paragraph(_describe_data(report.log), label="Data"),
        Paragraph("; ".join(_list_restrictions(report) + _list_conditions(report, targets)), label="Scope"),
        _build_health_line(report),
    ]
    return [entry for entry in metadata if entry.text]


def _list_compared_targets(report: Report) -> list[TargetReport]:
    if report.baseline and report.baseline.verdict == "fail":
        return []
    targets = list_displayed_targets(report)
    return [target for target in targets if target.verdict != "fail" and not is_baseline(report, target)]


def _format_names(targets: list[TargetReport]) -> str:
    return format_list([target.name for target in targets], _MAX_NAMES)


def _describe_baseline(report: Report) -> str:
    label = labels.get_baseline_label(report)
    if report.baseline is None:
        return f"{label} (production as logged, with its exploration)"
    spec = report.baseline.spec.removeprefix(f"{label}=")
    if spec == "greedy":
        spec = "the logged scores, served without exploration"
    return label if spec in ("", label) else f"{label} ({spec})"


def _describe_data(log: LogReport) -> str:
    size = format_count(log.rows, log.unit)
    if not (log.first and log.last):
        return f"{size}, with no timestamps"
    dates = dict.fromkeys(format_datetime(time).partition(" ")[0] for time in (log.first, log.last))
    return f"{size}, {' to '.join(dates)} (UTC)"


def _list_restrictions(report: Report) -> list[str]:
    """Return the parts of the traffic that the estimates cover."""
    log = report.log
    restrictions = [f"surface {log.surface}"] if log.surface else []
    for field, values in report.options.where.items():
        restrictions.append(f"{field} is {' or '.join(values)}")
    slot_limit = report.options.slots
    if slot_limit and log.logged_slots is None:
        restrictions.append(f"first {format_count(slot_limit, 'slot')}")
    elif slot_limit and log.logged_slots and log.logged_slots > slot_limit:
        restrictions.append(f"first {slot_limit} of {log.logged_slots} slots")
    elif log.slots > 1:
        restrictions.append(f"all {log.slots} slots")
    return restrictions


def _list_conditions(report: Report, targets: list[TargetReport]) -> list[str]:
    """Return each click model once, with its targets unless it applies to all of `targets`."""
    conditions = []
    for condition in dict.fromkeys(target.condition for target in targets if target.condition):
        affected_targets = [target for target in targets if target.condition == condition]
        prefix = "" if len(affected_targets) == len(targets) else f"for {_format_names(affected_targets)}, "
        conditions.append(f"{prefix}assuming that {condition}")
    if report.options.propensities:
        conditions.append("assuming that the reconstructed propensities are correct")
    return conditions


def _list_check_labels(report: Report, targets: list[TargetReport], status: Status) -> list[str]:
    """Name each check that has `status` once, with its targets unless it applies to the log or to all of several."""
    log_codes = [finding.code for finding in report.findings if finding.status == status]
    names_by_code: dict[str, list[str]] = {code: [] for code in log_codes}
    for target in targets:
        for code in dict.fromkeys(finding.code for finding in target.findings if finding.status == status):
            if code not in log_codes:
                names_by_code.setdefault(code, []).append(target.name)
    return [
        code if not names or len(names) == len(targets) > 1 else f"{code} ({format_list(names, _MAX_NAMES)})"
        for code, names in names_by_code.items()
    ]


def _build_health_line(report: Report) -> Paragraph:
    targets = list_displayed_targets(report)
    parts = []
    for status, verb in _STATUS_VERBS.items():
        if names := _list_check_labels(report, targets, status):
            parts.append(f"{format_list(names, _MAX_NAMES)} {verb}")
    findings = [finding for finding, _ in collect_findings(report, targets)]
    parts.append(f"{format_count(len(list_passed_codes(findings)), 'check')} passed")
    if skipped_count := len({finding.code for finding in findings if finding.status == "skipped"}):
        parts.append(f"{skipped_count} skipped")
    # A passed audit is not coloured, because it says nothing in favour of a target.
    style = "plain" if report.verdict == "pass" else report.verdict
    return Paragraph(f"{report.verdict.upper()}, {'; '.join(parts)}", label="Log health", style=style)
