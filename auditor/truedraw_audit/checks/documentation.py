"""The checks' own explanations, as `truedraw explain` and the manual give them."""

from truedraw_audit.checks import CHECKS
from truedraw_audit.checks.base import Check

_QUESTIONS = {
    "validity": "Is the log truthful?",
    "coverage": "Does it cover the target?",
    "sample_size": "Is there enough of it?",
    "informational": "What else should you know?",
    "backtest": "Is a backtest a fair comparison?",
}
_INTRODUCTION = """\
# The checks

<!-- Made by `truedraw explain --markdown`. Edit the check, not this page. -->

`truedraw explain CODE` prints any of these. A check passes, warns or fails; one that lacks its fields is skipped, and
says what to log. [Auditing a log](auditing.md#settings) shows how to change a threshold or ignore a check.
"""


def group_explanations() -> dict[str, dict[str, dict[str, str]]]:
    """Under each question, the explanation of each code, by heading."""
    return {
        text: {code: _explanation(check) for code, check in CHECKS.items() if check.category == key}
        for key, text in _QUESTIONS.items()
    }


def _explanation(check: Check) -> dict[str, str]:
    parts = {
        "Purpose": check.purpose,
        "Rule": check.rule.format_map(check.thresholds),
        "Usual causes": check.causes,
        "Remedy": check.remediation,
        "Thresholds": ", ".join(f"{name} = {value:g}" for name, value in check.thresholds.items()),
    }
    return {heading: text for heading, text in parts.items() if text}


def render_page() -> str:
    blocks = [_INTRODUCTION]
    for question, checks in group_explanations().items():
        blocks.append(f"## {question}\n")
        for code, explanation in checks.items():
            blocks.append(f"### {code}\n")
            blocks.append("".join(f"- **{heading}.** {text}\n" for heading, text in explanation.items()))
    return "\n".join(blocks)
