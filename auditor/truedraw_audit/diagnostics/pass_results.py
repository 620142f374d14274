"""The results of the passes over a log: aggregate states, and no rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import pyarrow as pa

from truedraw.policies import Policy
from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.flag_counts import FlagCount
from truedraw_audit.aggregates.log_scope import LogScope, MetricScope
from truedraw_audit.aggregates.profile import MetricProfile, Profile
from truedraw_audit.aggregates.scan import Scan, SurfaceScan
from truedraw_audit.aggregates.weighted_batch import EvaluationPlan
from truedraw_audit.core.locations import Locator
from truedraw_audit.core.merging import MergeableDict
from truedraw_audit.core.metrics import PRIMARY_METRIC_INDEX, BaseMetric, MetricDefinition
from truedraw_audit.core.options import Options
from truedraw_audit.core.policy_records import parse_logged_policy
from truedraw_audit.core.schema import Format
from truedraw_audit.core.source_protocol import ColumnUsage
from truedraw_audit.core.string_dictionary import StringDictionary
from truedraw_audit.engine.state_cache import StateCache
from truedraw_audit.targets.spec import TargetSpec


@dataclass(frozen=True)
class PassResults:
    """What diagnostics and checks read. `results[aggregator]` is the aggregator's state over the whole log."""

    options: Options
    # The parsed `--propensities`.
    propensity_spec: TargetSpec | None
    # The name of the log, and sentences on anything that the readers decided for the user.
    source: str
    notes: Sequence[str]
    format: Format
    column_usage: ColumnUsage
    locator: Locator
    dictionaries: MergeableDict[str, StringDictionary]
    scan: Scan
    scope: LogScope
    profile: Profile
    state_cache: StateCache
    # One for each of `evaluation_plan.targets`: its specification, and the role of its scores file or function.
    specs: Sequence[TargetSpec]
    roles: Sequence[str | None]
    # A sample of the `--reference` contexts.
    reference: pa.Table | None
    # The primary metric comes first.
    metric_definitions: Sequence[MetricDefinition]
    # Whether a filter left a part of the input unread, so that no count includes its rows.
    has_skipped_rows: bool = False
    # The base metric that `metric`, `metric_scope` and `metric_profile` describe.
    metric_index: int = PRIMARY_METRIC_INDEX

    def __getitem__[S](self, aggregator: Aggregator[S]) -> S | None:
        """Return the state, running a pass if it is not cached; None where no row added to it."""
        return self.state_cache.get_state(aggregator)

    def prefetch(self, aggregators: Iterable[Aggregator[Any]]) -> None:
        """Compute the states that are not cached yet in one pass, instead of one pass each."""
        self.state_cache.prefetch(aggregators)

    def with_metric(self, metric_index: int) -> Self:
        return replace(self, metric_index=metric_index)

    @property
    def evaluation_plan(self) -> EvaluationPlan:
        return self.state_cache.evaluation_plan

    @property
    def metric_scope(self) -> MetricScope:
        return self.scope.metrics[self.metric_index]

    @property
    def metric(self) -> BaseMetric:
        return self.metric_scope.metric

    @property
    def metric_profile(self) -> MetricProfile:
        return self.profile.metrics[self.metric_index]

    @property
    def surface(self) -> SurfaceScan:
        return self.scope.surface

    @property
    def surface_name(self) -> str | None:
        dictionary = self.dictionaries.get("surface")
        return dictionary.get_text_by_hash(self.scope.surface_key) if dictionary else None

    @property
    def decisions(self) -> FlagCount:
        """The selected decisions after deduplication, before any is excluded as invalid."""
        return self.profile.flag_counts.get_total("log")

    @property
    def unit(self) -> Literal["decision", "row"]:
        return "row" if self.format == "flat" and not self.column_usage.has_conditional_propensities else "decision"

    @property
    def uses_empirical_propensities(self) -> bool:
        """Whether the propensities are estimated from impression counts."""
        return self.profile.count_cells is not None

    @property
    def has_unconfirmed_propensities(self) -> bool:
        """Whether the propensities were reconstructed, and the user has not confirmed that they are the true ones."""
        return bool(self.options.propensities) and not self.options.assume_random

    def get_metric_name(self, definition: MetricDefinition) -> str:
        """Return the name that the user gave a metric or, by default, that of the log's only reward."""
        if len(self.scope.metrics) == 1 and definition.name == "reward":
            return self.scope.metrics[0].metric.reward_name or definition.name
        return definition.name

    def locate(self, locations: Iterable[int]) -> list[str]:
        """Return each location as `file:line`."""
        return [self.locator.describe(location) for location in locations]

    def get_label(self, kind: str, code: int) -> str:
        """Return the text of an item's or a label's code, or "(none)" for a missing value."""
        return (self.dictionaries[kind].get_text(code) if kind in self.dictionaries else None) or "(none)"

    def list_labels(self, kind: str) -> list[str | None]:
        """Return the distinct model versions, producers, policies or positions of the rows that are used."""
        if kind not in self.dictionaries or kind not in self.profile.labels:
            return [None]
        return [self.dictionaries[kind].get_text(code) for code in self.profile.labels[kind].keys.tolist()]

    def has_model_version_outside(self, other: PassResults) -> bool:
        """Whether a row has a model version that no row of `other` has."""
        return not set(self.list_labels("model_version")) <= set(other.list_labels("model_version"))

    def list_logged_policies(self) -> list[Policy | None]:
        """Return the distinct policies of the rows that are used, with None for a missing or unknown one."""
        return list(dict.fromkeys(map(parse_logged_policy, self.list_labels("policy"))))

    def get_single_policy(self) -> Policy | None:
        """Return the logged policy if all the rows that are used have the same one."""
        policies = self.list_logged_policies()
        return policies[0] if len(policies) == 1 else None
