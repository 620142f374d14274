"""One typed column for each context field, and for each logged feature of the drawn item."""

from abc import abstractmethod
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from truedraw_audit.aggregates.base import Aggregator
from truedraw_audit.aggregates.weighted_batch import WeightedBatch
from truedraw_audit.commands.export.column_values import IndexedValues, encode_contexts
from truedraw_audit.commands.export.columns import ExportColumn
from truedraw_audit.commands.export.field_types import FieldTypes, convert_values, parse_text_value
from truedraw_audit.core.arrays import Array, Ints, get_column, get_list_lengths
from truedraw_audit.core.json_text import parse_json_text
from truedraw_audit.core.merging import Mergeable, MergeableDict
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.pipeline.sources import get_visible_fields

# The limit for the context and for the features. Sparse keys, such as ids, would otherwise each add a column.
MAX_FIELD_COLUMNS = 500


@dataclass(frozen=True)
class _Objects:
    objects: list[dict[str, Any]]
    # Indices into `objects`, shape (decisions,) or (decisions, slots).
    indices: Array

    @cached_property
    def fields(self) -> dict[str, _FieldValues]:
        return _split_fields(self.objects)


@dataclass(frozen=True)
class _FieldValues:
    """One field of the objects in which it is not null."""

    object_indices: Ints
    values: list[Any]


def _split_fields(objects: list[dict[str, Any]]) -> dict[str, _FieldValues]:
    """Return each field's values. Objects with the same keys are transposed together, with no loop over values."""
    indices_by_keys = defaultdict(list)
    for index, fields in enumerate(objects):
        indices_by_keys[tuple(fields)].append(index)
    indices_by_name = defaultdict(list)
    values_by_name = defaultdict[str, list[Any]](list)
    for names, indices in indices_by_keys.items():
        index_array = np.array(indices)
        for name, values in zip(names, zip(*(objects[index].values() for index in indices), strict=True), strict=True):
            if None not in values:
                indices_by_name[name].append(index_array)
                values_by_name[name] += values
            elif offsets := [offset for offset, value in enumerate(values) if value is not None]:
                indices_by_name[name].append(index_array[offsets])
                values_by_name[name] += [values[offset] for offset in offsets]
    return {
        name: _FieldValues(np.concatenate(indices_by_name[name]), values) for name, values in values_by_name.items()
    }


@dataclass(frozen=True)
class FieldTypesState(Mergeable):
    types: MergeableDict[str, FieldTypes]
    # The number of non-null values of each field.
    counts: Counter[str]


@dataclass(frozen=True)
class _FieldTypesAggregator(Aggregator[FieldTypesState]):
    """Finds the fields and their types in a pass of its own, because a Parquet schema must precede the first row."""

    prefix: ClassVar[str]
    description: ClassVar[str]
    # Whether the log's format has only strings, so that numbers and booleans must be parsed.
    parses_text: bool = False

    @abstractmethod
    def read_objects(self, rows: WeightedBatch) -> _Objects | None:
        """Return the batch's JSON objects, or None if it has none."""

    def aggregate_batch(self, rows: WeightedBatch) -> FieldTypesState | None:
        if (batch_objects := self.read_objects(rows)) is None:
            return None
        types = MergeableDict[str, FieldTypes]()
        counts = Counter[str]()
        row_counts = np.bincount(batch_objects.indices.ravel(), minlength=len(batch_objects.objects))
        for name, field in batch_objects.fields.items():
            types[name] = FieldTypes.from_values(
                list(map(parse_text_value, field.values)) if self.parses_text else field.values
            )
            counts[name] = int(row_counts[field.object_indices].sum())
        return FieldTypesState(types, counts)


@dataclass(frozen=True)
class ContextTypesAggregator(_FieldTypesAggregator):
    prefix = "context_"
    description = "a context field"
    # The fields to read; None for all.
    fields: tuple[str, ...] | None = None

    def read_objects(self, rows: WeightedBatch) -> _Objects | None:
        if (texts := encode_contexts(self.fields, rows)) is None:
            return None
        encoded = texts.cast(pa.string()).dictionary_encode(null_encoding="encode")
        return _Objects(list(map(_parse_object, encoded.dictionary.to_pylist())), encoded.indices.to_numpy())


@dataclass(frozen=True)
class FeatureTypesAggregator(_FieldTypesAggregator):
    prefix = "feature_"
    description = "the item's value of a logged feature"

    def read_objects(self, rows: WeightedBatch) -> _Objects | None:
        batch = rows.batch
        texts = get_column(batch.table, "features")
        if texts is None or texts.null_count == len(texts) or (candidates := batch.candidates) is None:
            return None
        item_columns = np.column_stack([candidates.find_item_columns(items) for items in batch.items.T])
        candidate_counts = get_list_lengths(batch.table, "candidates").tolist()
        objects: list[dict[str, Any]] = []
        for text, columns, count in zip(texts.to_pylist(), item_columns.tolist(), candidate_counts, strict=True):
            # A list of another length is not aligned with the candidates, so none of its values belongs to the item.
            features = [
                (name, values)
                for name, values in _parse_object(text).items()
                if isinstance(values, list) and len(values) == count
            ]
            objects += [
                {name: values[column] for name, values in features} if 0 <= column < count else {} for column in columns
            ]
        return _Objects(objects, np.arange(len(objects)).reshape(item_columns.shape))


@dataclass(frozen=True)
class FieldColumns:
    columns: list[ExportColumn]
    # The number of fields beyond MAX_FIELD_COLUMNS.
    omitted_count: int


def build_field_columns(results: PassResults) -> FieldColumns:
    """Return the context's columns and then the features', each sorted by name."""
    fields = get_visible_fields(results.options, results.format)
    aggregators: list[_FieldTypesAggregator] = [FeatureTypesAggregator()]
    if fields != ():
        aggregators.insert(0, ContextTypesAggregator(parses_text=results.format in ("flat", "dsjson"), fields=fields))
    results.prefetch(aggregators)
    columns = []
    omitted_count = 0
    for aggregator in aggregators:
        if (state := results[aggregator]) is None:
            continue
        names = [name for _, name in sorted((-count, name) for name, count in state.counts.items())]
        omitted_count += len(names[MAX_FIELD_COLUMNS:])
        for name in sorted(names[:MAX_FIELD_COLUMNS]):
            data_type = state.types[name].get_arrow_type()
            get_values = partial(_get_field_values, aggregator, name, data_type)
            columns.append(ExportColumn(aggregator.prefix + name, data_type, aggregator.description, get_values))
    return FieldColumns(columns, omitted_count)


def _get_field_values(
    aggregator: _FieldTypesAggregator, name: str, data_type: pa.DataType, rows: WeightedBatch
) -> IndexedValues | None:
    # All the columns of a batch share one parse of its JSON.
    batch_objects = rows.get_cached(aggregator, lambda: aggregator.read_objects(rows))
    if batch_objects is None or (field := batch_objects.fields.get(name)) is None:
        return None
    values = field.values
    if aggregator.parses_text and data_type != pa.string():
        values = list(map(parse_text_value, values))
    # An object that lacks the field gets the null after the last value.
    value_indices = np.full(len(batch_objects.objects), len(values))
    value_indices[field.object_indices] = np.arange(len(values))
    return IndexedValues(convert_values([*values, None], data_type), value_indices[batch_objects.indices])


def _parse_object(text: str | None) -> dict[str, Any]:
    value = parse_json_text(text) if text else None
    return value if isinstance(value, dict) else {}
