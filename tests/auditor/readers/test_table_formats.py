"""Lakehouse tables are read at their current snapshot, or rejected."""

import base64
import json
import struct
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, QueryBuilder, write_deltalake

from truedraw_audit import AuditError, audit


def create_rows(request_ids, reward=0):
    return pa.Table.from_pylist(
        [
            {"request_id": index, "item_id": "ab"[index % 2], "propensity": 0.5, "reward": reward}
            | {"region": ["a b", "c/d%", None][index % 3], "user": {"tier": index % 4}}
            for index in request_ids
        ]
    )


def read_snapshot(read, source, **options):
    rows = read(source, fields=("region", "user.tier"), pickled=True, **options)["decisions"]
    return sorted(
        (int(row["request_id"]), row["rewards"][0], row["context"].get("region"), int(row["context"]["user.tier"]))
        for row in rows
    )


def query_snapshot(root, condition="true"):
    """The same values, from the query engine of `deltalake`."""
    sql = f"""SELECT request_id, reward, region, "user"['tier'] FROM t WHERE {condition} ORDER BY 1"""
    result = pa.table(QueryBuilder().register("t", DeltaTable(root)).execute(sql))
    return [tuple(row.values()) for row in result.to_pylist()]


def append_commit(root, *actions):
    path = root / "_delta_log" / f"{DeltaTable(root).version() + 1:020}.json"
    path.write_text("".join(json.dumps(action) + "\n" for action in actions))


def find_action(root, kind):
    lines = (root / "_delta_log" / f"{0:020}.json").read_text().splitlines()
    return next(action[kind] for action in map(json.loads, lines) if kind in action)


@pytest.fixture
def root(tmp_path):
    return tmp_path / "the table"


@pytest.fixture
def updated_table(root):
    write_deltalake(root, create_rows(range(12)), partition_by=["item_id"])
    DeltaTable(root).update({"reward": "1"}, predicate="request_id < 4")
    return root


@pytest.mark.parametrize("mapping_mode", ["none", "name", "id"])
@pytest.mark.parametrize("partition_by", [None, ["region"]])
def test_snapshot_follows_each_operation(read, root, partition_by, mapping_mode):
    configuration = {"delta.columnMapping.mode": mapping_mode}
    write_deltalake(root, create_rows(range(20)), partition_by=partition_by, configuration=configuration)

    def merge_rewards(table):
        merger = table.merge(create_rows(range(15, 35), 5), "t.request_id = s.request_id", "s", "t")
        merger.when_matched_update({"reward": "s.reward"}).when_not_matched_insert_all().execute()

    operations = [
        (30, lambda table: write_deltalake(table, create_rows(range(20, 30)), mode="append")),
        (30, lambda table: table.update({"reward": "1"}, predicate="request_id < 8")),
        (25, lambda table: table.delete("request_id < 5")),
        (30, merge_rewards),
        (30, lambda table: table.optimize.compact()),
        (30, lambda table: table.create_checkpoint()),
        (3, lambda table: write_deltalake(table, create_rows(range(3)), mode="overwrite")),
    ]
    for row_count, apply_operation in operations:
        apply_operation(DeltaTable(root))
        rows = read_snapshot(read, root)
        assert (len(rows), rows) == (row_count, query_snapshot(root))


@pytest.mark.parametrize("prefix", ["", "file://"])
@pytest.mark.parametrize(
    ("pattern", "condition"),
    [
        ("", "true"),
        ("*", "true"),
        ("the table/**/*.parquet", "true"),
        ("the table/*", "true"),
        ("the table/item_id=a", "item_id = 'a'"),
        ("the table/item_id=b/*.parquet", "item_id = 'b'"),
    ],
)
def test_path_above_or_inside_the_table_reads_current_files(read, updated_table, prefix, pattern, condition):
    source = f"{prefix}{updated_table.parent}/{pattern}"
    source = source.replace(" ", "%20") if prefix else source
    assert read_snapshot(read, source) == query_snapshot(updated_table, condition)


def test_symlink_into_the_table_reads_current_files(read, updated_table, tmp_path):
    (tmp_path / "link").symlink_to(updated_table / "item_id=a")
    assert read_snapshot(read, tmp_path / "link") == query_snapshot(updated_table, "item_id = 'a'")


def test_replaced_file_is_rejected(read, updated_table):
    with pytest.raises(AuditError, match="no file of its current snapshot"):
        read(updated_table / find_action(updated_table, "add")["path"])


@pytest.mark.parametrize("pattern", ["", "*/*.parquet"])
def test_missing_data_file_stops_the_run(read, updated_table, pattern):
    Path(DeltaTable(updated_table).file_uris()[0]).unlink()
    with pytest.raises(AuditError, match="no such file"):
        read(updated_table / pattern)


def test_side_file_in_the_table_directory_is_read(read, updated_table):
    (updated_table / "clicks.csv").write_text("request_id,value\nr,1\n")
    assert read(updated_table / "clicks.csv", "rewards")["rewards"] == [{"request_id": "r", "value": 1}]


@pytest.mark.parametrize("size", [200, 2**20])
def test_deletion_vector_removes_rows_and_keeps_row_numbers(read, root, size):
    write_deltalake(root, create_rows(range(40)), configuration={"delta.enableDeletionVectors": "true"})
    deleted_indices = [0, 7, 8, 30]
    # `deltalake` reads deletion vectors but does not write them. This is the protocol's inline Roaring bitmap.
    bitmap = struct.pack("<IQIIIHHI4H", 1681511377, 1, 0, 12346, 1, 0, len(deleted_indices) - 1, 16, *deleted_indices)
    vector = {"storageType": "i", "pathOrInlineDv": base64.z85encode(bitmap).decode()}
    vector |= {"sizeInBytes": len(bitmap), "cardinality": len(deleted_indices)}
    add = find_action(root, "add")
    append_commit(
        root, {"remove": {"path": add["path"], "dataChange": True}}, {"add": add | {"deletionVector": vector}}
    )
    kept_indices = [index for index in range(40) if index not in deleted_indices]
    assert read(root, size=size).get_line_numbers() == [index + 1 for index in kept_indices]
    write_deltalake(root, create_rows([40]), mode="append")
    assert [row[0] for row in read_snapshot(read, root, size=size)] == [*kept_indices, 40]


@pytest.mark.parametrize("mapping_mode", ["name", "id"])
def test_renamed_columns_have_their_current_names(read, root, mapping_mode):
    rows = create_rows([1], reward=3).append_column("corrected", pa.array([7]))
    write_deltalake(root, rows, configuration={"delta.columnMapping.mode": mapping_mode})
    metadata = find_action(root, "metaData")
    schema = metadata["schemaString"].replace('"reward"', '"old"').replace('"corrected"', '"reward"')
    append_commit(root, {"metaData": metadata | {"schemaString": schema}})
    assert read(root).get_column("rewards") == [[7]]


def test_column_added_later_is_null_in_older_files(read, root):
    write_deltalake(root, create_rows([1]).drop_columns("reward"))
    write_deltalake(root, create_rows([2], reward=1), mode="append", schema_mode="merge")
    assert {row["request_id"]: row["rewards"] for row in read(root)["decisions"]} == {"1": [None], "2": [1]}


def test_shallow_clone_reads_the_source_table_files(read, root, tmp_path):
    write_deltalake(tmp_path / "source", create_rows(range(6)))
    DeltaTable.create(root, create_rows([0]).schema)
    add = find_action(tmp_path / "source", "add")
    append_commit(root, {"add": add | {"path": (tmp_path / "source" / add["path"]).as_uri()}})
    assert read_snapshot(read, root) == query_snapshot(tmp_path / "source")


def test_workers_read_the_snapshot(updated_table):
    report = audit(updated_table, workers=2, buckets=2)
    assert (report.log.rows, report.log.mean_reward) == (12, pytest.approx(4 / 12))


def test_unknown_reader_feature_is_rejected(read, updated_table):
    features = {"readerFeatures": ["futureFeature"], "writerFeatures": ["futureFeature"]}
    append_commit(updated_table, {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7} | features})
    with pytest.raises(AuditError, match=r"Delta Lake table.*futureFeature"):
        read(updated_table)


def test_corrupt_log_is_rejected(read, updated_table):
    (updated_table / "_delta_log" / f"{1:020}.json").write_text('{"add":{"pa')
    with pytest.raises(AuditError, match="Delta Lake table"):
        read(updated_table)


@pytest.mark.parametrize("prefix", ["", "file://"])
@pytest.mark.parametrize("pattern", ["", "table", "table/data", "table/data/0.parquet", "table/**/*.parquet", "*/data"])
@pytest.mark.parametrize(
    ("marker", "message"),
    [
        ("_delta_log/0.json", r"Delta Lake table.*truedraw\[delta\]"),
        ("metadata/00001-a.metadata.json", "Iceberg table.*export"),
        ("metadata/v1.metadata.json.gz", "Iceberg table.*export"),
        (".hoodie/hoodie.properties", "Hudi table.*export"),
    ],
)
def test_unreadable_table_is_rejected_by_name(read, write, tmp_path, monkeypatch, marker, message, pattern, prefix):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    write("{}", f"table/{marker}")
    pq.write_table(create_rows([0]), write("", "table/data/0.parquet"))
    with pytest.raises(AuditError, match=message):
        read(f"{prefix}{tmp_path}/{pattern}")


def test_unrelated_metadata_directory_is_not_a_table(read, write, tmp_path):
    write("{}", "metadata/run.json")
    pq.write_table(create_rows([0]), write("", "data/0.parquet"))
    assert len(read(tmp_path / "data")["decisions"]) == 1
