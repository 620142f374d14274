"""The confidence level at which each of several correlated intervals must be built for all to hold together."""

import math

import numpy as np

from truedraw_audit.core.arrays import Floats

_DRAW_COUNT = 20_000
# With fewer draws beyond the quantile, its Monte Carlo error is too large.
_MIN_TAIL_DRAWS = 100


def get_bonferroni_confidence(confidence: float, comparison_count: int) -> float:
    return 1 - (1 - confidence) / comparison_count


def compute_simultaneous_confidence(covariance: Floats, confidence: float) -> float:
    """Return the level whose critical value is the `confidence` quantile of max |Z|, for standardised normal Z.

    Args:
        covariance: The covariance matrix of the estimates, shape (estimates, estimates).
        confidence: The probability with which all intervals must hold.

    Returns:
        A level between `confidence` and Bonferroni's. It is a continuous function of `covariance`.
    """
    bonferroni_confidence = get_bonferroni_confidence(confidence, len(covariance))
    if (1 - confidence) * _DRAW_COUNT < _MIN_TAIL_DRAWS or not np.isfinite(covariance).all():
        return bonferroni_confidence
    deviations = np.sqrt(np.maximum(np.diag(covariance), 0))
    # An estimate without sample variance counts as independent of the others.
    scales = np.where(deviations > 0, deviations, np.inf)
    correlations = covariance / np.outer(scales, scales)
    np.fill_diagonal(correlations, 1)
    eigenvalues, eigenvectors = np.linalg.eigh(correlations)
    # The symmetric root is unique, unlike the eigenvectors, so rounding errors don't change the draws.
    root = eigenvectors * np.sqrt(np.where(eigenvalues > 1e-9, eigenvalues, 0)) @ eigenvectors.T
    draws = np.random.default_rng(0).standard_normal((_DRAW_COUNT, len(covariance))) @ root
    critical_value = float(np.quantile(np.abs(draws).max(axis=1), confidence))
    return min(max(math.erf(critical_value / math.sqrt(2)), confidence), bonferroni_confidence)
