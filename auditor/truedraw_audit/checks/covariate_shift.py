"""`covariate-shift`: the distribution of a context field changed."""

from truedraw_audit.aggregates.context_sample import ContextSampleAggregator
from truedraw_audit.checks.base import Check, CheckResult, Thresholds
from truedraw_audit.core.formatting import format_count, format_list, format_number
from truedraw_audit.diagnostics.context_tests import compute_stability_indices, split_by_time
from truedraw_audit.diagnostics.pass_results import PassResults

_REMEDIATION = (
    "An estimate applies to the logged traffic: audit more recent traffic, or segment by the field with --by."
)


def check_log(results: PassResults, thresholds: Thresholds) -> CheckResult:
    if (sample := results[ContextSampleAggregator()]) is None:
        fix = "Name context columns with --feature, or pass --reference," if results.format == "flat" else "Log context"
        return CheckResult("skipped", "The log has no context to compare.", next_step=f"{fix} to enable this.")
    indices = []
    compared = "the two halves of the log"
    if results.reference is not None:
        compared = "the log and the reference sample"
        indices = compute_stability_indices(sample.to_table(), results.reference)
    elif times := results.surface.selected_times:
        indices = compute_stability_indices(*split_by_time(sample.to_table(), sum(times.trimmed_range) // 2))
    if not indices:
        next_step = "Log context with a timestamp, or pass --reference with the same context fields, to enable this."
        return CheckResult("skipped", "No context field has two samples to compare.", next_step=next_step)
    threshold = thresholds["warn"]
    shifted = [stability for stability in indices if stability.index > threshold + 3 * stability.null_mean]
    if not shifted:
        text = f"Found no shift in {format_count(len(indices), 'context field')} between {compared}."
        return CheckResult("pass", text, value=indices[0].index, threshold=threshold)
    fields = [stability.field for stability in shifted]
    return CheckResult(
        "warn",
        f"The distribution of {format_list(fields, 3)} differs between {compared}, with a population stability index "
        f"of {format_number(shifted[0].index)}.",
        value=shifted[0].index,
        threshold=threshold,
        examples=fields[:5],
        cause="shift",
        next_step=_REMEDIATION,
    )


CHECK = Check(
    "covariate-shift",
    "informational",
    purpose=(
        "Compares each context field's distribution with a --reference sample of recent traffic, or else between the "
        "two halves of the log, on a sample of about 20,000 rows. Time fields, such as a date, are skipped."
    ),
    rule="It warns where the population stability index exceeds {warn} by more than sampling error.",
    causes="A new market, app version or campaign.",
    remediation=_REMEDIATION,
    thresholds={"warn": 0.25},
    check_log=check_log,
    list_log_aggregators=lambda results: [ContextSampleAggregator()],
)
