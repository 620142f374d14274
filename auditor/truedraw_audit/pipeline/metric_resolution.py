"""Reduces a run's metrics to the distinct rewards that the join computes, and to definitions on those."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.metrics import DEFAULT_REWARD_NAME, BaseMetric, MetricDefinition
from truedraw_audit.core.option_groups import RewardOptions
from truedraw_audit.core.option_types import DataSource
from truedraw_audit.pipeline.metric_spec import MetricSpec

MAX_METRICS = 20


class MetricFile(NamedTuple):
    """A metric's `path`, and the reward that is read from it."""

    location: DataSource
    reward_name: str

    @property
    def key(self) -> str | int:
        """Equal for two metrics that have the same `path`."""
        return os.fspath(self.location) if isinstance(self.location, str | os.PathLike) else id(self.location)


@dataclass(frozen=True)
class ResolvedMetrics:
    base_metrics: tuple[BaseMetric, ...]
    definitions: tuple[MetricDefinition, ...]
    # Indexed by `BaseMetric.file_index`.
    files: tuple[MetricFile, ...] = ()


def resolve_metrics(specs: Sequence[MetricSpec], options: RewardOptions) -> ResolvedMetrics:
    """Resolve `specs`, with `options` as their defaults. With no specs, `options` define the only metric.

    Raises:
        AuditError: The metrics conflict with each other or with `options`.
    """
    default = BaseMetric(
        name=options.reward_name or DEFAULT_REWARD_NAME,
        reward_name=options.reward_name,
        merge=options.reward_merge,
        window=options.reward_window,
        lower_is_better=options.lower_is_better,
    )
    if not specs:
        return ResolvedMetrics((default,), (MetricDefinition(default.name, lower_is_better=default.lower_is_better),))
    _validate_specs(specs, options)
    resolver = _MetricResolver(specs, default)
    definitions = tuple(map(resolver.define_metric, specs))
    if options.rewards is not None and all(metric.file_index is not None for metric in resolver.base_metrics):
        raise AuditError("--rewards would not be read, because every --metric has a path; remove the option")
    return ResolvedMetrics(tuple(resolver.base_metrics), definitions, tuple(resolver.files))


def _validate_specs(specs: Sequence[MetricSpec], options: RewardOptions) -> None:
    if options.reward_name is not None:
        raise AuditError(f"--reward-name is the short form of --metric; pass --metric {options.reward_name} instead")
    if len(specs) > MAX_METRICS:
        raise AuditError(f"{len(specs):,} metrics exceed the limit of {MAX_METRICS} for one run")
    if options.lower_is_better and len(specs) > 1:
        raise AuditError(
            f"--lower-is-better would reverse all {len(specs)} metrics; mark each cost instead, as in --metric "
            "NAME:lower_is_better=true"
        )
    if specs[0].guardrail is not None:
        raise AuditError(
            f"--metric {specs[0].text}: the first metric is the primary one, and can't be a guardrail; put the metric "
            "to improve first"
        )
    names = [spec.name for spec in specs]
    for spec in specs:
        if names.count(spec.name) > 1:
            raise AuditError(f"--metric: the name {spec.name!r} is used twice; set another with NAME={spec.reward}")
        if spec.guardrail is not None and spec.guardrail >= 1 and not spec.lower_is_better:
            raise AuditError(f"--metric {spec.text}: guardrail must be below 100%, unless lower_is_better=true")


class _MetricResolver:
    """Collects base metrics and files in the order of their first use, each once."""

    def __init__(self, specs: Sequence[MetricSpec], default: BaseMetric) -> None:
        self._specs = specs
        self._default = default
        self.base_metrics: list[BaseMetric] = []
        self.files: list[MetricFile] = []

    def define_metric(self, spec: MetricSpec) -> MetricDefinition:
        lower_is_better = self._is_lower_better(spec)
        if spec.denominator is None:
            numerator = self._add_base_metric(self._build_base_metric(spec))
            return MetricDefinition(spec.name, numerator, None, lower_is_better, spec.guardrail)
        parts = [self._resolve_part(spec, name) for name in (spec.reward, spec.denominator)]
        self._validate_ratio_keys(spec, parts)
        numerator, denominator = map(self._add_base_metric, parts)
        if numerator == denominator:
            raise AuditError(f"--metric {spec.text}: the numerator and the denominator are the same reward")
        return MetricDefinition(spec.name, numerator, denominator, lower_is_better, spec.guardrail)

    def _is_lower_better(self, spec: MetricSpec) -> bool:
        return self._default.lower_is_better if spec.lower_is_better is None else spec.lower_is_better

    def _build_base_metric(self, spec: MetricSpec) -> BaseMetric:
        return BaseMetric(
            name=spec.name,
            reward_name=spec.reward,
            merge=spec.merge or self._default.merge,
            window=spec.window or self._default.window,
            lower_is_better=self._is_lower_better(spec),
            file_index=None if spec.path is None else self._add_file(MetricFile(spec.path, spec.reward)),
        )

    def _resolve_part(self, ratio: MetricSpec, name: str) -> BaseMetric:
        """Return the metric called `name`, else the metric of that reward, else that reward with the ratio's keys."""
        other_specs = [spec for spec in self._specs if spec is not ratio]
        matches = [spec for spec in other_specs if spec.name == name]
        if matches and matches[0].denominator:
            raise AuditError(f"--metric {ratio.text}: {name!r} is a ratio, and the parts of a ratio must be rewards")
        matches = matches or [spec for spec in other_specs if spec.reward == name and not spec.denominator]
        if len(matches) > 1:
            raise AuditError(
                f"--metric {ratio.text}: both {matches[0].name!r} and {matches[1].name!r} are metrics of {name!r}; "
                "use one of those names in the ratio"
            )
        if matches:
            return self._build_base_metric(matches[0])
        is_name_used = any(metric.name == name for metric in self.base_metrics) or name == ratio.name
        part = replace(ratio, name=f"{ratio.name}.{name}" if is_name_used else name, reward=name)
        # A reward that a ratio divides by has no direction of its own.
        return self._build_base_metric(part if name == ratio.reward else replace(part, lower_is_better=False))

    def _validate_ratio_keys(self, ratio: MetricSpec, parts: Sequence[BaseMetric]) -> None:
        """Raise `AuditError` for a key of `ratio` that neither of its parts has."""
        is_applied = {
            "window": ratio.window is None or any(part.window == ratio.window for part in parts),
            "merge": ratio.merge is None or any(part.merge == ratio.merge for part in parts),
            "path": ratio.path is None or any(part.file_index is not None for part in parts),
        }
        for key in (key for key in is_applied if not is_applied[key]):
            raise AuditError(
                f"--metric {ratio.text}: {key} has no effect, because both parts are metrics with their own keys; "
                f"set it on {parts[0].name!r} or {parts[1].name!r}"
            )

    def _add_base_metric(self, metric: BaseMetric) -> int:
        """Return the index of the base metric that equals `metric` in all but its name, and add it if it is new."""
        declared_names = {spec.name for spec in self._specs if not spec.denominator}
        for index, other in enumerate(self.base_metrics):
            # The direction matters only for a base metric that is reported itself.
            is_part = metric.name not in declared_names
            lower_is_better = other.lower_is_better if is_part else metric.lower_is_better
            if replace(metric, name=other.name, lower_is_better=lower_is_better) == other:
                return index
        self.base_metrics.append(metric)
        return len(self.base_metrics) - 1

    def _add_file(self, file: MetricFile) -> int:
        for index, other in enumerate(self.files):
            if file.key == other.key and file.reward_name == other.reward_name:
                return index
        self.files.append(file)
        return len(self.files) - 1
