"""`exploration`: the logging policy explored too little, whatever the target."""

from collections.abc import Iterator

from truedraw_audit.aggregates.exploration import ExplorationAggregator, ExplorationState
from truedraw_audit.checks.base import Check, CheckResult, Thresholds, combine_results
from truedraw_audit.checks.planning_advice import LOG_SCORES_STEP, can_plan
from truedraw_audit.core.formatting import format_count, format_number, format_percent
from truedraw_audit.diagnostics.exploration import estimate_unsupported_fraction
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.diagnostics.propensity_kind import find_propensity_kind

_REMEDIATION = "Run truedraw plan to choose an epsilon or a temperature."


def check_log(results: PassResults, thresholds: Thresholds) -> CheckResult:
    state = results[ExplorationAggregator()]
    if state is None or not state.row_count:
        return CheckResult("skipped", "No decision drew an item.")
    if state.deterministic_count == state.row_count:
        text = "Every propensity is 1: the logging policy never explored, so the log supports no other policy."
        next_step = _REMEDIATION if can_plan(results) else LOG_SCORES_STEP
        return CheckResult("fail", text, value=1.0, cause="deterministic", next_step=next_step)
    min_propensity, _ = state.min_propensity_rows.rows[0]
    text = f"The logging policy explored; the smallest propensity is {format_number(min_propensity)}."
    return combine_results(_iter_warnings(results, state, thresholds), CheckResult("pass", text, value=min_propensity))


def _iter_warnings(results: PassResults, state: ExplorationState, thresholds: Thresholds) -> Iterator[CheckResult]:
    if state.unit_propensity_count:
        fraction = state.unit_propensity_count / state.row_count
        yield CheckResult(
            "warn",
            f"{format_count(state.unit_propensity_count, results.unit)} ({format_percent(fraction)}) had propensity 1 "
            "among several candidates.",
            value=fraction,
            examples=results.locate(state.unit_propensity_examples.locations),
            cause="certain",
            next_step=(
                "Those rows support only the logged item; select the exploring traffic with --where, by a field set "
                "before the draw."
            ),
        )
    if (fraction := state.nearly_uniform_count / state.row_count) > 0.5:
        yield CheckResult(
            "warn",
            f"The logging policy was nearly uniform on {format_percent(fraction)} of decisions although their scores "
            "differ, so it ignores the model.",
            value=fraction,
            threshold=0.5,
            cause="nearly-uniform",
            next_step='Lower the temperature, or use transform="log" for click probabilities.',
        )
    # Conditional propensities in flat rows give the same shortfall, and `propensity-calibration` reports those.
    fraction = 0.0 if find_propensity_kind(results) else estimate_unsupported_fraction(state)
    if fraction > thresholds["shortfall"]:
        text = f"{format_percent(fraction)} of the eligible items are never or almost never drawn"
        yield CheckResult(
            "warn",
            f"At least {text}, or the logged propensities are too high." if state.uniform_weights else f"About {text}.",
            value=fraction,
            threshold=thresholds["shortfall"],
            cause="shortfall",
            next_step="Targets that favour those items can't be evaluated; an epsilon floor supports them all.",
        )
    min_propensity, location = state.min_propensity_rows.rows[0]
    if min_propensity < (threshold := thresholds["smallest"] / results.evaluation_plan.row_count):
        yield CheckResult(
            "warn",
            f"The smallest propensity, {format_number(min_propensity)}, is improbably small for a log of this size.",
            value=min_propensity,
            threshold=threshold,
            examples=results.locate([location]),
            cause="tiny-propensity",
            next_step="That row can outweigh all the others; an epsilon floor prevents it.",
        )


CHECK = Check(
    "exploration",
    "coverage",
    purpose="Measures how much the logging policy explored, whatever the target.",
    rule=(
        "It fails if every propensity is 1. It warns on a propensity of 1 among several candidates; on a softmax that "
        "is nearly uniform although its scores differ; where over {shortfall:.0%} of the eligible items are "
        "unsupported, by full records or by the mean of 1/(K p); and on a propensity below {smallest} divided by the "
        "row count."
    ),
    causes="A greedy ranker, a temperature that doesn't suit the scale of the scores, or explore_top.",
    remediation=_REMEDIATION,
    thresholds={"shortfall": 0.01, "smallest": 0.02},
    check_log=check_log,
    list_log_aggregators=lambda results: [ExplorationAggregator()],
)
