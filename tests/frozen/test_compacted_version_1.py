"""compacted-v1/compacted was written from the two files beside it, by version 1 of the format. Never regenerate it."""

import json
import shutil
from pathlib import Path

import jsonschema
import pyarrow.parquet as pq
import pytest

from truedraw_audit import AuditError, audit, compact

SAMPLE = Path(__file__).with_name("compacted-v1")
SCHEMA = json.loads((Path(__file__).parents[2] / "schemas/compacted-log.schema.json").read_text())
ERASED_USER = (SAMPLE / "erased-users.txt").read_text().strip()
RECORDS = [json.loads(line) for line in (SAMPLE / "log.jsonl").read_bytes().splitlines() if b'"producer"' in line]
# One decision has an invalid `slots`.
DECISIONS = [record for record in RECORDS if record.get("slots") == 2 and record["user_id"] != ERASED_USER]


def test_sample_opens_with_its_rejected_lines_locations_and_erasure():
    report = audit(SAMPLE / "compacted", force=True)
    request_ids = {decision["request_id"] for decision in DECISIONS}
    rewards = [record for record in RECORDS if record["type"] == "reward" and record["request_id"] in request_ids]
    assert report.log.rows == len(DECISIONS)
    assert report.log.mean_reward == pytest.approx(sum(reward["value"] for reward in rewards) / len(DECISIONS))
    findings = {finding.code: finding for finding in report.findings}
    assert findings["propensity-mismatch"].status == "pass"
    assert findings["unreadable-rows"].examples[:2] == ["log.jsonl:4", "log.jsonl:5"]
    # Only the invalid decision is missing.
    assert findings["lost-records"].value == 1 / 40


def test_sample_is_continued_and_erased_from(tmp_path):
    out = shutil.copytree(SAMPLE / "compacted", tmp_path / "out")
    user_id = DECISIONS[-1]["user_id"]
    new_decision = DECISIONS[0] | {"request_id": "new", "user_id": "new", "producer": "new", "seq": 0}
    (tmp_path / "log.jsonl").write_bytes((SAMPLE / "log.jsonl").read_bytes() + f"{json.dumps(new_decision)}\n".encode())
    result = compact(tmp_path / "log.jsonl", out, erase_users=[user_id])
    assert result.lines == 1
    assert audit(out).log.rows == sum(decision["user_id"] != user_id for decision in DECISIONS) + 1
    assert result.erased["decision"] == sum(record.get("user_id") == user_id for record in RECORDS)


def test_sample_is_valid_under_the_schema():
    jsonschema.validate(json.loads((SAMPLE / "compacted/_manifest.json").read_text()), SCHEMA)
    path = min(SAMPLE.glob("compacted/day=*/*.parquet"))
    metadata = json.loads(pq.read_metadata(path).metadata[b"truedraw.compacted"])
    jsonschema.validate(metadata, SCHEMA["$defs"]["FileMetadata"])


def test_newer_version_is_rejected(tmp_path):
    table = pq.ParquetFile(min(SAMPLE.glob("compacted/day=*/*.parquet"))).read()
    pq.write_table(table.replace_schema_metadata({"truedraw.compacted": '{"v":2}'}), tmp_path / "newer.parquet")
    with pytest.raises(AuditError, match=r"version 2.*upgrade truedraw"):
        audit(tmp_path / "newer.parquet")
