"""The plots of the HTML page: volume and mean reward by day, and each target's accumulated lift."""

from collections.abc import Sequence
from datetime import date
from functools import partial

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes

from truedraw_audit.commands.monitor.models import Look, TargetSeries
from truedraw_audit.reports.log_models import DayReport
from truedraw_audit.reports.plots.plot import BLUE, GREY, RED, Plot, create_tick_formatter

_MAX_DAYS = 120
_MAX_TARGETS = 6
_DAY_CAPTION = "A cross marks a day that failed."


def list_plots(days: Sequence[DayReport], targets: Sequence[TargetSeries]) -> list[Plot]:
    days = days[-_MAX_DAYS:]
    if not days:
        return []
    draw_volume = partial(_draw_days, days=days, values=[day.rows for day in days])
    draw_reward = partial(_draw_days, days=days, values=[day.mean_reward for day in days])
    plots = [
        Plot(kind="volume", title="Rows by day", caption=_DAY_CAPTION, draw=draw_volume),
        Plot(kind="reward", title="Mean reward by day", caption=_DAY_CAPTION, draw=draw_reward),
    ]
    caption = "The lift on the primary metric over all days up to each one, with an interval that holds at every look."
    for target in [target for target in targets if target.looks][:_MAX_TARGETS]:
        title = f"Accumulated lift of {target.name}"
        draw = partial(_draw_looks, looks=target.looks)
        plots.append(Plot(kind="looks", title=title, caption=caption, draw=draw, target=target.name))
    return plots


def _to_positions(days: Sequence[date]) -> np.ndarray:
    return np.asarray(dates.date2num(days))  # type: ignore[no-untyped-call]


def _draw_days(axes: Axes, days: Sequence[DayReport], values: Sequence[float | None]) -> None:
    positions = _to_positions([day.day for day in days])
    heights = np.array(values, dtype=float)
    failed_mask = np.array([day.verdict == "fail" for day in days])
    axes.plot(positions, heights, color=BLUE, marker=".")
    axes.plot(positions[failed_mask], heights[failed_mask], color=RED, marker="X", markersize=9, linestyle="none")
    axes.axhline(0, color=GREY, linewidth=0.8)
    _format_axes(axes, positions)


def _draw_looks(axes: Axes, looks: Sequence[Look]) -> None:
    positions = _to_positions([look.day for look in looks])
    values, lows, highs = np.array([(look.lift.value, look.lift.low, look.lift.high) for look in looks], dtype=float).T
    axes.fill_between(positions, lows, highs, color=BLUE, alpha=0.2, linewidth=0)
    axes.vlines(positions[-1], lows[-1], highs[-1], color=BLUE)
    axes.plot(positions, values, color=BLUE, marker=".")
    axes.axhline(0, color=GREY, linewidth=0.8)
    _format_axes(axes, positions)


def _format_axes(axes: Axes, positions: np.ndarray) -> None:
    axes.set_xlim(positions[0] - 1, positions[-1] + 1)
    axes.set_xticks(np.unique(np.linspace(positions[0], positions[-1], 5).round()))
    axes.xaxis.set_major_formatter(dates.DateFormatter("%b %d"))  # type: ignore[no-untyped-call]
    axes.yaxis.set_major_formatter(create_tick_formatter())
