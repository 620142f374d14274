import re
import shlex

import pytest
from click.testing import CliRunner

from truedraw_audit.cli.audit import audit
from truedraw_audit.cli.demo import demo
from truedraw_audit.core.errors import AuditError
from truedraw_audit.simulation.demo import run_demo


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_recommendations_and_intervals_agree_with_the_truth_and_the_corrupted_log_fails(tmp_path):
    result = run_demo(tmp_path)
    report = result.valid.report
    assert (report.verdict, report.baseline.spec) == ("pass", "greedy")
    assert [(target.name, target.conclusion, target.recommendation) for target in report.targets] == [
        ("new-model", "better", "test"),
        ("cheap-first", "better", "reject"),
    ]
    assert min(result.true_lifts["new-model"].values()) > 0.2
    assert result.true_lifts["cheap-first"]["click"] > 0.1
    assert result.true_lifts["cheap-first"]["revenue"] < -0.1
    for target in report.targets:
        for metric in target.metrics:
            assert metric.relative_lift.low < result.true_lifts[target.name][metric.name] < metric.relative_lift.high
    estimate = report.targets[0].metrics[0].value
    assert estimate.low < result.true_value < estimate.high
    assert result.unaudited_value > 1.5 * result.true_value
    assert result.broken.report.targets[0].estimates is None
    assert "propensity-mismatch" in [
        finding.code for finding in result.broken.report.findings if finding.status == "fail"
    ]


def test_printed_commands_reproduce_the_audits_and_existing_files_are_unchanged(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "truedraw-demo" / "logs").mkdir(parents=True)
    (tmp_path / "truedraw-demo" / "logs" / "mine.jsonl").write_text("mine")
    original_files = read_files(tmp_path)

    invocation = CliRunner().invoke(demo, ["--seed", "1"], catch_exceptions=False)

    assert invocation.exit_code == 0
    assert read_files(tmp_path / "truedraw-demo") == original_files
    commands = [shlex.split(line) for line in re.findall(r"^  truedraw audit .*", invocation.output, re.MULTILINE)]
    assert [command[2] for command in commands] == ["truedraw-demo-2/logs", "truedraw-demo-2/broken-logs"]
    for command in commands:
        output = CliRunner().invoke(audit, command[2:], catch_exceptions=False).stdout
        assert "Scorecard" in output
        assert "".join(output.split()) in "".join(invocation.output.split())
    assert re.search(r"True value +0\.\d+\n +Valid log +0\.\d+ \(.*\)\n +Broken log +withheld", invocation.output)


def test_non_empty_directory_with_special_characters_gets_a_subdirectory(tmp_path):
    output_directory = tmp_path / "a b,c=[d]"
    output_directory.mkdir()
    (output_directory / "new-scores.jsonl").write_text("mine")
    result = run_demo(output_directory)
    assert result.directory == output_directory / "truedraw-demo"
    assert (output_directory / "new-scores.jsonl").read_text() == "mine"
    assert result.valid.report.log.rows == 20_000


def test_directory_that_cannot_be_created_raises_audit_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(AuditError, match=r"can't write .*--out"):
        run_demo(tmp_path / "file" / "demo")
