"""The five conventional diagnostics with their conventional thresholds. They don't affect the verdict."""

import math
from collections.abc import Sequence

from truedraw_audit.diagnostics.clipping import STANDARD_CLIPS, compute_clip_curve
from truedraw_audit.diagnostics.coverage import compute_uncovered_mass
from truedraw_audit.diagnostics.disagreement import compute_estimator_differences
from truedraw_audit.diagnostics.drift import compute_half_period_means, compute_relative_difference
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.estimators.inference import EstimandFit
from truedraw_audit.estimators.inverse_propensity import IPS
from truedraw_audit.reports.models import ChecklistItem, Finding


def build_checklist(results: PassResults, fit: EstimandFit, findings: Sequence[Finding]) -> list[ChecklistItem]:
    """Return each diagnostic beside the status, from `findings`, of the calibrated check that replaces it."""
    statuses = {finding.code: finding.status for finding in findings}

    def build_item(
        name: str, rule: str, code: str, value: float | None, min_value: float = 0, max_value: float = math.inf
    ) -> ChecklistItem:
        return ChecklistItem(
            name=name,
            rule=rule,
            value=None if value is None else float(value),
            holds=None if value is None else bool(min_value <= value <= max_value),
            code=code,
            status=statuses[code],
        )

    coverage = 1 - compute_uncovered_mass(results, fit).mass
    half_period_means = compute_half_period_means(results)
    drift = compute_relative_difference(*half_period_means) if half_period_means else None
    disagreement = max((difference.relative for difference in compute_estimator_differences(fit)), default=0.0)
    ess_fraction = fit.ess / fit.weights.s[0]
    clipped_values = [point.value or 0.0 for point in compute_clip_curve(results, fit) if point.clip in STANDARD_CLIPS]
    clip_sensitivity = compute_relative_difference(min(clipped_values), max(clipped_values))
    has_ips = fit.can_compute(IPS)
    return [
        build_item("coverage", "Coverage at least 80%", "coverage", coverage, min_value=0.8),
        build_item("halves", "Halves within 5%", "drift", drift, max_value=0.05),
        build_item(
            "agreement",
            "IPS, SNIPS, DR within 5%",
            "estimator-disagreement",
            disagreement if has_ips else None,
            max_value=0.05,
        ),
        build_item("ess", "ESS at least 10% of rows", "effective-sample-size", ess_fraction, min_value=0.1),
        build_item(
            "clipping",
            "Clips 5, 10, 20 within 5%",
            "clip-sensitivity",
            clip_sensitivity if has_ips else None,
            max_value=0.05,
        ),
    ]
