"""Measure position-based weights on simulated rankings: python -m benchmarks.position_based STUDY [--logs N]

`coverage` uses users who follow the position-based model, `data` compares the error with that of item-position weights,
and `violations` uses users who don't follow the model. Each log is a fresh sample from a large population.
"""

import argparse
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from truedraw import EpsilonGreedy, PlackettLuce
from truedraw.policies import Policy
from truedraw_audit import PolicyTarget, audit
from truedraw_audit.simulation import World

GREEDY = EpsilonGreedy(0.0)
LOGGING_POLICY = PlackettLuce(0.5)
POPULATION = World(seed=11, n=40_000, candidates=8, click_rate=0.15, position_decay=0.8, new_noise=1.0)
_GROUP_COUNT = 4


# Each click model maps the shown items' appeal and groups, and the slots' examination, to click rates (rows, slots).
def apply_position_model(appeal, groups, examination):
    return appeal * examination


def apply_cascade_model(appeal, groups, examination):
    """The user stops at the first click."""
    survival = np.cumprod(np.column_stack([np.ones(len(appeal)), 1 - appeal[:, :-1]]), axis=1)
    return appeal * examination * survival


def apply_trust_model(appeal, groups, examination):
    """The user clicks an irrelevant item too, with probability 0.1 / rank."""
    return (appeal + (1 - appeal) * 0.1 / np.arange(1, appeal.shape[1] + 1)) * examination


def apply_competition_model(appeal, groups, examination):
    """An item loses clicks to the other shown items of its group."""
    competitor_appeal = np.einsum("ijk,ik->ij", groups[:, :, None] == groups[:, None, :], appeal) - appeal
    return appeal * examination / (1 + 2 * competitor_appeal)


@dataclass(frozen=True)
class Family:
    world: World = POPULATION
    logging_policy: Policy = LOGGING_POLICY
    slots: int = 4
    row_count: int = 2_000
    # If true, the baseline serves the logged scores greedily.
    has_baseline: bool = False
    click_model: Callable = apply_position_model

    def compute_click_rates(self, chosen, rows=slice(None)):
        appeal = np.take_along_axis(self.world.click_rates[rows], chosen, axis=1) * (chosen >= 0)
        groups = np.take_along_axis(self.groups[rows], chosen, axis=1)
        return self.click_model(appeal, groups, self.world.position_decay ** np.arange(self.slots))

    @cached_property
    def groups(self):
        return self.world.assign_groups(_GROUP_COUNT)

    def compute_value(self, policy, scores=None):
        if self.click_model is apply_position_model:
            return self.world.value(policy, scores, slots=self.slots)
        return self.compute_click_rates(self.world.serve(policy, scores, slots=self.slots).chosen).sum(axis=1).mean()

    @cached_property
    def true_value(self):
        return self.compute_value(GREEDY, self.world.new_scores)

    @cached_property
    def true_lift(self):
        return self.true_value - self.compute_value(GREEDY if self.has_baseline else self.logging_policy)

    def iter_logs(self, log_count):
        """Yield logs with the target's scores. The logs of one round of draws and clicks share no request or user."""
        part_count = self.world.n // self.row_count
        scores = self.world.scores_table()
        units = np.unique(self.world.user_ids.astype(str), return_inverse=True)[1] if self.world.users else None
        for index in range(log_count):
            round_index, part = divmod(index, part_count)
            if not part:
                rng = np.random.default_rng(round_index)
                log = self.world.serve(self.logging_policy, slots=self.slots, seed=round_index)
                if self.click_model is not apply_position_model:
                    log = replace(
                        log, rewards=1.0 * (rng.random(log.chosen.shape) < self.compute_click_rates(log.chosen))
                    )
                parts = rng.permutation(self.world.users or self.world.n) % part_count
                parts = parts if units is None else parts[units]
            rows = np.flatnonzero(parts == part)
            yield log.take(rows).table(), scores.take(rows)

    def audit_logs(self, log_count, weightings=("position-based",)):
        """Return, for each weighting, the target's report on each log."""
        reports = [[] for _ in weightings]
        options = {"baseline": "greedy" if self.has_baseline else None, "force": True, "workers": 1}
        for log, scores in self.iter_logs(log_count):
            for weighting, targets in zip(weightings, reports, strict=True):
                targets += audit(log, PolicyTarget(GREEDY, scores), weighting=weighting, **options).targets
        return reports


COVERAGE_FAMILIES = {
    "clicks": Family(),
    "epsilon-greedy log": Family(logging_policy=EpsilonGreedy(0.2)),
    "200 returning users": Family(replace(POPULATION, users=4_000)),
    "revenue": Family(replace(POPULATION, reward="revenue")),
    "ragged slates, 2 to 4 slots": Family(replace(POPULATION, candidates=(2, 8))),
    "greedy `--baseline`": Family(has_baseline=True),
}
DATA_FAMILIES = {
    "Plackett-Luce 0.3": Family(replace(POPULATION, candidates=30), PlackettLuce(0.3), slots=10),
    "epsilon-greedy 0.1": Family(replace(POPULATION, candidates=30), EpsilonGreedy(0.1), slots=10),
}
VIOLATION_FAMILIES = {
    "cascade": Family(click_model=apply_cascade_model, row_count=10_000),
    "trust bias": Family(click_model=apply_trust_model, row_count=10_000),
    "competing items": Family(click_model=apply_competition_model, row_count=10_000),
}


def count_curve_alarms(targets):
    return sum(finding.cause == "curve-test" for target in targets for finding in target.findings)


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*titles):
    print_row(*titles)
    print("|---" * len(titles) + "|")


def measure_coverage(families, log_count):
    print_header("Family", "Value covered", "Lift covered", "Mean estimate / true lift", "Curve test alarms")
    for name, family in families.items():
        (targets,) = family.audit_logs(log_count)
        values = [target.estimates[target.headline] for target in targets]
        print_row(
            name,
            f"{np.mean([value.low <= family.true_value <= value.high for value in values]):.1%}",
            f"{np.mean([target.lift.low <= family.true_lift <= target.lift.high for target in targets]):.1%}",
            f"{np.mean([target.lift.value for target in targets]) / family.true_lift:.2f}",
            count_curve_alarms(targets),
        )


def measure_data_ratio(families, log_count):
    print_header("Logging policy", "True lift", "Ratio of mean squared errors", "Ratio of median squared widths")
    for name, family in families.items():
        reports = family.audit_logs(log_count, ("item-position", "position-based"))
        errors = [np.mean([(target.lift.value - family.true_lift) ** 2 for target in targets]) for targets in reports]
        widths = [np.median([target.lift.high - target.lift.low for target in targets]) for targets in reports]
        relative_lift = family.true_lift / (family.true_value - family.true_lift)
        print_row(name, f"{relative_lift:.0%}", f"{errors[0] / errors[1]:.1f}", f"{(widths[0] / widths[1]) ** 2:.1f}")


def measure_violations(families, log_count):
    print_header("Users", "True lift", "Mean estimate / true lift", "Lift covered", "Wrong sign", "Curve test alarms")
    for name, family in families.items():
        (targets,) = family.audit_logs(log_count)
        wrong_conclusion = "worse" if family.true_lift > 0 else "better"
        print_row(
            name,
            f"{family.true_lift / (family.true_value - family.true_lift):.1%}",
            f"{np.mean([target.lift.value for target in targets]) / family.true_lift:.2f}",
            sum(target.lift.low <= family.true_lift <= target.lift.high for target in targets),
            sum(target.conclusion == wrong_conclusion for target in targets),
            count_curve_alarms(targets),
        )


STUDIES = {
    "coverage": (measure_coverage, COVERAGE_FAMILIES),
    "data": (measure_data_ratio, DATA_FAMILIES),
    "violations": (measure_violations, VIOLATION_FAMILIES),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("--logs", type=int, default=200, help="the number of logs of each family")
    parser.add_argument("--family", default="", help="a regular expression that selects families by name")
    arguments = parser.parse_args()
    measure, families = STUDIES[arguments.study]
    measure({name: family for name, family in families.items() if re.search(arguments.family, name)}, arguments.logs)
