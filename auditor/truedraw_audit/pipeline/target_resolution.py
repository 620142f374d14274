"""Resolves each target spec to a policy that can be evaluated on the scanned log."""

from dataclasses import dataclass, replace

import numpy as np

from truedraw.policies import Explicit, PlackettLuce, Softmax
from truedraw_audit.aggregates.scan import SurfaceScan
from truedraw_audit.core.arrays import Ints
from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.merging import MergeableDict
from truedraw_audit.core.policy_records import parse_logged_policy
from truedraw_audit.core.string_dictionary import StringDictionary
from truedraw_audit.joins.aligned_array import AlignedArray, ItemArray
from truedraw_audit.joins.flat_slates import SlotMap
from truedraw_audit.pipeline.sources import Sources
from truedraw_audit.targets.array import ArrayPolicy
from truedraw_audit.targets.base import Target
from truedraw_audit.targets.column import ColumnPolicy
from truedraw_audit.targets.logging_policy import LoggingPolicy
from truedraw_audit.targets.score_policy import ScorePolicy
from truedraw_audit.targets.slate_probabilities import has_position_marginals
from truedraw_audit.targets.spec import TargetSpec
from truedraw_audit.targets.table import TablePolicy
from truedraw_audit.targets.uniform import UniformPolicy

MAX_SLOTS = 100


@dataclass(frozen=True, eq=False)
class TargetResolver:
    """Builds targets from specs, given the scan's results. Raises `AuditError` if the log lacks what a spec needs."""

    sources: Sources
    dictionaries: MergeableDict[str, StringDictionary]
    surface: SurfaceScan
    # The value of `--slots`.
    max_slots: int | None
    # Set if a flat log's rows are assembled into slates.
    slot_map: SlotMap | None
    # The number of rows before each span of the input.
    span_offsets: Ints

    def __post_init__(self) -> None:
        if self.is_flat and self.max_slots and len(self._list_labels("position")) > 2:
            raise AuditError(
                f"--slots {self.max_slots} applies only to slates in truedraw records; filter a flat log with "
                "--where position=N"
            )

    @property
    def is_flat(self) -> bool:
        """Whether each decision is one row of a flat log."""
        return self.sources.log.format == "flat" and self.slot_map is None

    @property
    def slot_count(self) -> int:
        """An upper bound on the evaluated slots of a decision. `MAX_SLOTS + 1` means that a slate exceeds the limit."""
        slot_count_range = self.surface.slot_count_range
        logged_slot_count = int(slot_count_range.high) if slot_count_range else 1
        if self.slot_map:
            logged_slot_count = self.slot_map.slot_count
        return min(logged_slot_count, self.max_slots or MAX_SLOTS + 1)

    @property
    def has_scores(self) -> bool:
        """Whether some record has a model's scores, as opposed to explicit probabilities."""
        policies = [parse_logged_policy(text) for text in self._list_labels("policy") if text]
        has_only_probabilities = bool(policies) and all(isinstance(policy, Explicit) for policy in policies)
        return bool(self.surface.full_record_count) and not has_only_probabilities

    def resolve_target(self, spec: TargetSpec) -> Target:
        target = self._build_target(spec)
        if not self.surface.diversity_count:
            return target
        if not isinstance(target, ScorePolicy | UniformPolicy | TablePolicy) or not target.has_conditionals:
            raise AuditError(
                f"{spec.name}: fixed probabilities by position can't obey the log's diversity rule; use a policy on "
                "scores, or a table with no position column"
            )
        if not self.surface.full_record_count:
            raise AuditError(
                f"{spec.name}: a target must obey the log's diversity rule, and only full records have its groups; "
                "log with full_fraction above 0"
            )
        return replace(target, requires_full_records=True)

    def _build_target(self, spec: TargetSpec) -> Target:
        if spec.column is not None:
            if self.slot_map and self.slot_count > 1 and "conditional" not in spec.column.casefold():
                raise AuditError(
                    f"{spec.name}: the propensities are conditional on the earlier slots, so the probabilities in "
                    f"{spec.column!r} must be too; if they are, rename that column to conditional_{spec.column}"
                )
            return ColumnPolicy(spec.column)
        if spec.array is not None:
            return ArrayPolicy.from_aligned_array(self.align_array(self.sources.arrays[spec]))
        if spec.table is not None:
            return self._build_table_policy(spec, counts=False)
        if spec.policy is None:
            has_eligible_count = spec.items or self.surface.full_record_count or self.surface.n_eligible_count
            if self.surface.row_count and not has_eligible_count:
                raise AuditError(f"{spec.name}: the log has no count of eligible items; use uniform:items=N")
            return UniformPolicy(spec.items)
        if self.surface.row_count:
            self._validate_scores(spec)
        return ScorePolicy(spec.policy, self.sources.roles.get(spec), self._map_positions_to_slots(spec))

    def resolve_logging_policy(self, propensity_spec: TargetSpec | None) -> Target | None:
        """Return the logging policy, or None for `--propensities counts`, which needs the profile pass."""
        if propensity_spec is None:
            return LoggingPolicy()
        if propensity_spec.policy is not None or propensity_spec.kind == "uniform":
            return self.resolve_target(propensity_spec)
        if self.slot_count > 1:
            raise AuditError(
                f"--propensities {propensity_spec.kind} requires single-slot decisions or a flat log; add --slots 1"
            )
        if propensity_spec.table is None:
            return None
        return self._build_table_policy(propensity_spec, counts=True)

    def align_array(self, array: ItemArray) -> AlignedArray:
        return AlignedArray.from_item_array(array, self.dictionaries, self.span_offsets)

    def _list_labels(self, kind: str) -> list[str | None]:
        """Return the text of each dictionary code of `kind`. Code 0 is the missing value."""
        labels: list[str | None] = self.dictionaries.get(kind, StringDictionary.create_empty()).texts.to_pylist()
        return labels

    def _build_table_policy(self, spec: TargetSpec, *, counts: bool) -> Target:
        return TablePolicy.from_item_values(
            self.sources.tables[spec], self.dictionaries, self.is_flat, self.slot_count, counts=counts
        )

    def _validate_scores(self, spec: TargetSpec) -> None:
        if spec.scores is not None:
            if not callable(spec.scores) and not self.surface.request_id_count:
                raise AuditError(
                    f"{spec.name}: scores are matched by request id, and the log has none; add --column request_id=NAME"
                )
            return
        if not self.surface.full_record_count:
            raise AuditError(f"{spec.name}: the log has no candidates and scores; add scores=PATH to the policy")
        expects_logits = isinstance(spec.policy, Softmax | PlackettLuce) and spec.policy.transform is None
        if expects_logits and not self.has_scores:
            raise AuditError(f"{spec.name}: the log has probabilities, not scores; add transform=log or scores=PATH")

    def _map_positions_to_slots(self, spec: TargetSpec) -> Ints | None:
        """Return the 0-based slot of each position code, shape (codes,), or None if every row is in the first slot.

        The slot of a missing position is -1.
        """
        labels = self._list_labels("position")
        positions = [int(label) if label and label.isdecimal() and len(label) < 9 else -1 for label in labels]
        if len(labels) <= 2 and positions[-1] <= 1:
            return None
        if min(positions[1:]) < 0 or max(positions) > MAX_SLOTS:
            raise AuditError(
                f"{spec.name}: a policy on scores requires positions that are integers from 0 or 1 to {MAX_SLOTS}"
            )
        if not has_position_marginals(spec.policy):
            raise AuditError(
                f"{spec.name}: rows with positions require a greedy, epsilon-greedy, softmax or plackett-luce policy"
            )
        first_position = 0 if 0 in positions else 1
        return np.array([max(position - first_position, -1) for position in positions])
