"""Flat logs with one row per slot, whose propensities are marginal, conditional or joint."""

import numpy as np
import pandas as pd
import pytest

from truedraw import DecisionLogger, EpsilonGreedy, FileSink, PlackettLuce
from truedraw_audit import AuditError, PolicyTarget, audit, export
from truedraw_audit.simulation import World
from truedraw_audit.targets.position_marginals import compute_position_probabilities

WORLD = World(1, n=12_000, candidates=6, catalogue=6, click_rate=0.2)
SIMULATED_LOG = WORLD.serve(PlackettLuce(1.5), slots=3, full_fraction=0.0)
TARGET = PolicyTarget(PlackettLuce(2.0), WORLD.scores_table())
CONDITIONAL = {"conditional_propensity": "propensity"}


def build_rows(propensities, log=SIMULATED_LOG):
    request_count, slot_count = log.items.shape
    return pd.DataFrame(
        {
            "request_id": WORLD.request_ids[:request_count].repeat(slot_count),
            "position": np.tile(np.arange(slot_count), request_count),
            "item": log.items.ravel(),
            "propensity": propensities.ravel(),
            "reward": log.rewards.ravel(),
        }
    )


def compute_marginals(log, world=WORLD):
    request_count, slot_count = log.items.shape
    marginals = compute_position_probabilities(log.policy, world.old_scores, slot_count)
    return marginals[np.arange(slot_count), np.arange(request_count)[:, None], log.chosen]


def get_finding(report, code):
    return next(finding for finding in report.findings if finding.code == code)


def list_estimates(report):
    (target,) = report.targets
    intervals = [target.estimates["ips"], target.estimates["snips"], target.lift]
    return [number for interval in intervals for number in (interval.value, interval.low, interval.high)]


ROWS = build_rows(SIMULATED_LOG.propensities)


@pytest.fixture(scope="module")
def expected_estimates():
    return pytest.approx(list_estimates(audit(SIMULATED_LOG.table(), TARGET)))


def test_conditional_propensities_are_diagnosed_and_the_next_step_works(expected_estimates):
    report = audit(ROWS, TARGET)
    finding = get_finding(report, "propensity-calibration")
    assert (finding.status, finding.cause) == ("fail", "conditional")
    assert "--column conditional_propensity=propensity" in finding.message
    assert list_estimates(audit(ROWS, TARGET, columns=CONDITIONAL)) == expected_estimates


def test_conditional_propensities_are_not_reported_as_a_lack_of_exploration():
    rows = ROWS.rename(columns={"position": "rank", "propensity": "p"}).assign(n_eligible=6)
    report = audit(rows, "uniform", columns={"propensity": "p"})
    findings = [finding for finding in (*report.findings, *report.targets[0].findings) if finding.status != "pass"]
    causes = {finding.code: finding.cause for finding in findings}
    assert (causes["coverage"], causes.get("exploration")) == ("conditional", None)
    assert "--column conditional_propensity=p --column position=rank" in report.next_step
    columns = {"propensity": "p", "conditional_propensity": "p", "position": "rank"}
    assert audit(rows, "uniform", columns=columns).verdict == "pass"


@pytest.mark.parametrize("policy", [PlackettLuce(1.5), EpsilonGreedy(0.5), EpsilonGreedy(1.0)], ids=repr)
@pytest.mark.parametrize("kind", ["marginal", "conditional", "prefix", "slate"])
def test_each_kind_of_propensity_is_identified(policy, kind):
    log = WORLD.serve(policy, slots=3)
    propensities = {
        "marginal": compute_marginals(log),
        "conditional": log.propensities,
        "prefix": log.propensities.cumprod(axis=1),
        "slate": log.propensities.prod(axis=1, keepdims=True).repeat(3, axis=1),
    }[kind]
    finding = get_finding(audit(build_rows(propensities, log), buckets=2), "propensity-calibration")
    assert finding.cause == {"marginal": None, "conditional": "conditional"}.get(kind, "joint")


@pytest.mark.parametrize(
    ("candidate_count", "catalogue", "slot_count", "policy"),
    [
        (3, 3, 3, PlackettLuce(0.3)),
        (3, 3, 2, PlackettLuce(0.5)),
        (5, 5, 4, EpsilonGreedy(0.1)),
        (200, 100_000, 2, EpsilonGreedy(1.0)),
        (100, 100, 2, EpsilonGreedy(0.05)),
    ],
    ids=str,
)
def test_marginal_propensities_raise_no_alarm(candidate_count, catalogue, slot_count, policy):
    world = World(2, n=4_000, candidates=candidate_count, catalogue=catalogue)
    log = world.serve(policy, slots=slot_count)
    assert get_finding(audit(build_rows(compute_marginals(log, world), log)), "propensity-calibration").status == "pass"


@pytest.mark.parametrize("sampling_unit", ["row", "request"])
@pytest.mark.parametrize("kind", ["marginal", "conditional"])
def test_downsampling_does_not_change_the_kind_of_propensity(kind, sampling_unit):
    log = WORLD.serve(PlackettLuce(3.0), slots=2)
    rows = build_rows(compute_marginals(log) if kind == "marginal" else log.propensities, log)
    rng = np.random.default_rng(0)
    # Sampling by this reward favors high propensities in the second slot.
    rows["reward"] = (rng.random(len(rows)) < 0.5 * (rows["propensity"] > 0.17)).astype(float)
    units = rows.index if sampling_unit == "row" else rows["request_id"].factorize()[0]
    rows["sample_weight"] = np.where(rows["reward"].groupby(units).transform("max") > 0, 1, 3)
    rows = rows[rng.random(len(rows))[units] < 1 / rows["sample_weight"]]
    assert get_finding(audit(rows), "propensity-calibration").cause == (None if kind == "marginal" else kind)


@pytest.mark.parametrize(
    "transform",
    [
        lambda rows: rows.sample(frac=1, random_state=0),
        lambda rows: rows.assign(position=rows["position"] + 1),
        lambda rows: pd.concat([rows, rows[:50]]),
        lambda rows: rows.groupby("request_id").agg(list),
    ],
    ids=["shuffled", "from 1", "duplicates", "lists"],
)
def test_slates_are_assembled_from_any_arrangement_of_rows(expected_estimates, transform):
    report = audit(transform(ROWS), TARGET, columns=CONDITIONAL, chunk_bytes=200_000, buckets=3)
    assert (report.log.unit, report.log.rows) == ("decision", WORLD.n)
    assert list_estimates(report) == expected_estimates


def test_an_export_gives_the_estimates_of_its_log(tmp_path):
    rng = np.random.default_rng(0)
    with DecisionLogger(PlackettLuce(1.0), FileSink(tmp_path / "log"), surface="home", salt="salt") as logger:
        for index in range(2_000):
            pinned = {1: "ad"} if index % 4 == 0 else None
            decision = logger.decide(
                index, list("abcd"), rng.normal(size=4), slots=2 + index % 2, pinned=pinned, user_id=index % 700
            )
            logger.reward(index, float(rng.random() < 0.3), item=decision.items[0])
            if index % 5 == 0:
                logger.reward(index, 2.0)
    export(tmp_path / "log", tmp_path / "rows.parquet", "uniform")
    report = audit(tmp_path / "rows.parquet", "uniform")
    assert list_estimates(report) == pytest.approx(list_estimates(audit(tmp_path / "log", "uniform")))


def test_a_request_that_lacks_an_earlier_slot_is_excluded():
    finding = get_finding(audit(ROWS[ROWS.index % 30 != 1], columns=CONDITIONAL), "invalid-propensity")
    assert (finding.status, finding.cause) == ("fail", "incomplete-slate")
    assert finding.value == pytest.approx(0.1, abs=0.01)


@pytest.mark.parametrize("options", [{"where": {"position": [0, 1]}}, {"slots": 2}], ids=str)
def test_the_first_slots_can_be_selected(options):
    expected = list_estimates(audit(SIMULATED_LOG.table(), TARGET, slots=2))
    assert list_estimates(audit(ROWS, TARGET, columns=CONDITIONAL, **options)) == pytest.approx(expected)


def test_a_target_column_must_be_conditional_too():
    probabilities = np.tile([1 / 6, 1 / 5, 1 / 4], WORLD.n)
    rows = ROWS.assign(new=probabilities, conditional_new=probabilities)
    expected = list_estimates(audit(SIMULATED_LOG.table(), "uniform"))
    assert list_estimates(audit(rows, "column:name=conditional_new", columns=CONDITIONAL)) == pytest.approx(expected)
    with pytest.raises(AuditError, match="rename that column to conditional_new"):
        audit(rows, "column:name=new", columns=CONDITIONAL)


@pytest.mark.parametrize("column", ["request_id", "position"])
def test_slates_need_a_request_and_a_position(column):
    with pytest.raises(AuditError, match=f"--column {column}=NAME"):
        audit(ROWS.drop(columns=column), columns=CONDITIONAL)
