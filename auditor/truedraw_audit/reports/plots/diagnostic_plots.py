"""Plots of the log's contents. None shows an estimate, so a failed audit has them too."""

import math
from datetime import UTC

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.ticker import MaxNLocator, NullFormatter

from truedraw_audit.core.formatting import format_fractional_count, format_percent
from truedraw_audit.reports.models import TargetReport
from truedraw_audit.reports.plots.plot import (
    BLUE,
    GREY,
    RED,
    Plot,
    compute_height_inches,
    create_tick_formatter,
    label_rows,
    truncate_middle,
)
from truedraw_audit.reports.report import Report

_MAX_ITEMS = 10
# In standard deviations. On a valid log, about one group in 15,000 exceeds it.
_OUTLIER_Z_SCORE = 4


def build_weights_plot(report: Report, target: TargetReport) -> Plot | None:
    histogram = target.evidence.weight_histogram if target.evidence else []
    bins = [weight_bin for weight_bin in histogram if weight_bin.rows and weight_bin.high > 0]
    if not bins:
        return None
    plural_unit = "slots" if report.log.slots > 1 else f"{report.log.unit}s"

    def draw(axes: Axes) -> None:
        lower_edges = np.array([weight_bin.low or weight_bin.high / 2 for weight_bin in bins])
        upper_edges = np.array([weight_bin.high for weight_bin in bins])
        counts = [weight_bin.rows for weight_bin in bins]
        widths = upper_edges - lower_edges
        axes.bar(lower_edges, counts, widths, align="edge", color=BLUE, edgecolor="white", linewidth=0.3)
        axes.axvline(1, color=GREY, linestyle="--", linewidth=1)
        axes.set(xscale="log", yscale="log", xlabel="Importance weight", ylabel=plural_unit.title())
        axes.set_xlim(min(lower_edges.min(), 0.1) / 1.3, max(upper_edges.max(), 10) * 1.3)
        axes.set_ylim(0.6, max(10, 1.5 * max(counts)))
        for axis in axes.xaxis, axes.yaxis:
            axis.set_major_formatter(create_tick_formatter())
            axis.set_minor_formatter(NullFormatter())
        axes.minorticks_off()

    caption = (
        "An importance weight is the target's probability of a logged choice divided by the logging policy's. Near 1 "
        f"is best; a long right tail means that a few {plural_unit} dominate the estimate."
    )
    if zero_weight_count := sum(weight_bin.rows for weight_bin in histogram if weight_bin.high == 0):
        caption += f" Not shown: {zero_weight_count:,} with weight 0."
    return Plot(kind="weights", title=f"Weights: {target.name}", caption=caption, draw=draw, target=target.name)


def build_unsupported_items_plot(report: Report, target: TargetReport) -> Plot | None:
    all_items = target.evidence.uncovered_items if target.evidence else []
    items = sorted(all_items, key=lambda item: -item.mass)[:_MAX_ITEMS]
    if not items:
        return None

    def draw(axes: Axes) -> None:
        colors = [RED if item.unsupported else GREY for item in items]
        axes.barh(range(len(items)), [item.mass for item in items], height=0.36, color=colors)
        annotations = [
            f"{format_percent(item.mass, precise=True)} {'zero support' if item.unsupported else 'rare'}"
            for item in items
        ]
        label_rows(axes, [item.item for item in items], annotations)
        axes.xaxis.set_major_formatter(create_tick_formatter(lambda fraction: f"{100 * fraction:g}%"))
        axes.set_xlabel("Fraction of the target's choices")

    return Plot(
        kind="uncovered",
        title=f"Unsupported items: {target.name}",
        caption=(
            "Items that the target would show where the logging policy could not (zero support) or almost never did "
            "(rare). The log has no evidence of their reward there: explore them, or exclude them from the target."
        ),
        draw=draw,
        height_inches=compute_height_inches(len(items)),
        target=target.name,
    )


def build_frequencies_plot(report: Report) -> Plot | None:
    groups = [group for group in report.evidence.frequencies if group.expected > 0] if report.evidence else []
    if not groups:
        return None

    def draw(axes: Axes) -> None:
        expected = np.array([group.expected for group in groups])
        ratios = np.array([group.observed for group in groups]) / expected
        half_widths = _OUTLIER_Z_SCORE * np.array([group.deviation for group in groups]) / expected
        outlier_mask = abs(ratios - 1) > half_widths
        axes.vlines(expected, np.maximum(1 - half_widths, 0), 1 + half_widths, color="#d5dae1", linewidth=4)
        axes.axhline(1, color=GREY, linestyle="--", linewidth=1)
        axes.plot(expected[~outlier_mask], ratios[~outlier_mask], "o", color=BLUE, markersize=4)
        axes.plot(expected[outlier_mask], ratios[outlier_mask], "x", color=RED, markersize=7, markeredgewidth=2)
        axes.set(xscale="log", xlabel="Expected count", ylabel="Observed / expected")
        min_exponent = math.floor(math.log10(expected.min()))
        max_exponent = math.ceil(math.log10(expected.max()))
        axes.set_xlim(10**min_exponent / 1.2, 10**max_exponent * 1.2)
        axes.set_ylim(max(min(0.7, ratios.min() - 0.1), -0.05), max(1.3, ratios.max() * 1.1))
        axes.xaxis.set_major_formatter(create_tick_formatter())
        axes.minorticks_off()

    caption = (
        "Each marker is a group of items: its observed count divided by the count expected from the propensities. In "
        f"a valid log the markers stay within the grey bars ({_OUTLIER_Z_SCORE} standard deviations); a cross is "
        "outside."
    )
    extreme_group = max(groups, key=lambda group: abs(group.observed - group.expected) / (group.deviation or 1))
    if abs(extreme_group.observed - extreme_group.expected) > _OUTLIER_Z_SCORE * extreme_group.deviation:
        caption += (
            f" Largest deviation: {truncate_middle(extreme_group.group, 80)}, "
            f"{format_fractional_count(extreme_group.observed)} observed and "
            f"{format_fractional_count(extreme_group.expected)} expected."
        )
    return Plot(kind="frequencies", title="Observed and expected frequencies", caption=caption, draw=draw)


def build_timeline_plot(report: Report) -> Plot | None:
    points = report.evidence.timeline if report.evidence else []
    if len(points) < 2:
        return None

    def draw(axes: Axes) -> None:
        bin_starts = date2num([point.start for point in points])  # type: ignore[no-untyped-call]
        bin_width = np.diff(bin_starts).min()
        bin_centers = bin_starts + bin_width / 2
        grid = axes.figure.add_gridspec(2, 1, height_ratios=[3, 2])
        axes.remove()
        reward_axes, volume_axes = grid.subplots(sharex=True)  # type: ignore[misc]
        mean_rewards = [math.nan if point.mean_reward is None else point.mean_reward for point in points]
        reward_axes.plot(bin_centers, mean_rewards, color=BLUE, marker="o", markersize=3)
        reward_axes.update_datalim([(bin_starts[0], 0)])
        reward_axes.margins(y=0.1)
        reward_axes.set_ylabel("Mean reward")
        volume_axes.bar(bin_centers, [point.rows for point in points], width=0.85 * bin_width, color="#9aa4b2")
        volume_axes.set_ylabel(f"{report.log.unit.title()}s")
        for panel in reward_axes, volume_axes:
            panel.yaxis.set_major_locator(MaxNLocator(3))
            panel.yaxis.set_major_formatter(create_tick_formatter())
        date_locator = AutoDateLocator(UTC, minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
        volume_axes.xaxis.set_major_locator(date_locator)
        volume_axes.xaxis.set_major_formatter(ConciseDateFormatter(date_locator, UTC))  # type: ignore[no-untyped-call]

    caption = (
        "The logging policy's mean reward and volume over time (UTC). Daily or weekly seasonality is normal. A step "
        "change suggests a release or a lost stream, and a drop at the end suggests rewards that have not arrived yet."
    )
    return Plot(kind="timeline", title="Reward and volume over time", caption=caption, draw=draw, height_inches=3.0)
