"""`reward-outage`: a time range, a model version or a producer whose rewards are missing."""

from collections.abc import Sequence
from dataclasses import replace

from truedraw_audit.aggregates.accumulators import MAX_EXAMPLES
from truedraw_audit.checks.base import Check, CheckedTarget, CheckResult, Thresholds, combine_results, grade_value
from truedraw_audit.core.formatting import (
    format_count,
    format_list,
    format_percent,
    format_time_option,
    format_timestamp,
)
from truedraw_audit.diagnostics.outages import Outage, find_item_outage, find_label_outage, find_time_outage
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.diagnostics.reward_producers import Truncation, TruncationKind, find_truncations
from truedraw_audit.diagnostics.reward_rates import RewardRates, build_reward_rate_aggregator, compute_reward_rates
from truedraw_audit.diagnostics.target_outages import (
    TargetOutage,
    estimate_item_shift,
    find_target_outages,
    list_target_outage_aggregators,
)
from truedraw_audit.estimators.bias import UNBOUNDED_BIAS, LiftBias

_LABEL_NOUNS = {"model_version": "model version", "producer": "producer"}
_MAX_NAMED = 3
_ITEM_NEXT_STEP = "Check that the rewards of those items are logged."
# Where rewards are missing, a target's lift is assumed to be at most this many times the mean reward.
_MAX_RELATIVE_LIFT = 2.0
# A conclusion must hold across this multiple of the estimated shift, because the missing rewards are only estimated.
_SHIFT_FACTOR = 2.0


def _grade_missing_fraction(
    results: PassResults, fraction: float, thresholds: Thresholds, finding: CheckResult
) -> CheckResult:
    """Return `finding` with the status, value and bias that follow from the `fraction` of rewards that is missing."""
    status, threshold = grade_value(fraction, thresholds)
    margin = _MAX_RELATIVE_LIFT * abs(results.metric_profile.rewards.mean) * fraction / max(1 - fraction, 1e-9)
    return replace(finding, status=status, value=fraction, threshold=threshold, lift_bias=LiftBias(-margin, margin))


def _describe_deficit(results: PassResults, outage: Outage) -> str:
    return (
        f"{format_count(outage.observed_count, results.unit)} had a reward, where about "
        f"{outage.observed_count + outage.missing_count:,.0f} were expected: "
        f"{format_percent(outage.missing_fraction)} of the log's rewards may be missing."
    )


def _format_longest_normal_period(rates: RewardRates, time_ranges: Sequence[tuple[int, int]]) -> str:
    """Return the options that select the period between outages that has the most decisions."""
    # The margin covers bins that an outage covers only in part.
    starts = [None, *(end + rates.bin_width for _, end in time_ranges)]
    ends = [*(start - rates.bin_width for start, _ in time_ranges), None]
    times = rates.by_time.keys * rates.bin_width

    def sum_exposure(period: tuple[int | None, int | None]) -> float:
        start, end = period
        return float(rates.by_time.exposures[(start is None or times >= start) & (end is None or times < end)].sum())

    start, end = max(zip(starts, ends, strict=True), key=sum_exposure)
    limits = {"--since": start, "--until": end}
    return " ".join(f"{flag} {format_time_option(time)}" for flag, time in limits.items() if time is not None)


def _grade_time_outage(results: PassResults, rates: RewardRates, thresholds: Thresholds) -> CheckResult | None:
    outage = find_time_outage(rates, thresholds["ratio"])
    if outage is None:
        return None
    periods = [f"{format_timestamp(start)} to {format_timestamp(end)}" for start, end in outage.time_ranges]
    finding = CheckResult(
        "warn",
        f"From {format_list(periods, _MAX_NAMED)}, {_describe_deficit(results, outage)}",
        examples=periods[:MAX_EXAMPLES],
        cause="time-range",
        next_step=(
            "Restore those rewards, or audit another period with "
            f"{_format_longest_normal_period(rates, outage.time_ranges)}."
        ),
    )
    return _grade_missing_fraction(results, outage.missing_fraction, thresholds, finding)


def _grade_label_outage(
    results: PassResults, rates: RewardRates, kind: str, thresholds: Thresholds
) -> CheckResult | None:
    outage = find_label_outage(results, rates, kind, thresholds["ratio"])
    if outage is None:
        return None
    labels = f"{_LABEL_NOUNS[kind]} {format_list(outage.labels, _MAX_NAMED)}"
    finding = CheckResult(
        "warn",
        f"For {labels}, {_describe_deficit(results, outage)}",
        examples=outage.labels[:MAX_EXAMPLES],
        cause=kind.replace("_", "-"),
        # Filtering them out would change the population, and can reverse the lift.
        next_step=f"Fix the reward logging for {labels}, then restore its rewards or log again.",
    )
    return _grade_missing_fraction(results, outage.missing_fraction, thresholds, finding)


def _grade_item_outage(results: PassResults, thresholds: Thresholds) -> CheckResult | None:
    outage = find_item_outage(results, thresholds["ratio"])
    if outage is None:
        return None
    return CheckResult(
        "warn",
        f"Item {format_list(outage.labels, _MAX_NAMED)} had no reward, where the mean rate predicts about "
        f"{outage.missing_count:,.0f}. The estimates treat that as real.",
        value=outage.missing_fraction,
        examples=outage.labels[:MAX_EXAMPLES],
        cause="item",
        next_step=_ITEM_NEXT_STEP,
    )


def _grade_truncation(
    results: PassResults, kind: TruncationKind, truncation: Truncation, thresholds: Thresholds
) -> CheckResult:
    dictionary = results.dictionaries["producer"]
    producers = sorted(dictionary.get_text_by_hash(producer) or "" for producer in truncation.producer_hashes)
    subject = f"The rewards of producer {format_list(producers, _MAX_NAMED)}"
    time = format_timestamp(truncation.time)
    size = f"{format_percent(truncation.missing_fraction)} of the log's rewards may be missing."
    if kind == "late-start":
        text = f"{subject} start at {time} with a seq above 0, long after the decisions: {size}"
        next_step = f"Restore the earlier reward files, or pass --since {format_time_option(truncation.time)}."
    else:
        text = f"{subject} stop at {time} with no close record: {size}"
        next_step = f"Restore the later rewards, or pass --until {format_time_option(truncation.time)}."
    finding = CheckResult("warn", text, examples=producers[:MAX_EXAMPLES], cause=kind, next_step=next_step)
    if kind == "possible-stall":
        return replace(finding, value=truncation.missing_fraction, lift_bias=UNBOUNDED_BIAS)
    return _grade_missing_fraction(results, truncation.missing_fraction, thresholds, finding)


def check_log(results: PassResults, thresholds: Thresholds) -> CheckResult:
    rates = compute_reward_rates(results)
    if rates is None:
        return CheckResult("skipped", "No reward has arrived.", next_step="Add rewards to enable this.")
    if not len(rates.by_time.keys) and not rates.by_label:
        text = "The log has no time range, model versions or producers to compare."
        return CheckResult("skipped", text, next_step="Log timestamp to enable this.")
    truncations = find_truncations(results, rates)
    outage_results = [
        _grade_time_outage(results, rates, thresholds),
        *(_grade_label_outage(results, rates, kind, thresholds) for kind in _LABEL_NOUNS),
    ]
    check_results = [
        *(_grade_truncation(results, kind, truncation, thresholds) for kind, truncation in truncations.items()),
        # One outage can show in several ways, and the one that explains the most missing rewards is the cause.
        *sorted(filter(None, outage_results), key=lambda result: -(result.value or 0)),
        _grade_item_outage(results, thresholds),
    ]
    text = "No time range, model version or producer lacks a material fraction of the rewards."
    return combine_results(check_results, CheckResult("pass", text, value=0.0, threshold=thresholds["warn"]))


def _grade_target_outage(results: PassResults, outage: TargetOutage, thresholds: Thresholds) -> CheckResult:
    time_range, label_kind, examples = outage.location
    if time_range:
        examples = [" to ".join(map(format_timestamp, time_range))]
        location = f"At times from about {examples[0]}"
    else:
        location = f"For {_LABEL_NOUNS[label_kind]} {format_list(examples, _MAX_NAMED)}"
    items = f"item {format_list(outage.items, _MAX_NAMED)}, which" if outage.items else "the items that"
    finding = CheckResult(
        "warn",
        f"{location}, the log has {format_count(outage.observed_count, 'reward')} for {items} the target "
        f"{'favors' if outage.is_favored else 'avoids'}, where about {outage.expected_count:,.0f} were expected. The "
        "other items had no such fall. A conclusion must hold with those rewards too.",
        examples=examples[:MAX_EXAMPLES],
        cause="target-items",
        next_step="Check that the rewards of those items were logged there, and that the slow ones have arrived.",
    )
    return _grade_lift_shift(results, outage.lift_shift, thresholds, finding)


def _grade_target_items(results: PassResults, target: CheckedTarget, thresholds: Thresholds) -> CheckResult | None:
    if (outage := find_item_outage(results, thresholds["ratio"])) is None:
        return None
    lift_shift = estimate_item_shift(results, target.fit, outage)
    # Avoiding items that really have no rewards is an ordinary way to be better.
    if lift_shift * target.fit.rewards.mean <= 0:
        return None
    finding = CheckResult(
        "warn",
        f"The target favors item {format_list(outage.labels, _MAX_NAMED)}, which had no reward. A "
        "conclusion must also hold if that is a loss.",
        examples=outage.labels[:MAX_EXAMPLES],
        cause="item",
        next_step=_ITEM_NEXT_STEP,
    )
    return _grade_lift_shift(results, lift_shift, thresholds, finding)


def _grade_lift_shift(
    results: PassResults, lift_shift: float, thresholds: Thresholds, finding: CheckResult
) -> CheckResult:
    """Return `finding` with the status, value and bias that follow from the missing rewards' `lift_shift`."""
    fraction = abs(lift_shift) / max(abs(results.metric_profile.rewards.mean), 1e-300)
    return replace(
        finding,
        status="warn" if fraction > thresholds["warn"] else "pass",
        value=fraction,
        threshold=thresholds["warn"],
        lift_bias=LiftBias.from_shifts(_SHIFT_FACTOR * lift_shift),
    )


def check_target(results: PassResults, target: CheckedTarget, thresholds: Thresholds) -> CheckResult:
    outages = find_target_outages(results, target.fit, thresholds["item-ratio"])
    check_results = [
        *(_grade_target_outage(results, outage, thresholds) for outage in outages),
        _grade_target_items(results, target, thresholds),
    ]
    text = "The items that the target favors or avoids show no outage of their own."
    return combine_results(check_results, CheckResult("pass", text))


CHECK = Check(
    "reward-outage",
    "validity",
    purpose=(
        "Finds a time range, a model version or a producer whose decisions have few or no rewards, and reward "
        "producers whose first or last records are missing. Such a loss leaves no gap in seq."
    ),
    rule=(
        "Each model version, decision producer and run of hours is tested for a reward rate significantly below "
        "{ratio:.0%} of the rest. A run of hours, or several producers, with no reward at all is tested against half "
        "the rate of the rest. Rewards that come in bursts count as fewer. Hours that have few rewards on every day "
        "or in every week are not tested. A reward producer is truncated if it starts late with a seq above 0, or "
        "stops while its decisions continue, and the log's rate confirms that. It warns where over {warn:.0%} of the "
        "rewards are missing, and fails above {fail:.0%}. If a large reward producer stops with no close record and "
        "no successor, and the rate falls, it warns and every lift is inconclusive. The 50 most frequent items, and "
        "the rows that a target favors or avoids, are also tested on their own: by period, model version and producer, "
        "for a rate below {item-ratio:.0%} of their rate elsewhere. That warns, and a conclusion must hold across "
        "twice the effect of the missing rewards on the lift. The same applies to an item with no reward event, if "
        "the target favors it."
    ),
    causes=(
        "A tracker outage, a release or a host that drops the request id, reward files deleted by a shorter retention, "
        "or a truncated file. A closure, a crawler or a model version that really has no rewards looks the same."
    ),
    remediation=(
        "Restore the rewards, or audit a period without the outage. Where the traffic really has no rewards, filter "
        "it out with --where. Where an item really has none, ignore this check."
    ),
    thresholds={"warn": 0.01, "fail": 0.05, "ratio": 0.2, "item-ratio": 0.05},
    check_log=check_log,
    check_target=check_target,
    list_target_aggregators=list_target_outage_aggregators,
    list_log_aggregators=lambda results: [build_reward_rate_aggregator(results)],
    reads_rewards=True,
)
