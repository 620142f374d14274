"""An unrecognized column gets its role, or stops the run; a valid log with unrelated columns is left unchanged."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from truedraw import EpsilonGreedy
from truedraw_audit import AuditError, PolicyTarget, audit
from truedraw_audit.commands.audit_options import AuditOptions
from truedraw_audit.pipeline.job import Job
from truedraw_audit.pipeline.preparation import prepare_log

ITEM_COUNT = 6
CLICK_RATES = np.linspace(0.05, 0.3, ITEM_COUNT)
UNIFORM = f"uniform:items={ITEM_COUNT}"


def simulate_log(seed=0, row_count=6_000, unit_indices=None):
    """Return a personalized softmax log. Rows with equal `unit_indices` share their policy and their draw."""
    rng = np.random.default_rng(seed)
    unit_indices = np.arange(row_count) if unit_indices is None else unit_indices
    probabilities = np.exp(rng.normal(0, 0.5, (unit_indices.max() + 1, ITEM_COUNT)))
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    items = (rng.random((len(probabilities), 1)) > probabilities.cumsum(axis=1)).sum(axis=1)[unit_indices]
    return pd.DataFrame(
        {
            "request_id": np.arange(len(items)),
            "item_id": items,
            "propensity": probabilities[unit_indices, items],
            "reward": (rng.random(len(items)) < CLICK_RATES[items]).astype(int),
        }
    )


def simulate_slates(position_name, request_count=1_500):
    """Return a uniform log of 3 slots in random row order, and a target that ranks the items by click rate."""
    rng = np.random.default_rng(1)
    items = rng.random((request_count, ITEM_COUNT)).argsort(axis=1)[:, :3].ravel()
    log = pd.DataFrame(
        {
            "request_id": np.repeat(np.arange(request_count), 3),
            position_name: np.tile([1, 2, 3], request_count),
            "item_id": items,
            "propensity": 1 / ITEM_COUNT,
            "reward": (rng.random(len(items)) < CLICK_RATES[items]).astype(int),
        }
    )
    scores = pd.DataFrame(
        {
            "request_id": np.repeat(np.arange(request_count), ITEM_COUNT),
            "item_id": np.tile(np.arange(ITEM_COUNT), request_count),
            "score": np.tile(CLICK_RATES, request_count),
        }
    )
    return log.sample(frac=1, random_state=0), PolicyTarget(EpsilonGreedy(0), scores=scores)


def downsample(log, name, is_rate):
    """Keep every rewarded row and a quarter of the others, sorted so that the first rows all have weight 1."""
    log = log[(log.reward == 1) | (np.random.default_rng(2).random(len(log)) < 0.25)]
    weights = np.where(log.reward == 1, 1, 4)
    return log.assign(**{name: 1 / weights if is_rate else weights}).sort_values("reward", ascending=False)


def get_estimates(*arguments, **options):
    return audit(*arguments, force=True, **options).targets[0].estimates


@pytest.mark.parametrize("name", ["rank", "Slot", "slot_index"])
def test_named_column_that_numbers_each_request_is_the_position(name):
    log, target = simulate_slates(name)
    report = audit(log, target, force=True)
    assert report.log.columns["position"] == name
    assert report.targets[0].estimates == get_estimates(log.rename(columns={name: "position"}), target)


def test_retried_rows_do_not_hide_the_position():
    log, target = simulate_slates("rank")
    assert audit(pd.concat([log, log[::10]]), target, force=True).log.columns["position"] == "rank"


def test_position_with_unknown_name_stops_a_ranking_target_only():
    log, target = simulate_slates("ordinal")
    with pytest.raises(AuditError, match="--column position=ordinal"):
        audit(log, target)
    assert audit(log, UNIFORM).log.unused_columns == ["ordinal"]
    assert audit(log, target, columns={"position": "ordinal"}).log.unused_columns == []


def test_slates_with_no_position_stop_a_ranking_target_unless_declared():
    log, target = simulate_slates("rank")
    with pytest.raises(AuditError, match="several rows but no position"):
        audit(log.drop(columns="rank"), target)
    assert "position" not in audit(log, target, columns={"position": ""}).log.columns


def test_rank_of_the_item_among_candidates_is_not_the_position():
    log, target = simulate_slates("rank")
    log["rank"] = ITEM_COUNT - log.item_id
    assert audit(log, UNIFORM).log.unused_columns == ["rank"]
    with pytest.raises(AuditError, match="'rank'"):
        audit(log, target)


def test_table_with_positions_uses_the_named_column(write):
    log, _ = simulate_slates("slot")
    table = write("item_id,position,probability\n5,1,1\n4,2,1\n3,3,1\n")
    assert audit(log.drop(columns="request_id"), f"table:path={table}").log.columns["position"] == "slot"


@pytest.mark.parametrize("name", ["subject", "visitor_id", "hh"])
@pytest.mark.parametrize("as_text", [False, True])
def test_id_with_repeated_draws_is_the_cluster(name, as_text):
    units = np.random.default_rng(3).integers(0, 500, 6_000)
    log = simulate_log(unit_indices=units).assign(**{name: [f"u{unit}" for unit in units] if as_text else units})
    report = audit(log, UNIFORM, force=True)
    assert report.log.columns["user_id"] == name
    assert report.targets[0].estimates == get_estimates(log.rename(columns={name: "user_id"}), UNIFORM)


def test_coarsest_unit_is_selected_among_nested_columns():
    units = np.random.default_rng(3).integers(0, 600, 20_000)
    sessions = units * 10 + np.arange(len(units)) % 4
    log = simulate_log(unit_indices=units).assign(area=units // 10, household=units, session=sessions)
    assert audit(log).log.columns["user_id"] == "household"
    log = log.rename(columns={"session": "user_id"})
    assert audit(log).log.columns["user_id"] == "household"
    with pytest.raises(AuditError, match="--column user_id=household"):
        audit(log, where={"user_id": [str(session) for session in sessions[:5_000]]})


def test_repeats_are_found_when_no_id_repeats_in_the_first_rows():
    units = np.tile(np.arange(30_000), 2)
    log = simulate_log(unit_indices=units).assign(token=[f"t{unit}" for unit in units])
    # An Arrow stream can be read only once, although the log is scanned twice.
    assert audit(pa.table(log).to_reader(), chunk_bytes=500_000, buckets=3).log.columns["user_id"] == "token"


@pytest.mark.parametrize("layout", ["text", "integer", "category", "no request ids", "placeholder", "filtered"])
def test_repeats_are_found_in_a_small_sample_of_a_large_log(layout):
    """An id has 0.5 other rows on average, and about 7% of the rows are sampled."""
    units = np.random.default_rng(4).integers(0, 400_000, 200_000)
    tokens = pd.Series(units if layout == "integer" else np.char.add("t", units.astype(str)))
    options = {}
    if layout == "placeholder":
        units = np.where(units % 2, 400_000 + np.arange(len(units)), units % 50_000)
        tokens = pd.Series(np.where(units < 400_000, np.char.add("t", units.astype(str)), "anonymous"))
    log = simulate_log(unit_indices=units).assign(token=tokens.astype("category") if layout == "category" else tokens)
    if layout == "no request ids":
        log = log.drop(columns="request_id")
    if layout == "filtered":
        log["shop"] = units % 100
        options["where"] = {"shop": "7"}
    assert audit(log, **options).log.columns["user_id"] == "token"


@pytest.mark.parametrize(
    ("name", "is_rate", "role"),
    [("sampling_weight", False, "sample_weight"), ("keep_prob", True, "sample_rate")],
)
def test_named_sampling_column_is_used(name, is_rate, role):
    log = simulate_log(row_count=40_000)
    report = audit(downsample(log, name, is_rate), UNIFORM)
    assert report.log.columns[role] == name
    assert report.log.mean_reward == pytest.approx(log.reward.mean(), rel=0.03)


@pytest.mark.parametrize(("is_rate", "role"), [(False, "sample_weight"), (True, "sample_rate")])
def test_unnamed_sampling_column_stops_the_run(is_rate, role):
    log = downsample(simulate_log(), "k", is_rate)
    with pytest.raises(AuditError, match=f"--column {role}=k"):
        audit(log)
    with pytest.raises(AuditError, match=f"--column {role}=k"):
        audit(log.drop(columns="reward"), rewards=log.loc[log.reward == 1, ["request_id"]])
    assert audit(log, columns={role: "k"}).log.mean_reward == pytest.approx(CLICK_RATES.mean(), rel=0.1)
    assert audit(log, columns={"sample_weight": ""}).log.unused_columns == ["k"]


@pytest.mark.parametrize(("name", "levels"), [("weight", [1, 3]), ("sample_rate", [0.3, 0.7]), ("k", [1, 10, 100])])
def test_sampling_by_segment_stops_the_run(name, levels):
    log = simulate_log()
    with pytest.raises(AuditError, match=f"'{name}' looks like a sampling"):
        audit(log.assign(**{name: np.resize(levels, len(log))}))


@pytest.mark.parametrize("has_events", [False, True])
def test_downsampling_is_found_where_rewards_are_too_rare_for_a_uniform_sample(has_events):
    log = simulate_log(row_count=300_000)
    log["reward"] = (log.index % 6_000 == 0).astype(int)
    log["k"] = np.where(log.reward == 1, 1, 3)
    options = {"rewards": log.loc[log.pop("reward") == 1, ["request_id"]]} if has_events else {}
    with pytest.raises(AuditError, match="--column sample_weight=k"):
        audit(log, chunk_bytes=2_000_000, **options)


def test_inverse_of_the_propensity_is_not_a_sampling_weight_despite_invalid_rows():
    log = simulate_log()
    log["weight"] = 1 / log.propensity
    log.loc[::500, "propensity"] = [0, np.nan] * 6
    assert audit(log).log.unused_columns == ["weight"]


def test_weight_that_only_late_json_rows_have_is_used(write):
    rows = downsample(simulate_log(row_count=40_000), "downsampling_factor", is_rate=False).to_dict("records")
    path = write(
        [{key: value for key, value in row.items() if (key, value) != ("downsampling_factor", 1)} for row in rows]
    )
    assert audit(path).log.mean_reward == pytest.approx(CLICK_RATES.mean(), rel=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_unrelated_columns_change_nothing(seed):
    rng = np.random.default_rng(seed)
    log = simulate_log(seed)
    row_count = len(log)
    extra_columns = {
        "session": rng.integers(0, 500, row_count),
        "city": [f"c{index}" for index in rng.zipf(1.5, row_count) % 200],
        "age": rng.integers(18, 70, row_count),
        "subject": [f"Offer {item}" for item in log.item_id],
        "weight": np.array([1, 2, 10, 10, 20, 35])[log.item_id],
        "fee": np.array([1, 10, 10, 1, 100, 1])[log.item_id],
        "price_cents": 1_000 * log.item_id + rng.integers(0, 30, row_count),
        "rank": rng.integers(1, 7, row_count),
        "dwell": log.reward * rng.integers(1, 300, row_count),
        "pages": 1 + log.reward * 9,
        "inverse_weight": 1 / log.propensity,
        "sampling_prob": log.propensity,
        "sample_rate": 0.1,
        "epsilon": np.resize([1, 0.1], row_count),
        "tags": [["a"]] * row_count,
        "empty": None,
    }
    report = audit(log.assign(**extra_columns), UNIFORM)
    assert report.log.unused_columns == list(extra_columns)
    assert report.targets[0].estimates == get_estimates(log, UNIFORM)


@pytest.mark.parametrize("name", ["bts-all", "bts-women", "random-all", "random-women"])
def test_open_bandit_columns_get_no_role(public_logs, name):
    report = audit(public_logs / "obd" / f"{name}.csv")
    assert set(report.log.columns) == {"timestamp", "item", "position", "reward", "propensity"}
    assert "user_feature_0" in report.log.unused_columns


def test_samples_are_the_same_for_any_chunking():
    log = simulate_log(row_count=20_000).assign(session=np.arange(20_000) % 7_000, level=np.arange(20_000) % 5 + 1)

    def list_sampled_rows(**resources):
        options = AuditOptions(source=log, **resources)
        with prepare_log(Job.from_options(options, ())) as prepared_log:
            results = prepared_log.evaluator.results
        samples = results.surface.unmapped_columns
        groups = samples.reward_groups
        return [
            sample.table.sort_by("hash").to_pylist()
            for sample in (samples.requests, groups.rewarded, groups.unrewarded)
        ]

    assert list_sampled_rows() == list_sampled_rows(chunk_bytes=200_000, buckets=5)


def test_text_report_lists_used_and_unused_columns():
    text = audit(simulate_log().assign(device="tv", country="DE"), by="country").to_text()
    assert "item=item_id, propensity, reward, request_id" in text
    assert "Unused columns: device\n" in text
