"""Identifies compression codecs and unsupported formats by their leading bytes."""

import re

import pyarrow as pa

SUPPORTED_FORMATS = "truedraw reads JSON, CSV, Parquet, ORC, Arrow and Vowpal Wabbit text"

_COMPRESSION_SIGNATURES = {
    "gzip": re.compile(rb"\x1f\x8b"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd"),
    # The block size, then the marker of a block or of an empty stream's end.
    "bz2": re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"),
    "lz4": re.compile(rb"\x04\x22\x4d\x18"),
}
# zstd and lz4 share this frame type. Its magic number is followed by the payload's size.
_SKIPPABLE_FRAME = re.compile(rb"[\x50-\x5f]\x2a\x4d\x18(?P<size>.{4})", re.DOTALL)
_SIGNATURE_SIZE = 10
_UNSUPPORTED_SIGNATURES = {
    rb"PK\x03\x04": "a zip archive or an Excel workbook; extract it, or save it as CSV",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook; save it as CSV",
    rb"\xfd7zXZ": "compressed with xz; decompress it, or pipe it in as -",
    rb"\xff\x06\x00\x00sNaPpY": "compressed with Snappy; decompress it, or pipe it in as -",
    rb"(?s).{257}ustar[\x00 ]": "a tar archive; extract it",
    rb"Obj\x01": "an Avro file; export it as Parquet",
    rb"SQLite format 3\x00": "a SQLite database; export the table as CSV or Parquet",
    rb"(?s).{8}DUCK.\x00": "a DuckDB database; export the table as Parquet",
    rb"\x80[\x02-\x05]": "a Python pickle, which is never loaded; save the table as Parquet",
    rb"\x93NUMPY": "a NumPy array file; save a table of named columns as Parquet",
}


def detect_compression(handle: pa.NativeFile, head: bytes) -> str | None:
    """Return the pyarrow name of the codec of `handle`, whose first bytes are `head`. None means uncompressed."""
    offset = 0
    signature = head
    while frame := _SKIPPABLE_FRAME.match(signature):
        offset += frame.end() + int.from_bytes(frame["size"], "little")
        if offset >= handle.size():
            # The decompressor reports a truncated frame.
            return "zstd"
        signature = handle.read_at(_SIGNATURE_SIZE, offset)
    return next((codec for codec, pattern in _COMPRESSION_SIGNATURES.items() if pattern.match(signature)), None)


def describe_unsupported_format(head: bytes) -> str | None:
    """Return the format and the remediation if `head` starts a well-known format that is not supported."""
    return next((message for pattern, message in _UNSUPPORTED_SIGNATURES.items() if re.match(pattern, head)), None)


def describe_unknown_text(head: bytes) -> str:
    """Describe text that is in no supported format, without quoting it."""
    if re.match(rb"\s*<[?!a-zA-Z]", head):
        content = "XML or HTML"
    elif re.match(rb"\s*\[", head):
        content = "text that starts with '[' but is not a JSON array of objects"
    elif head.startswith(b"version https://git-lfs"):
        content = "a Git LFS pointer"
    else:
        content = "text with no JSON objects and no table header"
    return f"unknown format: found {content}; {SUPPORTED_FORMATS}"
