"""Builders of small valid logs for the tests to corrupt, and accessors for a report's findings."""

from datetime import datetime, timedelta
from functools import cache

from truedraw import Softmax
from truedraw_audit import audit
from truedraw_audit.simulation import World

SOFTMAX = Softmax(0.8)
START = datetime.fromisoformat("2025-03-03T00:00Z")


@cache
def build_world(seed=1, **settings):
    return World(seed, **{"n": 2_000, "candidates": 5, "click_rate": 0.2} | settings)


def simulate_log(policy=SOFTMAX, slots=1, **settings):
    return build_world(**settings).serve(policy, slots=slots)


def run_audit(source, targets=(), **options):
    return audit(source, targets, workers=1, **options)


def _list_findings(report):
    return [finding for section in (report, *report.targets) for finding in section.findings]


def get_finding(report, code):
    """Return the log's finding for `code`, or else the first target's."""
    return next(finding for finding in _list_findings(report) if finding.code == code)


def get_status_and_cause(report, code):
    finding = get_finding(report, code)
    return finding.status, finding.cause


def get_problem_statuses(report):
    """Return the status of every check that warns or fails, by code."""
    return {finding.code: finding.status for finding in _list_findings(report) if finding.status in ("warn", "fail")}


def filter_by_type(records, record_type):
    return [record for record in records if record["type"] == record_type]


def drop_fields(records, *fields):
    return [{name: value for name, value in record.items() if name not in fields} for record in records]


def drop_sequence_numbers(simulated_log):
    """Return the records without `producer` and `seq`, so that adding or removing one leaves no gap."""
    records = [record for record in simulated_log.records() if record["type"] != "close"]
    return drop_fields(records, "producer", "seq")


def build_timestamp(**offset):
    """Return `START` plus the `timedelta` keywords in `offset`, in the format of the records."""
    return (START + timedelta(**offset)).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def build_decision(request_id, items=("a",), **fields):
    required_fields = {"v": 1, "type": "decision", "request_id": request_id, "items": list(items)}
    return required_fields | {"propensities": [0.5] * len(items)} | fields


def build_reward(request_id, value=1.0, **fields):
    return {"v": 1, "type": "reward", "request_id": request_id, "value": value} | fields
