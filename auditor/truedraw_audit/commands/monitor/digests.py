"""Digests of the options on which a stored day, a reward baseline and a target's series depend."""

import hashlib

from truedraw_audit.commands.monitor.dated_input import is_path_source
from truedraw_audit.commands.monitor.history import compute_digest
from truedraw_audit.commands.monitor.inputs import Inputs
from truedraw_audit.pipeline.job import Job, as_list
from truedraw_audit.readers.table_formats import find_files
from truedraw_audit.targets.spec import TargetSpec

# The options that change what a reward means.
_REWARD_OPTIONS = {"slots", "empty_reward"}
# The further options that change what a target's sums mean.
_SERIES_OPTIONS = {"weighting", "cluster_by", "propensities", "columns", "features"}
# The options that can't change a day's findings.
_RUN_OPTIONS = {"since", "until", "as_of", "confidence"}


def _dump_options(job: Job, names: set[str]) -> object:
    # Defaults are omitted, so that an option that a later release adds changes no digest.
    return job.options.model_dump(mode="json", include=names, exclude_defaults=True)


def compute_settings_digest(inputs: Inputs) -> str:
    job = inputs.job
    names = set(type(job.options).model_fields) - _RUN_OPTIONS
    return compute_digest(_dump_options(job, names), inputs.reward_delay.total_seconds())


def compute_reward_digest(job: Job, index: int) -> str:
    """Return the digest of the base metric at `index`."""
    metric = job.metrics[index]
    window = metric.window and metric.window.value.total_seconds()
    column = job.options.columns.get("reward")
    return compute_digest(metric.reward_name, metric.merge, window, column, _dump_options(job, _REWARD_OPTIONS))


def compute_series_digest(job: Job, target: TargetSpec) -> str:
    """Return the digest of `target`, its baseline and the metrics. The other targets don't affect it."""
    return compute_digest(
        _describe_policy(target),
        job.baseline and _describe_policy(job.baseline),
        [compute_reward_digest(job, index) for index in range(len(job.metrics))],
        [
            (metric.numerator, metric.denominator, metric.lower_is_better, metric.guardrail)
            for metric in job.metric_definitions
        ],
        _dump_options(job, _SERIES_OPTIONS),
    )


def _describe_policy(spec: TargetSpec) -> list[str]:
    """A table is the whole policy, so its content counts. Scores files change every day, so only their path does."""
    description = [spec.name, spec.text]
    if is_path_source(spec.table):
        for file in find_files(map(str, as_list(spec.table))):
            with file.open() as handle:
                description.append(hashlib.sha256(handle.read()).hexdigest())
    return description
