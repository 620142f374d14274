"""Text that several sections or output formats share."""

from typing import TYPE_CHECKING

from truedraw_audit.reports.blocks import Cell
from truedraw_audit.reports.models import Conclusion

if TYPE_CHECKING:
    from truedraw_audit.reports.report import Report

AB_TEST_NOTICE = "An audit does not replace an A/B test: use these results to choose what to test."
ASSUMPTIONS_TITLE = "Assumptions that no check can verify"
NEXT_STEP = "Next step"
WITHHELD = "withheld"

VERDICT_TITLES = {"pass": "The audit passed", "warn": "The audit passed with warnings", "fail": "The audit failed"}
FLAG_DESCRIPTIONS = {
    "outside-reward-range": "is outside the range of the logged rewards",
    "extrapolating": "is extrapolating",
}

# Shown on the HTML page, whose reader may never have run an audit.
GLOSSARY = {
    "Logging policy": "the policy that ran in production and wrote the log.",
    "Target": "a policy that might replace it. Its value, or expected reward, is estimated from the log alone.",
    "Reward": "the measured outcome, such as a click or revenue.",
    "Metric": "the mean of a reward, or the ratio of two means. The primary metric is the one to improve.",
    "Guardrail": "a metric that must not get worse by more than its limit. A target that fails one is rejected.",
    "Lift": "the target's value minus the baseline's. The default baseline is the logging policy.",
    "Propensity": "the probability that the logging policy gave to the item it showed. Estimates need correct ones.",
    "Importance weight": "the target's probability of a logged item, divided by the propensity.",
    "Effective sample": "the size of an online test of the target that would be about as precise as this log.",
    "Effective events": "the number of rewarded events, such as clicks, in that test.",
    "Unsupported": "the fraction of the target's choices that the logging policy never or almost never makes.",
    "Conditional": "valid only under a click model, an assumption about how the slots of a page affect each other.",
    "Inconclusive": "the log does not establish whether the target is better or worse than the baseline.",
}

_ESTIMATOR_LABELS = {
    "dm": "DM",
    "ips": "IPS",
    "clipped_ips": "Clipped IPS",
    "snips": "SNIPS",
    "dr": "DR",
    "sndr": "SNDR",
    "position_based": "Position-based",
}
_CONCLUSION_CELLS = {
    "better": Cell("better", "pass"),
    "worse": Cell("worse", "fail"),
    "cannot-tell": Cell("inconclusive"),
}


def get_conclusion_cell(conclusion: Conclusion | None) -> Cell:
    return _CONCLUSION_CELLS[conclusion] if conclusion else Cell("")


def get_estimator_label(name: str) -> str:
    return _ESTIMATOR_LABELS.get(name, name)


def get_baseline_label(report: Report) -> str:
    name = report.targets[0].baseline if report.targets else "logger"
    return "the logging policy" if name == "logger" else name


def format_level(level: float) -> str:
    """Format a configured fraction, such as a confidence level, as an unrounded percentage."""
    return f"{100 * level:g}%"
