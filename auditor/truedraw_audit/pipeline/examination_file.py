"""Reads the examination curve that `--examination` gives."""

import os

import numpy as np

from truedraw_audit import readers
from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.locations import Locator
from truedraw_audit.core.option_model import format_option_value
from truedraw_audit.core.source_protocol import Dialect
from truedraw_audit.pipeline.side_tables import read_lookup_table


def load_examination(source: object, dialect: Dialect) -> tuple[float, ...]:
    """Return each slot's examination, from the path of a file or from a sequence of numbers.

    Raises:
        AuditError: The file is unreadable or lacks a position, or a value is not a positive number.
    """
    if isinstance(source, str | os.PathLike):
        source = _read_file(os.fspath(source), dialect)
    try:
        values = np.asarray(source, dtype=np.float64)
    except TypeError, ValueError:
        values = np.empty(0)
    if values.ndim != 1 or not len(values):
        raise AuditError(
            f"--examination must be a file or a sequence with one number for each slot, got "
            f"{format_option_value(source)}"
        )
    if len(invalid_slots := np.flatnonzero(~(np.isfinite(values) & (values > 0)))):
        slot = invalid_slots[0]
        raise AuditError(
            f"--examination must be positive and finite, got {values[slot]:g} for slot {slot} (counted from 0)"
        )
    return tuple(values.tolist())


def _read_file(path: str, dialect: Dialect) -> list[float]:
    table = read_lookup_table(readers.open_examination(path, dialect), Locator()).sort_by("position")
    if table["position"].to_pylist() not in (list(range(len(table))), list(range(1, len(table) + 1))):
        raise AuditError(
            f"--examination: the positions in {format_option_value(path)} must count from 0 or from 1, with no gap "
            "or repeat"
        )
    values: list[float] = table["examination"].to_pylist()
    return values
