import runpy
import sys
from pathlib import Path

EXAMPLE_PATH = Path(__file__).parents[2] / "examples" / "feed.py"


def test_the_report_picks_the_truly_best_model_and_its_estimates_are_near_the_truth(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [EXAMPLE_PATH.name, str(tmp_path), "--requests", "5000", "--candidates", "30"])
    runpy.run_path(str(EXAMPLE_PATH), run_name="__main__")

    output = capsys.readouterr().out
    feed_lifts = {}
    for line in output.splitlines()[-3:]:
        name, rank, *percentages = line.split()
        estimate, low, high, true_lift, feed_lift = (float(text.removesuffix("%")) for text in percentages)
        # The whole width, since the intervals themselves miss for 1 seed in 20.
        assert abs(estimate - true_lift) < high - low
        feed_lifts[name, int(rank)] = feed_lift
    assert max(feed_lifts, key=feed_lifts.get) == ("model-b", 1)
    assert "model-b beats" in output
    assert "model-b" in (tmp_path / "report.html").read_text(encoding="utf-8")
