import runpy
import sys
from pathlib import Path

import pandas as pd

EXAMPLE_PATH = Path(__file__).parents[2] / "examples" / "train_and_evaluate.py"


def test_the_trained_model_wins_on_later_days_and_the_intervals_contain_the_truth(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [EXAMPLE_PATH.name, str(tmp_path)])
    runpy.run_path(str(EXAMPLE_PATH), run_name="__main__")

    _, value_line, lift_line, conclusion_line = capsys.readouterr().out.splitlines()
    for line in (value_line, lift_line):
        truth, _, low, high = map(float, line.split()[1:])
        assert 0 < low < truth < high
    assert conclusion_line == "conclusion: better"
    training_times = pd.read_parquet(tmp_path / "impressions.parquet")["timestamp"]
    evaluation_times = pd.read_parquet(tmp_path / "requests.parquet")["timestamp"]
    assert training_times.max() < evaluation_times.min()
    assert len(training_times) + len(evaluation_times) == 30_000
