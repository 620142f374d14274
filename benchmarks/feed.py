"""Time the audit of a feed with and without three greedy targets: python -m benchmarks.feed [--requests N]"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.processes import measure_audit_command, run_in_subprocess
from benchmarks.scaling_inputs import write_feed

MODEL_NOISES = (0.5, 1.0, 2.0)


def write_inputs(input_directory, request_count):
    world = write_feed(input_directory, request_count, click_rate=0.02)
    for noise in MODEL_NOISES:
        replace(world, new_noise=noise).write_scores(input_directory / f"{noise}.parquet")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=20_000)
    with tempfile.TemporaryDirectory() as directory_name:
        input_directory = Path(directory_name)
        run_in_subprocess(write_inputs, input_directory, parser.parse_args().requests)
        targets = [f"--target=greedy:scores={input_directory}/{noise}.parquet" for noise in MODEL_NOISES]
        weighting = ["--weighting=position-based", f"--examination={input_directory}/curve.csv"]
        print("| Audit | CPU seconds | Peak MB |\n|---|---|---|")
        for name, arguments in {"no target": [], "three greedy targets": [*targets, *weighting]}.items():
            log_path = input_directory / "log"
            measurement = measure_audit_command(log_path, "--workers=1", *arguments)
            print(f"| {name} | {measurement.cpu_seconds:.1f} | {measurement.peak_mb:.0f} |", flush=True)


if __name__ == "__main__":
    main()
