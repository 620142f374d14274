"""The result of `compact()`."""

from typing import override

from truedraw_audit.reports.blocks import Paragraph, Section
from truedraw_audit.reports.result import Result


class Compaction(Result):
    """What one run added to a compacted log, and erased from it."""

    path: str
    # The numbers of input files that had new lines, and that had none.
    compacted_files: int
    unchanged_files: int
    # The names of the input files that were not read: still being written, or edited since they were compacted.
    open_files: list[str]
    edited_files: list[str]
    # The lines that were added, their uncompressed size, and their size as Parquet.
    lines: int
    input_bytes: int
    output_bytes: int
    # The days that received lines.
    days: list[str]
    # The number of records erased in this run, by type. Unreadable lines and unknown types are under "other".
    erased: dict[str, int]

    @override
    def _build_sections(self, verbose: bool) -> list[Section]:
        return [
            Section("open-files", "Still being written", [Paragraph(name) for name in self.open_files]),
            Section("edited-files", "Edited after compaction", [Paragraph(name) for name in self.edited_files]),
        ]

    @override
    def _get_command_name(self) -> str:
        return "compact"
