"""Backtests a log of slates under each weighting, and recommends the one to declare."""

from collections.abc import Callable, Sequence

from truedraw_audit.aggregates.weightings import Weighting, list_weightings_by_assumption
from truedraw_audit.assessment.evaluator import Evaluator
from truedraw_audit.assessment.findings import find_first_failure, has_validity_failure
from truedraw_audit.commands.backtest.result import Backtest, WeightingBacktest
from truedraw_audit.core.formatting import format_list
from truedraw_audit.diagnostics.slates import can_apply_weighting


def compare_weightings(
    backtest: Backtest, evaluator: Evaluator, run_backtest: Callable[[Evaluator], Backtest]
) -> Backtest:
    """Return `backtest` with the outcome of every applicable weighting. Its own outcome and verdict are unchanged.

    Args:
        backtest: The result under the user's options.
        evaluator: Holds the control's log.
        run_backtest: Compares the arms under the weighting in an evaluator's options.
    """
    results = evaluator.results
    has_invalid_arm = has_validity_failure(backtest.control.findings) or find_first_failure(backtest.treatment.findings)
    if results.evaluation_plan.slot_count == 1 or has_invalid_arm:
        return backtest
    rows = [
        _summarize_backtest(
            weighting,
            backtest
            if weighting.name == results.options.weighting
            else run_backtest(evaluator.with_weighting(weighting.name)),
        )
        for weighting in list_weightings_by_assumption()
        if can_apply_weighting(results, weighting)
    ]
    # A finding about both arms means that they differ in more than the policy.
    recommended = None if backtest.findings else _select_weighting(rows)
    backtest = backtest.with_fields(weightings=rows, recommended_weighting=recommended and recommended.name)
    if recommended is None:
        return backtest
    next_step = (
        f"Declare --weighting {recommended.name} for targets like this one: it predicted this test, and assumes that "
        f"{recommended.assumption}."
    )
    if recommended.name == results.options.weighting:
        next_step = f"Keep --weighting {recommended.name} for targets like this one: it predicted this test."
    if rejected_names := [row.name for row in rows if row.outcome == "disagrees"]:
        next_step += f" Don't declare {format_list(rejected_names)}."
    return backtest.with_fields(next_step=next_step)


def _summarize_backtest(weighting: Weighting, backtest: Backtest) -> WeightingBacktest:
    row = WeightingBacktest(name=weighting.name, assumption=weighting.assumption, outcome=backtest.outcome)
    if backtest.outcome is None:
        failure = find_first_failure(backtest.control.findings)
        return row.with_fields(failed_check=failure and failure.code)
    return row.with_fields(
        estimated_lift=backtest.estimated_lift,
        observed_lift=backtest.observed_lift,
        control_value=control_mean.value if (control_mean := backtest.control.mean_reward) else None,
        gap=backtest.gap,
        detectable_error=backtest.detectable_error,
        is_confirmed=backtest.outcome == "agrees" and _can_detect_wrong_lift(backtest),
    )


def _can_detect_wrong_lift(backtest: Backtest) -> bool:
    """Whether the observed lift is significant, and an error of its size would probably have been detected.

    Otherwise any weighting could agree, as all do in an A/A test.
    """
    lift = backtest.observed_lift
    observed = backtest.treatment.mean_reward
    if not (lift and lift.value and lift.low and lift.high and observed and observed.value):
        return False
    return lift.low * lift.high > 0 and (backtest.detectable_error or 1) * abs(observed.value) < abs(lift.value)


def _select_weighting(rows: Sequence[WeightingBacktest]) -> WeightingBacktest | None:
    """Return the confirmed click model that needs the least data. `rows` start with the weakest assumption."""
    selected = None
    for row in rows:
        # Each assumption implies those before it, so it is refuted with them.
        if row.outcome == "disagrees":
            break
        if row.is_confirmed and row.assumption:
            selected = row
    return selected
