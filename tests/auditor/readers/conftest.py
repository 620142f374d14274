import os
import pickle
from collections import Counter, defaultdict
from pathlib import Path

import orjson
import pyarrow as pa
import pytest

from truedraw_audit import readers
from truedraw_audit.core import schema
from truedraw_audit.core.errors import AuditError, LocatedError
from truedraw_audit.core.locations import Locator
from truedraw_audit.core.source_protocol import Dialect, Projection

SCHEMAS = {name.lower(): getattr(schema, name) for name in dir(schema) if isinstance(getattr(schema, name), pa.Schema)}


class ReadResult:
    """The rows of a source as dicts without null values, validated against the canonical schema."""

    def __init__(self, source, size, pickled):
        self.format = source.format
        self.notes = source.notes
        self.skipped = Counter()
        self.tables = defaultdict(list)
        self.locations = defaultdict(list)
        self.chunk_count = 0
        locator = Locator()
        for chunk in source.iter_chunks(size, locator):
            try:
                tables = (pickle.loads(pickle.dumps(chunk)) if pickled else chunk).read()
            except LocatedError as error:
                raise AuditError(f"{locator.describe(error.location)}: {error.reason}") from None
            locator.record_line_counts(tables.line_counts)
            self.chunk_count += 1
            self.skipped.update(tables.skipped)
            for name in SCHEMAS:
                if table := getattr(tables, name):
                    self._add_table(name, table, locator)

    def _add_table(self, name, table, locator):
        table.validate(full=True)
        table = table.select(
            [column for column in table.column_names if not column.startswith(schema.UNMAPPED_PREFIXES)]
        )
        for field in table.schema:
            if not field.name.startswith(schema.COLUMN_PREFIX):
                assert decode_dictionary_type(field.type) == SCHEMAS[name].field(field.name).type, field
        if name == "closes":
            table = table.sort_by([("location", "ascending"), ("type", "ascending")])
        for row in table.to_pylist(maps_as_pydicts="strict"):
            self.locations[name].append(Path(locator.describe(row.pop("location"))).name)
            if row.get("policy"):
                row["policy"] = orjson.loads(row["policy"])
            self.tables[name].append({key: value for key, value in row.items() if value not in (None, {})})

    def __getitem__(self, name):
        return self.tables[name]

    def get_column(self, key, name="decisions"):
        return [row.get(key) for row in self[name]]

    def get_line_numbers(self, name="decisions"):
        return [int(location.rpartition(":")[2]) for location in self.locations[name]]


def decode_dictionary_type(data_type):
    if pa.types.is_dictionary(data_type):
        return data_type.value_type
    return pa.list_(decode_dictionary_type(data_type.value_type)) if pa.types.is_list(data_type) else data_type


@pytest.fixture(scope="session")
def read():
    def read_source(source, kind="log", size=2**24, dialect=None, pickled=False, **projection_options):
        arguments = [Projection(**projection_options)] if kind == "log" else []
        return ReadResult(getattr(readers, f"open_{kind}")(source, *arguments, dialect or Dialect()), size, pickled)

    return read_source


@pytest.fixture
def write(tmp_path):
    """A function that writes a string, bytes, or a list of strings and objects as JSON Lines."""

    def write_file(content, name="log"):
        if isinstance(content, list):
            lines = [line.encode() if isinstance(line, str) else orjson.dumps(line) for line in content]
            content = b"".join(line + b"\n" for line in lines)
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.fixture
def public_logs():
    if not (directory := os.environ.get("TRUEDRAW_TEST_DATA")):
        pytest.skip("TRUEDRAW_TEST_DATA does not name a directory of public logs")
    return Path(directory)
