"""The registry of checks. Each check is one module or package, with its own documentation."""

from truedraw_audit.checks import (
    calibration,
    clip_sensitivity,
    covariate_shift,
    coverage,
    different_target,
    different_times,
    drift,
    duplicates,
    effective_sample_size,
    estimated_propensities,
    estimator_disagreement,
    exploration,
    heavy_tails,
    invalid_propensity,
    lost_records,
    model_extrapolation,
    overrides,
    propensity_mismatch,
    reward_bias,
    reward_censoring,
    reward_drop,
    reward_join,
    reward_outage,
    target_join,
    unreadable_rows,
    volume_drop,
    zero_support,
)
from truedraw_audit.checks.base import Check

__all__ = ["CHECKS"]

# In the order in which their faults should be fixed: an earlier one often causes a later one.
CHECKS: dict[str, Check] = {
    module.CHECK.code: module.CHECK
    for module in (
        unreadable_rows,
        invalid_propensity,
        propensity_mismatch,
        duplicates,
        lost_records,
        calibration,
        estimated_propensities,
        reward_join,
        reward_censoring,
        reward_outage,
        overrides,
        exploration,
        drift,
        covariate_shift,
        target_join,
        reward_bias,
        coverage,
        zero_support,
        effective_sample_size,
        heavy_tails,
        estimator_disagreement,
        clip_sensitivity,
        model_extrapolation,
        different_times,
        different_target,
        volume_drop,
        reward_drop,
    )
}
