"""`truedraw demo`."""

import shlex
from pathlib import Path

import click

from truedraw_audit.cli.options import SingleValueOption


@click.command()
@click.option(
    "--out",
    "output_directory",
    cls=SingleValueOption,
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIRECTORY",
    help="The directory for the logs. If it is not empty, a subdirectory is created. [default: truedraw-demo]",
)
@click.option(
    "--seed",
    cls=SingleValueOption,
    metavar="N",
    type=click.IntRange(min=0),
    default=0,
    help="The seed of the simulation. [default: 0]",
)
def demo(output_directory: Path | None, seed: int) -> None:
    """Audit simulated traffic whose true value is known.

    Needs no files. It logs a week of a simulated ranker's decisions through the SDK, and compares two candidates with
    production: one wins, and a guardrail on revenue rejects the other. Then it corrupts the propensities with a common
    bug, and shows that the audit fails.
    """
    from truedraw_audit.core.formatting import format_number, format_percent
    from truedraw_audit.reports import escape_control_characters, estimate_formatting
    from truedraw_audit.simulation.demo import run_demo

    click.echo("Serving simulated traffic through the SDK, and auditing its log...")
    result = run_demo(output_directory, seed)

    _print_heading("1. A valid log: would either candidate get more clicks than production, without losing revenue?")
    result.valid.report.print_to()
    _print_heading("2. The same log, with the model's score logged as the propensity")
    result.broken.report.print_to()

    _print_heading("3. The estimates, compared with the simulator's truth")
    click.echo(f"  {'Lift over production':<31}{'True lift':<11}Estimate")
    for target in result.valid.report.targets:
        for metric in target.metrics:
            label = f"{target.name} ({target.recommendation}), {metric.name}"
            true_lift = format_percent(result.true_lifts[target.name][metric.name], signed=True)
            value = estimate_formatting.format_relative_value(metric.relative_lift)
            interval = estimate_formatting.format_relative_interval(metric.relative_lift)
            click.echo(f"  {label:<31}{true_lift:<11}{value} ({interval})")
    click.echo("\n  Clicks per decision of new-model")
    values = {"True value": format_number(result.true_value, precise=True)}
    for name, run in ("Valid log", result.valid), ("Broken log", result.broken):
        target = run.report.targets[0]
        values[name] = (
            estimate_formatting.format_estimate(target.estimates[target.headline]) if target.estimates else "withheld"
        )
    values["Broken log, IPS with no audit"] = format_number(result.unaudited_value, precise=True)
    for name, value in values.items():
        click.echo(f"  {name:<31}{value}")

    click.echo(f"\nThe logs are in {escape_control_characters(str(result.directory))}. To repeat the audits:")
    for run in result.valid, result.broken:
        click.echo(f"  {escape_control_characters(shlex.join(['truedraw', *run.arguments]))}")
    click.echo("Add --html report.html for a page with plots.")


def _print_heading(text: str) -> None:
    click.echo(f"\n{text}\n{'=' * len(text)}")
