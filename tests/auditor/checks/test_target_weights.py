"""Valid logs on which a target, or a `--where` filter, depends on the draws."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tests.auditor.checks.logs import build_world, get_finding, run_audit, simulate_log
from truedraw import EpsilonGreedy, PlackettLuce, Softmax
from truedraw_audit import PolicyTarget

CODE = "propensity-calibration"
ROW_COUNT = 10_000


def get_target_finding(report):
    return next(finding for finding in report.targets[0].findings if finding.code == CODE)


def build_leaking_target(log, clicked_shift, unclicked_shift):
    """Return the logging policy with the shown items' scores shifted by their rewards, as overfitting does."""
    scores = log.scores.copy()
    shifts = np.where(log.rewards > 0, clicked_shift, unclicked_shift)
    np.put_along_axis(scores, log.chosen, np.take_along_axis(scores, log.chosen, 1) + shifts, 1)
    return PolicyTarget(log.policy, build_world(n=ROW_COUNT).scores_table(scores))


@pytest.mark.parametrize(
    ("layout", "slots", "shifts"),
    [("table", 1, (2, 0)), ("flat", 1, (2, 0)), ("table", 1, (0.5, -0.5)), ("table", 2, (0.5, -0.5))],
)
def test_a_target_trained_on_the_log_fails_and_the_log_passes(layout, slots, shifts):
    log = simulate_log(PlackettLuce(0.8), slots, n=ROW_COUNT)
    report = run_audit(getattr(log, layout)(), build_leaking_target(log, *shifts))
    finding = get_target_finding(report)
    assert (get_finding(report, CODE).status, finding.status, finding.cause) == ("pass", "fail", "target-weights")
    assert (report.targets[0].estimates, report.targets[0].bounds) == (None, None)


def test_wording():
    log = simulate_log(n=ROW_COUNT)
    report = run_audit(log.table(), build_leaking_target(log, 2, 0))
    assert "the target is probably at fault: it was trained on this log" in get_target_finding(report).message
    assert "trained on this log" in report.summary
    assert "not valid" not in report.summary


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("policy", "slots"), [(Softmax(0.1), 1), (EpsilonGreedy(0.01), 1), (PlackettLuce(0.2), 3)])
def test_unsampled_large_weights_are_not_attributed_to_the_target(policy, slots, seed):
    report = run_audit(
        simulate_log(policy, slots, seed=seed).table(), "softmax:temperature=5" if slots == 1 else "uniform"
    )
    assert get_target_finding(report).status == "pass"


def test_a_few_users_whose_fixed_draws_never_explored_are_not_attributed_to_the_target():
    user_log = simulate_log(EpsilonGreedy(0.05), n=300)
    # All of 30 users draw the greedy item with probability 0.29.
    row_indices = np.repeat(np.flatnonzero(user_log.propensities[:, 0] > 0.5)[:30], 200)
    log = replace(
        user_log.take(row_indices),
        user_ids=user_log.request_ids[row_indices],
        request_ids=np.arange(len(row_indices)).astype(str),
    )
    assert get_target_finding(run_audit(log.table().drop_columns("seed"), "uniform")).status == "pass"


def build_flat_log(seed=0, row_count=40_000):
    """`country` is known before the draw. `returned` is an outcome that is more frequent for item b."""
    rng = np.random.default_rng(seed)
    is_b = rng.random(row_count) < 0.5
    columns = {
        "item_id": np.where(is_b, "b", "a"),
        "propensity": 0.5,
        "target": np.where(is_b, 0.9, 0.1),
        "reward": rng.random(row_count) < np.where(is_b, 0.3, 0.2),
        "country": rng.choice(["DE", "FR"], row_count),
        "returned": np.where(rng.random(row_count) < np.where(is_b, 0.09, 0.02), "yes", "no"),
    }
    return pd.DataFrame(columns)


@pytest.mark.parametrize(("value", "status", "conclusion"), [("yes", "fail", None), ("no", "warn", "cannot-tell")])
def test_where_gives_no_conclusion_on_a_field_for_which_by_gives_none(value, status, conclusion):
    segments = run_audit(build_flat_log(), "column:name=target", by="returned").targets[0].segments
    assert [segment.conclusion for segment in segments] == [None, None]
    report = run_audit(build_flat_log(), "column:name=target", where={"returned": value})
    finding = get_target_finding(report)
    assert (finding.status, report.targets[0].conclusion) == (status, conclusion)
    assert "selection" in (finding.cause, get_finding(report, CODE).cause)
    assert "--where" in finding.next_step


@pytest.mark.parametrize("seed", range(5))
def test_where_on_a_request_field_concludes_and_states_its_assumption(seed):
    (target,) = run_audit(build_flat_log(seed), "column:name=target", where={"country": "DE"}).targets
    assert (target.verdict, target.conclusion) == ("pass", "better")
    assert "A decision's country was determined before its draw (--where)." in target.assumptions


def test_full_records_selected_by_the_shown_item_name_the_filter(audit_records):
    records = [
        record | {"context": {"genre": "drama" if record["items"][0] < "item-3" else "news"}}
        if record["type"] == "decision"
        else record
        for record in simulate_log().records()
    ]
    finding = get_finding(audit_records(records, "uniform", where={"genre": "drama"}), CODE)
    assert (finding.status, finding.cause) == ("fail", "selection")


@pytest.mark.parametrize("layout", ["table", "flat"])
def test_training_that_leaves_the_mean_weight_at_one_is_found_by_the_bottom_item(layout):
    log = simulate_log(Softmax(2.0), n=ROW_COUNT)
    report = run_audit(getattr(log, layout)(), build_leaking_target(log, 2, -0.65), force=True)
    finding = get_target_finding(report)
    assert (finding.status, finding.cause) == ("fail", "target-weights")
    assert "bottom item" in finding.message
