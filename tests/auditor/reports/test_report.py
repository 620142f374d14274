import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

from truedraw_audit.commands import schemas
from truedraw_audit.core.errors import AuditError, AuditFailed
from truedraw_audit.reports import Report

SCHEMA_PATH = Path(__file__).parents[3] / "schemas" / "report.schema.json"
RENDERERS = {
    "text": lambda report: report.to_text(),
    "verbose": lambda report: report.to_text(verbose=True),
    "markdown": lambda report: report.to_markdown(verbose=True),
    "html": lambda report: report.to_html(),
    "frame": lambda report: report.estimates_frame().round(4).to_csv(),
}


def test_published_schemas_match_the_models():
    remediation = "run: python -m truedraw_audit.commands.schemas schemas"
    for name, schema in schemas.build_schemas().items():
        assert json.loads(SCHEMA_PATH.with_name(name).read_text()) == schema, remediation


def test_json_is_valid_under_the_schema_and_round_trips(build_report, injection_string, tmp_path):
    report = build_report(injection_string, since="2025-03-01", reward_window="7d", where={"country": "DE"}, clip=5)
    text = report.to_json()
    assert text.isascii()
    jsonschema.validate(json.loads(text), json.loads(SCHEMA_PATH.read_text()))
    (tmp_path / "report.json").write_text(text)
    assert Report.load(tmp_path / "report.json") == report


def test_fields_from_a_later_release_are_ignored(build_report):
    data = json.loads(build_report().to_json())
    for part in data, data["options"], data["log"], data["targets"][0]["lift"]:
        part["later"] = [1]
    jsonschema.validate(data, json.loads(SCHEMA_PATH.read_text()))
    assert Report.from_json(json.dumps(data)) == build_report()


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ('{"v": 2}', "version 2 report.*upgrade"),
        ("WARN", "not JSON"),
        ("[]", "not a truedraw report"),
        ('{"v": 1}', "not a valid report: tool_version"),
    ],
)
def test_invalid_report_is_rejected(text, expected_error):
    with pytest.raises(AuditError, match=expected_error):
        Report.from_json(text)


def test_io_errors_name_the_path(build_report, tmp_path):
    with pytest.raises(AuditError, match=r"can't read .*missing\.json"):
        Report.load(tmp_path / "missing.json")
    with pytest.raises(AuditError, match=r"can't write .*report\.html"):
        build_report().model_copy(update={"targets": [], "evidence": None}).to_html(
            tmp_path / "missing" / "report.html"
        )


@pytest.mark.parametrize("output_format", RENDERERS)
def test_failed_target_is_withheld_unless_forced_and_then_labelled(build_report, output_format):
    output = RENDERERS[output_format](build_report())
    assert "0.0654" in output
    assert not any(withheld in output for withheld in ("0.0777", "0.0277", "55.4%", "(forced)"))
    forced = RENDERERS[output_format](build_report(force=True))
    assert "0.0777" in forced
    assert output_format == "frame" or "broken (forced)" in forced


def test_frames_contain_the_estimates_and_keep_their_columns_when_empty(build_report):
    estimates = build_report(force=True).estimates_frame()
    primary_estimates = estimates[estimates["headline"]].set_index("target")
    assert primary_estimates["lift"].to_dict() == pytest.approx(
        {"new DE": 0.0154, "uniform": -0.0188, "broken": 0.0277}
    )
    assert primary_estimates["forced"].tolist() == [False, False, True]
    assert primary_estimates["conclusion"].isna().tolist() == [False, False, True]
    findings = build_report().findings_frame()
    assert findings.loc[findings["status"] == "fail", ["target", "code"]].to_numpy().tolist() == [
        ["broken", "coverage"]
    ]

    empty = build_report().model_copy(update={"targets": [], "findings": []})
    assert list(empty.estimates_frame().columns) == list(estimates.columns)
    assert list(empty.findings_frame().columns) == list(findings.columns)


def test_only_a_failure_raises(build_report):
    with pytest.raises(AuditFailed, match=r"no support for DE\. Explore DE first\. \[coverage\]"):
        build_report().raise_on_failure()
    report_with_warnings = build_report().model_copy(update={"verdict": "warn"})
    assert report_with_warnings.raise_on_failure() is report_with_warnings


def test_repr_shows_verdict_and_conclusions(build_report):
    assert repr(build_report()) == "<Report fail; 10,000 decisions; new DE: better; uniform: worse; broken: fail>"


@pytest.mark.parametrize(
    ("output_format", "expected_modules"), [("to_json", set()), ("to_markdown", set()), ("to_text", {"rich"})]
)
def test_text_formats_import_no_large_library(build_report, output_format, expected_modules):
    script = (
        f"import sys, truedraw_audit.reports as r; r.Report.from_json(sys.stdin.read()).{output_format}(); "
        f"print(*sys.modules)"
    )
    process = subprocess.run(
        [sys.executable, "-c", script], input=build_report().to_json(), capture_output=True, text=True, check=True
    )
    assert {"rich", "jinja2", "matplotlib", "pandas"} & set(process.stdout.split()) == expected_modules
