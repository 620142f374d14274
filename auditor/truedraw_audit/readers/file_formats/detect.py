"""Detects a file's format from its content. The file name is never used."""

import re
from dataclasses import replace

import pyarrow as pa

from truedraw_audit.core.errors import AuditError
from truedraw_audit.readers.file_formats.arrow import open_ipc
from truedraw_audit.readers.file_formats.base import OpenedFile
from truedraw_audit.readers.file_formats.delimited import open_delimited
from truedraw_audit.readers.file_formats.delimited_header import MAX_HEADER_LINE_NUMBER, find_header
from truedraw_audit.readers.file_formats.json_array import has_undelimited_objects, open_json_array
from truedraw_audit.readers.file_formats.json_lines import JsonLinesDecoder, open_json_lines, sample_text
from truedraw_audit.readers.file_formats.lines import TextFile
from truedraw_audit.readers.file_formats.signatures import (
    SUPPORTED_FORMATS,
    describe_unknown_text,
    describe_unsupported_format,
    detect_compression,
)
from truedraw_audit.readers.file_formats.vw_text import open_vw_text
from truedraw_audit.readers.files import File
from truedraw_audit.readers.row_classifier import RowClassifier, RowEvidence
from truedraw_audit.readers.text_decoding import (
    UTF_8,
    WINDOWS_1252,
    detect_encoding,
    normalize_encoding,
    transcode_head,
)

_HEAD_SIZE = 2**16
# The magic string is followed by binary data, unlike a header such as `ORCID,...`.
_ORC_START = re.compile(rb"ORC.{0,64}?[\x00-\x08]", re.DOTALL)
_ARROW_STREAM_START = b"\xff\xff\xff\xff"
# Matches an array of objects or an indented object, but not the checkpoint line that may start a DSJSON log.
_JSON_ARRAY_START = re.compile(rb'\s*+(?:(?:#|//|```).*+\s*+)*+(\[\s*[{\]](?![^\n]*\]\s*\n\s*[{\[])|\{\s*\n\s*")')
_OBJECT_LINE = re.compile(rb'^[ \t]*\{[ \t]*".*\}[ \t]*$', re.MULTILINE)
_WINDOWS_1252_NOTE = "Text that is not UTF-8 was read as Windows-1252; --encoding names another."


def open_file(file: File, encoding: str | None, classifier: RowClassifier) -> OpenedFile | None:
    """Open `file` with the reader for its format. Return None if it is empty.

    Args:
        file: The file to open.
        encoding: The text encoding, or None to detect it.
        classifier: Recognizes the header or the rows that the caller expects.

    Raises:
        AuditError: The format is not supported, or the file is corrupt.
    """
    with file.open() as handle:
        head: bytes = handle.read(_HEAD_SIZE)
        compression = detect_compression(handle, head)
        if compression:
            handle.seek(0)
            head = pa.input_stream(handle, compression).read(_HEAD_SIZE)
    if head.startswith((b"PAR1", b"ARROW1", _ARROW_STREAM_START)) or _ORC_START.match(head):
        if compression:
            raise AuditError(f"{file.name}: a Parquet, ORC or Arrow file compressed with {compression}; decompress it")
        return _open_columnar(file, head)
    if description := describe_unsupported_format(head):
        raise AuditError(f"{file.name}: {description}")

    if encoding:
        return _open_text(TextFile(file, compression, normalize_encoding(encoding)), head, classifier)
    # JSON is UTF-8 by specification. Detection would take one truncated character as evidence of Windows-1252.
    text = TextFile(file, compression, UTF_8 if head.startswith(b'{"') else detect_encoding(head))
    opened_file = _open_text(text, head, classifier)
    if opened_file is None or text.encoding != WINDOWS_1252:
        return opened_file
    if isinstance(opened_file.decoder, JsonLinesDecoder):
        return _open_text(replace(text, encoding=UTF_8), head, classifier)
    return replace(opened_file, notes=(*opened_file.notes, _WINDOWS_1252_NOTE))


def _open_columnar(file: File, head: bytes) -> OpenedFile | None:
    # Deferred imports keep the start-up time low.
    if head.startswith(b"PAR1"):
        from truedraw_audit.readers.file_formats.parquet import open_parquet

        return open_parquet(file)
    if head.startswith(b"ORC"):
        from truedraw_audit.readers.file_formats.orc import open_orc

        return open_orc(file)
    return open_ipc(file, is_stream=head.startswith(_ARROW_STREAM_START))


def _open_text(text: TextFile, raw_head: bytes, classifier: RowClassifier) -> OpenedFile | None:
    name = text.file.name
    head = transcode_head(raw_head, text.encoding)
    if not head.strip() and len(raw_head) < _HEAD_SIZE:
        return None
    if _JSON_ARRAY_START.match(head) or has_undelimited_objects(text, head):
        return open_json_array(text, classifier)
    if _OBJECT_LINE.search(head) or head.lstrip().startswith(b"{"):
        return open_json_lines(text, raw_head, sample_text(text, raw_head, classifier))
    if re.search(rb"[\x00-\x08]", head.lstrip().partition(b"\n")[0]) or head.count(b"\0") > head.count(b"\n"):
        raise AuditError(
            f"{name}: unknown format: found binary data that starts with the bytes {raw_head[:4].hex(' ')}; "
            f"{SUPPORTED_FORMATS}; pass --encoding if it is text"
        )

    header = find_header(head, classifier.is_known)
    if header is None or header.known_name_count < 2 or b"{" in head.split(b"\n")[header.line_index]:
        if opened_file := open_vw_text(text, head):
            return opened_file
        sample = sample_text(text, raw_head, classifier)
        is_table = header is not None and header.is_plausible
        if sample.evidence >= RowEvidence.DSJSON or (not is_table and (sample.evidence or sample.wrappers)):
            return open_json_lines(text, raw_head, sample)
    if header is None:
        raise AuditError(
            f"{name}: no header within the limit of {MAX_HEADER_LINE_NUMBER} lines and 64 KiB; "
            "name the columns in its first line"
        )
    opened_file = open_delimited(text, header)
    if header.is_plausible or header.known_name_count:
        return opened_file
    return replace(opened_file, unknown_format_message=describe_unknown_text(head))
