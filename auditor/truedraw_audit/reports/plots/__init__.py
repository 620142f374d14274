"""The plots of a report. To add one, write a function that returns a `Plot` (None without data) and list it here."""

from truedraw_audit.core.errors import AuditError
from truedraw_audit.reports.plots import diagnostic_plots, estimate_plots, examination_plot, lift_plots
from truedraw_audit.reports.plots.plot import Plot
from truedraw_audit.reports.report import Report
from truedraw_audit.reports.withholding import list_displayed_targets

__all__ = ["Plot", "find_plot", "list_plots"]

_TARGET_PLOT_BUILDERS = (
    estimate_plots.build_target_estimators_plot,
    diagnostic_plots.build_weights_plot,
    estimate_plots.build_clipping_plot,
    diagnostic_plots.build_unsupported_items_plot,
    lift_plots.build_segments_plot,
)
# Diagnostics of the whole log. HTML shows them in the section "Log".
_LOG_PLOT_BUILDERS = (
    examination_plot.build_examination_plot,
    diagnostic_plots.build_frequencies_plot,
    diagnostic_plots.build_timeline_plot,
)


def list_plots(report: Report) -> list[Plot]:
    """Return the plots that `report` has data for. Nothing is drawn until `Plot.to_figure` is called."""
    targets = list_displayed_targets(report)
    plots = [
        *lift_plots.build_lifts_plots(report, targets),
        estimate_plots.build_estimators_plot(report, targets),
        *(build_plot(report, target) for target in targets for build_plot in _TARGET_PLOT_BUILDERS),
        *(build_plot(report) for build_plot in _LOG_PLOT_BUILDERS),
    ]
    return [plot for plot in plots if plot]


def find_plot(report: Report, kind: str, target: str | None) -> Plot:
    plots = list_plots(report)
    for plot in plots:
        if kind in (plot.kind, plot.name) and target in (None, plot.target):
            return plot
    requested_name = kind if target is None else f"{kind}:{target}"
    raise AuditError(f"this report has no plot {requested_name!r}; it has {[plot.name for plot in plots]}")
