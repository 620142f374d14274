import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from truedraw_audit import audit

EXAMPLE_PATH = Path(__file__).parents[2] / "examples" / "open_bandit.py"


@pytest.fixture(scope="module")
def data_directory():
    if not (root := os.environ.get("TRUEDRAW_TEST_DATA")):
        pytest.skip("TRUEDRAW_TEST_DATA does not name a directory of public logs")
    return Path(root) / "obd"


def test_uniform_logs_get_an_estimate_and_thompson_logs_fail(data_directory):
    process = subprocess.run([sys.executable, EXAMPLE_PATH, data_directory], capture_output=True, text=True, check=True)
    sections = {Path(section.split(" ==")[0]).stem: section for section in process.stdout.split("== /")[1:]}
    assert set(sections) == {"bts-all", "bts-women", "random-all", "random-women"}
    assert "withheld, as effective-sample-size failed" in sections["bts-all"]
    assert "bts-women.csv:8411" in sections["bts-women"]
    assert "10,000 impressions and 38 clicks" in sections["random-all"]
    assert "click rate is between" in sections["random-all"]


def test_forced_estimates_match_the_formulas_on_a_real_log(data_directory):
    rows = pd.read_csv(data_directory / "bts-all.csv")
    weights = 1 / 80 / rows["propensity_score"]
    estimates = audit(data_directory / "bts-all.csv", "uniform:items=80", force=True).targets[0].estimates
    assert estimates["ips"].value == pytest.approx((weights * rows["click"]).mean())
    assert estimates["snips"].value == pytest.approx((weights * rows["click"]).sum() / weights.sum())
