"""`truedraw compact`."""

from typing import Any

import click

from truedraw_audit.cli.options import ModelCommand, log_argument
from truedraw_audit.cli.output import format_option, print_and_exit
from truedraw_audit.cli.progress import show_progress


@click.command(cls=ModelCommand, model="truedraw_audit.commands.compact.options:CompactOptions", epilog=None)
@log_argument
@format_option
def compact(log: tuple[str, ...], output_format: str, **options: Any) -> None:
    """Convert JSON Lines to day-partitioned Parquet, and erase users.

    Every command reads the output like the original log. Each run adds only the new lines, leaves out the files that
    are still being written, and never changes its input. An interrupted run is completed by the next one.

    \b
      truedraw compact logs -o compacted
      truedraw compact logs -o compacted --erase-users users.txt

    The exit status is 0 if it ran, and 2 if it could not.
    """
    from truedraw_audit.commands.compact.command import compact as run_compaction

    with show_progress("Compacting") as progress:
        result = run_compaction(list(log), progress=progress, **options)
    print_and_exit(result, output_format)
