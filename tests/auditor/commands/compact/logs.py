"""Small logs as lists of lines, and independent views of a compacted directory."""

import json

import pyarrow.parquet as pq

from truedraw import PlackettLuce
from truedraw_audit.simulation import World


def build_records(decision_count=300, seed=1):
    """Return three days of records, with a served record for every tenth decision, and a close record last."""
    world = World(seed, n=decision_count, candidates=5, users=30, click_rate=0.3, days=3, reward_delay=3_600)
    *records, close = world.serve(PlackettLuce(1.5), slots=2).records()
    decisions = [record for record in records if record["type"] == "decision"][::10]
    for seq, decision in enumerate(decisions):
        fields = {key: decision[key] for key in ("v", "surface", "producer", "timestamp", "request_id", "items")}
        records.append(fields | {"type": "served", "seq": seq})
    close["counts"]["served"] = len(decisions)
    return [*records, close]


def to_lines(records):
    return [json.dumps(record, separators=(",", ":")).encode() + b"\n" for record in records]


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(lines))
    return path


def read_rows(directory):
    return [row for path in sorted(directory.glob("day=*/*")) for row in pq.ParquetFile(path).read().to_pylist()]


def list_record_keys(records):
    return sorted((record["type"], record.get("request_id") or "", record.get("seq") or 0) for record in records)


def read_all_files(directory):
    return {str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def get_finding(report, code):
    return next(finding for finding in report.findings if finding.code == code)
