"""Finds decisions whose logged propensities can't be true, and the error that explains each."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from truedraw import draw
from truedraw.policies import EpsilonGreedy, PlackettLuce, Policy, Softmax
from truedraw_audit.core.arrays import Array, Floats, Ints, Mask, column_to_numpy, get_non_null_mask, reduce_any
from truedraw_audit.joins.batch import Batch
from truedraw_audit.joins.candidates import gather_columns
from truedraw_audit.joins.row_flags import FlaggedRows, flag_rows
from truedraw_audit.joins.slot_distributions import PerRowDistribution, SlotDistribution

MAX_PROPENSITY = 1 + 1e-6
# These allow float32 and six decimals.
RELATIVE_TOLERANCE = 1e-3
ABSOLUTE_TOLERANCE = 1e-6


def _is_close(logged: Floats, expected: Floats) -> Mask:
    return np.abs(logged - expected) <= RELATIVE_TOLERANCE * np.abs(expected) + ABSOLUTE_TOLERANCE


def validate_propensities(batch: Batch) -> tuple[Mask, list[FlaggedRows]]:
    """Return the mask of the rows whose logged propensities are valid, shape (rows,), and the other rows' flags."""
    logged = batch.propensities
    out_of_range_mask = ~((logged > 0) & (logged <= MAX_PROPENSITY))
    error_mask = out_of_range_mask
    if batch.pinned_mask.any():
        error_mask = error_mask | (batch.pinned_mask & ~_is_close(logged, np.ones(1)))
    if (slots := batch.recomputed_distributions) is not None:
        expected = np.column_stack([slot.logged_item_probability for slot in slots])
        error_mask = error_mask | ~_is_close(logged, expected) | (expected == 0)
    valid_mask = ~reduce_any(error_mask)
    flagged = [] if valid_mask.all() else _flag_errors(batch, error_mask, out_of_range_mask)
    if slots:
        replay_error_mask = valid_mask & _find_replay_errors(batch, slots)
        flagged += flag_rows("propensity-mismatch", "replay", batch.table, replay_error_mask, by_item=True)
        valid_mask &= ~replay_error_mask
    return valid_mask, flagged


def get_replayable_mask(batch: Batch) -> Mask:
    has_known_version: Mask = column_to_numpy(batch.table, "draw", 0) == draw.VERSION
    return has_known_version & get_non_null_mask(batch.table, "seed")


def get_greedy_epsilons(batch: Batch) -> Floats:
    """Return the epsilon of each epsilon-greedy row and NaN for any other, shape (rows,)."""
    epsilons = np.full(len(batch), np.nan)
    for policy, row_indices in batch.policies:
        if isinstance(policy, EpsilonGreedy):
            epsilons[row_indices] = policy.epsilon
    return epsilons


def _find_replay_errors(batch: Batch, slots: list[SlotDistribution]) -> Mask:
    error_mask = np.zeros(len(batch), dtype=bool)
    if (replayable_mask := get_replayable_mask(batch)).any():
        seeds = column_to_numpy(batch.table, "seed", np.uint64(0))
        for index, slot in enumerate(slots):
            distribution = slot.distribution
            assert isinstance(distribution, PerRowDistribution)
            error_mask |= batch.drawn_mask[:, index] & ~draw.verify_draws(
                seeds, index, distribution.probabilities, distribution.logged_item_columns, RELATIVE_TOLERANCE
            )
    return error_mask & replayable_mask


def _flag_errors(batch: Batch, error_mask: Mask, out_of_range_mask: Mask) -> list[FlaggedRows]:
    """Flag each row that has an error with the first hypothesis that reproduces its logged propensity.

    The masks have shape (rows, slots). The slot tested is the first that is out of range, or else the first error.
    """
    row_mask = reduce_any(error_mask)
    batch = Batch(batch.table.filter(row_mask), batch.dictionaries)
    slot_indices = (2 * out_of_range_mask[row_mask] + error_mask[row_mask]).argmax(axis=1)
    is_out_of_range = reduce_any(out_of_range_mask[row_mask])
    logged = gather_columns(batch.propensities, slot_indices, 0.0)
    unexplained_mask = np.ones(len(batch), dtype=bool)
    flagged = []
    with np.errstate(all="ignore"):
        for cause, match_mask in _iter_error_hypotheses(batch, slot_indices, logged):
            cause_mask = unexplained_mask & match_mask
            flagged += flag_rows("invalid-propensity", cause, batch.table, cause_mask & is_out_of_range, by_item=True)
            flagged += flag_rows("propensity-mismatch", cause, batch.table, cause_mask & ~is_out_of_range, by_item=True)
            unexplained_mask &= ~match_mask
            if not unexplained_mask.any():
                break
    return flagged


def _iter_error_hypotheses(batch: Batch, slot_indices: Ints, logged: Floats) -> Iterator[tuple[str, Mask]]:
    """Yield each cause with the mask of the rows whose `logged` propensity at `slot_indices` it reproduces."""
    yield "missing", np.isnan(logged)
    yield "pinned", gather_columns(batch.pinned_mask, slot_indices, False)
    if batch.recomputed_distributions is not None:
        yield from _iter_full_record_hypotheses(batch, batch.recomputed_distributions, slot_indices, logged)
    yield "zero", logged == 0
    yield "logarithm", logged < 0
    yield "inverse", logged > 100
    yield "above-one", logged > MAX_PROPENSITY
    yield "unexplained", np.ones(len(logged), dtype=bool)


def _iter_full_record_hypotheses(
    batch: Batch, slots: list[SlotDistribution], slot_indices: Ints, logged: Floats
) -> Iterator[tuple[str, Mask]]:
    distributions = [slot.distribution for slot in slots if isinstance(slot.distribution, PerRowDistribution)]

    def select_slot(values_by_slot: list[Array]) -> Floats:
        return gather_columns(np.column_stack(values_by_slot), slot_indices, np.nan)

    def select_logged_item(matrices: list[Floats], default: float = np.nan) -> Floats:
        pairs = zip(matrices, distributions, strict=True)
        return select_slot([gather_columns(matrix, slot.logged_item_columns, default) for matrix, slot in pairs])

    def recompute(kinds: tuple[type[Policy], ...] = (Softmax, PlackettLuce), **settings: object) -> Floats:
        """Return the propensities with `settings` replaced in the policies of `kinds`."""

        def compute_probabilities(index: int) -> Floats:
            def apply_policy(policy: Policy, scores: Floats) -> Floats:
                changed_policy = replace(policy, **settings) if isinstance(policy, kinds) else policy
                return changed_policy.probabilities(scores, index)

            return batch.apply_by_policy(apply_policy, distributions[index].remaining_scores)

        return select_logged_item([compute_probabilities(index) for index in range(len(distributions))], 0.0)

    conditionals = [slot.logged_item_probability for slot in slots]
    expected = select_slot(conditionals)
    scores = select_logged_item([slot.candidates.scores for slot in distributions])
    yield "impossible-item", expected == 0
    yield "score", _is_close(logged, scores) | _is_close(logged, 1 / (1 + np.exp(-scores)))
    yield "percent", _is_close(logged / 100, expected)
    yield "logarithm", _is_close(np.exp(logged), expected) & (logged < 0)
    yield "inverse", _is_close(1 / logged, expected)
    # Some rows with other errors match this too, so the check reports it only if nearly all rows do.
    yield "clipped", (logged > expected) & (logged == logged.round(4)) & (logged <= 0.1)

    epsilons = get_greedy_epsilons(batch)
    remaining_counts = select_slot([(slot.remaining_scores > -np.inf).sum(axis=1) for slot in distributions])
    branches = [1 - epsilons, epsilons, epsilons / remaining_counts, epsilons / (remaining_counts - 1)]
    yield "branch", np.logical_or.reduce([_is_close(logged, branch) for branch in branches])
    first_slot_probabilities = select_logged_item([distributions[0].probabilities] * len(distributions))
    yield "not-renormalised", _is_close(logged, first_slot_probabilities)
    prefix_products = np.cumprod(conditionals, axis=0)
    yield "joint", _is_close(logged, select_slot(list(prefix_products))) | _is_close(logged, prefix_products[-1])
    yield "constant", (logged == 1) | _is_close(logged, 1 / remaining_counts)
    yield "best-item", _is_close(logged, select_slot([slot.probabilities.max(axis=1) for slot in distributions]))
    yield "no-floor", _is_close(logged, recompute(epsilon=0.0))
    yield "no-temperature", _is_close(logged, recompute(temperature=1.0))
    yield "no-transform", _is_close(logged, recompute(transform=None))
    yield "no-top", _is_close(logged, recompute((Softmax, PlackettLuce, EpsilonGreedy), explore_top=None))
    yield "rounding", np.logical_or.reduce([np.abs(logged - expected.round(digits)) < 1e-9 for digits in range(1, 6)])
