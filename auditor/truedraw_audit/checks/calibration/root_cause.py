"""Describes the sampler that fits the draws best."""

from typing import NamedTuple

from truedraw_audit.core.formatting import format_percent, truncate_text
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.diagnostics.sampler_fit import SamplerFit

_DOWNSTREAM_STEP = "Look for a boost, filter, cache or dropped records between the draw and the log."


class RootCause(NamedTuple):
    cause: str
    text: str
    next_step: str


def describe_sampler(results: PassResults, fit: SamplerFit | None) -> RootCause:
    if fit is None:
        return RootCause("unexplained", "", _DOWNSTREAM_STEP)
    match fit.sampler:
        case "epsilon" | "temperature":
            text = f"They fit {fit.sampler} {fit.value:.2g}, not the logged {fit.logged_value:g}."
            next_step = f"Find where the sampler gets its {fit.sampler}, and log the value that it uses."
            if fit.sampler == "temperature" and fit.value > fit.logged_value:
                next_step += " Scores that were recomputed after the draw can have the same effect."
            return RootCause(fit.sampler, text, next_step)
        case "greedy":
            text = f"They fit a fallback or cache that gives {format_percent(fit.value)} of the requests the top item."
            return RootCause("greedy", text, "Log those requests with the policy that served them.")
        case "rescored":
            text = "They fit a ranking that only approximates the logged scores."
            return RootCause("rescored", text, "Log the scores that the draw used, not those of a later model run.")
        case _:
            effect = "boosts" if fit.sampler == "inserted" or fit.value > 0.5 else "suppresses"
            item = truncate_text(results.get_label("item", fit.item))
            return RootCause("item", f"They fit a stage that {effect} item {item}.", _DOWNSTREAM_STEP)
