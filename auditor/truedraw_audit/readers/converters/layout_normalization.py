"""Reduce the Arrow types that warehouses and pandas write to the few that the converters handle."""

import orjson
import pyarrow as pa

from truedraw_audit.readers.converters.arrays import (
    build_lists,
    get_lengths,
    get_valid_mask,
    is_list,
    normalize_layout,
    set_null,
)
from truedraw_audit.readers.converters.variants import decode_variants, is_variant

# The names of the repeated group and of its member in the list encodings of Parquet, Hive and Avro.
_LIST_WRAPPER_NAMES = {"list", "bag", "array"}
_ELEMENT_NAMES = {"element", "item", "array", "array_element"}
_MAP_WRAPPER_NAMES = {"key_value", "map"}
_PERIOD_EXTENSION = "pandas.period"


def normalize_column(table: pa.Table, name: str) -> pa.Array:
    """Return the column `name` as one array, with variants decoded, wrappers removed and Periods as start times."""
    column = normalize_layout(table[name])
    if (frequency := _get_period_frequency(table.field(name))) is not None:
        import pandas as pd

        ordinals = column.fill_null(0).to_numpy()
        start_times = pd.PeriodIndex.from_ordinals(ordinals, freq=frequency).start_time
        return set_null(pa.array(start_times.to_numpy()), ~get_valid_mask(column))
    return _unwrap(column)


def _get_period_frequency(field: pa.Field) -> str | None:
    # Until pandas registers its extension types, pyarrow reads a Period as int64 with this field metadata.
    metadata = field.metadata or {}
    if getattr(field.type, "extension_name", None) == _PERIOD_EXTENSION:
        return str(field.type.freq)
    if metadata.get(b"ARROW:extension:name") == _PERIOD_EXTENSION.encode():
        return str(orjson.loads(metadata[b"ARROW:extension:metadata"])["freq"])
    return None


def _unwrap(column: pa.Array) -> pa.Array:
    """Decode variants, and replace `list.element` and `key_value` wrapper structs with lists and maps."""
    if is_variant(column.type):
        return decode_variants(column)
    if is_list(column) and pa.types.is_struct(column.type.value_type):
        return _unwrap_elements(column)
    if not pa.types.is_struct(column.type) or not column.type.num_fields:
        return column
    names = [field.name for field in column.type]
    members = column.flatten()
    if len(names) == 1 and names[0] in _LIST_WRAPPER_NAMES | _MAP_WRAPPER_NAMES and is_list(members[0]):
        return _unwrap(members[0])
    return pa.StructArray.from_arrays([_unwrap(member) for member in members], names, mask=column.is_null())


def _unwrap_elements(lists: pa.Array) -> pa.Array:
    elements = lists.flatten()
    names = [field.name for field in elements.type]
    null_mask = ~get_valid_mask(lists)
    if len(names) == 1 and names[0] in _ELEMENT_NAMES:
        return build_lists(get_lengths(lists), _unwrap(elements.flatten()[0]), null_mask)
    if names == ["key", "value"] and not (members := elements.flatten())[0].null_count:
        offsets = build_lists(get_lengths(lists), elements).offsets
        return pa.MapArray.from_arrays(offsets, members[0], _unwrap(members[1]), mask=pa.array(null_mask))
    return build_lists(get_lengths(lists), _unwrap(elements), null_mask)
