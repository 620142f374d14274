"""Converts bytes in a detected or specified encoding to UTF-8."""

import codecs
import io
from collections.abc import Iterator
from typing import IO

# Python's UTF-8 codec that also accepts a byte-order mark.
UTF_8 = "utf-8-sig"
WINDOWS_1252 = "cp1252"

_CANDIDATE_ENCODINGS = (
    *("ascii", "utf-8", UTF_8, WINDOWS_1252),
    *("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
)


def detect_encoding(head: bytes) -> str:
    """Return the codec name for a file that starts with `head`. The default is UTF-8."""
    import chardet

    result = chardet.detect(head, include_encodings=_CANDIDATE_ENCODINGS, no_match_encoding=None, compat_names=False)
    # Non-ASCII characters may follow an ASCII head.
    return UTF_8 if result["encoding"] in (None, "ascii") else normalize_encoding(str(result["encoding"]))


def normalize_encoding(encoding: str) -> str:
    """Return the canonical codec name of `encoding`."""
    codec_name = codecs.lookup(encoding).name
    return UTF_8 if codec_name == "utf-8" else codec_name


def transcode_head(head: bytes, encoding: str) -> bytes:
    """Return `head` as valid UTF-8 with `\\n` line endings, for format detection. Invalid bytes are replaced."""
    return io.TextIOWrapper(io.BytesIO(head), encoding, "replace").read().encode("utf-8", "replace")


def iter_utf8_blocks(stream: IO[bytes], encoding: str, block_size: int) -> Iterator[bytes]:
    """Yield `stream` as UTF-8 with `\\n` line endings, `block_size` characters at a time.

    Bytes that are invalid in `encoding` are passed through, so that only their lines are rejected.
    """
    text = io.TextIOWrapper(stream, encoding, "surrogateescape")
    while block := text.read(block_size):
        yield block.encode("utf-8", "surrogateescape")


def is_valid_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True
