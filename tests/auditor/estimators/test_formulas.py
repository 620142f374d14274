import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tests.auditor.estimators.reference import build_item_table, build_three_item_log
from truedraw_audit import TableTarget, audit

TARGET = np.array([0.2, 0.3, 0.5])
PREDICTIONS = np.array([0.15, 0.15, 0.3])


def audit_target(log, **options):
    return audit(log, TableTarget(build_item_table("probability", TARGET)), workers=1, **options).targets[0]


def compute_weights(log):
    return TARGET[log["item"]] / log["propensity"].to_numpy()


def get_half_width(estimate):
    return (estimate.high - estimate.low) / 2


@pytest.mark.parametrize("weighted", [False, True])
def test_every_estimator_matches_its_formula(weighted):
    """s is the sample weight, w the importance weight, r the reward and e the reward model's residual."""
    log = build_three_item_log()
    s = np.random.default_rng(1).uniform(1, 5, len(log)) if weighted else np.ones(len(log))
    w = compute_weights(log)
    r = log["reward"].to_numpy()
    e = r - PREDICTIONS[log["item"]]
    dm = TARGET @ PREDICTIONS
    target = audit_target(
        log.assign(sample_weight=s), predictions=build_item_table("prediction", PREDICTIONS), clip=2.0
    )
    assert {name: estimate.value for name, estimate in target.estimates.items()} == pytest.approx(
        {
            "dm": dm,
            "ips": np.average(w * r, weights=s),
            "clipped_ips": np.average(np.minimum(w, 2) * r, weights=s),
            "snips": np.average(r, weights=s * w),
            "dr": dm + np.average(w * e, weights=s),
            "sndr": dm + np.average(e, weights=s * w),
        }
    )
    assert target.weights.ess == pytest.approx((s @ w) ** 2 / (s @ w**2))
    assert (target.weights.mean, target.weights.max) == pytest.approx((np.average(w, weights=s), 5))
    assert target.estimates["dm"].low is None


def test_the_default_clip_is_the_square_root_of_the_row_count():
    log = build_three_item_log(400, logger=(0.69, 0.3, 0.01), rates=(0.1, 0.2, 1))
    assert compute_weights(log).max() == 50
    clipped = audit_target(log, force=True).estimates["clipped_ips"].value
    assert clipped == pytest.approx((np.minimum(compute_weights(log), 20) * log["reward"]).mean())


@pytest.mark.parametrize("confidence", [0.5, 0.9, 0.95, 0.999])
def test_with_equal_weights_the_interval_is_wilsons(confidence):
    log = build_three_item_log(2_000, logger=TARGET)
    estimate = audit_target(log, confidence=confidence).estimates["snips"]
    wilson = stats.binomtest(int(log["reward"].sum()), len(log)).proportion_ci(confidence, "wilson")
    assert (estimate.low, estimate.high) == pytest.approx(tuple(wilson))


@pytest.mark.parametrize("rates", [(0.1, 0.2, 0.4), (0.5, 0.2, 0.02)])
def test_in_a_large_sample_value_and_lift_have_the_delta_methods_width(rates):
    log = build_three_item_log(100_000, rates=rates)
    w = compute_weights(log)
    r = log["reward"].to_numpy()
    target = audit_target(log)
    influence = w * (r - np.average(r, weights=w)) / w.sum()
    lift_influence = influence - (r - r.mean()) / len(r)
    assert get_half_width(target.estimates["snips"]) == pytest.approx(1.96 * np.linalg.norm(influence), rel=0.01)
    assert get_half_width(target.estimates["ips"]) == pytest.approx(1.96 * stats.sem(w * r), rel=0.01)
    assert get_half_width(target.lift) == pytest.approx(1.96 * np.linalg.norm(lift_influence), rel=0.01)
    assert target.lift.value == pytest.approx(np.average(r, weights=w) - r.mean())


def test_high_weight_rows_with_zero_reward_keep_the_interval_wide():
    log = build_three_item_log(5_000, logger=(0.699, 0.3, 0.001), rates=(0.1, 0.2, 0))
    # With about five impressions, a click rate of 0.33 for item 2 can't be rejected.
    assert audit_target(log, force=True).estimates["snips"].high > TARGET @ [0.1, 0.2, 0.33]


def test_dropping_a_rare_item_that_was_never_clicked_is_inconclusive():
    log = build_three_item_log(10_000, logger=(0.6, 0.396, 0.004), rates=(0.05, 0.05, 0))
    target = audit(
        log, TableTarget(build_item_table("probability", np.array([0.6, 0.396, 0]) / 0.996)), workers=1
    ).targets[0]
    assert target.lift.value > 0
    assert target.conclusion == "cannot-tell"


@pytest.mark.parametrize(("scale", "shift"), [(250.0, 0.0), (2.0, -1.0), (-3.0, 0.0)])
def test_the_interval_follows_the_rewards_unit_and_sign(scale, shift):
    log = build_three_item_log()
    original = audit_target(log).estimates["snips"]
    transformed = audit_target(log.assign(reward=log["reward"] * scale + shift)).estimates["snips"]
    expected = sorted([original.low * scale + shift, original.high * scale + shift])
    assert [transformed.low, transformed.high] == pytest.approx(expected)


def test_constant_rewards_get_no_interval_and_no_conclusion():
    target = audit_target(build_three_item_log().assign(reward=1.0), force=True)
    assert target.estimates["snips"].value == pytest.approx(1)
    assert (target.estimates["snips"].low, target.conclusion) == (None, None)


def test_an_estimate_outside_the_reward_range_is_flagged_and_not_clamped():
    log = pd.DataFrame({"item": [2, 2, 0], "propensity": [0.1, 0.1, 0.6], "reward": [1, 1, 0]})
    ips = audit_target(log, force=True).estimates["ips"]
    assert ips.value == pytest.approx(10 / 3)
    assert ips.flags == ["outside-reward-range"]


def test_negative_downsampling_barely_widens_the_interval():
    log = build_three_item_log(100_000, rates=(0.01, 0.02, 0.04))
    downsampled = log[(log["reward"] > 0) | (np.random.default_rng(1).random(len(log)) < 0.1)]
    full_estimate = audit_target(log).estimates["snips"]
    estimate = audit_target(downsampled.assign(sample_weight=np.where(downsampled["reward"] > 0, 1, 10))).estimates[
        "snips"
    ]
    assert estimate.low < TARGET @ [0.01, 0.02, 0.04] < estimate.high
    assert 1 < get_half_width(estimate) / get_half_width(full_estimate) < 1.3


@pytest.mark.parametrize("column", ["user_id", "request_id"])
def test_repeated_rows_within_a_cluster_do_not_narrow_the_interval(column):
    log = build_three_item_log(5_000)
    repeated = pd.concat([log.assign(**{column: log.index, "position": copy}) for copy in range(9)])
    original = audit_target(log)
    report = audit(repeated, "column:name=propensity", workers=1)
    assert report.log.clustered_by == column
    assert get_half_width(audit_target(repeated).lift) == pytest.approx(get_half_width(original.lift), rel=0.15)
    assert get_half_width(audit_target(repeated, cluster_by="none").lift) == pytest.approx(
        get_half_width(original.lift) / 3, rel=0.02
    )


@pytest.mark.parametrize(("block", "unit"), [("day", "D"), ("hour", "h")])
def test_time_blocks_give_the_jackknife_with_students_t(block, unit):
    levels = np.linspace(0.9, 1.1, 8)
    parts = [
        build_three_item_log(5_000, seed, rates=level * np.array([0.4, 0.5, 0.5])) for seed, level in enumerate(levels)
    ]
    log = pd.concat(part.assign(timestamp=pd.Timestamp(10**6 // 50 + i, unit=unit)) for i, part in enumerate(parts))
    leave_one_out_logs = [log[log["timestamp"] != time] for time in log["timestamp"].unique()]
    leave_one_out_values = [
        np.average(subset["reward"], weights=compute_weights(subset)) for subset in leave_one_out_logs
    ]
    expected = stats.t.ppf(0.975, 7) * np.sqrt(7 * np.var(leave_one_out_values))
    assert get_half_width(audit_target(log, cluster_by=block).estimates["snips"]) == pytest.approx(expected, rel=0.01)


def test_one_user_gives_no_interval():
    report = audit(build_three_item_log().assign(user_id="u"), "uniform:items=3", workers=1)
    assert report.targets[0].estimates["snips"].low is None
    assert report.targets[0].conclusion == "cannot-tell"
    assert report.targets[0].lift.low is None
