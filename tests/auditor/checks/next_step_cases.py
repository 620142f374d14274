"""Logs whose reports have a next step that names a command or an option.

Each builder writes its files to the working directory, and returns the command's arguments.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from tests.auditor.checks.logs import build_world, drop_fields, drop_sequence_numbers, filter_by_type, simulate_log
from truedraw import EpsilonGreedy, Explicit, PlackettLuce, Softmax


@dataclass(frozen=True)
class Case:
    build: Callable[[], str]
    # A check's code, or "summary" for the report's own next step.
    source: str
    # The options and commands that its next step names.
    names: tuple[str, ...]
    # Values for options that the next step names without one, where the defaults don't suit.
    values: dict[str, str]


CASES = []


def register_case(source, *names, **values):
    def register(build):
        CASES.append(Case(build, source, names, {f"--{key.replace('_', '-')}": value for key, value in values.items()}))
        return build

    return register


def write_records(records, name="log.jsonl"):
    Path(name).write_text("".join(f"{json.dumps(record)}\n" for record in records))
    return name


def write_log(log, name="log.jsonl"):
    return write_records(log.records(), name)


def write_frame(frame, name="log.csv"):
    frame.to_csv(name, index=False)
    return name


def write_reward_file():
    log = simulate_log()
    write_frame(pd.DataFrame({"request_id": log.request_ids, "value": log.rewards[:, 0]}), "rewards.csv")


def build_frame(row_count=4_000, target_probability=0.6):
    """Return a flat log of two items with click rates 0.2 and 0.3, and a target that prefers the second."""
    rng = np.random.default_rng(0)
    is_b = rng.random(row_count) < 0.5
    columns = {
        "request_id": np.arange(row_count),
        "timestamp": pd.date_range("2025-03-03", "2025-03-10", row_count, tz="UTC"),
        "country": rng.choice(["US", "DE"], row_count),
        "item_id": np.where(is_b, "b", "a"),
        "propensity": 0.5,
        "target": np.where(is_b, target_probability, 1 - target_probability),
        "reward": 1.0 * (rng.random(row_count) < np.where(is_b, 0.3, 0.2)),
    }
    return pd.DataFrame(columns)


def audit_frame(frame, flags=""):
    return f"audit {write_frame(frame)} --target column:name=target {flags}"


@register_case("summary", "--target")
def omit_the_target():
    return f"audit {write_log(simulate_log())}"


@register_case("summary", "plan")
def compare_similar_policies():
    log = simulate_log()
    log = replace(log, rewards=1.0 * (np.arange(len(log))[:, None] % 4 == 0))
    return f"audit {write_log(log)} --target softmax:temperature=1"


@register_case("summary", "plan")
def compare_similar_policies_on_a_flat_log():
    return audit_frame(build_frame(1_000).assign(reward=np.arange(1_000) % 4 == 0))


@register_case("summary", "--weighting")
def evaluate_long_slates():
    log = simulate_log(PlackettLuce(0.7), 5, n=3_000, candidates=10, click_rate=0.1)
    return f"audit {write_log(log)} --target uniform"


@register_case("summary", "--reward-cap")
def add_a_new_item_to_a_worse_target():
    write_frame(pd.DataFrame({"item_id": ["a", "b", "new"], "probability": [0.8, 0.16, 0.04]}), "table.csv")
    return f"audit {write_frame(build_frame(20_000))} --target table:path=table.csv"


@register_case("effective-sample-size", "plan")
def use_a_short_log():
    return f"audit {write_log(simulate_log(n=200))} --target greedy"


@register_case("effective-sample-size", "plan")
def use_a_short_flat_log():
    return audit_frame(build_frame(80))


@register_case("effective-sample-size", "backtest", treatment_log="treatment.jsonl")
def declare_item_position_weights():
    write_log(simulate_log(PlackettLuce(2.0), 2, seed=2), "treatment.jsonl")
    log_path = write_log(simulate_log(PlackettLuce(1.0), 2))
    return f"audit {log_path} --target plackett-luce:temperature=2 --weighting item-position"


def write_curve(*values):
    return write_frame(pd.DataFrame({"position": range(len(values)), "examination": values}), "curve.csv")


@register_case("effective-sample-size", "--examination", examination="curve.csv")
def randomize_the_slots_too_rarely_for_a_curve():
    write_curve(1, 0.7)
    log_path = write_log(simulate_log(EpsilonGreedy(0.01), 2))
    return f"audit {log_path} --target epsilon-greedy:epsilon=0.02 --weighting position-based"


@register_case("effective-sample-size", "--examination", "--weighting")
def give_a_wrong_examination_curve():
    log_path = write_log(simulate_log(PlackettLuce(1.0), 2))
    return f"audit {log_path} --target greedy --weighting position-based --examination {write_curve(1, 0.2)}"


@register_case("propensity-calibration", "--column")
def log_conditional_propensities_in_flat_rows():
    log = simulate_log(PlackettLuce(1.5), 3)
    return f"audit {write_frame(log.flat().assign(propensity=log.propensities.ravel()))}"


@register_case("coverage", "--slots", "--weighting")
def explore_only_the_first_slots():
    return (
        f"audit {write_log(simulate_log(PlackettLuce(1.0, explore_slots=2), 3))} --target plackett-luce:temperature=1"
    )


@register_case("exploration", "plan")
def serve_greedily():
    return f"audit {write_log(simulate_log(EpsilonGreedy(0)))}"


@register_case("exploration", "plan")
def serve_greedily_without_scores():
    return f"audit {write_frame(simulate_log(EpsilonGreedy(0)).flat())}"


@register_case("exploration", "--where")
def explore_in_one_country():
    frame = build_frame().assign(n_eligible=2)
    frame.loc[frame.country == "DE", "propensity"] = 1.0
    return f"audit {write_frame(frame)}"


@register_case("estimated-propensities", "--assume-random", "plan")
def count_impressions():
    return audit_frame(build_frame().drop(columns="propensity"), "--propensities counts")


@register_case("estimated-propensities", "plan")
def count_a_deterministic_rankers_impressions():
    frame = build_frame().drop(columns="propensity")
    return audit_frame(frame.assign(item_id=frame.country), "--propensities counts")


@register_case("propensity-calibration", "--where")
def filter_by_the_shown_item():
    frame = build_frame()
    return audit_frame(frame.assign(genre=frame.item_id), "--where genre=b")


@register_case("propensity-calibration", "--where", "--by")
def filter_by_an_outcome():
    frame = build_frame(20_000, target_probability=0.9)
    return audit_frame(
        frame.assign(returned=1 * (frame.item_id == "b") * (frame.index % 12 == 0)), "--where returned=0"
    )


@register_case("propensity-calibration", "--cluster-by", cluster_by="hour")
def cache_each_draw_for_an_hour():
    frame = build_frame()
    is_b = frame.timestamp.dt.hour % 2 == 0
    return audit_frame(frame.assign(item_id=np.where(is_b, "b", "a"), target=np.where(is_b, 0.6, 0.4)))


@register_case("target-join", "--where", "--since")
def log_full_records_for_one_model_version():
    log = simulate_log()
    full_mask = np.arange(len(log)) >= len(log) // 4
    log = replace(log, full=full_mask, model_versions=np.where(full_mask, "m-2", "m-1"))
    return f"audit {write_log(log)} --target greedy"


@register_case("target-join", "export", "--requests")
def use_scores_of_another_day():
    scores = build_world().scores_table().to_pandas().assign(timestamp="2025-01-01T05:00:00Z")
    scores.to_parquet("scores.parquet")
    return f"audit {write_log(simulate_log())} --target greedy:scores=scores.parquet"


@register_case("target-join", "--target")
def omit_some_eligible_counts():
    frame = build_frame()
    return f"audit {write_frame(frame.assign(n_eligible=np.where(frame.index % 2, 2, None)))} --target uniform"


@register_case("target-join", "--where", where="position=0")
def omit_a_position_from_the_target():
    write_frame(pd.DataFrame({"item_id": ["a", "b"], "position": 0, "probability": 0.5}), "table.csv")
    return f"audit {write_frame(build_frame().assign(position=np.arange(4_000) % 2))} --target table:path=table.csv"


@register_case("target-join", "--where", where="policy=softmax")
def apply_a_softmax_to_logged_probabilities():
    explicit_log = build_world(2).serve(Explicit(), np.full((2_000, 5), 0.2))
    records = [*drop_sequence_numbers(simulate_log()), *drop_sequence_numbers(explicit_log)]
    return f"audit {write_records(records)} --target softmax:temperature=1"


@register_case("covariate-shift", "--feature", "--reference")
def use_a_flat_log_without_features():
    return audit_frame(build_frame())


@register_case("covariate-shift", "--by")
def enter_a_new_market():
    return audit_frame(build_frame().assign(country=np.repeat(["US", "DE"], 2_000)), "--feature country")


@register_case("drift", "--since")
def halve_the_later_rewards():
    frame = build_frame(20_000)
    return audit_frame(frame.assign(reward=frame.reward * ((frame.index < 10_000) | (frame.index % 2 == 0))))


@register_case("duplicates", "--reward-merge")
def repeat_rewards_without_event_ids():
    records = drop_sequence_numbers(simulate_log())
    rewards = drop_fields(filter_by_type(records, "reward"), "event_id", "timestamp")
    return f"audit {write_records([*filter_by_type(records, 'decision'), *rewards, *rewards[::2]])}"


@register_case("duplicates", "--rewards")
def repeat_rows_with_other_rewards():
    frame = simulate_log().flat()
    write_reward_file()
    return f"audit {write_frame(pd.concat([frame, frame[:200].assign(reward=lambda rows: 1 - rows.reward)]))}"


@register_case("lost-records", "--sampled")
def drop_records():
    records = [record for record in simulate_log().records() if not record.get("request_id", "").endswith("0")]
    return f"audit {write_records(records)}"


@register_case("lost-records", "--sampled")
def declare_sampling():
    return f"{drop_records()} --sampled"


@register_case("reward-join", "--empty-reward")
def leave_some_rewards_empty():
    frame = build_frame()
    return audit_frame(frame.assign(reward=frame.reward.where(frame.index % 5 > 0)))


@register_case("reward-join", "--rewards")
def omit_the_rewards():
    write_reward_file()
    return f"audit {write_records(filter_by_type(drop_sequence_numbers(simulate_log()), 'decision'))} --target uniform"


@register_case("reward-censoring", "--reward-window")
def cut_off_slow_rewards():
    return f"audit {write_log(simulate_log(n=5_000, reward_delay=86_400).censored())} --target uniform"


@register_case("reward-censoring", "--as-of")
def stall_the_reward_stream():
    records = drop_sequence_numbers(simulate_log(n=5_000))
    records = [record for record in records if record["type"] != "reward" or record["timestamp"] < "2025-03-08"]
    return f"audit {write_records(records)} --target uniform"


@register_case("reward-outage", "--since", "--until")
def lose_the_rewards_of_two_periods():
    frame = build_frame(20_000)
    return audit_frame(frame.assign(reward=frame.reward * ~frame.timestamp.dt.day.isin([4, 8])))


@register_case("reward-outage", "--since")
def delete_the_earlier_reward_files():
    records = simulate_log(n=5_000).records()
    records = [record for record in records if record["type"] != "reward" or record["timestamp"] > "2025-03-05"]
    return f"audit {write_records(records)}"


def write_arms(treatment):
    control = simulate_log()
    return f"backtest {write_log(control)} --treatment-log {write_log(treatment, 'treatment.jsonl')}"


@register_case("different-target", "--target")
def backtest_another_target():
    return f"{write_arms(simulate_log(Softmax(2.0), seed=2))} --target softmax:temperature=1"


@register_case("different-times", "--since", "--until")
def ramp_up_the_treatment():
    treatment = simulate_log(Softmax(2.0), seed=2)
    return write_arms(treatment.take(slice(500, None)))
