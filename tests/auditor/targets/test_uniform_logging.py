"""`--propensities uniform`."""

import numpy as np
import pandas as pd
import pytest

from truedraw import EpsilonGreedy
from truedraw_audit import AuditError, audit
from truedraw_audit.simulation import World

ROW_COUNT = 18_000
OPTIONS = {"propensities": "uniform", "assume_random": True}


def build_log():
    """The pool of items changes in size and in content over time, so the time predicts the item."""
    rng = np.random.default_rng(0)
    periods = np.arange(ROW_COUNT) * 3 // ROW_COUNT
    pool_sizes = 5 + periods
    offsets = rng.integers(pool_sizes)
    return pd.DataFrame(
        {
            "timestamp": 1_770_000_000 + 30 * np.arange(ROW_COUNT),
            "user_id": np.arange(ROW_COUNT) // 6,
            "item": 10 * periods + offsets,
            "n_eligible": pool_sizes,
            "reward": rng.random(ROW_COUNT) < 0.05 + 0.02 * offsets,
            "target": 1.0 * (offsets == 4),
        }
    )


def list_failures(report):
    return [(finding.code, finding.cause) for finding in report.findings if finding.status == "fail"]


def test_the_propensity_is_the_inverse_of_n_eligible():
    log = build_log()
    report = audit(log, "column:name=target", **OPTIONS)
    assert list_failures(report) == []
    expected = (log["target"] * log["n_eligible"] * log["reward"]).mean()
    assert report.targets[0].estimates["ips"].value == pytest.approx(expected)
    assert report.targets[0].conclusion == "better"


def test_items_replaces_a_missing_n_eligible():
    log = build_log().query("n_eligible == 5").drop(columns="n_eligible")
    (target,) = audit(log, "column:name=target", propensities="uniform:items=5").targets
    assert target.estimates["ips"].value == pytest.approx((5 * log["target"] * log["reward"]).mean())
    assert target.conclusion not in ("better", "worse")
    with pytest.raises(AuditError, match="uniform:items=N"):
        audit(log, **OPTIONS)


def test_a_logging_policy_that_favours_an_item_fails():
    log = build_log()
    log.loc[(log.index % 10 == 0) & (log["n_eligible"] == 5), "item"] = 0
    assert audit(log.query("n_eligible == 5"), **OPTIONS).verdict == "fail"


def test_a_personalised_logging_policy_fails():
    log = build_log().assign(n_eligible=5)
    log["item"] = log["user_id"] % 5
    assert ("estimated-propensities", "predictable") in list_failures(audit(log, **OPTIONS))


@pytest.mark.parametrize("full_fraction", [0.0, 1.0])
def test_slates_get_the_propensities_that_the_sdk_logs(full_fraction):
    world = World(1, n=4_000, candidates=4, click_rate=0.3)
    log = world.serve(EpsilonGreedy(1.0), slots=2, full_fraction=full_fraction).table()
    target = ["uniform", "greedy"][int(full_fraction)]
    expected = audit(log, target, weighting="prefix").targets[0].estimates["ips"]
    actual = audit(log.drop_columns("propensities"), target, weighting="prefix", **OPTIONS).targets[0].estimates["ips"]
    assert (actual.value, actual.low) == pytest.approx((expected.value, expected.low))
