"""`truedraw audit`."""

from pathlib import Path
from typing import Any

import click

from truedraw_audit.cli.options import ModelCommand, log_argument
from truedraw_audit.cli.output import format_option, html_option, print_result
from truedraw_audit.cli.progress import show_progress


@click.command(cls=ModelCommand, model="truedraw_audit.commands.audit_options:AuditOptions")
@log_argument
@format_option
@html_option
@click.option("--verbose", "-v", is_flag=True, help="Show every finding, interval and segment.")
def audit(log: tuple[str, ...], output_format: str, html_path: Path | None, verbose: bool, **options: Any) -> None:
    """Validate a log, and estimate target policies if it passes.

    LOG is a file, directory, glob, URL or - for standard input. It holds truedraw records, DSJSON, or a flat log with
    one row per impression. With no --target, only the log is checked.

    The exit status is 0 for a pass or a warning, 1 for a failed audit, and 2 if it could not run.
    """
    from truedraw_audit.commands.audit import audit as run_audit

    with show_progress("Auditing") as progress:
        report = run_audit(list(log), progress=progress, **options)
    print_result(report, output_format, verbose=verbose)
    if html_path is not None:
        report.to_html(html_path)
    click.get_current_context().exit(int(report.verdict == "fail"))
