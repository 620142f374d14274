"""The Markdown renderer, for pull request comments. Secondary sections are collapsed."""

from truedraw_audit.reports import labels
from truedraw_audit.reports.blocks import Block, BulletList, Cell, FindingBlock, Page, Paragraph, Section, Table
from truedraw_audit.reports.escaping import escape_markdown

_EXPANDED_SECTIONS = ("scorecard", "findings", "estimates", "assumptions")


def render_markdown(page: Page) -> str:
    title = escape_markdown(page.title) or f"truedraw {page.command}"
    parts = [f"## {title}: {page.badge.text}", escape_markdown(page.summary)]
    if page.next_step:
        parts.append(_render_paragraph(Paragraph(page.next_step, label=labels.NEXT_STEP)))
    if page.metadata:
        parts.append(_render_block(BulletList(list(page.metadata))))
    parts += [_render_section(section) for section in page.sections if section.key in _EXPANDED_SECTIONS]
    if collapsed := [_render_section(section) for section in page.sections if section.key not in _EXPANDED_SECTIONS]:
        parts.append(_render_details("Details", "\n\n".join(collapsed)))
    if page.footer:
        parts.append(f"_{page.footer}_")
    return "\n\n".join(parts)


def _render_section(section: Section) -> str:
    return "\n\n".join([f"### {escape_markdown(section.title)}", *map(_render_block, section.blocks)])


def _render_block(block: Block) -> str:
    match block:
        case Paragraph():
            return _render_paragraph(block)
        case BulletList():
            items = "\n".join(f"- {_render_paragraph(item)}" for item in block.items)
            return _render_details(block.title, items) if block.title else items
        case FindingBlock():
            scope = f" ({escape_markdown(block.scope)})" if block.scope else ""
            body = escape_markdown(f"{block.message} {block.examples}")
            return f"- **{block.status.upper()} {escape_markdown(block.code)}**{scope}: {body}"
        case Table():
            rows = [map(escape_markdown, block.headers), ["---"] * len(block.headers)]
            rows += [map(_render_cell, row) for row in block.rows]
            return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _render_paragraph(paragraph: Paragraph) -> str:
    text = escape_markdown(paragraph.text)
    return f"**{escape_markdown(paragraph.label)}:** {text}".rstrip() if paragraph.label else text


def _render_cell(cell: Cell) -> str:
    text = escape_markdown(cell.text)
    if text and cell.style in ("warn", "fail"):
        text = f"**{text}**"
    return "<br>".join([text, *map(escape_markdown, cell.notes)])


def _render_details(title: str, body: str) -> str:
    return f"<details><summary>{escape_markdown(title)}</summary>\n\n{body}\n\n</details>"
