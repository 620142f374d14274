"""The parts of a result that `volume-drop` and `reward-drop` share."""

from collections.abc import Sequence

from truedraw_audit.checks.base import CheckResult
from truedraw_audit.core.formatting import format_count, format_list, format_percent, truncate_text
from truedraw_audit.diagnostics.daily_traffic import DayTraffic, Deviation, LabelChange

ACCEPTANCE_ADVICE = (
    "If it is expected, run truedraw monitor once with --holiday {day} for a single day, or with --known-change {day} "
    "to restart the baseline."
)
NO_COMPARABLE_DAY = CheckResult("skipped", "The baseline has no comparable day: weekdays and weekends are separate.")
_MAX_NAMED_LABELS = 3


def build_short_baseline_result(day_count: int, min_day_count: float) -> CheckResult:
    return CheckResult("skipped", f"The baseline has {format_count(day_count, 'day')}, and needs {min_day_count:g}.")


def describe_deviation(day: DayTraffic, deviation: Deviation, expected_text: str) -> str:
    comparable_days = format_count(deviation.comparable_day_count, "weekend day" if day.is_weekend else "weekday")
    return f"{format_percent(deviation.relative_change, signed=True)} against {expected_text} on {comparable_days}"


def build_drop_result(
    day: DayTraffic, text: str, deviation: Deviation, label_changes: Sequence[LabelChange], remediation: str
) -> CheckResult:
    """Return the failure of `day`. Its cause is the kind of the first of `label_changes`."""
    first_change = next(iter(label_changes), None)
    explanations = list(map(_describe_label_change, label_changes))
    if day.labels and not explanations:
        explanations.append("No model version or host explains it.")
    return CheckResult(
        "fail",
        " ".join([text, *explanations]),
        value=deviation.relative_change,
        examples=list(first_change.changes)[:_MAX_NAMED_LABELS] if first_change else (),
        cause=first_change.kind.replace("_", "-") if first_change else "all-traffic",
        next_step=f"{remediation} {ACCEPTANCE_ADVICE.format(day=day.day)}",
    )


def _describe_label_change(label_change: LabelChange) -> str:
    labels = [
        f"{truncate_text(label, 40)} ({format_percent(change, signed=True)})"
        for label, change in label_change.changes.items()
    ]
    text = f"The change is in {label_change.kind.replace('_', ' ')} {format_list(labels, _MAX_NAMED_LABELS)}"
    if label_change.other_change is None:
        return f"{text}, new since the last day of the baseline."
    return f"{text}; the others changed by {format_percent(label_change.other_change, signed=True)}."
