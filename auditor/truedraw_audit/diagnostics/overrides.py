"""How often the served slate differs from the drawn one."""

from truedraw_audit.diagnostics.pass_results import PassResults


def compute_reordered_fraction(results: PassResults) -> float:
    """Return the fraction of the slates that were reordered, or gained an item, after the draw."""
    reordered = results.profile.flag_counts.get_total("overrides", "reordered")
    return reordered.row_count / max(results.decisions.row_count, 1)
