"""Property tests: every format round-trips, and a corrupt line affects no other line."""

import csv
import gzip
import io
import json

import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

quick_settings = settings(
    max_examples=25, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
ids = st.text("07aNé🙂 ,;\"\\{}[]\t'", min_size=1, max_size=6).filter(
    lambda text: text == text.strip() and text != "\\N"
)
numbers = st.floats(allow_nan=False, allow_infinity=False)
rewards = st.floats(-1e30, 1e30)
flat_rows = st.lists(st.fixed_dictionaries({"item_id": ids, "propensity": numbers, "reward": rewards}), min_size=1)
sizes = st.sampled_from([40, 300, 2**20])


def encode_csv(rows, delimiter=","):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


def encode_json_lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()


def encode_table(rows, write):
    sink = io.BytesIO()
    write(pa.Table.from_pylist(rows), sink)
    return sink.getvalue()


def create_ipc_writer(open_writer):
    def write_table(table, sink):
        with open_writer(sink, table.schema) as writer:
            writer.write_table(table, 3)

    return write_table


WRITERS = {
    "csv": encode_csv,
    "tsv.gz": lambda rows: gzip.compress(encode_csv(rows, "\t")),
    "jsonl": encode_json_lines,
    "json": lambda rows: json.dumps(rows, indent=1).encode(),
    "parquet": lambda rows: encode_table(rows, lambda table, sink: pq.write_table(table, sink, row_group_size=3)),
    "orc": lambda rows: encode_table(rows, pyarrow.orc.write_table),
    "undelimited": lambda rows: "".join(map(json.dumps, rows)).encode(),
    "arrow": lambda rows: encode_table(rows, create_ipc_writer(pa.ipc.new_file)),
    "arrows": lambda rows: encode_table(rows, create_ipc_writer(pa.ipc.new_stream)),
}


@pytest.mark.parametrize("name", WRITERS)
@quick_settings
@given(rows=flat_rows, size=sizes)
def test_round_trip(read, write, name, rows, size):
    result = read(write(WRITERS[name](rows)), size=size, pickled=True)
    assert result["decisions"] == [
        {"items": [row["item_id"]], "propensities": [row["propensity"]], "rewards": [row["reward"]]} for row in rows
    ]
    first_line_number = 2 if "sv" in name else 1
    assert result.get_line_numbers() == list(range(first_line_number, first_line_number + len(rows)))


@pytest.mark.parametrize("name", WRITERS)
def test_reward_above_the_limit_is_rejected(read, write, name):
    rows = [{"item_id": "a", "propensity": 0.5, "reward": reward} for reward in (1e30, -1.1e30, 0.0)]
    result = read(write(WRITERS[name](rows)))
    assert [row["rewards"] for row in result["decisions"]] == [[1e30], [0.0]]
    assert result.get_line_numbers("rejected") == [3 if "sv" in name else 2]


LOGS = {
    "csv": encode_csv([{"item_id": f'"{n}",', "propensity": 0.125, "reward": n, "timestamp": n} for n in range(12)]),
    "flat": encode_json_lines([{"item_id": n, "propensity": 0.125, "reward": n} for n in range(12)]),
    "records": encode_json_lines(
        {"v": 1, "type": "decision", "request_id": "é", "items": [n], "propensities": [1], "context": {"a": n}}
        | {"candidates": [n, "b"], "scores": [0.5, None], "policy": {"kind": "explicit"}, "seed": "ab"}
        for n in range(12)
    ),
    "dsjson": encode_json_lines(
        {"_label_cost": n, "a": [2, 1], "p": [0.5, 0.5], "c": {"_multi": [{}, {}]}} for n in range(12)
    ),
}


@pytest.mark.parametrize("name", LOGS)
@settings(quick_settings, max_examples=40)
@given(data=st.data(), size=st.sampled_from([400, 2**20]))
def test_corrupt_line_does_not_affect_other_lines(read, write, name, data, size):
    lines = LOGS[name].splitlines()
    line_number = data.draw(st.integers(2 if name == "csv" else 1, len(lines)))
    line = lines[line_number - 1]
    start = data.draw(st.integers(0, len(line)))
    inserted_bytes = b"".join(
        data.draw(st.lists(st.sampled_from([b'"', b",", b"\0", b"\xff", b"{", b"]", b"x", b"\\"])))
    )
    lines[line_number - 1] = line[:start] + inserted_bytes + line[data.draw(st.integers(start, len(line))) :]

    def select_other_rows(result):
        return [
            (row_line_number, row)
            for row_line_number, row in zip(result.get_line_numbers(), result["decisions"], strict=True)
            if row_line_number != line_number
        ]

    corrupted = read(write(b"\n".join(lines) + b"\n"), size=size)
    assert select_other_rows(corrupted) == select_other_rows(read(write(LOGS[name])))
    assert corrupted.get_line_numbers("rejected") in ([], [line_number])
