"""`truedraw audit`, run as a subprocess."""

import json
import os
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

from truedraw import Softmax
from truedraw_audit import Report, audit
from truedraw_audit.checks import CHECKS
from truedraw_audit.simulation import World

EXECUTABLE = Path(sys.executable).with_name("truedraw")
SCHEMA_PATH = Path(__file__).parents[3] / "schemas" / "report.schema.json"
SLOW_IMPORTS = {"numpy", "pyarrow", "pandas", "duckdb", "rich"}


def run_truedraw(*arguments, **run_options):
    return subprocess.run([EXECUTABLE, *map(str, arguments)], capture_output=True, encoding="utf-8", **run_options)


def list_imported_modules(*arguments):
    process = run_truedraw(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert process.returncode == 0
    return {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}


@pytest.fixture(scope="module")
def log_path(tmp_path_factory):
    simulated_log = World(1, n=3_000, click_rate=0.3).serve(Softmax(2.0))
    return simulated_log.write(tmp_path_factory.mktemp("cli") / "log.jsonl")


def test_stdout_is_json_that_matches_the_schema_and_the_python_result(log_path, tmp_path):
    html_path = tmp_path / "report.html"
    filters = ["--where", "country=US", "--where", "country=DE"]
    process = run_truedraw("audit", log_path, "--target", "uniform", *filters, "--format", "json", "--html", html_path)
    assert (process.returncode, process.stderr) == (0, "")
    jsonschema.validate(json.loads(process.stdout), json.loads(SCHEMA_PATH.read_text()))
    assert Report.from_json(process.stdout) == audit(log_path, "uniform", where={"country": ["US", "DE"]})
    assert "<svg" in html_path.read_text(encoding="utf-8")


@pytest.mark.parametrize("force_flags", [[], ["--force"]])
def test_failed_audit_exits_with_1_with_or_without_force(log_path, force_flags):
    arguments = ["audit", log_path, "--target", "uniform", "--until", "2025-03-03T02:00", "--format", "json"]
    process = run_truedraw(*arguments, *force_flags)
    (target,) = json.loads(process.stdout)["targets"]
    assert process.returncode == 1
    assert target["conclusion"] is None
    assert bool(target["estimates"]) == bool(force_flags)


def test_log_is_read_from_stdin_and_piped_text_has_no_color(log_path):
    process = run_truedraw("audit", "-", input=log_path.read_text(), env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert process.returncode == 0
    assert process.stdout.startswith("PASS")
    assert "stdin: 3,000 decisions" in process.stdout
    assert "\x1b" not in process.stdout


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["--target", "softmax"], "temperature"),
        (["--fail-on", "drfit"], "no check 'drfit'"),
        (["--by", "contry"], "no decision has 'contry'"),
        (["--reward-window", "7"], "--reward-window: must be a positive duration"),
        (["absent\x1b[31m.csv"], "absent\\x1b[31m.csv: no such file"),
        (["--html", "absent/report.html"], "absent/report.html"),
    ],
)
def test_error_prints_one_line_and_exits_with_2(log_path, arguments, expected_text):
    process = run_truedraw("audit", log_path, *arguments)
    assert (process.returncode, process.stdout, process.stderr.count("\n")) == (2, "", 1)
    assert expected_text in process.stderr


def test_html_never_overwrites_an_input(log_path):
    original_bytes = log_path.read_bytes()
    assert run_truedraw("audit", log_path, "--html", log_path).returncode == 2
    assert log_path.read_bytes() == original_bytes


@pytest.mark.parametrize("arguments", [[], ["audit"], ["audit", "x", "--where", "country"], ["explain", "nothing"]])
def test_usage_error_exits_with_2(arguments):
    process = run_truedraw(*arguments)
    assert process.returncode == 2
    assert "Usage:" in process.stderr


@pytest.mark.parametrize("output_format", ["text", "json"])
def test_broken_pipe_causes_no_traceback_and_no_failure_status(log_path, output_format):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    command = [EXECUTABLE, "audit", log_path, "--format", output_format]
    process = subprocess.run(command, stdout=write_descriptor, stderr=subprocess.PIPE)
    os.close(write_descriptor)
    assert process.returncode != 1
    assert process.stderr == b""


def test_top_level_help_imports_neither_pydantic_nor_an_array_library():
    modules = list_imported_modules("--help")
    assert "click" in modules
    assert not modules & {"pydantic", *SLOW_IMPORTS}


@pytest.mark.parametrize("command", ["audit", "backtest", "export", "plan"])
def test_subcommand_help_imports_no_array_library(command):
    modules = list_imported_modules(command, "--help")
    assert "click" in modules
    assert not modules & SLOW_IMPORTS


def test_explain_lists_every_check_and_shows_its_thresholds():
    assert set(CHECKS) <= set(run_truedraw("explain").stdout.split())
    assert "fails above 5%" in " ".join(run_truedraw("explain", "coverage").stdout.split())


def test_audit_with_user_ids_imports_neither_pandas_nor_scipy(tmp_path):
    log_path = World(1, n=1_000, users=200, click_rate=0.3).serve(Softmax(2.0)).write(tmp_path / "log.jsonl")
    modules = list_imported_modules("audit", log_path, "--target", "uniform")
    # The import log also lists `pandas` itself for the attempt that the command blocks.
    assert not [name for name in modules if name.startswith(("pandas.", "scipy."))]
