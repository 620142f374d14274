"""Calibration of a flat log's slates, whose propensities must be marginal unless they are declared conditional."""

from truedraw_audit.checks.base import CheckResult
from truedraw_audit.core.formatting import format_number
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.diagnostics.propensity_kind import find_propensity_kind

_REQUIREMENT = "A flat row needs the marginal probability of its item at its position."
_MARGINAL_STEP = (
    "If another column has that, such as obp's pscore_item_position, pass it with --column propensity=NAME."
)


def check_propensity_kind(results: PassResults) -> CheckResult | None:
    """Return a failure if the propensities are conditional or joint."""
    if (diagnosis := find_propensity_kind(results)) is None:
        return None
    statistic = format_number(diagnosis.statistic)
    if diagnosis.kind == "conditional":
        cause = "conditional"
        text = (
            f"The propensities are conditional on the earlier slots of their request: the mean of 1/p falls by "
            f"{statistic} from one position to the next, as one item fewer remains."
        )
        columns = {role: names[0] for role, names in results.column_usage.columns_by_role.items()}
        flags = f"--column conditional_propensity={columns['propensity']}"
        if columns.get("position", "position") not in ("position", "slot", *results.options.columns.values()):
            flags += f" --column position={columns['position']}"
        next_step = f"Pass {flags} to audit each request as a slate."
    else:
        cause = "joint"
        is_prefix = diagnosis.kind == "prefix"
        text = (
            f"The propensities are joint probabilities of "
            f"{'each slot and all earlier ones' if is_prefix else 'whole slates'}: "
            f"they {'never rise' if is_prefix else 'are equal'} within a request, and the mean of 1/p is at least "
            f"{statistic}, though there are at most {int(diagnosis.marginal_value):,} items."
        )
        source = (
            "divide each by the one before it" if is_prefix else "log each slot's probability given the earlier slots"
        )
        next_step = f"{_MARGINAL_STEP} Otherwise {source}, and pass that with --column conditional_propensity=NAME."
    return CheckResult(
        "fail",
        f"{text} {_REQUIREMENT}",
        value=diagnosis.statistic,
        threshold=diagnosis.marginal_value,
        cause=cause,
        next_step=next_step,
    )
