"""Random deployment scenarios for the detection study, and the logging policy's draws in each."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from benchmarks.populations import compute_conditional_propensities, gather_position_probabilities
from truedraw import EpsilonGreedy, PlackettLuce, Softmax, draw
from truedraw.policies import Policy
from truedraw_audit.simulation import World
from truedraw_audit.targets.position_marginals import compute_position_probabilities

# Applied to the new scores. A fault's bias is the relative bias of this policy's IPS estimate.
TARGET_POLICY = PlackettLuce(0.7)
# "mixed" has 10% full records. "flat" has the reward in the row, and "events" is flat with a separate reward file.
LAYOUT_PROBABILITIES = {"full": 0.4, "mixed": 0.1, "lean": 0.2, "flat": 0.2, "events": 0.1}
_GENERATION_COUNT = 6


@dataclass(frozen=True, eq=False)
class Scenario:
    """A world, a logging policy and a logging pipeline, with no fault."""

    world: World
    policy: Policy
    slots: int
    layout: str
    # Whether all requests of a user have the same candidates, scores and seed, and therefore the same draw.
    has_per_user_draws: bool
    producer_count: int
    # The fraction of requests served before model m-2 replaces m-1.
    release_fraction: float
    # The fractions of requests missing from the start and the end of the export.
    trimmed_fractions: tuple[float, float]
    # Whether rewards that arrive after the last exported decision are missing too.
    truncates_rewards: bool
    retry_probability: float
    has_second_surface: bool
    # The probability of keeping a flat row with zero reward. Its sample weight is the inverse.
    unrewarded_keep_probability: float
    # Valid changes of the reward rate that resemble an outage: None, "nightly-closing" or "promotion".
    rate_pattern: str | None = None
    # The fraction of requests that model m-3 serves throughout, and its reward rate relative to the others'.
    canary_fraction: float = 0.0
    canary_relative_rate: float = 1.0
    # Whether each producer is replaced several times.
    has_autoscaling: bool = False
    # Whether the export has all the rewards of its decisions and no others, instead of the rewards of a time range.
    selects_rewards_by_request: bool = False
    _position_probability_cache: dict = field(default_factory=dict, init=False, repr=False)

    @property
    def is_flat(self):
        return self.layout in ("flat", "events")

    def create_rng(self, stream_id):
        return np.random.default_rng([self.world.seed, stream_id])

    @cached_property
    def source_indices(self):
        """For each request, the index of the request whose candidates, scores and seed it uses."""
        if not self.has_per_user_draws:
            return np.arange(self.world.n)
        user_ids = self.world.user_ids.astype(str)
        _, first_indices, user_indices = np.unique(user_ids, return_index=True, return_inverse=True)
        return first_indices[user_indices]

    @cached_property
    def scores(self):
        return self.world.old_scores[self.source_indices]

    @cached_property
    def seeds(self):
        return self.create_rng(1).integers(2**64, size=self.world.n, dtype=np.uint64)[self.source_indices]

    @cached_property
    def producer_indices(self):
        """Below `producer_count` unless `has_autoscaling`, which adds `producer_count` for each replacement."""
        rng = self.create_rng(2)
        indices = rng.integers(self.producer_count, size=self.world.n)
        if self.has_autoscaling:
            generations = (
                self.elapsed_days / self.world.days * _GENERATION_COUNT + rng.random(self.producer_count)[indices]
            )
            indices += self.producer_count * generations.astype(int)
        return indices

    @cached_property
    def producer_names(self):
        return [f"host-{index}" for index in range(self.producer_indices.max() + 1)]

    @cached_property
    def elapsed_days(self):
        return (self.world.times - self.world.times[0].astype("datetime64[D]")) / np.timedelta64(1, "D")

    @cached_property
    def canary_mask(self):
        return self.create_rng(7).random(self.world.n) < self.canary_fraction

    @cached_property
    def relative_rates(self):
        """Each request's reward rate relative to the world's, whatever item it shows; shape (requests,)."""
        rng = self.create_rng(8)
        rates = np.where(self.canary_mask, self.canary_relative_rate, 1.0)
        if self.rate_pattern == "nightly-closing":
            rates *= (self.elapsed_days - rng.random()) % 1 > rng.uniform(0.2, 0.5)
        if self.rate_pattern == "promotion":
            distances = np.abs(self.elapsed_days / self.world.days - rng.random())
            rates *= np.where(distances < rng.uniform(0.05, 0.15), 1, 1 / rng.uniform(2, 8))
        return rates

    def draw_rewards(self, shown):
        """Return the rewards of the candidate indices `shown`; both have shape (requests, slots)."""
        return self.world.draw_rewards(shown) * (self.create_rng(9).random(self.world.n) < self.relative_rates)[:, None]

    @cached_property
    def new_release_mask(self):
        return np.arange(self.world.n) >= self.release_fraction * self.world.n

    @cached_property
    def exported_mask(self):
        start_fraction, end_fraction = self.trimmed_fractions
        quantiles = np.arange(self.world.n) / self.world.n
        return (quantiles >= start_fraction) & (quantiles < 1 - end_fraction)

    def compute_propensities(self, policy, scores, chosen):
        """Return propensities of shape (requests, slots): marginal in a flat layout, else given the earlier slots."""
        if not self.is_flat or self.slots == 1:
            return compute_conditional_propensities(policy, scores, chosen)
        key = (policy, id(scores))
        if key not in self._position_probability_cache:
            # The entry references `scores`, so that its id can't be reused.
            self._position_probability_cache[key] = scores, compute_position_probabilities(policy, scores, self.slots)
        _, probabilities = self._position_probability_cache[key]
        return gather_position_probabilities(probabilities, chosen)

    def draw_slates(self, sampler: Callable | None = None):
        """Return the chosen candidate indices and their true probabilities, each of shape (requests, slots).

        `sampler(probabilities, remaining_scores, slot)` returns the distribution to draw from instead of the policy's.
        """
        rows = np.arange(self.world.n)
        remaining_scores = self.scores.copy("F")
        chosen = np.empty((len(rows), self.slots), dtype=np.intp)
        true_propensities = np.empty(chosen.shape)
        for slot in range(self.slots):
            probabilities = self.policy.probabilities(remaining_scores, slot)
            if sampler:
                probabilities = sampler(probabilities, remaining_scores, slot)
            cumulative = probabilities.cumsum(axis=1)
            thresholds = draw.compute_uniform(self.seeds, slot) * cumulative[:, -1]
            chosen[:, slot] = (cumulative > thresholds[:, None]).argmax(axis=1)
            true_propensities[:, slot] = probabilities[rows, chosen[:, slot]]
            remaining_scores[rows, chosen[:, slot]] = -np.inf
        return chosen, true_propensities


def sample_log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def sample_scenario(seed, decision_count=None):
    """Return a scenario that exports about `decision_count` decisions, by default a random 1,000 to 100,000."""
    rng = np.random.default_rng(seed)

    def sample_bernoulli(probability):
        return bool(rng.random() < probability)

    layout = str(rng.choice(list(LAYOUT_PROBABILITIES), p=list(LAYOUT_PROBABILITIES.values())))
    default_decision_count = sample_log_uniform(rng, 1_000, 100_000)
    trimmed_fractions = (rng.uniform(0, 0.15), rng.uniform(0, 0.15)) if sample_bernoulli(0.4) else (0.0, 0.0)
    request_count = round((decision_count or default_decision_count) / (1 - sum(trimmed_fractions)))
    slots = int(rng.choice([1, 2, 3], p=[0.6, 0.2, 0.2]))
    max_candidates = int(rng.choice([3, 5, 10, 20] if slots == 1 else [5, 10, 20]))
    users = round(request_count / sample_log_uniform(rng, 2, 50)) if sample_bernoulli(0.6) else None
    has_per_user_draws = bool(users) and sample_bernoulli(0.25)
    world = World(
        seed,
        n=request_count,
        candidates=(max(slots + 1, max_candidates // 2), max_candidates)
        if not has_per_user_draws and sample_bernoulli(0.3)
        else max_candidates,
        catalogue=int(rng.choice([max_candidates, 5 * max_candidates, 20_000], p=[0.5, 0.35, 0.15])),
        click_rate=sample_log_uniform(rng, 0.003, 0.3),
        users=users,
        days=float(rng.choice([1, 3, 7, 14, 28])),
        seasonality=rng.uniform(0.1, 0.6) if sample_bernoulli(0.5) else 0.0,
        reward_delay=sample_log_uniform(rng, 5, 600),
        reward=rng.choice(["click", "revenue", "dwell"], p=[0.7, 0.2, 0.1]),
    )
    if sample_bernoulli(0.4):
        policy = EpsilonGreedy(round(sample_log_uniform(rng, 0.05, 0.5), 2))
    else:
        # With epsilon > 0, there is no formula for the item-at-position propensities that a flat slate needs.
        epsilon = 0.1 if sample_bernoulli(0.3) and (slots == 1 or layout not in ("flat", "events")) else 0.0
        policy = (Softmax if slots == 1 else PlackettLuce)(round(sample_log_uniform(rng, 0.4, 2), 2), epsilon)
    return Scenario(
        world,
        policy,
        slots=slots,
        layout=layout,
        has_per_user_draws=has_per_user_draws,
        producer_count=int(rng.choice([1, 4, 32])),
        release_fraction=rng.uniform(0.4, 0.7),
        trimmed_fractions=trimmed_fractions,
        truncates_rewards=sample_bernoulli(0.5),
        retry_probability=sample_log_uniform(rng, 0.001, 0.05) if sample_bernoulli(0.15) else 0.0,
        has_second_surface=sample_bernoulli(0.15),
        unrewarded_keep_probability=0.2 if layout == "flat" and sample_bernoulli(0.2) else 1.0,
        # In a shorter log, closing is indistinguishable from an outage.
        rate_pattern=rng.choice([None, "promotion", "nightly-closing" if world.days >= 3 else None], p=[0.8, 0.1, 0.1]),
        canary_fraction=sample_log_uniform(rng, 0.005, 0.2) if sample_bernoulli(0.2) else 0.0,
        canary_relative_rate=rng.uniform(0.3, 1),
        has_autoscaling=sample_bernoulli(0.2),
        selects_rewards_by_request=sample_bernoulli(0.3),
    )
