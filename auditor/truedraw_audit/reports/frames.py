"""DataFrames of a report. Their columns and dtypes are the same for every report."""

import pandas as pd

from truedraw_audit.reports.metric_results import get_recommendation, list_metric_results
from truedraw_audit.reports.models import Finding
from truedraw_audit.reports.report import Report
from truedraw_audit.reports.withholding import is_forced, list_displayed_targets

_VALUE_COLUMNS = ("value", "low", "high")
_LIFT_COLUMNS = ("lift", "lift_low", "lift_high")
_ESTIMATE_COLUMNS = [
    "target",
    "estimator",
    "headline",
    *_VALUE_COLUMNS,
    "baseline",
    *_LIFT_COLUMNS,
    "conclusion",
    "verdict",
    "forced",
    "flags",
]
_ESTIMATE_DTYPES = dict.fromkeys(_VALUE_COLUMNS + _LIFT_COLUMNS, "float") | {"headline": "bool", "forced": "bool"}
_RELATIVE_LIFT_COLUMNS = ("relative_lift", "relative_lift_low", "relative_lift_high")
_METRIC_NUMBER_COLUMNS = (*_VALUE_COLUMNS, "baseline_value", *_LIFT_COLUMNS, *_RELATIVE_LIFT_COLUMNS, "tolerance")
_METRIC_COLUMNS = [
    "target",
    "metric",
    "role",
    *_METRIC_NUMBER_COLUMNS,
    "conclusion",
    "guardrail",
    "recommendation",
    "condition",
    "forced",
]


def build_findings_frame(report: Report) -> pd.DataFrame:
    rows = [{"target": None} | finding.model_dump() for finding in report.findings]
    for target in list_displayed_targets(report):
        rows += [{"target": target.name} | finding.model_dump() for finding in target.findings]
    frame = pd.DataFrame(rows, columns=["target", *Finding.model_fields])
    return frame.astype({"value": float, "threshold": float})


def build_estimates_frame(report: Report) -> pd.DataFrame:
    rows = []
    for target in list_displayed_targets(report):
        for name, estimate in (target.estimates or {}).items():
            is_primary = name == target.headline
            row = estimate.model_dump() | {
                "target": target.name,
                "estimator": name,
                "headline": is_primary,
                "verdict": target.verdict,
                "forced": is_forced(target),
            }
            if is_primary:
                row |= {"baseline": target.baseline, "conclusion": target.conclusion}
            if is_primary and target.lift:
                row |= {"lift": target.lift.value, "lift_low": target.lift.low, "lift_high": target.lift.high}
            rows.append(row)
    return pd.DataFrame(rows, columns=_ESTIMATE_COLUMNS).astype(_ESTIMATE_DTYPES)


def build_metrics_frame(report: Report) -> pd.DataFrame:
    rows = []
    for target in list_displayed_targets(report):
        for metric in list_metric_results(report, target):
            row = metric.model_dump(include={"role", "baseline_value", "tolerance", "conclusion", "guardrail"})
            row |= {
                "target": target.name,
                "metric": metric.name,
                "recommendation": get_recommendation(target),
                "condition": target.condition,
                "forced": is_forced(target),
            }
            for columns, estimate in (
                (_VALUE_COLUMNS, metric.value),
                (_LIFT_COLUMNS, metric.lift),
                (_RELATIVE_LIFT_COLUMNS, metric.relative_lift),
            ):
                if estimate:
                    row.update(zip(columns, (estimate.value, estimate.low, estimate.high), strict=True))
            rows.append(row)
    dtypes = dict.fromkeys(_METRIC_NUMBER_COLUMNS, "float") | {"forced": "bool"}
    return pd.DataFrame(rows, columns=_METRIC_COLUMNS).astype(dtypes)
