import numpy as np
import pytest

from tests.auditor.assessment.item_targets import PROBABILITIES, audit_targets, build_target, is_within
from tests.auditor.estimators.reference import build_three_item_log

# The mean of each column for the items 0, 1 and 2. Item 2 has the most revenue and the fewest clicks.
CLICK_RATES = np.array([0.3, 0.33, 0.2])
REVENUE_PER_CLICK = np.array([1.0, 2.0, 5.0])
MEANS = {"click": CLICK_RATES, "revenue": CLICK_RATES * REVENUE_PER_CLICK}
METRICS = ["revenue", "click:guardrail=10%", "price=revenue/click"]


def build_log(row_count=40_000, seed=0):
    log = build_three_item_log(row_count, seed, rates=CLICK_RATES).rename(columns={"reward": "click"})
    amounts = np.random.default_rng(seed + 1).gamma(4, 1 / 4, row_count)
    return log.assign(revenue=log["click"] * REVENUE_PER_CLICK[log["item"]] * amounts)


def compute_true_values(name):
    revenue, click = (MEANS[column] @ PROBABILITIES[name] for column in ("revenue", "click"))
    return np.array([revenue, click, revenue / click])


@pytest.mark.parametrize("baseline", [None, "poor"])
@pytest.mark.parametrize("clustered", [False, True])
def test_values_lifts_and_relative_lifts_contain_the_truth(baseline, clustered):
    log = build_log()
    log = log.assign(user_id=log.index // 5) if clustered else log
    report = audit_targets("fair", log=log, metrics=METRICS, baseline=baseline and build_target(baseline))
    (target,) = report.targets
    assert [metric.role for metric in target.metrics] == ["primary", "guardrail", "secondary"]
    truths = zip(target.metrics, compute_true_values("fair"), compute_true_values(baseline or "same"), strict=True)
    for metric, value, baseline_value in truths:
        assert is_within(metric.value, value)
        assert is_within(metric.lift, value - baseline_value)
        assert is_within(metric.relative_lift, value / baseline_value - 1)
        assert metric.relative_lift.high - metric.relative_lift.low < 0.2
    assert (target.lift, target.relative_lift) == (target.metrics[0].lift, target.metrics[0].relative_lift)
    assert [part.relative_lift for part in target.metrics[2].parts] == [
        metric.relative_lift for metric in target.metrics[:2]
    ]


def test_a_ratio_interval_matches_the_bootstrap():
    log = build_log(8_000)
    weights = np.take(PROBABILITIES["fair"], log["item"]) / log["propensity"].to_numpy()
    counts = np.random.default_rng(2).poisson(1, (1_000, len(log)))
    revenue, click = log["revenue"].to_numpy(), log["click"].to_numpy()
    ratios = (counts @ (weights * revenue)) / (counts @ (weights * click))
    baseline_ratios = (counts @ revenue) / (counts @ click)
    (target,) = audit_targets("fair", log=log, metrics=["revenue/click"]).targets
    samples = [ratios, ratios - baseline_ratios, ratios / baseline_ratios - 1]
    for estimate, sample in zip([target.estimates["snips"], target.lift, target.relative_lift], samples, strict=True):
        expected_ends = np.quantile(sample, [0.025, 0.975])
        assert (estimate.low, estimate.high) == pytest.approx(expected_ends, abs=0.3 * sample.std())


@pytest.mark.parametrize(
    ("name", "guardrail", "outcome", "recommendation", "summary_text"),
    [
        ("fair", "click:guardrail=10%", "pass", "test", "It meets the guardrail on click."),
        ("good", "click:guardrail=10%", "fail", "reject", "But it violates the guardrail on click (-"),
        ("good", "click:guardrail=21%", "cannot-tell", "cannot-tell", "But it is not shown to meet the guardrail"),
        ("good", "click:guardrail=1%,lower_is_better=true", "pass", "test", "It meets"),
        ("good", "price=revenue/click:guardrail=5%,lower_is_better=true", "fail", "reject", "violates"),
        ("poor", "click:guardrail=10%", "pass", "reject", "poor is worse than the logging policy on revenue"),
    ],
)
def test_the_recommendation_needs_a_better_primary_metric_and_every_guardrail(
    name, guardrail, outcome, recommendation, summary_text
):
    report = audit_targets(name, log=build_log(), metrics=["revenue", guardrail])
    (target,) = report.targets
    assert (target.metrics[1].guardrail, target.recommendation, report.verdict) == (outcome, recommendation, "pass")
    assert summary_text in report.summary
    assert report.next_step.startswith("Take") == (recommendation == "test")


def test_the_summary_recommends_the_best_target_that_meets_the_guardrails():
    report = audit_targets("good", "fair", log=build_log(), metrics=METRICS)
    assert [(target.rank, target.recommendation) for target in report.targets] == [(1, "reject"), (2, "test")]
    assert report.summary.startswith("fair beats the logging policy on revenue")
    assert "good violates the guardrail on click" in report.summary
    assert report.next_step == "Take fair to an A/B test."


def test_a_rare_guardrail_metric_is_withheld_without_failing_the_audit():
    log = build_log()
    log["complaint"] = (log.index % 4_000 == 0) * 1.0
    report = audit_targets("fair", log=log, metrics=["revenue", "complaint:guardrail=5%,lower_is_better=true"])
    (target,) = report.targets
    complaint = target.metrics[1]
    assert (report.verdict, target.conclusion, target.recommendation) == ("warn", "better", "cannot-tell")
    assert (complaint.value, complaint.guardrail, complaint.inconclusive_cause) == (
        None,
        "cannot-tell",
        "too-few-events",
    )
    warnings = [(finding.code, finding.metric) for finding in target.findings if finding.status == "warn"]
    assert warnings == [("effective-sample-size", "complaint")]


def test_a_ratio_with_few_events_has_no_interval_and_no_conclusion():
    (target,) = audit_targets("fair", log=build_log(350), metrics=["revenue/click"]).targets
    assert (target.lift.low, target.conclusion, target.inconclusive_cause) == (None, "cannot-tell", "too-few-events")


def test_a_failed_audit_withholds_every_metric():
    log = build_log().assign(shop="a")
    log.loc[::10, "propensity"] = 7.0
    (target,) = audit_targets("fair", log=log, metrics=METRICS, by="shop").targets
    assert target.recommendation is None
    for metric in (*target.metrics, *target.segments[0].metrics):
        assert (metric.value, metric.relative_lift, metric.conclusion, metric.guardrail) == (None,) * 4
        assert not metric.parts


def test_each_segment_has_the_metrics_of_its_own_rows():
    log = build_log()
    log["shop"] = np.where(log.index % 2, "a", "b")
    segment = audit_targets("fair", log=log, metrics=METRICS, by="shop").targets[0].segments[0]
    (filtered,) = audit_targets("fair", log=log[log["shop"] == "a"], metrics=METRICS).targets
    for metric, expected in zip(segment.metrics, filtered.metrics, strict=True):
        assert (metric.value.value, metric.lift.value) == pytest.approx((expected.value.value, expected.lift.value))
