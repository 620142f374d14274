"""Next steps that lead to `truedraw plan`, which runs only on a log with candidates and scores."""

from truedraw_audit.diagnostics.pass_results import PassResults

LOG_SCORES_STEP = (
    "Log candidates and scores with DecisionLogger and EpsilonGreedy(0), which serves the top-scored items unchanged. "
    "Then run truedraw plan on that log to choose how much to explore."
)


def can_plan(results: PassResults) -> bool:
    return bool(results.profile.row_counts.full)
