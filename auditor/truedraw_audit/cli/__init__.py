"""The `truedraw` command. Subcommands only parse and print, and import their implementation when invoked."""

import os
import signal
import sys
from typing import NoReturn

import click

from truedraw_audit.cli.audit import audit
from truedraw_audit.cli.backtest import backtest
from truedraw_audit.cli.compact import compact
from truedraw_audit.cli.demo import demo
from truedraw_audit.cli.explain import explain
from truedraw_audit.cli.export import export
from truedraw_audit.cli.monitor import monitor
from truedraw_audit.cli.plan import plan
from truedraw_audit.cli.startup import configure_process
from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.version import VERSION

ERROR_EXIT_STATUS = 2


@click.group(
    commands=[audit, backtest, compact, demo, explain, export, monitor, plan],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(VERSION, prog_name="truedraw")
def truedraw() -> None:
    """Validate a decision log, then estimate the value of new policies from it (off-policy evaluation).

    Start with `truedraw demo`. The exit status is 0 for a pass or a warning, 1 for a failed audit, and 2 if the command
    could not run.
    """


def main() -> NoReturn:
    configure_process()
    # SIGTERM raises KeyboardInterrupt, so that a cancelled job removes its scratch files.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # click's standalone mode exits with 1 on errors, Ctrl-C and a closed pipe, but 1 means a failed audit.
    try:
        with truedraw.make_context("truedraw", sys.argv[1:]) as context:
            truedraw.invoke(context)
        sys.exit(0)
    except click.exceptions.Exit as exit_request:
        sys.exit(exit_request.exit_code)
    except click.ClickException as error:
        error.show()
    except AuditError as error:
        _print_error(str(error))
    except KeyboardInterrupt:
        _print_error("interrupted")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except ModuleNotFoundError:
        raise
    except MemoryError:
        _print_error("out of memory; lower --memory")
    except Exception as error:
        if os.environ.get("TRUEDRAW_DEBUG"):
            sys.excepthook(type(error), error, error.__traceback__)
        _print_error(f"crashed with {type(error).__name__}, which is a bug; set TRUEDRAW_DEBUG=1 for the traceback")
    sys.exit(ERROR_EXIT_STATUS)


def _print_error(message: str) -> None:
    from truedraw_audit.reports import escape_control_characters

    click.echo(f"truedraw: {escape_control_characters(message)}", err=True)
