"""`overrides`: the served list differs from the draw."""

from truedraw_audit.checks.base import Check, CheckResult, Thresholds
from truedraw_audit.core.formatting import format_count, format_percent
from truedraw_audit.diagnostics.overrides import compute_reordered_fraction
from truedraw_audit.diagnostics.pass_results import PassResults

_NEXT_STEP = "The estimates hold only if the same downstream rules will apply to the target."


def check_log(results: PassResults, thresholds: Thresholds) -> CheckResult:
    if results.format != "records":
        text = "This format doesn't record changes after the draw."
        return CheckResult("skipped", text, next_step="Log served records to enable this.")
    changed = results.profile.flag_counts.get_total("overrides", "changed")
    if not changed.row_count:
        text = "No served record differs from its draw. A change without a served record can't be detected."
        return CheckResult("pass", text, value=0.0)
    fraction = changed.row_count / results.decisions.row_count
    text = f"{format_count(changed.row_count, 'decision')} ({format_percent(fraction)}) had the draw changed downstream"
    if reordered_fraction := compute_reordered_fraction(results):
        text += f"; {format_percent(reordered_fraction)} were reordered or gained an item"
    examples = results.locate(changed.examples.locations)
    return CheckResult("warn", f"{text}.", value=fraction, examples=examples, cause="changed", next_step=_NEXT_STEP)


CHECK = Check(
    "overrides",
    "informational",
    purpose=(
        "Counts decisions whose served list differs from the draw. The draw keeps its propensity, and a reward is "
        "attributed to the slot where its item was drawn."
    ),
    rule=(
        "Any override warns. Where over {whole-slate:.0%} of slates were reordered or gained an item, whole-slate "
        "weights are used."
    ),
    causes="Business rules, de-duplication, stock or budget filters, or a fallback after the ranker.",
    remediation=f"{_NEXT_STEP} Where you can, apply such rules before the draw, as scores of -inf or pinned slots.",
    thresholds={"whole-slate": 0.01},
    check_log=check_log,
)
