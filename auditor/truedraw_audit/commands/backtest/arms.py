"""Splits a backtest's options into one job for each arm."""

import os
from dataclasses import replace
from itertools import product
from pathlib import Path

from truedraw_audit.commands.backtest.options import ArmOptions, BacktestOptions
from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.formatting import format_list
from truedraw_audit.core.option_types import DataSource, Filters
from truedraw_audit.core.policy_records import format_policy_spec
from truedraw_audit.pipeline.job import Job, RequiredFields, as_list
from truedraw_audit.pipeline.preparation import prepare_log
from truedraw_audit.targets.spec import TargetLike, describe_source


def build_arm_jobs(options: BacktestOptions) -> tuple[Job, Job]:
    """Return the jobs of the control and of the treatment, whose decisions are verified to be disjoint."""
    treatment_options = options.convert_to(ArmOptions)
    has_separate_logs = False
    if options.treatment_log is not None:
        treatment_options = treatment_options.model_copy(update={"source": options.treatment_log})
        has_separate_logs = _get_source_keys(options.source).isdisjoint(_get_source_keys(options.treatment_log))
    if has_separate_logs:
        if options.rewards is not None and options.treatment_rewards is None:
            raise AuditError(
                "--rewards applies only to the control, so add --treatment-rewards; if one file has both arms' "
                "rewards, pass both logs as LOG and split them with --control and --treatment"
            )
        treatment_options = treatment_options.model_copy(update={"rewards": options.treatment_rewards})
    else:
        _reject_streams([*as_list(options.source), *Job.from_options(treatment_options, None).reward_locations])
        if options.treatment_rewards is not None:
            raise AuditError("--treatment-rewards requires --treatment-log; for one log, pass all rewards as --rewards")
        if not (options.control and options.treatment):
            suggestion = _suggest_arm_filters(options.convert_to(ArmOptions))
            raise AuditError(f"--control and --treatment are required to split one log into arms; {suggestion}")

    control_job = _build_arm_job(options, options.target, options.control, "--control")
    treatment_job = _build_arm_job(treatment_options, None, options.treatment, "--treatment")
    if has_separate_logs and control_job.metric_files:
        raise AuditError(
            "a metric's path must hold the events of both arms, so it can't be used with --treatment-log; pass both "
            "logs as LOG and split them with --control and --treatment"
        )
    if len(control_job.targets) > 1:
        raise AuditError(
            f"--target: a backtest takes one target, the treatment's policy, got {len(control_job.targets)}"
        )
    if not has_separate_logs and not _are_disjoint(control_job.options.where, treatment_job.options.where):
        raise AuditError(
            f"{control_job.selector} and {treatment_job.selector} may select the same decisions; give one field "
            "different values"
        )
    return control_job, treatment_job


def _build_arm_job(options: ArmOptions, target: TargetLike | None, arm_filters: Filters, flag: str) -> Job:
    job = Job.from_options(options.model_copy(update={"where": options.where | arm_filters}), target)
    return replace(job, selector=f"{flag} {format_arm_name(job, arm_filters)}") if arm_filters else job


def format_arm_name(job: Job, arm_filters: Filters) -> str:
    """Return the arm's filters as text, or the name of its log if it has none."""
    if not arm_filters:
        return describe_source(as_list(job.log)[0])
    return " ".join(f"{field}={'|'.join(values)}" for field, values in arm_filters.items())


def _get_source_keys(log: DataSource) -> set[object]:
    """Return a key for each source in `log`: the resolved path of a file, or the `id` of an in-memory table."""
    return {
        os.path.realpath(source) if isinstance(source, str | os.PathLike) else id(source) for source in as_list(log)
    }


def _are_disjoint(control_filters: Filters, treatment_filters: Filters) -> bool:
    """Return whether some field's values differ between the arms, so that no decision can match both."""
    for field in control_filters.keys() & treatment_filters.keys():
        value_pairs = product(control_filters[field], treatment_filters[field])
        if not any(_can_overlap(field, *pair) for pair in value_pairs):
            return True
    return False


def _can_overlap(field: str, first_value: str, second_value: str) -> bool:
    if first_value == second_value:
        return True
    # A policy kind with no parameters matches that kind with any parameters.
    return field == "policy" and (
        first_value == second_value.partition(":")[0] or second_value == first_value.partition(":")[0]
    )


def _reject_streams(sources: list[DataSource]) -> None:
    for source in sources:
        if isinstance(source, str | os.PathLike) and (source == "-" or Path(source).is_fifo()):
            raise AuditError(
                f"{describe_source(source)} is a stream, but a backtest reads it once for each arm; save it to a "
                f"file first"
            )


def _suggest_arm_filters(options: ArmOptions) -> str:
    """Scan the log, and return a suggestion for `--control` and `--treatment` from the values in it."""
    required_fields = RequiredFields(propensities=False, rewards=False)
    with prepare_log(replace(Job.from_options(options, None), required_fields=required_fields)) as (evaluator, _):
        policies = filter(None, evaluator.results.list_logged_policies())
        values_by_field = {
            "model_version": sorted(filter(None, evaluator.results.list_labels("model_version"))),
            "policy": sorted(set(map(format_policy_spec, policies))),
        }
    for field, values in values_by_field.items():
        if len(values) > 1:
            example = f"for example --control {field}={values[0]} --treatment {field}={values[1]}"
            return f"{example} (the log has {format_list(values)})" if len(values) > 2 else example
    return "the log has one model version and one policy, so filter on a context field, or pass --treatment-log"
