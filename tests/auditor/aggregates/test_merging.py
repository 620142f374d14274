"""For every mergeable state: merging the states of any split of the rows equals aggregating all rows at once.

The aggregators and their inputs are recorded from real runs. A new `Aggregator` that none of them uses fails here
until `list_runs` has a run that does.
"""

import dataclasses
import importlib
import inspect
import pkgutil
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import partial, reduce

import numpy as np
import pyarrow as pa
import pytest

import truedraw_audit
from truedraw import EpsilonGreedy, PlackettLuce, Softmax
from truedraw_audit import PolicyTarget, audit, export, monitor, plan
from truedraw_audit.aggregates.accumulators import Sample
from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.cluster_sums import ClusterSums
from truedraw_audit.aggregates.profile import profile_batch
from truedraw_audit.aggregates.scan import scan_tables
from truedraw_audit.aggregates.weighted_batch import WeightedBatch
from truedraw_audit.core.merging import merge_all, merge_pair
from truedraw_audit.engine import tasks
from truedraw_audit.joins.batch import Batch
from truedraw_audit.joins.encoding import encode_chunk
from truedraw_audit.simulation import World

MAX_CASES_PER_RUN = 2


def iter_subclasses(base):
    for subclass in base.__subclasses__():
        yield subclass
        yield from iter_subclasses(subclass)


def list_aggregator_classes():
    for module in pkgutil.walk_packages(truedraw_audit.__path__, "truedraw_audit."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
    classes = {cls for cls in iter_subclasses(Aggregator) if cls.__module__.startswith("truedraw_audit.")}
    return sorted((cls for cls in classes if not inspect.isabstract(cls)), key=lambda cls: cls.__name__)


class MeanRegressor:
    def fit(self, features, rewards):
        self.mean = rewards.mean()

    def predict(self, features):
        return np.full(len(features), self.mean)


def list_runs(output_directory):
    world = World(1, n=2_000, candidates=(3, 4), catalogue=8, users=500, click_rate=0.3, reward="revenue")
    target = PolicyTarget(PlackettLuce(0.7), world.scores_table()[40:])
    slates = world.serve(PlackettLuce(1.0), slots=2, full_fraction=0.8).table()
    full_slates = world.serve(PlackettLuce(1.0), slots=3).table()
    single_slot = world.serve(Softmax(1.0))
    restricted = world.serve(EpsilonGreedy(0.5, explore_top=2)).table()
    flat = single_slot.flat().assign(sample_weight=1 + np.arange(world.n) % 3)
    # Drawn at one temperature and logged at another, which starts the passes that diagnose the sampler.
    miscalibrated = world.serve(Softmax(0.3))
    logged_propensities = np.take_along_axis(Softmax(1.0).probabilities(world.old_scores), miscalibrated.chosen, axis=1)
    miscalibrated = dataclasses.replace(miscalibrated, policy=Softmax(1.0), propensities=logged_propensities)
    predictions = world.scores_table(world.expected_rewards, column="predictions")
    misdated_scores = world.scores_table().append_column("timestamp", pa.repeat("2020-01-01", world.n))
    with_features = restricted.append_column("features", pa.repeat('{"bid": [1, 2.5, 3]}', len(restricted)))
    events = flat.loc[flat.reward > 0, ["request_id", "item_id", "timestamp"]].assign(value=1.0)
    misattributed_events = events.assign(item_id=events.item_id.mask(events.index % 3 == 0, "other"))
    # A few slow rewards, whose effect on the target is not significant, start the pass that counts pending events.
    slow_events = events.assign(timestamp=events.timestamp + np.timedelta64(3, "D") * (events.index % 20 == 0))
    slow_events = slow_events[slow_events.timestamp <= flat.timestamp.max()]
    log_path = single_slot.write(output_directory / "log.jsonl")
    return [
        partial(
            audit,
            flat.drop(columns="reward"),
            target,
            rewards=slow_events,
            thresholds={"reward-censoring": {"warn": 1e-9, "z": 99}},
            force=True,
        ),
        partial(audit, flat.drop(columns="reward"), "uniform", rewards=misattributed_events, force=True),
        partial(
            audit,
            flat.drop(columns=["reward", "sample_weight"]).assign(model_version=flat.country),
            target,
            rewards=events[events.item_id != events.item_id.mode()[0]],
            force=True,
        ),
        partial(audit, restricted, PolicyTarget(Softmax(1.0), misdated_scores), force=True),
        partial(audit, slates, [target, "uniform"], by="country", force=True),
        partial(audit, full_slates, target, weighting="position-based"),
        partial(plan, full_slates, target, weighting="position-based", force=True),
        partial(audit, restricted, target, predictions=predictions, force=True),
        partial(audit, flat, [target, "uniform"], force=True),
        partial(audit, single_slot.flat(), "uniform", propensities="counts", model=MeanRegressor(), force=True),
        partial(audit, miscalibrated.table().drop_columns("seed"), "uniform", force=True),
        partial(plan, single_slot.table(), target, force=True),
        partial(export, with_features, output_directory / "rows.parquet", force=True),
        partial(plan, flat.assign(order=1.0 * (flat["reward"] > 0)), target, metrics=["size=reward/order"], force=True),
        partial(plan, flat, target, force=True),
        partial(monitor, log_path, "greedy", history=output_directory / "history", since="2025-03-08"),
    ]


@pytest.fixture(scope="module")
def recorded_cases(tmp_path_factory):
    """By aggregator class, "scan" or "profile": (row count, function from row indices to their state) pairs."""
    cases = defaultdict(list)
    case_counts = defaultdict(int)

    def record_case(key, row_count, compute_state):
        if row_count >= 50 and case_counts[key] < MAX_CASES_PER_RUN:
            case_counts[key] += 1
            cases[key].append((row_count, compute_state))

    def take_batch(batch, row_indices):
        return Batch(batch.table.take(row_indices), batch.dictionaries)

    def aggregate_rows(aggregator, weighted_batch, row_indices):
        batch = take_batch(weighted_batch.batch, row_indices)
        return aggregator.aggregate_batch(WeightedBatch(batch, weighted_batch.evaluation_plan))

    def record_aggregation(partition, dictionaries, evaluation_plan, aggregators):
        for weighted_batch in tasks.iter_weighted_batches(partition, dictionaries, evaluation_plan):
            for aggregator in aggregators:
                if aggregator.aggregate_batch(weighted_batch) is not None:
                    compute_state = partial(aggregate_rows, aggregator, weighted_batch)
                    record_case(type(aggregator), len(weighted_batch.batch), compute_state)
        return aggregate_bucket(partition, dictionaries, evaluation_plan, aggregators)

    def record_profile(batch, profile_plan):
        record_case("profile", len(batch), lambda rows: profile_batch(take_batch(batch, rows), profile_plan))
        return profile_batch(batch, profile_plan)

    def record_scan(records, role, first_row, encoding_plan):
        tables = {name: table for name, table in vars(records).items() if isinstance(table, pa.Table)}

        def scan_rows(row_indices):
            parts = {name: table.take(row_indices[row_indices < len(table)]) for name, table in tables.items()}
            part = type(records)(**parts)
            return scan_tables(part, encode_chunk(part, role, first_row, encoding_plan), role, ("country",))

        record_case("scan", max(map(len, tables.values()), default=0), scan_rows)
        return encode_chunk(records, role, first_row, encoding_plan)

    aggregate_bucket = tasks.aggregate_bucket
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tasks, "aggregate_bucket", record_aggregation)
        patch.setattr(tasks, "profile_batch", record_profile)
        patch.setattr(tasks, "encode_chunk", record_scan)
        for run_command in list_runs(tmp_path_factory.mktemp("export")):
            case_counts.clear()
            run_command(workers=1)
    return cases


def assert_states_equal(actual, expected, path="state"):
    if isinstance(expected, Sample):
        assert actual.to_table().to_pandas().equals(expected.to_table().to_pandas()), path
    elif isinstance(expected, ClusterSums):
        assert_states_equal(actual.to_matrix(), expected.to_matrix(), path)
    elif dataclasses.is_dataclass(expected):
        assert type(actual) is type(expected), path
        for field in dataclasses.fields(expected):
            assert_states_equal(getattr(actual, field.name), getattr(expected, field.name), f"{path}.{field.name}")
    elif isinstance(expected, pa.Table):
        assert sorted(map(str, actual.to_pylist())) == sorted(map(str, expected.to_pylist())), path
    elif isinstance(expected, Counter):
        assert actual == expected, path
    elif isinstance(expected, Mapping):
        assert set(actual) == set(expected), path
        for key in expected:
            assert_states_equal(actual[key], expected[key], f"{path}[{key}]")
    elif isinstance(expected, tuple | list):
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_states_equal(*pair, f"{path}[{index}]")
    elif isinstance(expected, float | np.ndarray) and np.asarray(expected).dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-9, err_msg=path)
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(actual, expected, err_msg=path)
    else:
        assert actual == expected, path


def iter_splits(row_count, rng):
    """Yield one row against the rest, uneven consecutive ranges, and a random assignment to five parts."""
    row_indices = np.arange(row_count)
    yield [row_indices[:1], row_indices[1:]]
    yield np.split(row_indices, np.sort(rng.choice(row_indices[1:], 3, replace=False)))
    part_indices = rng.permutation(row_indices % 5)
    yield [row_indices[part_indices == part] for part in range(5)]


@pytest.mark.parametrize("key", ["scan", "profile", *list_aggregator_classes()])
def test_merged_parts_equal_the_whole(recorded_cases, key):
    assert recorded_cases[key], "no run in list_runs gives this aggregator a state"
    rng = np.random.default_rng(0)
    for row_count, compute_state in recorded_cases[key]:
        expected = compute_state(np.arange(row_count))
        for split in iter_splits(row_count, rng):
            states = [compute_state(row_indices) for row_indices in split]
            assert_states_equal(merge_all(states), expected)
            # Reusing the states in another order also detects a merge that mutates its operands.
            assert_states_equal(reduce(merge_pair, reversed(states)), expected)
