"""Time whole `decide` and `decide_batch` calls (validate, draw, serialise, write) against baselines.

    pip install gittins==2.0.1
    python benchmarks/decide.py --release PATH

PATH is a checkout of an earlier release, whose SDK is timed in the same process.

Times are CPU times, and the cases alternate in short rounds, so that a busy machine slows all of them equally.
Each gets the same scores and context, and appends its lines without buffering to a file in one temporary directory.

The files are emptied between rounds. Otherwise a virtual machine's first use of each page of memory, which can cost
several times the write itself, affects some runs and not others.
"""

import argparse
import dataclasses
import importlib
import json
import logging
import math
import os
import platform
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, BinaryIO

import gittins  # type: ignore
import numpy as np

import truedraw

CANDIDATE_COUNTS = (10, 100, 1000)
TEMPERATURE = 0.5
CONTEXT = {"country": "DE", "device": "phone"}
CALLS_PER_ROUND = 50
BATCH_SIZE = 256
FEED_CANDIDATE_COUNT = 500
FEED_SLOTS = 20
FEED_POLICIES = (
    ("PlackettLuce", {"temperature": TEMPERATURE}),
    ("PlackettLuce", {"temperature": TEMPERATURE, "epsilon": 0.05, "transform": "log"}),
    ("PlackettLuce", {"temperature": TEMPERATURE, "explore_top": 50}),
    ("PlackettLuce", {"temperature": TEMPERATURE, "epsilon": 0.05, "explore_top": 50}),
    ("PlackettLuce", {"temperature": TEMPERATURE, "explore_slots": 5}),
    ("EpsilonGreedy", {"epsilon": 0.1}),
    ("EpsilonGreedy", {"epsilon": 0.1, "explore_top": 50}),
    ("EpsilonGreedy", {"epsilon": 0.1, "explore_slots": 5}),
)
# The case, its baseline, and the minimum speed-up at each of CANDIDATE_COUNTS.
COMPARISONS = (
    ("decide, lists", "release, lists", (1, 1, 1)),
    ("decide, arrays", "release, arrays", (1, 1, 1)),
    ("decide_batch, shared candidates", "gittins", (2.5, 5, 6)),
    ("decide_batch, own candidates", "gittins", (2.5, 5, 6)),
)


@dataclasses.dataclass(frozen=True)
class Case:
    call: Callable[[Any], object]
    """Takes a request id, or a list of `BATCH_SIZE` ids if `is_batch`."""
    is_batch: bool = False


@dataclasses.dataclass
class Impression:
    request_id: str
    timestamp: str
    user_id: str
    model_version: str
    context: dict[str, str]
    item: str
    propensity: float
    candidates: list[str]
    scores: list[float]


def import_release(checkout: Path) -> ModuleType:
    """Import the SDK of `checkout` beside the current one."""

    def unload_sdk() -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == "truedraw"}

    current_modules = unload_sdk()
    sys.path.insert(0, str(checkout / "sdk"))
    release = importlib.import_module("truedraw")
    del sys.path[0]
    unload_sdk()
    sys.modules.update(current_modules)
    if not Path(str(release.__file__)).is_relative_to(checkout):
        raise SystemExit(f"--release must be a checkout with an sdk directory, got {checkout}")
    return release


def build_numpy_case(file: BinaryIO, candidates: list[str], scores: list[float]) -> Case:
    """A typical in-house logger: a numpy softmax, `rng.choice` and `json.dumps`, with no validation."""
    rng = np.random.default_rng(0)

    def decide(request_id: str) -> None:
        logits = np.asarray(scores) / TEMPERATURE
        probabilities = np.exp(logits - logits.max())
        probabilities /= probabilities.sum()
        index = rng.choice(len(candidates), p=probabilities)
        impression = Impression(
            request_id=request_id,
            timestamp=datetime.now(UTC).isoformat(),
            user_id="u-9",
            model_version="m-12",
            context=CONTEXT,
            item=candidates[index],
            propensity=float(probabilities[index]),
            candidates=candidates,
            scores=scores,
        )
        file.write((json.dumps(dataclasses.asdict(impression)) + "\n").encode())

    return Case(decide)


def build_gittins_case(file: BinaryIO, candidates: list[str], scores: list[float]) -> Case:
    state = gittins.create(bits=8, horizon=3600.0)
    arms: list[tuple[str, dict[str, float]]] = [(candidate, {}) for candidate in candidates]

    def compute_softmax(estimates: list[float], epsilon: float) -> list[float]:
        # Plain Python is faster on short lists and numpy on long ones. The baseline gets the faster of the two.
        if len(estimates) > 50:
            array = np.fromiter(estimates, float, len(estimates))
            masses = np.exp((array - array.max()) / TEMPERATURE)
            probabilities: list[float] = (masses / masses.sum()).tolist()
            return probabilities
        max_estimate = max(estimates)
        weights = [math.exp((estimate - max_estimate) / TEMPERATURE) for estimate in estimates]
        total = sum(weights)
        return [weight / total for weight in weights]

    def decide(request_id: str) -> None:
        record = gittins.decide(
            state, CONTEXT, arms, time.time(), "web-1", score=lambda *_: scores, explore=compute_softmax
        )
        file.write((gittins.log_line(record) + "\n").encode())

    return Case(decide)


class CaseFactory:
    """Builds cases that write to `directory`, and whose loggers `stack` closes."""

    def __init__(self, directory: Path, stack: ExitStack) -> None:
        self.directory = directory
        self.stack = stack

    def open_file(self, name: str) -> BinaryIO:
        return self.stack.enter_context((self.directory / name).open("ab", buffering=0))

    def build_decide_case(
        self, sdk: ModuleType, policy: Any, candidates: Any, scores: Any, full_fraction: float = 1.0, **options: Any
    ) -> Case:
        log = self._create_logger(sdk, policy, full_fraction)
        slots = options.get("slots", 1)
        features = options.get("features")
        return Case(
            lambda request_id: log.decide(
                request_id, candidates, scores, slots=slots, user_id="u-9", context=CONTEXT, features=features
            )
        )

    def build_batch_case(self, policy: Any, candidates: Any, scores: Any, **options: Any) -> Case:
        log = self._create_logger(truedraw, policy, full_fraction=1.0)
        user_ids = [f"u-{index}" for index in range(BATCH_SIZE)]
        contexts = [dict(CONTEXT) for _ in range(BATCH_SIZE)]
        call = partial(
            log.decide_batch, candidates=candidates, scores=scores, user_ids=user_ids, contexts=contexts, **options
        )
        return Case(call, is_batch=True)

    def _create_logger(self, sdk: ModuleType, policy: Any, full_fraction: float) -> Any:
        sink = sdk.FileSink(self.directory)
        log = sdk.DecisionLogger(policy, sink, surface="home", model_version="m-12", full_fraction=full_fraction)
        self.stack.callback(close_logger, log)
        return log


def close_logger(log: truedraw.DecisionLogger) -> None:
    if (stats := log.close()).failed:
        raise SystemExit(f"records were lost, so the timings are invalid: {stats}")


def build_one_slot_cases(factory: CaseFactory, release: ModuleType | None, candidate_count: int) -> dict[str, Case]:
    rng = np.random.default_rng(candidate_count)
    candidates = [f"item-{index}" for index in range(candidate_count)]
    score_rows = rng.normal(size=(BATCH_SIZE, candidate_count))
    scores = score_rows[0]
    softmax = truedraw.Softmax(TEMPERATURE)
    cases = {
        "gittins": build_gittins_case(factory.open_file("gittins"), candidates, scores.tolist()),
        "numpy and json": build_numpy_case(factory.open_file("numpy"), candidates, scores.tolist()),
    }
    for form, values in (("lists", scores.tolist()), ("arrays", scores)):
        for name, sdk in (("release", release), ("decide", truedraw)):
            if sdk is not None:
                cases[f"{name}, {form}"] = factory.build_decide_case(sdk, sdk.Softmax(TEMPERATURE), candidates, values)
    build_case = partial(factory.build_decide_case, truedraw)
    own_candidates = [[candidates[index] for index in rng.permutation(candidate_count)] for _ in range(BATCH_SIZE)]
    return cases | {
        "decide, lean": build_case(softmax, candidates, scores, full_fraction=0.0),
        "decide, integer ids": build_case(softmax, np.arange(candidate_count) + 10**6, scores),
        "decide, EpsilonGreedy": build_case(truedraw.EpsilonGreedy(0.1), candidates, scores),
        "decide, Explicit": build_case(truedraw.Explicit(), candidates, softmax.probabilities(scores)),
        "decide, Ensemble of 8": build_case(truedraw.Ensemble(truedraw.EpsilonGreedy(0)), candidates, score_rows[:8]),
        "decide_batch, shared candidates": factory.build_batch_case(softmax, candidates, score_rows),
        "decide_batch, own candidates": factory.build_batch_case(softmax, own_candidates, score_rows),
    }


def build_feed_cases(
    factory: CaseFactory, release: ModuleType | None, policy_name: str, settings: dict[str, Any]
) -> dict[str, Case]:
    rng = np.random.default_rng(0)
    candidates = [f"item-{index}" for index in range(FEED_CANDIDATE_COUNT)]
    score_rows = rng.random((BATCH_SIZE, FEED_CANDIDATE_COUNT))
    features = {f"feature_{index}": rng.random(FEED_CANDIDATE_COUNT) for index in range(5)}
    options: dict[str, Any] = {"slots": FEED_SLOTS, "features": features}
    cases = {}
    for name, sdk in (("release", release), ("decide", truedraw)):
        if sdk is not None:
            policy = getattr(sdk, policy_name)(**settings)
            cases[name] = factory.build_decide_case(sdk, policy, candidates, score_rows[0], **options)
    return cases | {"decide_batch": factory.build_batch_case(policy, candidates, score_rows, **options)}


def measure_cases(build_cases: Callable[[CaseFactory], dict[str, Case]], round_count: int) -> dict[str, float]:
    """Return each case's CPU microseconds for one decision, as the median over the rounds."""
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        cases = build_cases(CaseFactory(Path(directory), stack))
        durations: dict[str, list[float]] = {name: [] for name in cases}
        for round_index in range(round_count + 1):
            request_ids = [f"req-{round_index}-{index}" for index in range(BATCH_SIZE)]
            for name, case in cases.items():
                arguments = [request_ids] if case.is_batch else request_ids[:CALLS_PER_ROUND]
                start = time.thread_time_ns()
                for argument in arguments:
                    case.call(argument)
                duration = (time.thread_time_ns() - start) / 1000
                if round_index:  # the first round is a warm-up
                    durations[name].append(duration / (BATCH_SIZE if case.is_batch else CALLS_PER_ROUND))
            for path in Path(directory).iterdir():
                os.truncate(path, 0)
    return {name: float(np.median(values)) for name, values in durations.items()}


def print_table(header: list[str], rows: dict[str, list[str]]) -> None:
    print("\n| " + " | ".join(header) + " |")
    print("|---" * len(header) + "|")
    for name, cells in rows.items():
        print(f"| {name} | " + " | ".join(cells) + " |")


def report_one_slot(release: ModuleType | None, round_count: int) -> None:
    results = [
        measure_cases(partial(build_one_slot_cases, release=release, candidate_count=count), round_count)
        for count in CANDIDATE_COUNTS
    ]
    columns = [f"K={count:,}" for count in CANDIDATE_COUNTS]
    timings = {name: [f"{result[name]:.1f}" for result in results] for name in results[0]}
    print_table(["CPU µs for each decision", *columns], timings)
    rows = {}
    for name, baseline, minimums in COMPARISONS:
        if baseline in results[0]:
            speedups = [result[baseline] / result[name] for result in results]
            pairs = zip(speedups, minimums, strict=True)
            rows[f"{name} against {baseline}"] = [f"{speedup:.2f}x ({minimum}x)" for speedup, minimum in pairs]
    print_table(["Speed-up (minimum)", *columns], rows)


def report_feeds(release: ModuleType | None, round_count: int) -> None:
    rows = {}
    for policy_name, settings in FEED_POLICIES:
        build_cases = partial(build_feed_cases, release=release, policy_name=policy_name, settings=settings)
        result = measure_cases(build_cases, round_count)
        arguments = ", ".join(f"{name}={value!r}" for name, value in settings.items() if name != "temperature")
        rows[f"{policy_name}({arguments})"] = [f"{duration:.0f}" for duration in result.values()]
    print_table([f"CPU µs, {FEED_SLOTS} slots of {FEED_CANDIDATE_COUNT}, five features", *result], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--release", type=Path, metavar="PATH", help="a checkout of an earlier release")
    parser.add_argument("--rounds", type=int, default=100, help="rounds of one-slot cases; feeds get a tenth as many")
    parser.add_argument("--only", choices=["one-slot", "feeds"])
    options = parser.parse_args()
    # FileSink warns each time that a round's files are emptied.
    logging.getLogger("truedraw").disabled = True
    release = None if options.release is None else import_release(options.release.resolve())
    print(f"Python {platform.python_version()}, numpy {np.__version__}, {platform.machine()}")
    if options.only != "feeds":
        report_one_slot(release, options.rounds)
    if options.only != "one-slot":
        report_feeds(release, max(1, options.rounds // 10))


if __name__ == "__main__":
    main()
