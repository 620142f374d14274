"""The findings of one run of the checks, and queries on lists of findings."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from truedraw_audit.aggregates.weighted_batch import LOGGING_POLICY_INDEX
from truedraw_audit.checks import CHECKS
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.estimators.bias import LiftBias
from truedraw_audit.reports.models import Finding, Verdict, get_worst_status


class CheckOutcome(NamedTuple):
    """A finding, with the parts of its check's result that reports don't show."""

    finding: Finding
    # Whether it would be a warning without `--fail-on`.
    is_escalated: bool
    lift_bias: LiftBias
    # The base metric that the check read. None if it read no rewards: its bias is then 0 or unbounded, for all metrics.
    metric: int | None


@dataclass(frozen=True)
class Findings:
    log_outcomes: Sequence[CheckOutcome]
    # By the index of each checked target.
    target_outcomes: Mapping[int, Sequence[CheckOutcome]]

    @cached_property
    def log(self) -> list[Finding]:
        return [outcome.finding for outcome in self.log_outcomes]

    @cached_property
    def targets(self) -> dict[int, list[Finding]]:
        return {index: [outcome.finding for outcome in outcomes] for index, outcomes in self.target_outcomes.items()}

    def is_escalated(self, finding: Finding) -> bool:
        outcomes = chain(self.log_outcomes, *self.target_outcomes.values())
        return any(outcome.is_escalated and outcome.finding == finding for outcome in outcomes)

    def get_lift_biases(self, target: int, baseline: int, metric: int) -> dict[str, LiftBias]:
        """Return the bias that each check allows for in the lift of `target` on a base metric, by check code."""
        biases: defaultdict[str, LiftBias] = defaultdict(LiftBias)
        for outcome in self._list_biased_outcomes(target, metric):
            biases[outcome.finding.code] += outcome.lift_bias
        for outcome in self._list_biased_outcomes(baseline, metric):
            biases[outcome.finding.code] += -outcome.lift_bias
        return dict(biases)

    def _list_biased_outcomes(self, index: int, metric: int) -> list[CheckOutcome]:
        # Biases are relative to the logging policy, so it has none of its own.
        if index == LOGGING_POLICY_INDEX:
            return []
        outcomes = chain(self.log_outcomes, self.target_outcomes.get(index, ()))
        return [
            outcome
            for outcome in outcomes
            if outcome.metric in (metric, None) and (outcome.lift_bias.low or outcome.lift_bias.high)
        ]

    def list_for_target(self, index: int) -> list[Finding]:
        """Return the findings that bear on a target: the log's, then its own."""
        return [*self.log, *self.targets[index]]

    def get_verdict(self, index: int) -> Verdict:
        return get_worst_status(finding.status for finding in self.list_for_target(index))

    def list_problems(self, results: PassResults) -> list[Finding]:
        """Return all failures, then all warnings, for a command that reports them in one list.

        With several targets, a target's message starts with its name. A log without valid rows always has a failure.
        """
        findings = list(self.log)
        for index, target_findings in self.targets.items():
            prefix = f"{results.specs[index].name}: " if len(self.targets) > 1 else ""
            findings += [
                finding.model_copy(update={"message": prefix + finding.message}) for finding in target_findings
            ]
        if not results.evaluation_plan.row_count and not find_first_failure(findings):
            findings.append(build_no_rows_finding())
        return get_warnings_and_failures(findings)


def get_warnings_and_failures(findings: Iterable[Finding]) -> list[Finding]:
    """Return the failures, then the warnings, each in their original order."""
    problems = [finding for finding in findings if finding.status in ("warn", "fail")]
    return sorted(problems, key=lambda finding: finding.status != "fail")


def find_first_failure(findings: Iterable[Finding]) -> Finding | None:
    return next((finding for finding in findings if finding.status == "fail"), None)


def has_validity_failure(findings: Iterable[Finding]) -> bool:
    return any(finding.status == "fail" and CHECKS[finding.code].category == "validity" for finding in findings)


def get_next_step(finding: Finding) -> str:
    return finding.next_step or CHECKS[finding.code].remediation


def build_no_rows_finding() -> Finding:
    """Return the failure of a log that has no valid row although no check failed, as when checks are ignored."""
    next_step = "Run truedraw audit with no check ignored."
    return Finding(code="unreadable-rows", status="fail", message=f"No row is valid. {next_step}", next_step=next_step)
