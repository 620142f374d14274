"""Fixed distributions over the items of `build_three_item_log`, with their true values."""

import numpy as np

from tests.auditor.estimators.reference import build_item_table, build_three_item_log
from truedraw_audit import TableTarget, audit

CLICK_RATES = np.array([0.1, 0.2, 0.4])
PROBABILITIES = {
    "poor": [0.9, 0.1, 0],
    "worst": [1, 0, 0],
    "same": [0.6, 0.3, 0.1],
    "close": [0.59, 0.32, 0.09],
    "fair": [0.3, 0.4, 0.3],
    "good": [0.1, 0.2, 0.7],
    "near-good": [0.102, 0.197, 0.701],
    "unsupported": [0.2, 0.2, 0.1, 0.5],
}


def build_target(name):
    return TableTarget(build_item_table("probability", PROBABILITIES[name]), name)


def compute_true_lift(name, baseline_name):
    return CLICK_RATES @ PROBABILITIES[name] - CLICK_RATES @ PROBABILITIES[baseline_name]


def audit_targets(*names, log=None, **options):
    log = build_three_item_log(20_000) if log is None else log
    return audit(log, [build_target(name) for name in names], workers=1, **options)


def is_within(estimate, truth):
    return estimate.low < truth < estimate.high
