"""From the SDK, through files and the audit, to a value that is known by arithmetic."""

import json
import math
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from truedraw import DecisionLogger, Ensemble, EpsilonGreedy, Explicit, FileSink, PlackettLuce, RewardLogger, Softmax
from truedraw_audit import audit

REQUEST_COUNT = 3000
ITEMS = ["a", "b", "c", "d", "banned"]
SCORES = [0.4, 0.3, 0.2, 0.1, -math.inf]
# Rewards are ordered opposite to the scores, so the logging policy's value is far from every target's.
ITEM_REWARDS = {"a": 0.1, "b": 0.3, "c": 0.6, "d": 1.0, "ad": 0.2}
POSITION_WEIGHTS = [1.0, 0.5, 0.25]
UNIFORM_VALUE = 0.5
START = datetime(2027, 1, 4, tzinfo=UTC)


def get_timestamp(request):
    return START + timedelta(seconds=request)


def log_rewards(log, request, items):
    for position_weight, item in zip(POSITION_WEIGHTS, items, strict=False):
        log.reward(request, position_weight * ITEM_REWARDS[item], item=item, timestamp=get_timestamp(request))


def serve_requests(log, scores=SCORES, requests=range(REQUEST_COUNT), **arguments):
    for request in requests:
        log_rewards(
            log, request, log.decide(request, ITEMS, scores, timestamp=get_timestamp(request), **arguments).items
        )


@pytest.fixture
def create_logger(tmp_path):
    def create_logger(policy, sink=None, **settings):
        return DecisionLogger(policy, sink or FileSink(tmp_path), surface="home", salt="audit", **settings)

    return create_logger


def get_status(report, code):
    (finding,) = [finding for finding in report.findings if finding.code == code]
    return finding.status


def assert_true_values_recovered(report, *true_values, rows=REQUEST_COUNT):
    assert report.verdict != "fail", report.to_json()
    assert report.log.rows == rows
    assert get_status(report, "propensity-mismatch") == get_status(report, "propensity-calibration") == "pass"
    for target, true_value in zip(report.targets, true_values, strict=True):
        estimate = target.estimates["snips"]
        assert estimate.value == pytest.approx(true_value, rel=0.06)
        assert estimate.low <= true_value <= estimate.high


@pytest.mark.parametrize(
    ("policy", "scores"),
    [
        (EpsilonGreedy(0.5), SCORES),
        (Softmax(0.2), SCORES),
        (Softmax(0.01, epsilon=0.5), SCORES),
        (Softmax(1, transform="log"), SCORES),
        (Softmax(1, epsilon=0.5, transform="log"), [0.04, 0.01, 0, 0, -math.inf]),
        (Explicit(), np.array(SCORES, dtype=np.float32)),
        (Ensemble(EpsilonGreedy(0.3), weights=[4, 1]), [SCORES, [0, 1, 0, 0, -math.inf]]),
    ],
    ids=lambda value: str(value)[:60],
)
def test_each_one_slot_policy(tmp_path, create_logger, policy, scores):
    with create_logger(policy) as log:
        serve_requests(log, scores)
    assert_true_values_recovered(audit(tmp_path, targets=["uniform"]), UNIFORM_VALUE)


@pytest.mark.parametrize(
    "policy", [EpsilonGreedy(0.7), PlackettLuce(0.3), PlackettLuce(1, 0.2, transform="log")], ids=str
)
def test_each_slate_policy(tmp_path, create_logger, policy):
    with create_logger(policy) as log:
        serve_requests(log, slots=2)
    assert_true_values_recovered(audit(tmp_path, targets=["uniform", "greedy"]), 1.5 * UNIFORM_VALUE, 0.1 + 0.5 * 0.3)


@pytest.mark.parametrize("policy", [EpsilonGreedy(0.5, explore_top=3), Softmax(0.2, explore_top=3)], ids=str)
def test_explore_top_supports_a_target_inside_it_and_rejects_one_outside(tmp_path, create_logger, policy):
    with create_logger(policy) as log:
        serve_requests(log)
    assert_true_values_recovered(
        audit(tmp_path, targets=["epsilon-greedy:epsilon=1,explore_top=3"]), (0.1 + 0.3 + 0.6) / 3
    )
    (outside,) = audit(tmp_path, targets=["uniform"], reward_cap=1).targets
    assert (outside.verdict, outside.estimates) == ("fail", None)
    assert outside.unsupported_mass == pytest.approx(0.25)
    assert outside.bounds.low <= UNIFORM_VALUE <= outside.bounds.high


def test_explore_slots_supports_a_target_that_explores_no_further(tmp_path, create_logger):
    with create_logger(PlackettLuce(0.2, explore_slots=1)) as log:
        serve_requests(log, slots=2)
    # The second slot is "a", unless "a" came first.
    true_value = UNIFORM_VALUE + 0.5 * (0.75 * 0.1 + 0.25 * 0.3)
    assert_true_values_recovered(audit(tmp_path, targets=["epsilon-greedy:epsilon=1,explore_slots=1"]), true_value)
    assert audit(tmp_path, targets=["uniform"]).targets[0].estimates is None


@pytest.mark.parametrize(
    ("policy", "slots", "pinned", "true_value"),
    [
        (Softmax(0.2), 2, {0: "ad"}, 0.2 + 0.5 * UNIFORM_VALUE),
        (PlackettLuce(0.2), 3, {1: "b"}, 0.5 * 0.3 + 1.25 * (0.1 + 0.6 + 1.0) / 3),
        (Explicit(), 2, {1: "b"}, 0.5 * 0.3 + (0.1 + 0.6 + 1.0) / 3),
    ],
    ids=["outsider", "candidate", "explicit"],
)
def test_a_pinned_slot_holds_under_the_target_too(tmp_path, create_logger, policy, slots, pinned, true_value):
    with create_logger(policy) as log:
        serve_requests(log, slots=slots, pinned=pinned)
    assert_true_values_recovered(audit(tmp_path, targets=["uniform"]), true_value)


def test_empty_decisions_count_as_decisions_with_zero_reward(tmp_path, create_logger):
    with create_logger(Softmax(0.2)) as log:
        serve_requests(log, requests=range(0, REQUEST_COUNT, 2))
        serve_requests(log, [-math.inf] * 5, requests=range(1, REQUEST_COUNT, 2))
    assert_true_values_recovered(audit(tmp_path, targets=["uniform"]), UNIFORM_VALUE / 2)


def test_a_policy_and_features_for_each_request(tmp_path, create_logger):
    with create_logger(Softmax(0.2), model_version="m-1") as log:
        serve_requests(log, requests=range(0, REQUEST_COUNT, 2), features={"bid": [1, 2, 3, 4, 5]})
        serve_requests(log, requests=range(1, REQUEST_COUNT, 2), policy=EpsilonGreedy(0.5), model_version="m-2")
    assert_true_values_recovered(audit(tmp_path, targets=["uniform"]), UNIFORM_VALUE)


def test_lean_records_support_a_uniform_target(tmp_path, create_logger):
    with create_logger(Softmax(0.2), full_fraction=0.2) as log:
        serve_requests(log)
    assert_true_values_recovered(audit(tmp_path, targets=["uniform"]), UNIFORM_VALUE)


def test_an_override_is_part_of_the_environment(tmp_path, create_logger):
    with create_logger(Softmax(0.2)) as log:
        for request in range(REQUEST_COUNT):
            items = log.decide(request, ITEMS, SCORES, timestamp=get_timestamp(request)).items
            if items == ["d"]:
                items = ["ad"]
                log.served(request, items, timestamp=get_timestamp(request))
            log_rewards(log, request, items)
    report = audit(tmp_path, targets=["uniform"])
    assert get_status(report, "overrides") == "warn"
    assert_true_values_recovered(report, (0.1 + 0.3 + 0.6 + 0.2) / 4)


@pytest.mark.parametrize(
    ("lost_requests", "expected"),
    [(range(0), "pass"), (range(100, 110), "warn"), (range(100, 200), "fail"), (range(2900, 3000), "fail")],
    ids=["none", "few", "many", "last"],
)
def test_decisions_that_the_sink_rejected_are_found(tmp_path, create_logger, lost_requests, expected):
    class FlakySink(FileSink):
        def write(self, line, key):
            if b'"type":"decision"' in line and int(key) in lost_requests:
                raise OSError("the disk is full")
            super().write(line, key)

    with create_logger(Softmax(0.2), FlakySink(tmp_path, max_bytes=200_000)) as log:
        serve_requests(log)
    report = audit(tmp_path, targets=["uniform"])
    assert (get_status(report, "lost-records"), report.log.rows) == (expected, REQUEST_COUNT - len(lost_requests))
    assert (report.targets[0].estimates is None) == (expected == "fail")


def test_named_rewards_from_another_service_count_once_for_each_event(tmp_path, create_logger):
    with create_logger(Softmax(0.2)) as log, RewardLogger(FileSink(tmp_path)) as orders:
        for request in range(REQUEST_COUNT):
            item = log.decide(request, ITEMS, SCORES, timestamp=get_timestamp(request)).item
            log_rewards(log, request, [item])
            for order in ("first", "first", "second"):
                orders.reward(
                    request, 10 * ITEM_REWARDS[item], name="purchase", event_id=order, timestamp=get_timestamp(request)
                )
    assert_true_values_recovered(audit(tmp_path, targets=["uniform"], reward_name="purchase"), 20 * UNIFORM_VALUE)
    assert_true_values_recovered(audit(tmp_path, targets=["uniform"], reward_name="reward"), UNIFORM_VALUE)


def test_retries_on_another_host_count_once(tmp_path, create_logger):
    with create_logger(Softmax(0.2)) as log, create_logger(Softmax(0.2)) as other:
        serve_requests(log)
        for request in range(0, REQUEST_COUNT, 3):
            other.decide(request, ITEMS, SCORES, timestamp=get_timestamp(request))
    report = audit(tmp_path, targets=["uniform"])
    assert get_status(report, "duplicates") == "warn"
    assert_true_values_recovered(report, UNIFORM_VALUE)


def test_a_file_that_is_still_being_written_can_be_audited(tmp_path, create_logger):
    with create_logger(Softmax(0.2)) as log:
        serve_requests(log)
        (path,) = tmp_path.iterdir()
        with path.open("ab") as file:
            file.write(b'{"v":1,"type":"decision","surface":"ho')
        report = audit(tmp_path, targets=["uniform"])
    assert (get_status(report, "lost-records"), report.log.set_aside) == ("pass", 1)
    assert_true_values_recovered(report, UNIFORM_VALUE)


@pytest.mark.parametrize("lost_type", ["decision", "reward"])
def test_a_loss_is_reported_with_its_host_and_time_range(tmp_path, create_logger, lost_type):
    host = "ranker-deployment-with-a-long-name-7d9f8b6c5d-x2k4p-eu-west-1a"
    lost_requests = range(1280, 1920) if lost_type == "decision" else range(REQUEST_COUNT)

    class LossySink(FileSink):
        def write(self, line, key):
            record = json.loads(line)
            # A gap must be attributed without the close record. The loss of a whole type shows only against it.
            if record["type"] == "close" and lost_type == "decision":
                return
            if record["type"] != lost_type or int(key) not in lost_requests:
                super().write(line, key)

    with create_logger(Softmax(0.2), LossySink(tmp_path), host=host) as log:
        serve_requests(log)
    with create_logger(Softmax(0.2), host="healthy") as log:
        serve_requests(log, requests=range(REQUEST_COUNT, REQUEST_COUNT + 500))
    (finding,) = [finding for finding in audit(tmp_path).findings if finding.code == "lost-records"]
    (producer,) = finding.examples
    assert (finding.cause, producer.partition("/")[0]) == (f"lost-{lost_type}", host)
    start, end = ("00:21", "00:32") if lost_type == "decision" else ("00:00", "00:49")
    assert f"{producer} (about 2027-01-04 {start} UTC to 2027-01-04 {end} UTC)" in finding.message
