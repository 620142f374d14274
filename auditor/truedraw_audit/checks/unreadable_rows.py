"""`unreadable-rows`: rows that the readers rejected."""

from truedraw_audit.checks.base import Check, CheckResult, Thresholds, combine_results
from truedraw_audit.checks.exclusions import (
    EXCLUSION_RULE,
    EXCLUSION_THRESHOLDS,
    UNREADABLE_REMEDIATION,
    grade_unreadable_rows,
)
from truedraw_audit.core.formatting import format_count
from truedraw_audit.core.schema import OTHER_OUTPUT_TYPE
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.diagnostics.sequence_gaps import is_sequence_complete
from truedraw_audit.joins.encoding import LOG_ROLE


def check_log(results: PassResults, thresholds: Thresholds) -> CheckResult:
    row_counts = results.scan.row_counts
    total_count = row_counts["decision"] + row_counts["reward"] + row_counts["served"]
    # The empty record type is that of a line whose type could not be read.
    nouns = {"decision": results.unit, "reward": "reward", "served": "served record", "": "line"}
    skipped_counts = results.scan.skipped.copy()
    if is_sequence_complete(results.scan):
        for (role, record_type, _), flag_count in results.scan.rejected.items():
            if (role, record_type) == (LOG_ROLE, OTHER_OUTPUT_TYPE):
                skipped_counts["lines of other output"] += flag_count.row_count
    else:
        nouns[OTHER_OUTPUT_TYPE] = "line"
    check_results = []
    for record_type, noun in nouns.items():
        readable_count = row_counts[record_type] if noun != "line" else total_count
        check_results.append(grade_unreadable_rows(results, LOG_ROLE, record_type, readable_count, thresholds, noun))
    text = f"Read all {format_count(total_count, 'row')}."
    for description, count in sorted(skipped_counts.items()):
        text += f" Skipped {count:,} {description}."
    return combine_results(check_results, CheckResult("pass", text, value=0.0, threshold=thresholds["fail"]))


CHECK = Check(
    "unreadable-rows",
    "validity",
    purpose="Finds truncated or malformed lines, values of the wrong type and missing required fields.",
    rule=EXCLUSION_RULE,
    causes="A writer killed in mid-line, two writers on one file, a changed field type, or a truncated export.",
    remediation=UNREADABLE_REMEDIATION,
    thresholds=EXCLUSION_THRESHOLDS,
    check_log=check_log,
    runs_without_rows=True,
)
