"""The manifest of a compacted log: which input has been compacted. Readers don't need it."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field
from pydantic.json_schema import GenerateJsonSchema

from truedraw_audit.core.compacted_format import FORMAT_VERSION, FileMetadata, VersionedModel


class SourceEntry(BaseModel):
    """The compacted prefix of one input file. Digests are hexadecimal SHA-256, and content is uncompressed UTF-8."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    name: str = Field(description="The file's name when it was last read.")
    path_digest: str = Field(description="The digest of its resolved path.")
    status_digest: str = Field(description="The digest of its path, size and modification time.")
    head_digest: str = Field(description="The digest of its first record, which identifies it after a rename.")
    content_digest: str = Field(description="The digest of the prefix.")
    byte_count: int = Field(description="The size of the prefix.")
    line_count: int = Field(description="The number of lines in the prefix.")


class Manifest(VersionedModel):
    """The content of `_manifest.json`."""

    transaction_id: str = Field(description="The last committed transaction. Its files may still be in _staging.")
    sources: dict[str, SourceEntry] = Field(description="By source id, with which the Parquet files' names start.")


def build_format_schema() -> dict[str, Any]:
    """Return the JSON Schema of the manifest, with that of the Parquet files' metadata under `$defs`."""
    schema = Manifest.model_json_schema()
    schema["$defs"]["FileMetadata"] = FileMetadata.model_json_schema()
    for versioned_schema in schema, schema["$defs"]["FileMetadata"]:
        versioned_schema["required"].insert(0, "v")
    title = f"truedraw compacted log, version {FORMAT_VERSION}"
    return {"$schema": GenerateJsonSchema.schema_dialect, **schema, "title": title}
