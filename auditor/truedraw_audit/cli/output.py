"""How commands print their results and exit."""

from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from truedraw_audit.cli.options import SingleValueOption
from truedraw_audit.core.errors import AuditError

if TYPE_CHECKING:
    from truedraw_audit.reports.result import Result

format_option = click.option(
    "--format",
    "output_format",
    cls=SingleValueOption,
    type=click.Choice(["text", "json", "markdown"]),
    default="text",
    help="The output format. [default: text]",
)


def _validate_html_path(path: Path) -> None:
    """Validate `--html` before the audit runs, so that a mistyped path neither wastes a run nor overwrites a log."""
    if not path.parent.is_dir():
        raise AuditError(f"--html {path}: the directory {path.parent} does not exist")
    if path.is_file() and path.suffix.lower() not in (".html", ".htm"):
        raise AuditError(f"--html {path} would overwrite a file that is not HTML; use a name that ends in .html")


html_option = click.option(
    "--html",
    "html_path",
    cls=SingleValueOption,
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    validate=_validate_html_path,
    help="Also write the report, with plots, as one HTML page.",
)


def print_result(result: Result, output_format: str, *, verbose: bool = False) -> None:
    if output_format == "text":
        result.print_to(verbose=verbose)
    else:
        text = result.to_json() if output_format == "json" else result.to_markdown(verbose=verbose)
        click.echo(text.encode())


def print_and_exit(result: Result, output_format: str) -> NoReturn:
    """Print `result` on standard output, then exit with 1 if its verdict is "fail" and with 0 otherwise."""
    print_result(result, output_format)
    click.get_current_context().exit(int(result.verdict == "fail"))
