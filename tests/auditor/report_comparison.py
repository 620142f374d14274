"""Compares two reports field by field."""

import json

import pytest


def iter_leaves(value, path=""):
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from iter_leaves(child, f"{path}/{key}")
    else:
        yield path, value


def assert_reports_equal(actual, expected, ignored_paths=()):
    """Compare reports or their JSON to 1e-9, except the fields whose path contains one of `ignored_paths`."""

    def flatten_report(report):
        leaves = iter_leaves(json.loads(report if isinstance(report, str) else report.to_json()))
        return {path: value for path, value in leaves if not any(ignored in path for ignored in ignored_paths)}

    assert flatten_report(actual) == {
        path: pytest.approx(value, rel=1e-9, abs=1e-11) if isinstance(value, float) else value
        for path, value in flatten_report(expected).items()
    }
