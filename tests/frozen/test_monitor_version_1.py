"""A version 1 history must still open, and its series must continue. The files of its two days were deleted."""

import json
import shutil
from pathlib import Path

import jsonschema
import pytest

from truedraw_audit import monitor

SAMPLE = Path(__file__).parent / "monitor-v1"
SCHEMA_PATH = Path(__file__).parents[2] / "schemas" / "monitor-history.schema.json"
# SNIPS minus the mean reward, computed with numpy from the simulated log.
EXPECTED_LIFT = 0.039658040847


def test_the_history_opens_with_its_days_and_its_series(tmp_path):
    shutil.copytree(SAMPLE / "history", tmp_path / "history")
    result = monitor(SAMPLE / "log", "new=plackett-luce:temperature=0.5", history=tmp_path / "history")
    assert [(day.verdict, day.rows, day.accepted) for day in result.days] == [
        ("pass", 389, None),
        ("pass", 386, "holiday"),
    ]
    (series,) = result.targets
    assert (series.days_used, series.lift.value) == (2, pytest.approx(EXPECTED_LIFT))


def test_every_file_satisfies_the_schema():
    paths = list((SAMPLE / "history").rglob("*.json"))
    assert len(paths) == 3
    for path in paths:
        jsonschema.validate(json.loads(path.read_text()), json.loads(SCHEMA_PATH.read_text()))
