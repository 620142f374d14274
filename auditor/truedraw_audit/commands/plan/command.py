"""Find how much to explore, and for how long, for an audit to detect a target policy's lift."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from datetime import datetime, timedelta
from typing import Any, Never

from truedraw.policies import EpsilonGreedy, Explicit, Policy
from truedraw_audit.commands.plan.options import PlanOptions
from truedraw_audit.commands.plan.planner import build_plan
from truedraw_audit.commands.plan.result import Plan
from truedraw_audit.commands.plan.tables import PlanRequirements
from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.option_model import document_options
from truedraw_audit.core.option_types import ClusterBy, DataSource, DecimalMark, EmptyReward, RewardMerge
from truedraw_audit.pipeline.job import Job
from truedraw_audit.pipeline.metric_spec import MetricLike
from truedraw_audit.pipeline.preparation import prepare_log
from truedraw_audit.targets.spec import TargetLike, parse_target

MAX_SETTINGS = 30


@document_options(PlanOptions)
def plan(
    source: DataSource,
    target: TargetLike | None = None,
    *,
    lift: str | float = "5%",
    power: str | float = "80%",
    days: float | None = None,
    per_day: float | None = None,
    max_cost: str | float = "20%",
    settings: str | Policy | Iterable[str | Policy] = (),
    baseline: TargetLike | None = None,
    columns: dict[str, str] | None = None,
    encoding: str | None = None,
    decimal: DecimalMark | None = None,
    time_format: str | None = None,
    surface: str | None = None,
    where: Mapping[str, Any] | None = None,
    since: str | datetime | None = None,
    until: str | datetime | None = None,
    sampled: bool = False,
    slots: int | None = None,
    rewards: DataSource = None,
    metrics: MetricLike | Sequence[MetricLike] = (),
    reward_name: str | None = None,
    reward_window: str | timedelta | None = None,
    as_of: str | datetime | None = None,
    reward_merge: RewardMerge = "sum",
    empty_reward: EmptyReward | None = None,
    lower_is_better: bool = False,
    propensities: str | None = None,
    assume_random: bool = False,
    features: str | Sequence[str] = (),
    weighting: str | None = None,
    examination: str | os.PathLike[str] | Sequence[float] | None = None,
    cluster_by: ClusterBy = "auto",
    confidence: float = 0.95,
    force: bool = False,
    fail_on: str | Sequence[str] = (),
    ignore: str | Sequence[str] = (),
    thresholds: dict[str, dict[str, float]] | None = None,
    config: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    memory: str | int | None = None,
    scratch: str | os.PathLike[str] | None = None,
    scheduler: Any = None,
    executor: Executor | None = None,
    chunk_bytes: int | None = None,
    buckets: int | None = None,
    progress: Callable[[float], None] | None = None,
    **unknown_options: Never,
) -> Plan:
    """Compare candidate logging policies by the sample size that an audit needs to detect `lift`, and by their cost.

    The recommended policy is the cheapest that needs at most `days` and costs at most `max_cost`. The keywords are the
    flags of `truedraw plan`, with underscores; those shared with `audit` accept the same values.

    Args:
        source: The current log. It needs candidates, scores and rewards, but no exploration.
        target: The target policy, in a form that `audit` accepts. The default is the worst-case target.
        lift: The minimum detectable lift: a percentage of the baseline's value, such as "5%", or a number in the
            reward's units.
        power: The probability of detecting `lift`, from 0.5 to below 1, as a fraction or a percentage.
        days: The maximum logging period, in days. The default is 14.
        per_day: The number of exploring decisions per day. The default is that of a typical day in the log.
        max_cost: The maximum fraction of the current reward that exploration may cost.
        settings: Candidate logging policies on the logged scores, which replace the default epsilons and temperatures.
        baseline: The policy that `target` is compared with. The default is the current logging policy.

    Returns:
        The plan. If the log fails a validity check, the verdict is "fail", and `settings` is empty unless `force=True`.

    Raises:
        AuditError: An option is unknown or invalid, or an input is unreadable.
    """
    options = PlanOptions.from_arguments(locals())
    requirements = PlanRequirements(
        lift=options.lift.value,
        relative=options.lift.is_percentage,
        power=options.power,
        days=options.days,
        per_day=options.per_day,
        max_cost=options.max_cost,
        settings=_parse_candidate_policies(options.settings),
    )
    job = Job.from_options(options, options.target)
    if len(job.targets) > 1:
        raise AuditError(
            f"--target: a plan takes one target, got {len(job.targets)}; use the one furthest from the logging policy"
        )
    with prepare_log(job) as (evaluator, target_roles):
        return build_plan(evaluator, target_roles, requirements)


def _parse_candidate_policies(settings: str | Policy | Iterable[str | Policy]) -> tuple[Policy, ...]:
    if isinstance(settings, str) or not isinstance(settings, Iterable):
        settings = [settings]
    specs = [parse_target(setting, "--setting") for setting in settings]
    if len(specs) > MAX_SETTINGS:
        raise AuditError(f"--setting: {len(specs):,} policies exceed the limit of {MAX_SETTINGS} for one run")
    for spec in specs:
        is_policy = spec.policy is not None or spec.text == "uniform"
        if not is_policy or spec.scores is not None or isinstance(spec.policy, Explicit):
            raise AuditError(
                f"--setting {spec.text}: must be a policy on the logged scores, such as epsilon-greedy:epsilon=0.1"
            )
    return tuple(spec.policy or EpsilonGreedy(1) for spec in specs)
