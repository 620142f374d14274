"""Simulated requests, their candidates, and each candidate's expected reward."""

import zlib
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from truedraw.policies.reductions import Floats
from truedraw_audit.simulation.simulated_log import Ids, Times
from truedraw_audit.simulation.slates import Indices

_START_TIME = np.datetime64("2025-03-03T00:00:00", "us")
_COUNTRY_PROBABILITIES = {"US": 0.5, "DE": 0.3, "JP": 0.15, "BR": 0.05}
_GENRE_COUNT = 8


@dataclass(frozen=True)
class Traffic:
    """`n` requests, determined by `seed`. Arrays of shape (n, K) are aligned with `candidate_ids`.

    A candidate's relevance is the sum of an item effect, a country effect, a user effect and per-request noise. Click
    probability increases with relevance. `old_scores` and `new_scores` are noisy estimates of it, with unit variance.
    """

    seed: int = 0
    _: KW_ONLY
    n: int = 10_000
    # K, or the minimum and maximum number of candidates per request.
    candidates: int | tuple[int, int] = 10
    # The number of distinct items; K by default.
    catalogue: int | None = None
    # The approximate click probability of a random candidate in the first slot.
    click_rate: float = 0.05
    # A slot's examination probability relative to the previous slot's, independent of the items shown.
    position_decay: float = 0.7
    # Each user has random effects with standard deviation `user_effect`, so rows are correlated within a user.
    users: int | None = None
    user_effect: float = 0.8
    # The log starts on a Monday at midnight. `seasonality`, from 0 to 1, scales the daily and weekly click rate cycles.
    days: float = 7.0
    seasonality: float = 0.0
    # The mean of the exponentially distributed reward delay, in seconds.
    reward_delay: float = 30.0
    # The reward for a click: 1, a log-normal price, a duration in seconds, or +1 or -1.
    reward: Literal["click", "revenue", "dwell", "signed"] = "click"
    # The standard deviations of the score noise. That of relevance is about 1.
    old_noise: float = 1.5
    new_noise: float = 0.5

    def __post_init__(self) -> None:
        min_count, max_count = self._candidate_count_range
        if not 1 <= min_count <= max_count <= self._item_count:
            raise ValueError(f"candidates must be from 1 to catalogue={self._item_count}, got {self.candidates!r}")
        if self.n < 1:
            raise ValueError(f"n must be at least 1, got {self.n!r}")
        if not 0 < self.click_rate < 1:
            raise ValueError(f"click_rate must be greater than 0 and less than 1, got {self.click_rate!r}")

    def assign_groups(self, group_count: int) -> Indices:
        """Return (n, K) codes that put each item in one of `group_count` random groups, such as sellers."""
        return self._create_rng("groups").integers(group_count, size=self._item_count)[self._item_indices]

    @cached_property
    def request_ids(self) -> Ids:
        return _build_ids(f"r{self.seed}", self.n)

    @cached_property
    def user_ids(self) -> Ids:
        return _build_ids("u", self.users)[self._user_indices] if self.users else np.full(self.n, None)

    @cached_property
    def countries(self) -> Ids:
        return np.asarray(np.array(list(_COUNTRY_PROBABILITIES), dtype=object)[self._country_indices])

    @cached_property
    def times(self) -> Times:
        times: Times = _START_TIME + (self._elapsed_days * 86_400e6).astype("timedelta64[us]")
        return times

    @cached_property
    def candidate_ids(self) -> Ids:
        """(n, K) ids such as "item-3", padded at the end with None."""
        return np.where(self._candidate_mask, _build_ids("item", self._item_count)[self._item_indices], np.array(None))

    @cached_property
    def old_scores(self) -> Floats:
        """(n, K) scores of the model in production, padded with -inf."""
        return self._draw_scores("old", self.old_noise)

    @cached_property
    def new_scores(self) -> Floats:
        """(n, K) scores of a more accurate model, padded with -inf."""
        return self._draw_scores("new", self.new_noise)

    @cached_property
    def click_rates(self) -> Floats:
        """(n, K) click probabilities in the first slot."""
        log_rate_offset = self.seasonality * (
            np.sin(2 * np.pi * self._elapsed_days) + np.where(self._elapsed_days % 7 >= 5, 0.7, -0.3)
        )
        if self.users:
            log_rate_offset += (
                self.user_effect * self._create_rng("keenness").normal(size=self.users)[self._user_indices]
            )
        intensity = np.exp(0.7 * self._relevance + log_rate_offset[:, None]) * self._candidate_mask
        stride = max(1, intensity.size // 50_000)
        sample = intensity[::stride][self._candidate_mask[::stride]]
        # Fixed-point iteration for the scale at which the mean click probability is `click_rate`.
        scale = 1.0
        for _ in range(12):
            scale *= np.log1p(-self.click_rate) / np.log(np.exp(-scale * sample).mean())
        rates: Floats = -np.expm1(-scale * intensity)
        return rates

    @cached_property
    def expected_rewards(self) -> Floats:
        """(n, K) expected rewards in the first slot."""
        return self.click_rates * self._click_values

    def _create_rng(self, purpose: str) -> np.random.Generator:
        """Return a stream per `purpose`, so that changing one setting leaves the other arrays unchanged."""
        return np.random.default_rng([self.seed, zlib.crc32(purpose.encode())])

    @property
    def _candidate_count_range(self) -> tuple[int, int]:
        return self.candidates if isinstance(self.candidates, tuple) else (self.candidates, self.candidates)

    @property
    def _item_count(self) -> int:
        return self.catalogue or self._candidate_count_range[1]

    @cached_property
    def _elapsed_days(self) -> Floats:
        return np.sort(self._create_rng("times").uniform(0, self.days, self.n))

    @cached_property
    def _user_indices(self) -> Indices:
        activity = self._create_rng("activity").lognormal(0, 0.7, self.users or 1)
        return self._create_rng("users").choice(len(activity), self.n, p=activity / activity.sum())

    @cached_property
    def _country_indices(self) -> Indices:
        country_indices = self._create_rng("countries").choice(
            len(_COUNTRY_PROBABILITIES), self.users or self.n, p=list(_COUNTRY_PROBABILITIES.values())
        )
        return country_indices[self._user_indices] if self.users else country_indices

    @cached_property
    def _candidate_mask(self) -> NDArray[np.bool_]:
        min_count, max_count = self._candidate_count_range
        return np.arange(max_count) < self._create_rng("counts").integers(min_count, max_count + 1, (self.n, 1))

    @cached_property
    def _item_indices(self) -> Indices:
        # The steps sum to at most `_item_count`, so their cumulative sums are distinct modulo `_item_count`.
        rng = self._create_rng("candidates")
        max_count = self._candidate_count_range[1]
        steps = rng.integers(1, self._item_count // max_count + 1, (self.n, max_count))
        items: Indices = (rng.integers(self._item_count, size=(self.n, 1)) + steps.cumsum(axis=1)) % self._item_count
        return items

    @cached_property
    def _relevance(self) -> Floats:
        rng = self._create_rng("appeal")
        country_item_effects = 0.6 * rng.normal(size=self._item_count) + 0.3 * rng.normal(
            size=(len(_COUNTRY_PROBABILITIES), self._item_count)
        )
        relevance: Floats = country_item_effects[self._country_indices[:, None], self._item_indices]
        relevance += 0.7 * rng.normal(size=relevance.shape)
        if self.users:
            genre_effects = self.user_effect * rng.normal(size=(self.users, _GENRE_COUNT))
            relevance += genre_effects[self._user_indices[:, None], self._item_indices % _GENRE_COUNT]
        return relevance

    @cached_property
    def _click_values(self) -> Floats:
        """(n, K) mean rewards given a click."""
        if self.reward == "revenue":
            return self._create_rng("prices").lognormal(3, 0.5, self._item_count)[self._item_indices]
        if self.reward == "dwell":
            return 40 * np.exp(0.2 * self._relevance)
        return np.tanh(self._relevance / 2) if self.reward == "signed" else np.ones(self._relevance.shape)

    def _draw_scores(self, model: str, noise: float) -> Floats:
        scores = self._relevance + noise * self._create_rng(model).normal(size=self._relevance.shape)
        return np.where(self._candidate_mask, scores / (scores.std() or 1), -np.inf)


def _build_ids(prefix: str, count: int) -> Ids:
    return np.array([f"{prefix}-{index}" for index in range(count)], dtype=object)
