"""Sample logs from a population of requests, so that true values are the population's and not the sample's."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from benchmarks.experiment_logs import build_decision_table, build_reward_table, build_score_table
from truedraw.policies import Policy
from truedraw_audit import PolicyTarget, audit
from truedraw_audit.simulation import World
from truedraw_audit.simulation.slates import draw_slates
from truedraw_audit.targets.position_marginals import compute_position_probabilities

POPULATION_SIZE = 50_000


def replace_scores(world, *, old_scores, new_scores):
    """Return a copy of `world` with the same requests and users, and the given model scores."""
    rescored_world = replace(world)
    # Both attributes are cached properties, so an entry in the instance dictionary overrides them.
    vars(rescored_world).update(old_scores=old_scores, new_scores=new_scores)
    return rescored_world


def compute_conditional_propensities(policy, scores, chosen):
    """Return the probability of each chosen candidate given the earlier slots.

    `scores` has shape (decisions, candidates). `chosen` and the result have shape (decisions, slots).
    """
    rows = np.arange(len(chosen))
    remaining_scores = scores.copy("F")
    propensities = np.empty(chosen.shape)
    for slot, candidate_indices in enumerate(chosen.T):
        propensities[:, slot] = policy.probabilities(remaining_scores, slot)[rows, candidate_indices]
        remaining_scores[rows, candidate_indices] = -np.inf
    return propensities


def gather_position_probabilities(probabilities, chosen):
    """Select from `probabilities`, of shape (slots, decisions, candidates), those of the `chosen` candidates."""
    decision_count, slot_count = chosen.shape
    return probabilities[np.arange(slot_count), np.arange(decision_count)[:, None], chosen]


@dataclass(frozen=True, eq=False)
class Population:
    """A world's requests, a logging policy on the old scores, and a target policy."""

    world: World
    logging_policy: Policy
    target_policy: Policy
    target_uses_new_scores: bool = True
    slots: int = 1

    @property
    def target_scores(self):
        return self.world.new_scores if self.target_uses_new_scores else self.world.old_scores

    @cached_property
    def true_value(self):
        return self.world.value(self.target_policy, self.target_scores, slots=self.slots)

    @cached_property
    def true_lift(self):
        return self.true_value - self.world.value(self.logging_policy, slots=self.slots)

    @cached_property
    def candidate_ids(self):
        """Integer item ids, of shape (requests, candidates)."""
        return np.unique(self.world.candidate_ids.astype(str), return_inverse=True)[1]

    @cached_property
    def _requests_by_user(self):
        user_indices = np.unique(self.world.user_ids.astype(str), return_inverse=True)[1]
        return np.split(np.argsort(user_indices), np.cumsum(np.bincount(user_indices))[:-1])

    def sample_log(self, row_count, seed, unrewarded_keep_probability=1.0):
        """Draw about `row_count` decisions with replacement: whole users if the world has users, else requests."""
        rng = np.random.default_rng(seed)
        world = self.world
        if world.users:
            user_count = len(self._requests_by_user)
            sampled_users = rng.integers(user_count, size=row_count * user_count // world.n)
            request_groups = [self._requests_by_user[user] for user in sampled_users]
            request_indices = np.concatenate(request_groups)
            user_ids = np.repeat(np.arange(len(request_groups)), list(map(len, request_groups)))
        else:
            request_indices = rng.integers(world.n, size=row_count)
            user_ids = np.arange(row_count)
        seeds = rng.integers(2**64, size=len(request_indices), dtype=np.uint64)
        chosen, propensities = draw_slates(self.logging_policy, world.old_scores[request_indices], self.slots, seeds)
        rewards = world.draw_rewards(chosen, seed=int(rng.integers(2**62)), requests=request_indices)
        keep_probabilities = np.where(rewards.any(axis=1), 1.0, unrewarded_keep_probability)
        keep_mask = rng.random(len(keep_probabilities)) < keep_probabilities
        return SampledLog(
            population=self,
            request_indices=request_indices[keep_mask],
            user_ids=user_ids[keep_mask],
            sample_weights=1 / keep_probabilities[keep_mask],
            chosen=chosen[keep_mask],
            propensities=propensities[keep_mask],
            rewards=rewards[keep_mask],
        )


@dataclass(frozen=True, eq=False)
class SampledLog:
    population: Population
    # Shape (decisions,).
    request_indices: np.ndarray
    user_ids: np.ndarray
    sample_weights: np.ndarray
    # Shape (decisions, slots). `chosen` holds indices into each request's candidates.
    chosen: np.ndarray
    propensities: np.ndarray
    rewards: np.ndarray

    @property
    def decision_count(self):
        return len(self.request_indices)

    @cached_property
    def candidate_ids(self):
        return self.population.candidate_ids[self.request_indices]

    @cached_property
    def item_ids(self):
        return np.take_along_axis(self.candidate_ids, self.chosen, axis=1)

    @cached_property
    def _target_propensities(self):
        scores = self.population.target_scores[self.request_indices]
        return compute_conditional_propensities(self.population.target_policy, scores, self.chosen)

    def _compute_marginals(self, policy, scores):
        probabilities = compute_position_probabilities(policy, scores[self.request_indices], self.population.slots)
        return gather_position_probabilities(probabilities, self.chosen)

    def compute_weights(self, weighting):
        """Return importance weights of shape (decisions, slots), computed outside the audit for baseline intervals."""
        population = self.population
        if weighting == "item-position":
            target_marginals = self._compute_marginals(population.target_policy, population.target_scores)
            logging_marginals = self._compute_marginals(population.logging_policy, population.world.old_scores)
            return target_marginals / logging_marginals
        prefix_weights = np.cumprod(self._target_propensities / self.propensities, axis=1)
        if weighting == "whole-slate":
            return np.broadcast_to(prefix_weights[:, -1:], prefix_weights.shape)
        return prefix_weights

    def _build_flat_table(self):
        columns = {
            "sample_weight": self.sample_weights,
            "item": self.item_ids[:, 0],
            "propensity": self.propensities[:, 0],
            "reward": self.rewards[:, 0],
            "target": self._target_propensities[:, 0],
        }
        if self.population.world.users:
            columns["user_id"] = self.user_ids
        return pa.table(columns)

    def audit_target(self, *, full_records=False, predictions=None, **options):
        """Run a forced audit, and return the target's report.

        A one-slot log is passed as flat rows, unless `full_records` or `predictions` is given. `predictions` has shape
        (population requests, candidates).
        """
        population = self.population
        options |= {"force": True, "workers": 1}
        if population.slots == 1 and not full_records and predictions is None:
            return audit(self._build_flat_table(), "column:name=target", **options).targets[0]
        decisions = build_decision_table(self).append_column("sample_weight", pa.array(self.sample_weights))
        if predictions is not None:
            options["predictions"] = build_score_table(self, predictions, column="predictions")
        target = PolicyTarget(population.target_policy, build_score_table(self, population.target_scores))
        return audit(decisions, target, rewards=build_reward_table(self), **options).targets[0]
