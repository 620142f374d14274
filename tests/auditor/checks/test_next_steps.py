"""Every command and option that a next step names must run on the log that it was printed for."""

import ast
import json
import re
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

import truedraw_audit
from tests.auditor.checks.logs import simulate_log
from tests.auditor.checks.next_step_cases import CASES, write_log
from truedraw import EpsilonGreedy
from truedraw_audit.checks import CHECKS
from truedraw_audit.cli import truedraw

PACKAGE_DIRECTORY = Path(truedraw_audit.__file__).parent
NAME_PATTERN = re.compile(r"(?<=truedraw )(?:plan|export|backtest|audit)|--[a-z][a-z-]*")
# A value has a digit or "=", or is a keyword. An uppercase word stands for a value that the user chooses.
VALUE_PATTERN = r" ((?![^ ]*=[A-Z]+\b)[^ ]*[\d=][^ ]*?|max|zero|day|returned|[a-z]+-[a-z]+)(?=[.,;:]?(?: |$))"
DEFAULT_VALUES = {
    "--by": "country",
    "--feature": "country",
    "--reference": "log.csv",
    "--reward-cap": "0.3",
    "--rewards": "rewards.csv",
    "--since": "2025-03-06",
    "--target": "uniform:items=5",
    "--until": "2025-03-09",
    "--where": "country=US",
}
OPTIONS = {
    flag: option
    for command in truedraw.commands.values()
    for option in command.get_params(click.Context(command))
    for flag in option.opts
}
# The summary's text names these, and its next steps don't.
SUMMARY_TEXT_NAMES = {"--fail-on", "--where"}


def run_command(arguments):
    """Return the JSON result. The command may fail its checks, but must not stop with an error."""
    result = CliRunner().invoke(truedraw, [*arguments, "--format", "json", "--workers", "1"])
    assert isinstance(result.exception, SystemExit | None), f"{arguments}: {result.exception!r}"
    assert result.exit_code in (0, 1), f"{arguments}: {result.output}"
    return json.loads(result.stdout)


def list_next_steps(report):
    """Return `(source, next step)` for the summary and for every finding."""
    findings = [finding for section in (report, *report.get("targets", ())) for finding in section["findings"]]
    next_steps = [("summary", report["next_step"]), *((finding["code"], finding["next_step"]) for finding in findings)]
    return [(source, text) for source, text in next_steps if text]


def remove_option(arguments, flag):
    if flag not in arguments:
        return arguments
    index = arguments.index(flag)
    return arguments[:index] + arguments[index + (1 if OPTIONS[flag].is_flag else 2) :]


def iter_follow_up_commands(arguments, next_step, values):
    """Yield the commands that a user would run after `arguments` on reading `next_step`."""
    log = arguments[1]
    options_applied = arguments
    for name in NAME_PATTERN.findall(next_step):
        if name == "plan":
            if "EpsilonGreedy(0)" in next_step:
                yield ["plan", write_log(simulate_log(EpsilonGreedy(0)), "new.jsonl")]
            else:
                yield ["plan", *arguments[1:]] if "with this target" in next_step else ["plan", log]
        elif name == "export":
            yield ["export", log, "--out", "requests.parquet", "--overwrite", "--requests"]
        elif name == "backtest":
            yield ["backtest", *arguments[1:], "--treatment-log", values["--treatment-log"]]
        elif name != "--requests":
            options_applied = remove_option(options_applied, name)
            if not re.search(f"(without|Drop|Omit|Replace) {name}", next_step):
                options_applied = [*options_applied, name, *get_option_value(name, next_step, values)]
    if options_applied != arguments:
        yield options_applied


def get_option_value(flag, next_step, values):
    if OPTIONS[flag].is_flag:
        return []
    printed = re.search(flag + VALUE_PATTERN, next_step)
    return [printed[1] if printed else (DEFAULT_VALUES | values)[flag]]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.build.__name__)
def test_following_a_next_step_runs(case):
    arguments = case.build().split()
    report = run_command(arguments)
    next_steps = [text for source, text in list_next_steps(report) if source == case.source]
    assert set(NAME_PATTERN.findall(" ".join(next_steps))) == set(case.names), next_steps
    for next_step in {*next_steps, report["next_step"]}:
        for command in iter_follow_up_commands(arguments, next_step, case.values):
            follow_up = run_command(command)
            if command[0] == arguments[0]:
                assert follow_up != report


def find_names(path):
    """Return the commands and options in a module's strings, other than docstrings and a check's documentation."""
    tree = ast.parse(path.read_text(encoding="utf-8"))
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) or (isinstance(node, ast.Call) and ast.unparse(node.func) == "Check"):
            node.value = node.keywords = None
    texts = [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    return {name for text in texts for name in NAME_PATTERN.findall(text)}


@pytest.mark.parametrize("source", ["summary", *CHECKS])
def test_every_command_and_option_in_a_next_step_has_a_case(source):
    if source == "summary":
        paths = [PACKAGE_DIRECTORY / "assessment" / name for name in ("summary_text.py", "conclusion_text.py")]
    elif source == "propensity-calibration":
        paths = (PACKAGE_DIRECTORY / "checks" / "calibration").glob("*.py")
    else:
        paths = [PACKAGE_DIRECTORY / "checks" / f"{source.replace('-', '_')}.py"]
    followed_names = {name for case in CASES if case.source == source for name in case.names}
    if source == "summary":
        followed_names |= SUMMARY_TEXT_NAMES
    assert {name for path in paths for name in find_names(path)} <= followed_names


@pytest.mark.parametrize("code", CHECKS)
def test_a_checks_documentation_names_only_existing_options(code):
    check = CHECKS[code]
    names = NAME_PATTERN.findall(" ".join([check.purpose, check.rule, check.causes, check.remediation]))
    assert set(names) <= {*OPTIONS, *truedraw.commands}
