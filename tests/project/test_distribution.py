import os
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_demo_runs_from_a_wheel_built_from_the_sdist(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path, ROOT], check=True, capture_output=True
    )
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    program = (
        "import truedraw, truedraw_audit.cli as cli, sys; "
        "assert all(module.__file__.startswith(sys.argv[1]) for module in (truedraw, cli)); del sys.argv[1]; cli.main()"
    )

    def run_truedraw(*arguments):
        command = [sys.executable, "-c", program, tmp_path / "site", *arguments]
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        return subprocess.run(command, cwd=tmp_path, env=environment, check=True, capture_output=True, text=True).stdout

    assert "True value" in run_truedraw("demo")
    run_truedraw("audit", "truedraw-demo/logs", "--html", "report.html")
    assert "<svg" in (tmp_path / "report.html").read_text(encoding="utf-8")
