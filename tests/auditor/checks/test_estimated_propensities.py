import re

import numpy as np
import pandas as pd
import pytest

from tests.auditor.checks.logs import SOFTMAX, build_world, get_finding, get_status_and_cause, run_audit, simulate_log
from truedraw import EpsilonGreedy
from truedraw_audit import AuditError, TableTarget

CODE = "estimated-propensities"
ITEMS = np.array(list("abc"))
RATES = np.array([0.1, 0.5, 0.2])
ALWAYS_B = TableTarget(pd.DataFrame({"item_id": ["b"], "probability": [1.0]}))


def build_impressions(select_items, click_rate=lambda preference, item: RATES[item], row_count=6_000):
    """Each user has a preferred item, 0 to 2, that the log shows only through `user_id` or `segment`."""
    rng = np.random.default_rng(0)
    user = rng.integers(1_500, size=row_count)
    preference = user % 3
    item = select_items(preference, rng)
    clicked = rng.random(row_count) < click_rate(preference, item)
    return pd.DataFrame(
        {"user_id": user, "segment": preference, "item_id": ITEMS[item], "reward": clicked.astype(float)}
    )


def select_at_random(preference, rng):
    return rng.choice(3, len(preference), p=[0.6, 0.3, 0.1])


def build_personalised_log():
    """Only users who prefer b get it. Its click rate is 0.6 for them and 0.2 overall, against the ranker's 0.33."""
    return build_impressions(
        lambda preference, rng: preference,
        lambda preference, item: np.where(item == 1, 0.6, 0.2) * (preference == item),
    )


@pytest.mark.parametrize("field", ["user_id", "segment"])
@pytest.mark.parametrize("assume_random", [False, True])
def test_a_deterministic_personalised_ranker_fails_whatever_the_user_assumes(field, assume_random):
    frame = build_personalised_log()[[field, "item_id", "reward"]]
    report = run_audit(frame, ALWAYS_B, propensities="counts", assume_random=assume_random)
    assert get_status_and_cause(report, CODE) == ("fail", "predictable")
    assert get_finding(report, CODE).examples == [field]
    assert (report.targets[0].estimates, report.targets[0].conclusion) == (None, None)


def test_a_ranker_whose_inputs_are_not_logged_gets_no_conclusion():
    report = run_audit(build_personalised_log()[["item_id", "reward"]], ALWAYS_B, propensities="counts")
    assert report.targets[0].lift.low > 0, "the lift is significantly positive, and wrong"
    assert (get_status_and_cause(report, CODE), report.targets[0].conclusion) == (("warn", "unconfirmed"), None)
    assert "--assume-random" in report.next_step


def test_counting_within_the_field_shows_that_such_a_ranker_never_explored():
    report = run_audit(build_personalised_log(), ALWAYS_B, propensities="counts:by=segment", assume_random=True)
    assert (get_status_and_cause(report, "exploration"), report.targets[0].conclusion) == (
        ("fail", "deterministic"),
        None,
    )


def test_counts_recover_the_value_for_a_random_logging_policy():
    report = run_audit(build_impressions(select_at_random), ALWAYS_B, propensities="counts", assume_random=True)
    target = report.targets[0]
    assert (get_status_and_cause(report, CODE), target.verdict, target.conclusion) == (
        ("warn", "assumed"),
        "warn",
        "better",
    )
    assert target.estimates["snips"].low < 0.5 < target.estimates["snips"].high
    assert get_finding(report, "propensity-calibration").status == "skipped"


def test_grouped_empirical_propensities_remove_confounding():
    frame = build_impressions(
        lambda preference, rng: np.where(
            rng.random(len(preference)) < 0.6, preference, rng.integers(3, size=len(preference))
        ),
        lambda preference, item: np.where(preference == item, 0.7, 0.1),
    )
    assert get_finding(run_audit(frame, ALWAYS_B, propensities="counts"), CODE).status == "fail"
    estimate = run_audit(frame, ALWAYS_B, propensities="counts:by=segment").targets[0].estimates["snips"]
    assert estimate.low < 0.3 < estimate.high


DRAW_DEPENDENT_COLUMNS = {
    "brand": lambda frame: frame.item_id.str.upper(),
    "category": lambda frame: frame.item_id == "a",
    "badge": lambda frame: np.where(frame.item_id == "a", "new", None),
    "colour": lambda frame: frame.item_id.where(frame.index % 10 > 0),
    "cost": lambda frame: frame.item_id.map({"a": 5.0, "b": 9.0, "c": 20.0}) + frame.index // 1_000,
    "item_stock": lambda frame: frame.item_id.map({"a": 0, "b": 1_000, "c": 2_000}) + frame.index // 30,
    "dwell": lambda frame: frame.reward * frame.item_id.map({"a": 5, "b": 9, "c": 20}),
}


@pytest.mark.parametrize("name", DRAW_DEPENDENT_COLUMNS)
def test_item_attributes_and_outcomes_are_listed_and_not_tested(name):
    frame = build_impressions(select_at_random).assign(**{name: DRAW_DEPENDENT_COLUMNS[name]})
    frame["timestamp"] = pd.date_range("2025-03-03", periods=len(frame), freq="min", tz="UTC")
    finding = get_finding(run_audit(frame, propensities="counts"), CODE)
    assert (finding.status, finding.cause) == ("warn", "unconfirmed")
    assert f"were not tested: {name}." in finding.message


@pytest.mark.parametrize("name", ["model_score", "cluster", "slot_of_day"])
def test_a_field_that_predicts_the_item_fails_beside_an_item_attribute(name):
    rng = np.random.default_rng(0)
    clusters = np.arange(6_000) // 50 % 6 if name == "slot_of_day" else rng.integers(6, size=6_000)
    items = clusters % 3
    columns = {
        "timestamp": pd.date_range("2025-03-03", periods=6_000, freq="min", tz="UTC"),
        "item_id": ITEMS[items],
        "brand": items,
        name: items + rng.normal(size=6_000) if name == "model_score" else clusters,
        "reward": rng.random(6_000) < 0.2,
    }
    finding = get_finding(run_audit(pd.DataFrame(columns), propensities="counts", assume_random=True), CODE)
    assert (finding.status, finding.examples[0]) == ("fail", name)
    assert "brand" not in finding.examples


def test_a_ranker_that_rotates_its_item_every_hour_fails():
    frame = build_impressions(lambda preference, rng: np.arange(len(preference)) // 60 % 3)
    frame["timestamp"] = pd.date_range("2025-03-03", periods=len(frame), freq="min", tz="UTC")
    assert get_finding(run_audit(frame, propensities="counts"), CODE).examples == ["time"]


def test_page_reloads_that_repeat_a_random_draw_do_not_fail():
    frame = build_impressions(select_at_random).drop(columns=["user_id", "segment"])
    frame = frame.loc[frame.index.repeat(np.where(frame.index % 4, 1, 3))]
    frame["timestamp"] = pd.date_range("2025-03-03", periods=len(frame), freq="min", tz="UTC")
    assert get_status_and_cause(run_audit(frame, propensities="counts"), CODE) == ("warn", "unconfirmed")


def test_the_removed_ignore_setting_is_an_error():
    with pytest.raises(AuditError, match="ignore= was removed"):
        run_audit(build_impressions(select_at_random), propensities="counts:ignore=segment")


def test_wording():
    report = run_audit(build_personalised_log().drop(columns="user_id"), ALWAYS_B, propensities="counts")
    assert get_finding(report, CODE).message.startswith("The item depends on segment: two rows that share segment have")
    assert report.next_step.startswith("Log candidates and scores with DecisionLogger and EpsilonGreedy(0)")
    assert not re.search("--assume-random|by=|ignore=", report.to_json())


def test_a_logging_policy_that_changed_while_the_log_was_written_fails():
    frame = build_impressions(lambda preference, rng: np.sort(select_at_random(preference, rng)))
    frame["timestamp"] = pd.date_range("2025-03-03", periods=len(frame), freq="min", tz="UTC")
    assert get_finding(run_audit(frame, propensities="counts"), CODE).examples == ["time"]


@pytest.mark.parametrize(("specification", "status"), [([0.6, 0.3, 0.1], "pass"), ([0.3, 0.3, 0.4], "fail")])
def test_a_table_of_the_logging_policy_is_tested_against_the_frequencies(specification, status):
    pd.DataFrame({"item_id": ITEMS, "probability": specification}).to_csv("logger.csv", index=False)
    report = run_audit(build_impressions(select_at_random), ALWAYS_B, propensities="table:path=logger.csv")
    assert (get_finding(report, "propensity-calibration").status, report.targets[0].conclusion) == (status, None)


def build_log_without_propensities(policy):
    build_world(n=4_000).write_scores("old.jsonl", build_world(n=4_000).old_scores)
    return simulate_log(policy, n=4_000).flat().drop(columns="propensity")


def test_propensities_reconstructed_from_the_true_policy_give_the_logged_estimate():
    report = run_audit(
        build_log_without_propensities(SOFTMAX), "uniform", propensities="softmax:temperature=0.8,scores=old.jsonl"
    )
    logged = run_audit(simulate_log(n=4_000).flat(), "uniform").targets[0]
    assert report.targets[0].estimates["ips"].value == pytest.approx(logged.estimates["ips"].value)
    assert (get_finding(report, "propensity-calibration").status, report.targets[0].conclusion) == ("pass", None)


def test_a_greedy_ranker_declared_as_a_softmax_fails_calibration():
    specification = "softmax:temperature=0.8,scores=old.jsonl"
    report = run_audit(
        build_log_without_propensities(EpsilonGreedy(0)), "uniform", propensities=specification, assume_random=True
    )
    assert (get_finding(report, "propensity-calibration").status, report.targets[0].estimates) == ("fail", None)
