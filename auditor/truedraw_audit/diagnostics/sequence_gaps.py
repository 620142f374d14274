"""Whether the producers' sequence numbers account for every record."""

from truedraw_audit.aggregates.scan import Scan


def is_sequence_complete(scan: Scan) -> bool:
    """Return whether every decision has a `seq`, and no record of any type is missing after a producer's first."""
    if (sequences := scan.sequences) is None:
        return False
    numbered_count = int(sequences.record_counts[sequences.get_type_mask("decision")].sum())
    return 0 < numbered_count == scan.row_counts["decision"] and not sequences.missing_counts.any()
