"""`fail_on`, `ignore`, `thresholds` and `weighting`, as arguments and in configuration files."""

from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.auditor.checks.logs import get_finding, run_audit, simulate_log
from truedraw import PlackettLuce
from truedraw_audit import AuditError, audit, backtest, export
from truedraw_audit.cli.audit import audit as audit_command
from truedraw_audit.simulation import World

CODE = "invalid-propensity"


def build_log(invalid_count=3):
    frame = simulate_log(n=1_000).flat()
    frame.loc[frame.index[frame.reward == 0][:invalid_count], "propensity"] = 0.0
    return frame


@pytest.mark.parametrize(
    ("fail_on", "verdict"), [([], "warn"), (["drift"], "warn"), ([CODE], "fail"), ("warn", "fail")]
)
def test_fail_on_escalates_warnings_and_withholds_estimates(fail_on, verdict):
    report = run_audit(build_log(), "uniform", fail_on=fail_on, thresholds={"effective-sample-size": {"warn": 30}})
    assert (report.verdict, report.targets[0].estimates is None) == (verdict, verdict == "fail")


def test_fail_on_sets_the_exit_status():
    build_log().to_csv("log.csv", index=False)
    statuses = [CliRunner().invoke(audit_command, ["log.csv", *flags]).exit_code for flags in ([], ["--fail-on", CODE])]
    assert statuses == [0, 1]


def test_ignored_check_is_skipped_and_recorded_but_invalid_rows_are_still_excluded():
    report = run_audit(build_log(20), ignore=[CODE])
    assert (get_finding(report, CODE).status, report.options.ignore, report.log.rows) == ("skipped", (CODE,), 980)


def test_threshold_changes_the_status_and_is_recorded():
    thresholds = {CODE: {"fail": 0.05}}
    report = run_audit(build_log(20), thresholds=thresholds)
    assert (get_finding(run_audit(build_log(20)), CODE).status, get_finding(report, CODE).status) == ("fail", "warn")
    assert (get_finding(report, CODE).threshold, report.options.thresholds) == (0.05, thresholds)


@pytest.mark.parametrize(("name", "prefix"), [("truedraw.toml", ""), ("pyproject.toml", "tool.truedraw.")])
def test_nearest_config_in_an_ancestor_directory_applies(name, prefix, monkeypatch):
    Path(name).write_text(
        f'{prefix}fail-on = ["drift"]\n{prefix}ignore = "overrides"\n{prefix}thresholds.{CODE}.fail = 1\n'
    )
    Path("jobs").mkdir()
    Path("jobs/pyproject.toml").write_text("[tool.other]\n")
    monkeypatch.chdir("jobs")
    options = run_audit(build_log()).options
    assert (options.fail_on, options.ignore, options.thresholds) == (("drift",), ("overrides",), {CODE: {"fail": 1}})


def test_arguments_extend_config_lists_and_override_config_thresholds():
    Path("truedraw.toml").write_text('ignore = ["overrides"]\n[thresholds.drift]\nwarn = 0.2\nz = 4\n')
    options = run_audit(build_log(), ignore=["duplicates"], thresholds={"drift": {"z": 3}}).options
    assert (options.ignore, options.thresholds) == (("overrides", "duplicates"), {"drift": {"warn": 0.2, "z": 3}})


@pytest.mark.parametrize(("argument", "expected"), [(None, "whole-slate"), ("prefix", "prefix")])
def test_config_sets_the_weighting_unless_an_argument_does(argument, expected):
    Path("truedraw.toml").write_text('weighting = "whole-slate"\n')
    slate_log = World(1, n=500).serve(PlackettLuce(1.0), slots=2).table()
    report = audit(slate_log, "uniform", weighting=argument, force=True)
    assert (report.options.weighting, report.targets[0].weighting) == (expected, expected)


def test_config_weighting_leaves_single_slot_results_unchanged():
    world = World(1, n=2_000, click_rate=0.3)
    control, treatment = (world.serve(PlackettLuce(2.0), seed=seed).table() for seed in (1, 2))

    def run_commands():
        return (
            audit(control, "uniform").targets[0].estimates,
            audit(build_log(0), "uniform", force=True).targets[0].estimates,
            backtest(control, treatment_log=treatment).gap,
            export(control, "requests.parquet", requests=True, overwrite=True).rows,
        )

    expected = run_commands()
    assert all(expected)
    Path("truedraw.toml").write_text('weighting = "item-position"\n')
    assert run_commands() == expected


def test_explicit_config_replaces_the_nearest():
    Path("truedraw.toml").write_text('ignore = ["overrides"]\n')
    Path("ci.toml").write_text('fail-on = ["warn"]\n')
    options = run_audit(build_log(), config="ci.toml").options
    assert (options.ignore, options.fail_on) == ((), ("warn",))


@pytest.mark.parametrize(
    ("name", "text", "expected_text"),
    [
        ("truedraw.toml", 'failon = ["warn"]', "unknown key 'failon'; the valid keys are fail-on, ignore, thresholds"),
        ("truedraw.toml", "force = true", "unknown key 'force'"),
        ("truedraw.toml", 'ignore = ["drfit"]', "ignore: there is no check 'drfit'"),
        ("truedraw.toml", "thresholds.drift.fail = 1", "drift has no threshold 'fail'; it has warn and z"),
        (
            "truedraw.toml",
            'thresholds.drift.warn = "5%"',
            "thresholds.drift.warn: input should be a valid number, got '5%'",
        ),
        ("truedraw.toml", "thresholds.drift.warn = nan", "thresholds.drift.warn: "),
        ("truedraw.toml", "thresholds.drift = 1", "thresholds.drift: "),
        ("truedraw.toml", "fail-on = true", ": fail-on: must be a string or a list of strings, got True"),
        ("truedraw.toml", 'fail-on = "drfit"', ": fail-on: there is no check 'drfit'"),
        ("truedraw.toml", "weighting = []", ": weighting: input should be a valid string, got []"),
        ("truedraw.toml", 'weighting = "slate"', ": weighting: must be one of prefix, "),
        ("truedraw.toml", "ignore = [", "not valid TOML"),
        ("pyproject.toml", "[tool.truedraw]\nignored = []", "unknown key 'ignored'"),
        ("pyproject.toml", "[tool]\ntruedraw = 1", "must be a table, got 1"),
    ],
)
def test_invalid_config_error_names_the_file_and_the_key(name, text, expected_text):
    Path(name).write_text(text)
    with pytest.raises(AuditError, match=name) as error:
        run_audit(build_log())
    assert expected_text in str(error.value)


def test_explicit_config_must_exist_and_have_a_truedraw_table():
    Path("pyproject.toml").write_text("tool = 1")
    with pytest.raises(AuditError, match=r"can't read absent\.toml"):
        run_audit(build_log(), config="absent.toml")
    with pytest.raises(AuditError, match=r"has no \[tool\.truedraw\]"):
        run_audit(build_log(), config="pyproject.toml")


@pytest.mark.parametrize("options", [{"fail_on": "drfit"}, {"ignore": "warn"}, {"thresholds": {"drfit": {"z": 1}}}])
def test_unknown_check_code_in_an_argument_is_rejected(options):
    with pytest.raises(AuditError, match="there is no check"):
        run_audit(build_log(), **options)
