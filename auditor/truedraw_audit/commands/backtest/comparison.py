"""Compares the treatment's estimated value, from the control's log, with its observed mean reward."""

from dataclasses import dataclass, replace
from typing import Self

from truedraw_audit.aggregates.weighted_batch import LOGGING_POLICY_INDEX, Estimand
from truedraw_audit.assessment.check_runner import apply_fail_on, run_arm_checks, run_checks
from truedraw_audit.assessment.comparisons import Comparator, to_estimate
from truedraw_audit.assessment.evaluator import Evaluator
from truedraw_audit.assessment.findings import (
    build_no_rows_finding,
    find_first_failure,
    get_next_step,
    get_warnings_and_failures,
)
from truedraw_audit.assessment.selection import TargetRoles
from truedraw_audit.assessment.target_report import build_target_report
from truedraw_audit.assessment.weighting_selection import select_estimators
from truedraw_audit.checks import CHECKS
from truedraw_audit.commands.backtest.judgment import (
    MAX_DEFAULT_TOLERANCE,
    NO_ESTIMATE,
    Judgment,
    Outcome,
    assess_comparison,
    combine_judgments,
)
from truedraw_audit.commands.backtest.metric_comparison import (
    build_metric_backtest,
    compare_metric,
    compute_interval,
    select_fits,
)
from truedraw_audit.commands.backtest.result import Arm, Backtest
from truedraw_audit.core.formatting import to_datetime
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.estimators.inference import EstimandFit
from truedraw_audit.reports.models import Finding, Verdict, get_worst_status

# An observed mean depends on these checks alone. The treatment needn't explore or log its propensities.
_TREATMENT_CHECK_CODES = (
    "unreadable-rows",
    "duplicates",
    "lost-records",
    "reward-join",
    "reward-censoring",
    "reward-outage",
)

_VERDICTS: dict[Outcome | None, Verdict] = {"agrees": "pass", "cannot-tell": "warn", "disagrees": "fail", None: "fail"}


@dataclass(frozen=True)
class ObservedArm:
    """An arm's own results. They stay valid after its log is closed."""

    name: str
    results: PassResults
    # The fit of each base metric's mean; empty where no row is valid.
    fits: list[EstimandFit]
    # Its failures and warnings.
    findings: list[Finding]

    @classmethod
    def from_findings(cls, name: str, evaluator: Evaluator, findings: list[Finding]) -> Self:
        results = evaluator.results
        estimands = [Estimand(LOGGING_POLICY_INDEX, metric=metric) for metric in range(len(results.scope.metrics))]
        return cls(
            name, results, evaluator.fit_jointly(estimands) if results.evaluation_plan.row_count else [], findings
        )

    def to_arm(self, *, show_estimates: bool) -> Arm:
        time_range = self.results.surface.time_range
        mean_reward = None
        if self.fits and show_estimates:
            fits = select_fits(self.fits, self.results.metric_definitions[0])
            mean_reward = to_estimate(compute_interval(fits, self.results.options.confidence))
        return Arm(
            name=self.name,
            rows=self.results.evaluation_plan.row_count,
            first=to_datetime(time_range.low) if time_range else None,
            last=to_datetime(time_range.high) if time_range else None,
            mean_reward=mean_reward,
            findings=self.findings,
        )


def observe_treatment(name: str, evaluator: Evaluator, target_roles: TargetRoles) -> ObservedArm:
    """Check the treatment's log and compute its mean reward."""
    checks = [CHECKS[code] for code in _TREATMENT_CHECK_CODES]
    findings = run_checks(evaluator, select_estimators(evaluator, target_roles, checks), checks)
    return ObservedArm.from_findings(name, evaluator, findings.list_problems(evaluator.results))


def compare_arms(
    evaluator: Evaluator, target_roles: TargetRoles, control_name: str, treatment: ObservedArm, tolerance: float | None
) -> Backtest:
    """Return the backtest. `evaluator` holds the control's log, with the treatment's policy as its only target."""
    results = evaluator.results
    checks = list(CHECKS.values())
    selection = select_estimators(evaluator, target_roles, checks)
    control_findings = run_checks(evaluator, selection, checks)
    target = build_target_report(evaluator, selection, control_findings, 0, has_baseline=True)
    control = ObservedArm.from_findings(control_name, evaluator, control_findings.list_problems(results))
    findings = get_warnings_and_failures(run_arm_checks(results, treatment.results, checks))

    failed_arm = next((arm for arm in (control, treatment) if find_first_failure(arm.findings)), None)
    comparisons = []
    if (results.options.force or not failed_arm) and target.estimates and control.fits and treatment.fits:
        primary = Comparator.for_primary_metric(evaluator, selection, control_findings)
        comparisons = [
            compare_metric(
                replace(primary, metric=definition),
                metric.lift,
                control.fits,
                treatment.fits,
                tolerance,
            )
            for definition, metric in zip(results.metric_definitions, target.metrics, strict=True)
        ]
    comparison = next(iter(comparisons), None)
    judgments: dict[str, Judgment] = {}
    if failed_arm or comparison is None:
        failure = find_first_failure((failed_arm or control).findings) or build_no_rows_finding()
        role = "treatment" if failed_arm is treatment else "control"
        judgment = Judgment(
            None, f"There is no backtest: the {role}'s log fails on {failure.code}.", get_next_step(failure)
        )
    else:
        finding_step = get_next_step(findings[0]) if findings else None
        is_concurrent = all(finding.code != "different-times" for finding in findings)
        judgments = {
            metric.name: assess_comparison(metric_comparison, treatment.name, finding_step, is_concurrent=is_concurrent)
            if metric.value
            else NO_ESTIMATE
            for metric, metric_comparison in zip(target.metrics, comparisons, strict=True)
        }
        judgment = combine_judgments(judgments)

    fallback_tolerance = MAX_DEFAULT_TOLERANCE if tolerance is None else tolerance
    statuses = [finding.status for finding in (*findings, *control.findings, *treatment.findings)]
    return Backtest(
        verdict=get_worst_status([*statuses, apply_fail_on(results.options, _VERDICTS[judgment.outcome])]),
        summary=judgment.summary,
        next_step=judgment.next_step,
        options=results.options,
        findings=findings,
        outcome=judgment.outcome,
        unit=results.unit,
        control=control.to_arm(show_estimates=comparison is not None),
        treatment=treatment.to_arm(show_estimates=comparison is not None),
        target=target.spec,
        estimator=target.headline,
        weighting=target.weighting,
        weights=target.weights,
        tolerance=comparison.tolerance if comparison else fallback_tolerance,
        estimate=to_estimate(comparison.estimate) if comparison else None,
        gap=to_estimate(comparison.error) if comparison else None,
        detectable_error=comparison.detectable_error if comparison else None,
        estimated_lift=target.lift if comparison else None,
        observed_lift=to_estimate(comparison.observed_lift) if comparison else None,
        metrics=[
            build_metric_backtest(metric, metric_comparison, judgments.get(metric.name))
            for metric, metric_comparison in zip(target.metrics, comparisons, strict=False)
        ],
        assumptions=["The two arms had the same kind of traffic, as in a random split.", *target.assumptions],
    )
