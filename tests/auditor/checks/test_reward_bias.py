"""`reward-bias`: faults in under 1% of the rewards, which hold half of the target's value or fall at random."""

import numpy as np
import pandas as pd
import pytest

from tests.auditor.checks.logs import build_decision, build_reward, get_finding, get_status_and_cause
from tests.auditor.checks.two_item_logs import audit_two_items, extract_events, get_target_finding, simulate_two_items

CODE = "reward-bias"


def rename_items(frame, mask):
    events = extract_events(frame)
    return frame, events.assign(item_id=events.item_id.mask(mask, "OTHER"))


def corrupt_values(frame, mask):
    events = extract_events(frame)
    return frame, events.assign(value=events.value.astype(str).mask(mask, "yes please"))


def corrupt_request_ids(frame, mask):
    events = extract_events(frame)
    return frame, events.assign(request_id=events.request_id.mask(mask, events.request_id.str.upper()))


def drop_numbered_events(frame, mask):
    events = extract_events(frame)
    events = events.assign(v=1, type="reward", producer="tracker", seq=np.arange(len(events)))
    return frame, events.rename(columns={"item_id": "item"})[~mask[events.index]]


def corrupt_cells(frame, mask):
    return frame.assign(reward=frame.reward.astype(str).mask(mask, "yes please")), None


def empty_cells(frame, mask):
    return frame.assign(reward=frame.reward.mask(mask)), None


def repeat_rows(frame, mask):
    return pd.concat([frame.assign(reward=frame.reward.mask(mask, 0)), frame[mask]]), None


def drop_propensities(frame, mask):
    return frame.assign(propensity=frame.propensity.mask(mask)), None


FAULTS = [
    (rename_items, "uncredited"),
    (corrupt_values, "unreadable"),
    (corrupt_request_ids, "lost"),
    (drop_numbered_events, "lost"),
    (corrupt_cells, "unknown"),
    (empty_cells, "unknown"),
    (repeat_rows, "unknown"),
    (drop_propensities, "lost"),
]


@pytest.mark.parametrize(("inject", "cause"), FAULTS)
def test_a_fault_in_the_rewards_of_the_targets_item_fails_the_target(inject, cause):
    frame = simulate_two_items()
    mask = (frame.item_id == "rare") & (frame.reward > 0)
    report = audit_two_items(*inject(frame, mask))
    assert "fail" not in {finding.status for finding in report.findings}
    assert get_status_and_cause(report, CODE) == ("fail", cause)
    weighted_rewards = frame.target / frame.propensity * frame.reward
    true_fraction = weighted_rewards[mask].sum() / weighted_rewards.sum()
    # Lost rewards are extrapolated from the log's rate, which is below the item's.
    tolerance = 0.15 if cause == "lost" else 0.03
    assert get_finding(report, CODE).value == pytest.approx(true_fraction, abs=tolerance)


@pytest.mark.parametrize("inject", [inject for inject, _ in FAULTS])
def test_the_loss_of_most_of_that_items_rewards_never_gives_the_wrong_sign(inject):
    frame = simulate_two_items(row_count=200_000)
    mask = (frame.item_id == "rare") & (frame.reward > 0) & (frame.index % 4 > 0)
    assert audit_two_items(*inject(frame, mask)).targets[0].conclusion in (None, "cannot-tell")


@pytest.mark.parametrize("inject", [inject for inject, _ in FAULTS])
@pytest.mark.parametrize(("rare_click_rate", "conclusion"), [(0.16, "better"), (0.05, "worse")])
def test_the_same_fault_at_random_keeps_the_conclusion(inject, rare_click_rate, conclusion):
    frame = simulate_two_items(0.05, (0.10, rare_click_rate), row_count=40_000)
    report = audit_two_items(*inject(frame, (frame.reward > 0) & (frame.index % 200 == 0)))
    assert (report.verdict, report.targets[0].conclusion) == ("warn", conclusion)


def test_retries_of_one_items_rewards_make_a_false_lift_inconclusive():
    frame = simulate_two_items(0.1, (0.10, 0.09), row_count=40_000)
    events = extract_events(frame)
    retries = events[events.item_id == "rare"].assign(timestamp=events.timestamp + pd.Timedelta(seconds=2))
    events = pd.concat([events, retries], ignore_index=True)
    report = audit_two_items(frame, events)
    assert get_status_and_cause(report, "duplicates") == ("warn", "reward-repeat")
    assert (get_status_and_cause(report, CODE), report.targets[0].conclusion) == (("warn", "repeated"), "cannot-tell")
    assert audit_two_items(frame, events.assign(event_id=events.index)).targets[0].conclusion == "better"
    assert get_finding(audit_two_items(frame, events, reward_merge="max"), CODE).status == "pass"


def test_an_unreadable_reward_record_is_weighted_as_its_decision(audit_records):
    records = []
    for index in range(4_000):
        is_rare = index % 200 == 0
        records.append(build_decision(f"r{index}", "b" if is_rare else "a", propensities=[0.005 if is_rare else 0.995]))
        records.append(build_reward(f"r{index}", "n/a?" if is_rare else 1 + index % 2))
    finding = get_finding(audit_records(records, "uniform:items=2"), CODE)
    assert (finding.status, finding.cause, finding.value) == ("fail", "unreadable", pytest.approx(0.5, abs=0.01))


def test_the_message_states_the_fault_and_the_targets_fraction():
    frame = simulate_two_items()
    mask = (frame.item_id == "rare") & (frame.reward > 0)
    finding = get_target_finding(audit_two_items(*rename_items(frame, mask)), CODE)
    assert finding.message.startswith(
        f"The log has {mask.sum()} unattributed rewards. With the target's weights, about {finding.value:.0%} of its"
    )


def test_a_large_missing_fraction_warns_even_where_the_interval_is_wider():
    frame = simulate_two_items(row_count=10_000)
    mask = frame.index == frame.index[(frame.item_id == "rare") & (frame.reward > 0)][0]
    finding = get_target_finding(audit_two_items(*corrupt_values(frame, pd.Series(mask))), CODE)
    assert (finding.status, finding.cause) == ("warn", "unreadable")
    assert finding.value > 0.05
