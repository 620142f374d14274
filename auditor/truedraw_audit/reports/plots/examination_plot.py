"""The plot of the examination curve behind position-based weights."""

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from truedraw_audit.reports.labels import format_level
from truedraw_audit.reports.plots.plot import BLUE, Plot, create_tick_formatter
from truedraw_audit.reports.report import Report


def build_examination_plot(report: Report) -> Plot | None:
    if report.examination is None or not (points := report.examination.slots):
        return None

    def draw(axes: Axes) -> None:
        values = [point.examination.value or 0.0 for point in points]
        axes.plot([point.slot for point in points], values, color=BLUE, marker="o", markersize=4)
        for point in points:
            if point.examination.low is not None and point.examination.high is not None:
                axes.vlines(point.slot, point.examination.low, point.examination.high, color=BLUE, alpha=0.5)
        axes.set_ylim(0, 1.25 * max(values))
        axes.set_xlabel("Slot")
        axes.set_ylabel("Relative examination")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.yaxis.set_major_formatter(create_tick_formatter())

    origin = "as given by --examination"
    if report.examination.source == "estimated":
        level = format_level(report.options.confidence)
        origin = f"estimated from the logging policy's randomisation, with {level} intervals"
    caption = (
        f"The reward of the same item at each slot, relative to slot {points[0].slot}, {origin}. Position-based "
        "weights assume that all items share this curve. Slots that are always pinned are omitted."
    )
    return Plot(kind="examination", title="Examination by slot", caption=caption, draw=draw)
