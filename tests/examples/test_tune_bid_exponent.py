import runpy
import sys
from pathlib import Path

EXAMPLE_PATH = Path(__file__).parents[2] / "examples" / "tune_bid_exponent.py"


def test_the_winner_truly_gains_revenue_within_the_click_guardrail(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [EXAMPLE_PATH.name, str(tmp_path)])
    click_tolerance = runpy.run_path(str(EXAMPLE_PATH), run_name="__main__")["CLICK_TOLERANCE"]

    _, *lines, summary = capsys.readouterr().out.splitlines()
    true_revenue_lifts = {"test": {}, "reject": {}, "cannot-tell": {}}
    for exponent, *percentages, recommendation in map(str.split, lines):
        lifts = [float(percentage.removesuffix("%")) / 100 for percentage in percentages]
        _, revenue_low, revenue_high, true_revenue, _, click_low, click_high, true_clicks = lifts
        assert revenue_low < true_revenue < revenue_high
        assert click_low < true_clicks < click_high
        if recommendation != "cannot-tell":
            assert (true_revenue > 0 and true_clicks > -click_tolerance) == (recommendation == "test")
        true_revenue_lifts[recommendation][exponent] = true_revenue
    recommended = true_revenue_lifts["test"]
    assert summary.startswith(f"exponent-{max(recommended, key=recommended.get)} beats production on revenue")
    # Without the guardrail, a rejected exponent would beat production too.
    assert max(true_revenue_lifts["reject"].values()) > 0.05
