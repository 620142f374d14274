"""`truedraw explain`."""

import click


@click.command()
@click.argument("code", required=False)
@click.option("--markdown", is_flag=True, help="Print every check's purpose and rule as one Markdown page.")
def explain(code: str | None, markdown: bool) -> None:
    """Describe a check: what it detects, its thresholds and the remediation.

    With no CODE, list the checks.
    """
    from truedraw_audit.checks import documentation

    explanations_by_category = documentation.group_explanations()
    sections_by_code = {
        check_code: sections
        for explanations in explanations_by_category.values()
        for check_code, sections in explanations.items()
    }
    if markdown:
        click.echo(documentation.render_page(), nl=False)
    elif code is None:
        for category, explanations in explanations_by_category.items():
            click.echo("\n  ".join([category, *explanations]))
    elif code not in sections_by_code:
        raise click.BadParameter(
            f"there is no check {code!r}; the checks are {', '.join(sections_by_code)}", param_hint="CODE"
        )
    else:
        click.echo(code)
        for heading, text in sections_by_code[code].items():
            click.echo(f"\n{heading}\n{click.wrap_text(text, width=100, initial_indent='  ', subsequent_indent='  ')}")
