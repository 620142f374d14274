"""The base class of every command's result. Renderers are imported on first use, to keep start-up fast."""

import json
import sys
from abc import abstractmethod
from os import PathLike
from pathlib import Path
from typing import Literal, Self, TextIO

from truedraw_audit.core.errors import AuditError, AuditFailed
from truedraw_audit.core.options import Options
from truedraw_audit.core.version import VERSION
from truedraw_audit.reports.blocks import Page, Section
from truedraw_audit.reports.escaping import escape_control_characters
from truedraw_audit.reports.models import Finding, FrozenModel, Verdict


def write_page(page: str, path: str | PathLike[str] | None) -> str:
    """Write `page` to `path` unless that is None, and return it. Raises `AuditError` if `path` is not writable."""
    if path is not None:
        try:
            Path(path).write_text(page, encoding="utf-8")
        except OSError as error:
            raise AuditError(f"can't write {path}: {error.strerror}") from None
    return page


class Result(FrozenModel):
    """A command's result. Its fields are those of the JSON output, and `str(result)` is the text output."""

    v: Literal[1] = 1
    tool_version: str = VERSION
    verdict: Verdict
    # The verdict as a sentence, and the first action to take.
    summary: str
    next_step: str
    options: Options
    findings: list[Finding]

    def to_json(self) -> str:
        """Return JSON in ASCII, which is valid in any stream encoding and contains no terminal control character."""
        # The round trip through pydantic's encoder turns non-finite floats into null.
        return json.dumps(json.loads(self.model_dump_json()), indent=2)

    def to_text(self, *, verbose: bool = False, width: int | None = None) -> str:
        """Return the text output, without colour.

        Args:
            verbose: Include every finding, interval and segment.
            width: The line width in columns. The default is 110.
        """
        from truedraw_audit.reports import terminal

        return terminal.render_text(self._build_page(verbose), width)

    def print_to(self, file: TextIO | None = None, *, verbose: bool = False) -> None:
        """Write the text output to `file` (default: standard output), in colour if that is a terminal."""
        from truedraw_audit.reports import terminal

        terminal.print_page(self._build_page(verbose), file or sys.stdout)

    def to_markdown(self, *, verbose: bool = False) -> str:
        """Return Markdown for a pull request comment."""
        from truedraw_audit.reports import markdown

        return markdown.render_markdown(self._build_page(verbose))

    def raise_on_failure(self) -> Self:
        """Return this result, or raise `AuditFailed` if `verdict` is "fail"."""
        if self.verdict == "fail":
            raise AuditFailed(escape_control_characters(self._describe_failure()))
        return self

    @abstractmethod
    def _build_sections(self, verbose: bool) -> list[Section]:
        """Return the sections that follow the verdict. Those with no blocks are not rendered."""

    def _build_page(self, verbose: bool) -> Page:
        return Page(
            command=self._get_command_name(),
            verdict=self.verdict,
            summary=self._get_summary(),
            next_step=self.next_step,
            sections=[section for section in self._build_sections(verbose) if section.blocks],
            footer=self._get_footer(),
        )

    def _get_command_name(self) -> str:
        return type(self).__name__.lower()

    def _get_summary(self) -> str:
        return self.summary

    def _get_footer(self) -> str:
        return f"These checks were ignored: {', '.join(self.options.ignore)}." if self.options.ignore else ""

    def _describe_failure(self) -> str:
        return f"{self._get_summary()} {self.next_step}".strip()

    def __repr__(self) -> str:
        return escape_control_characters(f"<{type(self).__name__} {self.verdict}: {self.summary}>")

    def __str__(self) -> str:
        return self.to_text()

    def _repr_markdown_(self) -> str:
        return self.to_markdown()
