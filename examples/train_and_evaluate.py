"""Train a click model on a log's early days with propensity weights, and evaluate it on the later days.

python examples/train_and_evaluate.py DIRECTORY [--seed N] writes a simulated log and its exports to DIRECTORY, and
prints the audit's estimates beside the simulated truth. It needs scikit-learn, from the `models` extra.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from truedraw import EpsilonGreedy, Softmax
from truedraw_audit import PolicyTarget, audit, export
from truedraw_audit.simulation import World

GREEDY = EpsilonGreedy(0)
SPLIT_DATE = "2025-03-10"
CATEGORICAL_COLUMNS = ["item_id", "context_country"]
NUMERIC_COLUMNS = ["score", "feature_affinity"]
# Bounds the variance that a few rare draws add to the fit.
MAX_TRAINING_WEIGHT = 20


def write_log(world, path):
    """Write the log of a softmax ranker that logs the feature `affinity`, but doesn't yet rank by it."""
    affinities = dict(zip(world.request_ids, world.new_scores.tolist(), strict=True))
    with path.open("w") as file:
        for record in world.serve(Softmax(1.0)).records():
            if record["type"] == "decision":
                record["features"] = {"affinity": affinities[record["request_id"]]}
            print(json.dumps(record), file=file)


def train_model(log_path, output_path):
    """Fit a click model to the impressions before SPLIT_DATE."""
    export(log_path, output_path, targets=["uniform"], until=SPLIT_DATE, overwrite=True).raise_on_failure()
    impressions = pd.read_parquet(output_path)
    # The model will score every candidate, but the log overrepresents those with high scores. The uniform policy's
    # importance weight, 1 / (n_eligible * propensity), corrects that.
    weights = impressions["weight_uniform"].clip(upper=MAX_TRAINING_WEIGHT) * impressions["sample_weight"]
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), CATEGORICAL_COLUMNS), ("passthrough", NUMERIC_COLUMNS)
    )
    model = make_pipeline(encoder, LogisticRegression(max_iter=1_000))
    inputs = impressions[CATEGORICAL_COLUMNS + NUMERIC_COLUMNS]
    return model.fit(inputs, impressions["reward"] > 0, logisticregression__sample_weight=weights)


def score_requests(model, log_path, output_path):
    """Return the model's score for each candidate of each request from SPLIT_DATE on."""
    export(log_path, output_path, requests=True, since=SPLIT_DATE, overwrite=True).raise_on_failure()
    requests = pd.read_parquet(output_path)
    candidates = pd.DataFrame(
        {
            "request_id": requests["request_id"],
            "context_country": [json.loads(context)["country"] for context in requests["context"]],
            "item_id": requests["candidates"],
            "score": requests["logged_scores"],
            "feature_affinity": [json.loads(features)["affinity"] for features in requests["features"]],
        }
    ).explode(["item_id", *NUMERIC_COLUMNS])
    inputs = candidates[CATEGORICAL_COLUMNS + NUMERIC_COLUMNS].astype(dict.fromkeys(NUMERIC_COLUMNS, float))
    return candidates[["request_id", "item_id"]].assign(score=model.predict_proba(inputs)[:, 1])


def compute_true_values(world, scores):
    """Return the expected reward of greedy on `scores` and on the logged scores, over the scored requests."""
    row_indices = pd.Index(world.request_ids).get_indexer(scores["request_id"].unique())
    # `scores` lists each request's candidates in the logged order.
    model_scores = scores["score"].to_numpy().reshape(len(row_indices), -1)
    return [
        float(np.mean(world.expected_rewards[row_indices, ranking_scores.argmax(axis=1)]))
        for ranking_scores in (model_scores, world.old_scores[row_indices])
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    directory = arguments.directory
    directory.mkdir(parents=True, exist_ok=True)

    world = World(arguments.seed, n=30_000, days=14, candidates=8, click_rate=0.1)
    log_path = directory / "log.jsonl"
    write_log(world, log_path)
    model = train_model(log_path, directory / "impressions.parquet")
    scores = score_requests(model, log_path, directory / "requests.parquet")

    # Both models are served greedily, so the lift is not a gain from exploring less.
    report = audit(log_path, PolicyTarget(GREEDY, scores, "trained"), baseline=GREEDY, since=SPLIT_DATE)
    (target,) = report.raise_on_failure().targets
    true_value, true_baseline_value = compute_true_values(world, scores)
    print(f"{'':<6}{'truth':>9}{'estimate':>9}{'low':>9}{'high':>9}")
    for label, truth, estimate in [
        ("value", true_value, target.estimates[target.headline]),
        ("lift", true_value - true_baseline_value, target.lift),
    ]:
        print(f"{label:<6}{truth:>9.4f}{estimate.value:>9.4f}{estimate.low:>9.4f}{estimate.high:>9.4f}")
    print(f"conclusion: {target.conclusion}")


if __name__ == "__main__":
    main()
