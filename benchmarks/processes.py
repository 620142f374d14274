"""Run a command in a child process, and measure its time and peak memory."""

import json
import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

TRUEDRAW_EXECUTABLE = str(Path(sys.executable).with_name("truedraw"))


@dataclass(frozen=True)
class Measurement:
    seconds: float
    cpu_seconds: float
    peak_mb: float
    output: str


def measure_command(*command: object) -> Measurement:
    """Run `command`. Exit status 1 is accepted, since an audit returns it for a log that fails a check."""
    arguments = list(map(str, command))
    start_time = time.perf_counter()
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, wait_status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start_time
    exit_status = os.waitstatus_to_exitcode(wait_status)
    if exit_status not in (0, 1) or not output:
        sys.exit(f"command failed with exit status {exit_status}: {' '.join(arguments)}")
    return Measurement(
        seconds=seconds, cpu_seconds=usage.ru_utime + usage.ru_stime, peak_mb=usage.ru_maxrss / 1_000, output=output
    )


def validate_result(result_json: str) -> None:
    """Exit if a result or one of its targets failed, because a failed run has other passes than a valid one."""
    result = json.loads(result_json)
    if "fail" in (result["verdict"], *(target["verdict"] for target in result.get("targets", ()))):
        sys.exit(f"the timed run failed: {result['summary']}")


def measure_truedraw_command(command: str, *arguments: object, checkout: Path | None = None) -> Measurement:
    """Run a command of `truedraw` with JSON output, and exit if it fails a check.

    With `checkout`, that directory's code runs instead of the installed code.
    """
    environment = ("env", f"PYTHONPATH={checkout / 'sdk'}:{checkout / 'auditor'}") if checkout else ()
    result = measure_command(*environment, TRUEDRAW_EXECUTABLE, command, *arguments, "--format", "json")
    validate_result(result.output)
    return result


measure_audit_command = partial(measure_truedraw_command, "audit")


def run_in_subprocess(function: Callable[..., object], *arguments: object) -> None:
    """Call `function` in a child process, so that later children don't inherit its peak memory in `ru_maxrss`."""
    process = multiprocessing.Process(target=function, args=arguments)
    process.start()
    process.join()
    if process.exitcode:
        sys.exit(f"{function.__name__} failed with exit status {process.exitcode}")
