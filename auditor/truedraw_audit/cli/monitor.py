"""`truedraw monitor`."""

from pathlib import Path
from typing import Any

import click

from truedraw_audit.cli.options import ModelCommand, log_argument
from truedraw_audit.cli.output import format_option, html_option, print_result
from truedraw_audit.cli.progress import show_progress


@click.command(cls=ModelCommand, model="truedraw_audit.commands.monitor.options:MonitorOptions")
@log_argument
@format_option
@html_option
@click.option("--verbose", "-v", is_flag=True, help="Show every stored day, with its findings.")
def monitor(log: tuple[str, ...], output_format: str, html_path: Path | None, verbose: bool, **options: Any) -> None:
    """Audit each new day, and compare it with earlier days.

    Run it every night on the whole log. It audits each complete UTC day once, stores a summary in --history, and
    accumulates each target's lift over the days that passed.

    \b
      truedraw monitor logs --history history --target new=greedy:scores=new-scores --planned-days 28

    The exit status is 1 if a day that this run audited fails, 2 if it could not run, and otherwise 0.
    """
    from truedraw_audit.commands.monitor.command import monitor as run_monitor

    with show_progress("Monitoring") as progress:
        result = run_monitor(list(log), progress=progress, **options)
    print_result(result, output_format, verbose=verbose)
    if html_path is not None:
        result.to_html(html_path)
    click.get_current_context().exit(int(result.verdict == "fail"))
