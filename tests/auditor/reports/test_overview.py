import json

import pyarrow as pa
import pytest

from truedraw import EpsilonGreedy
from truedraw_audit import audit
from truedraw_audit.reports.models import Finding
from truedraw_audit.reports.overview import build_heading, list_metadata
from truedraw_audit.simulation import World


def get_metadata(report):
    return {entry.label: entry for entry in list_metadata(report)}


@pytest.mark.parametrize(
    ("names", "expected_heading"),
    [
        (["cheap", "new", "unsure"], ("TEST", "new is worth an A/B test", "pass")),
        (["cheap", "unsure"], ("INCONCLUSIVE", "The log can't show whether to test unsure", "plain")),
        (["cheap"], ("REJECT", "Don't test cheap", "fail")),
        ([], ("PASS", "The audit passed", "pass")),
    ],
)
def test_heading_follows_the_recommendations_and_not_the_rank(build_metrics_report, names, expected_heading):
    report = build_metrics_report(names)
    heading = build_heading(report)
    assert (heading.badge, heading.text, heading.style) == expected_heading
    assert report.to_text().splitlines()[:2] == ["Experiment on revenue", f"{heading.badge}  The summary."]
    assert report.to_markdown().startswith(f"## Experiment on revenue: {heading.badge}\n")


def test_passed_audit_is_a_separate_line_without_color(build_metrics_report):
    health = get_metadata(build_metrics_report(["cheap"]))["Log health"]
    assert (health.text, health.style) == ("PASS, 2 checks passed", "plain")


def test_failure_of_another_target_is_in_the_health_line(build_report):
    health = get_metadata(build_report())["Log health"]
    assert health.text == "FAIL, coverage (broken) failed; unreadable-rows warned; 1 check passed; 1 skipped"
    assert health.style == "fail"


@pytest.mark.parametrize("force", [False, True])
def test_heading_is_the_failure_if_every_target_or_the_baseline_failed(build_report, force):
    report = build_report(force=force)
    passed_target, failed_target, _ = report.targets
    for update in {"targets": [failed_target]}, {"targets": [passed_target], "baseline": failed_target}:
        assert build_heading(report.model_copy(update=update)).badge == "FAIL"


def test_conditional_winner_is_labelled_and_its_condition_is_in_the_scope(build_metrics_report):
    report = build_metrics_report(condition="slots are independent")
    assert (build_heading(report).badge, build_heading(report).style) == ("CONDITIONAL", "warn")
    assert get_metadata(report)["Scope"].text == "surface DE; assuming that slots are independent"


def test_findings_name_their_metric(build_metrics_report):
    findings = [
        Finding(code="reward-outage", status="warn", message="A gap.", metric="revenue"),
        Finding(code="reward-censoring", status="skipped", message="No times.", metric="revenue"),
    ]
    report = build_metrics_report().model_copy(update={"findings": findings})
    for output in report.to_text(), report.to_markdown().replace("*", ""):
        assert "reward-outage (metric revenue)" in output
        assert "reward-censoring (revenue)" in output


def test_audit_records_the_title_dates_filters_and_slots(tmp_path):
    path = tmp_path / "log.jsonl"
    log = World(n=2_000, candidates=4, click_rate=0.3).serve(EpsilonGreedy(0.8), slots=3)
    path.write_text("".join(f"{json.dumps(record)}\n" for record in log.records()))
    report = audit(path, "uniform", slots=2, weighting="prefix", where={"country": ["US", "DE"]}, title="Q3 <b>")
    metadata = get_metadata(report)
    assert report.to_text().startswith("Q3 <b>\n")
    assert metadata["Data"].text == f"{report.log.rows:,} decisions, 2025-03-03 to 2025-03-09 (UTC)"
    assert metadata["Scope"].text == (
        "surface home; country is US or DE; first 2 of 3 slots; "
        "assuming that a slot's reward does not depend on the slots below it"
    )


@pytest.mark.parametrize("weighting", ["item-position", "position-based"])
def test_a_declared_weighting_has_one_warning_for_all_targets_and_metrics(weighting):
    records = World(n=3_000, click_rate=0.3).serve(EpsilonGreedy(0.6), slots=2).records()
    records += [record | {"name": "purchase", "producer": "shop"} for record in records if record["type"] == "reward"]
    targets = ["a=epsilon-greedy:epsilon=0.4", "b=epsilon-greedy:epsilon=0.5"]
    report = audit(
        pa.Table.from_struct_array(pa.array(records)), targets, metrics=["reward", "purchase"], weighting=weighting
    )
    text = " ".join(report.to_text().split())
    assert text.count("The estimate uses") == text.count("Conditional estimate") == 1
    assert "effective-sample-size (a, b; metrics reward, purchase)" in text
    assert get_metadata(report)["Log health"].text.startswith("WARN, effective-sample-size warned;")
