import numpy as np
import pandas as pd
import pytest

from tests.auditor.estimators.reference import build_item_table, build_three_item_log
from truedraw import EpsilonGreedy, Explicit, Softmax
from truedraw_audit import AuditError, PolicyTarget, TableTarget, audit
from truedraw_audit.simulation import World

WORLD = World(1, n=3_000, candidates=(2, 5), catalogue=12, click_rate=0.25)
MIXED_LOG = WORLD.serve(Softmax(1.0), full_fraction=0.5)


def compute_snips(probabilities, rows=slice(None)):
    weights = np.take_along_axis(probabilities, MIXED_LOG.chosen, axis=1) / MIXED_LOG.propensities
    return np.average(MIXED_LOG.rewards[rows], weights=weights[rows])


def normalize_rows(masses):
    return masses / masses.sum(axis=1, keepdims=True)


def audit_target(target, log=None, **options):
    return audit(MIXED_LOG.table() if log is None else log, target, workers=1, **options).targets[0]


def test_uniform_uses_lean_and_full_records():
    assert audit_target("uniform").estimates["snips"].value == pytest.approx(
        compute_snips(normalize_rows(WORLD.old_scores > -np.inf))
    )


def test_a_policy_on_the_logged_scores_uses_the_full_records_alone():
    target = audit_target("softmax:temperature=0.5")
    assert target.estimates["snips"].value == pytest.approx(
        compute_snips(normalize_rows(np.exp(2 * WORLD.old_scores)), MIXED_LOG.full)
    )
    assert target.baseline_value == pytest.approx(MIXED_LOG.rewards[MIXED_LOG.full].mean())
    assert target.verdict == "pass"
    assert any("full records are a random sample" in assumption for assumption in target.assumptions)


@pytest.mark.parametrize(
    ("spec", "values"),
    [
        ("softmax:temperature=1,scores={}", WORLD.new_scores),
        ("softmax:temperature=0.5,transform=log,scores={}", np.exp(WORLD.new_scores / 2)),
        ("explicit:scores={}", normalize_rows(np.exp(WORLD.new_scores))),
    ],
)
def test_a_file_of_scores_or_probabilities_serves_every_record(tmp_path, spec, values):
    target = audit_target(spec.format(WORLD.write_scores(tmp_path / "new.jsonl", values)))
    assert target.estimates["snips"].value == pytest.approx(compute_snips(normalize_rows(np.exp(WORLD.new_scores))))


@pytest.mark.parametrize(("missing_count", "verdict"), [(20, "warn"), (300, "fail")])
def test_requests_that_a_target_lacks_are_excluded_from_its_baseline_too(missing_count, verdict):
    target = audit_target(PolicyTarget(Softmax(1.0), WORLD.scores_table()[missing_count:]), force=True)
    value = compute_snips(normalize_rows(np.exp(WORLD.new_scores)), slice(missing_count, None))
    assert target.verdict == verdict
    assert target.lift.value == pytest.approx(value - MIXED_LOG.rewards[missing_count:].mean())


def test_a_target_that_matches_no_request_has_no_estimate_even_if_forced():
    target = audit_target(PolicyTarget(Softmax(1.0), World(2, n=50).scores_table()), force=True)
    assert (target.verdict, target.estimates, target.bounds) == ("fail", None, None)


def test_probabilities_that_do_not_sum_to_one_fail():
    assert audit_target(PolicyTarget(Explicit(), WORLD.scores_table(np.exp(WORLD.new_scores)))).estimates is None
    assert (
        audit_target(TableTarget(build_item_table("probability", [0.2, 0.3, 0.4])), build_three_item_log()).estimates
        is None
    )


def test_a_column_a_table_and_uniform_agree_and_the_column_has_no_model():
    log = build_three_item_log().assign(third=1 / 3)
    targets = ["column:name=third", TableTarget(build_item_table("probability", [1 / 3] * 3)), "uniform:items=3"]
    column, table, uniform = audit(log, targets, workers=1).targets
    ips = (log["reward"] / log["propensity"] / 3).mean()
    assert [target.estimates["ips"].value for target in (column, table, uniform)] == pytest.approx([ips] * 3)
    assert set(column.estimates) == {"ips", "clipped_ips", "snips"}
    assert table.estimates["dr"].value == pytest.approx(uniform.estimates["dr"].value)


def test_a_table_by_position_is_matched_by_label():
    log = build_three_item_log().assign(position=np.resize(["top", "side"], 10_000))
    table = pd.DataFrame({"position": ["side", "top"], "item_id": [2, 0], "probability": 1.0})
    match_mask = log["item"] == np.where(log["position"] == "top", 0, 2)
    ips = (match_mask * log["reward"] / log["propensity"]).mean()
    assert audit_target(TableTarget(table), log).estimates["ips"].value == pytest.approx(ips)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("uniform", "use uniform:items=N"),
        ("greedy", "no candidates and scores"),
        ("softmax:heat=1", "heat"),
        ("explicit", "needs scores=PATH"),
        ("uniform:items=0", "positive integer"),
        ("best", "KIND is one of"),
        ("logger=uniform:items=3", "already in use"),
        (PolicyTarget(EpsilonGreedy(0), WORLD.scores_table()), "matched by request id"),
    ],
)
def test_a_target_that_the_log_cannot_evaluate_is_rejected_with_a_fix(target, message):
    with pytest.raises(AuditError, match=message):
        audit_target(target, build_three_item_log(100))
