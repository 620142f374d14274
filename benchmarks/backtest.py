"""Measure the backtest's false alarm and detection rates: python -m benchmarks.backtest [--logs N] [CASE]...

Each run draws a new A/B test. A fault drops a fraction of one arm's rewards before they are logged, or passes the
wrong model's scores to the backtest. No check of a single log can detect either.
"""

import zlib
from dataclasses import dataclass, field, replace

import numpy as np

from benchmarks.experiment_logs import build_decision_table, build_reward_table, build_score_table
from benchmarks.populations import POPULATION_SIZE, Population, replace_scores
from benchmarks.tables import run_study_command
from truedraw import EpsilonGreedy, PlackettLuce, Softmax
from truedraw_audit import backtest
from truedraw_audit.simulation import World

CONTROL_POLICY = Softmax(1.0)
TREATMENT_POLICY = Softmax(0.7)
FREQUENT_CLICKS = {"click_rate": 0.4, "candidates": 4}
# Keeps the treatment's request ids and user ids distinct from the control's.
TREATMENT_FIRST_ID = 10**7


@dataclass(frozen=True)
class Case:
    # Part of the random seed, so renaming changes the results.
    name: str
    rows_per_arm: int = 10_000
    control: object = CONTROL_POLICY
    treatment: object = TREATMENT_POLICY
    world_options: dict = field(default_factory=dict)
    slots: int = 1
    # The fraction of each arm's rewards that is dropped before logging.
    control_loss: float = 0.0
    treatment_loss: float = 0.0
    wrong_scores: bool = False
    # The treatment's scores are `blend * new_scores + (1 - blend) * old_scores`.
    blend: float = 1.0

    @property
    def has_fault(self):
        return bool(self.control_loss or self.treatment_loss or self.wrong_scores)


CASES = [
    Case("Sound: clicks"),
    Case("Sound: rare clicks, heavy weights", control=EpsilonGreedy(0.3), world_options={"click_rate": 0.03}),
    Case("Sound: revenue, repeat users", world_options={"reward": "revenue", "users": 4_000}),
    Case("Sound: 3 slots", rows_per_arm=5_000, control=PlackettLuce(1.5), treatment=PlackettLuce(1.0), slots=3),
    Case("Sound: small lift", rows_per_arm=20_000, treatment=CONTROL_POLICY, blend=0.2, world_options=FREQUENT_CLICKS),
    Case("Treatment loses 10% of rewards", treatment_loss=0.1),
    Case("Treatment loses 15% of rewards", treatment_loss=0.15),
    Case("Treatment loses 25% of rewards", treatment_loss=0.25),
    Case("Control loses 15% of rewards", control_loss=0.15),
    Case("Scores of the old model", wrong_scores=True),
    Case(
        "Small lift, reversed by a loss of 5%",
        rows_per_arm=20_000,
        treatment=CONTROL_POLICY,
        blend=0.2,
        world_options=FREQUENT_CLICKS,
        treatment_loss=0.05,
    ),
]


def drop_rewards(log, fraction, rng):
    return replace(log, rewards=log.rewards * (rng.random(log.rewards.shape) >= fraction))


def run_backtest(control_log, treatment_log, scores):
    decisions = []
    rewards = []
    for log, model_version, first_id in ((control_log, "A", 0), (treatment_log, "B", TREATMENT_FIRST_ID)):
        table = build_decision_table(log, first_id)
        decisions.append(table.append_column("model_version", [[model_version] * len(table)]))
        rewards.append(build_reward_table(log, first_id))
    return backtest(
        decisions,
        control={"model_version": "A"},
        treatment={"model_version": "B"},
        rewards=rewards,
        scores=build_score_table(control_log, scores),
        workers=1,
    )


def run_study(case, log_count, seed):
    """Return the table cells of `case`, by column name."""
    seed = zlib.crc32(f"{seed} {case.name}".encode())
    rng = np.random.default_rng(seed)
    world = World(seed, n=POPULATION_SIZE, **{"click_rate": 0.1} | case.world_options)
    new_scores = case.blend * world.new_scores + (1 - case.blend) * world.old_scores
    world = replace_scores(world, old_scores=world.old_scores, new_scores=new_scores)
    treatment_world = replace_scores(world, old_scores=new_scores, new_scores=new_scores)
    control = Population(world, case.control, case.treatment, slots=case.slots)
    treatment = Population(treatment_world, case.treatment, case.treatment, slots=case.slots)
    scores = world.old_scores if case.wrong_scores else world.new_scores

    results = []
    for run_index in range(log_count // 4 if case.has_fault else log_count):
        control_log = control.sample_log(case.rows_per_arm, [seed, run_index, 0])
        control_log = drop_rewards(control_log, case.control_loss, rng)
        treatment_log = treatment.sample_log(case.rows_per_arm, [seed, run_index, 1])
        treatment_log = drop_rewards(treatment_log, case.treatment_loss, rng)
        results.append(run_backtest(control_log, treatment_log, scores))

    expected_estimate = world.value(case.treatment, scores, slots=case.slots) * (1 - case.control_loss)
    true_error = expected_estimate / (control.true_value * (1 - case.treatment_loss)) - 1
    control_value = control.true_value - control.true_lift
    true_lift = control.true_value * (1 - case.treatment_loss) / (control_value * (1 - case.control_loss)) - 1
    completed = [result for result in results if result.outcome]
    naive_alarms = [abs(result.gap.value) > 0.05 * result.treatment.mean_reward.value for result in completed]
    return {
        "Case": case.name,
        "True lift": f"{true_lift:+.0%}",
        "True error": f"{true_error:+.0%}" if true_error else "0",
        "Runs": f"{len(results):,}",
        "Alarms": f"{np.mean([result.outcome == 'disagrees' for result in results]):.1%}",
        "Agrees": f"{np.mean([result.outcome == 'agrees' for result in results]):.1%}",
        "Logs rejected": f"{1 - len(completed) / len(results):.1%}",
        "Reported detectable error": f"{np.median([result.detectable_error for result in completed]):.0%}",
        "5% rule alone": f"{np.mean(naive_alarms):.0%}",
    }


def main():
    run_study_command(
        __doc__,
        CASES,
        run_study,
        log_count=400,
        seed=1,
        logs_help="runs of a valid case; a faulty case gets a quarter as many",
    )


if __name__ == "__main__":
    main()
