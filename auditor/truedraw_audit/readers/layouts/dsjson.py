"""The JSON logs of Vowpal Wabbit and Azure Personalizer: DSJSON, and the `--json` format.

An event with its full distribution becomes a full record, and one with only the chosen action's probability a lean one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from truedraw_audit.core.arrays import Mask
from truedraw_audit.core.schema import ChunkTables, Format
from truedraw_audit.core.source_protocol import Projection
from truedraw_audit.readers.column_reader import ColumnReader, ColumnRef, concat_by_location
from truedraw_audit.readers.converters import json
from truedraw_audit.readers.converters.arrays import (
    Integers,
    build_lists,
    get_lengths,
    get_parent_indices,
    reduce_any_by_list,
    set_null,
    to_floats,
    to_mask,
)
from truedraw_audit.readers.converters.objects import extract_member
from truedraw_audit.readers.layouts.base import MissingColumnError
from truedraw_audit.readers.layouts.column_mapping import ITEM, find_matching_columns
from truedraw_audit.readers.layouts.context_columns import CONTEXT_PREFIX, build_context_column
from truedraw_audit.readers.layouts.dsjson_context import read_action_ids, read_shared_features
from truedraw_audit.readers.layouts.dsjson_slots import (
    LABEL_KEYS,
    Slots,
    has_value,
    read_ranked_slots,
    read_single_slots,
)
from truedraw_audit.readers.layouts.records import reject_flat_options

# An event has at least one of these if it is labeled, in lower case.
_LABEL_MARKERS = {"_label_cost", "_labelindex", "_outcomes", "_label_ca", "rewardvalue", "_multi"}
_EVENT_KINDS: dict[str, json.Kind] = {
    **dict.fromkeys(("_label", "_original_label_cost", "_label_ca", "_outcomes", "_slots", "a", "p", "_p"), "text"),
    **dict.fromkeys(("c", "_multi", "_skipLearn", "pdrop", "VWState"), "text"),
    **dict.fromkeys(("RewardValue", "ActionTaken", "Timestamp", "EnqueuedTimeUtc"), "text"),
    "EventId": "id",
}
_DEFAULT_LABEL_NAMES = ("_label_cost", "_label_probability", "_label_Action", "_labelIndex")


def is_dsjson(columns: Sequence[str]) -> bool:
    """Return whether `columns` are the keys of DSJSON or `--json` events."""
    if not _LABEL_MARKERS.isdisjoint(column.lower() for column in columns if column.startswith(("_", "Reward"))):
        return True
    # `a` and `c` alone are also plausible names for a flat log's action and click.
    has_event_keys = "c" in columns and ({"a", "p"} <= set(columns) or not {"EventId", "Version"}.isdisjoint(columns))
    return (has_event_keys or "_label" in columns) and not find_matching_columns(ITEM, columns)


def has_labels(columns: Sequence[str]) -> bool:
    return "_label" in columns or not _LABEL_MARKERS.isdisjoint(map(str.lower, columns))


def _select_label_columns(columns: Sequence[str]) -> dict[str, ColumnRef]:
    """Return each spelling of `LABEL_KEYS` in `columns`. Unseen ones are not read, as each costs another parse."""
    fields = {}
    for key, default_name in zip(LABEL_KEYS, _DEFAULT_LABEL_NAMES, strict=True):
        first, *others = [column for column in columns if column.lower() == key] or [default_name]
        fields[key] = ColumnRef(first, "text")
        fields |= {f"{key}/{name}": ColumnRef(name, "text") for name in others}
    return fields


@dataclass(frozen=True)
class Dsjson:
    projection: Projection
    partition_columns: tuple[str, ...] = ()
    format: ClassVar[Format] = "dsjson"
    row_type: ClassVar[str | None] = None

    def select_columns(self, columns: Sequence[str]) -> dict[str, ColumnRef]:
        reject_flat_options(self.projection, "DSJSON")
        if not has_labels(columns):
            raise MissingColumnError("DSJSON events with no labels can't be audited; use the log with joined rewards")
        fields = {name: ColumnRef(name, kind) for name, kind in _EVENT_KINDS.items()} | _select_label_columns(columns)
        if "c" not in columns:
            # The features of a `--json` event are at its top level.
            for name in self.projection.fields:
                namespace, *path = name.split(".")
                fields[CONTEXT_PREFIX + name] = ColumnRef(namespace, "text", tuple(path))
        return fields | {CONTEXT_PREFIX + name: ColumnRef(name, "text") for name in self.partition_columns}

    def list_notes(self, columns: Sequence[str]) -> list[str]:
        return [] if self.projection.rewards else ["The log's own rewards were not read: --rewards takes their place."]

    def convert(self, rows: ColumnReader) -> ChunkTables:
        rows.abort_if(
            has_value(rows, "_label_ca"), "continuous actions can't be audited; truedraw evaluates choices among items"
        )
        is_ranking = has_value(rows, "_outcomes") | has_value(rows, "_slots")
        is_event = is_ranking | has_value(rows, "c") | has_value(rows, "a") | has_value(rows, "_label_cost")
        is_unshown = to_mask(pc.equal(rows.read_id("_skipLearn"), "true"))
        is_late_reward = has_value(rows, "RewardValue") & ~is_event
        is_activation = has_value(rows, "ActionTaken") & ~is_event & ~is_late_reward
        is_decision = rows.valid_mask & ~is_unshown & ~is_late_reward & ~is_activation
        ranking_rows = rows.select_rows(is_decision & is_ranking)
        single_slot_rows = rows.select_rows(is_decision & ~is_ranking)
        reward_rows = rows.select_rows(rows.valid_mask & is_late_reward & self.projection.rewards)

        decisions = []
        if len(single_slot_rows):
            decisions.append(self._build_decisions(single_slot_rows, read_single_slots(single_slot_rows)))
        if len(ranking_rows):
            decisions.append(self._build_decisions(ranking_rows, read_ranked_slots(ranking_rows)))
        required = {
            "request_id": reward_rows.require("EventId", reward_rows.read_id("EventId")),
            "value": reward_rows.require("RewardValue", reward_rows.read_finite("RewardValue")),
        }
        rewards = reward_rows.build_table(required, {"timestamp": reward_rows.read_time("EnqueuedTimeUtc")})
        rejected = reward_rows.build_rejected_tables("reward", required["value"])
        for reader in (rows, single_slot_rows, ranking_rows):
            rejected += reader.build_rejected_tables("decision")
        skipped = {"events that were never shown": int(is_unshown.sum()), "activation lines": int(is_activation.sum())}
        return ChunkTables(
            decisions=concat_by_location(decisions),
            rewards=rewards,
            rejected=concat_by_location(rejected),
            skipped={label: count for label, count in skipped.items() if count},
        )

    def _build_decisions(self, rows: ColumnReader, slots: Slots) -> pa.Table | None:
        # These arrays have one element for each slot.
        event_indices = get_parent_indices(slots.counts)
        is_first_slot = np.diff(event_indices, prepend=-1) > 0
        # These have one for each event. A lean event lacks the full distribution of some slot.
        is_lean = reduce_any_by_list(slots.counts, ~np.isnan(slots.lean_propensities))
        listed_counts = np.zeros(len(rows), np.int64)
        listed_counts[event_indices[is_first_slot]] = get_lengths(slots.actions)[is_first_slot]
        candidate_counts, candidate_ids = read_action_ids(rows, default_counts=listed_counts * ~is_lean)

        slot_widths = candidate_counts[event_indices]
        is_index = (slots.chosen_indices >= 0) & (slots.chosen_indices == np.floor(slots.chosen_indices))
        is_candidate = is_index & (slots.chosen_indices < slot_widths)
        # A lean event without `_multi` does not limit the action's index.
        is_unlisted = is_index & (slots.chosen_indices < 2**32) & (slot_widths == 0) & is_lean[event_indices]
        has_choice = is_candidate | is_unlisted
        rows.reject(reduce_any_by_list(slots.counts, ~has_choice), "the chosen action is not among the actions")
        chosen_indices = np.where(has_choice, slots.chosen_indices, 0).astype(np.int64)
        scores = _scatter_probabilities(rows, slots, slot_widths, is_unlisted)

        item_indices = pa.array(_get_starts(candidate_counts)[event_indices] + chosen_indices, mask=~is_candidate)
        items = pc.coalesce(candidate_ids.take(item_indices), pa.array(chosen_indices).cast(pa.string()))
        required = {"items": build_lists(slots.counts, items)}
        if self.projection.propensities:
            score_indices = pa.array(_get_starts(slot_widths) + chosen_indices, mask=~is_candidate)
            lean_propensities = pa.array(slots.lean_propensities, from_pandas=True)
            propensities = pc.coalesce(lean_propensities, scores.take(score_indices))
            required["propensities"] = build_lists(slots.counts, propensities)
        if self.projection.rewards:
            required["rewards"] = build_lists(slots.counts, pa.array(slots.rewards))
        eligible_counts = np.where(is_lean, candidate_counts, listed_counts)
        first_slot_scores = scores.filter(np.repeat(is_first_slot, slot_widths))
        # An event with no slots is rejected, but needs a list for the table to be built.
        score_counts = candidate_counts * (slots.counts > 0)
        slot_scores = build_lists(candidate_counts * slots.counts, scores)
        optional = {
            "sample_weight": _read_sample_weights(rows),
            "request_id": rows.read_id("EventId"),
            "timestamp": rows.read_time("Timestamp"),
            "model_version": rows.read_converted(
                "VWState", lambda states: extract_member(states, "m", "id"), "an object", pa.string()
            ),
            "policy": set_null(pa.repeat('{"kind":"explicit"}', len(rows)), is_lean),
            "candidates": set_null(build_lists(candidate_counts, candidate_ids), is_lean),
            "scores": set_null(build_lists(score_counts, first_slot_scores), is_lean),
            "slot_scores": set_null(slot_scores, is_lean | ~(has_value(rows, "_outcomes") | has_value(rows, "_slots"))),
            "n_eligible": pa.array(eligible_counts, mask=eligible_counts == 0),
            "slots": pa.array(slots.counts),
            **build_context_column(rows, read_shared_features(rows)),
        }
        return rows.build_table(required, optional)


def _get_starts(lengths: Integers) -> Integers:
    """Return the start offset of each of consecutive lists of these lengths."""
    return lengths.cumsum() - lengths


def _scatter_probabilities(rows: ColumnReader, slots: Slots, slot_widths: Integers, is_unlisted: Mask) -> pa.Array:
    """Return every slot's probabilities in candidate order, concatenated. An unlisted action's is null."""
    action_counts = get_lengths(slots.actions)
    slot_indices = get_parent_indices(action_counts)
    actions = to_floats(slots.actions.flatten())
    probabilities = to_floats(slots.probabilities.flatten())
    valid_mask: Mask = (actions >= 0) & (actions < slot_widths[slot_indices]) & (actions == np.floor(actions))
    invalid_slot_mask = reduce_any_by_list(action_counts, ~valid_mask | ~np.isfinite(probabilities)) & ~is_unlisted
    rows.reject(reduce_any_by_list(slots.counts, invalid_slot_mask), "an action or its probability is not valid")
    dense = np.full(slot_widths.sum(), np.nan)
    dense_indices = _get_starts(slot_widths)[slot_indices[valid_mask]] + actions[valid_mask].astype(np.int64)
    dense[dense_indices] = probabilities[valid_mask]
    return pa.array(dense, mask=~np.isfinite(dense))


def _read_sample_weights(rows: ColumnReader) -> pa.Array:
    drop_probabilities = to_floats(rows.read_finite("pdrop"))
    rows.reject((drop_probabilities < 0) | (drop_probabilities >= 1), "pdrop is not in [0, 1)")
    weights = 1 / (1 - np.where(drop_probabilities < 1, drop_probabilities, 0))
    return pa.array(weights, mask=~(drop_probabilities > 0))
