"""The result of `export()`."""

from typing import Literal, override

from truedraw_audit.reports.blocks import Block, Paragraph, Section
from truedraw_audit.reports.findings import ScopedFinding, build_findings_section
from truedraw_audit.reports.result import Result


class Export(Result):
    """A description of the exported file, or the findings that blocked the export."""

    kind: Literal["impressions", "requests"]
    path: str
    written: bool
    rows: int
    # The number of decisions, or flat log rows, that the exported rows come from.
    decisions: int
    # The number of decisions excluded as invalid.
    set_aside: int
    # Descriptions by column name.
    columns: dict[str, str]

    @override
    def _build_sections(self, verbose: bool) -> list[Section]:
        names_by_description: dict[str, list[str]] = {}
        for name, description in self.columns.items():
            names_by_description.setdefault(description, []).append(name)
        column_blocks: list[Block] = [
            Paragraph(description, label=", ".join(names)) for description, names in names_by_description.items()
        ]
        return [
            build_findings_section(map(ScopedFinding, self.findings), verbose=verbose),
            Section("columns", "Columns", column_blocks),
        ]
