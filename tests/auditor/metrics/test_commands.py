"""`audit`, `export`, `backtest` and `plan` with several metrics."""

import math
from statistics import NormalDist

import numpy as np
import pandas as pd
import pytest

from tests.auditor.metrics.metric_logs import TARGET, build_events, build_rows
from truedraw import PlackettLuce
from truedraw_audit import AuditError, Metric, PolicyTarget, audit, backtest, export, plan
from truedraw_audit.simulation import World

ROWS = build_rows(12_000)
METRICS = ["purchase", "click:guardrail=2%", "order_value=purchase/click"]


def compute_values(rows, weights=1.0):
    weights = weights * np.ones(len(rows))
    purchase, click = (np.average(rows[name], weights=weights) for name in ("purchase", "click"))
    return [purchase, click, purchase / click]


def list_values(metrics):
    return [metric.value.value for metric in metrics]


def test_every_segment_has_every_metric():
    (target,) = audit(ROWS, TARGET, metrics=METRICS, by="country").targets
    for segment, (country, rows) in zip(target.segments, ROWS.groupby("country"), strict=True):
        assert segment.name == country
        expected = compute_values(rows, rows.target_probability / rows.propensity)
        assert list_values(segment.metrics) == pytest.approx(expected)


def test_export_has_a_column_for_each_base_metric(tmp_path):
    metrics = ["click", Metric("purchase", name="value", denominator="click", path=build_events(ROWS, "purchase", 0))]
    export(ROWS.drop(columns="purchase"), tmp_path / "out.parquet", metrics=metrics)
    table = pd.read_parquet(tmp_path / "out.parquet").set_index("request_id").loc[ROWS.request_id]
    assert "reward" not in table
    assert np.array_equal(table[["click", "purchase"]], ROWS[["click", "purchase"]])


def test_export_rejects_a_metric_with_the_name_of_another_column(tmp_path):
    with pytest.raises(AuditError, match="already has a column 'context'"):
        export(ROWS[:200], tmp_path / "out.parquet", metrics="context=click", force=True)


def test_export_of_requests_ignores_the_configured_metrics(tmp_path):
    (tmp_path / "truedraw.toml").write_text('[[metric]]\nreward = "refund"\npath = "missing.csv"\n')
    result = export(ROWS[:200], tmp_path / "out.parquet", requests=True, config=tmp_path / "truedraw.toml")
    assert result.rows == 200


def test_exported_slates_give_the_same_values_of_every_metric(tmp_path):
    world = World(1, n=3_000, candidates=4, catalogue=4, click_rate=0.2)
    log = world.serve(PlackettLuce(1.5), slots=2, full_fraction=0.0)
    rows = pd.DataFrame(
        {
            "request_id": world.request_ids.repeat(2),
            "position": np.tile([0, 1], 3_000),
            "item": log.items.ravel(),
            "conditional_propensity": log.propensities.ravel(),
            "click": log.rewards.ravel(),
        }
    )
    # These name no item, so they belong to the whole slate.
    orders = pd.DataFrame({"request_id": world.request_ids[::4], "value": 5.0})
    target = PolicyTarget(PlackettLuce(2.0), world.scores_table())
    metrics = ["click", Metric("order", path=orders)]
    export(rows, tmp_path / "out.parquet", metrics=metrics)
    assert pd.read_parquet(tmp_path / "out.parquet").slate_order.sum() == orders.value.sum()
    original = audit(rows, target, metrics=metrics).targets[0].metrics
    exported = audit(tmp_path / "out.parquet", target, metrics=["click", "order"]).targets[0].metrics
    assert [metric.baseline_value for metric in original] == pytest.approx([log.rewards.sum() / 3_000, 5 / 4])
    assert list_values(exported) == pytest.approx(list_values(original))


def test_backtest_compares_each_metric_and_fails_on_any():
    control = build_rows(40_000)
    treatment = build_rows(40_000, seed=1, item_probabilities=(0.2, 0.8))
    result = backtest(control, TARGET, treatment_log=treatment, metrics=METRICS)
    assert [metric.outcome for metric in result.metrics] == ["agrees"] * 3
    assert [metric.observed.value for metric in result.metrics] == pytest.approx(compute_values(treatment))
    expected = compute_values(control, control.target_probability / control.propensity)
    assert [metric.estimate.value for metric in result.metrics] == pytest.approx(expected)

    # The treatment loses a quarter of its click events.
    treatment.loc[::4, "click"] = 0.0
    result = backtest(control, TARGET, treatment_log=treatment, metrics=METRICS)
    assert [metric.outcome for metric in result.metrics] == ["agrees", "disagrees", "disagrees"]
    assert (result.outcome, result.verdict) == ("disagrees", "fail")
    assert result.summary.startswith("click: ")
    assert "Observed change" in result.to_markdown()


def test_backtest_of_a_primary_ratio_has_it_in_the_main_fields():
    treatment = build_rows(6_000, seed=1, item_probabilities=(0.2, 0.8))
    result = backtest(ROWS, TARGET, treatment_log=treatment, metrics="purchase/click")
    assert result.treatment.mean_reward.value == pytest.approx(compute_values(treatment)[2])
    assert result.estimate == result.metrics[0].estimate


def compute_power(rewards, distance, decision_count):
    """The target's weights are 0.4 and 1.6, so the lift's variance is 0.6 squared times the reward's."""
    return NormalDist().cdf(distance * math.sqrt(decision_count) / (0.6 * rewards.std()) - 1.96)


@pytest.mark.parametrize(("tolerance", "limiting_metric"), [(0.006, "click"), (0.012, "purchase")])
def test_plan_sizes_the_primary_metric_and_the_guardrails_for_joint_power(tolerance, limiting_metric):
    guardrails = [Metric("click", guardrail=tolerance), "value=purchase/click:guardrail=2%"]
    result = plan(ROWS, TARGET, metrics=["purchase", *guardrails], lift="1.5%")
    (setting,) = result.settings
    purchase, click, value = compute_values(ROWS)
    powers = [
        compute_power(ROWS.purchase, 0.015 * purchase, setting.decisions),
        compute_power(ROWS.click, tolerance * click, setting.decisions),
        compute_power((ROWS.purchase - value * ROWS.click) / click, 0.02 * value, setting.decisions),
    ]
    assert math.prod(powers) == pytest.approx(0.8, abs=0.01)
    assert (result.metric, result.guardrails) == ("purchase", ["click", "value"])
    assert setting.limiting_metric == limiting_metric


def test_plan_needs_no_more_data_for_a_secondary_metric():
    sizes = [plan(ROWS, TARGET, metrics=names).settings[0].decisions for names in (["click"], ["click", "purchase"])]
    assert sizes[0] == sizes[1]


def test_plan_rejects_a_guardrail_that_no_data_can_pass():
    with pytest.raises(AuditError, match="raise its guardrail"):
        plan(ROWS, TARGET, metrics=["purchase", "click:guardrail=0%"])
