"""The document model behind every output format. Blocks hold plain text, which each renderer escapes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from truedraw_audit.reports.models import Status, Verdict

type Style = Status | Literal["plain"]


@dataclass(frozen=True)
class Cell:
    text: str
    # Emphasis only: `text` must carry the same information without it.
    style: Style = "plain"
    # Secondary lines below `text`.
    notes: tuple[str, ...] = ()


# Cells by column header.
type Row = dict[str, Cell | str]


@dataclass(frozen=True)
class Table:
    """A table whose first column is the row header."""

    headers: list[str]
    rows: list[list[Cell]]


@dataclass(frozen=True)
class Paragraph:
    text: str
    label: str = ""
    style: Style = "plain"


@dataclass(frozen=True)
class BulletList:
    """A list. If it has a `title`, Markdown and HTML render it collapsed."""

    items: list[Paragraph]
    title: str = ""


@dataclass(frozen=True)
class FindingBlock:
    status: Status
    code: str
    # The targets and the metric that the finding applies to; empty for a finding about the whole log.
    scope: str
    message: str
    examples: str


type Block = Table | Paragraph | BulletList | FindingBlock


@dataclass(frozen=True)
class Section:
    # Selects the section's position in HTML, and whether Markdown collapses it.
    key: str
    title: str
    blocks: list[Block]


@dataclass(frozen=True)
class Heading:
    # One upper-case word.
    badge: str
    # Shown only in HTML; the other formats put the summary in its position.
    text: str
    style: Style


@dataclass(frozen=True)
class Page:
    """The complete output of one command."""

    command: str
    verdict: Verdict
    summary: str
    next_step: str
    sections: list[Section]
    footer: str = ""
    # The user's `--title`.
    title: str = ""
    # Replaces `verdict` at the top of the page.
    heading: Heading | None = None
    # Labelled lines below `next_step`.
    metadata: Sequence[Paragraph] = ()

    @property
    def badge(self) -> Cell:
        if self.heading:
            return Cell(self.heading.badge, self.heading.style)
        return Cell(self.verdict.upper(), self.verdict)


def build_table(rows: Sequence[Row]) -> Table:
    """Build a table from the union of the keys of `rows`, omitting columns that are empty in every row."""
    cell_rows = [
        {header: Cell(value) if isinstance(value, str) else value for header, value in row.items()} for row in rows
    ]
    empty_cell = Cell("")
    all_headers = dict.fromkeys(header for row in cell_rows for header in row)
    headers = [header for header in all_headers if any(row.get(header, empty_cell).text for row in cell_rows)]
    return Table(headers, [[row.get(header, empty_cell) for header in headers] for row in cell_rows])
