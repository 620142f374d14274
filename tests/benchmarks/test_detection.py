"""The detection study, small and seeded."""

import pytest

from benchmarks.detection import (
    VALIDITY_CODES,
    format_false_alarm_table,
    format_fault_table,
    iter_fault_trials,
    run_valid_trial,
)
from benchmarks.detection_scenarios import LAYOUT_PROBABILITIES, sample_scenario
from benchmarks.faults import FAULTS


def test_no_validity_check_fails_a_valid_log():
    trials = [run_valid_trial(seed, 3_000) for seed in range(40)]
    assert {"propensity-mismatch", "lost-records", "reward-join"} <= VALIDITY_CODES
    assert {trial.layout for trial in trials} == set(LAYOUT_PROBABILITIES)
    assert [trial.messages for trial in trials if VALIDITY_CODES & set(trial.failed_codes)] == []
    assert list(format_false_alarm_table(trials))[-1].endswith("failed 0/40 valid logs.")


def test_slates_that_are_fixed_for_few_users_do_not_look_like_conditional_propensities():
    trial = run_valid_trial(176)
    assert sample_scenario(176).has_per_user_draws
    assert trial.failed_codes == []


def iter_full_record_trials(fault):
    """Yield trials of `fault` on full records with enough rewards and independent draws for 8,000 decisions."""
    for seed in range(500):
        scenario = sample_scenario(seed, 8_000)
        has_enough_data = (
            scenario.world.click_rate > 0.05 and scenario.world.catalogue < 1_000 and not scenario.has_per_user_draws
        )
        if scenario.layout == "full" and has_enough_data:
            yield from iter_fault_trials(seed, 8_000, [fault])


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.inject.__name__)
def test_each_fault_is_detected_and_diagnosed(fault):
    # A fault that only warns must exceed the sampling error, so it needs a log with enough events.
    trial = next(
        trial
        for trial in iter_full_record_trials(fault)
        if not fault.warning_code or "effective-sample-size" not in trial.warned_codes
    )
    assert (trial.is_detected, trial.is_diagnosed) == (True, True), trial.messages
    assert fault.is_corrected or fault.warning_code in trial.warned_codes or not trial.has_estimate
    assert f"| {fault.name} | {abs(trial.bias):.0%} | 1/1 | 1/1 |  |" in format_fault_table([trial])
