import json

import numpy as np
import pandas as pd
import pytest

from truedraw import DecisionLogger, FileSink, PlackettLuce
from truedraw_audit import AuditError, PolicyTarget, TableTarget, audit

linear_model = pytest.importorskip("sklearn.linear_model", reason="needs the [models] extra")
pipeline = pytest.importorskip("sklearn.pipeline")

TARGET = TableTarget(pd.DataFrame({"item_id": ["a", "b"], "probability": [0.2, 0.8]}))
# The click rate is 0.4 x mood, plus 0.4 for item b.
TRUE_VALUE = 0.2 + 0.8 * 0.4


def build_flat_log(row_count=6_000):
    rng = np.random.default_rng(0)
    is_item_b = rng.random(row_count) < 0.2
    mood = rng.random(row_count)
    clicks = 1.0 * (rng.random(row_count) < 0.4 * mood + 0.4 * is_item_b)
    columns = {"item": np.where(is_item_b, "b", "a"), "propensity": np.where(is_item_b, 0.2, 0.8), "reward": clicks}
    return pd.DataFrame(
        columns | {"mood": mood, "dwell": clicks * rng.uniform(5, 9, row_count), "shop": clicks.astype(str)}
    )


def audit_with_model(log, model, **options):
    report = audit(log, TARGET, model=model, workers=1, **options)
    return report.targets[0], report.model.relative_error


@pytest.mark.parametrize(
    "model",
    ["gradient-boosting", linear_model.LinearRegression(), linear_model.LogisticRegression(alpha=0.01)],
    ids=str,
)
def test_a_model_learns_from_named_columns_and_makes_sndr_the_primary_estimator(model):
    target, error = audit_with_model(build_flat_log(), model, features=["mood"])
    _, error_without_features = audit_with_model(build_flat_log(), model)
    assert target.headline == "sndr"
    assert target.estimates["sndr"].low < TRUE_VALUE < target.estimates["sndr"].high
    assert target.estimates["dm"].value == pytest.approx(TRUE_VALUE, abs=0.03)
    assert 0.7 < error < error_without_features - 0.03
    assert not hasattr(model, "coef_")


@pytest.mark.parametrize("options", [{}, {"by": "shop"}, {"features": ["mood"], "by": "shop"}])
def test_a_column_that_is_not_named_as_a_feature_never_reaches_the_model(options):
    assert audit_with_model(build_flat_log(), linear_model.LinearRegression(), **options)[1] > 0.7


def test_an_outcome_named_as_a_feature_falls_back_to_snips():
    target, error = audit_with_model(build_flat_log(), linear_model.LinearRegression(), features=["dwell"])
    assert error < 0.1
    assert target.estimates["sndr"].high < TRUE_VALUE
    assert target.headline == "snips"


def test_the_reward_column_is_rejected_as_a_feature():
    with pytest.raises(AuditError, match="is the reward column"):
        audit_with_model(build_flat_log(), "gradient-boosting", features=["reward"])


def test_a_model_never_predicts_its_training_rows():
    class LeakDetector:
        def fit(self, features, rewards):
            self.training_values = set(features[:, -1])

        def predict(self, features):
            assert len(self.training_values) > 2_000
            assert self.training_values.isdisjoint(features[:, -1])
            return np.full(len(features), 0.25)

    assert audit_with_model(build_flat_log(), LeakDetector(), features=["mood"])[0].estimates[
        "dm"
    ].value == pytest.approx(0.25)


class AnnotatedWrapper:
    """A user's wrapper, annotated with a type that only a type checker imports."""

    def __init__(self, model):
        self.model = model

    def fit(self, features: Matrix, rewards, sample_weight):  # noqa: F821
        self.model.fit(features, rewards, sample_weight)

    def predict(self, features):
        return self.model.predict(features)


@pytest.mark.parametrize(
    "wrap", [lambda model: model, pipeline.make_pipeline, AnnotatedWrapper], ids=["plain", "pipeline", "annotated"]
)
def test_sample_weights_reach_the_fit(wrap):
    log = build_flat_log(20_000)
    log = log[(log["reward"] > 0) | (log.index % 5 == 0)]
    target, _ = audit_with_model(log.assign(sample_weight=5 - 4 * log["reward"]), wrap(linear_model.LinearRegression()))
    assert target.estimates["dm"].value == pytest.approx(TRUE_VALUE, abs=0.03)


def test_records_give_the_model_their_context_features_and_slot(tmp_path):
    rng = np.random.default_rng(0)
    expected_rewards = []
    with DecisionLogger(PlackettLuce(1.0), FileSink(tmp_path), surface="home", salt="salt") as log:
        for request_id in range(1_500):
            bids = rng.random(3)
            is_member = bool(rng.random() < 0.5)
            context = {"tier": "gold" if is_member else "none"}
            features = {"bid": bids.tolist()}
            decision = log.decide(request_id, [0, 1, 2], rng.random(3), slots=2, context=context, features=features)
            for slot, item in enumerate(decision.items):
                log.reward(request_id, 1 + 3 * bids[item] + is_member - slot, item=item)
            expected_rewards.append(2 * (1 + 3 * bids.mean() + is_member) - 1)
    report = audit(tmp_path, "uniform", model=linear_model.LinearRegression(), workers=1)
    (target,) = report.targets
    assert report.model.relative_error < 1e-9
    assert target.estimates["sndr"].value == pytest.approx(np.mean(expected_rewards), abs=0.05)
    assert target.headline == "sndr"


def test_a_prediction_that_is_not_a_number_stops_the_run():
    class NanModel:
        def fit(self, features, rewards):
            pass

        def predict(self, features):
            return np.full(len(features), np.nan)

    with pytest.raises(AuditError, match="not a finite number"):
        audit_with_model(build_flat_log(), NanModel())


class LabelClassifier:
    """Has no scikit-learn tags, so only its fitted attributes identify it."""

    def fit(self, features, rewards):
        self.classes_ = np.unique(rewards)

    def predict(self, features):
        return np.zeros(len(features))


@pytest.mark.parametrize(
    "model",
    [linear_model.RidgeClassifier(), pipeline.make_pipeline(linear_model.SGDClassifier()), LabelClassifier()],
    ids=lambda model: type(model).__name__,
)
def test_a_classifier_without_predict_proba_is_rejected(model):
    with pytest.raises(AuditError, match="is a classifier with no predict_proba"):
        audit_with_model(build_flat_log(), model)


@pytest.mark.parametrize("token", ["NaN", "nan", "-Infinity", "inf", "1e308", "null"])
def test_a_non_finite_feature_is_missing_and_the_other_values_stay_numeric(tmp_path, token):
    rng = np.random.default_rng(0)
    records = []
    for index in range(1_000):
        bids = rng.random(2).tolist()
        item = int(rng.integers(2))
        is_missing = index % 5 == 0
        ids = {"v": 1, "request_id": str(index)}
        decision = {"type": "decision", "items": [item], "propensities": [0.5], "candidates": [0, 1], "scores": [0, 0]}
        features = {"bid": ["TOKEN", "TOKEN"] if is_missing else bids, "note": ["nan, ]", "inf"]}
        records.append(ids | decision | {"features": features, "context": {"age": "TOKEN"}})
        records.append(ids | {"type": "reward", "value": 0.5 if is_missing else bids[item]})
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, records)).replace('"TOKEN"', token))

    def score_requests(requests):
        assert requests.features[0]["note"] == ["nan, ]", "inf"]
        assert list(requests.contexts[0]) in (["age"], [])
        return requests.scores

    report = audit(tmp_path, PolicyTarget(PlackettLuce(1.0), score_requests), model=linear_model.LinearRegression())
    assert report.log.rows == 1_000
    assert report.model.relative_error < 0.01
