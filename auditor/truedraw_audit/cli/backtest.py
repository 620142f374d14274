"""`truedraw backtest`."""

from typing import Any

import click

from truedraw_audit.cli.options import ModelCommand, log_argument
from truedraw_audit.cli.output import format_option, print_and_exit
from truedraw_audit.cli.progress import show_progress


@click.command(cls=ModelCommand, model="truedraw_audit.commands.backtest.options:BacktestOptions")
@log_argument
@format_option
def backtest(log: tuple[str, ...], output_format: str, **options: Any) -> None:
    """Compare an off-policy estimate with a completed A/B test.

    Estimates the treatment's value from the control's log alone, and compares it with the treatment's observed reward.
    This detects faults that no check of a single log can.

    \b
      truedraw backtest logs --control model_version=m-1 --treatment model_version=m-2 --scores m-2.parquet

    The exit status is 0 if the two agree or the comparison is inconclusive, 1 if they disagree or a log fails its
    checks, and 2 if it could not run.
    """
    from truedraw_audit.commands.backtest.command import backtest as run_backtest

    with show_progress("Backtesting") as progress:
        result = run_backtest(list(log), progress=progress, **options)
    print_and_exit(result, output_format)
