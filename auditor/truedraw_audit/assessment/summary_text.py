"""The report's opening: the result in one or two sentences, and the next step."""

from collections.abc import Sequence

from truedraw_audit.assessment.conclusion_text import summarize_conclusions
from truedraw_audit.assessment.findings import Findings, get_next_step
from truedraw_audit.assessment.lift_text import (
    describe_condition,
    describe_metric,
)
from truedraw_audit.assessment.summary import Summary
from truedraw_audit.checks import CHECKS
from truedraw_audit.core.formatting import format_list, truncate_text
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.reports.models import Finding, TargetReport

_FAILURE_REASONS = {
    "validity": "the log is not valid",
    "coverage": "the logging policy did not explore enough",
    "sample_size": "there is too little data",
    "informational": "a check that you selected failed",
}


def summarize_audit(
    results: PassResults, findings: Findings, targets: Sequence[TargetReport], baseline: TargetReport | None
) -> Summary:
    ignored_codes = results.options.ignore
    if failure := _find_main_failure(findings.log, findings):
        reason = _describe_failure(failure, findings)
        consequence = ", so no estimate is reliable" if targets and not findings.is_escalated(failure) else ""
        summary = Summary(f"{reason[0].upper()}{reason[1:]} ({failure.code}){consequence}.", get_next_step(failure))
        summary = _add_bounds_conclusions(summary, targets)
    elif targets:
        summary = _summarize_targets(results, findings, targets, baseline)
    elif warnings := _get_warnings(findings.log):
        noun = "a warning" if len(warnings) == 1 else "warnings"
        codes = format_list([warning.code for warning in warnings], 3)
        summary = Summary(f"The log passed, with {noun} from {codes}.", get_next_step(warnings[0]))
    else:
        summary = Summary("The log passed every check that was run.", "Add --target to estimate a new policy.")
    return summary.with_sentence(f"The settings ignore {format_list(ignored_codes, 3)}.") if ignored_codes else summary


def _summarize_targets(
    results: PassResults, findings: Findings, targets: Sequence[TargetReport], baseline: TargetReport | None
) -> Summary:
    if baseline and baseline.verdict == "fail":
        return _summarize_failures([baseline], findings).with_sentence(
            "It is the baseline, so no target has a conclusion."
        )
    failed = [target for target in targets if target.verdict == "fail"]
    passed = sorted((target for target in targets if target.verdict != "fail"), key=lambda target: target.rank or 0)
    if not passed:
        return _summarize_failures(failed, findings)
    best = min(passed, key=_get_preference)
    summary = summarize_conclusions(
        results, findings, best, passed, baseline, noun="target that passed" if failed else "target"
    )
    if failed:
        summary = summary.with_sentence(_summarize_failures(failed, findings).text)
    warnings = _get_warnings([*findings.log, *best.findings, *(baseline.findings if baseline else [])])
    if best.conclusion is None and (unconfirmed := [warning for warning in warnings if warning.cause == "unconfirmed"]):
        return Summary(summary.text, get_next_step(unconfirmed[0]))
    if warnings:
        noun = "warning" if len(warnings) == 1 else "warnings"
        return Summary(summary.text, f"{summary.next_step} Read the {noun} below first.")
    return summary


def _get_preference(target: TargetReport) -> int:
    """Order targets for the summary: recommended, then better with an open guardrail, then undecided, then rejected."""
    if target.recommendation == "test":
        return 0
    if target.conclusion == "better":
        return 1 if target.recommendation == "cannot-tell" else 3
    return 2 if target.recommendation != "reject" else 4


def _get_warnings(findings: Sequence[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.status == "warn"]


def _find_main_failure(candidates: Sequence[Finding], findings: Findings) -> Finding | None:
    """Return the first failure, preferring one that would fail without `--fail-on`."""
    return min((finding for finding in candidates if finding.status == "fail"), key=findings.is_escalated, default=None)


def _describe_failure(failure: Finding, findings: Findings) -> str:
    if findings.is_escalated(failure):
        return "there is a warning that --fail-on makes a failure"
    if failure.code == "target-join":
        return "its probabilities are missing or invalid"
    if failure.cause == "target-weights":
        return "its weights contradict the log, as when a target was trained on this log"
    if failure.cause == "selection":
        return "the --where field may depend on the draw"
    return _FAILURE_REASONS[CHECKS[failure.code].category]


def _summarize_failures(failed: Sequence[TargetReport], findings: Findings) -> Summary:
    opening = f"There is no estimate for {format_list([target.name for target in failed], 3)}: "
    if len(failed) > 1:
        opening += f"for {truncate_text(failed[0].name)}, "
    if (failure := _find_main_failure(failed[0].findings, findings)) is None:
        next_step = "Give it scores for the logged requests, and run the audit with no check ignored."
        return Summary(f"{opening}no row is valid.", next_step)
    summary = Summary(f"{opening}{_describe_failure(failure, findings)} ({failure.code}).", get_next_step(failure))
    return _add_bounds_conclusions(summary, failed)


def _add_bounds_conclusions(summary: Summary, failed: Sequence[TargetReport]) -> Summary:
    for conclusion in ("better", "worse"):
        decided = [target for target in failed if target.bounds and target.bounds.conclusion == conclusion]
        if decided:
            baseline_name = (
                "the logging policy" if decided[0].baseline == "logger" else truncate_text(decided[0].baseline)
            )
            condition = describe_metric(decided[0]) + describe_condition(decided[0])
            summary = summary.with_sentence(
                f"Whatever reward the unsupported items have, {format_list([target.name for target in decided], 3)} "
                f"{'is' if len(decided) == 1 else 'are'} {conclusion} than {baseline_name}{condition}."
            )
    return summary
