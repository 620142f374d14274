"""Treats records with no surface as part of the log's only named surface."""

from dataclasses import replace

from truedraw_audit.aggregates.scan import Scan
from truedraw_audit.core.formatting import format_count
from truedraw_audit.core.hashing import MISSING
from truedraw_audit.core.merging import MergeableDict, merge_pair


def merge_unnamed_surface(scan: Scan, notes: list[str]) -> Scan:
    """Return `scan` with at most one surface if it has only one named surface, and append any change to `notes`."""
    named_keys = [key for key in scan.surfaces if key != MISSING]
    if len(named_keys) != 1:
        return scan
    (named_key,) = named_keys
    if unnamed := scan.surfaces.get(int(MISSING)):
        notes.append(f"The log's only surface also covers {format_count(unnamed.row_count, 'decision')} with none.")
    sequences = scan.sequences and scan.sequences.with_default_surface(named_key)
    surfaces = MergeableDict({named_key: merge_pair(scan.surfaces[named_key], unnamed)})
    return replace(scan, surfaces=surfaces, sequences=sequences)
