"""The HTML renderer. Its output loads no external resource and runs no script."""

from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from truedraw_audit.reports import labels
from truedraw_audit.reports.blocks import Page, Paragraph, Section
from truedraw_audit.reports.escaping import escape_control_characters
from truedraw_audit.reports.findings import list_passed_check_messages
from truedraw_audit.reports.overview import build_heading, list_metadata
from truedraw_audit.reports.plots import Plot, list_plots
from truedraw_audit.reports.report import Report
from truedraw_audit.reports.sections import build_sections
from truedraw_audit.reports.withholding import list_displayed_targets

# The other sections are collapsed, under the heading "Diagnostics".
_EXPANDED_SECTIONS = ("scorecard", "findings", "days", "segments", "assumptions")
# Any other kind is shown in the section "log".
_SECTION_BY_PLOT_KIND = {
    "lifts": "scorecard",
    "segments": "segments",
    "estimators": "estimators",
    "weights": "support",
    "clipping": "support",
    "uncovered": "support",
}
# Further targets appear in the tables only, to keep the page readable.
_MAX_PLOTTED_TARGETS = 4


@dataclass(frozen=True)
class _SectionWithPlots:
    section: Section
    plots: list[Plot]


def render_html(report: Report, template_name: str) -> str:
    """Render `report` with "page.html" for a complete document, or "report.html" for a notebook fragment."""
    parts = _build_parts(report)
    return (
        _create_environment()
        .get_template(template_name)
        .render(
            report=report,
            heading=build_heading(report),
            metadata=list_metadata(report),
            expanded_parts=[part for part in parts if part.section.key in _EXPANDED_SECTIONS],
            collapsed_parts=[part for part in parts if part.section.key not in _EXPANDED_SECTIONS],
            labels=labels,
        )
    )


def render_page(page: Page, plots: list[Plot]) -> str:
    """Render any command's `page` as a complete document, with `plots` above its sections."""
    parts = [_SectionWithPlots(section, []) for section in page.sections]
    return _create_environment().get_template("result.html").render(page=page, plots=plots, parts=parts, labels=labels)


def _create_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_escape_plain_string,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["type_name"] = lambda block: type(block).__name__
    environment.filters["svg"] = lambda plot: Markup(plot.to_svg())
    return environment


def _escape_plain_string(value: object) -> object:
    # Not `isinstance`: `Markup` is a subclass of `str`, and must pass through unchanged.
    return escape_control_characters(value) if type(value) is str else value


def _build_parts(report: Report) -> list[_SectionWithPlots]:
    targets = list_displayed_targets(report)
    sections = {section.key: section for section in build_sections(report)}
    sections["checks"].blocks.extend(list_passed_check_messages(report, targets))
    if len(targets) > _MAX_PLOTTED_TARGETS:
        note = f"The first {_MAX_PLOTTED_TARGETS} targets are plotted; Report.plots() has all."
        sections["support"].blocks.append(Paragraph(note, style="skipped"))
    plotted_names = {target.name for target in targets[:_MAX_PLOTTED_TARGETS]}
    plots_by_section: dict[str, list[Plot]] = {key: [] for key in sections}
    for plot in list_plots(report):
        # One plot of the estimators covers all targets.
        if plot.target is None or (plot.target in plotted_names and plot.kind != "estimators"):
            plots_by_section[_SECTION_BY_PLOT_KIND.get(plot.kind, "log")].append(plot)
    return [_SectionWithPlots(section, plots_by_section[key]) for key, section in sections.items() if section.blocks]
