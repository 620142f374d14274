"""The inputs of a fitted reward model: item, position and score, and the logged context and features."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from truedraw_audit.core.arrays import Array, Floats, Hashes, fill_nulls, get_column
from truedraw_audit.core.context_fields import iter_context_fields, list_context_fields, parse_numbers
from truedraw_audit.core.hashing import MISSING, hash_text
from truedraw_audit.core.json_text import parse_json_text
from truedraw_audit.joins.batch import Batch
from truedraw_audit.joins.candidates import PADDING_ITEM, Candidates

NUMERIC_PREFIX = "number:"
CATEGORICAL_PREFIX = "level:"
_NON_FINITE_PATTERN = r"(?i)^[-+]?(nan|inf|infinity)$"
# A larger number is a sentinel, such as the float32 maximum, and overflows in a fit.
_MAX_MAGNITUDE = 1e30


@dataclass(frozen=True)
class FeatureExtractor:
    is_flat: bool
    # The context fields and candidate features to use, or None for all.
    feature_names: tuple[str, ...] | None
    # The context fields that the training sample showed to be usable. None are extracted before that.
    context_names: tuple[str, ...] = ()

    def select_context_fields(self, sample: pa.Table) -> Self:
        """Return an extractor that also uses the context fields of `sample`, except the rarest."""
        names = list_context_fields(sample) if self.feature_names is None else self.feature_names
        return replace(self, context_names=tuple(names))

    def extract_context(self, table: pa.Table) -> dict[str, Array]:
        """Return the features of the `context` column of `table`, each of shape (rows,)."""
        features: dict[str, Array] = {}
        for name, texts in iter_context_fields(table, self.context_names):
            hashes, numbers = _encode_texts(texts)
            features[f"{CATEGORICAL_PREFIX}context.{name}"] = hashes
            features[f"{NUMERIC_PREFIX}context.{name}"] = numbers
        return features

    def extract(self, batch: Batch, slot: int, candidates: Candidates) -> dict[str, Array]:
        """Return matrices that broadcast to shape (rows, candidates).

        A feature has floats under NUMERIC_PREFIX + name, hashes under CATEGORICAL_PREFIX + name, or both.
        """
        positions = batch.get_label_codes("position") if self.is_flat else np.full(len(batch), slot)
        features: dict[str, Array] = {
            f"{CATEGORICAL_PREFIX}item": candidates.items.astype(np.uint64),
            f"{CATEGORICAL_PREFIX}position": positions.astype(np.uint64)[:, None] + np.uint64(1),
        }
        features |= {name: values[:, None] for name, values in self.extract_context(batch.table).items()}
        if (logged := batch.candidates) is not None:
            features[f"{NUMERIC_PREFIX}score"] = logged.align(logged.scores, candidates, np.nan)
            for name, hashes, numbers in self._iter_candidate_features(batch, logged):
                features[f"{CATEGORICAL_PREFIX}feature.{name}"] = logged.align(hashes, candidates, MISSING)
                features[f"{NUMERIC_PREFIX}feature.{name}"] = logged.align(numbers, candidates, np.nan)
        return features

    def _iter_candidate_features(self, batch: Batch, logged: Candidates) -> Iterator[tuple[str, Array, Floats]]:
        """Yield each logged feature's name, with its values as hashes and as numbers in the shape of `logged`."""
        if (json_texts := get_column(batch.table, "features")) is None:
            return
        records = [parse_json_text(text or "{}") for text in json_texts.to_pylist()]
        records = [record if isinstance(record, dict) else {} for record in records]
        names = {name for record in records for name in record}
        candidate_mask = logged.items != PADDING_ITEM
        candidate_counts = candidate_mask.sum(axis=1).tolist()
        for name in sorted(names if self.feature_names is None else names.intersection(self.feature_names)):
            values: list[object] = []
            for record, count in zip(records, candidate_counts, strict=True):
                row_values = record.get(name)
                values += row_values if isinstance(row_values, list) and len(row_values) == count else [None] * count
            texts = pa.array([None if value is None else str(value) for value in values], pa.string())
            hashes = np.full(candidate_mask.shape, MISSING, order="F")
            numbers = np.full(candidate_mask.shape, np.nan, order="F")
            hashes[candidate_mask], numbers[candidate_mask] = _encode_texts(texts)
            yield name, hashes, numbers


def _encode_texts(texts: pa.Array) -> tuple[Hashes, Floats]:
    """Return `texts` as categories and as numbers. NaN, infinities and sentinels are missing in both forms."""
    numbers = parse_numbers(texts)
    non_finite_mask = fill_nulls(pc.match_substring_regex(texts, _NON_FINITE_PATTERN), False)
    missing_mask = non_finite_mask | (np.abs(numbers) > _MAX_MAGNITUDE)
    return np.where(missing_mask, MISSING, hash_text(texts)), np.where(missing_mask, np.nan, numbers)
