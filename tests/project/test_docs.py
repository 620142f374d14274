"""Run each page's Python blocks and its commands on the demo's files, and check its links."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
ENVIRONMENT = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def find_code_blocks(page, language):
    return re.findall(rf"^```(?:{language})\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def find_demo_commands(page):
    lines = "".join(find_code_blocks(page, "sh|console")).replace("\\\n", " ").splitlines()
    return [line.removeprefix("$ ") for line in lines if re.match(r"(\$ )?truedraw .*truedraw-demo/", line)]


@pytest.fixture(scope="module")
def demo_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("demo")
    subprocess.run(["truedraw", "demo"], cwd=directory, env=ENVIRONMENT, check=True, capture_output=True)
    return directory


@pytest.mark.parametrize(
    "page", [page for page in PAGES if find_code_blocks(page, "python")], ids=lambda page: page.name
)
def test_python_blocks_run(page, demo_directory, tmp_path):
    shutil.copytree(demo_directory, tmp_path, dirs_exist_ok=True)
    (tmp_path / "page.py").write_text("\n".join(find_code_blocks(page, "python")), encoding="utf-8")
    process = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize("page", list(filter(find_demo_commands, PAGES)), ids=lambda page: page.name)
def test_demo_commands_run(page, demo_directory, tmp_path):
    shutil.copytree(demo_directory, tmp_path, dirs_exist_ok=True)
    for command in find_demo_commands(page):
        process = subprocess.run(command, shell=True, cwd=tmp_path, env=ENVIRONMENT, capture_output=True, text=True)
        assert process.returncode == int("broken-logs" in command), f"{command}\n{process.stdout}{process.stderr}"


@pytest.mark.parametrize("block", find_code_blocks(PAGES[0], "console"), ids=["valid", "broken"])
def test_readme_output_matches_the_command(block, demo_directory):
    command, expected_output = block.removeprefix("$ ").replace("\\\n", "").split("\n", 1)
    process = subprocess.run(command, shell=True, cwd=demo_directory, env=ENVIRONMENT, capture_output=True, text=True)
    # A sample is the start of the output, in which "..." replaces the rest of a line.
    words = [r"[^\n]*" if word == "..." else re.escape(word) for word in expected_output.split()]
    assert re.match(r"\s+".join(words), process.stdout), process.stdout


@pytest.mark.parametrize("page", [*PAGES, ROOT / "benchmarks" / "README.md"], ids=lambda page: page.name)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    linked_names = set(re.findall(r"\(docs/([\w-]+\.md)", PAGES[0].read_text(encoding="utf-8")))
    assert linked_names == {page.name for page in PAGES[1:]}
