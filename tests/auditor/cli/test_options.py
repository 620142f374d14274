"""Option parsing, on the command line and from Python."""

from datetime import timedelta

import click
import numpy as np
import pytest
from click.testing import CliRunner

import truedraw_audit
from truedraw import Softmax
from truedraw_audit import AuditError, audit, export
from truedraw_audit.cli import truedraw as root_command
from truedraw_audit.commands.audit_options import AuditOptions
from truedraw_audit.pipeline.job import Job
from truedraw_audit.simulation import World


def build_job(**arguments):
    return Job.from_options(AuditOptions.from_arguments({"source": "log.jsonl", **arguments}), "uniform")


def list_options(command):
    parameters = command.get_params(click.Context(command))
    return [parameter for parameter in parameters if isinstance(parameter, click.Option)]


def test_every_option_of_every_command_has_help():
    options = [option for command in root_command.commands.values() for option in list_options(command)]
    assert len(options) > 100
    assert [option.name for option in options if not option.help] == []


@pytest.mark.parametrize(
    ("command", "flag", "first", "second"),
    [
        ("audit", "--by", "country", "day"),
        ("audit", "--confidence", "0.9", "0.99"),
        ("audit", "--weighting", "prefix", "whole-slate"),
        ("audit", "--format", "json", "text"),
        ("audit", "--html", "a.html", "b.html"),
        ("plan", "--target", "uniform", "greedy"),
        ("plan", "--lift", "5%", "10%"),
        ("backtest", "--scores", "a.csv", "b.csv"),
        ("export", "-o", "a.parquet", "b.parquet"),
        ("demo", "--seed", "1", "2"),
    ],
)
def test_repeated_single_value_option_is_rejected_with_both_values(command, flag, first, second):
    result = CliRunner().invoke(root_command, [command, flag, first, flag, second, "absent.jsonl"])
    assert result.exit_code == 2
    assert f"'{flag}'" in result.stderr
    assert f"'{first}' and '{second}'" in result.stderr


def test_repeated_column_role_is_rejected_with_both_values():
    result = CliRunner().invoke(root_command, ["audit", "log.csv", "--column", "item=a", "--column", "item=b"])
    assert result.exit_code == 2
    assert "'item' takes one value, but got 'a' and 'b'" in result.stderr


def test_errors_omit_url_credentials():
    url = "s3://key:secret@bucket/path"
    result = CliRunner().invoke(root_command, ["audit", "log.csv", "--scratch", url, "--scratch", url])
    assert "'s3://bucket/path'" in result.stderr
    assert "secret" not in result.stderr
    with pytest.raises(AuditError, match=r"scrach: .* got 's3://bucket/path'; did you mean scratch"):
        audit("log.csv", scrach=url)


@pytest.mark.parametrize(
    ("command", "arguments", "pattern"),
    [
        ("audit", {"confidence": 95}, "--confidence: .* less than 1, got 95"),
        ("audit", {"slots": "2"}, "--slots: .* integer, got '2'"),
        ("audit", {"since": "yesterday"}, "--since: .* got 'yesterday'"),
        ("audit", {"reward_window": 30}, "--reward-window: .* got 30"),
        ("audit", {"reward_window": "0d"}, "--reward-window: .* got '0d'"),
        ("audit", {"reward_window": "999999999w"}, "--reward-window: .* got '999999999w'"),
        ("audit", {"weighting": "slate"}, "--weighting: must be one of prefix, .* got 'slate'"),
        ("audit", {"features": ["age", 3]}, r"--feature: .* got \['age', 3\]"),
        ("audit", {"columns": {"item": 3}}, "columns.item: .* got 3"),
        ("audit", {"where": "country=DE"}, "--where: .* got 'country=DE'"),
        ("audit", {"workers": 0}, "--workers: .* got 0"),
        ("audit", {"memory": "8"}, "--memory: .* unit.* got '8'"),
        ("audit", {"memory": "1,5GB"}, "--memory: .* got '1,5GB'"),
        ("audit", {"memory": "0GB"}, "--memory: .* got '0GB'"),
        ("audit", {"memory": "4XB"}, "--memory: .* got '4XB'"),
        ("audit", {"progress": True}, "progress: .* got True"),
        ("plan", {"power": "30%"}, "--power: .* got '30%'"),
        ("plan", {"clip": 5}, "clip: unknown option .* got 5"),
        ("backtest", {"by": "country"}, "by: unknown option .* got 'country'"),
        ("export", {"out": "out.parquet", "confidence": 0.5}, "confidence: unknown option .* got 0.5"),
        ("export", {"out": "out.parquet", "requests": True, "slots": 2}, "--slots: has no effect with --requests"),
    ],
)
def test_invalid_argument_is_named_with_its_value_before_the_log_is_opened(command, arguments, pattern):
    with pytest.raises(AuditError, match=f"^{pattern}"):
        getattr(truedraw_audit, command)("absent.jsonl", **arguments)


@pytest.mark.parametrize(("memory", "expected_bytes"), [("500MB", 500 * 10**6), ("1.5 gib", 3 * 2**29), (4096, 4096)])
def test_memory_is_parsed_as_bytes(memory, expected_bytes):
    assert build_job(memory=memory).resources.memory == expected_bytes


@pytest.mark.parametrize(("window", "expected_text"), [("36h", "36h"), (timedelta(days=1.5), "129600.000000s")])
def test_job_has_the_reward_window_and_the_record_has_its_text(window, expected_text):
    job = build_job(reward_window=window)
    assert job.metrics[0].window.value == timedelta(hours=36)
    assert job.options.reward_window == expected_text


def test_job_has_the_count_fields_and_the_record_has_their_text():
    text = "counts:by=country+day"
    job = build_job(propensities=text)
    assert job.propensity_spec.count_fields == ("country", "day")
    assert job.options.propensities == text


def test_filter_values_can_be_scalars_or_any_collection():
    where = {"new_user": True, "country": {"DE"}, "tier": np.array([1, 2])}
    assert build_job(where=where).options.where == {"new_user": ("true",), "country": ("DE",), "tier": ("1", "2")}


def test_none_and_default_values_are_unset(tmp_path):
    log = World(1, n=200).serve(Softmax(1.0)).table()
    result = export(log, tmp_path / "out.parquet", [], requests=True, slots=None, reward_merge="sum", rewards=[])
    assert result.rows == 200
    assert result.options.model_dump(exclude_defaults=True) == {}


@pytest.mark.parametrize(
    ("title", "flag"),
    [
        ("Options", "--target"),
        ("Rewards", "--metric"),
        ("Filters", "--since"),
        ("Slates", "--weighting"),
        ("Estimation", "--confidence"),
        ("Checks", "--ignore"),
        ("Input", "--column"),
        ("Resources", "--memory"),
    ],
)
def test_help_lists_an_option_in_its_section(title, flag):
    help_text = CliRunner().invoke(root_command, ["audit", "--help"]).output
    section = help_text.partition(f"\n{title}:\n")[2].partition("\n\n")[0]
    assert f"  {flag} " in section
    assert "LOG..." not in section
