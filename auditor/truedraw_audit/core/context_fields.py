"""Splits a table's `context` column into one array per field."""

import zlib
from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from truedraw_audit.core.arrays import Floats, build_offsets, fill_nulls, get_column, iter_groups

_NUMBER_PATTERN = r"^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$"

# Each field becomes a full column, so without a minimum, keys that are unique to a row would take quadratic memory.
_MIN_FIELD_FRACTION = 0.001
_MAX_VALUE_BYTES = 128
_KEPT_CHARACTERS = 32


def iter_context_fields(table: pa.Table, names: Collection[str] | None = None) -> Iterator[tuple[str, pa.Array]]:
    """Yield each field that occurs in `context`, sorted by name, with its value or null for every row.

    Args:
        table: Decisions in the canonical schema.
        names: The fields to include, or None for all that at least `_MIN_FIELD_FRACTION` of the rows have.
    """
    if (context := get_column(table, "context")) is None:
        return
    entry_lists = context.cast(pa.list_(pa.struct([context.type.key_field, context.type.item_field])))
    keys, texts = entry_lists.flatten().flatten()
    keys = keys.dictionary_encode()
    entry_rows = np.repeat(np.arange(len(entry_lists)), fill_nulls(entry_lists.value_lengths(), 0))
    codes = fill_nulls(keys.indices, 0)
    if names is None:
        code_mask = np.bincount(codes, minlength=len(keys.dictionary)) >= _MIN_FIELD_FRACTION * len(entry_lists)
    else:
        code_mask = fill_nulls(pc.is_in(keys.dictionary, pa.array(list(names), keys.dictionary.type)), False)
    entry_indices = np.flatnonzero(code_mask[codes])
    entries_by_name = {
        keys.dictionary[code].as_py(): entry_indices[group] for code, group in iter_groups(codes[entry_indices])
    }
    for name, entries in sorted(entries_by_name.items()):
        indices = np.full(len(entry_lists), -1)
        indices[entry_rows[entries]] = entries
        yield name, texts.take(pa.array(indices, mask=indices < 0))


def list_context_fields(table: pa.Table) -> list[str]:
    """Return the names that `iter_context_fields` yields by default."""
    return [name for name, _ in iter_context_fields(table)]


def shorten_context_values(context: pa.Array) -> pa.Array:
    """Replace the end of each long value in a `context` column with a hash, which keeps distinct values distinct."""
    entry_lists = context.cast(pa.list_(pa.struct([context.type.key_field, context.type.item_field])))
    keys, texts = entry_lists.flatten().flatten()
    long_mask = fill_nulls(pc.binary_length(texts), 0) > _MAX_VALUE_BYTES
    if not long_mask.any():
        return context
    long_texts = texts.filter(long_mask).to_pylist()
    short_texts = [f"{text[:_KEPT_CHARACTERS]}#{zlib.crc32(text.encode())}" for text in long_texts]
    texts = pc.replace_with_mask(texts, pa.array(long_mask), pa.array(short_texts, texts.type))
    offsets = build_offsets(fill_nulls(entry_lists.value_lengths(), 0))
    return pa.MapArray.from_arrays(offsets, keys, texts, type=context.type, mask=context.is_null())


def parse_numbers(texts: pa.Array) -> Floats:
    """Parse decimal numbers, with NaN for any other text."""
    numeric_texts = pc.if_else(pc.match_substring_regex(texts, _NUMBER_PATTERN), texts, None)
    return fill_nulls(numeric_texts.cast(pa.float64()), np.nan)
