"""Plots of estimators. Their targets come from `list_displayed_targets`, so withheld estimates can't be drawn."""

from dataclasses import replace
from itertools import cycle

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from truedraw_audit.core.formatting import format_fractional_count, format_percent
from truedraw_audit.reports import labels
from truedraw_audit.reports.metric_results import get_primary_metric_name
from truedraw_audit.reports.models import TargetReport
from truedraw_audit.reports.plots.plot import (
    BLUE,
    GREY,
    Plot,
    create_tick_formatter,
    draw_interval,
    label_rows,
    truncate_middle,
)
from truedraw_audit.reports.report import Report
from truedraw_audit.reports.withholding import format_label

_ESTIMATOR_MARKERS = "Xs^vDo"
# The range of y offsets of a target's estimators, in rows. `label_rows` writes the name above it.
_FIRST_OFFSET = -0.42
_OFFSET_RANGE = 0.63


def build_estimators_plot(report: Report, targets: list[TargetReport]) -> Plot | None:
    """Return one plot with a row for each of `targets` that has estimates."""
    estimated_targets = [target for target in targets if target.estimates]
    if not estimated_targets:
        return None
    caption = (
        "Several estimators of each target's value, the primary one in blue; the dashed line is the logging policy's "
        "mean. A target's intervals should overlap. DM depends on the reward model alone and has no interval, so it "
        "can differ on a valid log."
    )
    return Plot(
        kind="estimators",
        title="Estimators",
        caption=caption,
        draw=lambda axes: _draw_estimators(axes, report, estimated_targets),
        height_inches=1.1 + 1.15 * len(estimated_targets),
    )


def build_target_estimators_plot(report: Report, target: TargetReport) -> Plot | None:
    plot = build_estimators_plot(report, [target])
    return plot and replace(plot, title=f"Estimators: {format_label(target)}", target=target.name)


def _draw_estimators(axes: Axes, report: Report, targets: list[TargetReport]) -> None:
    names = dict.fromkeys(name for target in targets for name in target.estimates or {})
    markers = dict(zip(names, cycle(_ESTIMATOR_MARKERS)))
    for row_index, target in enumerate(targets):
        estimates = target.estimates or {}
        for estimator_index, (name, estimate) in enumerate(estimates.items()):
            y_position = row_index + _FIRST_OFFSET + _OFFSET_RANGE * estimator_index / max(len(estimates) - 1, 1)
            is_primary = name == target.headline
            color = BLUE if is_primary else GREY
            draw_interval(axes, y_position, estimate, color=color, marker=markers[name], filled=is_primary)
    if report.log.mean_reward is not None:
        axes.axvline(report.log.mean_reward, color=GREY, linestyle="--", linewidth=1)
    label_rows(axes, list(map(format_label, targets)), [""] * len(targets), label_offset=-0.58)
    axes.set_xlabel(f"{truncate_middle(get_primary_metric_name(report), 30)} per {report.log.unit}", parse_math=False)
    handles = [Line2D([], [], color=GREY, marker=marker, markerfacecolor="white", ls="") for marker in markers.values()]
    legend_labels = [truncate_middle(labels.get_estimator_label(name), 16) for name in markers]
    legend = axes.figure.legend(handles, legend_labels, loc="outside lower center", ncols=3, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)


def build_clipping_plot(report: Report, target: TargetReport) -> Plot | None:
    points = [point for point in target.evidence.clip_curve if point.value is not None] if target.evidence else []
    if not points:
        return None
    points.sort(key=lambda point: (point.clip is None, point.clip))

    def draw(axes: Axes) -> None:
        axes.plot([point.value or 0.0 for point in points], color=BLUE, marker="o")
        tick_labels = []
        for point in points:
            threshold = "none" if point.clip is None else format_fractional_count(point.clip)
            tick_labels.append(f"{threshold}\n{format_percent(point.clipped_mass, precise=True)}")
        axes.set_xticks(range(len(points)), tick_labels)
        # The y axis includes zero, so that a negligible change looks flat.
        axes.update_datalim([(0, 0)])
        axes.margins(x=0.08, y=0.1)
        axes.yaxis.set_major_formatter(create_tick_formatter())
        axes.set(xlabel="Clipping threshold, and fraction of weight removed", ylabel="IPS estimate")

    caption = (
        "The IPS estimate with importance weights clipped at each threshold. A flat line means that it does not "
        f"depend on high-weight {report.log.unit}s. A slope is normal if the logging policy explores little, and is "
        "not a fault by itself."
    )
    title = f"Clipping: {format_label(target)}"
    return Plot(kind="clipping", title=title, caption=caption, draw=draw, target=target.name)
