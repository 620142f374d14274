"""Random mixtures of logging policies, slate shapes and record types, compared with enumeration."""

import numpy as np
import pandas as pd
import pytest

from tests.auditor.estimators.reference import (
    EnumeratedLog,
    Request,
    build_epsilon_greedy,
    build_softmax,
    compute_true_value,
)
from tests.auditor.estimators.test_slates import CLICK_RATES, LOGGING_POLICIES, PREDICTIONS, compute_cascade_rewards
from truedraw import PlackettLuce
from truedraw_audit import PolicyTarget, audit


def generate_request(rng):
    """The request may have no candidates, tied scores, a pinned item, and more slots than items."""
    items = rng.permutation(list("abcd"))[: rng.integers(0, 5)].tolist()
    old_scores, new_scores = ({item: float(rng.integers(3)) / 2 for item in items} for _ in range(2))
    pinned = {0: str(rng.choice(list(CLICK_RATES)))} if rng.random() < 0.3 else {}
    return Request(old_scores, new_scores, int(rng.integers(1, 4)), pinned)


def generate_arm(rng, name):
    requests = [generate_request(rng) for _ in range(4)]
    logging_policy = LOGGING_POLICIES[rng.choice(list(LOGGING_POLICIES))]
    enumerated_log = EnumeratedLog.from_requests(
        requests, *logging_policy, compute_cascade_rewards, lean=rng.random() < 0.3
    )
    records = [
        record | {"request_id": name + record["request_id"], "model_version": name} for record in enumerated_log.records
    ]
    return (
        requests,
        records,
        {name + request_id: request.new_scores for request_id, request in enumerated_log.requests_by_id.items()},
    )


@pytest.mark.parametrize("seed", range(10))
def test_arms_with_different_logging_policies_and_shapes_are_exact_overall_and_by_segment(seed):
    rng = np.random.default_rng(seed)
    requests, records, scores = zip(*(generate_arm(rng, name) for name in "xyz"), strict=True)
    new_scores = scores[0] | scores[1] | scores[2]
    new_target = PolicyTarget(
        PlackettLuce(0.8), lambda batch: [new_scores[request_id] for request_id in batch.request_ids]
    )
    options = {"weighting": str(rng.choice(["prefix", "whole-slate"])), "by": "model_version", "force": True}
    log = pd.DataFrame([record for arm in records for record in arm])
    report = audit(log, [new_target, "uniform"], predictions=PREDICTIONS, workers=1, **options)
    for target, policy in zip(report.targets, [build_softmax(0.8), build_epsilon_greedy(1)], strict=True):
        expected_values = [
            compute_true_value(arm, policy, compute_cascade_rewards, use_new_scores=True) for arm in requests
        ]
        assert [segment.estimate.value for segment in target.segments] == pytest.approx(expected_values)
        for name in {"ips", "snips", "dr", "sndr"} & set(target.estimates):
            assert target.estimates[name].value == pytest.approx(np.mean(expected_values))
