"""Logarithmic bins for positive float64 values, indexed by the exponent and the top three mantissa bits."""

import numpy as np

from truedraw_audit.core.arrays import Floats, Ints

BINS_PER_DOUBLING = 8
_SHIFT = 49


def get_bin_indices(values: Floats) -> Ints:
    # Unlike a signed shift, an unsigned one is vectorized on every x86 processor.
    return (values.view(np.uint64) >> np.uint64(_SHIFT)).view(np.int64)


def get_bin_edges(bin_indices: Ints) -> Floats:
    """Return the lower edge of each bin."""
    return (np.asarray(bin_indices, dtype=np.int64) << _SHIFT).view(np.float64)
