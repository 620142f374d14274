"""`truedraw export`."""

from typing import Any

import click

from truedraw_audit.cli.options import ModelCommand, log_argument
from truedraw_audit.cli.output import format_option, print_and_exit
from truedraw_audit.cli.progress import show_progress


@click.command(cls=ModelCommand, model="truedraw_audit.commands.export.options:ExportOptions")
@log_argument
@format_option
def export(log: tuple[str, ...], output_format: str, **options: Any) -> None:
    """Export a log's impressions or requests as Parquet.

    By default, writes one row per impression, deduplicated and joined with its reward, for analysis or training. With
    --requests, writes one row per request; add a column of scores to that file to use it as a target's scores=PATH.

    \b
      truedraw export logs -o impressions.parquet --target uniform
      truedraw export logs -o requests.parquet --requests

    The exit status is 0 if the file was written, 1 if the log fails a validity check, and 2 if it could not run.
    """
    from truedraw_audit.commands.export.command import export as run_export

    with show_progress("Exporting") as progress:
        result = run_export(list(log), progress=progress, **options)
    print_and_exit(result, output_format)
