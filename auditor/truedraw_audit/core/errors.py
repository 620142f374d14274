"""The errors that stop a run. Each message is one line that names the cause and the fix."""

from collections.abc import Iterator
from contextlib import contextmanager

from truedraw_audit.core.locations import Locator


class AuditError(Exception):
    """The audit could not run: invalid usage, or input that can't be read."""


class ExecutionError(AuditError):
    """An `AuditError` of the cluster or the scratch directory, which says nothing about the input."""


class NoDecisionsError(AuditError):
    """An `AuditError` of a readable log in which no decision is selected."""


class OptionError(AuditError):
    """An `AuditError` about one option. `option` is its keyword, with a dotted path for a nested value."""

    def __init__(self, option: str, reason: str, flag: str | None = None) -> None:
        super().__init__(option, reason, flag)
        self.option = option
        self.reason = reason
        self.flag = flag

    def __str__(self) -> str:
        return f"{self.flag or self.option}: {self.reason}"


class LocatedError(AuditError):
    """An `AuditError` about one line, raised by a worker before the line number can be resolved."""

    def __init__(self, location: int, reason: str) -> None:
        super().__init__(location, reason)
        self.location = location
        self.reason = reason


@contextmanager
def locate_errors(locator: Locator) -> Iterator[None]:
    """Replace a `LocatedError` with an `AuditError` that names its file and line."""
    try:
        yield
    except LocatedError as error:
        raise AuditError(f"{locator.describe(error.location)}: {error.reason}") from None


class AuditFailed(Exception):
    """The audit ran, and its verdict is `fail`."""
