"""The part of `target-join` that finds item ids which differ only in invisible characters."""

import numpy as np
import pyarrow.compute as pc

from truedraw_audit.checks.base import CheckResult, Thresholds
from truedraw_audit.core.arrays import fill_nulls
from truedraw_audit.core.formatting import format_list, format_percent, truncate_text
from truedraw_audit.diagnostics.pass_results import PassResults

# A space other than U+0020, a zero-width or combining character, or whitespace at either end.
_INVISIBLE_PATTERN = r"[^\P{Z} ]|\p{Cf}|\p{Mn}|[\x{1100}-\x{11ff}]|^\s|\s$"
_MAX_EXAMPLES = 5
_MAX_ID_LENGTH = 40


def grade_lookalike_ids(results: PassResults, thresholds: Thresholds) -> CheckResult | None:
    """Grade the rows whose item id equals another known id once spaces and combining characters are normalized."""
    if not results.evaluation_plan.row_count:
        return None
    texts = results.dictionaries["item"].texts
    irregular_mask = fill_nulls(pc.match_substring_regex(texts, _INVISIBLE_PATTERN), False)
    if not irregular_mask.any():
        return None
    spaced = pc.replace_substring_regex(pc.replace_substring_regex(texts, r"\p{Cf}", ""), r"\p{Z}", " ")
    groups = (
        pc.utf8_normalize(pc.utf8_trim_whitespace(spaced), "NFD")
        .dictionary_encode(null_encoding="encode")
        .indices.to_numpy()
    )
    row_counts = results.evaluation_plan.item_row_counts
    # The rows with the irregular id are mismatched or, if only the target has that id, those with the regular one.
    irregular_counts = np.bincount(groups, row_counts * irregular_mask)
    mismatch_counts = np.where(irregular_counts > 0, irregular_counts, np.bincount(groups, row_counts))
    mismatch_counts *= np.bincount(groups) > 1
    if not mismatch_counts.any():
        return None
    example_groups = np.argsort(-mismatch_counts, kind="stable")[
        : min(_MAX_EXAMPLES, np.count_nonzero(mismatch_counts))
    ]
    examples = [sorted(texts.filter(groups == group).to_pylist()) for group in example_groups]
    pairs = [" / ".join(ascii(truncate_text(text, _MAX_ID_LENGTH)) for text in ids[:2]) for ids in examples]
    fraction = float(mismatch_counts.sum() / row_counts.sum())
    # An irregular id that is never logged may come from another file than this target's, so it only warns. If it is
    # the target's, `coverage` judges its mass.
    is_logged = bool(irregular_counts[mismatch_counts > 0].any())
    return CheckResult(
        status="fail" if fraction > thresholds["fail"] and is_logged else "warn",
        text=f"In {format_percent(fraction)} of the logged slots, the item id differs from another only in "
        f"invisible characters, so the two don't match: {format_list(pairs)}.",
        value=fraction,
        threshold=thresholds["fail"],
        examples=[ids[-1] for ids in examples],
        cause="lookalike-ids",
        next_step="Write each item id with the same characters in the log and in the target.",
    )
