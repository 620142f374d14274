import json
import math
import subprocess
import sys
from pathlib import Path

import jsonschema
import numpy
import orjson
import pytest
from pydantic import ValidationError

import truedraw
from truedraw import PlackettLuce, records

SCHEMAS = Path(__file__).parents[2] / "schemas"
DECISION = {"v": 1, "type": "decision", "request_id": 7, "items": ["a"], "propensities": [0.5]}


def validate_against_schema(record):
    jsonschema.validate(record, json.loads((SCHEMAS / f"{record['type']}.schema.json").read_text()))


def test_the_schemas_have_not_drifted():
    def parse_schema(text):
        # Only some versions of pydantic write this default.
        return json.loads(
            text, object_pairs_hook=lambda pairs: dict(p for p in pairs if p != ("additionalProperties", True))
        )

    for name, schema in records.schemas().items():
        stored = (SCHEMAS / name).read_text()
        assert parse_schema(stored) == parse_schema(json.dumps(schema)), "run: python -m truedraw.records schemas"


def test_every_field_that_the_logger_writes_is_in_the_format(log, sink):
    policy = PlackettLuce(1, 0.1, transform="log", explore_top=2, explore_slots=2)
    extras = {"user_id": 1, "context": {"a": 1}, "features": {"f": [1, 2]}, "pinned": {0: "x"}, "model_version": "m"}
    log.decide("r", ["a", "b"], [1, -math.inf], slots=2, policy=policy, **extras)
    log.served("r", [])
    log.reward("r", 1, item="a", event_id="e")
    log.close()
    assert len(sink.records) == 4
    for line, record in zip(sink.lines, sink.records, strict=True):
        validate_against_schema(record)
        assert records.parse(line).model_fields_set == set(record)
    assert records.parse(sink.lines[0]).policy.model_dump() == policy.to_record()


@pytest.mark.parametrize("record", [DECISION, {"v": 1, "type": "reward", "request_id": "r", "value": 1}])
def test_a_minimal_record_is_valid_and_unknown_fields_are_ignored(record):
    validate_against_schema({**record, "later": 1})
    assert records.parse(json.dumps({**record, "later": 1})).model_dump(exclude_none=True) == record


@pytest.mark.parametrize(
    "overrides",
    [
        {"v": 2},
        {"v": 3},
        {"v": 2, "max_per_group": 0},
        {"propensities": [0]},
        {"propensities": ["0.5"]},
        {"seed": "xyz"},
    ],
)
def test_the_model_and_the_schema_reject_the_same_values(overrides):
    with pytest.raises(ValidationError):
        records.parse(json.dumps(DECISION | overrides))
    with pytest.raises(jsonschema.ValidationError):
        validate_against_schema(DECISION | overrides)


@pytest.mark.parametrize("overrides", [{"items": []}, {"candidates": ["a"], "scores": [1, 2]}, {"pinned": [1]}])
def test_the_model_rejects_lists_of_inconsistent_length(overrides):
    with pytest.raises(ValidationError):
        records.parse(json.dumps(DECISION | overrides))


def test_importing_the_sdk_loads_only_numpy_and_orjson():
    code = "import sys; before = set(sys.modules); import truedraw.testing; print(*set(sys.modules) - before)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    packages = {name.partition(".")[0] for name in loaded if not name.startswith("_")} - sys.stdlib_module_names
    assert packages == {"numpy", "orjson", "truedraw"}


def test_the_sdk_works_with_nothing_else_installed(tmp_path, run_script, read_records):
    site = tmp_path / "site"
    site.mkdir()
    for module in (numpy, orjson, truedraw):
        (site / module.__name__).symlink_to(Path(module.__file__).parent)
    code = """
from truedraw import *
DecisionLogger(Softmax(1), BackgroundSink(FileSink("logs"))).decide("r", ["a"], [0])
KafkaSink("topic", {})
"""
    result = run_script(
        f"os.execve(sys.executable, [sys.executable, '-S', '-c', {code!r}], {{'PYTHONPATH': 'site'}})", 1
    )
    assert 'install the extra "truedraw[kafka]"' in result.stderr
    assert [record.items for record in read_records(tmp_path / "logs", "decision")] == [["a"]]
