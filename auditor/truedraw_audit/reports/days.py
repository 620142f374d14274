"""The table of days."""

from collections.abc import Sequence

from truedraw_audit.core.formatting import format_number, format_percent
from truedraw_audit.reports.blocks import Block, Cell, Paragraph, Row, Section, build_table
from truedraw_audit.reports.log_models import DayReport

_MAX_LISTED_DAYS = 31


def build_days_section(days: Sequence[DayReport], *, verbose: bool) -> Section:
    """Show the last `_MAX_LISTED_DAYS` days, or all if `verbose` is true."""
    if not days:
        return Section("days", "Days", [])
    listed_days = days if verbose else days[-_MAX_LISTED_DAYS:]
    blocks: list[Block] = [build_table([_build_row(day) for day in listed_days])]
    notes = ["Changes are against comparable earlier days."]
    if len(listed_days) < len(days):
        notes.append(f"--verbose lists all {len(days):,} days.")
    notes += [f"On {days[-1].day}, {code} was skipped. {reason}" for code, reason in days[-1].skipped.items()]
    blocks.append(Paragraph(" ".join(notes), style="skipped"))
    return Section("days", "Days", blocks)


def _build_row(day: DayReport) -> Row:
    codes = dict.fromkeys(finding.code for finding in day.findings)
    return {
        "Day": f"{day.day:%Y-%m-%d %a}",
        "Verdict": Cell(day.verdict, day.verdict),
        "Rows": f"{day.rows:,}",
        "Volume change": _format_change(day.volume_change),
        "Mean reward": format_number(day.mean_reward, precise=True),
        "Reward change": _format_change(day.reward_change),
        "Findings": ", ".join([*codes, *([f"accepted: {day.accepted}"] if day.accepted else [])]),
    }


def _format_change(change: float | None) -> str:
    # Rounded first, so that a change that is too small to show has no sign.
    return "" if change is None else format_percent(round(change, 3), signed=True)
