"""The decisions and rewards of one policy in a `World`, and their conversion to log formats."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from truedraw import draw
from truedraw.policies import Policy
from truedraw.policies.reductions import Floats, Mask
from truedraw_audit.simulation import log_writer
from truedraw_audit.simulation.log_writer import Columns, to_ragged_lists
from truedraw_audit.targets.position_marginals import compute_position_probabilities

if TYPE_CHECKING:
    import pandas as pd

type Ids = NDArray[np.object_]
type Times = NDArray[np.datetime64]


@dataclass(frozen=True, eq=False)
class SimulatedLog:
    """n decisions of J slots over at most K candidates. Every array has one row per decision.

    To inject a fault, `dataclasses.replace` a field, or edit the list that `records()` returns.
    """

    policy: Policy
    surface: str
    producer: str
    # (n,). A user id may be None. `full` is false for a lean record.
    request_ids: Ids
    user_ids: Ids
    countries: Ids
    model_versions: Ids
    times: Times
    seeds: NDArray[np.uint64]
    full: Mask
    sample_weights: Floats
    # (n, K), padded at the end with None and -inf.
    candidates: Ids
    scores: Floats
    # (n, J). `chosen` indexes the candidates, and is -1 for an empty slot. A reward of 0 produces no record.
    chosen: NDArray[np.intp]
    propensities: Floats
    rewards: Floats
    reward_times: Times
    pinned_mask: Mask | None = None
    # A diversity rule: (n, K) group codes, negative for no group, and the limits by name.
    groups: NDArray[np.intp] | None = None
    group_limits: Mapping[str, int] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.request_ids)

    @property
    def items(self) -> Ids:
        """(n, J) ids of the shown items, with None for an empty slot."""
        return np.where(self.chosen >= 0, np.take_along_axis(self.candidates, self.chosen, axis=1), np.array(None))

    @property
    def mean_reward(self) -> float:
        return float(np.average(self.rewards.sum(axis=1), weights=self.sample_weights))

    def take(self, rows: slice | NDArray[Any]) -> Self:
        """Select decisions by slice, mask or indices. Records are renumbered, so `seq` has no gap."""
        arrays: dict[str, Any] = {
            name: value[rows] for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        return replace(self, **arrays)

    def censored(self) -> Self:
        """Return a copy without the rewards that arrive after the last decision."""
        return replace(self, rewards=np.where(self.reward_times <= self.times.max(), self.rewards, 0.0))

    def records(self) -> list[dict[str, Any]]:
        """Return the records: the decisions, then the rewards in order of arrival, then `close`."""
        return list(log_writer.to_records(self._iter_batches()))

    def table(self) -> pa.Table:
        """Return the records as one Arrow table."""
        return log_writer.to_table(self._iter_batches())

    def write(self, path: str | PathLike[str]) -> Path:
        """Write the records as Parquet if `path` ends in `.parquet`, else as JSON Lines."""
        return log_writer.write_file(self._iter_batches(), path)

    def flat(self) -> pd.DataFrame:
        """Return one row per impression. Slates get a zero-based `position` and the item-position propensity."""
        import pandas as pd

        if self.pinned_mask is not None or self.groups is not None:
            raise ValueError("a log with pinned slots or groups has no exact item-position propensities; use table()")
        rows, slots = np.nonzero(self.chosen >= 0)
        frame = pd.DataFrame(
            {
                "request_id": self.request_ids[rows],
                "user_id": self.user_ids[rows],
                "timestamp": pd.to_datetime(self.times[rows], utc=True),
                "item_id": self.items[rows, slots],
                "propensity": self.propensities[rows, slots],
                "reward": self.rewards[rows, slots],
                "model_version": self.model_versions[rows],
                "n_eligible": (self.scores > -np.inf).sum(axis=1)[rows],
                "country": self.countries[rows],
            }
        )
        if (slot_count := self.chosen.shape[1]) > 1:
            marginals = compute_position_probabilities(self.policy, self.scores, slot_count)
            frame = frame.assign(position=slots, propensity=marginals[slots, rows, self.chosen[rows, slots]])
        if (self.sample_weights != 1).any():
            frame["sample_weight"] = self.sample_weights[rows]
        return frame.dropna(axis="columns", how="all")

    def _iter_batches(self) -> Iterator[Columns]:
        for row_slice in log_writer.iter_slices(len(self)):
            yield self.take(row_slice)._build_decision_columns(first_seq=row_slice.start)

        rows, slots = np.nonzero(self.rewards)
        order = np.argsort(self.reward_times[rows, slots], kind="stable")
        items = self.items
        for row_slice in log_writer.iter_slices(len(order)):
            row_indices = rows[order[row_slice]]
            indices = row_indices, slots[order[row_slice]]
            count = len(row_indices)
            yield self._build_envelope("reward", self.reward_times[indices]) | {
                "request_id": self.request_ids[row_indices].tolist(),
                "name": ["reward"] * count,
                "value": self.rewards[indices].tolist(),
                "item": items[indices].tolist(),
                "seq": list(range(row_slice.start, row_slice.start + count)),
            }

        end_time = np.concatenate([self.times, self.reward_times[rows, slots]]).max(keepdims=True)
        yield self._build_envelope("close", end_time) | {
            "counts": [{"decision": len(self), "served": 0, "reward": len(order)}]
        }

    def _build_envelope(self, record_type: str, times: Times) -> Columns:
        constants = {"v": 1, "type": record_type, "surface": self.surface, "producer": self.producer}
        timestamps = np.datetime_as_string(times, unit="us", timezone="UTC").tolist()
        return {name: [value] * len(times) for name, value in constants.items()} | {"timestamp": timestamps}

    def _build_decision_columns(self, first_seq: int) -> Columns:
        row_count = len(self)
        candidate_counts = np.not_equal(self.candidates, np.array(None)).sum(axis=1)
        item_counts = (self.chosen >= 0).sum(axis=1)

        def mask_lean_rows(values: NDArray[Any]) -> list[Any]:
            return [
                row if full else None
                for row, full in zip(to_ragged_lists(values, candidate_counts), self.full, strict=True)
            ]

        decisions: Columns = {
            "request_id": self.request_ids.tolist(),
            "user_id": self.user_ids.tolist(),
            "model_version": self.model_versions.tolist(),
            "policy": list(map(dict, [self.policy.to_record()] * row_count)),
            "candidates": mask_lean_rows(self.candidates),
            "scores": mask_lean_rows(self.scores),
            "n_eligible": (self.scores > -np.inf).sum(axis=1).tolist(),
            "slots": [self.chosen.shape[1]] * row_count,
            "items": to_ragged_lists(self.items, item_counts),
            "propensities": to_ragged_lists(self.propensities, item_counts),
            "context": [{"country": country} for country in self.countries],
            "sample_weight": [None if weight == 1 else weight for weight in self.sample_weights.tolist()],
            "draw": [draw.VERSION] * row_count,
            "seed": [f"{seed:016x}" for seed in self.seeds.tolist()],
            "seq": list(range(first_seq, first_seq + row_count)),
        }
        if self.pinned_mask is not None:
            decisions["pinned"] = [np.flatnonzero(row).tolist() for row in self.pinned_mask]
            decisions["n_eligible"] = ((self.scores > -np.inf).sum(axis=1) - self.pinned_mask.sum(axis=1)).tolist()
        if self.groups is not None:
            decisions["groups"] = mask_lean_rows(np.where(self.groups < 0, np.array(None), self.groups))
            decisions |= {name: [value] * row_count for name, value in {"v": 2, **self.group_limits}.items()}
        non_null_columns = {name: values for name, values in decisions.items() if values.count(None) < row_count}
        return self._build_envelope("decision", self.times) | non_null_columns
