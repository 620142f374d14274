"""The demo: simulated traffic logged through the SDK, then audited with correct and with incorrect propensities."""

import csv
import itertools
from dataclasses import dataclass
from datetime import UTC, timedelta
from pathlib import Path

import numpy as np
import orjson

from truedraw import DecisionLogger, EpsilonGreedy, FileSink, Softmax
from truedraw.policies.reductions import Floats
from truedraw_audit.commands.audit import audit
from truedraw_audit.core.errors import AuditError
from truedraw_audit.reports import Report
from truedraw_audit.simulation.slates import Indices
from truedraw_audit.simulation.world import World

_DIRECTORY_NAME = "truedraw-demo"
_DECISION_COUNT = 20_000
_REWARD_DELAY = timedelta(seconds=20)
# The scores are click rates, so the policy takes their logarithm.
_LOGGING_POLICY = Softmax(1.0, transform="log")
# The targets and the baseline are all greedy, so no lift comes from exploring less.
_GREEDY = EpsilonGreedy(0.0)
_BASELINE_SPEC = "production=greedy"
# The target "cheap-first" divides the new model's scores by the price raised to this power.
_PRICE_EXPONENT = 0.75
_SCORES_FILE_NAMES = {"new-model": "new-scores.jsonl", "cheap-first": "cheap-scores.jsonl"}


@dataclass(frozen=True)
class DemoAudit:
    """One audit, and the arguments of the `truedraw` command that repeats it."""

    report: Report
    arguments: list[str]


@dataclass(frozen=True)
class Demo:
    directory: Path
    # The true relative lift over the baseline, by target name and then by metric name.
    true_lifts: dict[str, dict[str, float]]
    # The true clicks per decision of the target "new-model".
    true_value: float
    valid: DemoAudit
    # The audit of the same log with each propensity replaced by the item's score.
    broken: DemoAudit
    # The IPS estimate of `true_value` from the broken log.
    unaudited_value: float


def run_demo(output_directory: Path | None = None, seed: int = 0) -> Demo:
    """Write the logs, the revenue events and the targets' scores to an empty directory, and audit them.

    Args:
        output_directory: Used if it is new or empty. Otherwise a new directory is created inside it, or, if it is
            None, inside the working directory.
        seed: The seed of the simulated traffic.

    Raises:
        AuditError: The files can't be written.
    """
    world = World(seed, n=_DECISION_COUNT, candidates=5, catalogue=24, click_rate=0.15, old_noise=2.5)
    prices = np.random.default_rng(seed).lognormal(3, 0.7, world.click_rates.shape).round(2)
    logging_scores = _to_click_rates(world.old_scores)
    new_scores = _to_click_rates(world.new_scores)
    scores_by_target = {"new-model": new_scores, "cheap-first": new_scores / prices**_PRICE_EXPONENT}
    try:
        directory = _create_empty_directory(output_directory)
        chosen = _serve_requests(world, logging_scores, directory / "logs")
        _write_broken_log(directory / "logs", directory / "broken-logs")
        _write_revenue(world, chosen, prices, directory / "revenue.csv")
        for name, scores in scores_by_target.items():
            world.write_scores(directory / _SCORES_FILE_NAMES[name], scores)
    except OSError as error:
        path = error.filename or "the demo's files"
        raise AuditError(f"can't write {path}: {error.strerror}; choose another --out") from None

    target_specs = [f"{name}=greedy:scores={directory / file_name}" for name, file_name in _SCORES_FILE_NAMES.items()]
    metric_specs = ["click", f"revenue:guardrail=2%,path={directory / 'revenue.csv'}"]
    incorrect_weights = np.take_along_axis(_GREEDY.probabilities(new_scores) / logging_scores, chosen, axis=1)
    return Demo(
        directory=directory,
        true_lifts={
            name: _compute_true_lifts(world, prices, scores, baseline_scores=logging_scores)
            for name, scores in scores_by_target.items()
        },
        true_value=world.value(_GREEDY, new_scores),
        valid=_run_audit(directory / "logs", target_specs, metric_specs),
        broken=_run_audit(directory / "broken-logs", target_specs[:1], metric_specs[:1]),
        unaudited_value=float(np.mean(incorrect_weights * world.draw_rewards(chosen))),
    )


def _compute_true_lifts(world: World, prices: Floats, scores: Floats, *, baseline_scores: Floats) -> dict[str, float]:
    """Return each metric's relative lift of greedy on `scores` over greedy on `baseline_scores`, both (n, K)."""
    target_probabilities = _GREEDY.probabilities(scores)
    baseline_probabilities = _GREEDY.probabilities(baseline_scores)
    expected_rewards = {"click": world.click_rates, "revenue": world.click_rates * prices}
    return {
        name: float((target_probabilities * rewards).sum() / (baseline_probabilities * rewards).sum() - 1)
        for name, rewards in expected_rewards.items()
    }


def _run_audit(log_directory: Path, target_specs: list[str], metric_specs: list[str]) -> DemoAudit:
    report = audit(str(log_directory), targets=target_specs, baseline=_BASELINE_SPEC, metrics=metric_specs)
    arguments = ["audit", str(log_directory), "--baseline", _BASELINE_SPEC]
    for flag, specs in ("--target", target_specs), ("--metric", metric_specs):
        for spec in specs:
            arguments += [flag, spec]
    return DemoAudit(report, arguments)


def _to_click_rates(scores: Floats) -> Floats:
    click_rates: Floats = 1 / (1 + np.exp(3.2 - 0.7 * scores))
    return click_rates


def _create_empty_directory(output_directory: Path | None) -> Path:
    if output_directory is not None:
        output_directory.mkdir(parents=True, exist_ok=True)
        if not any(output_directory.iterdir()):
            return output_directory
    for attempt in itertools.count(1):
        name = _DIRECTORY_NAME if attempt == 1 else f"{_DIRECTORY_NAME}-{attempt}"
        directory = (output_directory or Path()) / name
        try:
            directory.mkdir()
        except FileExistsError:
            continue
        break
    return directory


def _serve_requests(world: World, scores: Floats, log_directory: Path) -> Indices:
    """Log a decision for each request, then the clicks. Return the (n, 1) indices of the chosen candidates."""
    timestamps = [timestamp.replace(tzinfo=UTC) for timestamp in world.times.tolist()]
    chosen = np.empty((world.n, 1), dtype=np.intp)
    sink = FileSink(log_directory)
    salt = f"demo-{world.seed}"
    with DecisionLogger(_LOGGING_POLICY, sink, surface="home", model_version="m-1", salt=salt) as logger:
        for index, candidates in enumerate(world.candidate_ids.tolist()):
            context = {"country": world.countries[index]}
            decision = logger.decide(
                world.request_ids[index], candidates, scores[index], context=context, timestamp=timestamps[index]
            )
            chosen[index] = candidates.index(decision.item)
        for index in np.flatnonzero(world.draw_rewards(chosen)).tolist():
            item = world.candidate_ids[index, chosen[index, 0]]
            timestamp = timestamps[index] + _REWARD_DELAY
            logger.reward(world.request_ids[index], 1.0, item=item, name="click", timestamp=timestamp)
    if logger.stats().failed:
        raise AuditError(f"can't write all of the log to {log_directory}; choose another --out")
    return chosen


def _write_revenue(world: World, chosen: Indices, prices: Floats, path: Path) -> None:
    """Write the price of each clicked item. With a second reward in the log, every audit would have to name one."""
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["request_id", "item_id", "timestamp", "value"])
        for index in np.flatnonzero(world.draw_rewards(chosen)).tolist():
            cell = index, chosen[index, 0]
            timestamp = world.times[index].item().replace(tzinfo=UTC) + _REWARD_DELAY
            writer.writerow([world.request_ids[index], world.candidate_ids[cell], timestamp.isoformat(), prices[cell]])


def _write_broken_log(log_directory: Path, output_directory: Path) -> None:
    """Copy the log, replacing each propensity with the chosen item's score."""
    output_directory.mkdir()
    with (output_directory / "log.jsonl").open("wb") as file:
        for path in sorted(log_directory.iterdir()):
            for record in map(orjson.loads, path.read_bytes().splitlines()):
                if record["type"] == "decision":
                    chosen_index = record["candidates"].index(record["items"][0])
                    record["propensities"] = [record["scores"][chosen_index]]
                file.write(orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE))
