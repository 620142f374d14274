"""Lists the current snapshot of a Delta Lake table through `deltalake`. The workers read its files as Parquet."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, unquote, urlsplit

import orjson
import pyarrow as pa

from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.locations import redact
from truedraw_audit.readers.file_listing import Listing
from truedraw_audit.readers.files import File, SnapshotEntry, TableColumn, build_read_error
from truedraw_audit.readers.globs import matches_glob

if TYPE_CHECKING:
    from deltalake import DeltaTable

# Any other reader feature may change which rows or values the data files stand for.
_SUPPORTED_READER_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"),
    *("typeWidening", "typeWidening-preview", "variantType", "variantType-preview"),
}


def list_snapshot_files(listing: Listing, root: PurePath, listed_files: Sequence[File]) -> list[File]:
    """Return the files of the table at `root` that are in its current snapshot and are selected by `listing`.

    Raises:
        AuditError: `deltalake` is not installed, the log can't be read, or `listed_files` are all outdated.
    """
    name = listing.format_path(root)
    try:
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError
    except ImportError:
        raise AuditError(
            f"{name} is a Delta Lake table, whose files include replaced and deleted rows; "
            "run pip install 'truedraw[delta]' to read its current snapshot"
        ) from None
    is_local = listing.filesystem is None or listing.filesystem.type_name == "local"
    try:
        table = DeltaTable(str(root) if is_local else name, storage_options=_build_storage_options(listing))
        _validate_protocol(table, name)
        snapshot = list(_iter_snapshot(table, root))
    except (DeltaError, OSError) as error:
        raise build_read_error(f"the Delta Lake table {name}", error) from None

    names_by_path = {file.path: file.name for file in listed_files}
    includes_root = root in listing.directories
    files = []
    for path, size, entry in snapshot:
        # A selected file that is missing from storage is kept, so that opening it fails.
        is_selected = (
            includes_root
            or str(path) in names_by_path
            or not listing.directories.isdisjoint(path.parents)
            or matches_glob(path, listing.pattern)
        )
        if is_selected:
            file_name = names_by_path.get(str(path), listing.format_path(path))
            files.append(File(file_name, str(path), size, listing.filesystem, snapshot_entry=entry))
    if not files and not includes_root:
        raise AuditError(
            f"{redact(listing.source)} is inside the Delta Lake table {name}, but has no file of its current "
            "snapshot; pass the table's directory, or move the input out of it"
        )
    return files


def _build_storage_options(listing: Listing) -> dict[str, str] | None:
    """Translate the settings of an S3 URL from pyarrow's syntax, so that both libraries use the same store."""
    if listing.filesystem is None or listing.filesystem.type_name != "s3":
        return None
    url = urlsplit(listing.source)
    query = dict(parse_qsl(url.query))
    options = {"aws_region": listing.filesystem.region}
    if url.username and url.password:
        options |= {"aws_access_key_id": unquote(url.username), "aws_secret_access_key": unquote(url.password)}
    if endpoint := query.get("endpoint_override"):
        if "://" not in endpoint:
            endpoint = f"{query.get('scheme', 'https')}://{endpoint}"
        options |= {"aws_endpoint_url": endpoint, "aws_allow_http": str(endpoint.startswith("http://")).lower()}
    return options


def _validate_protocol(table: DeltaTable, name: str) -> None:
    if unsupported := set(table.protocol().reader_features or ()) - _SUPPORTED_READER_FEATURES:
        raise AuditError(
            f"the Delta Lake table {name} requires the reader feature {min(unsupported)!r}, which is not supported; "
            "export its current snapshot to Parquet in another directory"
        )


def _iter_snapshot(table: DeltaTable, root: PurePath) -> Iterator[tuple[PurePath, int, SnapshotEntry]]:
    """Yield the path, size and entry of each data file."""
    metadata = table.metadata()
    mapping_mode = metadata.configuration.get("delta.columnMapping.mode", "none").lower()
    all_columns = _parse_members(orjson.loads(table.schema().to_json()), mapping_mode)
    columns = tuple(column for column in all_columns if column.name not in metadata.partition_columns)
    actions = pa.table(table.get_add_actions(flatten=False))
    if not len(actions):
        return
    partition_values = {}
    if metadata.partition_columns:
        partition_struct = actions["partition"].combine_chunks()
        for name in metadata.partition_columns:
            partition_values[name] = partition_struct.field(name).cast(pa.string()).to_pylist()
    keep_masks = _read_keep_masks(table)
    table_url = urlsplit(table.table_uri)
    for index, action in enumerate(actions.select(["path", "size_bytes"]).to_pylist()):
        # A path is URL-encoded, and is absolute in a shallow clone.
        url = urlsplit(action["path"])
        if url.scheme and url.scheme.removesuffix("a") != table_url.scheme.removesuffix("a"):
            raise OSError(f"a data file has the scheme {url.scheme!r}, which differs from the table's")
        path = _get_url_path(action["path"])
        entry = SnapshotEntry(
            columns=columns,
            partitions={name: values[index] for name, values in partition_values.items()},
            keep_mask=keep_masks.pop(path if url.scheme else _get_url_path(table.table_uri) / path, None),
        )
        yield (path if url.scheme else root / path), action["size_bytes"], entry
    if keep_masks:
        raise OSError("a deletion vector matches no data file")


def _get_url_path(url: str) -> PurePath:
    parts = urlsplit(url)
    return PurePath(unquote(parts.netloc + parts.path))


def _read_keep_masks(table: DeltaTable) -> dict[PurePath, pa.BooleanArray]:
    if "deletionVectors" not in (table.protocol().reader_features or ()):
        return {}
    vectors = pa.table(table.deletion_vectors())
    # The copy detaches each mask from the buffer of all masks, which would otherwise be sent to every worker.
    return {
        _get_url_path(url): pa.concat_arrays([mask.values])
        for url, mask in zip(vectors["filepath"].to_pylist(), vectors["selection_vector"], strict=True)
    }


def _parse_members(data_type: str | Mapping[str, Any], mapping_mode: str) -> tuple[TableColumn, ...]:
    """Return the members of a struct, or of a list of structs, in Delta's JSON schema. Other types have none."""
    if isinstance(data_type, str):
        return ()
    if data_type["type"] == "array":
        return _parse_members(data_type["elementType"], mapping_mode)
    members = []
    for field in data_type.get("fields", ()):
        metadata = {} if mapping_mode == "none" else field["metadata"]
        members.append(
            TableColumn(
                name=field["name"],
                physical_name=metadata.get("delta.columnMapping.physicalName", field["name"]),
                field_id=metadata.get("delta.columnMapping.id") if mapping_mode == "id" else None,
                members=_parse_members(field["type"], mapping_mode),
            )
        )
    return tuple(members)
