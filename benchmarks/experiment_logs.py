"""Convert a sampled log to the Arrow tables that `audit`, `plan` and `backtest` read."""

import numpy as np
import pyarrow as pa


def to_list_array(matrix):
    """Return one list for each row of the 2-D array `matrix`."""
    offsets = np.arange(0, matrix.size + 1, matrix.shape[1], dtype=np.int32)
    return pa.ListArray.from_arrays(offsets, matrix.ravel())


def build_decision_table(log, first_id=0):
    """Return `log` as full records, with request ids and user ids counted from `first_id`."""
    population = log.population
    zeros = np.zeros(log.decision_count, dtype=int)
    columns = {
        "v": zeros + 1,
        "type": pa.array(["decision"]).take(zeros),
        "policy": pa.array([population.logging_policy.to_record()]).take(zeros),
        "request_id": first_id + np.arange(log.decision_count),
        "candidates": to_list_array(log.candidate_ids),
        "scores": to_list_array(population.world.old_scores[log.request_indices]),
        "items": to_list_array(log.item_ids),
        "propensities": to_list_array(log.propensities),
    }
    if population.world.users:
        columns["user_id"] = first_id + log.user_ids
    return pa.table(columns)


def build_reward_table(log, first_id=0):
    """Return one reward event for each slot with a non-zero reward."""
    rows, slots = np.nonzero(log.rewards)
    return pa.table(
        {"request_id": first_id + rows, "item": log.item_ids[rows, slots], "value": log.rewards[rows, slots]}
    )


def build_score_table(log, values, column="scores"):
    """Return the rows of `values`, of shape (population requests, candidates), for the requests in `log`."""
    return pa.table(
        {
            "request_id": np.arange(log.decision_count),
            "candidates": to_list_array(log.candidate_ids),
            column: to_list_array(values[log.request_indices]),
        }
    )
