"""Compare planned power with simulated power: python -m benchmarks.planner [--logs N] [CASE]...

For each case, `plan` reads one log of the current policy and sizes a log to detect the target's true lift. New logs of
that size are drawn under the candidate policy and audited. Power is the fraction of audits that conclude "better".
"""

import zlib
from dataclasses import dataclass, field

import numpy as np

from benchmarks.experiment_logs import build_decision_table, build_reward_table, build_score_table
from benchmarks.populations import POPULATION_SIZE, Population, replace_scores
from benchmarks.tables import run_study_command
from truedraw import EpsilonGreedy, PlackettLuce, Softmax
from truedraw_audit import PolicyTarget, audit, plan
from truedraw_audit.simulation import World

GREEDY = EpsilonGreedy(0)
PLANNING_ROW_COUNT = 20_000


@dataclass(frozen=True)
class Case:
    # Part of the random seed, so renaming changes the results.
    name: str
    candidate_policy: object
    target_policy: object = GREEDY
    current_policy: object = GREEDY
    # The target's scores are `blend * new_scores + (1 - blend) * old_scores`.
    blend: float = 1.0
    world_options: dict = field(default_factory=dict)
    slots: int = 1
    weighting: str | None = None


CASES = [
    Case("Epsilon 0.2", EpsilonGreedy(0.2)),
    Case("Epsilon 0.05", EpsilonGreedy(0.05)),
    Case("Temperature 0.9", Softmax(0.9, 0.01)),
    Case("A target close to today's", EpsilonGreedy(0.2), blend=0.25),
    Case("A target very close to today's", Softmax(0.3, 0.01), blend=0.1),
    Case("A softmax target, today softmax", Softmax(2.0), Softmax(0.8), Softmax(1.0), blend=0.5),
    Case("Today epsilon 0.5, unchanged", EpsilonGreedy(0.5), EpsilonGreedy(0.5), EpsilonGreedy(0.5)),
    Case("Rare clicks, 1%", Softmax(0.9, 0.01), world_options={"click_rate": 0.01}),
    Case("Revenue", Softmax(0.9, 0.01), world_options={"reward": "revenue"}),
    Case("Repeat users", Softmax(0.9, 0.01), blend=0.4, world_options={"users": 4_000}),
    Case("3 slots, prefix", PlackettLuce(1.0, 0.01), world_options={"candidates": 8}, slots=3, weighting="prefix"),
    Case(
        "3 slots, item-position",
        EpsilonGreedy(0.3),
        world_options={"candidates": 8},
        slots=3,
        weighting="item-position",
    ),
    Case(
        "3 slots, position-based",
        PlackettLuce(1.0, 0.01),
        world_options={"candidates": 8},
        slots=3,
        weighting="position-based",
    ),
]


def format_cost(setting, true_cost):
    if setting.today:
        return ""
    planned_cost = f"{setting.cost.value:.1%}" if setting.cost else f"at most {setting.worst_cost:.1%}"
    return f"{planned_cost} / {true_cost:.1%}"


def run_study(case, log_count, seed):
    """Return the table cells of `case`, by column name."""
    seed = zlib.crc32(f"{seed} {case.name}".encode())
    world = World(seed, n=POPULATION_SIZE, **{"click_rate": 0.1} | case.world_options)
    target_scores = case.blend * world.new_scores + (1 - case.blend) * world.old_scores
    blended_world = replace_scores(world, old_scores=world.old_scores, new_scores=target_scores)
    current = Population(blended_world, case.current_policy, case.target_policy, slots=case.slots)
    future = Population(blended_world, case.candidate_policy, case.target_policy, slots=case.slots)

    def run_command(command, log, **options):
        target = PolicyTarget(case.target_policy, build_score_table(log, target_scores), "target")
        options |= {"rewards": build_reward_table(log), "weighting": case.weighting, "workers": 1}
        return command(build_decision_table(log), target, **options)

    planning_log = current.sample_log(PLANNING_ROW_COUNT, [seed])
    setting = run_command(plan, planning_log, lift=current.true_lift, settings=[case.candidate_policy]).settings[-1]
    baseline = None if case.candidate_policy == case.current_policy else case.current_policy
    reports = [
        run_command(audit, future.sample_log(setting.decisions, [seed, log_index + 1]), baseline=baseline)
        for log_index in range(log_count)
    ]
    power = np.mean([report.targets[0].conclusion == "better" for report in reports])
    observed_ess = np.median([report.targets[0].weights.ess / report.log.rows for report in reports])
    current_value = current.true_value - current.true_lift
    true_cost = 1 - world.value(case.candidate_policy, slots=case.slots) / current_value
    return {
        "Case": case.name,
        "True lift": f"{current.true_lift / current_value:+.0%}",
        "Decisions planned": f"{setting.decisions:,}",
        "Power": f"{power:.0%}",
        "ESS, planned / observed": f"{setting.ess_share:.1%} / {observed_ess:.1%}",
        "Cost, planned / true": format_cost(setting, true_cost),
    }


def main():
    run_study_command(__doc__, CASES, run_study, log_count=300, seed=1)


if __name__ == "__main__":
    main()
