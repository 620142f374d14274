"""A command's options, resolved and validated before any log is opened."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from truedraw_audit.aggregates.weightings import PositionBasedWeighting
from truedraw_audit.assessment.check_runner import validate_check_settings
from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.metrics import DEFAULT_REWARD_NAME, BaseMetric, MetricDefinition
from truedraw_audit.core.option_groups import RewardOptions
from truedraw_audit.core.option_types import DataSource
from truedraw_audit.core.options import Options, Resources
from truedraw_audit.core.source_protocol import Dialect
from truedraw_audit.joins.filters import get_context_key
from truedraw_audit.pipeline.config import Config, load_config
from truedraw_audit.pipeline.examination_file import load_examination
from truedraw_audit.pipeline.metric_resolution import MetricFile, resolve_metrics
from truedraw_audit.pipeline.metric_spec import MetricSpec, parse_metric
from truedraw_audit.pipeline.options import CommandOptions, JobOptions, WeightingOptions
from truedraw_audit.reward_models.regression import Regressor, create_gradient_boosting
from truedraw_audit.targets.spec import TargetLike, TargetSpec, describe_source, parse_propensities, parse_targets

MAX_TARGETS = 100


@dataclass(frozen=True)
class RequiredFields:
    """The parts of a log that a command reads. The defaults are those of an audit."""

    propensities: bool = True
    rewards: bool = True
    # The records' `features`, and the JSON types of their context values.
    features: bool = False
    # The columns of a flat log that have no role.
    other_columns: bool = False


@dataclass(frozen=True, eq=False)
class Job:
    """The input of `prepare_log`. Sources and parsed values are attributes; `options` has their text for the report."""

    log: DataSource
    targets: list[TargetSpec]
    baseline: TargetSpec | None
    # Specifies the logging policy, where propensities were not logged.
    propensity_spec: TargetSpec | None
    rewards: DataSource
    metrics: tuple[BaseMetric, ...]
    # The primary metric comes first, and its numerator is `metrics[0]`.
    metric_definitions: tuple[MetricDefinition, ...]
    metric_files: tuple[MetricFile, ...]
    predictions: DataSource
    reference: DataSource
    regressor: Regressor | None
    # The regressor's name in reports; empty if there is no regressor.
    model_name: str
    options: Options
    resources: Resources
    required_fields: RequiredFields = RequiredFields()
    # For error messages: the filter that selects the decisions, if it is not `--where` alone.
    selector: str | None = None

    @classmethod
    def from_options(cls, command_options: CommandOptions, targets: TargetLike | Iterable[TargetLike] | None) -> Self:
        """Parse the policies, and merge `command_options` with the configuration file.

        Raises:
            AuditError: A policy, a metric, a check code or the configuration file is invalid.
        """
        options = command_options.convert_to(JobOptions)
        validate_check_settings(options)
        target_specs, baseline_spec = _parse_policies(targets, options.baseline)
        propensity_spec = None if options.propensities is None else parse_propensities(options.propensities)
        model = options.model
        config = load_config(options.config)
        metric_specs = _parse_metrics(command_options, config)
        metrics = resolve_metrics(metric_specs, options)
        record = _build_record(
            options, config, baseline_spec, has_weighting=isinstance(command_options, WeightingOptions)
        )
        metric_options = {
            "metrics": tuple(spec.text for spec in metric_specs),
            "lower_is_better": metrics.definitions[0].lower_is_better,
        }
        return cls(
            log=options.source,
            targets=target_specs,
            baseline=baseline_spec,
            propensity_spec=propensity_spec,
            rewards=options.rewards,
            metrics=metrics.base_metrics,
            metric_definitions=metrics.definitions,
            metric_files=metrics.files,
            predictions=options.predictions,
            reference=options.reference,
            regressor=create_gradient_boosting() if isinstance(model, str) else model,
            model_name=_get_model_name(model),
            options=record.model_copy(update=metric_options),
            resources=options.convert_to(Resources),
        )

    def without_metrics(self) -> Self:
        """Return the job with the default metric only, for a run that reads no rewards."""
        return replace(
            self,
            metrics=(BaseMetric(DEFAULT_REWARD_NAME),),
            metric_definitions=(MetricDefinition(DEFAULT_REWARD_NAME),),
            metric_files=(),
            options=self.options.model_copy(update={"metrics": (), "lower_is_better": False}),
        )

    @property
    def reward_locations(self) -> list[Any]:
        """The sources of `--rewards` and of the metrics' paths."""
        return [*as_list(self.rewards), *(source for file in self.metric_files for source in as_list(file.location))]

    @property
    def dialect(self) -> Dialect:
        options = self.options
        return Dialect(encoding=options.encoding, decimal=options.decimal, time_format=options.time_format)

    @property
    def reward_columns(self) -> tuple[str, ...] | None:
        """The columns that a flat log must have for the metrics; None where its reward column or `--rewards` serves."""
        if self.rewards is not None or self.metrics[0].reward_name is None:
            return None
        names = [metric.reward_name for metric in self.metrics if metric.file_index is None]
        return tuple(dict.fromkeys(filter(None, names)))

    @property
    def checked_specs(self) -> list[TargetSpec]:
        """The targets, followed by the baseline if there is one."""
        return [*self.targets, self.baseline] if self.baseline else list(self.targets)

    @property
    def count_fields(self) -> tuple[str, ...]:
        """The fields that define the groups of empirical propensities."""
        return self.propensity_spec.count_fields if self.propensity_spec else ()

    @property
    def fields(self) -> tuple[str, ...]:
        """The fields that the log must have for filtering, segmenting and counting."""
        segment_fields = [self.options.by] if self.options.by else []
        return tuple(dict.fromkeys([*self.options.where, *segment_fields, *self.count_fields]))

    @property
    def context_keys(self) -> tuple[str, ...]:
        """The context keys that the readers must parse."""
        keys = map(get_context_key, [*self.fields, *self.options.features])
        return tuple(dict.fromkeys(filter(None, keys)))


def as_list(source: DataSource) -> list[Any]:
    """Return the sources in `source`, which is None, one source, or a list or tuple of them."""
    if source is None:
        return []
    return list(source) if isinstance(source, list | tuple) else [source]


def _parse_policies(
    targets: TargetLike | Iterable[TargetLike] | None, baseline: TargetLike | None
) -> tuple[list[TargetSpec], TargetSpec | None]:
    """Return the specs of the targets and of the baseline. They are parsed together, so that their names differ."""
    is_single = isinstance(targets, str | np.ndarray)
    target_list = list(targets) if isinstance(targets, Iterable) and not is_single else as_list(targets)
    if len(target_list) > MAX_TARGETS:
        raise AuditError(f"{len(target_list):,} targets exceed the limit of {MAX_TARGETS} for one run")
    if baseline is None or (isinstance(baseline, str) and baseline == "logger"):
        return parse_targets(target_list), None
    if not target_list:
        raise AuditError("--baseline requires a --target to compare with it")
    *target_specs, baseline_spec = parse_targets([*target_list, baseline])
    return target_specs, baseline_spec


def _parse_metrics(command_options: CommandOptions, config: Config) -> list[MetricSpec]:
    """Return the metrics of `--metric`, or else those of the configuration file, unless `--reward-name` is given."""
    if not isinstance(command_options, RewardOptions):
        return []
    try:
        specs = list(map(parse_metric, as_list(command_options.metrics)))
    except ValueError as error:
        raise AuditError(f"--metric {error}") from None
    return specs if specs or command_options.reward_name is not None else list(config.metric)


def _get_model_name(model: object) -> str:
    if model is None:
        return ""
    return model if isinstance(model, str) else getattr(model, "__name__", type(model).__name__)


def _build_record(
    options: JobOptions, config: Config, baseline_spec: TargetSpec | None, *, has_weighting: bool
) -> Options:
    """Return the options as the report records them: merged with the configuration file, and with no credentials."""
    values = {name: value for name, value in options if name in Options.model_fields and name != "metrics"}
    values |= config.merge_checks(options)
    if has_weighting:
        values["weighting"] = options.weighting or config.weighting
    if options.examination is not None:
        if values["weighting"] != PositionBasedWeighting.name:
            raise AuditError(f"--examination requires --weighting {PositionBasedWeighting.name}")
        values["examination"] = load_examination(
            options.examination, Dialect(encoding=options.encoding, decimal=options.decimal)
        )
    values["baseline"] = baseline_spec.text if baseline_spec else None
    values["reward_window"] = options.reward_window.text if options.reward_window else None
    for name in ("rewards", "reference"):
        values[name] = tuple(map(describe_source, as_list(values[name])))
    for name in ("predictions", "model", "propensities"):
        if values[name] is not None:
            values[name] = describe_source(values[name])
    return Options(**values)
