import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

SCHEMAS = Path(__file__).parents[3] / "schemas"


@pytest.fixture
def run_command(tmp_path):
    """A function that runs `truedraw` in a subprocess."""

    def run(*arguments, python_flags=(), **run_options):
        command_line = [sys.executable, *python_flags, "-c", "from truedraw_audit.cli import main; main()"]
        return subprocess.run(
            [*command_line, *map(str, arguments)], capture_output=True, text=True, cwd=tmp_path, **run_options
        )

    return run


@pytest.fixture
def run_json_command(run_command):
    """A function that returns a command's exit status and its JSON, validated against the published schema."""

    def run(name, *arguments):
        process = run_command(name, *arguments, "--format", "json")
        data = json.loads(process.stdout)
        jsonschema.validate(data, json.loads((SCHEMAS / f"{name}.schema.json").read_text()))
        return process.returncode, data

    return run
