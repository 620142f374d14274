"""Bins of the excess weight w - 1, which order slots by how much a target favors or avoids their item."""

import numpy as np

from truedraw_audit.core.arrays import Floats, Ints

# The end of each bin that is nearer to 0. Bin 0 has the slots where the target equals the logging policy.
EXCESS_BIN_EDGES = np.array([0, 2**-10, *2.0 ** np.arange(-2, 9), -(2**-10), -0.25, -0.5])
EXCESS_BIN_COUNT = len(EXCESS_BIN_EDGES)
# Leaves the sign and the exponent of a float64.
_MANTISSA_BITS = np.uint64(52)


def _build_bin_table() -> Ints:
    values = (np.arange(2**12, dtype=np.uint64) << _MANTISSA_BITS).view(np.float64)
    table = np.zeros(len(values), dtype=np.intp)
    for index, edge in enumerate(EXCESS_BIN_EDGES[1:], start=1):
        table[values >= edge if edge > 0 else values <= edge] = index
    return table


_BIN_BY_SIGN_AND_EXPONENT = _build_bin_table()


def get_excess_bin_indices(excess_weights: Floats) -> Ints:
    return _BIN_BY_SIGN_AND_EXPONENT.take((excess_weights.view(np.uint64) >> _MANTISSA_BITS).view(np.int64))


def build_nested_groups(bin_totals: Floats, *, is_favored: bool) -> Floats:
    """Return the groups of one side: for each bin whose total is nonzero, that bin and all the more extreme ones.

    The result is an indicator matrix of shape (groups, bins), with the largest group first.
    """
    edges = EXCESS_BIN_EDGES if is_favored else -EXCESS_BIN_EDGES
    return np.asarray(edges >= edges[(edges > 0) & (bin_totals != 0), None], dtype=np.float64)
