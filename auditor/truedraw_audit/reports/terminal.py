"""The text renderer, for terminals and CI logs."""

import io
import os
import textwrap
from collections.abc import Iterator
from itertools import zip_longest
from typing import TextIO

import rich.table
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from truedraw_audit.reports import labels
from truedraw_audit.reports.blocks import Block, BulletList, Cell, FindingBlock, Page, Paragraph, Table
from truedraw_audit.reports.escaping import escape_control_characters

# The width of piped output, so that a CI log is independent of the parent terminal. Also the maximum width of prose.
DEFAULT_WIDTH = 110
_RICH_STYLES = {"pass": "green", "warn": "yellow", "fail": "red", "skipped": "dim", "plain": ""}
_COLUMN_GAP = 2


def render_text(page: Page, width: int | None) -> str:
    return "\n".join(line.plain for line in _render_page(page, width or DEFAULT_WIDTH))


def print_page(page: Page, file: TextIO) -> None:
    console = Console(file=file, color_system=None if os.environ.get("NO_COLOR") else "auto")
    width = console.width if console.is_terminal or "COLUMNS" in os.environ else DEFAULT_WIDTH
    # Captured, because on a closed pipe rich exits with status 1, which here means a failed audit.
    with console.capture() as capture:
        console.print(Text("\n").join(_render_page(page, width)), soft_wrap=True)
    file.write(capture.get().encode(console.encoding, "backslashreplace").decode(console.encoding))


def _render_page(page: Page, width: int) -> Iterator[Text]:
    yield from _wrap_text(_to_text(page.title, "bold underline"), width)
    badge = _to_text(page.badge.text, f"bold {_RICH_STYLES[page.badge.style]}")
    yield from _wrap_text(Text.assemble(badge, "  ", _to_text(page.summary)), width, hanging_indent=6)
    if page.next_step:
        yield from _wrap_text(_render_paragraph(Paragraph(page.next_step, label=labels.NEXT_STEP)), width, indent=6)
    if page.metadata:
        yield Text()
    for entry in page.metadata:
        yield from _render_block(entry, width)
    for section in page.sections:
        yield Text()
        yield from _wrap_text(_to_text(section.title, "bold"), width)
        for block in section.blocks:
            yield from _render_block(block, width)
    if page.footer:
        yield Text()
        yield from _wrap_text(_to_text(page.footer, "dim"), width)


def _render_block(block: Block, width: int) -> Iterator[Text]:
    match block:
        case Paragraph():
            yield from _wrap_text(_render_paragraph(block), width, indent=2, hanging_indent=2)
        case BulletList():
            if block.title:
                yield from _wrap_text(_to_text(f"{block.title}:", "dim"), width, indent=2, hanging_indent=2)
            indent = 4 if block.title else 2
            for item in block.items:
                yield from _wrap_text(Text("- ") + _render_paragraph(item), width, indent=indent, hanging_indent=2)
        case FindingBlock():
            status = _to_text(block.status.upper(), f"bold {_RICH_STYLES[block.status]}")
            scope = _to_text(f" ({block.scope})" if block.scope else "")
            heading = Text.assemble(status, "  ", _to_text(block.code, "bold"), scope)
            yield from _wrap_text(heading, width, indent=2, hanging_indent=6)
            indent = 8 if width >= 60 else 4
            yield from _wrap_text(_to_text(block.message), width, indent=indent)
            yield from _wrap_text(_to_text(block.examples, "dim"), width, indent=indent)
        case Table():
            yield from _render_table(block, width)


def _render_table(table: Table, width: int) -> Iterator[Text]:
    """Use the first layout that fits `width`: a grid, a grid with row headers on separate lines, or a list."""
    headers = [_to_text(header.strip(), "dim") for header in table.headers]
    rows = [line for row in table.rows for line in _split_row(row)]
    if lines := _render_grid([headers, *rows], width, indent=2):
        yield from lines
    elif len(headers) > 1 and (lines := _render_grid([row[1:] for row in (headers, *rows)], width, indent=4)):
        yield from _wrap_text(headers[0], width, indent=2)
        yield lines[0]
        previous_header = Text()
        for row, line in zip(rows, lines[1:], strict=True):
            if row[0] and row[0] != previous_header:
                yield from _wrap_text(row[0], width, indent=2)
                previous_header = row[0]
            yield line
    else:
        for cells in table.rows:
            row_header, *values = (
                _to_text("; ".join((cell.text, *cell.notes)), _RICH_STYLES[cell.style]) for cell in cells
            )
            yield from _wrap_text(row_header, width, indent=2)
            for header, value in zip(headers[1:], values, strict=True):
                if value:
                    yield from _wrap_text(Text.assemble(header, ": ", value), width, indent=4, hanging_indent=2)


def _split_row(cells: list[Cell]) -> list[list[Text]]:
    """Return the grid rows of one table row: the texts of `cells`, followed by a row for each of their notes."""
    columns = [[_to_text(line, _RICH_STYLES[cell.style]) for line in (cell.text, *cell.notes)] for cell in cells]
    return [list(row) for row in zip_longest(*columns, fillvalue=Text())]


def _render_grid(rows: list[list[Text]], width: int, *, indent: int) -> list[Text]:
    """Return one aligned line per row, or no lines if `width` would force a cell to be wrapped or truncated."""
    grid = rich.table.Table.grid(padding=(0, _COLUMN_GAP, 0, 0))
    for row in rows:
        grid.add_row(*row)
    # Measured with no width limit, because rich would otherwise shrink the columns to fit.
    console = Console(file=io.StringIO(), width=2**31, height=1, legacy_windows=False)
    if indent + console.measure(grid).maximum > width:
        return []
    lines = []
    for segments in console.render_lines(grid, pad=False):
        line = Text.assemble(" " * indent, *((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        lines.append(line)
    return lines


def _to_text(text: str, style: str = "") -> Text:
    """Escape `text`, and apply `style` as a span, so that it does not extend to text appended later."""
    return Text.assemble((escape_control_characters(text), style))


def _render_paragraph(paragraph: Paragraph) -> Text:
    label = _to_text(f"{paragraph.label}: " if paragraph.label else "", f"bold {_RICH_STYLES[paragraph.style]}")
    return label + _to_text(paragraph.text, "dim" if paragraph.style == "skipped" else "")


def _wrap_text(text: Text, width: int, *, indent: int = 0, hanging_indent: int = 0) -> Iterator[Text]:
    """Wrap at spaces only, so that a path or an option can be copied intact. rich would fold or crop a long one.

    Lines after the first are indented by `indent + hanging_indent`.
    """
    plain = text.plain
    # textwrap counts characters, and a CJK character occupies two columns.
    max_characters = min(width, DEFAULT_WIDTH) * len(plain) // max(cell_len(plain), 1)
    lines = textwrap.wrap(
        plain,
        max(max_characters, 1),
        initial_indent=" " * indent,
        subsequent_indent=" " * (indent + hanging_indent),
        break_long_words=False,
        break_on_hyphens=False,
    )
    end = 0
    for line_index, line in enumerate(lines):
        content = line.strip()
        start = plain.index(content, end)
        end = start + len(content)
        yield Text(" " * (indent + hanging_indent if line_index else indent)) + text[start:end]
