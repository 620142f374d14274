"""Slate worlds in which items interact, with true lifts by enumeration of all slates."""

from itertools import permutations

import numpy as np
import pyarrow as pa

from benchmarks.experiment_logs import to_list_array
from truedraw import PlackettLuce
from truedraw_audit import PolicyTarget

CANDIDATE_COUNT = 6
# The first half of the candidates are similar to each other.
SIMILAR_MASK = np.arange(CANDIDATE_COUNT) < 3
REQUEST_TYPE_COUNT = 20


# A click model maps the appeal and the similarity flag of each shown item, of shape (..., slots), to click rates.


def compute_competing_rates(appeal, is_similar, strength):
    """Similar items lose clicks when shown together."""
    similar_count = is_similar.sum(axis=-1, keepdims=True)
    return appeal * np.where(is_similar & (similar_count > 1), 1 - strength, 1)


def compute_later_slot_rates(appeal, is_similar, strength):
    """A similar item takes clicks from the slots above it, which prefix weights can't see."""
    similar_below = is_similar.sum(axis=-1, keepdims=True) - is_similar.cumsum(axis=-1)
    return appeal * (1 - strength) ** similar_below


def compute_cascade_rates(appeal, is_similar, strength):
    """Users leave at a click, and often at a similar item, which is clickbait."""
    continuation = (1 - appeal) * np.where(is_similar, 1 - strength, 1)
    return appeal * np.cumprod(continuation, axis=-1) / continuation


def compute_choice_rates(appeal, is_similar, strength):
    """Items share one user's attention, and similar items attract it without being clicked."""
    attention = appeal * np.where(is_similar, 1 + 10 * strength, 1)
    return appeal * attention / attention.sum(axis=-1, keepdims=True) * np.where(is_similar, 1 - strength, 1)


def compute_complement_rates(appeal, is_similar, strength):
    """A slate with both kinds of item has more clicks on all of them."""
    is_mixed = is_similar.any(axis=-1, keepdims=True) & ~is_similar.all(axis=-1, keepdims=True)
    return appeal * np.where(is_mixed, 1, 1 - strength)


def compute_conditionals(scores, slates):
    """Return Plackett-Luce's conditional probabilities at temperature 1, of shape (request types, slates, slots)."""
    masses = np.exp(scores)
    shown = masses[:, slates]
    return shown / (masses.sum(axis=1)[:, None, None] - (shown.cumsum(axis=-1) - shown))


def simulate_slates(rng, compute_rates, *, flat=False, has_outage=False):
    """Return the arguments of `audit` and the true lift, for a target that prefers the similar items.

    With `has_outage`, one to three of those lose their rewards for 30% to 80% of a week.
    """
    slot_count = int(rng.integers(2, 5))
    request_count = int(10 ** rng.uniform(3.3, 4.3))
    shape = REQUEST_TYPE_COUNT, CANDIDATE_COUNT
    appeal = rng.uniform(0.05, 0.15, shape) * np.where(SIMILAR_MASK, rng.uniform(1.2, 3), 1)
    old_scores = rng.normal(0, 0.5, shape) - rng.uniform(0, 1.5) * SIMILAR_MASK
    new_scores = old_scores + rng.uniform(0.5, 4) * SIMILAR_MASK

    slates = np.array(list(permutations(range(CANDIDATE_COUNT), slot_count)))
    is_similar = np.broadcast_to(SIMILAR_MASK[slates], (REQUEST_TYPE_COUNT, *slates.shape))
    rates = compute_rates(appeal[:, slates], is_similar, rng.uniform(0.4, 0.95)) * 0.85 ** np.arange(slot_count)
    conditionals = compute_conditionals(old_scores, slates)
    slate_probabilities = conditionals.prod(axis=-1)
    target_probabilities = compute_conditionals(new_scores, slates).prod(axis=-1)
    true_lift = ((target_probabilities - slate_probabilities) * rates.sum(axis=-1)).sum() / REQUEST_TYPE_COUNT

    cells = rng.choice(slate_probabilities.size, request_count, p=slate_probabilities.ravel() / REQUEST_TYPE_COUNT)
    types, slate_indices = np.divmod(cells, len(slates))
    items = slates[slate_indices]
    clicks = rng.random(items.shape) < rates[types, slate_indices]
    request_ids = np.arange(request_count)
    candidates = to_list_array(np.tile(np.arange(CANDIDATE_COUNT), (request_count, 1)))
    scores = pa.table({"request_id": request_ids, "candidates": candidates, "scores": to_list_array(new_scores[types])})
    arguments = {"targets": PolicyTarget(PlackettLuce(1.0), scores)}
    if flat:
        marginals = np.einsum("ts,sjk->tjk", slate_probabilities, np.eye(CANDIDATE_COUNT)[slates])
        positions = np.arange(slot_count)
        rows = {
            "request_id": request_ids.repeat(slot_count),
            "position": np.tile(positions, request_count),
            "item": items.ravel(),
            "propensity": marginals[types[:, None], positions, items].ravel(),
            "reward": clicks.ravel() * 1.0,
        }
        return arguments | {"source": pa.table(rows)}, true_lift

    zeros = np.zeros(request_count, dtype=int)
    decisions = {
        "v": zeros + 1,
        "type": pa.array(["decision"]).take(zeros),
        "policy": pa.array([PlackettLuce(1.0).to_record()]).take(zeros),
        "request_id": request_ids,
        "candidates": candidates,
        "scores": to_list_array(old_scores[types]),
        "items": to_list_array(items),
        "propensities": to_list_array(conditionals[types, slate_indices]),
    }
    if has_outage:
        elapsed = np.sort(rng.random(request_count))
        decisions["timestamp"] = np.datetime64("2025-03-03") + (elapsed * 7 * 86_400e6).astype("timedelta64[us]")
        length = rng.uniform(0.3, 0.8)
        is_lost = np.abs(elapsed - rng.uniform(length / 2, 1 - length / 2)) < length / 2
        clicks &= ~(is_lost[:, None] & (items < rng.integers(1, 4)))
    rewards = {"request_id": np.nonzero(clicks)[0], "item": items[clicks], "value": np.ones(clicks.sum())}
    return arguments | {"source": pa.table(decisions), "rewards": pa.table(rewards)}, true_lift
