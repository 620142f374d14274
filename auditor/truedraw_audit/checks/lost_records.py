"""`lost-records`: gaps in the producers' sequence numbers."""

from truedraw_audit.aggregates.accumulators import MAX_EXAMPLES, MinMax
from truedraw_audit.checks.base import Check, CheckResult, Thresholds, combine_results
from truedraw_audit.checks.exclusions import EXCLUSION_THRESHOLDS
from truedraw_audit.core.formatting import format_count, format_percent, format_timestamp, truncate_text
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.diagnostics.record_loss import RecordLoss, compute_record_loss

_MAX_NAMED = 3
# The SDK's producer id is a host name of up to 64 characters, a slash and 16 digits.
_MAX_PRODUCER_LENGTH = 81
_REMEDIATION = (
    "Look for dropped writes in the logger's stats() and in the pipeline; if the log was sampled on purpose, pass "
    "--sampled."
)


def _describe_producer(producer: str, time_range: MinMax | None) -> str:
    name = truncate_text(producer, _MAX_PRODUCER_LENGTH)
    if time_range is None:
        return name
    start = format_timestamp(time_range.low)
    end = format_timestamp(time_range.high)
    return f"{name} (about {start})" if start == end else f"{name} (about {start} to {end})"


def _grade_loss(results: PassResults, record_type: str, loss: RecordLoss, thresholds: Thresholds) -> CheckResult | None:
    lost_count = loss.lost_counts.total()
    if not lost_count:
        return None
    dictionary = results.dictionaries["producer"]
    producer_hashes = [producer for producer, _ in loss.lost_counts.most_common()]
    producers = [dictionary.get_text_by_hash(producer) or "" for producer in producer_hashes]
    descriptions = [
        _describe_producer(producer, loss.time_ranges.get(producer_hash))
        for producer, producer_hash in zip(producers[:_MAX_NAMED], producer_hashes, strict=False)
    ]
    if len(producers) > _MAX_NAMED:
        descriptions.append(f"{len(producers) - _MAX_NAMED:,} more")
    fraction = lost_count / loss.expected_count
    text = (
        f"{format_count(lost_count, f'{record_type} record')} ({format_percent(fraction)}) went missing, according to "
        f"the seq numbers of producer {', '.join(descriptions)}."
    )
    return CheckResult(
        "fail" if fraction > thresholds["fail"] and lost_count > 1 else "warn",
        text,
        value=fraction,
        threshold=thresholds["fail"],
        examples=producers[:MAX_EXAMPLES],
        cause=f"lost-{record_type}",
        next_step=_REMEDIATION,
    )


def check_log(results: PassResults, thresholds: Thresholds) -> CheckResult:
    losses = compute_record_loss(results)
    if losses is None:
        text = "Lost records can't be detected without sequence numbers."
        return CheckResult("skipped", text, next_step="Log producer and seq to enable this.")
    expected_count = sum(loss.expected_count for loss in losses.values())
    text = f"No gap in seq among {format_count(expected_count, 'record')}."
    if erased_count := results.scan.erased_counts.total():
        text += f" The log accounts for {format_count(erased_count, 'erased record')}."
    result = combine_results(
        (_grade_loss(results, record_type, loss, thresholds) for record_type, loss in losses.items()),
        CheckResult("pass", text, value=0.0, threshold=thresholds["fail"]),
    )
    if result.status == "pass" or not results.options.sampled:
        return result
    text = (
        f"{result.text} With --sampled, the sampling is assumed to be independent of the draw and the reward, or to "
        "be offset by sample_weight."
    )
    return CheckResult(
        "skipped", text, value=result.value, threshold=thresholds["fail"], next_step="Drop --sampled to enable this."
    )


CHECK = Check(
    "lost-records",
    "validity",
    purpose=(
        "Finds gaps in each producer's seq, and totals below that of its close record. Lost unclicked rows or lost "
        "clicks bias every estimate, and no other check shows them."
    ),
    rule=(
        "Any gap warns. It fails above {fail:.0%} of the records of one type, unless it is a single record. Gaps "
        "outside the time range of the selected decisions don't count, nor do gaps in the rewards at the edges of a "
        "time slice, where rewards of other decisions are interleaved."
    ),
    causes="A full disk or queue, a lossy shipper, a filter in the export, or a missing file.",
    remediation=_REMEDIATION,
    thresholds=EXCLUSION_THRESHOLDS,
    check_log=check_log,
    runs_without_rows=True,
)
