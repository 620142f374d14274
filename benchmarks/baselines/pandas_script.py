"""Join a Parquet log with a scores file in pandas and print IPS for a softmax target, with no checks."""

import sys

import numpy as np
import pandas as pd

log = pd.read_parquet(sys.argv[1])
scores = pd.read_parquet(sys.argv[2])
temperature = float(sys.argv[3])
rewards = log[log["type"] == "reward"].groupby("request_id")["value"].sum()
decisions = log.loc[log["type"] == "decision", ["request_id", "items", "propensities"]].merge(scores, on="request_id")
exp_scores = np.exp(np.stack(decisions["scores"]) / temperature)
chosen_mask = np.stack(decisions["candidates"]) == np.stack(decisions["items"])
weights = exp_scores[chosen_mask] / exp_scores.sum(axis=1) / np.concatenate(decisions["propensities"])
print(np.mean(weights * decisions["request_id"].map(rewards).fillna(0)))
