"""`truedraw plan`."""

from typing import Any

import click

from truedraw_audit.cli.options import ModelCommand, log_argument
from truedraw_audit.cli.output import format_option, print_and_exit
from truedraw_audit.cli.progress import show_progress


@click.command(cls=ModelCommand, model="truedraw_audit.commands.plan.options:PlanOptions")
@log_argument
@format_option
def plan(log: tuple[str, ...], output_format: str, **options: Any) -> None:
    """Find how much to explore, and for how long.

    For each epsilon and temperature, reports the decisions and days that an audit would need to detect a lift, and the
    reward that exploration would cost. LOG needs candidates, scores and rewards, but no exploration.

    \b
      truedraw plan logs --target greedy:scores=new-model.parquet --lift 10% --days 28

    The exit status is 0 for a plan, 1 if the log fails its checks or no candidate logging policy supports the target,
    and 2 if it could not run.
    """
    from truedraw_audit.commands.plan.command import plan as run_plan

    with show_progress("Planning") as progress:
        result = run_plan(list(log), progress=progress, **options)
    print_and_exit(result, output_format)
