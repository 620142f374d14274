"""Whether a log has the coverage and the sample size to evaluate a policy, for results that have no findings."""

from truedraw_audit.assessment.check_runner import get_thresholds
from truedraw_audit.checks.base import grade_count, grade_value
from truedraw_audit.diagnostics.coverage import compute_uncovered_mass
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.estimators.inference import EstimandFit
from truedraw_audit.reports.models import Verdict, Weights


def summarize_weights(fit: EstimandFit | None) -> Weights:
    if fit is None or not fit.has_rows:
        return Weights(ess=0.0, mean=None, max=None, events=0.0)
    max_weight = float(fit.weights.max_w.values.max())
    return Weights(ess=fit.ess, mean=fit.mean_weight, max=max_weight, events=fit.effective_events)


def grade_support(results: PassResults, fit: EstimandFit, segment: int | None = None) -> dict[str, Verdict]:
    """Return the statuses of `coverage` and `effective-sample-size` for a fit of one segment or of the whole log."""
    if not fit.has_rows:
        return {"effective-sample-size": "fail"}
    uncovered_mass = compute_uncovered_mass(results, fit, segment).mass
    coverage_status, _ = grade_value(uncovered_mass, get_thresholds(results.options, "coverage"))
    sample_status = grade_count(fit.effective_events, get_thresholds(results.options, "effective-sample-size"))
    return {"coverage": coverage_status, "effective-sample-size": sample_status}
