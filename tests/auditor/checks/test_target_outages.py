"""`reward-outage` for a part of the log in which only the items on one side of a target have no rewards."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tests.auditor.checks.logs import START, build_world, get_finding, run_audit
from tests.auditor.checks.two_item_logs import audit_two_items, extract_events, get_target_finding, simulate_two_items
from truedraw import PlackettLuce
from truedraw_audit import PolicyTarget

CODE = "reward-outage"


def erase_rewards(frame, items, start_day, end_day):
    days = (frame.timestamp - START) / pd.Timedelta(days=1)
    return frame.assign(reward=frame.reward * ~(frame.item_id.isin(items) & days.between(start_day, end_day)))


@pytest.mark.parametrize("has_events", [False, True])
@pytest.mark.parametrize(("start_day", "end_day"), [(0, 6.5), (2, 8.5), (3.5, 10)])
def test_an_outage_of_the_targets_item_gives_no_wrong_conclusion(start_day, end_day, has_events):
    valid_frame = simulate_two_items(0.02)
    frame = erase_rewards(valid_frame, ["rare"], start_day, end_day)
    events = extract_events(frame) if has_events else None
    report = audit_two_items(frame, events)
    finding = get_target_finding(report, CODE)
    assert get_finding(report, CODE).status == "pass"
    assert (finding.status, finding.cause) == ("warn", "target-items")
    assert report.targets[0].conclusion == "cannot-tell"
    assert audit_two_items(valid_frame).targets[0].conclusion == "better"
    assert audit_two_items(frame, events, ignore=[CODE, "reward-censoring"]).targets[0].conclusion == "worse"
    times = [(pd.Timestamp(time) - START) / pd.Timedelta(days=1) for time in finding.examples[0].split(" to ")]
    assert times == pytest.approx([start_day, end_day], abs=0.5)


def test_an_item_with_a_higher_weight_does_not_hide_the_outage():
    frame = simulate_two_items(0.04)
    is_other = (frame.item_id == "rare") & (frame.index % 2 == 0)
    frame.loc[frame.item_id == "rare", ["propensity", "target"]] = 0.02, 0.1
    frame.loc[is_other, ["item_id", "target"]] = "other", 0.3
    assert get_target_finding(audit_two_items(erase_rewards(frame, ["rare"], 2, 8)), CODE).cause == "target-items"


@pytest.mark.parametrize("lost_versions", [["m-1"], ["m-0", "m-2", "m-3"]])
def test_model_versions_without_the_rewards_of_the_targets_item_are_named(lost_versions):
    frame = simulate_two_items(0.02)
    frame["model_version"] = "m-" + (frame.index % (len(lost_versions) + 1)).astype(str)
    frame.loc[(frame.item_id == "rare") & frame.model_version.isin(lost_versions), "reward"] = 0
    report = audit_two_items(frame)
    assert sorted(get_target_finding(report, CODE).examples) == lost_versions
    assert report.targets[0].conclusion == "cannot-tell"
    assert audit_two_items(frame, ignore=[CODE]).targets[0].conclusion == "worse"


def test_an_item_with_no_reward_event_withholds_the_conclusion_until_that_is_accepted():
    frame = erase_rewards(simulate_two_items(0.02), ["rare"], 0, 10)
    report = audit_two_items(frame, extract_events(frame))
    finding = get_target_finding(report, CODE)
    assert (finding.status, finding.cause, report.targets[0].conclusion) == ("warn", "item", "cannot-tell")
    # At the mean reward, the item would add 0.4 - 0.02 of that to the lift.
    assert finding.value == pytest.approx(0.38, rel=0.1)
    assert audit_two_items(frame, extract_events(frame), ignore=[CODE]).targets[0].conclusion == "worse"


@pytest.mark.parametrize("is_lost", [False, True])
def test_an_outage_of_one_item_is_found_in_slates(is_lost):
    world = build_world(n=20_000, click_rate=0.3)
    log = world.serve(PlackettLuce(2.0), slots=3)
    scores = np.where(world.candidate_ids == "item-2", 2.0, 0.0)
    lost_mask = (log.items == "item-2") & (np.arange(len(log)) > 8_000)[:, None] & is_lost
    target = PolicyTarget(PlackettLuce(1.0), world.scores_table(scores))
    finding = get_target_finding(run_audit(replace(log, rewards=log.rewards * ~lost_mask).table(), target), CODE)
    assert finding.status == ("warn" if is_lost else "pass")
    assert ("item item-2, which the target favors" in finding.message) == is_lost


def test_a_target_that_avoids_an_item_with_no_reward_event_is_better():
    frame = simulate_two_items(0.45, (0.1, 0.0))
    report = audit_two_items(frame, extract_events(frame))
    assert (get_target_finding(report, CODE).status, report.targets[0].conclusion) == ("pass", "better")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "compute_keep_probabilities",
    [lambda days: 0.1 ** (days / 10), lambda days: np.where(days % 7 < 5, 0.15, 1)],
    ids=["a tenfold decay", "a weekend item"],
)
def test_an_item_whose_rate_really_changes_passes(compute_keep_probabilities, seed):
    frame = simulate_two_items(0.1, (0.1, 0.3), seed=seed)
    keep_probabilities = compute_keep_probabilities((frame.timestamp - START) / pd.Timedelta(days=1))
    frame.loc[
        (frame.item_id == "rare") & (np.random.default_rng(9).random(len(frame)) > keep_probabilities), "reward"
    ] = 0
    assert get_target_finding(audit_two_items(frame), CODE).status == "pass"


def test_many_rare_items_are_tested_together_by_their_weight():
    frame = erase_rewards(simulate_two_items(0.02), ["rare"], 2, 8)
    frame["item_id"] = frame.item_id.where(frame.item_id == "common", frame.request_id)
    assert "0 rewards for the items that the target favors" in get_target_finding(audit_two_items(frame), CODE).message


def test_a_conclusion_that_the_missing_rewards_would_strengthen_stands():
    report = audit_two_items(erase_rewards(simulate_two_items(0.02, (0.1, 0.4)), ["rare"], 4, 8))
    assert (get_target_finding(report, CODE).status, report.targets[0].conclusion) == ("warn", "better")


def test_an_outage_of_the_item_that_the_target_avoids_is_found():
    frame = erase_rewards(simulate_two_items(0.3, (0.1, 0.09)), ["common"], 4, 7)
    report = audit_two_items(frame)
    assert "0 rewards for item common, which the target avoids" in get_target_finding(report, CODE).message
    assert report.targets[0].conclusion == "cannot-tell"


@pytest.mark.parametrize("seed", range(3))
def test_a_fall_that_all_items_share_is_not_the_targets(seed):
    frame = erase_rewards(simulate_two_items(0.02, seed=seed), ["rare", "common"], 2, 8)
    assert get_target_finding(audit_two_items(frame), CODE).status == "pass"
