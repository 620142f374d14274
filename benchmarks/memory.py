"""Measure the peak memory of audits under `--memory 500MB`, on logs in which a few rows or fields are unusual.

python benchmarks/memory.py
"""

import gzip
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson
from processes import measure_audit_command, run_in_subprocess

ROW_COUNT = 200_000
BUDGET = "500MB"


@dataclass(frozen=True)
class Case:
    title: str
    # From the index of a decision to the fields that replace its own.
    get_changes: Callable[[int], dict[str, Any]] | None = None
    # The numbers of candidates and slots of one more decision.
    extra_shape: tuple[int, int] | None = None
    is_compressed: bool = False


CASES = [
    Case("10 candidates, one slot"),
    Case("and one record of 100 slots", extra_shape=(120, 100)),
    Case("and one record of 300,000 candidates", extra_shape=(300_000, 1)),
    # Just within the limit on one decision.
    Case("and one record of 34,000 candidates and 100 slots", extra_shape=(34_000, 100)),
    Case("a distinct context key in each row", lambda index: {"context": {f"key-{index}": 1}}),
    Case("100,000 producers", lambda index: {"producer": f"host-{index // 2}", "seq": index % 2}),
    Case("4 KB of repetitive context, in gzip", lambda _: {"context": {"text": "x" * 4_000}}, is_compressed=True),
]


def write_logs(directory: Path) -> None:
    from truedraw import PlackettLuce
    from truedraw_audit.simulation import World

    policy = PlackettLuce(1.0)
    *records, _close = World(5, n=ROW_COUNT, catalogue=300, users=ROW_COUNT // 8).serve(policy).records()
    for case_index, case in enumerate(CASES):
        path = directory / str(case_index)
        with gzip.open(path, "wb", compresslevel=1) if case.is_compressed else path.open("wb") as file:
            for index, record in enumerate(records):
                changes = case.get_changes(index) if case.get_changes and index < ROW_COUNT else {}
                file.write(orjson.dumps(record | changes) + b"\n")
            if case.extra_shape:
                candidate_count, slot_count = case.extra_shape
                log = World(6, n=1, candidates=candidate_count).serve(policy, slots=slot_count)
                file.writelines(orjson.dumps(record) + b"\n" for record in log.records())


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        run_in_subprocess(write_logs, Path(directory))
        print("| Log | CPU time | Peak memory |\n|---|---|---|")
        for index, case in enumerate(CASES):
            result = measure_audit_command(Path(directory, str(index)), "--target=uniform", f"--memory={BUDGET}")
            print(f"| {case.title} | {result.cpu_seconds:.1f} s | {result.peak_mb:,.0f} MB |", flush=True)


if __name__ == "__main__":
    main()
