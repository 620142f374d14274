"""Resolve time zone abbreviations. DuckDB would read BST as Bangladesh's time, and PST in July as PDT."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from truedraw_audit.core.arrays import HOUR
from truedraw_audit.readers.converters.arrays import AmbiguousValueError, Integers, get_valid_mask, to_mask

# Only abbreviations with one established meaning. BST, IST, CST and AST each name several zones.
_UTC_OFFSET_HOURS = {
    **{"UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "MSK": 3},
    **{"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "HST": -10},
    **{"HKT": 8, "SGT": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13},
}
# A clock time, then an abbreviation, then optionally the year, as `date` prints it.
_ZONE_PATTERN = r"(?P<clock>:\d\d(?:[.,]\d+)?(?i:\s*[AP]M)?)\s*(?P<zone>[A-Z]{2,5}|[a-z]{3})(?P<year>\s+\d{4})?$"
# Go writes an abbreviation after the numeric offset.
_REDUNDANT_ZONE_PATTERN = r"(:\d\d(?:\.\d+)? ?[+-]\d\d:?\d\d) [A-Z]{2,5}$"


def extract_zone_offsets(texts: pa.Array) -> tuple[pa.Array, Integers]:
    """Return `texts` with each abbreviation replaced by UTC, and each row's UTC offset in microseconds.

    Raises:
        AmbiguousValueError: An abbreviation is ambiguous or unknown.
    """
    texts = pc.replace_substring_regex(texts, _REDUNDANT_ZONE_PATTERN, r"\1")
    zones = pc.utf8_upper(pc.struct_field(pc.extract_regex(texts, _ZONE_PATTERN), "zone"))
    zone_mask = get_valid_mask(zones) & ~to_mask(pc.is_in(zones, pa.array(["AM", "PM"])))
    if not zone_mask.any():
        return texts, np.zeros(len(texts), np.int64)
    zone_indices = pc.index_in(zones, pa.array(list(_UTC_OFFSET_HOURS)))
    if (unknown_mask := zone_mask & ~get_valid_mask(zone_indices)).any():
        index = int(unknown_mask.argmax())
        raise AmbiguousValueError(
            index,
            f"has the time zone abbreviation {zones[index].as_py()!r}, which does not identify one UTC offset; "
            "export times in UTC, or with an offset such as +01:00",
        )
    hours = pa.array(list(_UTC_OFFSET_HOURS.values())).take(zone_indices).fill_null(0).to_numpy()
    return pc.if_else(zone_mask, pc.replace_substring_regex(texts, _ZONE_PATTERN, r"\1 UTC\3"), texts), hours * HOUR
