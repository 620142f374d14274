"""Estimators: formulas from aggregated sums to values and confidence intervals."""

from importlib import import_module

from truedraw_audit.estimators.base import Estimator

__all__ = ["ESTIMATORS", "TERMS", "Estimator"]

# Each of these modules lists its estimators in `ESTIMATORS`. Reports show them in this order.
_MODULE_NAMES = ("direct", "inverse_propensity", "doubly_robust")

ESTIMATORS: tuple[Estimator, ...] = tuple(
    estimator for name in _MODULE_NAMES for estimator in import_module(f"{__name__}.{name}").ESTIMATORS
)
# The terms that are aggregated: the union of those that the estimators declare.
TERMS = tuple(dict.fromkeys(term for estimator in ESTIMATORS for term in estimator.terms))
