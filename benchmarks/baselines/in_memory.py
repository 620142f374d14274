"""Run one tool on a flat log in memory, and print its IPS estimate and the duration of the call in seconds.

Only the requested tool is imported, so the script runs in that tool's own environment, which may be Python 3.11.
"""

import sys
import time

import numpy as np
import pandas as pd

ITEM_COUNT = 20


def generate_log(row_count):
    rng = np.random.default_rng(7)
    logging_policy, target = rng.dirichlet(np.full(ITEM_COUNT, 5.0), 2)
    click_rates = rng.uniform(0.01, 0.1, ITEM_COUNT)
    items = rng.choice(ITEM_COUNT, row_count, p=logging_policy)
    clicks = (rng.random(row_count) < click_rates[items]).astype(np.int64)
    frame = pd.DataFrame(
        {"item_id": items, "propensity": logging_policy[items], "reward": clicks, "target": target[items]}
    )
    return frame, target, click_rates


def get_ips(report):
    assert report.verdict != "fail", report.summary
    return report.targets[0].estimates["ips"].value


def load_truedraw_table():
    from truedraw_audit import TableTarget, audit

    def estimate_ips(frame, target, click_rates):
        table = TableTarget(pd.DataFrame({"item_id": np.arange(ITEM_COUNT), "probability": target}))
        return get_ips(audit(frame.drop(columns="target"), [table]))

    return estimate_ips


def load_truedraw_column():
    from truedraw_audit import audit

    return lambda frame, target, click_rates: get_ips(audit(frame, ["column:name=target"]))


def build_obp_inputs(frame, target, click_rates):
    """Return obp's `bandit_feedback`, and the target and the predictions in shape (rows, items, 1)."""
    row_count = len(frame)
    feedback = {
        "n_rounds": row_count,
        "n_actions": ITEM_COUNT,
        "position": None,
        "action": frame["item_id"].to_numpy(),
        "context": np.zeros((row_count, 1)),
        "reward": frame["reward"].to_numpy(),
        "pscore": frame["propensity"].to_numpy(),
    }
    policy, predictions = (np.tile(values[None, :, None], (row_count, 1, 1)) for values in (target, click_rates))
    return feedback, policy, predictions


def load_truedraw_array():
    from truedraw_audit import audit

    def estimate_ips(feedback, policy, predictions):
        return get_ips(audit(feedback, [policy], predictions=predictions))

    return estimate_ips


def load_obp():
    from obp import ope

    def estimate_ips(feedback, policy, predictions):
        estimators = [
            ope.InverseProbabilityWeighting(),
            ope.SelfNormalizedInverseProbabilityWeighting(),
            ope.DoublyRobust(),
        ]
        values, _ = ope.OffPolicyEvaluation(feedback, estimators).summarize_off_policy_estimates(policy, predictions)
        return values["estimated_policy_value"]["ipw"]

    return estimate_ips


def load_vw_estimators():
    from estimators.bandits import gaussian, ips, snips

    def estimate_ips(frame, target, click_rates):
        ips_estimator = ips.Estimator()
        snips_estimator = snips.Estimator()
        interval = gaussian.Interval()
        for propensity, reward, probability in zip(*(frame[name].tolist() for name in frame.columns[1:]), strict=True):
            ips_estimator.add_example(propensity, reward, probability)
            snips_estimator.add_example(propensity, reward, probability)
            interval.add_example(propensity, reward, probability)
        return (ips_estimator.get(), snips_estimator.get(), interval.get())[0]

    return estimate_ips


LOADERS = {
    "truedraw_table": load_truedraw_table,
    "truedraw_column": load_truedraw_column,
    "truedraw_array": load_truedraw_array,
    "obp": load_obp,
    "vw_estimators": load_vw_estimators,
}


def build_inputs(tool, row_count):
    inputs = generate_log(row_count)
    return build_obp_inputs(*inputs) if tool in ("obp", "truedraw_array") else inputs


if __name__ == "__main__":
    tool = sys.argv[1]
    estimate_ips = LOADERS[tool]()
    # Warm up on a small log, so that lazy imports are not timed.
    estimate_ips(*build_inputs(tool, 20_000))
    inputs = build_inputs(tool, int(sys.argv[2]))
    start_time = time.perf_counter()
    print(estimate_ips(*inputs), time.perf_counter() - start_time)
