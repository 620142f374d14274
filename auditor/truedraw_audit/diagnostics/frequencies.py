"""The groups of items whose observed and expected draw counts are compared, where the full distribution is known."""

from truedraw_audit.aggregates.item_frequencies import LOG2_BIN_COUNT, RANK_BOUNDS, FrequencyAggregator
from truedraw_audit.core.formatting import truncate_text
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.diagnostics.stratification import build_strata, get_most_frequent_items
from truedraw_audit.targets.score_policy import ScorePolicy

_RANK_GROUP_NAMES = ("the best-scored item", "the second-best item", "ranks 3-4", "ranks 5-8", "ranks 9 and below")


def get_frequency_aggregator(results: PassResults, label: str = "model_version") -> FrequencyAggregator | None:
    """Return the aggregator stratified by `label`, or None if no row has the logging policy's full distribution."""
    if results.options.propensities:
        has_distribution = isinstance(results.evaluation_plan.logging_policy, ScorePolicy)
    else:
        has_distribution = results.profile.row_counts.recomputed > 0
    if not has_distribution:
        return None
    return FrequencyAggregator(get_most_frequent_items(results), build_strata(results, label, by_time=True))


def format_group_name(results: PassResults, aggregator: FrequencyAggregator, group: int) -> str:
    """Describe a group index: a frequent item, the other items, a range of score ranks or a range of propensities."""
    item_count = len(aggregator.items)
    if group < item_count:
        return f"item {truncate_text(results.get_label('item', aggregator.items[group]))}"
    if group == item_count:
        return "the rarer items"
    rank_group = group - item_count - 1
    if rank_group <= len(RANK_BOUNDS):
        return _RANK_GROUP_NAMES[rank_group]
    log2_bin = rank_group - len(RANK_BOUNDS) - 1
    low = "0" if log2_bin == LOG2_BIN_COUNT - 1 else f"1/{2 ** (log2_bin + 1)}"
    high = f"1/{2**log2_bin}" if log2_bin else "1"
    return f"propensities from {low} to {high}"
