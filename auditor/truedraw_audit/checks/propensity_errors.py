"""The description of each cause that `joins.propensity_validation` assigns to a wrong propensity."""

from dataclasses import replace

from truedraw_audit.checks.exclusions import CauseDescription

_DEFAULT_FIX = "Log the probability that the policy gave to the item it drew"


def _describe(explanation: str, fix: str = _DEFAULT_FIX) -> CauseDescription:
    return CauseDescription(explanation, f"{fix}, then audit the traffic since the fix.")


PROPENSITY_ERRORS = {
    "missing": _describe("the propensity is missing", "Log it with every impression"),
    "zero": _describe("the propensity is 0, probably from rounding or a default value", "Log it in full precision"),
    "logarithm": _describe("the propensity is negative, so it is probably a logarithm", "Log the probability itself"),
    "inverse": _describe("the propensity looks like its inverse, a weight", "Log the probability itself"),
    "percent": _describe("the propensity is in percent", "Log it as a fraction of 1"),
    "above-one": replace(
        _describe(
            "the propensity is above 1, so it is probably in percent, an inverse or a score",
            "Log it as a fraction of 1",
        ),
        # No percentage exceeds 100, and a full record identifies the cause exactly.
        alternatives=("inverse", "percent", "score"),
    ),
    "incomplete-slate": CauseDescription(
        "the row of an earlier slot is missing, and the later propensities are conditional on its item",
        "Keep one row for every slot of a request, and filter by fields of the request only.",
    ),
    "not-rebuilt": CauseDescription(
        "--propensities gives the logged item no probability", "Check that it describes the logging policy."
    ),
    "pinned": _describe("a pinned slot's propensity is not 1", "Log 1 for a pinned slot"),
    "impossible-item": _describe(
        "the logged item could not have been drawn from the logged scores, as when a later stage replaces it",
        "Log the draw as the decision, and what was shown as a served record",
    ),
    "score": _describe("the propensity equals the model's score, or its sigmoid"),
    "branch": _describe(
        "the propensity is that of the explore or exploit branch, though the top item can come from either",
        "Log epsilon / K, plus 1 - epsilon for the top item",
    ),
    "not-renormalised": _describe(
        "later slots were not renormalised over the remaining items",
        "Log each slot's probability given those before it",
    ),
    "joint": _describe("the propensity is a product over slots", "Log each slot's probability given those before it"),
    "constant": _describe("the propensity is 1 or 1 / K, whatever the policy gave"),
    "best-item": _describe("the propensity is the top item's, not the drawn one's"),
    "no-floor": _describe("the propensity omits the epsilon floor"),
    "no-temperature": _describe("the propensity omits the temperature"),
    "no-transform": _describe("the propensity omits the log transform"),
    "no-top": _describe("the propensity omits explore_top"),
    "rounding": _describe("the propensity was rounded", "Log it in full precision"),
    "clipped": replace(
        _describe("small propensities were raised to a floor", "Log them unclipped"),
        alternatives=("rounding", "constant", "branch"),
        min_alternative_ratio=0.02,
    ),
    "replay": _describe(
        "the seed does not replay to the logged items, as when a later stage changes them or reorders the candidates",
        "Log the draw as the decision, and what was shown as a served record",
    ),
    "unexplained": _describe(
        "the record's policy or scores are probably not the ones that were drawn from",
        "Log the policy, scores and propensity from the call that draws",
    ),
}
