"""The faults of the detection study.

Each injector takes a valid log, a mask of shape (requests,) that selects the requests to modify, and a generator.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from benchmarks.detection_logs import ScenarioLog
from benchmarks.detection_scenarios import TARGET_POLICY, Scenario, sample_log_uniform
from truedraw import EpsilonGreedy


@dataclass(frozen=True)
class Fault:
    # Part of the random seed, so renaming changes the results.
    name: str
    inject: Callable[[ScenarioLog, np.ndarray, np.random.Generator], ScenarioLog]
    # The values of a finding's `cause` that count as a correct diagnosis.
    causes: tuple[str, ...]
    applies_to: Callable[[Scenario], bool]
    # The layouts in which the faulty log is indistinguishable from a valid one, at any size.
    undetectable_layouts: tuple[str, ...]
    # Whether the audit corrects the fault, so that a warning is the expected status.
    is_corrected: bool
    # A check whose warning also counts as a detection, because the conclusion must then hold despite the fault.
    warning_code: str | None


FAULTS: list[Fault] = []


def register_fault(
    name, *causes, applies_to=lambda scenario: True, undetectable_layouts=(), is_corrected=False, warning_code=None
):
    def register(inject):
        FAULTS.append(
            Fault(
                name,
                inject,
                causes=causes,
                applies_to=applies_to,
                undetectable_layouts=undetectable_layouts,
                is_corrected=is_corrected,
                warning_code=warning_code,
            )
        )
        return inject

    return register


def _is_epsilon_greedy(scenario):
    return isinstance(scenario.policy, EpsilonGreedy)


def _has_temperature(scenario):
    return not _is_epsilon_greedy(scenario)


def _has_slate_records(scenario):
    return scenario.slots > 1 and not scenario.is_flat


def _has_reward_events(scenario):
    return scenario.layout != "flat"


def _replace_propensities(log, request_mask, propensities):
    return replace(log, propensities=np.where(request_mask[:, None], propensities, log.propensities))


def _gather_chosen(log, values):
    return np.take_along_axis(values, log.chosen, axis=1)


def _count_remaining_candidates(log):
    return (log.scores > -np.inf).sum(axis=1)[:, None] - np.arange(log.scenario.slots)


def _sample_subset(request_mask, rng, low=0.15, high=0.6):
    return request_mask & (rng.random(len(request_mask)) < rng.uniform(low, high))


# Faults in the logged propensity.


@register_fault("Score logged as the propensity", "score")
def log_score(log, request_mask, rng):
    return _replace_propensities(log, request_mask, 1 / (1 + np.exp(-_gather_chosen(log, log.scores))))


@register_fault("Propensity in percent", "percent")
def log_percentage(log, request_mask, rng):
    return _replace_propensities(log, request_mask, 100 * log.propensities)


@register_fault("Weight logged as the propensity", "inverse")
def log_inverse(log, request_mask, rng):
    return _replace_propensities(log, request_mask, 1 / log.propensities)


@register_fault("Propensity missing where the logger explored", "missing", applies_to=_is_epsilon_greedy)
def omit_propensities(log, request_mask, rng):
    return _replace_propensities(log, request_mask, np.where(log.true_propensities < 0.5, np.nan, log.propensities))


@register_fault("Probability of epsilon-greedy's branch", "branch", applies_to=_is_epsilon_greedy)
def log_branch_probability(log, request_mask, rng):
    epsilon = log.scenario.policy.epsilon
    return _replace_propensities(log, request_mask, np.where(log.true_propensities < 0.5, epsilon, 1 - epsilon))


@register_fault("Later slots not renormalised", "not-renormalised", applies_to=_has_slate_records)
def skip_renormalization(log, request_mask, rng):
    return _replace_propensities(log, request_mask, _gather_chosen(log, log.scenario.policy.probabilities(log.scores)))


@register_fault("Product over slots", "joint", applies_to=_has_slate_records)
def log_joint_probability(log, request_mask, rng):
    return _replace_propensities(log, request_mask, log.propensities.cumprod(axis=1))


@register_fault("1 / K logged, whatever the policy", "constant")
def log_uniform_probability(log, request_mask, rng):
    candidate_counts = _count_remaining_candidates(log)
    if log.scenario.is_flat:
        candidate_counts = candidate_counts[:, :1]
    return _replace_propensities(log, request_mask, 1 / candidate_counts)


@register_fault("Temperature left out of the propensity", "no-temperature", applies_to=_has_temperature)
def ignore_temperature(log, request_mask, rng):
    return _replace_propensities(
        log,
        request_mask,
        log.scenario.compute_propensities(replace(log.scenario.policy, temperature=1.0), log.scores, log.chosen),
    )


@register_fault("Propensities raised to a floor", "clipped")
def clip_propensities(log, request_mask, rng):
    return _replace_propensities(log, request_mask, np.maximum(log.propensities, rng.choice([0.02, 0.05, 0.1])))


@register_fault("Propensities rounded to two decimals", "rounding", "zero")
def round_propensities(log, request_mask, rng):
    return _replace_propensities(log, request_mask, log.propensities.round(2))


# Faults in the sampler. Records are self-consistent, and have no seed, since replaying it would expose the fault.


def _resample_with_sampler(log, request_mask, sampler):
    def sample_masked_requests(probabilities, remaining_scores, slot):
        return np.where(request_mask[:, None], sampler(probabilities, remaining_scores, slot), probabilities)

    return replace(ScenarioLog.from_scenario(log.scenario, sample_masked_requests), has_seeds=False)


def _resample_with_settings(log, request_mask, **settings):
    actual_policy = replace(log.scenario.policy, **settings)
    return _resample_with_sampler(
        log, request_mask, lambda _, remaining_scores, slot: actual_policy.probabilities(remaining_scores, slot)
    )


@register_fault("Sampler runs with another epsilon", "epsilon", applies_to=_is_epsilon_greedy)
def change_epsilon(log, request_mask, rng):
    return _resample_with_settings(
        log, request_mask, epsilon=min(1.0, log.scenario.policy.epsilon * rng.uniform(1.3, 3) ** rng.choice([-1, 1]))
    )


@register_fault("Sampler runs with another temperature", "temperature", applies_to=_has_temperature)
def change_temperature(log, request_mask, rng):
    return _resample_with_settings(
        log, request_mask, temperature=log.scenario.policy.temperature * rng.uniform(1.3, 3) ** rng.choice([-1, 1])
    )


@register_fault("A fallback serves the best item, logged as drawn", "greedy", "epsilon")
def add_greedy_fallback(log, request_mask, rng):
    fraction = rng.uniform(0.1, 0.5)
    greedy_policy = EpsilonGreedy(0.0)
    return _resample_with_sampler(
        log,
        request_mask,
        lambda probabilities, remaining_scores, slot: (
            (1 - fraction) * probabilities + fraction * greedy_policy.probabilities(remaining_scores)
        ),
    )


@register_fault("One item boosted, logged as drawn", "item")
def boost_item(log, request_mask, rng):
    candidates = log.scenario.world.candidate_ids[log.scenario.source_indices]
    boosted_mask = candidates == candidates[0, 0]
    fraction = rng.uniform(0.1, 0.5)

    def boost_probabilities(probabilities, remaining_scores, slot):
        boost = fraction * (boosted_mask & (remaining_scores > -np.inf))
        return (1 - boost.sum(axis=1, keepdims=True)) * probabilities + boost

    return _resample_with_sampler(log, request_mask, boost_probabilities)


@register_fault("Scores and propensities recomputed by a later model", "rescored")
def recompute_scores(log, request_mask, rng):
    noise = rng.uniform(0.3, 1) * rng.normal(size=log.scores.shape)[log.scenario.source_indices]
    scores = log.scores + noise * request_mask[:, None]
    return replace(
        log,
        scores=scores,
        propensities=log.scenario.compute_propensities(log.scenario.policy, scores, log.chosen),
        has_seeds=False,
    )


# Faults in the target or the filter. The log itself is valid.


@register_fault("Scores of another day with the same ids", "other-requests")
def use_stale_scores(log, request_mask, rng):
    stale_mask = request_mask[:, None] & (log.target_scores > -np.inf)
    target_scores = np.where(stale_mask, rng.normal(size=stale_mask.shape), log.target_scores)
    return replace(log, target_scores=target_scores, stale_score_mask=request_mask)


@register_fault("Target trained on this log", "target-weights")
def overfit_target(log, request_mask, rng):
    shifts = np.where(log.rewards != 0, rng.uniform(0.5, 2), -rng.uniform(0.2, 1)) * request_mask[:, None]
    target_scores = log.target_scores.copy()
    np.put_along_axis(target_scores, log.chosen, _gather_chosen(log, target_scores) + shifts, axis=1)
    return replace(log, target_scores=target_scores)


@register_fault("Filter on the shown item's genre", "selection")
def filter_by_shown_item(log, request_mask, rng):
    """One genre has the items that the target scores higher, or lower, than most shown items."""
    first_scores = _gather_chosen(log, log.target_scores)[:, 0] * rng.choice([-1, 1])
    return replace(log, where_mask=first_scores > np.quantile(first_scores, rng.uniform(0.2, 0.6)))


# Faults in record delivery.


def _repeat_rewards(log, copy_counts):
    return replace(
        log, delivery_counts=log.delivery_counts * copy_counts, attributed_rewards=log.attributed_rewards * copy_counts
    )


@register_fault("Unrewarded decisions lost", "lost-decision", undetectable_layouts=("flat", "events"))
def drop_unrewarded_decisions(log, request_mask, rng):
    return replace(log, keep_mask=~(_sample_subset(request_mask, rng) & ~log.rewards.any(axis=1)))


@register_fault("Rewards lost", "lost-reward", undetectable_layouts=("flat", "events"))
def drop_rewards(log, request_mask, rng):
    return _repeat_rewards(log, ~_sample_subset(request_mask, rng)[:, None])


@register_fault("Rewards delivered twice", "reward-copy", "copy", is_corrected=True)
def duplicate_rewards(log, request_mask, rng):
    return _repeat_rewards(log, 1 + _sample_subset(request_mask, rng)[:, None])


@register_fault("One request id for two pages", "other-items", applies_to=lambda scenario: not scenario.is_flat)
def reuse_request_ids(log, request_mask, rng):
    second_indices = np.flatnonzero(_sample_subset(request_mask, rng, 0.3, 1)[1::2]) * 2 + 1
    request_indices = log.request_indices.copy()
    attributed_rewards = log.attributed_rewards.copy()
    request_indices[second_indices] = second_indices - 1
    attributed_rewards[second_indices] = attributed_rewards[second_indices - 1] = (
        log.attributed_rewards[second_indices] + log.attributed_rewards[second_indices - 1]
    )
    return replace(log, request_indices=request_indices, attributed_rewards=attributed_rewards)


@register_fault("Rewards carry a changed request id", "no-decision", applies_to=_has_reward_events)
def corrupt_reward_ids(log, request_mask, rng):
    corrupt_mask = log.wrong_id_mask | _sample_subset(request_mask, rng)[:, None]
    return replace(log, wrong_id_mask=corrupt_mask, attributed_rewards=log.attributed_rewards * ~corrupt_mask)


@register_fault("Reward values unreadable", "unreadable", applies_to=_has_reward_events)
def corrupt_reward_values(log, request_mask, rng):
    corrupt_mask = log.unreadable_mask | _sample_subset(request_mask, rng)[:, None]
    return replace(log, unreadable_mask=corrupt_mask, attributed_rewards=log.attributed_rewards * ~corrupt_mask)


def _truncate_rewards(log, end_time):
    """Drop rewards after `end_time`. They leave no gap in `seq`, and the log has no `close` record."""
    arrived_mask = log.reward_times <= end_time
    scenario = replace(log.scenario, truncates_rewards=True)
    return replace(
        log,
        scenario=scenario,
        rewards=log.rewards * arrived_mask,
        attributed_rewards=log.attributed_rewards * arrived_mask,
    )


@register_fault("Slow rewards cut off by the export", "delayed", applies_to=_has_reward_events)
def censor_delayed_rewards(log, request_mask, rng):
    mean_delay = log.scenario.world.days * 86_400 * sample_log_uniform(rng, 0.07, 0.4)
    delayed_log = replace(log, delays=rng.exponential(mean_delay, log.delays.shape))
    return _truncate_rewards(delayed_log, log.scenario.world.times[log.scenario.exported_mask][-1])


@register_fault("Reward stream stalled", "stalled", applies_to=_has_reward_events)
def stall_reward_stream(log, request_mask, rng):
    times = log.scenario.world.times[log.scenario.exported_mask]
    return _truncate_rewards(log, times[int(len(times) * rng.uniform(0.6, 0.92))])


def _erase_rewards(log, request_mask):
    """Drop rewards before they are numbered, so that they leave no gap in `seq`."""
    keep_mask = ~request_mask[:, None]
    return replace(log, rewards=log.rewards * keep_mask, attributed_rewards=log.attributed_rewards * keep_mask)


def _get_export_fractions(log):
    """Return the fraction of the exported requests that precede each request, shape (requests,)."""
    return np.cumsum(log.scenario.exported_mask) / log.scenario.exported_mask.sum()


def _has_several_named_producers(scenario):
    return scenario.producer_count > 1 and not scenario.is_flat


@register_fault("Reward tracker down for a period", "time-range")
def interrupt_reward_tracker(log, request_mask, rng):
    distances = np.abs(_get_export_fractions(log) - rng.uniform(0.2, 0.7))
    return _erase_rewards(log, distances < rng.uniform(0.06, 0.2))


@register_fault("One model version logs no rewards", "model-version")
def erase_rewards_of_version(log, request_mask, rng):
    scenario = replace(log.scenario, canary_fraction=rng.uniform(0.12, 0.5), canary_relative_rate=1.0)
    return _erase_rewards(ScenarioLog.from_scenario(scenario), scenario.canary_mask)


@register_fault("Some hosts log no rewards", "producer", applies_to=_has_several_named_producers)
def erase_rewards_of_hosts(log, request_mask, rng):
    return _erase_rewards(log, log.scenario.producer_indices % 4 == 0)


@register_fault(
    "Earlier reward files deleted", "late-start", "time-range", "lost-reward", applies_to=_has_reward_events
)
def delete_earlier_rewards(log, request_mask, rng):
    start_time = log.scenario.world.times[_get_export_fractions(log) > rng.uniform(0.12, 0.5)][0]
    return _repeat_rewards(log, log.reward_times >= start_time)


@register_fault(
    "Some hosts' reward files truncated",
    "early-stop",
    "possible-stall",
    "producer",
    applies_to=_has_several_named_producers,
    warning_code="reward-outage",
)
def truncate_reward_files(log, request_mask, rng):
    end_time = log.scenario.world.times[_get_export_fractions(log) > rng.uniform(0.3, 0.6)][0]
    is_truncated = log.scenario.producer_indices[:, None] % 2 == 0
    return _truncate_rewards(log, np.where(is_truncated, end_time, log.reward_times.max()))


@register_fault("Reward timestamps in local time, with a window", "time-zone", applies_to=_has_reward_events)
def shift_reward_clock(log, request_mask, rng):
    shifted_mask = _sample_subset(request_mask, rng)[:, None]
    return replace(
        log,
        delays=log.delays + shifted_mask * 3_600 * rng.integers(1, 10),
        attributed_rewards=log.attributed_rewards * ~shifted_mask,
        reward_window="1h",
    )


@register_fault(
    "Rewards retried with no event_id", "reward-repeat", applies_to=_has_reward_events, warning_code="duplicates"
)
def retry_rewards(log, request_mask, rng):
    retry_mask = np.broadcast_to(_sample_subset(request_mask, rng)[:, None], log.rewards.shape)
    return replace(log, retry_mask=retry_mask, attributed_rewards=log.attributed_rewards * (1 + retry_mask))


def _select_highest_weight_slots(log, max_reward_fraction):
    """Return a mask of the target's highest-weight slots, which hold at most that fraction of the expected reward."""
    scenario = log.scenario
    weights = scenario.compute_propensities(TARGET_POLICY, log.target_scores, log.chosen) / log.propensities
    weights = weights if scenario.is_flat else weights.cumprod(axis=1)
    order = np.argsort(-weights, axis=None)
    reward_fractions = np.cumsum(log.attributed_rewards.ravel()[order]) / log.attributed_rewards.sum()
    return weights > weights.ravel()[order[np.searchsorted(reward_fractions, max_reward_fraction)]]


@register_fault(
    "Under 1% of rewards unreadable, all the target's",
    "unreadable",
    applies_to=_has_reward_events,
    warning_code="reward-bias",
)
def corrupt_highest_weight_rewards(log, request_mask, rng):
    corrupt_mask = _select_highest_weight_slots(log, 0.008)
    if not log.rewards[corrupt_mask].any():
        return log
    return replace(log, unreadable_mask=corrupt_mask, attributed_rewards=log.attributed_rewards * ~corrupt_mask)


@register_fault("The target's rewards are slow", "delayed", "declining", warning_code="reward-censoring")
def delay_highest_weight_rewards(log, request_mask, rng):
    slow_mask = _select_highest_weight_slots(log, rng.uniform(0.1, 0.3))
    slow_delays = rng.exponential(log.scenario.world.days * 86_400 * rng.uniform(0.3, 1), log.delays.shape)
    delayed_log = replace(log, delays=np.where(slow_mask, slow_delays, log.delays))
    return _truncate_rewards(delayed_log, log.scenario.world.times[log.scenario.exported_mask][-1])


@register_fault("First item replaced downstream, unlogged", "not-shown", undetectable_layouts=("flat",))
def override_first_item(log, request_mask, rng):
    remaining_scores = log.scores.copy()
    np.put_along_axis(remaining_scores, log.chosen, -np.inf, axis=1)
    replacement_indices = np.where(remaining_scores > -np.inf, log.scenario.world.new_scores, np.inf).argmin(axis=1)
    shown = log.chosen.copy()
    shown[:, 0] = np.where(_sample_subset(request_mask, rng), replacement_indices, shown[:, 0])
    return log.with_shown_items(shown)
