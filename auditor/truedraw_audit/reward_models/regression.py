"""Any regressor with scikit-learn's `fit` and `predict`, cross-fitted on a sample of the log."""

import copy
import inspect
import math
from annotationlib import Format
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
import pyarrow as pa

from truedraw_audit.core.arrays import Array, Floats, Hashes, column_to_numpy
from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.hashing import MISSING
from truedraw_audit.joins.batch import Batch
from truedraw_audit.joins.candidates import Candidates
from truedraw_audit.joins.slot_distributions import SharedDistribution
from truedraw_audit.reward_models.base import RewardModel
from truedraw_audit.reward_models.features import CATEGORICAL_PREFIX, NUMERIC_PREFIX, FeatureExtractor

# The approximate number of slots in the training sample.
SAMPLE_SLOTS = 200_000
_MAX_SHARED_ITEMS = 2_000
_MAX_PREDICTIONS_PER_CALL = 200_000
# The mean reward of a rarer category would mostly leak its own rows' rewards into the fit.
_MIN_CATEGORY_ROWS = 20
_CATEGORY_PRIOR_ROWS = 100
_MIN_NUMERIC_FRACTION = 0.95


class Regressor(Protocol):
    def fit(self, features: Any, rewards: Any, /) -> Any: ...

    def predict(self, features: Any, /) -> Any: ...


def validate_regressor(model: object, name: str) -> None:
    """Raise `AuditError` for a classifier that can't give class probabilities, and so no expected reward."""
    is_classifier = hasattr(model, "classes_") or getattr(model, "_estimator_type", None) == "classifier"
    # scikit-learn's own estimators declare their type before they are fitted. A wrapper's tags may be incomplete.
    with suppress(AttributeError):
        is_classifier |= model.__sklearn_tags__().estimator_type == "classifier"  # type: ignore[attr-defined]
    if is_classifier and not hasattr(model, "predict_proba"):
        raise AuditError(
            f"model={name} is a classifier with no predict_proba, and its class labels are not expected rewards; pass "
            "a regressor, or wrap it in sklearn.calibration.CalibratedClassifierCV"
        )


def create_gradient_boosting() -> Regressor:
    try:
        from sklearn.ensemble import HistGradientBoostingRegressor
    except ImportError:
        raise AuditError(
            "--model gradient-boosting needs scikit-learn: install truedraw with the [models] extra"
        ) from None
    # Rewards are mostly noise, so the trees are small and stop early.
    regressor: Regressor = HistGradientBoostingRegressor(
        max_leaf_nodes=8, min_samples_leaf=200, early_stopping=True, validation_fraction=0.2, random_state=0
    )
    return regressor


@dataclass(frozen=True, eq=False)
class _FeatureEncoder:
    """Maps one feature to a number: its own value if it is numeric, or else its category's mean reward."""

    name: str
    # For a missing value or an unknown category.
    fill_value: float
    # In ascending order.
    categories: Hashes | None = None
    category_means: Floats | None = None

    def encode(self, features: dict[str, Array]) -> Array:
        if (values := features.get(self.name)) is None:
            return np.array(self.fill_value)
        if self.categories is None or self.category_means is None:
            return np.where(np.isfinite(values), values, self.fill_value)
        indices = np.minimum(np.searchsorted(self.categories, values), len(self.categories) - 1)
        return np.where(self.categories[indices] == values, self.category_means[indices], self.fill_value)


def _fit_encoder(
    name: str, features: dict[str, Array], rewards: Floats, weights: Floats, mean_reward: float
) -> _FeatureEncoder | None:
    """Return None for the unused form of a field: one that is nearly always a number is numeric, else categorical."""
    field = name.partition(":")[2]
    numbers = features.get(NUMERIC_PREFIX + field, np.empty(0))
    numbers = numbers[np.isfinite(numbers)]
    present_count = np.count_nonzero(features.get(CATEGORICAL_PREFIX + field, np.empty(0)))
    is_numeric = len(numbers) >= max(_MIN_CATEGORY_ROWS, _MIN_NUMERIC_FRACTION * present_count)
    if name.startswith(NUMERIC_PREFIX):
        return _FeatureEncoder(name, float(np.median(numbers))) if is_numeric else None
    categories, category_indices, row_counts = np.unique(features[name], return_inverse=True, return_counts=True)
    frequent_mask = row_counts >= _MIN_CATEGORY_ROWS
    if is_numeric or not frequent_mask.any():
        return None
    reward_sums = np.bincount(category_indices, weights * rewards) + _CATEGORY_PRIOR_ROWS * mean_reward
    means = reward_sums / (np.bincount(category_indices, weights) + _CATEGORY_PRIOR_ROWS)
    return _FeatureEncoder(name, mean_reward, categories[frequent_mask], means[frequent_mask])


@dataclass(frozen=True, eq=False)
class _FoldModel:
    encoders: list[_FeatureEncoder]
    # None if the sample has no usable feature or a constant reward.
    regressor: Regressor | None
    mean_reward: float

    @classmethod
    def fit(cls, regressor: Regressor, sample: pa.Table) -> Self:
        rewards = column_to_numpy(sample, "reward", 0.0)
        weights = column_to_numpy(sample, "weight", 1.0)
        mean_reward = float(np.average(rewards, weights=weights)) if len(rewards) else 0.0
        features = {
            name: column_to_numpy(sample, name, np.nan if name.startswith(NUMERIC_PREFIX) else MISSING)
            for name in sorted(sample.column_names)
            if name.startswith((NUMERIC_PREFIX, CATEGORICAL_PREFIX))
        }
        encoders = list(
            filter(None, (_fit_encoder(name, features, rewards, weights, mean_reward) for name in features))
        )
        if not encoders or rewards.min() == rewards.max():
            return cls([], None, mean_reward)
        regressor = copy.deepcopy(regressor)
        _fit_weighted(regressor, np.column_stack([encoder.encode(features) for encoder in encoders]), rewards, weights)
        return cls(encoders, regressor, mean_reward)

    def predict(self, features: dict[str, Array], shape: tuple[int, ...]) -> Floats:
        if self.regressor is None:
            return np.full(shape, self.mean_reward)
        columns = [np.broadcast_to(encoder.encode(features), shape).ravel() for encoder in self.encoders]
        predictions = _predict_expected_reward(self.regressor, np.column_stack(columns))
        return np.asarray(predictions, dtype=np.float64).reshape(shape)


def _fit_weighted(regressor: Any, matrix: Floats, rewards: Floats, weights: Floats) -> None:
    if (weights == 1).all():
        regressor.fit(matrix, rewards)
    elif "sample_weight" in inspect.signature(regressor.fit, annotation_format=Format.FORWARDREF).parameters:
        regressor.fit(matrix, rewards, sample_weight=weights)
    else:
        # A pipeline takes no `sample_weight`, so the rows are resampled in proportion to their weights.
        cumulative_weights = np.cumsum(weights)
        quantiles = (np.arange(len(weights)) + 0.5) * cumulative_weights[-1] / len(weights)
        row_indices = np.searchsorted(cumulative_weights, quantiles)
        regressor.fit(matrix[row_indices], rewards[row_indices])


def _predict_expected_reward(model: Any, matrix: Floats) -> Any:
    """A classifier's `predict` returns the most probable reward, which for clicks is always 0."""
    if hasattr(model, "predict_proba") and hasattr(model, "classes_"):
        return model.predict_proba(matrix) @ np.asarray(model.classes_, dtype=np.float64)
    return model.predict(matrix)


@dataclass(frozen=True, eq=False)
class CrossFittedModel(RewardModel):
    name: str
    feature_extractor: FeatureExtractor
    # The model that predicts each fold, fitted on the other fold.
    fold_models: tuple[_FoldModel, ...]

    @classmethod
    def fit(cls, name: str, regressor: Regressor, feature_extractor: FeatureExtractor, sample: pa.Table) -> Self:
        """Fit on `sample`: the logged items' features with `context`, `reward`, `weight` and `fold`.

        Its rows must be in a deterministic order.
        """
        feature_extractor = feature_extractor.select_context_fields(sample)
        context_features = feature_extractor.extract_context(sample)
        sample = pa.table({name: sample[name] for name in sample.column_names if name != "context"} | context_features)
        folds = column_to_numpy(sample, "fold", 0)
        validate_regressor(regressor, name)
        fold_models = tuple(_FoldModel.fit(regressor, sample.filter(folds != fold)) for fold in (0, 1))
        # Some classifiers are recognizable only after they are fitted.
        for model in fold_models:
            validate_regressor(model.regressor, name)
        return cls(name, feature_extractor, fold_models)

    def predict(self, batch: Batch, slot: int, candidates: Candidates) -> Floats:
        features = self.feature_extractor.extract(batch, slot, candidates)
        predictions = np.empty(candidates.items.shape, order="F")
        for fold, model in enumerate(self.fold_models):
            if len(row_indices := np.flatnonzero(batch.folds == fold)):
                fold_features = {name: values[row_indices] for name, values in features.items()}
                predictions[row_indices] = model.predict(fold_features, predictions[row_indices].shape)
        if not np.isfinite(predictions).all():
            raise AuditError(f"the reward model {self.name} predicted a reward that is not a finite number")
        return predictions

    def predict_mean(self, batch: Batch, slot: int, distribution: SharedDistribution) -> Floats:
        items = np.flatnonzero(distribution.table.any(axis=0))
        if len(items) > _MAX_SHARED_ITEMS:
            raise AuditError(
                f"--model scores at most {_MAX_SHARED_ITEMS:,} items for every row, and this target has {len(items):,}"
            )
        # The mass on items with no code goes to one extra code, which the model treats as an unknown item.
        items = np.append(items, distribution.table.shape[1])
        table = np.column_stack([distribution.table, 1 - distribution.table.sum(axis=1)])
        block_count = min(len(items), math.ceil(len(items) * len(batch) / _MAX_PREDICTIONS_PER_CALL))
        means = np.zeros(len(batch))
        for block in np.array_split(items, block_count):
            block_items = np.tile(block[:, None], len(batch)).T
            predictions = self.predict(batch, slot, Candidates(block_items, np.zeros(block_items.shape)))
            means += (table[:, block][distribution.table_indices] * predictions).sum(axis=1)
        return means
