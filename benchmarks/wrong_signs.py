"""Measure how often a conclusion has the wrong sign: python -m benchmarks.wrong_signs [--logs N] [FAMILY]..."""

import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from benchmarks import wrong_sign_faults as faults
from benchmarks import wrong_sign_slates as slates
from benchmarks.heavy_tails import DISTRIBUTIONS
from benchmarks.tables import run_study_command
from truedraw_audit import AuditError, audit


@dataclass(frozen=True)
class Family:
    # Part of the random seed, so renaming changes the results.
    name: str
    # Takes a generator, and returns the arguments of `audit` and the true lift.
    simulate: Callable


def build_slate_family(name, compute_rates, **options):
    return Family(name, partial(slates.simulate_slates, compute_rates=compute_rates, **options))


def build_tail_family(name):
    return Family(f"Revenue: {name}", partial(faults.simulate_heavy_tail, draw_amounts=DISTRIBUTIONS[name]))


def build_loss_family(name):
    return Family(
        f"No fault, a losing target: {name}", partial(faults.simulate_valid_loss, draw_amounts=DISTRIBUTIONS[name])
    )


FAMILIES = [
    build_slate_family("Slates: similar items compete", slates.compute_competing_rates),
    build_slate_family("Slates: items take clicks from earlier slots", slates.compute_later_slot_rates),
    build_slate_family("Slates: users leave at clickbait", slates.compute_cascade_rates),
    build_slate_family("Slates: items share attention", slates.compute_choice_rates),
    build_slate_family("Slates: items complement each other", slates.compute_complement_rates),
    build_slate_family(
        "Slates: days without preferred items' rewards", slates.compute_complement_rates, has_outage=True
    ),
    build_slate_family("Flat rows by position: similar items compete", slates.compute_competing_rates, flat=True),
    Family("Unreadable rewards", faults.simulate_unreadable_rewards),
    Family("Rewards that name another item", faults.simulate_uncredited_rewards),
    Family("Missing propensities on unrewarded rows", faults.simulate_missing_propensities),
    Family("Retried rewards with no event id", faults.simulate_repeated_rewards),
    Family("Late rewards, with timestamps", faults.simulate_late_events),
    Family("Late rewards, in flat rows", faults.simulate_late_flat_rewards),
    Family("Days without rewards", faults.simulate_outage),
    Family("Days without the preferred item's rewards", faults.simulate_item_outage),
    Family("Versions without the preferred item's rewards", faults.simulate_item_version_outage),
    Family("An unsupported item without reward", faults.simulate_unsupported_item),
    Family("Sticky draws, with an unrecognised id", faults.simulate_sticky_draws),
    Family("Downsampling, with an unrecognised rate", faults.simulate_downsampling),
    build_tail_family("Lognormal, sigma 2"),
    build_tail_family("Pareto, alpha 1.5"),
    build_tail_family("Pareto, alpha 1.2"),
    Family("No fault", faults.simulate_no_fault),
    Family("No fault, a losing target: clicks", lambda rng: faults.build_losing_world(rng).build_case()),
    build_loss_family("Lognormal, sigma 0.5"),
    build_loss_family("Lognormal, sigma 1"),
]


def classify_log(arguments, true_lift):
    """Return the audit's outcome, and whether the lift's interval alone has the wrong sign."""
    try:
        # `force` only reveals the interval of a failed audit. It changes no conclusion.
        (target,) = audit(**arguments, force=True, workers=1).targets
    except AuditError:
        return "Failed or stopped", False
    lift = target.lift
    is_interval_wrong = bool(lift and lift.low is not None and (lift.high < 0 if true_lift > 0 else lift.low > 0))
    conclusion = (target.bounds and target.bounds.conclusion) or target.conclusion
    if conclusion in ("better", "worse"):
        return "Right" if (conclusion == "better") == (true_lift > 0) else "Wrong", is_interval_wrong
    return "Failed or stopped" if target.verdict == "fail" else "Inconclusive", is_interval_wrong


def run_study(family, log_count, seed):
    """Return the table cells of `family`, by column name."""
    counts = Counter()
    for log_index in range(log_count):
        rng = np.random.default_rng([seed, zlib.crc32(family.name.encode()), log_index])
        outcome, is_interval_wrong = classify_log(*family.simulate(rng))
        counts[outcome] += 1
        counts["Interval alone is wrong"] += is_interval_wrong
    columns = ["Wrong", "Right", "Inconclusive", "Failed or stopped", "Interval alone is wrong"]
    return {"Family": family.name} | {column: f"{counts[column] / log_count:.1%}" for column in columns}


def main():
    run_study_command(__doc__, FAMILIES, run_study, log_count=200, seed=0)


if __name__ == "__main__":
    main()
