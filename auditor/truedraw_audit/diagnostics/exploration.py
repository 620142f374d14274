"""The fraction of the eligible items that the logging policy doesn't support, whatever the target."""

from truedraw_audit.aggregates.exploration import ExplorationState
from truedraw_audit.estimators.uncovered_mass import estimate_weight_deficit


def estimate_unsupported_fraction(state: ExplorationState) -> float:
    """Count it in full records, and infer it elsewhere from how far the mean of 1/(K p) is below 1."""
    inferred_fraction = 0.0
    lean_weight = 0.0
    if state.uniform_weights:
        lean_weight = float(state.uniform_weights.s[0])
        user_residuals = None
        if state.user_sums:
            sums = state.user_sums.sums
            user_residuals = sums[:, 1:] - sums[:, :1] * state.uniform_weights.sw / lean_weight
        inferred_fraction = estimate_weight_deficit(state.uniform_weights, user_residuals).mass
    total_weight = state.full_record_weight + lean_weight
    return (state.unsupported_weight + inferred_fraction * lean_weight) / (total_weight or 1.0)
