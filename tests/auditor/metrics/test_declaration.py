"""How `--metric`, `Metric` and `[[metric]]` become base metrics and definitions."""

import pytest

from tests.auditor.metrics.metric_logs import build_job
from truedraw_audit import AuditError, Metric
from truedraw_audit.core.metrics import MetricDefinition

METRICS = ["purchase:window=7d,merge=max", "click:guardrail=2%", "order_value=purchase/click"]


def describe_base_metrics(job):
    return [(metric.name, metric.reward_name, metric.window and metric.window.text) for metric in job.metrics]


def test_strings_objects_and_the_configuration_file_are_equivalent(tmp_path):
    config = tmp_path / "truedraw.toml"
    config.write_text(
        '[[metric]]\nreward = "purchase"\nwindow = "7d"\nmerge = "max"\n'
        '[[metric]]\nreward = "click"\nguardrail = "2%"\n'
        '[[metric]]\nname = "order_value"\nreward = "purchase"\ndenominator = "click"\n'
    )
    objects = [
        Metric("purchase", window="7d", merge="max"),
        Metric("click", guardrail=0.02),
        Metric("purchase", denominator="click", name="order_value"),
    ]
    for options in {"metrics": METRICS}, {"metrics": objects}, {"config": config}:
        job = build_job("log", **options)
        assert describe_base_metrics(job) == [("purchase", "purchase", "7d"), ("click", "click", None)]
        assert job.metric_definitions == (
            MetricDefinition("purchase", 0),
            MetricDefinition("click", 1, guardrail=0.02),
            MetricDefinition("order_value", 0, 1),
        )
        assert list(job.options.metrics) == METRICS


def test_arguments_replace_the_metrics_of_the_configuration_file(tmp_path):
    config = tmp_path / "truedraw.toml"
    config.write_text('[[metric]]\nreward = "refund"\npath = "refunds.csv"\nlower-is-better = true\n')
    job = build_job("log", config=config)
    assert job.metric_files[0].location == str(tmp_path / "refunds.csv")
    assert job.options.lower_is_better
    for options in {"metrics": "click"}, {"reward_name": "click"}:
        assert describe_base_metrics(build_job("log", config=config, **options)) == [("click", "click", None)]


def test_ratio_parts_use_declared_metrics_or_else_the_keys_of_the_ratio():
    job = build_job("log", metrics=["value=revenue/click:window=1h", "revenue=purchase:window=7d"])
    assert describe_base_metrics(job) == [("revenue", "purchase", "7d"), ("click", "click", "1h")]
    assert job.metric_definitions == (MetricDefinition("value", 0, 1), MetricDefinition("revenue", 0))


def test_equal_base_metrics_are_shared_and_others_get_distinct_names():
    job = build_job("log", metrics=["a=x/y:window=1d", "b=y/x:window=24h", "c=x/y:window=2d"])
    assert [metric.name for metric in job.metrics] == ["x", "y", "c.x", "c.y"]
    assert [definition.base_metrics for definition in job.metric_definitions] == [(0, 1), (1, 0), (2, 3)]


def test_reward_options_are_the_defaults_of_each_metric():
    job = build_job("log", metrics=["a", "b:window=1h,merge=sum"], reward_window="7d", reward_merge="max")
    assert [(metric.window.text, metric.merge) for metric in job.metrics] == [("7d", "max"), ("1h", "sum")]


def test_a_path_may_contain_commas_and_is_recorded_without_credentials():
    job = build_job("log", metrics="a:path=https://user:secret@example.com/day=1,2/a.csv,lower_is_better")
    assert job.metric_files[0].location == "https://user:secret@example.com/day=1,2/a.csv"
    assert job.metric_definitions[0].lower_is_better
    assert "secret" not in job.options.model_dump_json()


@pytest.mark.parametrize(
    ("metrics", "options", "message"),
    [
        (["a:guardrail=2%"], {}, "primary one, and can't be a guardrail"),
        (["a", "a:window=1d"], {}, "'a' is used twice"),
        (["a:windows=1d"], {}, "unknown key 'windows'"),
        (["a", "b:guardrail=2"], {}, "guardrail needs a percent sign, as in 2%"),
        (["a", "b:guardrail=0.5"], {}, "guardrail needs a percent sign"),
        (["a", "b:guardrail=-2%"], {}, "guardrail must not be negative"),
        (["a", "b:guardrail=100%"], {}, "below 100%"),
        (["a:window=7"], {}, "window must be a positive duration"),
        (["a:merge=mean"], {}, "merge must be one of sum, max, first, got 'mean'"),
        (["a:window=1d,window=2d"], {}, "give window once"),
        (["a/b/c"], {}, "expected .NAME=.REWARD"),
        ([3], {}, "must be a string or a Metric"),
        (["a/a"], {}, "the same reward"),
        (["r=a/b", "s=r/b"], {}, "'r' is a ratio"),
        (["x=a:window=1d", "y=a:window=2d", "a/b"], {}, "both 'x' and 'y'"),
        (["a", "b", "a/b:window=1d"], {}, "window has no effect"),
        (["a"], {"reward_name": "a"}, "--reward-name is the short form"),
        (["a", "b"], {"lower_is_better": True}, "would reverse all 2 metrics"),
        (["a:path=a.csv"], {"rewards": "b.csv"}, "--rewards would not be read"),
    ],
)
def test_invalid_metrics_are_errors(metrics, options, message):
    with pytest.raises(AuditError, match=message):
        build_job("log", metrics=metrics, **options)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[metric]\nreward = "a"', r"write \[\[metric\]\]"),
        ('[[metric]]\nname = "a"', "reward is required"),
        ('[[metric]]\nreward = "a"\nguardrails = "2%"', "unknown key 'guardrails'"),
    ],
)
def test_invalid_metric_tables_name_the_file(tmp_path, text, message):
    (tmp_path / "truedraw.toml").write_text(text)
    with pytest.raises(AuditError, match=f"truedraw.toml: .*{message}"):
        build_job("log", config=tmp_path / "truedraw.toml")
