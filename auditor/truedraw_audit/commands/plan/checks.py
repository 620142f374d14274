"""The checks that a plan runs, and which of their findings it reports."""

from collections.abc import Iterable
from dataclasses import replace

from truedraw_audit.checks import CHECKS
from truedraw_audit.checks.base import Check, CheckResult, Thresholds, grade_count
from truedraw_audit.core.formatting import format_count
from truedraw_audit.core.options import Options
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.reports.models import Finding

_REPORTED_INFORMATIONAL_CODES = ("drift", "overrides")


def _check_reward_count(results: PassResults, thresholds: Thresholds) -> CheckResult:
    pooled = results.metric_profile.rewards.pooled
    event_count = pooled.event_rate * pooled.weighted_moments.weight
    text = (
        f"The log holds {format_count(event_count, 'effective rewarded event')}, and every figure of a plan depends "
        "on their rate."
    )
    next_step = f"Log until there are {thresholds['warn']:g} or more, and plan again."
    return CheckResult(grade_count(event_count, thresholds) if event_count else "fail", text, next_step=next_step)


# `effective-sample-size` for the log itself: a plan needs enough rewards to estimate their rate.
REWARD_COUNT_CHECK = replace(CHECKS["effective-sample-size"], check_log=_check_reward_count, check_target=None)


def _is_reported(code: str, options: Options) -> bool:
    """Too little exploration or data is the reason for a plan, and not a fault."""
    return CHECKS[code].category == "validity" or code in (*_REPORTED_INFORMATIONAL_CODES, *options.fail_on)


def list_checks(options: Options, *, has_target: bool) -> list[Check]:
    """With a target every check runs, because the plan says whether an audit of this log already has a conclusion."""
    return [
        check
        for check in CHECKS.values()
        if has_target or check.category == "coverage" or _is_reported(check.code, options)
    ]


def filter_reported_findings(findings: Iterable[Finding], options: Options) -> list[Finding]:
    return [finding for finding in findings if _is_reported(finding.code, options)]
