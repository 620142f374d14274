"""The format of a compacted log's Parquet files, which the readers and `truedraw compact` share.

A file holds one day's lines from one range of one source file. It has a column for each field of the records, followed
by `LINE_FIELDS`. Fields are stored as decoded and are validated when read, so they give the same audit as the JSON.
"""

import json
from typing import Final, Literal, Self

import pyarrow as pa
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from truedraw_audit.core.errors import AuditError

FORMAT_VERSION: Final = 1
# The key of `FileMetadata` in the Parquet footer.
METADATA_KEY = b"truedraw.compacted"
DAY_KEY = "day"

LINE_FIELDS = pa.schema(
    [
        ("source_line", pa.int64()),
        # The fields that have no column, as a JSON object.
        ("extra", pa.string()),
        # The text of `timestamp`, unless it is RFC 3339 in UTC with at most microseconds.
        ("timestamp_text", pa.string()),
        # The whole line, if it was rejected or has a value that doesn't fit its column. That cell is null.
        ("raw", pa.binary()),
        # Why the line is not a record: the lower-case name of a `RejectionReason`.
        ("rejection", pa.string()),
    ]
)


class VersionedModel(BaseModel):
    """A stored JSON document. Unknown fields are ignored, so a later release may add optional ones."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    v: Literal[1] = FORMAT_VERSION

    @classmethod
    def from_json(cls, text: bytes, file_name: str) -> Self:
        """Parse `text`, and raise `AuditError` if it is corrupt or has a newer version."""
        try:
            return cls.model_validate_json(text)
        except ValidationError as error:
            detail = error.errors()[0]
        if detail["loc"] == ("v",):
            raise AuditError(
                f"{file_name}: a compacted log of version {json.dumps(detail['input'])}, and this release reads "
                f"version {FORMAT_VERSION}; upgrade truedraw"
            )
        raise AuditError(f"{file_name}: the compacted log's metadata is corrupt; restore the file from a backup")


class FileMetadata(VersionedModel):
    """The JSON value of `truedraw.compacted` in the footer of each Parquet file."""

    source_id: str = Field(description="Identifies the source file, whose name may be reused.")
    source_name: str = Field(description="The file that the column source_line refers to.")
    partitions: dict[str, str | None] = Field(description="The key=value directories of the source file.")
    notes: tuple[str, ...] = Field(description="The sentences that a report on the source file has about its format.")
