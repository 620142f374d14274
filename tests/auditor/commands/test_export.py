import json
import resource
import signal
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from truedraw import DecisionLogger, EpsilonGreedy, FileSink, PlackettLuce, Softmax
from truedraw_audit import AuditError, PolicyTarget, audit, export
from truedraw_audit.simulation import World

WORLD = World(5, n=1_500, candidates=(2, 6), users=300, click_rate=0.3)
OUT_OF_CORE = {"buckets": 4, "chunk_bytes": 100_000, "memory": "100KB"}


@pytest.fixture(scope="module")
def single_slot_log():
    return WORLD.serve(Softmax(1.0))


@pytest.fixture(scope="module")
def slate_log():
    return WORLD.serve(PlackettLuce(2.0), slots=3)


@pytest.fixture
def output_path(tmp_path):
    return tmp_path / "export.parquet"


def write_jsonl(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def read_sorted(output_path, *sort_columns):
    frame = pd.read_parquet(output_path)
    request_indices = frame.request_id.str.split("-").str[1].astype(int)
    return frame.assign(request_index=request_indices).sort_values(["request_index", *sort_columns])


@pytest.mark.parametrize("execution_options", [{}, OUT_OF_CORE])
def test_impressions_match_the_simulated_log_without_duplicates(
    tmp_path, output_path, single_slot_log, execution_options
):
    records = single_slot_log.records()
    log = write_jsonl(tmp_path / "log.jsonl", records + records[::7])
    result = export(log, output_path, "uniform", **execution_options)

    frame = read_sorted(output_path)
    assert (result.verdict, result.rows, list(result.columns)) == ("warn", WORLD.n, list(frame.columns[:-1]))
    assert frame.item_id.tolist() == single_slot_log.items[:, 0].tolist()
    assert frame.user_id.tolist() == single_slot_log.user_ids.tolist()
    assert frame.reward.tolist() == single_slot_log.rewards[:, 0].tolist()
    assert frame.score.tolist() == np.take_along_axis(single_slot_log.scores, single_slot_log.chosen, 1)[:, 0].tolist()
    assert (frame.timestamp.dt.tz_localize(None).to_numpy() == single_slot_log.times).all()
    assert [json.loads(text)["country"] for text in frame.context] == single_slot_log.countries.tolist()
    eligible_counts = np.isfinite(single_slot_log.scores).sum(axis=1)
    assert frame.weight_uniform.to_numpy() == pytest.approx(1 / eligible_counts / single_slot_log.propensities[:, 0])
    assert (set(frame.source_file), frame.source_line.tolist()) == ({str(log)}, list(range(1, WORLD.n + 1)))


def test_a_single_slot_export_audits_to_the_same_estimate(output_path, single_slot_log):
    export(single_slot_log.table(), output_path)
    exported, original = (
        audit(log, "uniform").targets[0].estimates["snips"] for log in (output_path, single_slot_log.table())
    )
    assert (exported.value, exported.low) == pytest.approx((original.value, original.low))


@pytest.mark.parametrize("weighting", ["prefix", "whole-slate", "item-position"])
def test_slate_weights_reproduce_ips_and_propensities_are_named_conditional(output_path, slate_log, weighting):
    export(slate_log.table(), output_path, "uniform", weighting=weighting)
    frame = read_sorted(output_path, "slot")
    report = audit(slate_log.table(), "uniform", weighting=weighting)
    shown_mask = slate_log.chosen >= 0
    assert frame.conditional_propensity.tolist() == slate_log.propensities[shown_mask].tolist()
    assert frame.prefix_propensity.to_numpy() == pytest.approx(slate_log.propensities.cumprod(axis=1)[shown_mask])
    assert (frame.weight_uniform * frame.reward).sum() / WORLD.n == pytest.approx(
        report.targets[0].estimates["ips"].value
    )
    assert audit(output_path).log.unit == "decision"


def test_an_unattributed_reward_has_its_own_column(tmp_path, output_path):
    with DecisionLogger(PlackettLuce(1), FileSink(tmp_path / "logs"), surface="home") as log:
        decision = log.decide("r", ["a", "b", "c"], [1, 2, 3], slots=2, pinned={0: "c"})
        log.reward("r", 9.0)
        log.reward("r", 1.0, item="c")
        log.decide("empty", [], [], slots=2)
    export(tmp_path / "logs", output_path)
    rows = pq.read_table(output_path).sort_by([("request_id", "ascending"), ("slot", "ascending")])
    assert rows.select(["item_id", "pinned", "reward", "slate_reward"]).to_pydict() == {
        "item_id": [None, *decision.items],
        "pinned": [False, True, False],
        "reward": [0, 1, 0],
        "slate_reward": [0, 0, 9],
    }


def test_a_weight_is_null_where_the_target_cannot_be_evaluated(output_path):
    log = WORLD.serve(Softmax(1.0), full_fraction=0.5)
    export(log.table(), output_path, "greedy")
    assert read_sorted(output_path).weight_greedy.notna().tolist() == log.full.tolist()


def test_estimated_propensities_have_their_own_column_name(output_path):
    flat = World(5, n=1_500, candidates=4).serve(EpsilonGreedy(1)).flat().drop(columns="propensity")
    export(flat, output_path, propensities="counts")
    frame = pd.read_parquet(output_path)
    assert "propensity" not in frame
    assert frame.estimated_propensity.tolist() == pytest.approx(
        frame.item_id.map(flat.item_id.value_counts() / 1_500).tolist()
    )


def test_an_invalid_log_is_written_only_with_force_and_its_metadata_has_the_verdict(
    tmp_path, output_path, single_slot_log
):
    records = [record for record in single_slot_log.records() if record["type"] != "reward" or record["seq"] % 5]
    log = write_jsonl(tmp_path / "log.jsonl", records)
    result = export(log, output_path)
    assert (result.verdict, result.written, output_path.exists()) == ("fail", False, False)
    forced = export(log, output_path, force=True)
    metadata = pq.read_schema(output_path).metadata
    assert (forced.verdict, forced.rows, metadata[b"truedraw.verdict"]) == ("fail", WORLD.n, b"fail")
    assert b"lost-records" in metadata[b"truedraw.findings"]


def test_a_valid_log_without_exploration_is_written_with_a_warning(output_path):
    log = WORLD.serve(EpsilonGreedy(0)).table()
    assert not export(log, output_path, fail_on="exploration").written
    result = export(log, output_path)
    assert (result.verdict, result.rows, result.findings[0].code) == ("warn", WORLD.n, "exploration")


def test_exported_requests_with_added_scores_are_a_valid_scores_file(tmp_path, output_path, slate_log):
    result = export(slate_log.table(), output_path, requests=True, **OUT_OF_CORE)
    frame = pd.read_parquet(output_path)
    expected = ["request_id", "surface", "timestamp", "user_id", "context", "candidates", "logged_scores", "features"]
    assert list(result.columns) == list(frame) == expected
    with pytest.raises(AuditError, match="scores"):
        audit(slate_log.table(), f"greedy:scores={output_path}")

    new_scores = {request["request_id"]: request for request in WORLD.scores_table().to_pylist()}
    assert all(list(row.candidates) == new_scores[row.request_id]["candidates"] for row in frame.itertuples())
    frame.assign(scores=[new_scores[request]["scores"] for request in frame.request_id]).to_parquet(
        tmp_path / "scored.parquet"
    )
    from_export, direct = (
        audit(slate_log.table(), PolicyTarget(PlackettLuce(2.0), scores)).targets[0]
        for scores in (tmp_path / "scored.parquet", WORLD.scores_table())
    )
    assert from_export.estimates["snips"] == direct.estimates["snips"]


def test_requests_keep_json_types_and_need_no_choice_of_reward(tmp_path, output_path):
    context = {"age": 7, "tags": ["x"], "zip": "007", 'a"b': None}
    with DecisionLogger(Softmax(1), FileSink(tmp_path / "logs"), surface="home") as log:
        log.decide("r", ["a", "b"], [1, -np.inf], context=context, features={"bid": [0.5, 2]})
        log.decide("s", ["a"], [1], context={"age": "7"})
        log.reward("r", 1.0, name="click")
        log.reward("r", 5.0, name="purchase")
    export(tmp_path / "logs", output_path, requests=True)
    first, second = pq.read_table(output_path).sort_by("request_id").to_pylist()
    assert json.loads(first["context"]) == context
    assert json.loads(second["context"]) == {"age": "7"}
    assert (first["logged_scores"], json.loads(first["features"])) == ([1, None], {"bid": [0.5, 2]})


def test_a_flat_logs_requests_are_unique_and_omit_possible_outcome_columns(output_path):
    flat = World(5, n=500, candidates=4).serve(PlackettLuce(1), slots=3).flat().sample(frac=1, random_state=0)
    flat = flat.assign(dwell=flat.reward * 30).drop(columns=["propensity", "reward"])
    export(flat, output_path, requests=True, features=["country"], where={"dwell": ["0", "30"]}, buckets=3)
    frame = pd.read_parquet(output_path)
    assert sorted(frame.request_id) == sorted(set(flat.request_id))
    assert {key for text in frame.context for key in json.loads(text)} == {"country"}
    with pytest.raises(AuditError, match="matched by request id"):
        export(flat.drop(columns="request_id"), output_path, requests=True, overwrite=True)
    with pytest.raises(AuditError, match="--target: has no effect"):
        export(flat, output_path, "uniform", requests=True, overwrite=True)


@pytest.mark.parametrize(
    ("source", "path"),
    [
        ("logs/a.parquet", "logs/a.parquet"),
        ("logs/a.parquet", "logs/../logs/a.parquet"),
        ("logs/a.parquet", "alias/a.parquet"),
        ("logs", "logs/new.parquet"),
        ("alias", "logs/new.parquet"),
        ("links", "logs/a.parquet"),
        ("logs/*.parquet", "logs/new.parquet"),
        ("logs/*.parquet", "alias/new.parquet"),
        ("l?gs", "logs/new.parquet"),
        ("**/*.parquet", "new.parquet"),
        ("logs", "scores.parquet"),
    ],
)
def test_an_output_path_within_the_input_is_rejected(tmp_path, monkeypatch, source, path):
    monkeypatch.chdir(tmp_path)
    for name in "logs", "links":
        (tmp_path / name).mkdir()
    for name in "logs/a.parquet", "scores.parquet":
        (tmp_path / name).write_text("input")
    (tmp_path / "alias").symlink_to("logs")
    (tmp_path / "links" / "b.parquet").symlink_to("../logs/a.parquet")
    with pytest.raises(AuditError, match="overwrite or become part of the input"):
        export(source, path, "greedy:scores=scores.parquet", overwrite=True, force=True)


def test_an_existing_file_is_replaced_only_with_overwrite_and_keeps_its_mode(tmp_path, output_path, single_slot_log):
    single_slot_log.write(tmp_path / "log.jsonl")
    output_path.write_text("old")
    output_path.chmod(0o600)
    with pytest.raises(AuditError, match="--overwrite"):
        export(tmp_path / "*.jsonl", output_path)
    assert export(tmp_path / "*.jsonl", output_path, overwrite=True).rows == pq.read_metadata(output_path).num_rows
    assert output_path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("path", "message"),
    [("", "not a regular file"), ("no/export.parquet", "directory doesn't exist"), ("export.csv", "is Parquet")],
)
def test_an_invalid_output_path_is_rejected_before_the_log_is_read(tmp_path, path, message):
    with pytest.raises(AuditError, match=message):
        export("missing.jsonl", tmp_path / path)


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(tmp_path, output_path, single_slot_log, run_command):
    single_slot_log.write(tmp_path / "log.parquet")
    output_path.write_text("old")

    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (5_000, 5_000))

    process = run_command(
        "export", "log.parquet", "-o", output_path, "--overwrite", python_flags=["-B"], preexec_fn=limit_file_size
    )
    assert (process.returncode, process.stderr.count("\n"), "nothing was changed" in process.stderr) == (2, 1, True)
    assert output_path.read_text() == "old"
    assert {path.name for path in tmp_path.iterdir()} == {"log.parquet", output_path.name}


def test_the_command_exits_as_the_audit_does(tmp_path, output_path, single_slot_log, run_command, run_json_command):
    text = write_jsonl(tmp_path / "log.jsonl", single_slot_log.records()).read_text()
    process = run_command("export", "-", "-o", output_path.name, input=text)
    assert (process.returncode, process.stdout.split()[0]) == (0, "PASS")
    assert pq.read_metadata(output_path).num_rows == WORLD.n
    replace(single_slot_log, propensities=single_slot_log.propensities / 2).write(tmp_path / "invalid.parquet")
    status, data = run_json_command("export", "invalid.parquet", "-o", "other.parquet")
    assert (status, data["written"]) == (1, False)
