import pytest

from truedraw_audit.reports.blocks import Cell
from truedraw_audit.reports.estimates import build_segments_section
from truedraw_audit.reports.metric_results import build_metric_cell, explain_causes, format_metric_header
from truedraw_audit.reports.models import Estimate, MetricResult
from truedraw_audit.reports.scorecard import build_scorecard_section


def get_table(report):
    return build_scorecard_section(report, report.targets).blocks[0]


def test_targets_by_metrics_with_guardrails_and_both_parts_of_a_ratio(build_metrics_report):
    table = get_table(build_metrics_report())
    headers = [header.strip() for header in table.headers]
    assert headers == ["Target", "Recommendation", "click (primary)", "revenue (guardrail -2%)", "order_value"]
    assert table.rows[0] == [
        Cell("cheap"),
        Cell("reject", "fail"),
        Cell("+40.0% better", "plain", ("+35.0% to +45.0%",)),
        Cell("-30.0% guardrail failed", "fail", ("-35.0% to -25.0%",)),
        Cell("-50.0% worse", "fail", ("-55.0% to -45.0%", "revenue -30.0%, click +40.0%")),
    ]


def test_only_an_unconditional_winner_is_green(build_metrics_report):
    def list_green_targets(report):
        return [row[0].text for row in get_table(report).rows if any(cell.style == "pass" for cell in row)]

    assert list_green_targets(build_metrics_report()) == ["new"]
    conditional_report = build_metrics_report(condition="slots are independent")
    assert list_green_targets(conditional_report) == []
    assert get_table(conditional_report).rows[1][2].text == "+24.0% better (conditional)"


def test_inconclusive_lift_gives_its_cause_and_is_absolute_without_a_relative_lift(build_metrics_report):
    (target,) = build_metrics_report(["new"]).targets
    metric = target.metrics[0].with_fields(
        relative_lift=None, conclusion="cannot-tell", inconclusive_cause="heavy-tails"
    )
    assert build_metric_cell(metric, target) == Cell(
        "+0.0120 inconclusive", "plain", ("+0.0095 to +0.0145", "cause: heavy-tails")
    )
    assert [paragraph.label for paragraph in explain_causes([metric, metric, *target.metrics])] == ["heavy-tails"]


def test_missing_interval_is_stated(build_metrics_report):
    (target,) = build_metrics_report(["new"]).targets
    metric = target.metrics[0].with_fields(lift={"value": 0.012}, relative_lift={"value": 0.24})
    assert build_metric_cell(metric, target).notes == ("no interval",)


def test_guardrail_on_a_cost_limits_its_increase(build_metrics_report):
    metric = build_metrics_report().targets[0].metrics[1].with_fields(lower_is_better=True)
    assert format_metric_header(metric, metric_count=2) == "revenue (guardrail +2%, lower is better)"


def test_metric_named_like_a_column_does_not_replace_it(build_metrics_report):
    report = build_metrics_report(["new"])
    metric = report.targets[0].metrics[0].with_fields(name="Target")
    table = get_table(report.model_copy(update={"targets": [report.targets[0].with_fields(metrics=[metric])]}))
    assert [cell.text for cell in table.rows[0]] == ["new", "test", "+24.0% better"]


@pytest.mark.parametrize(
    ("baseline_value", "expected_cell"),
    [
        (0.05, Cell("+30.8% better", "pass", ("+0.0154 (+0.0114 to +0.0194)",))),
        (-0.05, Cell("+0.0154 better", "pass", ("+0.0114 to +0.0194",))),
    ],
)
def test_report_without_metrics_has_no_percent_interval(build_report, baseline_value, expected_cell):
    report = build_report()
    target = report.targets[2].with_fields(baseline_value=baseline_value)
    (row,) = get_table(report.model_copy(update={"targets": [target]})).rows
    assert row == [Cell("new DE"), Cell("test", "pass"), expected_cell]


def test_segments_show_each_metric(build_metrics_report):
    report = build_metrics_report(["new"])
    (table,) = build_segments_section(report, report.targets, verbose=False).blocks
    assert [row[-3:] for row in table.rows] == [get_table(report).rows[0][-3:]] * 2


@pytest.mark.parametrize("width", [40, 100, 140])
def test_text_keeps_every_note_at_each_width(build_metrics_report, width):
    scorecard = build_metrics_report().to_text(width=width).partition("Scorecard")[2].partition("Segments")[0]
    for expected_text in "cheap", "guardrail failed", "guardrail inconclusive", "revenue -30.0%, click +40.0%":
        assert expected_text in " ".join(scorecard.split())


def test_metrics_frame_has_one_row_per_target_and_metric(build_metrics_report, build_report):
    frame = build_metrics_report().metrics_frame()
    row = frame.set_index(["target", "metric"]).loc["cheap", "revenue"]
    assert frame["target"].tolist() == ["new"] * 3 + ["cheap"] * 3 + ["unsure"] * 3
    assert (row["guardrail"], row["recommendation"], row["tolerance"]) == ("fail", "reject", 0.02)
    assert row[["lift", "relative_lift_low", "relative_lift_high"]].tolist() == pytest.approx([-0.6, -0.35, -0.25])
    assert build_report().metrics_frame()["lift"].isna().tolist() == [False, False, True]
    assert list(build_metrics_report([]).metrics_frame().columns) == list(frame.columns)


@pytest.mark.parametrize(("low", "expected_causes"), [(-0.14, []), (-0.09, ["weighting-margin"])])
def test_the_margin_is_a_guardrails_cause_only_if_the_interval_excludes_the_limit(low, expected_causes):
    metric = MetricResult(
        name="revenue",
        role="guardrail",
        tolerance=0.1,
        guardrail="cannot-tell",
        relative_lift=Estimate(value=-0.05, low=low, high=-0.01),
        inconclusive_cause="weighting-margin",
    )
    assert [paragraph.label for paragraph in explain_causes([metric])] == expected_causes
