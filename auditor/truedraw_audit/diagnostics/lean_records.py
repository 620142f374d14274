"""Tests that the full records are a random sample of a log, where a target can't evaluate the lean ones."""

import math

import numpy as np

from truedraw_audit.aggregates.flag_counts import FlagCount
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.estimators.inference import EstimandFit
from truedraw_audit.targets.base import LEAN

# A difference counts if it exceeds both this z-score and this fraction of the mean.
_MIN_Z_SCORE = 4.5
_MIN_RELATIVE_DIFFERENCE = 0.05
_MIN_EXPECTED_COUNT = 10


def find_lean_record_difference(results: PassResults, fit: EstimandFit) -> str | None:
    """Return the field in which the rows of `fit` differ from its lean records, or None if there is none."""
    lean = results.profile.exclusions[fit.estimand.target].get_total("target-join", LEAN)
    if not lean.row_count or not fit.has_rows:
        return None
    if _differs_by_version(results.decisions, lean):
        return "model version"
    return "mean reward" if _differs_in_reward(results, lean) else None


def _differs_by_version(decisions: FlagCount, lean: FlagCount) -> bool:
    if decisions.model_version is None or lean.model_version is None:
        return False
    row_counts = decisions.model_version.sums[:, 0]
    lean_counts = np.zeros(len(row_counts))
    lean_counts[np.searchsorted(decisions.model_version.keys, lean.model_version.keys)] = lean.model_version.sums[:, 0]
    lean_fraction = lean.row_count / decisions.row_count
    variances = row_counts * lean_fraction * (1 - lean_fraction)
    # The distance between the versions' distribution in the full records and in the log, from significant terms only.
    deviations = np.abs(lean_counts - lean_fraction * row_counts)
    significant_mask = (deviations > _MIN_Z_SCORE * np.sqrt(variances)) & (variances > _MIN_EXPECTED_COUNT)
    return bool(deviations[significant_mask].sum() > _MIN_RELATIVE_DIFFERENCE * (decisions.row_count - lean.row_count))


def _differs_in_reward(results: PassResults, lean: FlagCount) -> bool:
    decisions = results.decisions
    rewards = results.metric_profile.rewards
    full_count = decisions.row_count - lean.row_count
    # The counts ignore sample weights, so the moments give their variance only in a log without any.
    is_weighted = rewards[0].weighted_moments.weight != rewards[0].row_count
    if is_weighted or full_count * rewards.pooled.event_rate < _MIN_EXPECTED_COUNT:
        return False
    # The sum of the slots' standard deviations bounds that of a slate's reward.
    deviation = sum(math.sqrt(slot.variance) for slot in rewards.slots)
    standard_error = deviation * math.sqrt(lean.row_count / decisions.row_count / full_count)
    mean_reward = decisions.absolute_reward / decisions.row_count
    difference = abs((decisions.absolute_reward - lean.absolute_reward) / full_count - mean_reward)
    return difference > max(_MIN_Z_SCORE * standard_error, _MIN_RELATIVE_DIFFERENCE * mean_reward)
