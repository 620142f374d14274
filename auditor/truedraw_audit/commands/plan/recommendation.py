"""Selects the logging policy that a plan recommends, and writes the plan's summary, next step and assumptions."""

from collections.abc import Mapping
from dataclasses import dataclass

from truedraw_audit.aggregates.weightings import WEIGHTINGS
from truedraw_audit.commands.plan.result import Plan, Setting, describe_limit
from truedraw_audit.commands.plan.setting_selection import (
    get_cost_bound,
    is_timely,
    meets_limits,
    select_cheapest_timely,
)
from truedraw_audit.core.formatting import (
    format_approximate_count,
    format_count,
    format_day_count,
    format_list,
    format_number,
    format_percent,
    truncate_text,
)
from truedraw_audit.reports.models import TargetReport, Verdict


@dataclass(frozen=True)
class Recommendation:
    verdict: Verdict
    summary: str
    next_step: str
    setting: Setting | None = None


def recommend_setting(
    plan: Plan,
    target: TargetReport | None,
    *,
    baseline_spec: str | None,
    first_drawn_slot: int | None,
    guardrail_tolerances: Mapping[str, float],
) -> Recommendation:
    """Recommend the setting with the lowest cost bound among those within the plan's limits.

    A challenger evaluates one target only, so it is recommended only if no other setting is within them.

    Args:
        plan: A plan with its settings forecast.
        target: The target's report on the current log, or None for the worst-case target.
        baseline_spec: The `--baseline` that gives a later audit the plan's baseline, or None if there is no such value.
        first_drawn_slot: The first slot that is not pinned, or None if no later one is drawn.
        guardrail_tolerances: Each guardrail's tolerated harm as a fraction of the baseline's value, by metric name.
    """
    assert plan.most_decisions is not None
    subject = "any model that re-ranks these candidates"
    if target:
        subject = "the target" if target.spec.partition(":")[0] == target.name else truncate_text(target.name)
    feasible_settings = [setting for setting in plan.settings if setting.decisions is not None]
    has_alternative = any(weighting.setting for weighting in plan.weightings)
    if not (feasible_settings or has_alternative) and all(setting.uncovered for setting in plan.settings):
        return _report_unsupported(plan, subject)
    if target and target.recommendation in ("test", "reject") and plan.baseline == target.baseline:
        baseline = "the current logging policy" if plan.baseline == "logger" else truncate_text(plan.baseline)
        outcome = f"is {target.conclusion} than {baseline}{f' on {plan.metric}' if plan.metric else ''}"
        if failed_names := [metric.name for metric in target.metrics if metric.guardrail == "fail"]:
            outcome = f"fails the guardrail on {format_list(failed_names)}"
        summary = f"This log is already conclusive: {subject} {outcome}."
        return Recommendation("pass", summary, "Run truedraw audit with this target; it needs no more data.")

    goal = f"a lift of {_format_lift(plan, plan.lift)}{f' in {plan.metric}' if plan.metric else ''} for {subject}"
    if plan.guardrails:
        goal += f", with {format_list(plan.guardrails)} shown to be within the guardrail,"
    cheapest = select_cheapest_timely(plan, plan.settings)
    if cheapest is None or not meets_limits(plan, cheapest):
        if (challenger := select_cheapest_timely(plan, plan.challengers)) and meets_limits(plan, challenger):
            return _recommend_challenger(plan, goal, challenger, baseline_spec)
        next_step = _suggest_weighting(plan) or _suggest_relaxed_constraints(plan, first_drawn_slot)
        if feasible_settings:
            return Recommendation("warn", _describe_exceeded_limits(plan, goal, feasible_settings, cheapest), next_step)
        if plan.margin and abs(plan.lift or 0) <= plan.margin * abs(plan.baseline_value or 0):
            summary = f"For {subject}, {plan.weighting} weights detect only a lift over {format_percent(plan.margin)}."
            return Recommendation("warn", summary, "Raise --lift, or plan for a target closer to the baseline.")
        if names := [name for name, tolerance in guardrail_tolerances.items() if tolerance <= (plan.margin or 0)]:
            margin = format_percent(plan.margin)
            summary = (
                f"For {subject}, {plan.weighting} weights have a margin of {margin}, so no amount of data shows an "
                f"unchanged {format_list(names)} to be within the guardrail."
            )
            return Recommendation("warn", summary, f"Raise the guardrail above {margin}, or plan without --weighting.")
        if has_alternative:
            return Recommendation("warn", f"With no click model, no setting can evaluate {subject}.", next_step)
        summary = f"None of these settings can evaluate {subject}: each needs too much data."
        return Recommendation("fail", summary, next_step)
    summary = (
        f"{_format_name(cheapest)} would detect {goal} in {_format_duration(plan, cheapest)}{_format_cost(cheapest)}."
    )
    if not cheapest.today:
        next_step = _format_logging_step(plan, cheapest, baseline_spec)
    elif target and target.conclusion and (cheapest.decisions or 0) <= plan.log.rows:
        next_step = "This log is already that large and is inconclusive; plan for a smaller --lift."
        if target.conclusion == "better" and plan.guardrails:
            next_step = "This log is already that large, so a guardrail metric may be near its limit; log for longer."
    else:
        next_step = f"Change nothing; the {format_count(plan.log.rows, plan.log.unit)} so far count too."
    return Recommendation("pass", summary, next_step, setting=cheapest)


def _recommend_challenger(plan: Plan, goal: str, challenger: Setting, baseline_spec: str | None) -> Recommendation:
    fraction = format_percent(challenger.challenger_fraction)
    summary = (
        f"Serving the target as a challenger on {fraction} of the requests would detect {goal} in "
        f"{_format_duration(plan, challenger)}{_format_cost(challenger)}. That evaluates no other model."
    )
    if challenger.code is None:
        next_step = (
            f"Serve the target on a random {fraction} of the requests under its own model_version, and compare "
            "the mean rewards of the two versions, as in an A/B test."
        )
    else:
        member_values = "probabilities" if "Explicit" in challenger.code else "scores"
        # The records hold the mixture's probabilities, whose top item is the current model's.
        baseline = "--baseline greedy" if baseline_spec == "greedy" else "the current policy and scores as --baseline"
        next_step = (
            f"Log with {challenger.code} on the current model's {member_values} and the target's, then run truedraw "
            f"audit on those days with {baseline}."
        )
    return Recommendation("pass", summary, " ".join(filter(None, [next_step, _suggest_weighting(plan)])), challenger)


def _suggest_weighting(plan: Plan) -> str | None:
    """Name the weakest click model that meets the limits, or else that which meets the time limit at the least cost."""
    settings = {
        weighting.name: weighting.setting
        for weighting in plan.weightings
        if weighting.name != plan.weighting and weighting.setting and is_timely(weighting.setting, plan.most_decisions)
    }
    if not settings:
        return None
    name = min(settings, key=lambda name: max(get_cost_bound(settings[name]), plan.max_cost))
    setting = settings[name]
    policy_name = "the current logging policy" if setting.today else setting.code
    return (
        f"If {WEIGHTINGS[name].assumption}, plan again with --weighting {name}: {policy_name} would take "
        f"{_format_duration(plan, setting)}{_format_cost(setting)}."
    )


def _report_unsupported(plan: Plan, subject: str) -> Recommendation:
    unsupported_mass = min(setting.uncovered or 0.0 for setting in plan.settings)
    return Recommendation(
        "fail",
        f"None of these settings can evaluate {subject}: each leaves {format_percent(unsupported_mass)} or more of its "
        "choices unsupported.",
        "Add the target's items to the logged candidates, or restrict the target to the logging policy's support.",
    )


def _describe_exceeded_limits(
    plan: Plan, goal: str, feasible_settings: list[Setting], cheapest_over_budget: Setting | None
) -> str:
    """`cheapest_over_budget` is the cheapest setting within the time limit, if there is one."""
    limit = describe_limit(plan)
    summary = f"No setting detects {goal} {limit} at a cost of {format_percent(plan.max_cost)} or less."
    if all(setting.today for setting in plan.settings):
        summary = f"The current logging policy won't detect {goal} {limit}."
    affordable_settings = [setting for setting in feasible_settings if get_cost_bound(setting) <= plan.max_cost]
    if fastest := min(affordable_settings, key=lambda setting: setting.decisions or 0, default=None):
        summary += f" {_format_name(fastest)} would take {_format_duration(plan, fastest)}"
        if fastest.detectable_lift is not None:
            summary += f", or detect {_format_lift(plan, fastest.detectable_lift)} {limit}"
        summary += "."
    if cheapest_over_budget:
        duration = _format_duration(plan, cheapest_over_budget)
        cost = _format_cost(cheapest_over_budget, conjunction="but")
        summary += f" {_format_name(cheapest_over_budget)} would take {duration}{cost}."
    return summary


def _format_logging_step(plan: Plan, setting: Setting, baseline_spec: str | None) -> str:
    values_by_flag = {"--baseline": baseline_spec, "--slots": plan.options.slots, "--weighting": plan.options.weighting}
    arguments = " ".join(f"{flag} {value}" for flag, value in values_by_flag.items() if value)
    if plan.options.examination:
        arguments += " and the same --examination"
    next_step = "Log with that policy, then run truedraw audit on those days"
    next_step += f" with {arguments}." if arguments else "."
    if not baseline_spec:
        next_step += " Pass the current logging policy as its --baseline."
    if setting.cost is None:
        next_step += " Plan again after the first days, when its actual cost can be estimated."
    return next_step


def _format_name(setting: Setting) -> str:
    return "The current logging policy" if setting.today else setting.code or ""


def _format_lift(plan: Plan, lift: float | None) -> str:
    assert lift is not None
    return format_percent(abs(lift / plan.baseline_value)) if plan.baseline_value else format_number(abs(lift))


def _format_duration(plan: Plan, setting: Setting) -> str:
    sample_size = f"{format_approximate_count(setting.decisions or 0)} {plan.log.unit}s"
    if setting.days is None:
        return f"about {sample_size}"
    if setting.days < 1:
        return f"under a day ({sample_size})"
    day_count = format_day_count(setting.days)
    return f"about {day_count} {'day' if day_count == '1' else 'days'} ({sample_size})"


def _format_cost(setting: Setting, conjunction: str = "and") -> str:
    """Return a clause that starts with a comma, or an empty string for the current logging policy."""
    if setting.today:
        return ""
    cost_bound = get_cost_bound(setting)
    if cost_bound < 0 and setting.cost and setting.cost.value:
        return f", {conjunction} raise the reward by about {format_percent(-setting.cost.value)} meanwhile"
    if setting.cost or setting.worst_cost is not None:
        return f", {conjunction} lose up to {format_percent(cost_bound)} of the reward meanwhile"
    return f", {conjunction} change {format_percent(cost_bound)} of the decisions"


def _suggest_relaxed_constraints(plan: Plan, first_drawn_slot: int | None) -> str:
    if len(plan.settings) == 1 and plan.settings[0].today:
        return "Log for that long, or log candidates and scores so that other settings can be compared."
    next_step = "Raise --days, --max-cost or --lift. For one model, an A/B test may be faster."
    if first_drawn_slot is not None:
        next_step += (
            f" --slots {first_drawn_slot + 1} plans for the first drawn slot alone, which needs no click model."
        )
    return next_step


def list_assumptions(plan: Plan, usable_fraction: float, day_count: int) -> list[str]:
    """Return what the plan can't know.

    Args:
        plan: A plan with its settings forecast.
        usable_fraction: The fraction of the decisions that an audit could use.
        day_count: The number of days on which the log has traffic.
    """
    lift_assumption = "Whether the lift exists. The plan gives the data needed to detect a lift of that size."
    if plan.difference and plan.difference < 0.5 and plan.lift:
        lift_assumption += (
            f" The target changes only {format_percent(plan.difference)} of the choices, so it would have to gain "
            f"{_format_lift(plan, plan.lift / plan.difference)} on those."
        )
    assumptions = [lift_assumption]
    if plan.guardrails:
        assumptions.append(
            f"The target's effect on {format_list(plan.guardrails)}. The plan assumes none, and that the metrics' "
            "errors are independent. Any real harm takes more data to bound."
        )
    alternatives = [setting for setting in plan.settings if not setting.today]
    if not alternatives:
        assumptions.append("The effect of any other setting, as the log has no scores to apply one to.")
    if any(setting.cost is None for setting in alternatives):
        cost_assumption = (
            "The rewards of choices that the current logging policy rarely or never makes. They are assumed to have "
            "the logged rewards' variance, and the cost of showing them can't be estimated."
        )
        if any(setting.worst_cost is not None for setting in alternatives):
            cost_assumption += " 'At worst' is the loss if every changed choice has zero reward."
        assumptions.append(cost_assumption)
    if plan.target is None:
        assumptions.append(
            "Your model. The plan is for the worst-case target, which always selects the lowest-scored item; with "
            "--target you will probably need less data."
        )
    if plan.baseline == "greedy" and not plan.options.baseline:
        assumptions.append(
            "The current logging policy, as the records have none. It is assumed to be greedy on the logged scores."
        )
    if plan.weighting and (click_model := WEIGHTINGS[plan.weighting].assumption):
        assumptions.append(f"Whether {click_model}, as {plan.weighting} weights assume.")
    if usable_fraction < 0.99:
        assumptions.append(
            f"Whether more records will be full. The plan assumes that {format_percent(usable_fraction)} are usable, "
            "as in this log."
        )
    if plan.per_day is None:
        assumptions.append("The days needed, as the log spans under an hour or has no timestamps; pass --per-day.")
    elif 0 < day_count < 7:
        assumptions.append("The weekly seasonality of traffic and rewards, as the log is shorter than a week.")
    return assumptions
