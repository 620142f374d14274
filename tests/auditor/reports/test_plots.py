import io
import warnings
from concurrent.futures import ThreadPoolExecutor

import matplotlib as mpl
import pytest
from matplotlib.text import Text

from truedraw_audit.core.errors import AuditError


def get_marker_x_values(figure, marker):
    return [x for line in figure.axes[0].lines if line.get_marker() == marker for x in line.get_xdata()]


def test_every_kind_is_drawn_and_failed_target_has_only_diagnostic_plots(build_report):
    names = set(build_report().plots())
    kinds = {"lifts", "estimators", "weights", "clipping", "frequencies", "uncovered", "timeline", "segments"}
    assert {name.split(":")[0] for name in names} == kinds
    assert {name for name in names if name.endswith(":broken")} == {"weights:broken", "uncovered:broken"}


def test_forest_plot_shows_lifts_with_one_marker_per_conclusion(build_report):
    figure = build_report().plot("lifts")
    assert get_marker_x_values(figure, "o") == pytest.approx([0.0154])
    assert get_marker_x_values(figure, "s") == pytest.approx([-0.0188])
    assert get_marker_x_values(figure, "|") == pytest.approx([0.0114, 0.0194, -0.0228, -0.0148])
    forced = build_report(force=True).plot("lifts")
    assert get_marker_x_values(forced, "D") == pytest.approx([0.0277])
    assert "broken (forced)" in [text.get_text() for text in forced.findobj(Text)]


def test_guardrail_plot_shows_relative_lifts_and_the_limit(build_metrics_report):
    figure = build_metrics_report().plot("lifts/revenue")
    assert get_marker_x_values(figure, "s") == pytest.approx([-0.30])
    assert get_marker_x_values(figure, "o") == pytest.approx([0.22])
    assert [-0.02, -0.02] in [list(line.get_xdata()) for line in figure.axes[0].lines]
    # The other two targets are also better on the primary metric, but are not recommended.
    assert get_marker_x_values(build_metrics_report().plot("lifts"), "o") == pytest.approx([0.24])


def test_estimators_plot_shows_all_targets_unless_one_is_named(build_report):
    assert get_marker_x_values(build_report().plot("estimators"), "X") == [0.0654, 0.0312]
    assert get_marker_x_values(build_report().plot("estimators", "uniform"), "X") == [0.0312]


def test_plot_defaults_to_best_target(build_report):
    assert build_report().plot("weights").get_suptitle() == "Weights: new DE"
    assert build_report().plot("weights", "uniform").get_suptitle() == "Weights: uniform"
    with pytest.raises(AuditError, match=r"no plot 'clipping:broken'.*'lifts'"):
        build_report().plot("clipping", "broken")


@pytest.mark.parametrize("kind", ["lifts", "uncovered", "segments"])
def test_dollar_signs_are_not_parsed_as_mathtext(build_report, kind):
    figure = build_report("$\\frac{$").plot(kind)
    figure.savefig(io.BytesIO(), format="png")
    assert any("$\\frac{$" in text.get_text() for text in figure.findobj(Text))


def test_concurrent_html_rendering_restores_global_settings(build_report):
    report = build_report().model_copy(update={"targets": []})
    expected_page = report.to_html()
    expected_rc_params = mpl.rcParams.copy()
    expected_filters = list(warnings.filters)
    with ThreadPoolExecutor(4) as executor:
        futures = [executor.submit(report.to_html) for _ in range(4)]
    assert mpl.rcParams.copy() == expected_rc_params
    assert warnings.filters == expected_filters
    assert all(future.result() == expected_page for future in futures)


def test_timeline_is_in_utc_regardless_of_matplotlib_timezone(build_report):
    def get_ticks(timezone):
        with mpl.rc_context({"timezone": timezone}):
            tick_labels = build_report().plot("timeline").axes[-1].get_xticklabels()
        return [(label.get_position()[0], label.get_text()) for label in tick_labels]

    assert get_ticks("Asia/Tokyo") == get_ticks("UTC") != []
