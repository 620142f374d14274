import bz2
import gzip
import io
import pickle
import re
import struct
import sys
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest

from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.locations import Locator
from truedraw_audit.core.source_protocol import Dialect, Projection
from truedraw_audit.readers import open_log

CSV = b"item_id,propensity,reward\n" + b"a,0.5,1\n" * 3
RECORD = {"v": 1, "type": "decision", "request_id": "r", "items": ["a"], "propensities": [0.5]}


def encode_parquet():
    return pd.read_csv(io.BytesIO(CSV)).to_parquet()


def test_directory_is_read_in_name_order_without_hidden_files(read, write, tmp_path):
    for name in ("b.csv", "a/z.csv", ".hidden", "_SUCCESS", "_temporary/c.csv"):
        write(CSV, name)
    write("", "empty.csv")
    write(CSV.splitlines()[0], "header.csv")
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert read(tmp_path).locations["decisions"] == [f"{name}.csv:{line}" for name in "zb" for line in (2, 3, 4)]


def test_duplicate_paths_are_read_once(read, write, tmp_path):
    path = write(CSV, "log.csv")
    (tmp_path / "latest").symlink_to(path)
    assert len(read([path, str(path), tmp_path, f"{tmp_path}/*.csv", path.as_uri()])["decisions"]) == 3


@pytest.mark.parametrize("prefix", ["", "file://"])
@pytest.mark.parametrize(("pattern", "row_count"), [("*/x.csv", 3), ("**/*.csv", 9), ("day=*", 6), ("", 9)])
def test_globs_and_urls(read, write, tmp_path, prefix, pattern, row_count):
    for name in ("day=1/x.csv", "day=1/deep/x.csv", "y.csv"):
        write(CSV, name)
    assert len(read(f"{prefix}{tmp_path}/{pattern}", pickled=True)["decisions"]) == row_count


@pytest.mark.parametrize("prefix", ["", "file://"])
@pytest.mark.parametrize(
    ("pattern", "expected_names"),
    [
        ("**/*.csv", {"a.csv", "d.csv"}),
        ("**", {"a.csv", "d.csv"}),
        ("*/*/*.csv", {"a.csv"}),
        ("*/_temporary/*.csv", {"b.csv"}),
        ("job/_temporary/*.csv", {"b.csv"}),
    ],
)
def test_wildcards_skip_hidden_directories(read, write, tmp_path, prefix, pattern, expected_names):
    for name in ("job/0/a.csv", "job/_temporary/b.csv", "job/.spark-staging-1/c.csv", "_key=1/d.csv", "_tmp/0/e.csv"):
        write(CSV, name)
    locations = read(f"{prefix}{tmp_path}/{pattern}").locations["decisions"]
    assert {location.partition(":")[0] for location in locations} == expected_names


@pytest.mark.parametrize(("directory", "key"), [("app-version", "app-version"), ("app%20version", "app version")])
def test_partition_key_may_contain_punctuation(read, write, tmp_path, directory, key):
    write(CSV, f"{directory}=7/0.csv")
    assert read(tmp_path, fields=(key,)).get_column("context") == [{key: "7"}] * 3


SKIPPABLE_FRAME = b"\x5a\x2a\x4d\x18" + (70_000).to_bytes(4, "little") + bytes(70_000)


@pytest.mark.parametrize(
    "content",
    [
        *(bz2.compress(CSV, level) for level in range(1, 10)),
        bz2.compress(b"") + bz2.compress(CSV[:30], 1) + bz2.compress(CSV[30:], 5),
        SKIPPABLE_FRAME * 2 + pa.compress(CSV, "zstd", asbytes=True),
        b"".join(SKIPPABLE_FRAME + pa.compress(part, "zstd", asbytes=True) for part in (CSV[:30], CSV[30:])),
        pa.compress(CSV, "zstd", asbytes=True) + SKIPPABLE_FRAME,
        SKIPPABLE_FRAME + pa.compress(CSV, "lz4", asbytes=True),
        b"ORCID,BZh9," + CSV.replace(b"\na", b"\n,,a"),
    ],
    ids=range(15),
)
def test_compression_is_detected_from_content(read, write, content):
    assert read(write(content)).get_column("items") == [["a"]] * 3


def test_parquet_page_checksum_is_verified(read, write, tmp_path):
    table = pa.table({"item_id": ["a"], "propensity": [0.5], "reward": [1234.5]})
    path = tmp_path / "log.parquet"
    pq.write_table(table, path, compression="none", write_page_checksum=True, write_statistics=False)
    assert read(path).get_column("rewards") == [[1234.5]]
    path.write_bytes(path.read_bytes().replace(struct.pack("<d", 1234.5), struct.pack("<d", 4321.5)))
    with pytest.raises(AuditError, match="checksum"):
        read(path)


@pytest.mark.parametrize("size", [20_000, 2**24])
def test_orc_stripes_keep_their_row_numbers(read, tmp_path, size):
    table = pa.table({"reward": range(5_000), "x": [None] * 4_999 + [1], "item_id": ["a"] * 5_000})
    path = tmp_path / "000000_0"
    pyarrow.orc.write_table(table.append_column("propensity", pa.repeat(0.5, 5_000)), path, stripe_size=1_024)
    assert pyarrow.orc.ORCFile(path).nstripes > 1
    result = read(path, size=size, pickled=True)
    assert result.get_column("rewards") == [[reward] for reward in range(5_000)]
    assert result.get_line_numbers() == list(range(1, 5_001))


def test_orc_records_have_their_nested_columns(read, write, tmp_path):
    record = RECORD | {"policy": {"kind": "explicit"}, "candidates": ["a", "b"], "scores": [0.5, 0.5]}
    pyarrow.orc.write_table(pa.Table.from_pylist([record]), tmp_path / "log.orc")
    assert read(tmp_path / "log.orc")["decisions"] == read(write([record]))["decisions"]


def test_hive_acid_file_is_rejected(read, tmp_path):
    row = dict.fromkeys(("operation", "originalTransaction", "bucket", "rowId", "currentTransaction"), 0)
    pyarrow.orc.write_table(pa.Table.from_pylist([row | {"row": RECORD}]), tmp_path / "bucket_00000")
    with pytest.raises(AuditError, match="Hive ACID"):
        read(tmp_path)


def test_lazy_frame_is_collected(read, write):
    frame = pl.scan_csv(write(CSV))
    assert read(frame.head(2)).get_column("items") == [["a"]] * 2
    with pytest.raises(AuditError, match="LazyFrame can't be collected"):
        read(frame.select("missing"))


@pytest.mark.parametrize(
    ("content", "description"),
    [
        (b'<?xml version="1.0"?>\n<log>\n<row item="secret"/>\n</log>\n', "XML or HTML"),
        (b"- item: secret\n  reward: 1\n", "no table header"),
        (b"INFO started, with secret\nWARN slow\nINFO stopped\n", "no table header"),
        (b"1 | secret:1 b:2\n-1 | secret:2\n", "no table header"),
        (b"[[1, 2], [3, 4]]", "not a JSON array of objects"),
        (pickle.dumps({"secret": 1}), "pickle"),
        (b"SQLite format 3\0secret", "SQLite"),
        (gzip.compress(b"PAR1secret"), "compressed with gzip"),
        (b"\x89PNG\r\n\x1a\n" + bytes(99), "89 50 4e 47"),
    ],
    ids=range(9),
)
def test_unknown_format_is_described_in_one_line(read, write, content, description):
    with pytest.raises(AuditError, match=description) as error:
        read(write(content))
    assert not re.search(r"--column|secret|\n", str(error.value))


def test_table_with_unknown_column_names_suggests_the_column_option(read, write):
    with pytest.raises(AuditError, match="--column"):
        read(write("article,chance,outcome\na,0.5,1\n"))


def test_partition_directories_become_columns(read, write, tmp_path):
    for name in ("country=a%20b/position=1/0.csv", "country=__HIVE_DEFAULT_PARTITION__/position=2/0.csv"):
        write(CSV, name)
    result = read(tmp_path, fields=("country",))
    assert result.get_column("position") == ["2"] * 3 + ["1"] * 3
    assert result.get_column("context") == [None] * 3 + [{"country": "a b"}] * 3


def test_small_files_share_a_chunk_and_keep_line_numbers(read, write, tmp_path):
    for number in range(30):
        write([RECORD, "malformed"], f"{number:02}.jsonl")
    write([{"v": 1, "type": "close", "producer": "p", "counts": {"decision": 30}}], "close.jsonl")
    write('{"v":1,"ty', "killed.jsonl")
    result = read(tmp_path)
    assert (result.chunk_count, len(result["decisions"]), len(result["closes"])) == (1, 30, 1)
    assert result.locations["rejected"] == [f"{number:02}.jsonl:2" for number in range(30)] + ["killed.jsonl:1"]


@pytest.mark.parametrize(
    "content",
    [
        lambda: CSV,
        encode_parquet,
        lambda: gzip.compress(CSV[:30]) + gzip.compress(CSV[30:]),
        lambda: pa.compress(CSV, "zstd", asbytes=True),
        lambda: pd.read_csv(io.BytesIO(CSV)).to_json(orient="records", lines=True).encode(),
    ],
)
def test_stdin_format_is_detected_from_content(read, monkeypatch, content):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content())))
    result = read("-", pickled=True)
    assert result.get_column("items") == [["a"]] * 3
    assert result.locations["decisions"][0].startswith("stdin:")


def test_mixed_log_formats_error_names_both_files(read, write):
    with pytest.raises(AuditError, match=r"a\.csv is a flat file but .*b\.jsonl is truedraw records"):
        read([write(CSV, "a.csv"), write([RECORD], "b.jsonl")])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: b"", "no rows"),
        (lambda: b"\xef\xbb\xbf\r\n \n", "no rows"),
        (lambda: CSV.splitlines()[0], "no rows"),
        (lambda: b"[]", "no rows"),
        (lambda: gzip.compress(b""), "no rows"),
        (lambda: gzip.compress(CSV * 9_000)[:-20], "truncated or corrupt"),
        (lambda: pa.compress(CSV * 9_000, "zstd", asbytes=True)[:-5], "truncated or corrupt"),
        (lambda: encode_parquet()[:-20], "truncated or corrupt"),
        (lambda: b'[{"item_id":"a","propensity":1,"reward":1},{"item', "not a complete JSON array"),
        (lambda: b'[{"item_id":"a","propensity":1,"reward":1}, 3]', "not a complete JSON array"),
        (lambda: b'[{"item_id":"a","propensity":1,"reward":1},', "not a complete JSON array"),
        (lambda: bytes(range(256)) * 99, "binary data that starts with the bytes 00 01 02 03"),
        (lambda: b"PK\x03\x04", "Excel"),
        (lambda: b'{"a":"' + b"x" * 2**25, "16 MiB"),
        (lambda: b'[{"a":"' + b"x" * 2**25, "16 MiB"),
        (lambda: b'{"v":1,"type":"close"}\n' + b"x" * 2**25, "16 MiB"),
        (lambda: gzip.compress(CSV + b"x" * 2**25, 1), "16 MiB"),
        (lambda: b"item_id,propensity,reward" + b",x" * 2**16 + b"\n", "64 KiB"),
    ],
)
def test_unreadable_input_error_is_one_line_with_the_file_name(read, write, content, message):
    with pytest.raises(AuditError, match=f"log(:\\d+)?: .*{message}") as error:
        read(write(content()))
    assert "\n" not in str(error.value)


def test_deep_nesting_rejects_only_its_line(read, write):
    nested_lists = "[" * 100_000 + "]" * 100_000
    head = '{"v":1,"type":"decision","request_id":"r","propensities":[1],'
    lines = [
        head + f'"items":{nested_lists}}}',
        head + f'"items":["a"],"policy":{{"a":{nested_lists}}}}}',
        "{" * 100_000,
        RECORD,
    ]
    result = read(write(lines))
    assert (result.get_line_numbers(), result.get_line_numbers("rejected")) == ([4], [1, 2, 3])


@pytest.mark.parametrize(
    "source", ["nowhere.csv", "nowhere/*.csv", "", [], 3, pd.Series([1]), pd.DataFrame()], ids=repr
)
def test_invalid_source_is_rejected(read, source):
    with pytest.raises(AuditError, match=r"no such file|must be a path|not a table|no rows"):
        read(source)


@pytest.mark.parametrize("scheme", ["https", "unknown"])
def test_url_credentials_are_redacted(read, scheme):
    with pytest.raises(AuditError, match=f"{scheme}://localhost/log") as error:
        read(f"{scheme}://name:secret@localhost/log?token=secret")
    assert "secret" not in str(error.value)


def test_chunks_can_be_read_concurrently(write):
    path = write([RECORD | {"request_id": n, "context": {"n": n}} for n in range(4_000)])
    with ThreadPoolExecutor(4) as pool:
        parts = pool.map(
            lambda chunk: chunk.read(), open_log(path, Projection(), Dialect()).iter_chunks(20_000, Locator())
        )
        assert [int(request_id.as_py()) for part in parts for request_id in part.decisions["request_id"]] == list(
            range(4_000)
        )
