import numpy as np
import pandas as pd
import pytest

from tests.auditor.checks.logs import get_finding, get_status_and_cause, run_audit

CODE = "heavy-tails"
TARGET = "column:name=target"


def build_log(draw_a, draw_b, seed=0, row_count=20_000):
    """The logging policy shows item b in 20% of the requests and the target in 90%. 10% of the rows are rewarded."""
    rng = np.random.default_rng(seed)
    is_b = rng.random(row_count) < 0.2
    amounts = np.where(is_b, draw_b(rng, row_count), draw_a(rng, row_count))
    columns = {
        "item_id": np.where(is_b, "b", "a"),
        "propensity": np.where(is_b, 0.2, 0.8),
        "target": np.where(is_b, 0.9, 0.1),
        "reward": amounts * (rng.random(row_count) < 0.1),
    }
    return pd.DataFrame(columns)


def build_lognormal_sampler(mean, sigma):
    return lambda rng, size: mean * rng.lognormal(-(sigma**2) / 2, sigma, size)


def test_an_unsampled_tail_gives_no_conclusion_of_the_wrong_sign():
    unchecked_conclusions = []
    for seed in range(12):
        log = build_log(build_lognormal_sampler(10, 0.3), build_lognormal_sampler(12, 3), seed)
        report = run_audit(log, TARGET)
        assert get_status_and_cause(report, CODE) == ("warn", "heavy-tail")
        assert report.targets[0].conclusion != "worse"
        unchecked_conclusions.append(run_audit(log, TARGET, ignore=CODE).targets[0].conclusion)
    assert "worse" in unchecked_conclusions


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("mean_b", "conclusion"), [(1, "cannot-tell"), (100, "better")])
def test_only_the_conclusion_that_the_tail_opposes_is_withheld(mean_b, conclusion, sign):
    log = build_log(build_lognormal_sampler(10 * sign, 0.3), build_lognormal_sampler(mean_b * sign, 1.9))
    report = run_audit(log, TARGET, lower_is_better=sign < 0, ignore="effective-sample-size")
    assert report.targets[0].conclusion == conclusion


@pytest.mark.parametrize("shape", [0.3, 0.9])
def test_the_value_is_the_pareto_shape_in_any_chunking(shape):
    def draw_pareto(rng, size):
        return rng.random(size) ** -shape

    build_log(draw_pareto, draw_pareto, row_count=100_000).to_csv("log.csv", index=False)
    finding = get_finding(run_audit("log.csv", TARGET), CODE)
    assert finding.value == pytest.approx(shape, rel=0.2)
    assert get_finding(run_audit("log.csv", TARGET, chunk_bytes=300_000, buckets=4), CODE).value == finding.value


@pytest.mark.parametrize(
    "draw_b",
    [
        lambda rng, size: np.full(size, 10.0) * (rng.random(size) < 0.3),
        build_lognormal_sampler(3, 0.5),
        lambda rng, size: rng.choice([1.0, 20.0], size, p=[0.9, 0.1]),
        lambda rng, size: np.minimum(build_lognormal_sampler(3, 2)(rng, size), 20),
    ],
    ids=["two values", "light tail", "price list", "capped"],
)
def test_bounded_and_light_tailed_rewards_pass_and_conclude(draw_b):
    report = run_audit(build_log(lambda rng, size: np.full(size, 10.0), draw_b), TARGET)
    assert (get_finding(report, CODE).status, report.targets[0].conclusion) == ("pass", "worse")


@pytest.mark.parametrize(("margin", "conclusion"), [(2, "worse"), (500, "cannot-tell")])
def test_the_largest_opposing_reward_sets_a_margin(margin, conclusion):
    log = build_log(build_lognormal_sampler(10, 0.3), build_lognormal_sampler(5, 0.3))
    assert run_audit(log, TARGET, thresholds={CODE: {"margin": margin}}).targets[0].conclusion == conclusion


def test_wording():
    report = run_audit(build_log(build_lognormal_sampler(10, 0.3), build_lognormal_sampler(1, 1.8)), TARGET)
    assert "so a negative lift can't be established" in get_finding(report, CODE).message


def test_a_sample_that_understates_its_shape_rarely_gives_a_wrong_conclusion():
    """Item b has about 60 rewards, whose mean is 10% above item a's."""

    def draw_pareto(rng, size):
        return 11 * rng.random(size) ** (-1 / 1.2) / 6

    targets = [
        run_audit(build_log(build_lognormal_sampler(10, 0.3), draw_pareto, seed, 3_000), TARGET).targets[0]
        for seed in range(40)
    ]
    misleading_targets = [
        target
        for target in targets
        if target.lift
        and target.lift.high < 0
        and next(finding for finding in target.findings if finding.code == CODE).value < 0.7
    ]
    assert len(misleading_targets) >= 5
    assert sum(target.conclusion == "worse" for target in misleading_targets) <= 1


@pytest.mark.parametrize(
    "draw_b", [lambda rng, size: rng.exponential(3, size), lambda rng, size: rng.geometric(0.5, size)]
)
def test_a_small_sample_of_a_light_tail_concludes(draw_b):
    logs = [build_log(build_lognormal_sampler(10, 0.3), draw_b, seed, 4_000) for seed in range(4)]
    assert [run_audit(log, TARGET).targets[0].conclusion for log in logs] == ["worse"] * 4
