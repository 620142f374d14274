"""Rows inside a transport are read exactly like the bare rows."""

import csv
import gzip
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from truedraw import DecisionLogger, Softmax, StreamSink
from truedraw_audit import AuditError, audit

TIME = "2027-01-04T17:00:00.123456789Z"
OTHER_OUTPUT = [
    'INFO:     192.0.2.1:40000 - "GET /health HTTP/1.1" 200 OK',
    '{"level":"info","timestamp":"2027-01-04","request_id":"r1","user_id":"u","message":"done"}',
    '{"name":"app","level":30,"msg":"started","v":0}',
    "[2027-01-04 17:00:00] config {'workers': 4}",
]
RECORDS = [
    {"v": 1, "type": "decision", "request_id": f"r{index}", "items": ['é"}{\\'], "propensities": [1 / (index + 1)]}
    | {"context": {"note": "🙂" * index}}
    for index in range(12)
]
ROWS = {
    "records": RECORDS,
    "flat": [{"item_id": f"é{index}", "propensity": 0.1, "reward": index} for index in range(12)],
    "dsjson": [{"_label_cost": index, "a": [2, 1], "p": [0.5, 0.5], "c": {"_multi": [{}, {}]}} for index in range(12)],
}


def encode(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def split_fragments(line, size):
    return [line[start : start + size] for start in range(0, len(line), size)]


def wrap_docker(line, size=16_384, stream="stdout"):
    return [
        encode({"log": text, "stream": stream, "time": TIME}).encode() for text in split_fragments(line + "\n", size)
    ]


def wrap_cri(line, size=16_384, stream="stdout"):
    # The runtime splits by bytes, even within a character.
    *partial_fragments, last_fragment = split_fragments(line.encode(), size)
    prefix = f"{TIME} {stream} ".encode()
    return [*(prefix + b"P " + fragment for fragment in partial_fragments), prefix + b"F " + last_fragment]


def wrap_cloud_logging(line):
    payload = {"jsonPayload": json.loads(line)} if line.startswith("{") else {"textPayload": line}
    return encode({"insertId": "i", "timestamp": TIME, "resource": {"type": "k8s", "name": "a"}} | payload)


LINE_WRAPPERS = {
    "bare": lambda line: [line.encode()],
    "docker": wrap_docker,
    "docker fragments": lambda line: wrap_docker(line, 25),
    "cri": wrap_cri,
    "cri fragments": lambda line: wrap_cri(line, 25),
    "cri with prefix": lambda line: wrap_cri(f"INFO:decisions: {line}", 25),
    "timestamp": lambda line: [f"{TIME} {line}".encode()],
    "syslog": lambda line: [f"Jan  4 17:00:00 host app[7]: {line}".encode()],
    "compose": lambda line: [f"web-1  | {line}".encode()],
    "lambda": lambda line: [f"{TIME}\tid\tINFO\t{line}".encode()],
    "cloud logging": lambda line: [wrap_cloud_logging(line).encode()],
    "kcat": lambda line: [encode({"topic": "t", "key": None, "payload": line}).encode()],
    "kafka rest": lambda line: [encode({"offset": 1, "value": line}).encode()],
    "fluent bit": lambda line: [encode({"log": line, "stream": "stdout", "time": TIME}).encode()],
    "two envelopes": lambda line: [encode({"_id": "1", "_source": {"host": "a", "message": line}}).encode()],
    "prefix and envelope": lambda line: [f"{TIME} {encode({'log': line})}".encode()],
}


def encode_csv(lines):
    text = io.StringIO()
    csv.writer(text).writerows([("@timestamp", "@message"), *((TIME, line) for line in lines)])
    return text.getvalue().encode()


def encode_parquet(column):
    sink = io.BytesIO()
    pq.write_table(pa.table({"offset": range(len(column)), "value": column}), sink, row_group_size=5)
    return sink.getvalue()


FILE_WRAPPERS = {
    "undelimited": lambda lines: "".join(lines).encode(),
    "undelimited gzip": lambda lines: gzip.compress(" ".join(lines).encode()),
    "batches": lambda lines: ("".join(lines[:6]) + "\n" + "".join(lines[6:]) + "\n").encode(),
    "undelimited envelopes": lambda lines: "".join(map(wrap_cloud_logging, lines)).encode(),
    "array of envelopes": lambda lines: json.dumps([{"jsonPayload": json.loads(line)} for line in lines], indent=2),
    "csv column": encode_csv,
    "binary column": lambda lines: encode_parquet([line.encode() for line in lines]),
    "struct column": lambda lines: encode_parquet([{"a": 1} | json.loads(line) for line in lines]),
}


def wrap_lines(name, lines):
    if name in FILE_WRAPPERS:
        return FILE_WRAPPERS[name](lines)
    return b"".join(entry + b"\n" for line in lines for entry in LINE_WRAPPERS[name](line))


@pytest.mark.parametrize(
    ("layout", "name"),
    [
        (layout, name)
        for layout in ROWS
        for name in [*LINE_WRAPPERS, *FILE_WRAPPERS]
        # Parquet can't store an empty struct.
        if (layout, name) != ("dsjson", "struct column")
    ],
)
def test_wrapped_rows_equal_bare_rows(read, write, layout, name):
    expected = read(write(ROWS[layout]))
    path = write(wrap_lines(name, list(map(encode, ROWS[layout]))))
    results = [read(path, size=size, pickled=True) for size in (300, 2**20)]
    for result in results:
        assert (result.format, result["decisions"], result["rejected"]) == (layout, expected["decisions"], [])
    assert results[0].locations == results[1].locations


@pytest.mark.parametrize("size", [100, 2**20])
@pytest.mark.parametrize("wrap", [wrap_docker, wrap_cri])
def test_fragments_are_joined_within_their_stream(read, write, wrap, size):
    entries = []
    first_line_numbers = []
    for record in RECORDS:
        first, *others = wrap(encode(record), 40)
        error_start, error_end = wrap("a warning", 5, "stderr")
        first_line_numbers.append(len(entries) + 1)
        entries += [first, error_start, *others, error_end]
    result = read(write(b"\n".join(entries) + b"\n"), size=size)
    assert result.get_column("request_id") == [record["request_id"] for record in RECORDS]
    assert result.get_line_numbers() == first_line_numbers
    assert result.get_column("type", "rejected") == ["other"] * len(RECORDS)


@pytest.mark.parametrize("wrap", [wrap_docker, wrap_cri])
def test_unfinished_line_does_not_continue_in_the_next_file(read, write, tmp_path, wrap):
    write(b"\n".join([*wrap(encode(RECORDS[0])), wrap(encode(RECORDS[1]), 40)[0]]), "0.log")
    write(b"\n".join(wrap(encode(RECORDS[2]))), "1.log")
    write(b"\n".join(wrap(OTHER_OUTPUT[1])), "2.log")
    result = read(tmp_path)
    assert result.get_column("request_id") == ["r0", "r2"]
    assert result.get_column("type", "rejected") == ["decision", "other"]


@pytest.mark.parametrize("name", ["docker", "cri", "timestamp", "undelimited"])
def test_record_longer_than_the_sampled_head(read, write, name):
    records = [record | {"context": {"note": "x" * 200_000}} for record in RECORDS[:3]]
    assert read(write(wrap_lines(name, list(map(encode, records))))).get_column("request_id") == ["r0", "r1", "r2"]


@pytest.mark.parametrize("other_line", OTHER_OUTPUT)
@pytest.mark.parametrize("name", ["bare", "docker", "cri", "timestamp", "cloud logging"])
def test_records_are_found_after_much_other_output(read, write, name, other_line):
    result = read(write(wrap_lines(name, [other_line] * 2_000 + list(map(encode, RECORDS)))))
    assert result.get_line_numbers() == list(range(2_001, 2_013))
    assert set(result.get_column("type", "rejected")) == {"other"}


@pytest.mark.parametrize(
    ("row", "columns"),
    [
        ({"item_id": "a", "propensity": 0.5, "reward": 1, "raw": RECORDS[0]}, {}),
        ({"row": {"item_id": "a", "propensity": 0.5, "reward": 1}}, {"item": "row.item_id"}),
    ],
)
def test_flat_row_with_a_nested_object_is_not_unwrapped(read, write, row, columns):
    if columns:
        columns = columns | {"propensity": "row.propensity", "reward": "row.reward"}
    assert read(write([row]), columns=columns)["decisions"] == [{"items": ["a"], "propensities": [0.5], "rewards": [1]}]


def test_tsv_with_a_json_column_is_not_taken_for_prefixed_lines(read, write):
    result = read(write(["item_id\tpropensity\treward\tcontext", 'a\t0.5\t1\t{"position":1,"surface":"home"}']))
    assert result["decisions"] == [{"items": ["a"], "propensities": [0.5], "rewards": [1]}]


def test_reference_table_with_a_json_column_keeps_its_columns(read, write):
    result = read(write(["country\textra", 'DE\t{"position":1,"surface":"home"}']), "contexts")
    assert result.get_column("context")[0]["country"] == "DE"


def test_envelope_with_a_usable_column_is_not_unwrapped(read, write):
    with pytest.raises(AuditError, match="--column"):
        read(write([{"userId": "u", "properties": ROWS["flat"][0]}]))


def test_two_candidate_keys_require_the_column_option(read, write):
    with pytest.raises(AuditError, match=r"--column.*'before', 'after'"):
        read(write([{"before": ROWS["flat"][0], "after": ROWS["flat"][1]}]))


def test_side_files_are_unwrapped(read, write):
    path = write(wrap_lines("kcat", [encode({"request_id": "r", "value": 2})]))
    assert read(path, "rewards")["rewards"] == [{"request_id": "r", "value": 2}]


@pytest.fixture(scope="module")
def sdk_lines():
    stream = io.StringIO()
    rng = np.random.default_rng(0)
    with DecisionLogger(Softmax(1.0), StreamSink(stream), surface="home", salt="test") as logger:
        for index in range(300):
            logger.decide(f"r{index}", ["a", "b", "c"], rng.normal(size=3))
            if index % 3 == 0:
                logger.reward(f"r{index}", 1.0)
    return stream.getvalue().splitlines()


def audit_with_other_output(write, name, lines):
    mixed_lines = [text for index, line in enumerate(lines) for text in (OTHER_OUTPUT[index % 4], line)]
    report = audit(write(wrap_lines(name, mixed_lines)))
    return report, next(finding for finding in report.findings if finding.code == "unreadable-rows")


@pytest.mark.parametrize("name", ["bare", "docker", "cri fragments", "timestamp", "kcat"])
def test_other_output_is_counted_and_skipped_if_seq_is_complete(write, sdk_lines, name):
    report, finding = audit_with_other_output(write, name, sdk_lines)
    assert (finding.status, report.log.rows, report.log.set_aside) == ("pass", 300, 0)
    assert f"{len(sdk_lines)} lines of other output" in finding.message


@pytest.mark.parametrize("fault", ["gap", "lost tail", "no seq", "one without seq"])
def test_other_output_is_unreadable_unless_seq_is_complete(write, sdk_lines, fault):
    lines_by_fault = {
        "gap": sdk_lines[:50] + sdk_lines[51:],
        "lost tail": sdk_lines[:-2] + sdk_lines[-1:],
        "no seq": [line.replace('"seq"', '"n"') for line in sdk_lines],
        "one without seq": [*sdk_lines, encode(RECORDS[0] | {"surface": "home", "request_id": "extra"})],
    }
    _, finding = audit_with_other_output(write, "bare", lines_by_fault[fault])
    assert finding.status == "fail"


def test_truncated_last_record_is_not_other_output(write, sdk_lines):
    _, finding = audit_with_other_output(write, "docker", [*sdk_lines[:-2], sdk_lines[-2][:12]])
    assert finding.status == "warn"
