"""Synthetic reports that set every field, for testing each output format."""

from datetime import UTC, datetime, timedelta

import pytest

from truedraw_audit.reports import Report

START_TIME = datetime(2025, 3, 3, tzinfo=UTC)


def build_estimate(value, half_width=0.004):
    return {"value": value, "low": value - half_width, "high": value + half_width}


def build_target(name, value, log_text, **fields):
    weights = {"ess": 4240.4, "mean": 1.003, "max": 33.3, "events": 212.0}
    lift = build_estimate(value - 0.05)
    comparison = {"baseline": log_text, "lift": build_estimate(value - 0.09), "conclusion": "worse"}
    segment = {"rows": 5_000, "verdict": "pass", "reason": None, "mean_reward": 0.05, "weights": weights}
    segment_estimates = {"estimate": build_estimate(value), "lift": lift, "conclusion": "better"}
    return {
        "name": name,
        "verdict": "warn",
        "findings": [{"code": "coverage", "status": "pass", "message": "The log covers all of the target."}],
        "assumptions": [f"It re-ranks the candidates of {log_text}."],
        "weighting": "prefix",
        "weights": weights,
        "unsupported_mass": 0.0,
        "headline": "snips",
        "estimates": {
            "dm": {"value": value, "flags": ["extrapolating"]},
            "ips": build_estimate(value),
            "snips": build_estimate(value),
        },
        "baseline_value": 0.05,
        "lift": lift,
        "conclusion": "better" if value > 0.05 else "worse",
        "against_best": comparison,
        "against_greedy": comparison,
        "slots": [{"slot": 0, "logged": 0.05, "value": value, "ess": 4240.4}],
        "segments": [
            {"name": log_text, **segment, **segment_estimates},
            {"name": "JP", **segment, **segment_estimates},
        ],
        "checklist": [
            {
                "name": "ess",
                "rule": "ESS at least 10% of n",
                "value": 0.424,
                "holds": True,
                "code": "effective-sample-size",
                "status": "pass",
            }
        ],
        "evidence": {
            "weight_histogram": [
                {"low": 2.0**exponent, "high": 2.0 ** (exponent + 1), "rows": 4 ** (5 - abs(exponent))}
                for exponent in range(-3, 5)
            ],
            "clip_curve": [{"clip": clip, "value": value, "clipped_mass": 0.0} for clip in (5.0, 10.0, None)],
            "uncovered_items": [{"item": log_text, "mass": 0.08, "unsupported": True}],
        },
    } | fields


@pytest.fixture(scope="session")
def build_report():
    """Two targets pass and one, of value 0.0777, fails. `log_text` fills each field that can hold a log's text."""

    def build_report(log_text="DE", **options):
        coverage_failure = {"code": "coverage", "status": "fail", "message": f"8% is on {log_text}, never shown."}
        failed_fields = {
            "verdict": "fail",
            "findings": [coverage_failure],
            "bounds": {"low": 0.03, "high": 0.15, "break_even": 0.02},
        }
        data = {
            "tool_version": "0.1.0",
            "verdict": "fail",
            "summary": f"The log has no support for {log_text}.",
            "next_step": f"Explore {log_text} first.",
            "options": {"by": log_text, **options},
            "log": {
                "source": log_text,
                "rows": 10_000,
                "set_aside": 3,
                "mean_reward": 0.05,
                "unit": "decision",
                "surface": log_text,
                "first": START_TIME,
                "last": START_TIME + timedelta(days=7),
                "notes": [log_text],
            },
            "findings": [
                {"code": "duplicates", "status": "pass", "message": "No decision appears twice."},
                {
                    "code": "unreadable-rows",
                    "status": "warn",
                    "message": "3 rows are truncated.",
                    "examples": [f"{log_text}:812"],
                },
                {
                    "code": "lost-records",
                    "status": "skipped",
                    "message": "There is no seq. Log it.",
                    "next_step": "Log it.",
                },
            ],
            "targets": [
                build_target("uniform", 0.0312, log_text, rank=2),
                build_target("broken", 0.0777, log_text, **failed_fields),
                build_target(f"new {log_text}", 0.0654, log_text, rank=1),
            ],
            "model": {"name": log_text, "relative_error": 0.98},
            "evidence": {
                "timeline": [
                    {"start": START_TIME + timedelta(days=day), "rows": 1_400, "mean_reward": 0.05} for day in range(7)
                ],
                "frequencies": [
                    {"group": "rank 1", "observed": 5_020.0, "expected": 5_000.0, "deviation": 50.0},
                    {"group": log_text, "observed": 700.0, "expected": 400.0, "deviation": 20.0},
                ],
            },
        }
        return Report.model_validate(data)

    return build_report


def build_metric(name, role, baseline_value, relative_lift, **fields):
    return {
        "name": name,
        "role": role,
        "value": build_estimate(baseline_value * (1 + relative_lift)),
        "baseline_value": baseline_value,
        "lift": build_estimate(baseline_value * relative_lift, 0.05 * baseline_value),
        "relative_lift": build_estimate(relative_lift, 0.05),
        "conclusion": "cannot-tell" if abs(relative_lift) < 0.05 else "better" if relative_lift > 0 else "worse",
    } | fields


def build_metrics(guardrail_name, click_lift, revenue_lift, guardrail):
    parts = [
        {"name": guardrail_name, "relative_lift": build_estimate(revenue_lift, 0.05)},
        {"name": "click", "relative_lift": build_estimate(click_lift, 0.05)},
    ]
    return [
        build_metric("click", "primary", 0.05, click_lift),
        build_metric(guardrail_name, "guardrail", 2.0, revenue_lift, tolerance=0.02, guardrail=guardrail),
        build_metric("order_value", "secondary", 40.0, (1 + revenue_lift) / (1 + click_lift) - 1, parts=parts),
    ]


@pytest.fixture(scope="session")
def build_metrics_report(build_report):
    """A valid log with three metrics. Each target gains clicks, and its guardrail determines its recommendation."""

    def build_metrics_report(names=("cheap", "new", "unsure"), log_text="revenue", **target_fields):
        outcomes = {
            "cheap": (0.40, -0.30, "fail", "reject"),
            "new": (0.24, 0.22, "pass", "test"),
            "unsure": (0.10, -0.01, "cannot-tell", "cannot-tell"),
        }
        targets = []
        for rank, name in enumerate(names, 1):
            click_lift, revenue_lift, guardrail, recommendation = outcomes[name]
            metrics = build_metrics(log_text, click_lift, revenue_lift, guardrail)
            target = build_target(name, 0.05 * (1 + click_lift), "DE", verdict="pass", rank=rank, metrics=metrics)
            for segment in target["segments"]:
                segment["metrics"] = metrics
            targets.append(target | {"recommendation": recommendation} | target_fields)
        data = build_report().model_dump() | {
            "title": f"Experiment on {log_text}",
            "verdict": "pass",
            "summary": "The summary.",
            "next_step": "The next step.",
            "findings": [{"code": "reward-join", "status": "pass", "message": "All joined.", "metric": log_text}],
            "targets": targets,
        }
        return Report.model_validate(data)

    return build_metrics_report


@pytest.fixture(scope="session")
def injection_string():
    return '</svg><img src=x id="pwned">$\\frac{$ [red]x[/red] \x1b[2J\u202e|*b* [l](http://x.test) @team 日本\n# h'
