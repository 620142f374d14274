from pathlib import Path

import pytest
from click.testing import CliRunner

from truedraw_audit.checks import CHECKS
from truedraw_audit.cli.explain import explain

# Users' settings and programs name these, so none may be renamed or removed.
PUBLIC_CODES = [
    "clip-sensitivity",
    "covariate-shift",
    "coverage",
    "different-target",
    "different-times",
    "drift",
    "duplicates",
    "effective-sample-size",
    "estimated-propensities",
    "estimator-disagreement",
    "exploration",
    "heavy-tails",
    "invalid-propensity",
    "lost-records",
    "model-extrapolation",
    "overrides",
    "propensity-calibration",
    "propensity-mismatch",
    "reward-bias",
    "reward-censoring",
    "reward-drop",
    "reward-join",
    "reward-outage",
    "target-join",
    "unreadable-rows",
    "volume-drop",
    "zero-support",
]


def run_explain(*arguments):
    return CliRunner().invoke(explain, arguments)


def test_the_manual_page_equals_the_markdown_output():
    page = (Path(__file__).parents[3] / "docs" / "checks.md").read_text(encoding="utf-8")
    assert page == run_explain("--markdown").output, "truedraw explain --markdown > docs/checks.md"


def test_without_a_code_it_lists_every_public_code_once():
    codes = [line.strip() for line in run_explain().output.splitlines() if line.startswith(" ")]
    assert sorted(codes) == PUBLIC_CODES


def test_a_rule_states_its_default_threshold():
    assert "exceeds 10%" in " ".join(run_explain("different-times").output.split())


@pytest.mark.parametrize("code", PUBLIC_CODES)
def test_every_check_has_all_sections_and_its_thresholds(code):
    output = run_explain(code).output
    assert all(f"\n{heading}\n" in output for heading in ("Purpose", "Rule", "Usual causes", "Remedy"))
    assert all(f"{name} = " in " ".join(output.split()) for name in CHECKS[code].thresholds)
    assert "{" not in output


def test_an_unknown_code_is_a_usage_error_that_lists_the_checks():
    result = run_explain("drfit")
    assert result.exit_code == 2
    assert "drift" in result.output
