"""Measure how often the audit fails a valid log, and how often it detects and diagnoses a fault.

python -m benchmarks.detection [--seed 0] [--valid-logs 1000] [--scenarios 100] [--workers 1] [FAULT ...]
"""

import argparse
import json
import math
import zlib
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.detection_logs import ScenarioLog
from benchmarks.detection_scenarios import sample_scenario
from benchmarks.faults import FAULTS
from benchmarks.tables import format_header, format_row
from truedraw_audit.checks import CHECKS

MIN_BIAS = 0.1
VALIDITY_CODES = {code for code, check in CHECKS.items() if check.category == CHECKS["invalid-propensity"].category}
# Propensities that are too high appear as missing support. A failure for too few events withholds the estimate too,
# but does not count as a detection.
DETECTION_CODES = VALIDITY_CODES | {"coverage"}


@dataclass(frozen=True)
class Trial:
    seed: int
    layout: str
    failed_codes: list[str]
    warned_codes: list[str]
    has_estimate: bool
    # The conclusion and the relative lift.
    result: str
    # One for each warning or failure.
    messages: list[str]
    fault: str | None = None
    is_detectable: bool = True
    bias: float = 0.0
    is_detected: bool = False
    is_diagnosed: bool = False
    # For a missed fault: the size of the log, and the result of the same scenario without the fault.
    size: str = ""
    valid_result: str = ""


def _format_result(report):
    (target,) = report.targets
    if target.lift is None:
        return "no estimate"
    value, low, high = (
        100 * lift / report.log.mean_reward for lift in (target.lift.value, target.lift.low, target.lift.high)
    )
    return f"`{target.conclusion}`, {value:+.0f}% ({low:.0f} to {high:.0f})"


def _format_size(log):
    scenario = log.scenario
    draw_count = len(np.unique(scenario.source_indices[scenario.exported_mask]))
    reward_count = np.count_nonzero(log.rewards[scenario.exported_mask])
    return f"{draw_count:,} / {reward_count:,} / {len(scenario.producer_names)}"


def _run_trial(log, fault=None, valid_log=None):
    report = log.run_audit()
    (target,) = report.targets
    findings = [finding for finding in [*report.findings, *target.findings] if finding.status in ("warn", "fail")]
    trial = Trial(
        seed=log.scenario.world.seed,
        layout=log.scenario.layout,
        failed_codes=sorted({finding.code for finding in findings if finding.status == "fail"}),
        warned_codes=sorted({finding.code for finding in findings if finding.status == "warn"}),
        has_estimate=bool(target.estimates),
        result=_format_result(report),
        messages=[f"{finding.status} {finding.code} ({finding.cause}): {finding.message}" for finding in findings],
    )
    if fault is None:
        return trial
    if fault.is_corrected:
        has_same_mean = math.isclose(report.log.mean_reward, valid_log.run_audit().log.mean_reward)
        detections = [finding for finding in findings if has_same_mean and finding.code == "duplicates"]
    else:
        detections = [finding for finding in findings if finding.status == "fail" and finding.code in DETECTION_CODES]
        detections += [finding for finding in findings if finding.code == fault.warning_code]
    is_detectable = log.scenario.layout not in fault.undetectable_layouts
    if is_detectable and not detections:
        trial = replace(trial, size=_format_size(log), valid_result=_format_result(valid_log.run_audit()))
    return replace(
        trial,
        fault=fault.name,
        is_detectable=is_detectable,
        bias=log.compute_bias(),
        is_detected=bool(detections),
        # The report's next step is about the first failure.
        is_diagnosed=bool(detections) and detections[0].cause in fault.causes,
    )


def run_valid_trial(seed, decision_count=None):
    return _run_trial(ScenarioLog.from_scenario(sample_scenario(seed, decision_count)))


def iter_fault_trials(seed, decision_count=100_000, faults=FAULTS):
    """Yield a trial for each of `faults` that applies to the scenario and biases IPS by at least `MIN_BIAS`.

    A fault affects all requests, one model release, or a quarter of the producers.
    """
    scenario = sample_scenario(seed, decision_count)
    valid_log = ScenarioLog.from_scenario(scenario)
    request_masks = [
        np.ones(scenario.world.n, dtype=bool),
        scenario.new_release_mask,
        scenario.producer_indices % scenario.producer_count < max(1, scenario.producer_count // 4),
    ]
    for fault in faults:
        if fault.applies_to(scenario):
            rng = scenario.create_rng(zlib.crc32(fault.name.encode()))
            log = fault.inject(valid_log, request_masks[rng.choice(3, p=[0.5, 0.3, 0.2])], rng)
            if abs(log.compute_bias()) >= MIN_BIAS:
                yield _run_trial(log, fault, valid_log)


def list_fault_trials(seed, name_filters):
    """Return the trials of the faults whose names contain one of `name_filters`, or of all if that is empty."""
    faults = [fault for fault in FAULTS if any(text in fault.name for text in name_filters or [""])]
    return list(iter_fault_trials(seed, faults=faults))


def _format_ratio(flags):
    return f"{sum(flags)}/{len(flags)}" if flags else ""


def _format_median_bias(trials):
    return f"{np.median([abs(trial.bias) for trial in trials]):.0%}"


def format_false_alarm_table(trials):
    failure_counts = Counter(code for trial in trials for code in trial.failed_codes)
    warning_counts = Counter(code for trial in trials for code in trial.warned_codes)
    yield format_header(["Check", "Fails", "Warns"])
    for code in CHECKS:
        if failure_counts[code] or warning_counts[code]:
            yield f"| `{code}` | {failure_counts[code] / len(trials):.1%} | {warning_counts[code] / len(trials):.1%} |"
    false_alarms = [bool(VALIDITY_CODES.intersection(trial.failed_codes)) for trial in trials]
    yield f"\nA validity check failed {_format_ratio(false_alarms)} valid logs."


def _format_fault_row(name, trials):
    return format_row(
        [
            name,
            _format_median_bias(trials),
            _format_ratio([trial.is_detected for trial in trials if trial.layout == "full"]),
            _format_ratio([trial.is_diagnosed for trial in trials if trial.layout == "full"]),
            _format_ratio([trial.is_detected for trial in trials if trial.layout != "full"]),
        ]
    )


def format_fault_table(trials):
    yield format_header(["Fault", "Median bias", "Full: detected", "Full: diagnosed", "Mixed, lean or flat: detected"])
    detectable_trials = [trial for trial in trials if trial.is_detectable]
    for fault in FAULTS:
        if fault_trials := [trial for trial in detectable_trials if trial.fault == fault.name]:
            yield _format_fault_row(fault.name, fault_trials)
    if detectable_trials:
        yield _format_fault_row("All", detectable_trials)
    yield ""
    yield format_header(["Missed fault", "Seed", "Layout", "Draws / rewards / hosts", "Result", "Without the fault"])
    for trial in sorted(detectable_trials, key=lambda trial: trial.fault):
        if not trial.is_detected:
            yield format_row([trial.fault, str(trial.seed), trial.layout, trial.size, trial.result, trial.valid_result])
    yield ""
    yield format_header(["Undetectable fault", "Median bias", "Detected"])
    for fault in FAULTS:
        if fault_trials := [trial for trial in trials if trial.fault == fault.name and not trial.is_detectable]:
            detected_ratio = _format_ratio([trial.is_detected for trial in fault_trials])
            yield format_row([fault.name, _format_median_bias(fault_trials), detected_ratio])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="FAULT", help="only the faults whose names contain one of these")
    parser.add_argument("--workers", type=int, default=1, help="number of processes")
    parser.add_argument("--seed", type=int, default=0, help="seed of the first scenario; later ones count up from it")
    parser.add_argument("--valid-logs", type=int, default=1000, help="number of valid logs")
    parser.add_argument("--scenarios", type=int, default=100, help="number of scenarios to inject each fault into")
    parser.add_argument("--trials", type=Path, help="JSON Lines file to append each trial's findings to")
    arguments = parser.parse_args()

    def record_trial(trial):
        if arguments.trials:
            with arguments.trials.open("a") as file:
                print(json.dumps(asdict(trial)), file=file)
        return trial

    with ProcessPoolExecutor(arguments.workers) as executor:
        if seeds := range(arguments.seed, arguments.seed + arguments.valid_logs):
            trials = list(map(record_trial, executor.map(run_valid_trial, seeds)))
            print(*format_false_alarm_table(trials), sep="\n", flush=True)
        if seeds := range(arguments.seed, arguments.seed + arguments.scenarios):
            trial_lists = executor.map(partial(list_fault_trials, name_filters=arguments.names), seeds)
            trials = [record_trial(trial) for trial_list in trial_lists for trial in trial_list]
            print("", *format_fault_table(trials), sep="\n")


if __name__ == "__main__":
    main()
