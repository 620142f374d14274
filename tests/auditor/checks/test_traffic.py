"""`exploration`, `drift` and `covariate-shift`: properties of the log's own traffic."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tests.auditor.checks.logs import SOFTMAX, build_world, get_finding, get_status_and_cause, run_audit, simulate_log
from truedraw import EpsilonGreedy, Softmax


def test_a_logging_policy_that_never_explored_fails():
    assert get_status_and_cause(run_audit(simulate_log(EpsilonGreedy(0)).table()), "exploration") == (
        "fail",
        "deterministic",
    )


def test_a_greedy_fraction_of_the_traffic_warns():
    frame = pd.concat([simulate_log().flat().head(1_500), simulate_log(EpsilonGreedy(0)).flat().tail(500)])
    finding = get_finding(run_audit(frame), "exploration")
    assert (finding.status, finding.cause, finding.value) == ("warn", "certain", 0.25)


def test_a_single_candidate_may_have_propensity_one():
    assert get_finding(run_audit(simulate_log(candidates=(1, 5)).table()), "exploration").status == "pass"


def test_a_softmax_of_raw_click_rates_is_nearly_uniform_until_it_takes_their_logarithm():
    rates = build_world().click_rates / 20
    reports = [
        run_audit(build_world().serve(policy, rates).table()) for policy in (Softmax(1), Softmax(1, transform="log"))
    ]
    assert [get_status_and_cause(report, "exploration") for report in reports] == [
        ("warn", "nearly-uniform"),
        ("pass", None),
    ]


@pytest.mark.parametrize(("log_format", "tolerance"), [("table", 1e-9), ("flat", 0.06)])
def test_the_fraction_of_unsupported_items_is_measured(log_format, tolerance):
    finding = get_finding(run_audit(getattr(simulate_log(Softmax(2, explore_top=3)), log_format)()), "exploration")
    assert (finding.status, finding.cause, finding.value) == ("warn", "shortfall", pytest.approx(0.4, abs=tolerance))


@pytest.mark.parametrize("row_count", [1, 3, 20])
def test_a_few_rows_show_no_exploration_shortfall(row_count):
    assert (
        get_finding(run_audit(simulate_log(EpsilonGreedy(0.04), n=row_count).table()), "exploration").cause
        != "shortfall"
    )


def test_a_propensity_too_small_for_the_size_of_the_log_is_located():
    frame = simulate_log().flat().drop(columns="n_eligible")
    frame.loc[7, "propensity"] = 1e-9
    frame.to_csv("log.csv", index=False)
    finding = get_finding(run_audit("log.csv"), "exploration")
    assert (finding.status, finding.cause, finding.examples) == ("warn", "tiny-propensity", ["log.csv:9"])


def build_drifting_log(days):
    log = simulate_log(n=10_000, days=days)
    return replace(log, rewards=log.rewards * np.repeat([1, 0.5], 5_000)[:, None]).flat()


def test_a_lasting_change_in_the_reward_warns():
    finding = get_finding(run_audit(build_drifting_log(14.0)), "drift")
    assert (finding.status, finding.value) == ("warn", pytest.approx(2 / 3, abs=0.1))


def test_the_same_change_within_three_days_is_reported_and_passes():
    finding = get_finding(run_audit(build_drifting_log(3.0)), "drift")
    assert (finding.status, finding.value) == ("pass", pytest.approx(2 / 3, abs=0.1))


def test_a_new_market_in_the_second_half_is_a_shift():
    log = simulate_log()
    countries = np.where(np.arange(2_000) > 1_400, "IN", log.countries)
    finding = get_finding(run_audit(replace(log, countries=countries).table()), "covariate-shift")
    assert (finding.status, finding.examples) == ("warn", ["country"])
    assert "IN" not in finding.message


@pytest.mark.parametrize("log_format", ["table", "flat"])
@pytest.mark.parametrize(("fractions", "status"), [([0.5, 0.3, 0.15, 0.05], "pass"), ([0.1, 0.2, 0.3, 0.4], "warn")])
def test_the_stability_index_against_a_reference_sample_is_the_textbook_one(log_format, fractions, status):
    names = ["US", "DE", "JP", "BR"]
    reference = pd.DataFrame({"country": np.repeat(names, np.multiply(fractions, 2_000).astype(int))})
    finding = get_finding(run_audit(getattr(simulate_log(), log_format)(), reference=reference), "covariate-shift")
    logged = np.array([np.mean(simulate_log().countries == name) for name in names])
    assert (finding.status, finding.value) == (
        status,
        pytest.approx((logged - fractions) @ np.log(logged / fractions), abs=0.01),
    )


def test_a_reference_may_be_a_later_log():
    later = build_world(2).serve(SOFTMAX)
    path = replace(later, countries=np.full(2_000, "JP", dtype=object)).write("recent.jsonl")
    finding = get_finding(run_audit(simulate_log().table(), reference=path), "covariate-shift")
    assert finding.status == "warn"
    assert "reference sample" in finding.message


@pytest.mark.parametrize(("shift", "status"), [(0, "pass"), (1, "warn")])
def test_a_numeric_field_is_compared_by_deciles(shift, status):
    rng = np.random.default_rng(0)
    frame, reference = (
        simulate_log().flat().assign(age=rng.normal(size=2_000)),
        pd.DataFrame({"age": rng.normal(shift, size=500)}),
    )
    assert get_finding(run_audit(frame, reference=reference), "covariate-shift").status == status


def test_a_reference_that_shares_no_field_is_skipped():
    report = run_audit(simulate_log().table(), reference=pd.DataFrame({"device": ["phone", "tablet"]}))
    assert get_finding(report, "covariate-shift").status == "skipped"


def test_the_drift_message_states_both_means():
    message = get_finding(run_audit(build_drifting_log(14.0)), "drift").message
    assert re.match(r"The mean reward went from 0\.\d+ in the first half of the days to 0\.\d+ in the second", message)
