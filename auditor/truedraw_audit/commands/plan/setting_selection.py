"""Selects among a plan's settings by its limits on time and cost."""

from collections.abc import Sequence

from truedraw_audit.commands.plan.result import Plan, Setting


def get_cost_bound(setting: Setting) -> float:
    """Return the lower of the cost's upper limit and its worst case or, if both are unknown, the fraction changed."""
    bounds = [setting.cost.high if setting.cost else None, setting.worst_cost]
    changed_fraction = 1.0 if setting.changed is None else setting.changed
    return min((bound for bound in bounds if bound is not None), default=changed_fraction)


def is_timely(setting: Setting, max_decisions: float | None) -> bool:
    return setting.decisions is not None and setting.decisions <= (max_decisions or 0)


def meets_limits(plan: Plan, setting: Setting) -> bool:
    return is_timely(setting, plan.most_decisions) and get_cost_bound(setting) <= plan.max_cost


def select_cheapest_timely(plan: Plan, settings: Sequence[Setting]) -> Setting | None:
    timely_settings = [setting for setting in settings if is_timely(setting, plan.most_decisions)]
    return min(timely_settings, key=get_cost_bound, default=None)


def select_best_setting(plan: Plan, settings: Sequence[Setting]) -> Setting | None:
    """Return the cheapest setting within the time limit, else the fastest, else that which detects the least lift."""
    feasible_settings = [setting for setting in settings if setting.decisions is not None]
    sensitive_settings = [setting for setting in settings if setting.detectable_lift is not None]
    return (
        select_cheapest_timely(plan, settings)
        or min(feasible_settings, key=lambda setting: setting.decisions or 0, default=None)
        or min(sensitive_settings, key=lambda setting: abs(setting.detectable_lift or 0), default=None)
    )
