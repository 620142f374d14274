"""The numbers of rewards that the estimates lack or may count twice, by what is known of their decisions."""

import math
from dataclasses import dataclass

from truedraw_audit.aggregates.flag_counts import FlagCount
from truedraw_audit.core.merging import merge_all
from truedraw_audit.core.metrics import PRIMARY_METRIC_INDEX
from truedraw_audit.diagnostics.orphan_rewards import count_orphan_rewards, estimate_steady_orphan_count
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.diagnostics.record_loss import compute_record_loss
from truedraw_audit.joins.encoding import LOG_ROLE, UNREADABLE_DECISIONS, UNREADABLE_REWARDS
from truedraw_audit.joins.rewards import UNATTRIBUTED_CAUSES
from truedraw_audit.targets.base import LEAN

# With more orphans, `reward-join` fails where it is conclusive, unless the user has accepted them.
_MAX_ORPHAN_FRACTION = 0.05
# Excluded decisions count as a loss of rewards where their reward exceeds a random sample's by this z-score.
_MIN_EXCESS_Z = 3.0


@dataclass(frozen=True)
class RewardFaultCounts:
    # Events whose decision is known: not attributed, unreadable, or possibly a retry or another decision's.
    uncredited: int = 0
    unreadable: int = 0
    repeated: int = 0
    # Decisions that were excluded because their reward is unknown.
    unknown: int = 0
    # Events whose decision is unknown.
    lost: float = 0.0
    # Those of them that have no decision. Their values are known.
    orphaned: float = 0.0
    # Unreadable rows of a log with inline rewards, whose weight and reward are both unknown.
    malformed: int = 0
    # The absolute reward of the decisions that were excluded for another fault, beyond that of a random sample.
    excluded_reward: float = 0.0


def count_reward_faults(results: PassResults, target: int) -> RewardFaultCounts:
    """Return the faults of the log, and of the rows that the target with the index `target` can't evaluate."""
    event_flags = results.metric_profile.flag_counts
    decision_flags = results.profile.flag_counts
    row_counts = results.scan.row_counts
    ambiguous_count = event_flags.get_total("reward-join", "ambiguous-row").row_count
    unknown_count = decision_flags.get_total("duplicates", "other-items", "other-rewards").row_count
    unknown_count += decision_flags.get_total("reward-join", "empty").row_count
    # The rejected rows, unlike these, omit those that a filter excludes.
    unknown_count += min(row_counts[UNREADABLE_DECISIONS], _get_rejected(results, "decision").row_count)
    repeated_count = event_flags.get_total("duplicates", "reward-early").row_count
    if results.metric.merge == "sum":
        repeated_count += event_flags.get_total("duplicates", "reward-repeat", "reward-lookalike").row_count
    orphan_count = _count_lost_orphans(results)
    return RewardFaultCounts(
        uncredited=event_flags.get_total("reward-join", *UNATTRIBUTED_CAUSES).row_count - ambiguous_count,
        unreadable=row_counts[UNREADABLE_REWARDS],
        repeated=repeated_count,
        unknown=unknown_count,
        lost=ambiguous_count + orphan_count + _count_lost_records(results),
        orphaned=orphan_count,
        malformed=_count_malformed_rows(results),
        excluded_reward=_compute_excess_excluded_reward(results, target),
    )


def _get_rejected(results: PassResults, record_type: str) -> FlagCount:
    rejected = results.scan.rejected
    return merge_all(rejected[key] for key in rejected if key[:2] == (LOG_ROLE, record_type)) or FlagCount()


def _count_malformed_rows(results: PassResults) -> int:
    if results.metric_profile.arrivals:
        return 0
    rejected_count = _get_rejected(results, "decision").row_count + _get_rejected(results, "").row_count
    return max(rejected_count - results.scan.row_counts[UNREADABLE_DECISIONS], 0)


def _count_lost_orphans(results: PassResults) -> float:
    """Count the events without a decision that may belong to the selected decisions."""
    if (orphans := count_orphan_rewards(results)) is None:
        return 0.0
    options = results.options
    is_accepted = "reward-join" in options.ignore or "orphans" in options.thresholds.get("reward-join", {})
    is_frequent = orphans.orphan_count > _MAX_ORPHAN_FRACTION * orphans.event_count
    if is_frequent and (is_accepted or orphans.is_conclusive):
        return 0.0
    return max(estimate_steady_orphan_count(results), 0.0 if is_frequent else float(orphans.orphan_count))


def _count_lost_records(results: PassResults) -> float:
    """Count the unreadable, lost and erased reward records without a known request."""
    row_counts = results.scan.row_counts
    arrivals = results.metric_profile.arrivals
    if arrivals is None:
        return 0.0
    loss = None if results.options.sampled else (compute_record_loss(results) or {}).get("reward")
    record_count: float = _get_rejected(results, "reward").row_count
    if loss is None:
        # A line of unknown type may be a reward.
        record_count += _get_rejected(results, "").row_count
    else:
        # An unreadable record also leaves a gap in seq.
        record_count = max(record_count, loss.lost_counts.total())
    record_count += _count_excess_erased_rewards(results)
    # The records may have any reward name, and belong to any decision.
    joined_count = results.metric_profile.flag_counts.get_total("reward-join", "joined").row_count
    audited_fraction = joined_count / row_counts["reward"]
    return float((record_count - row_counts[UNREADABLE_REWARDS]) * audited_fraction)


def _count_excess_erased_rewards(results: PassResults) -> float:
    """Users may ask for erasure because of an outcome, so that their rewards exceed those of a random sample."""
    row_counts = results.scan.row_counts
    erased_counts = results.scan.erased_counts
    expected_count = erased_counts["decision"] * row_counts["reward"] / max(row_counts["decision"], 1)
    excess = erased_counts["reward"] - expected_count
    return excess if excess > _MIN_EXCESS_Z * math.sqrt(expected_count + 1) else 0.0


def _compute_excess_excluded_reward(results: PassResults, target: int) -> float:
    if not (valid_count := results.evaluation_plan.row_count):
        return 0.0
    profile = results.metric_profile
    flag_counts = results.profile.flag_counts
    exclusions = results.profile.exclusions[target]
    invalid = flag_counts.get_total("invalid-propensity") + flag_counts.get_total("propensity-mismatch")
    # The row count and the absolute reward of each group of excluded rows.
    groups = [
        (
            exclusions.get_total("target-join").row_count - exclusions.get_total("target-join", LEAN).row_count,
            profile.excluded_rewards.get(target, 0.0),
        )
    ]
    if results.metric_index == PRIMARY_METRIC_INDEX:
        # Flags hold the primary metric's reward only, but for rejected rows and incomplete slates too.
        invalid += _get_rejected(results, "decision")
        groups.append((invalid.row_count, invalid.absolute_reward))
    else:
        groups.append((invalid.row_count, profile.invalid_reward))
    slots = profile.rewards.pooled
    slots_per_row = slots.row_count / valid_count
    mean_reward = slots.absolute_sum / slots.weighted_moments.weight * slots_per_row
    mean_square = (slots.variance + slots.mean**2) * len(profile.rewards)
    if results.metric_index == PRIMARY_METRIC_INDEX:
        # Unlike the moments, this ignores sample weights, as the groups' rewards do.
        mean_reward = results.decisions.absolute_reward / results.decisions.row_count
    excesses = [(reward - row_count * mean_reward, row_count) for row_count, reward in groups]
    return sum(excess for excess, row_count in excesses if excess > _MIN_EXCESS_Z * math.sqrt(row_count * mean_square))
