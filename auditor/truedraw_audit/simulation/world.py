"""Serves simulated requests with a policy, and computes its true value."""

import math
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
import pyarrow as pa

from truedraw.policies import Policy
from truedraw.policies.reductions import Floats
from truedraw_audit.simulation import log_writer
from truedraw_audit.simulation.simulated_log import SimulatedLog
from truedraw_audit.simulation.slates import Indices, SlateRules, draw_slates
from truedraw_audit.simulation.traffic import Traffic
from truedraw_audit.targets.position_marginals import compute_position_probabilities, has_exact_marginals

_MIN_SIMULATED_SLATES = 400_000


@dataclass(frozen=True)
class World(Traffic):
    """Simulated `Traffic` that can be served with a policy, and that knows each policy's true value."""

    def serve(
        self,
        policy: Policy,
        scores: Floats | None = None,
        *,
        slots: int = 1,
        pinned: Mapping[int, int] | None = None,
        groups: Indices | None = None,
        max_per_group: int | None = None,
        min_group_distance: int | None = None,
        seed: int = 0,
        full_fraction: float = 1.0,
        surface: str = "home",
        model_version: str = "m-1",
    ) -> SimulatedLog:
        """Serve every request with `policy` on `scores` (n, K), by default `old_scores`, and return the log.

        `seed` varies the draws and the clicks. `full_fraction` is the probability that a record is full, not lean.
        `pinned` maps a slot to a candidate index. `groups` (n, K), such as `assign_groups` returns, and its limits are
        a diversity rule, as in `DecisionLogger.decide`.
        """
        scores = self.old_scores if scores is None else scores
        rng = self._create_rng(f"serve {seed}")
        seeds = rng.integers(2**64, size=self.n, dtype=np.uint64)
        rules = SlateRules(pinned or {}, groups, max_per_group, min_group_distance)
        chosen, propensities = draw_slates(policy, scores, slots, seeds, rules)
        rewards = self.draw_rewards(chosen, seed=seed)
        delays = rng.exponential(self.reward_delay * 1e6, chosen.shape).astype("timedelta64[us]")
        return SimulatedLog(
            policy=policy,
            surface=surface,
            producer=f"{zlib.crc32(repr((self, policy, seed, surface, model_version)).encode()):08x}",
            request_ids=self.request_ids,
            user_ids=self.user_ids,
            countries=self.countries,
            model_versions=np.full(self.n, model_version, dtype=object),
            times=self.times,
            seeds=seeds,
            full=rng.random(self.n) < full_fraction,
            sample_weights=np.ones(self.n),
            candidates=self.candidate_ids,
            scores=scores,
            chosen=chosen,
            propensities=propensities,
            rewards=rewards,
            reward_times=self.times[:, None] + delays,
            pinned_mask=np.isin(chosen, list(pinned.values())) if pinned else None,
            groups=groups,
            group_limits=rules.limits,
        )

    def draw_rewards(self, chosen: Indices, *, seed: int = 0, requests: Indices | slice = slice(None)) -> Floats:
        """Draw the rewards (n, J) for the candidate indices `chosen` (n, J), where -1 is an empty slot.

        `requests` gives the request index of each row of `chosen`. The default is every request, in order.
        """
        rng = self._create_rng(f"react {seed}")
        click_mask = rng.random(chosen.shape) < self._gather_discounted(self.click_rates[requests], chosen)
        click_values = np.take_along_axis(self._click_values[requests], chosen, axis=1)
        if self.reward == "revenue":
            click_values = click_values * rng.lognormal(-0.5 * 0.8**2, 0.8, chosen.shape)
        elif self.reward == "dwell":
            click_values = click_values * rng.gamma(2, 0.5, chosen.shape)
        elif self.reward == "signed":
            click_values = np.where(rng.uniform(-1, 1, chosen.shape) < click_values, 1.0, -1.0)
        return np.where(click_mask, click_values, 0.0)

    def value(
        self,
        policy: Policy,
        scores: Floats | None = None,
        *,
        slots: int = 1,
        pinned: Mapping[int, int] | None = None,
        groups: Indices | None = None,
        max_per_group: int | None = None,
        min_group_distance: int | None = None,
    ) -> float:
        """Return the expected reward per decision of `policy` on `scores` (n, K), by default `old_scores`.

        The other arguments are those of `serve`. The value is exact for a deterministic policy, and, with no pins or
        groups, for one slot and if `has_exact_marginals(policy)`. Otherwise it is the mean expected reward of at least
        400,000 simulated slates, with a relative error of about 0.1%.
        """
        scores = self.old_scores if scores is None else scores
        rules = SlateRules(pinned or {}, groups, max_per_group, min_group_distance)
        has_rules = bool(rules.pinned or rules.limits)
        if slots == 1 and not has_rules:
            return float((policy.probabilities(scores) * self.expected_rewards).sum() / self.n)
        if has_exact_marginals(policy) and not has_rules:
            marginals = compute_position_probabilities(policy, scores, slots)
            slot_totals = np.einsum("jnk,nk->j", marginals, self.expected_rewards)
            return float(slot_totals @ self.position_decay ** np.arange(slots) / self.n)
        round_count = math.ceil(_MIN_SIMULATED_SLATES / self.n)
        totals = []
        for seeds in self._create_rng("value").integers(2**64, size=(round_count, self.n), dtype=np.uint64):
            chosen, propensities = draw_slates(policy, scores, slots, seeds, rules)
            totals.append(self._gather_discounted(self.expected_rewards, chosen).sum())
            if (propensities[chosen >= 0] == 1).all():
                break
        return float(np.mean(totals) / self.n)

    def scores_table(self, values: Floats | None = None, *, column: str = "scores") -> pa.Table:
        """Return `values` (n, K), by default `new_scores`, as a target's scores, or as "predictions" by `column`."""
        return log_writer.to_table(self._iter_score_batches(values, column))

    def write_scores(self, path: str | PathLike[str], values: Floats | None = None, *, column: str = "scores") -> Path:
        """Write `scores_table` as Parquet if the name ends in `.parquet`, else as JSON Lines."""
        return log_writer.write_file(self._iter_score_batches(values, column), path)

    def _gather_discounted(self, values: Floats, chosen: Indices) -> Floats:
        """Return `values` (n, K) at the indices `chosen` (n, J), times each slot's examination probability."""
        examination = (chosen >= 0) * self.position_decay ** np.arange(chosen.shape[1])
        discounted: Floats = np.take_along_axis(values, chosen, axis=1) * examination
        return discounted

    def _iter_score_batches(self, values: Floats | None, column: str) -> Iterator[log_writer.Columns]:
        values = self.new_scores if values is None else values
        for row_slice in log_writer.iter_slices(self.n):
            counts = self._candidate_mask[row_slice].sum(axis=1)
            yield {
                "request_id": self.request_ids[row_slice].tolist(),
                "candidates": log_writer.to_ragged_lists(self.candidate_ids[row_slice], counts),
                column: log_writer.to_ragged_lists(values[row_slice], counts),
            }
