"""Strata in which a group of slots has a far lower reward rate than elsewhere, although the other slots don't."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from truedraw_audit.aggregates.reward_cells import EVENTS, EXPOSURE, LIFT_TERM, SQUARED_EVENTS
from truedraw_audit.core.arrays import Floats, Ints, iter_groups
from truedraw_audit.diagnostics.binomial_bounds import compute_binomial_log_ratio, compute_log_subset_counts
from truedraw_audit.diagnostics.outages import ALPHA
from truedraw_audit.estimators.base import safe_divide


class Deficit(NamedTuple):
    group_index: int
    stratum_indices: Ints
    # The effective numbers of rewards that the group had in those strata, and that its rate elsewhere predicts.
    observed_count: float
    expected_count: float
    # What the missing rewards would add to the sum of the lift's terms.
    lift_term: float


class DeficitTest(NamedTuple):
    # A deficit's observed rate, relative to the group's rate in the other strata, is below the first, and significantly
    # below the second.
    max_ratio: float
    null_ratio: float
    # Whether the strata are periods, of which a run needs less evidence than another subset.
    is_ordered: bool


class _PartFamily(NamedTuple):
    # Indicators of sets of strata: shape (parts, strata) if all groups share them, else (groups, parts, strata).
    parts: Floats
    # The log of the number of tests that each part is one of, shape (parts,).
    log_test_counts: Floats


def find_deficits(state: Floats, groups: Floats, test: DeficitTest) -> list[Deficit]:
    """Return the most significant deficit of each group that has one.

    Args:
        state: That of a `RewardCellAggregator`.
        groups: Indicators of the slot groups to test together, shape (groups, slot groups). Each has a reward.
        test: What counts as a deficit.
    """
    stratum_indices = np.flatnonzero(state[:, :, EXPOSURE].any(axis=1))
    if not len(groups) or len(stratum_indices) < 2:
        return []
    state = state[stratum_indices]
    totals = groups @ state.sum(axis=0)
    # The number of unweighted rewards that have the same relative variance as the weighted ones.
    total_counts = totals[:, EVENTS] ** 2 / totals[:, SQUARED_EVENTS]
    # Both have shape (2, groups, strata): the exposures, then the rewards.
    sums = groups @ state[..., [EXPOSURE, EVENTS]].T
    other_sums = (1 - groups) @ state[..., [EXPOSURE, EVENTS]].T

    best: dict[int, tuple[float, Deficit]] = {}
    families = [_build_subsets(sums), _build_runs(len(state))] if test.is_ordered else [_build_subsets(sums)]
    for family in families:
        min_log_ratios = family.log_test_counts + math.log(len(groups) / ALPHA)
        group_indices, part_indices = _screen_parts(family.parts, sums, min_log_ratios / total_counts[:, None], test)
        parts = np.broadcast_to(family.parts, (len(groups), *family.parts.shape[-2:]))[group_indices, part_indices]
        counts, expected_counts, log_ratios = _test_parts(
            parts, sums[:, group_indices], other_sums[:, group_indices], total_counts[group_indices], test
        )
        scores = log_ratios - min_log_ratios[part_indices]
        for group, indices in iter_groups(group_indices):
            index = np.arange(len(scores))[indices][scores[indices].argmax()]
            if scores[index] > (best[group][0] if group in best else 0):
                missing_fraction = (expected_counts[index] - counts[index]) / total_counts[group]
                deficit = Deficit(
                    group_index=group,
                    stratum_indices=stratum_indices[parts[index] > 0],
                    observed_count=float(counts[index]),
                    expected_count=float(expected_counts[index]),
                    lift_term=float(missing_fraction * totals[group, LIFT_TERM]),
                )
                best[group] = scores[index], deficit
    return [deficit for _, deficit in best.values()]


def _build_subsets(sums: Floats) -> _PartFamily:
    """Return each group's 1, 2, ... strata with the lowest rates."""
    exposures, rewards = sums
    rates = np.where(exposures > 0, safe_divide(rewards, exposures), np.inf)
    stratum_count = rates.shape[1]
    parts = np.lexsort((-exposures, rates)).argsort()[:, None, :] < np.arange(1, stratum_count)[:, None]
    return _PartFamily(parts.astype(np.float64), compute_log_subset_counts(stratum_count, stratum_count - 1))


@lru_cache(maxsize=4)
def _build_runs(stratum_count: int) -> _PartFamily:
    """Return every run of strata and its complement. Runs overlap so much that they count as one test a stratum."""
    starts, stops = np.triu_indices(stratum_count + 1, 1)
    indices = np.arange(stratum_count)
    runs = (indices >= starts[:, None]) & (indices < stops[:, None])
    parts = np.vstack([runs, ~runs]).astype(np.float64)
    return _PartFamily(parts, np.full(len(parts), math.log(stratum_count)))


def _screen_parts(
    parts: Floats, sums: Floats, min_log_ratios_per_reward: Floats, test: DeficitTest
) -> tuple[Ints, Ints]:
    """Return the group and part indices of the few pairs that could be significant deficits."""
    fractions = sums / sums.sum(axis=2, keepdims=True)
    exposures, rewards = fractions @ parts.T if parts.ndim == 2 else (parts @ fractions[..., None])[..., 0]
    group_indices, part_indices = np.nonzero(rewards * (1 - exposures) < test.max_ratio * (1 - rewards) * exposures)
    # A part with no reward has the largest ratio that its exposure allows.
    outside = 1 - exposures[group_indices, part_indices]
    mask = outside < np.exp(-min_log_ratios_per_reward[group_indices, part_indices])
    return group_indices[mask], part_indices[mask]


def _test_parts(
    parts: Floats, sums: Floats, other_sums: Floats, total_counts: Floats, test: DeficitTest
) -> tuple[Floats, Floats, Floats]:
    """Return each part's observed and expected count, and its log-likelihood ratio or 0 if it has no deficit.

    `parts` has shape (parts, strata), and both sums (2, parts, strata).
    """
    exposures, rewards = (parts * sums).sum(axis=2)
    outside_exposures, outside_rewards = ((1 - parts) * sums).sum(axis=2)
    other_outside = ((1 - parts) * other_sums).sum(axis=2)
    other_exposure_odds, other_reward_odds = safe_divide((parts * other_sums).sum(axis=2), other_outside)
    is_comparable = (other_exposure_odds > 0) & (other_outside[1] > 0)
    other_ratios = np.where(is_comparable, safe_divide(other_reward_odds, other_exposure_odds), 1)
    odds = safe_divide(exposures, outside_exposures) * np.minimum(other_ratios, 1)

    counts = total_counts * rewards / (rewards + outside_rewards)
    expected_counts = (total_counts - counts) * odds
    null_odds = test.null_ratio * odds
    log_ratios = compute_binomial_log_ratio(counts, total_counts * null_odds / (1 + null_odds), total_counts)
    return counts, expected_counts, log_ratios * (counts < min(test.max_ratio, test.null_ratio) * expected_counts)
