import itertools
import json

import pytest

from tests.auditor.checks.logs import run_audit


@pytest.fixture(autouse=True)
def _isolated_working_directory(tmp_path, monkeypatch):
    """Keep any `truedraw.toml` of the real working directory out of the tests."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def audit_records(tmp_path):
    """A function that writes records, or raw lines, to a JSON Lines file and audits it."""
    file_indices = itertools.count()

    def write_and_audit(records, targets=(), **options):
        path = tmp_path / f"log-{next(file_indices)}.jsonl"
        lines = [record if isinstance(record, str) else json.dumps(record) for record in records]
        path.write_text("".join(f"{line}\n" for line in lines))
        return run_audit(path.name, targets, **options)

    return write_and_audit
