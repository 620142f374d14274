"""The Chernoff bound on a binomial count, and the number of subsets that such a test must be corrected for."""

import numpy as np

from truedraw_audit.core.arrays import Floats

_MIN_COUNT = 1e-9


def compute_binomial_log_ratio(counts: Floats, expected_counts: Floats, total_count: Floats | float) -> Floats:
    """Return the log-likelihood ratio of `counts` out of `total_count`, against a mean of `expected_counts`.

    A count at least as far from its mean, on the same side, has a probability of at most `exp(-result)`.
    """
    observed = np.maximum([counts, total_count - counts], _MIN_COUNT)
    expected = np.maximum([expected_counts, total_count - expected_counts], _MIN_COUNT)
    return np.asarray((observed * np.log(observed / expected)).sum(axis=0))


def compute_log_subset_counts(element_count: int, max_size: int) -> Floats:
    """Return the log of the number of subsets of each size from 1 to `max_size`."""
    sizes = np.arange(1, max_size + 1)
    return np.cumsum(np.log((element_count - sizes + 1) / sizes))
