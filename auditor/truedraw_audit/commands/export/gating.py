"""The checks that an export runs, and which of them can block it."""

from dataclasses import replace

from truedraw_audit.checks import CHECKS
from truedraw_audit.checks.base import Check

# Requests hold no draws or rewards, but the user should know of any that were excluded.
_REQUEST_CHECK_CODES = ("unreadable-rows", "duplicates")


def list_impression_checks() -> list[Check]:
    """Only an invalid log blocks the export: correct weights stay correct in a log that is too small."""
    return [check if check.category == "validity" else replace(check, can_fail=False) for check in CHECKS.values()]


def list_request_checks(*, has_rows: bool) -> list[Check]:
    """The export is blocked only if no request is valid."""
    return [replace(CHECKS[code], can_fail=not has_rows) for code in _REQUEST_CHECK_CODES]
