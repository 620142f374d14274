"""`reward-censoring`: rewards that had not arrived when the log ended."""

import math

from truedraw_audit.checks.base import Check, CheckedTarget, CheckResult, Thresholds, combine_results, grade_value
from truedraw_audit.core.arrays import HOUR
from truedraw_audit.core.formatting import (
    format_count,
    format_duration,
    format_percent,
    format_time_option,
    format_timestamp,
)
from truedraw_audit.diagnostics.age_decline import AgeDecline, measure_age_declines
from truedraw_audit.diagnostics.censoring import (
    compute_dropped_fraction,
    estimate_censoring,
    list_censoring_aggregators,
)
from truedraw_audit.diagnostics.clock_offsets import find_clock_offset
from truedraw_audit.diagnostics.late_rewards import (
    LateRewards,
    has_concentrated_pending_events,
    has_reward_delays,
    list_late_reward_aggregators,
    measure_late_rewards,
)
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.estimators.bias import LiftBias
from truedraw_audit.joins.reward_adjustments import Adjustment

# Rewards are discrete events, so the last one of a valid log precedes its end by a few mean spacings.
_MIN_MISSING_EVENTS = 10
# A gap of this many expected events, after as many observed ones, shows a stalled stream even if the rate has halved.
_MIN_STALLED_EVENTS = 25
# A conclusion must hold across this multiple of the estimated shift, because the longest delays are never observed.
_SHIFT_FACTOR = 2.0
# A side whose mean reward falls to this ratio may lack any amount of reward.
_MAX_UNBOUNDED_RATIO = 0.5
_EXPORT_NEXT_STEP = "Export the rewards for longer, so that the slow ones have arrived."


def _grade_censoring(results: PassResults, thresholds: Thresholds) -> CheckResult:
    window = results.metric.window and results.metric.window.text
    log_end_time = results.metric_scope.end_time
    censoring = estimate_censoring(results)
    if censoring is None or log_end_time is None:
        text = f"The rewards have no arrival times{', so all count, whatever the window' if window else ''}."
        next_step = "Log rewards as events with a timestamp, and decisions with theirs, to enable this."
        return CheckResult("skipped", text, next_step=next_step)
    missing_fraction = censoring.missing_fraction
    status, threshold = grade_value(missing_fraction, thresholds)
    is_stalled = censoring.later_fraction > missing_fraction / 2
    missing_count = min(censoring.missing_event_count, censoring.later_event_count if is_stalled else math.inf)
    has_deficit = censoring.deficit_z_score > thresholds["z"] and not censoring.has_batch_timestamps
    # A rise in the reward rate, or rewards that vary much in size, can hide the deficit.
    is_long_gap = min(missing_count, censoring.event_count) >= _MIN_STALLED_EVENTS
    is_evident = is_long_gap if is_stalled else censoring.has_continuous_arrivals
    is_confirmed = has_deficit or (status == "fail" and is_evident)
    if status == "pass" or missing_count < _MIN_MISSING_EVENTS or not is_confirmed:
        log_end = format_timestamp(log_end_time)
        text = f"Recent decisions show no reward deficit at the log's end, {log_end}."
        if window:
            text = (
                f"Rewards count within {window}, which drops {format_percent(compute_dropped_fraction(results))} of "
                f"the reward. Decisions younger than that at {log_end} are filtered out."
            )
        return CheckResult("pass", text, value=missing_fraction, threshold=thresholds["warn"])
    stream_end = format_timestamp(censoring.end_time)
    as_of_option = f"--as-of {format_time_option(censoring.end_time)}"
    if is_stalled:
        cause = "stalled"
        text = (
            f"Rewards stop at {stream_end}, but {format_count(censoring.later_decision_count, 'decision')} "
            f"({format_percent(censoring.later_fraction)}) follow, up to "
            f"{format_timestamp(censoring.last_decision_time)}."
        )
        next_step = f"Add the later rewards, or filter out those decisions with {as_of_option}."
    else:
        cause = "delayed"
        text = (
            f"About {format_percent(missing_fraction)} of the reward had not arrived by {stream_end}; the median "
            f"delay is {format_duration(censoring.delays.get_quantile(0.5))}."
        )
        max_window = max(censoring.end_time - censoring.first_decision_time, 0) / 2
        options = f"--reward-window {window or format_duration(min(censoring.delays.get_quantile(0.95), max_window))}"
        if censoring.end_time < log_end_time:
            options += f" {as_of_option}"
        next_step = f"Export the rewards for longer, or pass {options}."
    return CheckResult(status, text, value=missing_fraction, threshold=threshold, cause=cause, next_step=next_step)


def _grade_clock_offset(results: PassResults, thresholds: Thresholds) -> CheckResult | None:
    clock_offset = find_clock_offset(results)
    if clock_offset is None:
        return None
    window = results.metric_scope.attribution_rules.window
    is_dropped = window is not None and clock_offset.offset >= window
    is_frequent = clock_offset.fraction > thresholds["warn"]
    if not is_dropped and not is_frequent:
        return None
    text = (
        f"At least {format_percent(clock_offset.fraction)} of the reward delays are bunched at whole hours, most at "
        f"{clock_offset.offset / HOUR:+g}h, as when some timestamps are in local time."
    )
    dropped_fraction = compute_dropped_fraction(results)
    if window is not None:
        text += f" The window drops {format_percent(dropped_fraction)} of the reward."
    return CheckResult(
        "fail" if is_dropped and is_frequent and dropped_fraction > thresholds["fail"] else "warn",
        text,
        value=clock_offset.fraction,
        threshold=thresholds["warn"],
        cause="time-zone",
        next_step="Write every timestamp in UTC, or with its offset.",
    )


def check_log(results: PassResults, thresholds: Thresholds) -> CheckResult:
    censoring_result = _grade_censoring(results, thresholds)
    return combine_results([_grade_clock_offset(results, thresholds), censoring_result], censoring_result)


def _is_significantly_late(
    results: PassResults, target: CheckedTarget, late: LateRewards, thresholds: Thresholds
) -> bool:
    if abs(late.z_score) > thresholds["z"]:
        return True
    if abs(late.target_fraction - late.log_fraction) <= thresholds["warn"]:
        return False
    return has_concentrated_pending_events(
        results, target.fit, is_favored=late.z_score > 0, min_z_score=thresholds["z"]
    )


def _grade_pending_rewards(results: PassResults, target: CheckedTarget, thresholds: Thresholds) -> CheckResult:
    late = measure_late_rewards(results, target.fit, Adjustment.PENDING)
    lift_bias = LiftBias.from_shifts(_SHIFT_FACTOR * late.lift_shift) if late else LiftBias()
    if late is not None and _is_significantly_late(results, target, late, thresholds):
        status, threshold = grade_value(max(late.target_fraction, late.log_fraction), thresholds)
        if late.z_score < 0 and status == "fail":
            # The log's own finding grades the logging policy's fraction, with stricter evidence.
            status = "warn"
        if status != "pass":
            text = (
                f"About {format_percent(max(late.target_fraction, 0))} of the target's value had not arrived when the "
                f"log ended, against {format_percent(max(late.log_fraction, 0))} of the logging policy's."
            )
            return CheckResult(
                status,
                text,
                value=late.target_fraction,
                threshold=threshold,
                cause="delayed",
                next_step=_EXPORT_NEXT_STEP,
                lift_bias=lift_bias,
            )
    text = "The target's rewards are not significantly later than the logging policy's."
    if late is not None and late.target_fraction - late.log_fraction > thresholds["fail"]:
        # The few delays that the log shows may stand for any amount of pending reward.
        text += f" But {format_percent(late.target_fraction)} of its value may be pending, or more."
        lift_bias = LiftBias.from_shifts(math.copysign(math.inf, late.lift_shift))
        return CheckResult("pass", text, next_step=_EXPORT_NEXT_STEP, lift_bias=lift_bias)
    return CheckResult("pass", text, lift_bias=lift_bias)


def _grade_dropped_rewards(results: PassResults, target: CheckedTarget, thresholds: Thresholds) -> CheckResult:
    late = measure_late_rewards(results, target.fit, Adjustment.OUTSIDE_WINDOW)
    if late is None:
        return CheckResult("pass", "The window drops none of the target's value.", value=0.0)
    text = (
        f"The window drops {format_percent(late.target_fraction)} of the target's value, and "
        f"{format_percent(late.log_fraction)} of the logging policy's."
    )
    if abs(late.z_score) <= thresholds["z"] or abs(late.target_fraction - late.log_fraction) <= thresholds["warn"]:
        return CheckResult("pass", text, value=late.target_fraction)
    return CheckResult(
        "warn",
        f"{text} A conclusion must hold with those rewards too.",
        value=late.target_fraction,
        cause="outside-window",
        next_step="Export the rewards for longer, and use a window that covers the slow ones.",
        lift_bias=LiftBias.from_shifts(_SHIFT_FACTOR * late.lift_shift),
    )


def _bound_declines(declines: list[AgeDecline], min_log_e_value: float) -> LiftBias:
    shifts = [0.0]
    for decline in declines:
        if decline.log_e_value > min_log_e_value:
            is_halved = decline.ratio <= _MAX_UNBOUNDED_RATIO
            shifts.append(decline.sign * (math.inf if is_halved else _SHIFT_FACTOR * decline.lift_shift))
        elif decline.unbounded_log_e_value > 0:
            # An unbounded delay that merely fits better than none raises no warning, but would explain a conclusion.
            shifts.append(decline.sign * math.inf)
    return LiftBias.from_shifts(*shifts)


def _grade_age_decline(results: PassResults, target: CheckedTarget, thresholds: Thresholds) -> CheckResult:
    if results.surface.selected_times is None:
        return CheckResult("skipped", "The decisions have no times.", next_step="Log timestamp to enable this.")
    declines = measure_age_declines(results, target.fit)
    min_log_e_value = math.log(max(thresholds["e-value"], 1))
    lift_bias = _bound_declines(declines, min_log_e_value)
    if lift_bias == LiftBias():
        return CheckResult("pass", "The target's lift shows no sign of pending rewards in the youngest decisions.")
    decline = max(declines, key=lambda decline: decline.log_e_value)
    is_significant = decline.log_e_value > min_log_e_value
    if not is_significant:
        decline = max(declines, key=lambda decline: decline.unbounded_log_e_value)
    symptom = "the rewards are too few to rule out a lower rate in the youngest decisions"
    if is_significant:
        symptom = "the reward rate falls in the youngest decisions, beyond any fall elsewhere"
        if decline.ratio < 1:
            symptom += f": the last quarter has {format_percent(1 - decline.ratio)} less than the first"
    text = (
        f"Where the target {'favors' if decline.is_favored else 'avoids'} the logged item, {symptom}. Those rewards "
        "may not have arrived yet, or a novelty effect is fading."
    )
    return CheckResult(
        "warn" if is_significant else "pass",
        text,
        value=max(1 - decline.ratio, 0.0),
        cause="declining",
        next_step="Export the log again once the slow rewards have arrived, or log rewards as timestamped events.",
        lift_bias=lift_bias,
    )


def check_target(results: PassResults, target: CheckedTarget, thresholds: Thresholds) -> CheckResult:
    if not has_reward_delays(results):
        return _grade_age_decline(results, target, thresholds)
    if results.metric_scope.attribution_rules.window is None:
        return _grade_pending_rewards(results, target, thresholds)
    return _grade_dropped_rewards(results, target, thresholds)


CHECK = Check(
    "reward-censoring",
    "validity",
    purpose=(
        "Estimates the fraction of the reward that had not arrived when the log ended, from the delays of the oldest "
        "quarter of the decisions. The log ends at --as-of, else at the 99.9th percentile of the reward times."
    ),
    rule=(
        "It warns above {warn:.0%} and fails above {fail:.0%}, but only where that is ten rewards or more, the "
        "youngest tenth of the decisions has a lower mean reward than the older half (z above {z}), and the rewards' "
        "timestamps are not those of a batch job. Above {fail:.0%} it also fails if the rewards arrive continuously "
        f"and end with the decisions, or if they stop while {_MIN_STALLED_EVENTS} more are expected. "
        "A target is graded alike on the fraction of its own value, where "
        "that is significantly above the log's, and its conclusion must hold across twice the estimated effect on "
        "the lift. So must it where --reward-window drops a different fraction for the target than for the log. "
        "Without reward timestamps, it warns at an e-value of {e-value:g} for a reward rate that falls toward the "
        "log's end on only the rows that the target favors, or only those that it avoids; if it halves, that side "
        "can't be shown to be worse. Weaker evidence of either kind raises no warning, but withholds the conclusion "
        "that it would explain. Delays bunched at whole hours warn, and fail if the window then drops over "
        "{fail:.0%} of the reward."
    ),
    causes=(
        "Purchases that take days, a reward stream that stalled or was exported for a shorter time, or timestamps in "
        "local time."
    ),
    remediation=(
        "Export the rewards for longer, or pass --reward-window, which counts every decision's rewards for the same "
        "time."
    ),
    thresholds={"warn": 0.01, "fail": 0.05, "z": 2.58, "e-value": 10},
    check_log=check_log,
    check_target=check_target,
    list_target_aggregators=list_late_reward_aggregators,
    reads_rewards=True,
    list_log_aggregators=list_censoring_aggregators,
)
