"""`model-extrapolation`: a target's mass on items for which the reward model has little data."""

from typing import Any

from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.prediction_error import PredictionErrorAggregator
from truedraw_audit.aggregates.weighted_batch import Estimand
from truedraw_audit.checks.base import Check, CheckedTarget, CheckResult, Thresholds
from truedraw_audit.checks.exclusions import grade_unreadable_rows
from truedraw_audit.core.formatting import format_count, format_percent
from truedraw_audit.diagnostics.coverage import MIN_ITEM_ROWS, get_rare_item_aggregator
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.reward_models.request_predictions import PREDICTIONS_ROLE


def list_target_aggregators(results: PassResults, estimand: Estimand) -> list[Aggregator[Any]]:
    aggregators: list[Aggregator[Any]] = [get_rare_item_aggregator(estimand)]
    if estimand.uses_model:
        aggregators.append(PredictionErrorAggregator())
    return aggregators


def check_target(results: PassResults, target: CheckedTarget, thresholds: Thresholds) -> CheckResult:
    if not (weighting := target.estimand.weighting).has_standard_estimators:
        return CheckResult("skipped", f"{weighting.name.capitalize()} weights use no reward model.")
    rare_items = results[get_rare_item_aggregator(target.estimand)]
    errors = results[PredictionErrorAggregator()] if target.estimand.uses_model else None
    if rare_items is None or not rare_items.weight or errors is None:
        next_step = "Log candidates and scores, or give the target as a table or scores, to enable this."
        return CheckResult("skipped", "A reward model needs the target's full distribution.", next_step=next_step)
    listed_mass = float(rare_items.items.sums.sum()) if rare_items.items else 0
    fraction = (rare_items.unlisted_mass + listed_mass) / rare_items.weight
    threshold = thresholds["marks"]
    cause = "extrapolating" if fraction > threshold else None
    text = (
        f"{format_percent(fraction).capitalize()} of the target's mass is on items with fewer than {MIN_ITEM_ROWS} "
        "logged rows"
    )
    text += ", so DM is extrapolating. The other estimators don't rely on the model there." if cause else "."
    _, unpredicted_count = errors
    if unpredicted_count:
        text += (
            f" The predictions file lacks {format_count(unpredicted_count, results.unit)}, which got the mean reward."
        )
    elif grade_unreadable_rows(results, PREDICTIONS_ROLE, None, 0, {"fail": 1}, "line"):
        text += " The predictions file has unreadable lines."
    else:
        return CheckResult("pass", text, value=fraction, threshold=threshold, cause=cause)
    next_step = "Predict every request, under the log's own ids."
    return CheckResult("warn", text, value=fraction, threshold=threshold, cause=cause, next_step=next_step)


CHECK = Check(
    "model-extrapolation",
    "informational",
    purpose=(
        f"Measures the target's mass on items with fewer than {MIN_ITEM_ROWS} logged rows, where a reward model "
        "extrapolates."
    ),
    rule="Above {marks:.0%}, DM is flagged as extrapolating. It warns only where a predictions file lacks decisions.",
    causes="A large catalogue, new items, or a short log.",
    remediation="Use the primary estimate, not DM.",
    thresholds={"marks": 0.05},
    check_target=check_target,
    list_target_aggregators=list_target_aggregators,
)
