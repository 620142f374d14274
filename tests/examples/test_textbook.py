import contextlib
import io
import runpy
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"


@dataclass(frozen=True)
class ExampleOutput:
    # The words of each printed line.
    lines: list[list[str]]
    # Each saved figure, by the stem of its file name.
    figures: dict[str, Figure]
    directory: Path


def run_example(name, output_directory, run_count):
    figures = {}
    save_figure = Figure.savefig

    def record_and_save(figure, path):
        figures[path.stem] = figure
        save_figure(figure, path)

    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(io.StringIO()) as stdout:
        patch.setattr(sys, "argv", [name, str(output_directory), "--runs", str(run_count)])
        patch.setattr(Figure, "savefig", record_and_save)
        runpy.run_path(str(EXAMPLES_DIRECTORY / name), run_name="__main__")
    return ExampleOutput([line.split() for line in stdout.getvalue().splitlines()], figures, output_directory)


def get_series(axes):
    return {line.get_label(): np.asarray(line.get_ydata()) for line in axes.lines}


def get_box_medians(axes):
    """Return each box's median by tick label. `boxplot` draws it as the sixth of a box's seven lines."""
    labels = [label.get_text() for label in axes.get_xticklabels() if label.get_text()]
    return {label: line.get_ydata()[0] for label, line in zip(labels, axes.lines[5::7], strict=True)}


@pytest.fixture(scope="module")
def textbook(tmp_path_factory):
    return run_example("textbook.py", tmp_path_factory.mktemp("plots"), run_count=3)


def test_textbook_prints_reference_estimates_and_saves_four_plots(textbook):
    assert dict(textbook.lines) == {
        "truth": "0.2996",
        "ESS": "4240.4",
        "IPS": "0.298667",
        "SNIPS": "0.297798",
        "DM": "0.219687",
        "DR": "0.298605",
    }
    saved_names = {path.stem for path in textbook.directory.glob("*.png")}
    assert saved_names == {"variance-explosion", "double-robustness", "sample-size", "clipping"}


def test_plotted_maximum_weights_match_the_closed_form(textbook):
    (line,) = textbook.figures["variance-explosion"].axes[0].lines
    first_item_probabilities = np.asarray(line.get_xdata())
    assert line.get_ydata() == pytest.approx((1 / 3) / ((1 - first_item_probabilities) / 2))


def test_plotted_dr_is_biased_only_if_model_and_propensities_are_both_wrong(textbook):
    # The wrong model misses 40% of item 1's click rate of 0.6, and the wrong propensities halve that item's weight.
    dm_bias = -0.4 * 0.6 / 3
    ips_bias = (0.2 * 0.8 / 0.6 + 0.6 / 2 + 0.1 / 2) / 3 - 0.3
    expected_biases = {
        "correct model,\ncorrect propensities": {"DM": 0, "IPS": 0, "DR": 0},
        "wrong model,\ncorrect propensities": {"DM": dm_bias, "IPS": 0, "DR": 0},
        "correct model,\nwrong propensities": {"DM": 0, "IPS": ips_bias, "DR": 0},
        "wrong model,\nwrong propensities": {"DM": dm_bias, "IPS": ips_bias, "DR": dm_bias / 2},
    }
    medians = {axes.get_title(): get_box_medians(axes) for axes in textbook.figures["double-robustness"].axes}
    assert medians == {title: pytest.approx(biases, abs=0.03) for title, biases in expected_biases.items()}


def test_plotted_rmse_shrinks_with_row_count_except_for_dm(textbook):
    series = get_series(textbook.figures["sample-size"].axes[0])
    assert series["DM"] == pytest.approx(0.08, abs=0.005)
    for label in ("IPS", "SNIPS", "DR"):
        assert series[label][-1] < series[label][0] / 2


def test_plotted_clipping_bias_matches_the_closed_form(textbook):
    series = get_series(textbook.figures["clipping"].axes[0])
    # A clip of 1 reduces the weight of items 1 and 2 from 40/3 to 1.
    assert series["|bias|"][0] == pytest.approx(0.025 * (40 / 3 - 1) * (0.6 + 0.1), abs=0.02)
    assert series["RMSE"] == pytest.approx(np.hypot(series["|bias|"], series["standard deviation"]))


def test_ten_items_variance_shrinks_and_bias_does_not(tmp_path):
    output = run_example("ten_items.py", tmp_path, run_count=5)
    _, dm, ips, clipped_ips, snips = np.array(output.lines[2:], dtype=float).T
    assert dm[-1] == pytest.approx(dm[0])
    assert ips[-1] < ips[0] / 4
    assert snips[-1] < snips[0] / 4
    assert min(dm[-1], clipped_ips[-1]) > 4 * max(ips[-1], snips[-1])
    expected_series = {"DM": dm, "IPS": ips, "IPS clipped at 3": clipped_ips, "SNIPS": snips}
    assert get_series(output.figures["ten-items"].axes[1]) == {
        label: pytest.approx(rmse, abs=1e-4) for label, rmse in expected_series.items()
    }
    assert (tmp_path / "ten-items.png").is_file()
