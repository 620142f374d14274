"""The result of `audit()`. Renderers are imported on first use, because most need a large library."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Self, override

from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.formatting import format_count
from truedraw_audit.reports import labels
from truedraw_audit.reports.blocks import Page, Section
from truedraw_audit.reports.escaping import escape_control_characters
from truedraw_audit.reports.log_models import DayReport, LogEvidence, LogReport
from truedraw_audit.reports.models import Examination, ModelReport, TargetReport
from truedraw_audit.reports.overview import build_heading, list_metadata
from truedraw_audit.reports.result import Result, write_page
from truedraw_audit.reports.sections import build_sections
from truedraw_audit.reports.serialization import parse_report
from truedraw_audit.reports.withholding import list_displayed_targets

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


class Report(Result):
    """The result of an audit. `findings` apply to the log; each target has its own."""

    # Required, so that a loaded report is never attributed to the installed version.
    tool_version: str
    title: str | None = None
    summary: str = ""
    next_step: str = ""
    log: LogReport
    targets: list[TargetReport]
    # The `--baseline` policy, checked like a target.
    baseline: TargetReport | None = None
    model: ModelReport | None = None
    examination: Examination | None = None
    evidence: LogEvidence | None = None
    # With `by="day"` and no target.
    days: list[DayReport] = []

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Parse the output of `to_json`, ignoring unknown fields.

        Raises:
            AuditError: `text` is not a valid report, or has a newer format version.
        """
        return parse_report(cls, text, source_name="the text")

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read a saved JSON report.

        Raises:
            AuditError: `path` is unreadable, is not a valid report, or has a newer format version.
        """
        try:
            content = Path(path).read_bytes()
        except OSError as error:
            raise AuditError(f"can't read {path}: {error.strerror}") from None
        return parse_report(cls, content, source_name=str(path))

    def to_html(self, path: str | PathLike[str] | None = None) -> str:
        """Return a self-contained HTML page with the plots, and write it to `path` if that is given.

        Raises:
            AuditError: `path` is not writable.
        """
        from truedraw_audit.reports import html

        return write_page(html.render_html(self, "page.html"), path)

    def plot(self, kind: str, target: str | None = None) -> "Figure":
        """Return one figure of `plots()`.

        Args:
            kind: A plot kind, such as "weights", or a key of `plots()`.
            target: A target's name, for a kind that is drawn per target. The default is the plot of all targets
                if there is one, and otherwise the best target.

        Raises:
            AuditError: The report has no data for that plot.
        """
        from truedraw_audit.reports import plots

        return plots.find_plot(self, kind, target).to_figure()

    def plots(self) -> dict[str, "Figure"]:
        """Return every available figure, keyed by "kind", "kind:target" or "kind/metric". None is in pyplot."""
        from truedraw_audit.reports import plots

        return {plot.name: plot.to_figure() for plot in plots.list_plots(self)}

    def findings_frame(self) -> "DataFrame":
        """Return one row per finding. `target` is null for findings about the log."""
        from truedraw_audit.reports import frames

        return frames.build_findings_frame(self)

    def estimates_frame(self) -> "DataFrame":
        """Return one row per target and estimator, except withheld ones. The primary estimator's has the lift."""
        from truedraw_audit.reports import frames

        return frames.build_estimates_frame(self)

    def metrics_frame(self) -> "DataFrame":
        """Return the scorecard, with one row per target and metric. Withheld estimates are null."""
        from truedraw_audit.reports import frames

        return frames.build_metrics_frame(self)

    @override
    def _build_page(self, verbose: bool) -> Page:
        page = super()._build_page(verbose)
        return replace(page, title=self.title or "", heading=build_heading(self), metadata=list_metadata(self))

    @override
    def _build_sections(self, verbose: bool) -> list[Section]:
        return build_sections(self, verbose=verbose)

    @override
    def _get_command_name(self) -> str:
        return "audit"

    @override
    def _get_summary(self) -> str:
        return self.summary or f"{labels.VERDICT_TITLES[self.verdict]}."

    @override
    def _get_footer(self) -> str:
        return labels.AB_TEST_NOTICE

    @override
    def _describe_failure(self) -> str:
        target_findings = [finding for target in list_displayed_targets(self) for finding in target.findings]
        codes = dict.fromkeys(finding.code for finding in self.findings + target_findings if finding.status == "fail")
        message = super()._describe_failure()
        return f"{message} [{', '.join(codes)}]" if codes else message

    def __repr__(self) -> str:
        parts = [self.verdict, format_count(self.log.rows, self.log.unit)]
        for target in list_displayed_targets(self):
            outcome = labels.get_conclusion_cell(target.conclusion).text or target.verdict
            if any(metric.guardrail == "fail" for metric in target.metrics):
                outcome += ", guardrail failed"
            parts.append(f"{target.name}: {outcome}")
        return escape_control_characters(f"<Report {'; '.join(parts)}>")

    def _repr_html_(self) -> str:
        from truedraw_audit.reports import html

        return html.render_html(self, "report.html")
