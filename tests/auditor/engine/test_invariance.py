import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from tests.auditor.report_comparison import assert_reports_equal
from truedraw import EpsilonGreedy, PlackettLuce, Softmax
from truedraw_audit import audit, plan
from truedraw_audit.aggregates import item_frequencies
from truedraw_audit.commands.plan import sampling
from truedraw_audit.joins import batching
from truedraw_audit.simulation import World

RESOURCE_SETTINGS = [
    {"chunk_bytes": 40_000, "buckets": 1, "workers": 1},
    {"chunk_bytes": 10**8, "buckets": 7, "workers": 2},
    {"chunk_bytes": 333_333, "buckets": 16, "workers": 5},
    {"memory": "1MB"},
]


@pytest.mark.parametrize("resources", RESOURCE_SETTINGS, ids=str)
def test_the_report_is_independent_of_chunks_buckets_and_workers(log_with_faults, resources):
    assert_reports_equal(audit(log_with_faults.path, **log_with_faults.options, **resources), log_with_faults.report)


def test_the_report_is_the_same_on_a_process_pool(log_with_faults):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        assert_reports_equal(
            audit(log_with_faults.path, **log_with_faults.options, executor=pool, chunk_bytes=500_000, buckets=3),
            log_with_faults.report,
        )


def test_the_report_is_independent_of_file_order(log_with_faults):
    files = sorted(log_with_faults.path.iterdir(), reverse=True)
    assert_reports_equal(audit(files, **log_with_faults.options), log_with_faults.report, ignored_paths=["/log/source"])


def test_the_order_of_the_records_changes_only_their_locations(log_with_faults, tmp_path):
    (tmp_path / "one.jsonl").write_bytes(b"".join(sorted(log_with_faults.lines)))
    assert_reports_equal(
        audit(tmp_path, **log_with_faults.options, buckets=4),
        log_with_faults.report,
        ignored_paths=["/log/source", "/examples"],
    )


@pytest.mark.parametrize("resources", RESOURCE_SETTINGS[:3], ids=str)
@pytest.mark.parametrize("options", [{}, {"propensities": "counts"}, {"cluster_by": "day"}], ids=str)
def test_the_report_of_a_flat_log_without_ids_is_independent_of_partitioning(resources, options):
    frame = World(4, n=5_000, click_rate=0.3).serve(EpsilonGreedy(0.5)).flat().drop(columns="request_id")
    assert_reports_equal(audit(frame, "uniform", **options, **resources), audit(frame, "uniform", **options, buckets=1))


def test_a_multi_pass_diagnosis_is_independent_of_partitioning():
    world = World(5, n=8_000, click_rate=0.3)
    log = world.serve(Softmax(0.6))
    logged_propensities = np.take_along_axis(Softmax(1.0).probabilities(world.old_scores), log.chosen, axis=1)
    table = replace(log, policy=Softmax(1.0), propensities=logged_propensities).table().drop_columns("seed")
    expected = audit(table, "uniform", buckets=1, force=True)
    assert [finding.cause for finding in expected.findings if finding.status == "fail"] == ["temperature"]
    assert_reports_equal(audit(table, "uniform", force=True, **RESOURCE_SETTINGS[2]), expected)


def test_a_catalogue_that_outgrows_16_bit_numbers_during_the_scan_gives_the_exact_estimate():
    world = World(6, n=4_000, candidates=20, catalogue=200_000, click_rate=0.3)
    log = world.serve(Softmax(1.0))
    decisions = log.table().to_pandas().query("type == 'decision'")
    assert decisions["candidates"].explode().nunique() > 2**15
    target_probabilities = np.take_along_axis(Softmax(0.7).probabilities(world.old_scores), log.chosen, axis=1)
    expected = np.mean(log.rewards * target_probabilities / log.propensities)
    # An executor makes the scan store hashes, as it does for remote workers.
    with ThreadPoolExecutor(2) as pool:
        for resources in ({"workers": 2}, {"executor": pool}):
            report = audit(log.table(), "softmax:temperature=0.7", chunk_bytes=300_000, buckets=3, **resources)
            assert report.targets[0].estimates["ips"].value == pytest.approx(expected, rel=1e-9)


def test_sampled_rows_give_the_same_results_however_they_are_batched(monkeypatch):
    world = World(4, n=5_000, candidates=(6, 12), catalogue=30, click_rate=0.2)
    log = world.serve(PlackettLuce(1.0, 0.1), slots=5).table()
    monkeypatch.setattr(sampling, "_SAMPLED_PAIR_COUNT", 1)

    def run_commands(**resources):
        options = {"weighting": "position-based", "force": True, **resources}
        return audit(log, "greedy", **options), plan(log, "greedy", lift="30%", settings="uniform", **options)

    expected_results = run_commands(buckets=1)
    monkeypatch.setattr(batching, "_MAX_BATCH_ROWS", 300)
    for result, expected in zip(run_commands(buckets=2), expected_results, strict=True):
        assert_reports_equal(result, expected)


def test_narrowing_greedy_slots_does_not_change_the_frequencies(monkeypatch):
    log = World(4, n=300, candidates=12).serve(PlackettLuce(1.0, explore_slots=1), slots=4, pinned={2: 0}).table()
    aggregate_batch = item_frequencies.FrequencyAggregator.aggregate_batch
    calls = []
    monkeypatch.setattr(
        item_frequencies.FrequencyAggregator,
        "aggregate_batch",
        lambda *arguments: calls.append(arguments) or aggregate_batch(*arguments),
    )
    audit(log, workers=1)
    narrowed_states = aggregate_batch(*calls[0])
    monkeypatch.setattr(item_frequencies, "_narrow_greedy_slot", lambda distribution, _: distribution)
    for slot, expected in aggregate_batch(*calls[0]).items():
        assert narrowed_states[slot].stratum_sums.sums == pytest.approx(expected.stratum_sums.sums)
