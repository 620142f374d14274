"""The result of `backtest()`."""

from datetime import datetime
from typing import Literal, override

from pydantic import Field

from truedraw_audit.core.formatting import (
    format_count,
    format_datetime,
    format_fractional_count,
    format_number,
    format_percent,
)
from truedraw_audit.reports import labels
from truedraw_audit.reports.blocks import Block, Cell, Paragraph, Row, Section, build_table
from truedraw_audit.reports.estimate_formatting import format_estimate, format_relative_lift
from truedraw_audit.reports.findings import ScopedFinding, build_findings_section
from truedraw_audit.reports.models import Estimate, Finding, FrozenModel, Number, Weights
from truedraw_audit.reports.result import Result
from truedraw_audit.reports.sections import build_assumptions_section


class Arm(FrozenModel):
    """The observed log of the control or the treatment."""

    name: str
    rows: int
    first: datetime | None
    last: datetime | None
    mean_reward: Estimate | None
    findings: list[Finding]


class MetricBacktest(FrozenModel):
    """The comparison on one metric. The fields that `Backtest` also has mean the same."""

    name: str
    role: Literal["primary", "guardrail", "secondary"]
    outcome: Literal["agrees", "disagrees", "cannot-tell"] | None
    control_value: Number
    observed: Estimate
    observed_lift: Estimate
    tolerance: Number
    # None where the control has too few events.
    estimate: Estimate | None = None
    estimated_lift: Estimate | None = None
    gap: Estimate | None = None
    detectable_error: Number = None


class WeightingBacktest(FrozenModel):
    """The comparison under one slate weighting. The fields that `Backtest` also has mean the same."""

    name: str
    assumption: str | None
    outcome: Literal["agrees", "disagrees", "cannot-tell"] | None
    # If `outcome` is None: the check that the control fails under this weighting.
    failed_check: str | None = None
    estimated_lift: Estimate | None = None
    observed_lift: Estimate | None = None
    gap: Estimate | None = None
    detectable_error: Number = None
    # Whether it agrees, in a test that would have detected an error as large as the observed lift.
    is_confirmed: bool = False
    # The denominator of relative lifts.
    control_value: Number = None


class Backtest(Result):
    """The treatment's value as estimated from the control's log, compared with its observed value.

    `findings` apply to the comparison; each arm has the findings about its own log.
    """

    # "disagrees" if any metric does, and otherwise that of the primary metric. None if either log fails its checks.
    outcome: Literal["agrees", "disagrees", "cannot-tell"] | None
    unit: Literal["decision", "row"]
    control: Arm
    treatment: Arm
    # The target policy that represents the treatment on the control's log.
    target: str
    estimator: str
    weighting: str | None
    weights: Weights
    # The tolerance that was applied, as a fraction of the observed mean.
    tolerance: float
    estimate: Estimate | None = None
    # `estimate` minus the treatment's observed mean, with the 99% interval that determines `outcome`.
    gap: Estimate | None = None
    # The minimum error detectable with 80% power, as a fraction of the observed mean.
    detectable_error: Number = None
    # Both lifts are over the control.
    estimated_lift: Estimate | None = None
    observed_lift: Estimate | None = None
    # In the order given. The first is the primary metric, which also fills the fields above.
    metrics: list[MetricBacktest] = Field(default=[])
    # For slates: each applicable weighting, from the weakest assumption to the strongest, and the one to declare.
    weightings: list[WeightingBacktest] = Field(default=[])
    recommended_weighting: str | None = None
    assumptions: list[str]

    @override
    def _build_sections(self, verbose: bool) -> list[Section]:
        findings_by_scope = {"": self.findings, "control": self.control.findings, "treatment": self.treatment.findings}
        scoped_findings = [
            ScopedFinding(finding, scope) for scope, findings in findings_by_scope.items() for finding in findings
        ]
        target_description = f"{self.target}; effective sample {format_fractional_count(self.weights.ess)}."
        arm_blocks: list[Block] = [
            Paragraph(self._describe_arm(self.control), label="Control"),
            Paragraph(self._describe_arm(self.treatment), label="Treatment"),
            Paragraph(target_description, label="Target policy"),
        ]
        subject = self.metrics[0].name if self.options.metrics and self.metrics else f"reward per {self.unit}"
        return [
            Section("estimates", f"The treatment's {subject}", self._build_comparison_blocks()),
            *([self._build_weightings_section()] if self.weightings else []),
            build_findings_section(scoped_findings, verbose=verbose),
            build_assumptions_section(list(map(Paragraph, self.assumptions)) if self.estimate else []),
            Section("log", "Arms", arm_blocks),
        ]

    def _build_comparison_blocks(self) -> list[Block]:
        if not (self.estimate and self.gap and self.treatment.mean_reward and self.control.mean_reward):
            return []
        confidence = labels.format_level(self.options.confidence)
        control_value = self.control.mean_reward.value

        def build_row(source: str, value: Estimate, lift: Estimate | None) -> Row:
            return {
                "Source": source,
                f"Value ({confidence} interval)": format_estimate(value),
                "Lift over the control": format_estimate(lift, signed=True),
                "Change": format_relative_lift(lift, control_value),
            }

        source = f"Estimated ({labels.get_estimator_label(self.estimator)}{'' if self.outcome else ', forced'})"
        rows = [
            build_row(source, self.estimate, self.estimated_lift),
            build_row("Observed", self.treatment.mean_reward, self.observed_lift),
        ]
        level = "99% for all metrics together" if len(self.metrics) > 1 else "99%"
        criterion = (
            f"{format_estimate(self.gap, signed=True)} at {level}. The backtest fails if this interval excludes 0 "
            f"and the "
            f"difference exceeds {format_percent(self.tolerance)} of the observed value."
        )
        note = Paragraph(criterion, label="Difference")
        if self.outcome is None:
            note = Paragraph("A log failed its checks, so the estimate and its interval are not valid.", label="Forced")
        blocks: list[Block] = [build_table(rows), note]
        return [*blocks, build_table(list(map(_build_metric_row, self.metrics)))] if len(self.metrics) > 1 else blocks

    def _build_weightings_section(self) -> Section:
        rows: list[Row] = [
            {
                "Weighting": Cell(f"{row.name} *", "pass") if row.name == self.recommended_weighting else row.name,
                "Estimated change": format_relative_lift(row.estimated_lift, row.control_value),
                "Observed change": format_relative_lift(row.observed_lift, row.control_value),
                "Detects": format_percent(row.detectable_error) if row.detectable_error else "",
                "Outcome": _format_outcome(row.outcome) or f"fails {row.failed_check}",
            }
            for row in self.weightings
        ]
        legend = "* recommended."
        if not self.recommended_weighting:
            legend = "This test confirms no click model: that takes agreement, and the power to detect a wrong lift."
        if any(row.detectable_error for row in self.weightings):
            legend += " Detects: the minimum detectable error, as a fraction of the observed value."
        return Section("estimates", "Slate weightings", [build_table(rows), Paragraph(legend, style="skipped")])

    def _describe_arm(self, arm: Arm) -> str:
        parts = [arm.name, format_count(arm.rows, self.unit)]
        if arm.first and arm.last:
            parts.append(f"{format_datetime(arm.first)} to {format_datetime(arm.last)} UTC")
        if arm.mean_reward:
            parts.append(
                f"{self.metrics[0].name if self.options.metrics else 'mean reward'} "
                f"{format_number(arm.mean_reward.value, precise=True)}"
            )
        return "; ".join(parts) + "."


def _build_metric_row(metric: MetricBacktest) -> Row:
    return {
        "Metric": metric.name,
        "Estimated change": format_relative_lift(metric.estimated_lift, metric.control_value),
        "Observed change": format_relative_lift(metric.observed_lift, metric.control_value),
        "Outcome": _format_outcome(metric.outcome),
    }


def _format_outcome(outcome: str | None) -> str:
    return "inconclusive" if outcome == "cannot-tell" else outcome or ""
