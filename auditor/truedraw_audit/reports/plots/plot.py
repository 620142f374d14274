"""The `Plot` class, and the style and drawing functions that all plots share."""

import io
import re
import threading
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from truedraw_audit.reports.escaping import escape_control_characters
from truedraw_audit.reports.models import Estimate

GREY = "#66707e"
BLUE = "#2b62a8"
GREEN = "#17693c"
RED = "#b3261e"
_TEXT_COLOR = "#1c2430"

# Narrow enough that the text is still legible when a phone scales the plot down.
_WIDTH_INCHES = 5.0
_TITLE_HEIGHT_INCHES = 0.3
_RC_PARAMS: dict[Any, Any] = {
    "font.size": 10.5,
    "font.sans-serif": ["DejaVu Sans"],
    "text.usetex": False,
    "text.color": _TEXT_COLOR,
    "axes.edgecolor": GREY,
    "axes.labelcolor": _TEXT_COLOR,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "svg.fonttype": "none",
}
# `rc_context` and `catch_warnings` save and restore process-wide state. If two threads overlapped, the second would
# save the first one's temporary settings and restore them permanently.
_GLOBAL_SETTINGS_LOCK = threading.RLock()


@dataclass(frozen=True, kw_only=True)
class Plot:
    kind: str
    title: str
    # Explains how to interpret the plot.
    caption: str
    draw: Callable[[Axes], None]
    height_inches: float = 2.7
    target: str | None = None
    # Set only for a metric other than the primary one.
    metric: str | None = None

    @property
    def name(self) -> str:
        if self.metric is not None:
            return f"{self.kind}/{self.metric}"
        return self.kind if self.target is None else f"{self.kind}:{self.target}"

    def to_figure(self, *, show_title: bool = True) -> Figure:
        height_inches = self.height_inches + (_TITLE_HEIGHT_INCHES if show_title else 0)
        with _GLOBAL_SETTINGS_LOCK, mpl.rc_context(_RC_PARAMS):
            figure = Figure(figsize=(_WIDTH_INCHES, height_inches), layout="constrained")
            if show_title:
                figure.suptitle(truncate_middle(self.title, 56), parse_math=False, fontsize=11)
            self.draw(figure.subplots())
        return figure

    def to_svg(self) -> str:
        """Return an `<svg>` element whose ids don't collide with those of the page's other plots."""
        buffer = io.StringIO()
        rc_params: dict[Any, Any] = _RC_PARAMS | {"svg.hashsalt": escape_control_characters(self.name)}
        with _GLOBAL_SETTINGS_LOCK, mpl.rc_context(rc_params), warnings.catch_warnings():
            # The browser renders the text with its own fonts, so glyphs that matplotlib lacks don't matter.
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
            self.to_figure(show_title=False).savefig(buffer, format="svg", metadata=metadata, transparent=True)
        element = "<svg" + buffer.getvalue().partition("<svg")[2]
        return re.sub(r'<g id="[^"]*"', "<g", element)


def truncate_middle(text: str, max_length: int) -> str:
    """Escape `text` and shorten it to `max_length`, keeping both ends, since ids often differ only in a suffix."""
    text = escape_control_characters(text)
    if len(text) <= max_length:
        return text
    half_length = max_length // 2
    return f"{text[:half_length]}…{text[-(half_length - 1) :]}"


def create_tick_formatter(format_value: Callable[[float], str] = "{:,.6g}".format) -> FuncFormatter:
    # Rounding removes floating-point noise, and adding 0.0 turns -0.0 into 0.0.
    return FuncFormatter(lambda value, _: format_value(round(value, 12) + 0.0))


def label_rows(axes: Axes, names: Sequence[str], annotations: Sequence[str], label_offset: float = -0.4) -> None:
    """Write each row's name and annotation `label_offset` rows from it, so that they don't narrow the data area."""
    text_options: dict[str, Any] = {
        "transform": axes.get_yaxis_transform(),
        "parse_math": False,
        "va": "center",
        "in_layout": False,
        "bbox": {"facecolor": "white", "edgecolor": "none", "pad": 1},
    }
    for row_index, (name, annotation) in enumerate(zip(names, annotations, strict=True)):
        axes.text(0, row_index + label_offset, truncate_middle(name, max(52 - len(annotation), 16)), **text_options)
        axes.text(1, row_index + label_offset, annotation, ha="right", fontweight="bold", **text_options)
        axes.axhline(row_index - 0.7, color="#e0e4ea", linewidth=0.8, zorder=0)
    axes.set_ylim(len(names) - 0.7, -0.72)
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.xaxis.set_major_formatter(create_tick_formatter())


def compute_height_inches(row_count: int) -> float:
    return 0.6 + 0.55 * row_count


def draw_interval(axes: Axes, y_position: float, estimate: Estimate, *, color: str, marker: str, filled: bool) -> None:
    if estimate.low is not None and estimate.high is not None:
        axes.plot([estimate.low, estimate.high], [y_position] * 2, color=color, linewidth=2, marker="|", markersize=8)
    if estimate.value is not None:
        face_color = color if filled else "white"
        axes.plot(estimate.value, y_position, color=color, marker=marker, markersize=8, markerfacecolor=face_color)
